// Compiling ahead of time: from graphs of primitives to a library, its header and its build files.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse {

// A value that lives in a library's context, from call to call.
struct LibraryState {
  std::string name;
  Tensor initial;
  bool is_system_seed = false;  // Whether the operating system gives its first value, an int64.
};

struct LibraryModel {
  // Its parameters are the inputs and then the state. Its results are the outputs and then the
  // next state.
  GraphPtr primitives;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::vector<LibraryState> state;
  // If set, the library takes any batch. This gives the graph for one, and `primitives` is for 1.
  std::function<absl::StatusOr<GraphPtr>(int64_t batch)> for_batch;
};

struct LibraryOptions {
  std::string name;  // A C identifier, which begins every file's and symbol's name.
  std::string folder;
  std::string triple;               // Empty for this machine's.
  std::vector<std::string> levels;  // Empty for this machine's, or another triple's oldest.
  bool winograd = true;
  bool fma = false;
  bool gpu = false;  // Whether the kernels are PTX. `levels` then plays no part.
  bool tf32 = false;
  bool external_weights = false;
  // With a value for each input, a self-test is written too.
  std::optional<std::vector<Tensor>> self_test_inputs;
  // Told what is being done, and the share of that which is finished.
  std::function<void(const std::string& activity, double done)> progress;
};

struct LibrarySummary {
  std::vector<std::pair<std::string, int64_t>> files;  // Names and bytes.
  std::vector<std::string> levels;
  int64_t weight_bytes = 0;
  int64_t arena_bytes = 0;
};

// Needs no compiler or linker, and gives the same bytes for the same input. On failure, the files
// that were in the folder are left as they were.
absl::StatusOr<LibrarySummary> WriteLibrary(const LibraryModel& model,
                                            const LibraryOptions& options);

}  // namespace tracefuse
