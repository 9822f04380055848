// A model as an importer gives it, whatever its file's format.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse {

struct SignatureTensor {
  std::string key;
  std::string
      tensor;  // "node:port" or a key of Model::tensors; empty for a sparse or ragged tensor.
  Type type;
  // The file's names for the unknown dims, by axis. Empty where it gives none.
  std::vector<std::string> dim_names;
  std::optional<Tensor> default_value;  // Of an input that may be left out.
};

struct Signature {
  std::string key;
  std::vector<SignatureTensor> inputs;
  std::vector<SignatureTensor> outputs;
};

// A node of a format whose ops are not TensorFlow's, as its file has it.
struct FileNode {
  std::string name;
  std::string op;
  // Tensors' names. One that is left out is empty.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  AttrMap attrs;
  // Its place among the author's layers, such as "encoder/dense/MatMul". Empty if `name` is that.
  std::string path;
};

struct Model {
  std::string format;   // Such as "SavedModel".
  std::string details;  // What follows the format in a description, such as ", producer 27".
  int version = 0;      // Of the format's ops.
  // In topological order. It has no parameters or results. Its nodes may be unchecked, and of
  // their types only what the attrs state may be known.
  GraphPtr graph;
  std::vector<Signature> signatures;
  // Of a format whose ops are not TensorFlow's: the main graph's nodes in topological order, how
  // often each op occurs in other graphs, and the value in `graph` of each tensor's name.
  std::vector<FileNode> file_nodes;
  std::map<std::string, int64_t> nested_ops;
  std::map<std::string, Value> tensors;
  // What the model has its loader run once, after the restore. See tracing/driver/set_up.h.
  std::vector<const Node*> set_up;
  // Reads a variable of `graph` from the checkpoint. Nothing is read until it is asked for.
  std::function<absl::StatusOr<Tensor>(const Node& variable)> read_variable;
};

struct FormatOps {
  std::string format;
  std::vector<std::string> ops;  // In order.
};

// The supported ops of each format whose ops are not TensorFlow's.
std::vector<FormatOps> ForeignOps();

// The content decides the format. `path` may also be a SavedModel's folder or that folder's parent.
absl::StatusOr<Model> LoadModel(const std::string& path);

// The same from memory, where there are no files beside the model.
absl::StatusOr<Model> ParseModel(absl::string_view bytes);

}  // namespace tracefuse
