// A TensorFlow Lite file as plain values, in which every index is in range.
#pragma once

#include <string>
#include <vector>

#include "graph/io/importer.h"

namespace tracefuse::tflite {

// The real numbers of a quantised tensor are (stored - zero) * scale.
struct Scaling {
  std::vector<float>
      scales;  // One, or one for each slice along `axis`. None if it is not quantised.
  Dims zeros;
  int axis = 0;
  // For weights in blocks along the last axis: the tensors with each block's scale and zero, or -1.
  int64_t block_size = 0;
  int block_scales = -1;
  int block_zeros = -1;

  bool operator==(const Scaling&) const = default;
};

struct TensorInfo {
  std::string name;  // Unique in the file.
  DType dtype = DType::kInvalid;
  int bits = 0;  // 2 or 4 for the integers that are narrower than their dtype.
  Dims dims;     // Unknown where they may vary.
  Dims usual_dims;
  Scaling scaling;
  bool is_variable = false;
  std::optional<Tensor> data;  // Dense. For narrow integers, a vector of their packed bytes.
  std::string fault;           // Why it is not supported, if it is not.
};

struct NodeInfo {
  std::string name;
  std::string op;
  std::vector<int> inputs;  // -1 for one that is left out.
  std::vector<int> outputs;
  AttrMap attrs;
  std::string obstacle;  // What is not supported of its op or its options, if anything.
  std::vector<int> subgraphs;
};

struct Subgraph {
  std::vector<TensorInfo> tensors;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::vector<NodeInfo> nodes;
};

struct SignatureInfo {
  using Entries = std::vector<std::pair<std::string, int>>;
  std::string key;
  int subgraph = 0;
  Entries inputs;
  Entries outputs;
};

struct File {
  // Verifies the FlatBuffer. Subgraphs do not call themselves, and are of a bounded size once
  // inlined. A file without signatures gets one with the first subgraph's tensors' names.
  static absl::StatusOr<File> Read(const ModelSource& source);

  int version = 0;
  std::vector<Subgraph> subgraphs;
  std::vector<SignatureInfo> signatures;
};

}  // namespace tracefuse::tflite
