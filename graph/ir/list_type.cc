#include "graph/ir/list_type.h"

#include <algorithm>

namespace tracefuse {

// `content` is the declared element. Its `elements` hold the length, and its `content` what is
// stored.
ListType ListType::Of(const Type& type) {
  if (type.content == nullptr) return {.stored = Shape()};
  ListType list{type.content->dtype, type.content->shape};
  if (type.content->content != nullptr) list.stored = type.content->content->shape;
  if (!type.content->elements.empty()) list.length = type.content->elements[0];
  return list;
}

Type ListType::ToType() const {
  Type element{dtype, declared, {length}};
  if (stored) element.content = std::make_shared<Type>(Type{dtype, *stored});
  return {DType::kVariant, Shape::Scalar(), {}, std::make_shared<Type>(std::move(element))};
}

Shape ListType::element_shape() const {
  return stored ? Refine(declared, *stored).value_or(Shape()) : declared;
}

std::optional<Dims> ListType::dense_dims() const {
  const Shape element = element_shape();
  if (!length || !element.is_static() || !IsNumeric(dtype)) return std::nullopt;
  Dims dims = element.dims();
  dims.insert(dims.begin(), *length);
  return dims;
}

ListType ListType::With(const Shape& element) const {
  ListType list = *this;
  list.stored = stored ? Generalize(*stored, element) : element;
  return list;
}

Type JoinTypes(const Type& a, const Type& b) {
  if (!IsList(a)) return {a.dtype, Generalize(a.shape, b.shape)};
  ListType list = ListType::Of(a);
  const ListType other = ListType::Of(b);
  if (other.stored) list = list.With(other.element_shape());
  list.declared = Generalize(list.declared, other.declared);
  if (list.length != other.length) list.length.reset();
  return list.ToType();
}

bool SameType(const Type& a, const Type& b) {
  if (a.dtype != b.dtype) return false;
  return IsList(a) ? ListType::Of(a) == ListType::Of(b) : a.shape == b.shape;
}

bool SetsOtherLengths(const Value& leading_dims, const Shape& element) {
  const Tensor* known = leading_dims.constant();
  return known == nullptr || std::ranges::count(known->ToInts(), element.dim(0)) < known->size();
}

}  // namespace tracefuse
