// StableHLO: as portable bytecode, inside the file of jax.export, and inside XlaCallModule.
#pragma once

#include <string>
#include <vector>

#include "graph/io/importer.h"

namespace tracefuse {

Importer StableHloImporter();
Importer JaxExportImporter();

namespace stablehlo {

// The newest of JAX's calling conventions, which are also the versions of XlaCallModule.
inline constexpr int kNewestConvention = 10;

struct CallOptions {
  // If the module was lowered for several, it takes the index of one first. We pick the CPU's.
  std::vector<std::string> platforms;
  bool checks_shapes = true;
  // Whether a node calls the function, whose operands may have any shapes.
  bool is_called = false;
};

struct Function {
  // With a parameter for each tensor that `main` takes and a result for each that it gives, other
  // than the platform's index and tokens. An op that is not supported is a node without a def.
  GraphPtr graph;
  std::string producer;  // Such as "StableHLO_v1.15.0".
};

// The module's function `main` in public ops. The source's path is not used.
absl::StatusOr<Function> ImportFunction(const ModelSource& module, const CallOptions& options);

// Adds a function to a model's graph, and gives the signature that calls it. The signature's
// tensors have only their keys and dim names so far, and `kept` says which inputs the function
// takes. The others need their types too.
Signature AddToModel(const Graph& function, Signature signature, const std::vector<size_t>& kept,
                     Graph& model);

}  // namespace stablehlo
}  // namespace tracefuse
