// The object file that holds a library's runtime and tables.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "codegen/aot/interface.h"
#include "codegen/assemble.h"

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

// What a context keeps in tracefuse_library's `table_words`.
int64_t TableWords(const Interface& library);

}  // namespace tracefuse::aot
