// Compiling ahead of time: from graphs of primitives to a library, its header and its build files.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/base/options.h"
#include "passes/sizes/ports.h"

namespace tracefuse {

// One entry point.
struct LibraryModel {
  WholeGraph whole;
  // If set, the library takes any batch. This gives the graph for one, and `whole` is for 1.
  std::function<absl::StatusOr<GraphPtr>(int64_t batch)> for_batch;
  std::string name;
};

struct LibraryExtras {
  // With a value for each input, a self-test is written too.
  std::optional<std::vector<Tensor>> self_test_inputs;
  // Told what is being done, and the share of that which is finished.
  std::function<void(const std::string& activity, double done)> progress;
};

struct LibrarySummary {
  std::vector<std::pair<std::string, int64_t>> files;  // Names and bytes.
  std::vector<std::string> levels;
  std::string static_library;
  std::string link_flags;  // What a program needs beside it, with a space before each.
  std::string script;      // The ES module, if there is one.
  int64_t weight_bytes = 0;
  int64_t arena_bytes = 0;
};

// Needs no compiler or linker, and gives the same bytes for the same input. On failure, the files
// that were in the folder are left as they were.
absl::StatusOr<LibrarySummary> WriteLibrary(absl::Span<const LibraryModel> models,
                                            const JitOptions& jit, const CompileOptions& options,
                                            const LibraryExtras& extras = {});

}  // namespace tracefuse
