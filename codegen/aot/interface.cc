#include "codegen/aot/interface.h"

#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "graph/base/status.h"
#include "llvm/Support/JSON.h"

namespace tracefuse::aot {
namespace {

void WritePorts(llvm::json::OStream& json, const char* key, const std::vector<Port>& ports,
                bool is_state) {
  json.attributeArray(key, [&] {
    for (const Port& port : ports) {
      json.objectBegin();
      json.attribute("name",
                     llvm::json::isUTF8(port.name) ? port.name : llvm::json::fixUTF8(port.name));
      json.attribute("dtype", std::string(Name(port.dtype)));
      llvm::json::Array shape(port.dims);
      if (port.is_batched) shape[0] = nullptr;
      json.attribute("shape", std::move(shape));
      if (is_state) json.attribute("offset", port.state_offset);
      json.objectEnd();
    }
  });
}

}  // namespace

std::vector<std::string> Interface::Functions() const {
  std::vector<std::string> names = {"create", "create_with", "arena_bytes",
                                    "run",    "error",       "destroy"};
  if (dynamic_batch) names.emplace_back("run_batch");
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
  std::string text;
  llvm::raw_string_ostream out(text);
  llvm::json::OStream json(out, /*IndentSize=*/2);
  json.object([&] {
    json.attribute("name", library.name);
    json.attribute("target", library.triple);
    json.attribute("device", library.is_gpu ? "cuda" : "cpu");
    json.attribute("cpu", llvm::json::Array(library.levels));
    json.attribute("dynamic_batch", library.dynamic_batch);
    WritePorts(json, "inputs", library.inputs, false);
    WritePorts(json, "outputs", library.outputs, false);
    WritePorts(json, "state", library.state, true);
    json.attribute("state_bytes", library.state_bytes);
    if (!library.weights_file.empty()) json.attribute("weights_file", library.weights_file);
  });
  return text + "\n";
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
