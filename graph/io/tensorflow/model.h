// Loading a GraphDef, a MetaGraphDef or a SavedModel.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse {

enum class ModelFormat { kGraphDef, kMetaGraphDef, kSavedModel };

struct SignatureTensor {
  std::string key;
  std::string tensor;  // "node:port"; empty for a sparse or ragged tensor.
  Type type;
};

struct Signature {
  std::string key;
  std::vector<SignatureTensor> inputs;  // By key, as are the outputs.
  std::vector<SignatureTensor> outputs;
};

struct Model {
  ModelFormat format = ModelFormat::kGraphDef;
  bool is_text = false;
  int producer = 0;
  std::string tensorflow_version;  // Empty unless the file records it.
  // As stored, but in topological order. It has no parameters or results, its nodes are unchecked,
  // and of their types only what the attrs state is known.
  GraphPtr graph;
  std::vector<Signature> signatures;
  // What a SavedModel has its loader run once, after the restore. See tracing/driver/set_up.h.
  std::vector<const Node*> set_up;
  // Reads a variable of `graph` from the checkpoint. Nothing is read until it is asked for.
  std::function<absl::StatusOr<Tensor>(const Node& variable)> read_variable;
};

// The content decides the format. `path` may also be a SavedModel's folder or that folder's parent.
absl::StatusOr<Model> LoadModel(const std::string& path);

// The same from memory, where there is no checkpoint.
absl::StatusOr<Model> ParseModel(absl::string_view bytes);

}  // namespace tracefuse
