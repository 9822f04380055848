// The tensors that an ONNX file holds, or names in the files beside it.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "graph/base/tensor.h"
#include "graph/io/file.h"
#include "graph/io/onnx/element_type.h"
#include "proto/onnx.pb.h"

namespace tracefuse::onnx {

namespace schema = proto::onnx;

struct StoredTensor {
  ElementType type;
  Dims dims;
  Tensor data;  // For integers of 2 or 4 bits, a vector of their packed bytes.
};

// What a file says of a value's type. The dtype is invalid if it says nothing that is supported.
struct DeclaredType {
  explicit DeclaredType(const schema::Type& type);
  DType dtype = DType::kInvalid;
  Shape shape;
  std::vector<std::string> dim_names;
  std::string kind;  // For messages.
};

// Tensors are views of the model's message or of a mapped file, wherever they are aligned there.
// A type that is not supported gives an Unimplemented error.
class TensorReader {
 public:
  // `path` is the model's, or empty if it has no folder.
  TensorReader(std::shared_ptr<const schema::Model> model, std::string path)
      : model_(std::move(model)), path_(std::move(path)) {}

  absl::StatusOr<StoredTensor> Read(const schema::Tensor& tensor);
  absl::StatusOr<StoredTensor> Read(const schema::SparseTensor& tensor);

 private:
  using Bytes = std::pair<absl::string_view, std::shared_ptr<const void>>;
  absl::StatusOr<Bytes> ExternalBytes(const schema::Tensor& tensor, int64_t needed);
  absl::StatusOr<std::shared_ptr<MappedFile>> Open(const std::string& location);

  std::shared_ptr<const schema::Model> model_;
  std::string path_;
  std::map<std::string, std::shared_ptr<MappedFile>> files_;
  int64_t densified_bytes_ = 0;
};

}  // namespace tracefuse::onnx
