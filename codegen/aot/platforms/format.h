// The object formats, each with its flavour of lld.
#pragma once

#include <string>
#include <vector>

#include "codegen/aot/interface.h"
#include "graph/io/staged_files.h"

namespace tracefuse::aot {

// An object that defines a symbol as read-only data is a head, the data and a tail. The weights are
// then packed straight into it, where LLVM would copy them three times.
struct DataObject {
  std::string head;  // At most kMostHeadBytes.
  std::string tail;
};
inline constexpr size_t kMostHeadBytes = 64;

// What a library's file is made from.
struct LinkJob {
  const Interface& library;
  const plan::Target& target;
  std::vector<std::string> objects;  // Their paths.
  const StagedFiles& files;          // For scratch files.
};

// Each of these writes one file at `path`.
using Linker = absl::Status (*)(const std::string& path, const LinkJob& job);

struct Format {
  DataObject (*wrap_data)(const std::string& symbol, uint64_t bytes, const plan::Target& target);
  Linker write_shared_library;
  Linker write_import_library = nullptr;
};

extern const Format kElf;
extern const Format kCoff;
extern const Format kWasm;

absl::Status WriteStaticLibrary(const std::string& path, const LinkJob& job);

// For the formats.

enum class Flavor : uint8_t { kElf, kCoff, kWasm };

// Has lld write the file `name` at `path`, inside this process.
absl::Status RunLld(Flavor flavor, const std::string& path, const std::string& name,
                    const std::vector<std::string>& arguments);

template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace tracefuse::aot
