// Dtypes, shapes, tensors and attrs, to and from protobuf. Internal to graph/io.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/attr.h"
#include "proto/graph.pb.h"

namespace tracefuse {

// A reference type gives the type that it refers to.
DType DTypeFromProto(int dtype);
absl::StatusOr<Shape> ShapeFromProto(const proto::TensorShapeProto& shape);
void ShapeToProto(const Shape& shape, proto::TensorShapeProto& out);

// The memory that a tensor takes once its last value is repeated to fill its shape.
double ExpandedBytes(const proto::TensorProto& tensor);

// These take a tensor's bytes out of the message, so that weights are not copied.
absl::StatusOr<Tensor> TakeTensor(proto::TensorProto& tensor);
absl::StatusOr<Attr> TakeAttr(proto::AttrValue& attr);

// `name_function` gives the name under which a function is in the library.
void AttrToProto(const Attr& attr,
                 absl::FunctionRef<std::string(const FunctionAttr&)> name_function,
                 proto::AttrValue& out);

}  // namespace tracefuse
