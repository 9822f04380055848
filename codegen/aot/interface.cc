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
  if (platform->has_threads) names.emplace_back("pool");
  if (is_gpu) names.insert(names.end(), {"create_on", "set_stream"});
  if (dynamic_batch) names.emplace_back("run_batch");
  if (entries.size() > 1) names.emplace_back("run_entry");
  if (!entries[0].dims.empty()) names.emplace_back("run_sized");
  if (reports_shapes()) names.emplace_back("output_shape");
  if (!state.empty()) names.insert(names.end(), {"reset", "get_state", "set_state"});
  return names;
}

std::vector<std::string> Interface::Exports() const {
  std::vector<std::string> names = Functions();
  for (std::string& each : names) each = Cat(name, "_", each);
  return names;
}

std::string Interface::File(const char* Platform::* kind) const {
  return absl::StrReplaceAll(platform->*kind, {{"@", name}});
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

std::string TypeText(const Port& port) {
  std::vector<std::string> dims;
  for (int64_t dim : port.dims)
    dims.push_back(dims.empty() && port.is_batched ? "batch"
                   : Varies(dim)                   ? Quoted(Cat(Dim(dim)))
                                                   : Cat(dim));
  return Cat(port.dtype, "[", absl::StrJoin(dims, ", "), "]");
}

std::string Manifest(const Interface& library) {
  Json json = EntryJson(library.entries[0]);
  json.update({{"name", library.name},
               {"target", library.platform->triple},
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
  std::string text =
      R"(# Written by tracefuse. After find_package(@ PATHS <this folder>), link one of the targets below.
if(TARGET @::@)
  return()
endif()

add_library(@::@ STATIC IMPORTED)
set_target_properties(@::@ PROPERTIES
  IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/$STATIC"
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}"
  INTERFACE_LINK_LIBRARIES "$FLAGS")
)";
  if (library.has_shared_library()) {
    text += R"(
add_library(@::shared SHARED IMPORTED)
set_target_properties(@::shared PROPERTIES
  IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/$SHARED"
  $LINKED
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_LIST_DIR}")
)";
  }
  const std::string shared = library.File(&Platform::shared_library);
  const std::string imports = library.File(&Platform::import_library);
  const std::vector<std::string> flags =
      absl::StrSplit(library.LinkFlags(), ' ', absl::SkipEmpty());
  return absl::StrReplaceAll(
      text, {{"@", library.name},
             {"$STATIC", library.File(&Platform::static_library)},
             {"$FLAGS", absl::StrJoin(flags, ";")},
             {"$SHARED", shared},
             {"$LINKED", imports.empty() ? Cat("IMPORTED_SONAME \"", shared, "\"")
                                         : Cat("IMPORTED_IMPLIB \"${CMAKE_CURRENT_LIST_DIR}/",
                                               imports, "\"")}});
}

// pkg-config escapes the spaces in ${pcfiledir}, so quotes would make the backslashes part of it.
std::string PkgConfig(const Interface& library) {
  return absl::StrReplaceAll(R"(Name: @
Description: The model @, compiled by tracefuse
Version: 1
Cflags: -I${pcfiledir}
Libs: -L${pcfiledir} -l@
Libs.private:$FLAGS
)",
                             {{"@", library.name}, {"$FLAGS", library.LinkFlags()}});
}

}  // namespace tracefuse::aot
