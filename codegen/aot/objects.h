// The object files of a library besides its kernels, and linking them all.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/aot/interface.h"
#include "codegen/assemble.h"
#include "graph/io/staged_files.h"

namespace tracefuse::aot {

struct Variant {
  Tables tables;
  int64_t cpu_features = 0;
  int64_t batch = 1;
  Dims bounds;
  int64_t entry = 0;
};

// The rest of a tracefuse_library.
struct Contents {
  std::vector<Variant> variants;
  std::vector<std::string> kernel_symbols;
  // For a GPU: the modules that hold those kernels, and where each is.
  std::vector<std::string> ptx;
  std::vector<Assembler::Placement> placements;
  std::string constants_symbol;  // Empty if they are in a file.
  std::string initial_state;     // Without the zeros at its end.
  uint64_t constant_bytes = 0;
  uint64_t checksum = 0;
};

// runtime/core with the model's tables. Only the API has global symbols.
absl::StatusOr<std::string> RuntimeObject(const Interface& library, const Contents& contents,
                                          const plan::Target& target);

// An object that defines `symbol` as `bytes` of read-only data is this many bytes, the data, and a
// tail. The weights are then packed straight into it, where LLVM would copy them three times.
inline constexpr size_t kDataObjectHeadBytes = 64;
std::pair<std::string, std::string> DataObjectHeadAndTail(const std::string& symbol, uint64_t bytes,
                                                          const plan::Target& target);

// These take the objects' paths. The second keeps its stubs of glibc among the scratch `files`.
absl::Status WriteStaticLibrary(const std::string& path, const std::vector<std::string>& objects,
                                const Interface& library);
absl::Status WriteSharedLibrary(const std::string& path, const std::vector<std::string>& objects,
                                const Interface& library, const plan::Target& target,
                                const StagedFiles& files);

}  // namespace tracefuse::aot
