// Writing a function and its variables as a SavedModel.
#pragma once

#include <string>
#include <vector>

#include "graph/io/numpy/npy.h"
#include "graph/ir/graph.h"

namespace tracefuse {

struct ModelToSave {
  // It takes the inputs and then the variables. It gives the outputs, and then the new values of
  // the variables that it writes.
  GraphPtr graph;
  std::vector<std::string> input_keys;
  std::vector<std::string> output_keys;
  std::vector<NamedTensor> variables;
  std::vector<int> written;  // Positions in `variables`.
};

// One MetaGraphDef, tagged "serve", with the signature "serving_default" and resource variables.
// An older model in the folder is replaced whole or, on failure, not at all.
absl::Status WriteSavedModel(const ModelToSave& model, const std::string& folder);

}  // namespace tracefuse
