// Choosing a loaded model's inputs and outputs by the names that a user gives.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/io/model.h"

namespace tracefuse {

// A name is "node", "node:port" or a key of the signature.
struct Selection {
  std::string signature;  // Empty for "serving_default", or the only one.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;  // Empty for the signature's, or else the evident ones.
};

struct Endpoint {
  std::string name;  // As the user gave it.
  Value value;       // In the model's graph.
  Type type;         // What the model declares. The dtype is invalid if nothing says it.
  std::vector<std::string> dim_names;
  std::optional<Tensor> default_value;  // The signature's, for an input.
};

struct Binding {
  const Signature* signature = nullptr;
  // The selected ones in their order, then any others that the outputs need.
  std::vector<Endpoint> inputs;
  std::vector<Endpoint> outputs;
};

// The result refers to `model`.
absl::StatusOr<Binding> Bind(const Model& model, const Selection& selection);

// The part of the model that the outputs need, with a parameter per input and a result per output.
absl::StatusOr<GraphPtr> Cut(const Model& model, const Binding& binding);

// Refuses dims that the model does not allow for this input.
absl::Status CheckInputShape(const Endpoint& input, const Dims& dims);

// Checks the shape, and converts to the input's dtype. Floats may be rounded; any other loss is
// refused.
absl::StatusOr<Tensor> ConvertInput(const Endpoint& input, const Tensor& value);

}  // namespace tracefuse
