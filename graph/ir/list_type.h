// What is known of a tensor list before it is computed, and how a Type holds that.
#pragma once

#include <optional>

#include "graph/ir/graph.h"

namespace tracefuse {

struct ListType {
  DType dtype = DType::kInvalid;
  Shape declared;               // What the list was made to hold.
  std::optional<Shape> stored;  // What holds for every element set so far; nothing if none is.
  std::optional<int64_t> length;

  // For a Type that says nothing of a list, a list of which nothing is known.
  static ListType Of(const Type& type);
  Type ToType() const;

  Shape element_shape() const;
  // The dims of one tensor that holds the whole list, if they are all known.
  std::optional<Dims> dense_dims() const;
  // The list after an element of this shape is put into it.
  ListType With(const Shape& element) const;

  bool operator==(const ListType&) const = default;
};

inline bool IsList(const Type& type) { return type.dtype == DType::kVariant; }

// What holds for a value that has either type, as after a branch or round a loop.
Type JoinTypes(const Type& a, const Type& b);
bool SameType(const Type& a, const Type& b);

// Whether TensorListConcatV2's `leading_dims` may give an element that is not set another length
// than `element` has.
bool SetsOtherLengths(const Value& leading_dims, const Shape& element);

}  // namespace tracefuse
