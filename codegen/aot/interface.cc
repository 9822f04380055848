#include "codegen/aot/interface.h"

#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "graph/base/status.h"

namespace tracefuse::aot {
namespace {

using Json = nlohmann::ordered_json;

Json PortsJson(const std::vector<Port>& ports, bool is_state = false) {
  Json list = Json::array();
  for (const Port& port : ports) {
    Json shape = Json::array();
    for (const int64_t dim : port.dims)
      shape.push_back(Varies(dim) ? Json(Cat(Dim(dim))) : Json(dim));
    if (port.is_batched) shape[0] = nullptr;
    Json entry = {{"name", port.name}, {"dtype", Cat(port.dtype)}, {"shape", shape}};
    if (Varies(port.dims)) entry["max_shape"] = Bounds(port.dims);
    if (is_state) entry["offset"] = port.state_offset;
    list.push_back(entry);
  }
  return list;
}

Json EntryJson(const Entry& entry) {
  Json json = {{"name", entry.name},
               {"inputs", PortsJson(entry.inputs)},
               {"outputs", PortsJson(entry.outputs)}};
  for (const Port& dim : entry.dims)
    json["dims"].push_back({{"name", dim.name}, {"min", Least(dim.dims[0])}, {"max", dim.size()}});
  return json;
}

}  // namespace

bool Interface::reports_shapes() const {
  return std::ranges::any_of(entries, [](const Entry& entry) {
    return !entry.dims.empty() || !entry.output_sizes.empty();
  });
}

std::vector<std::string> Interface::Functions() const {
  std::vector<std::string> names = {"create", "create_with", "arena_bytes",
                                    "run",    "error",       "destroy"};
  if (dynamic_batch) names.emplace_back("run_batch");
  if (entries.size() > 1) names.emplace_back("run_entry");
  if (!entries[0].dims.empty()) names.emplace_back("run_sized");
  if (reports_shapes()) names.emplace_back("output_shape");
  if (!state.empty()) names.insert(names.end(), {"reset", "get_state", "set_state"});
  return names;
}

void NamePorts(std::vector<Port>& ports) {
  std::set<std::string> taken;
  for (Port& port : ports) {
    std::string spaced = absl::AsciiStrToLower(absl::StripSuffix(port.name, ":0"));
    for (char& c : spaced) c = absl::ascii_isalnum(c) ? c : ' ';
    std::string base = absl::StrJoin(absl::StrSplit(spaced, ' ', absl::SkipEmpty()), "_");
    if (base.empty()) base = "value";
    port.identifier = base;
    for (int n = 2; !taken.insert(port.identifier).second; ++n) port.identifier = Cat(base, "_", n);
  }
}

std::string Quoted(const std::string& text) {
  std::string literal = "\"";
  for (char c : text) {
    // A star could end a comment, and question marks make trigraphs.
    const bool is_plain = absl::ascii_isprint(c) && c != '"' && c != '\\' && c != '*' && c != '?';
    literal +=
        is_plain ? std::string(1, c) : absl::StrFormat("\\%03o", static_cast<unsigned char>(c));
  }
  return literal + '"';
}

std::string Manifest(const Interface& library) {
  Json json = EntryJson(library.entries[0]);
  json.update({{"name", library.name},
               {"target", library.triple},
               {"device", library.is_gpu ? "cuda" : "cpu"},
               {"cpu", library.levels},
               {"dynamic_batch", library.dynamic_batch},
               {"state", PortsJson(library.state, true)},
               {"state_bytes", library.state_bytes}});
  for (const Entry& entry : library.entries) {
    if (library.entries.size() > 1) json["entries"].push_back(EntryJson(entry));
  }
  if (!library.weights_file.empty()) json["weights_file"] = library.weights_file;
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string CMakeConfig(const Interface& library) {
  return absl::StrReplaceAll(
      R"(# Written by tracefuse. After find_package(@ PATHS <this folder>), link @::@ or @::shared.
if(TARGET @::@)
  return()
endif()
find_package(Threads REQUIRED)

add_library(@::@ STATIC IMPORTED)
set_target_properties(@::@ PROPERTIES
  IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/lib@.a"
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}"
  INTERFACE_LINK_LIBRARIES "Threads::Threads;m;${CMAKE_DL_LIBS}")

add_library(@::shared SHARED IMPORTED)
set_target_properties(@::shared PROPERTIES
  IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/lib@.so"
  IMPORTED_SONAME "lib@.so"
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}")
)",
      {{"@", library.name}});
}

// pkg-config escapes the spaces in ${pcfiledir}, so quotes would make the backslashes part of it.
std::string PkgConfig(const Interface& library) {
  return absl::StrReplaceAll(R"(Name: @
Description: The model @, compiled by tracefuse
Version: 1
Cflags: -I${pcfiledir}
Libs: -L${pcfiledir} -l@
Libs.private: -lm -pthread$DL
)",
                             {{"@", library.name}, {"$DL", library.is_gpu ? " -ldl" : ""}});
}

}  // namespace tracefuse::aot
