// What --weights and --precision cost in accuracy.
#pragma once

#include <string>
#include <vector>

#include "tools/cli/json.h"
#include "tools/cli/model_flags.h"

namespace tracefuse::cli {

inline bool Narrows(const JitOptions& jit) {
  return !jit.weights.empty() || !jit.precision.empty();
}
ModelFlags InFloat32(ModelFlags flags);

struct OutputError {
  std::string output;
  double relative = 0;  // The norm of the difference, over that of the float32 result.
  double largest = 0;
  int64_t changed = 0;  // Elements.
  int64_t size = 0;
};

// Runs the model with and without those flags.
absl::StatusOr<std::vector<OutputError>> ErrorsAgainstFloat32(
    const ModelFlags& flags, const std::shared_ptr<const Model>& model);

Json ToJson(const std::vector<OutputError>& errors);
void PrintErrors(const std::vector<OutputError>& errors);

}  // namespace tracefuse::cli
