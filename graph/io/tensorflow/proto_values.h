// Dtypes, shapes, tensors and attrs, to and from protobuf. Internal to graph/io.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/base/status.h"
#include "graph/ir/attr.h"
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

inline bool AreEqual(const google::protobuf::MessageLite& a,
                     const google::protobuf::MessageLite& b) {
  return a.SerializeAsString() == b.SerializeAsString();
}

// Refuses a map in which one key has two values, as after a slip in a text file. `what` says what
// the keys name.
template <typename Entry>
absl::Status RefuseAmbiguousKeys(const google::protobuf::RepeatedPtrField<Entry>& entries,
                                 const char* what) {
  absl::flat_hash_map<absl::string_view, const Entry*> first;
  for (const Entry& entry : entries) {
    const auto [other, is_new] = first.emplace(entry.key(), &entry);
    if (!is_new && !AreEqual(*other->second, entry))
      return InvalidArgument("the ", what, " '", entry.key(),
                             "' is given twice, with different values");
  }
  return absl::OkStatus();
}

}  // namespace tracefuse
