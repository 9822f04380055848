#include "graph/ops/shape_rules.h"

#include <algorithm>
#include <numeric>

#include "graph/base/size.h"

namespace tracefuse {

Shape SameShape(Op op) { return op[0].shape(); }
Shape ScalarShape(Op) { return Shape::Scalar(); }
Shape GivenShape(Op op) { return HeldShape(op[0]); }

Shape BroadcastShape(Op op) {
  Shape shape = op[0].shape();
  for (const Value& input : op.inputs) {
    if (input.shape() != shape) shape = Broadcast(shape, input.shape());
  }
  return shape;
}

Shape CommonShape(Op op) {
  Shape shape;
  for (const Value& input : op.inputs) shape = MergeShapes(shape, input.shape());
  return shape;
}

Shape Broadcast(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return {};
  Dims dims(std::max(a.rank(), b.rank()));
  for (int i = 1; i <= dims.size(); ++i) {
    const int64_t x = i <= a.rank() ? a.dim(-i) : 1;
    const int64_t y = i <= b.rank() ? b.dim(-i) : 1;
    Require(x == y || x == 1 || y == 1 || x == kUnknownDim || y == kUnknownDim || MayEqual(x, y),
            "the shapes ", a, " and ", b, " do not broadcast together");
    dims[dims.size() - i] = x == 1 || y == 1 ? (x == 1 ? y : x) : MergeDims(x, y, "");
  }
  return dims;
}

Shape MergeShapes(const Shape& a, const Shape& b) {
  const std::optional<Shape> merged = Refine(a, b);
  Require(merged.has_value(), "the shapes ", a, " and ", b, " must be equal");
  return merged.value_or(a);
}

int64_t MergeDims(int64_t a, int64_t b, const char* what) {
  if (a == b || a == kUnknownDim || b == kUnknownDim) return std::max(a, b);
  Require(MayEqual(a, b), what, " must be equal, but are ", Dim(a), " and ", Dim(b));
  return Varies(b) ? a : b;
}

int64_t AddDims(int64_t a, int64_t b) {
  return a == kUnknownDim || b == kUnknownDim ? kUnknownDim : int64_t{Dim(a) + b};
}

int64_t MultiplyDims(int64_t a, int64_t b) {
  return a != 0 && b != 0 && (a == kUnknownDim || b == kUnknownDim) ? kUnknownDim
                                                                    : int64_t{Dim(a) * b};
}

int64_t DivideDims(int64_t a, int64_t b, const char* what) {
  Require(b > 0 && (a == kUnknownDim || MayEqual(Dim(a) % b, 0)), what, " must be a multiple of ",
          Dim(b), ", but is ", Dim(a));
  return a == kUnknownDim ? a : int64_t{Dim(a) / b};
}

int64_t ProductOfDims(DimsView dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, MultiplyDims);
}

Dims WithRank(const Value& x, int rank) {
  if (!x.shape().has_rank()) return Shape::OfRank(rank).dims();
  Require(x.rank() == rank, "an input must have rank ", rank, ", but is ", x.type());
  return x.dims();
}

bool HasRankAtLeast(const Value& x, int rank) {
  if (!x.shape().has_rank()) return false;
  Require(x.rank() >= rank, "an input must have at least rank ", rank, ", but is ", x.type());
  return true;
}

int Axis(int64_t axis, int64_t rank) {
  Require(!Varies(axis), "an axis must be known when the graph is compiled");
  Require(axis >= -rank && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::optional<Elements> PartialInts(const Value& x) {
  if (!x.type().elements.empty()) return x.type().elements;
  if (const Node* node = x.node(); node != nullptr && node->primitive() == Primitive::kSizes &&
                                   node->attrs().Int("denominator") == 1)
    return Elements(node->attrs().Ints("sizes").begin(), node->attrs().Ints("sizes").end());
  // Reading a Handle waits for it, so that shapes never depend on timing.
  if (x.handle() != nullptr && IsInteger(x.dtype())) static_cast<void>(x.handle()->Read());
  if (const Tensor* tensor = x.constant(); tensor != nullptr && IsNumeric(x.dtype())) {
    const Dims ints = tensor->ToInts();
    return Elements(ints.begin(), ints.end());
  }
  if (!x.shape().is_static() || ElementCount(x.dims()) > 2 * kMaxRank) return std::nullopt;
  return Elements(ElementCount(x.dims()));
}

std::optional<Dims> KnownInts(const Value& x) {
  const std::optional<Elements> elements = PartialInts(x);
  if (!elements) return std::nullopt;
  Dims ints;
  for (const std::optional<int64_t>& element : *elements) {
    if (!element) return std::nullopt;
    ints.push_back(*element);
  }
  return ints;
}

std::optional<int64_t> KnownInt(const Value& x) {
  Require(!x.shape().is_static() || ElementCount(x.dims()) == 1,
          "an input must be a scalar, but is ", x.type());
  const std::optional<Elements> elements = PartialInts(x);
  return elements ? elements->front() : std::nullopt;
}

int64_t KnownSize(const Value& x, const char* what) {
  const std::optional<int64_t> size = KnownInt(x);
  Require(size.value_or(0) >= 0, what, " must not be negative, but is ", size.value_or(0));
  return size.value_or(kUnknownDim);
}

Shape HeldShape(const Value& x) {
  Require(x.rank() <= 1 && x.dim(0) <= kMaxRank, "a shape must be a short vector, but is ",
          x.type());
  const std::optional<Elements> elements = PartialInts(x);
  if (!elements) return {};
  Dims dims;
  for (const std::optional<int64_t>& element : *elements) {
    Require(element.value_or(0) >= 0, "a dim must not be negative, but is ", element.value_or(0));
    dims.push_back(element.value_or(kUnknownDim));
  }
  return dims;
}

Elements JoinedElements(absl::Span<const Value> parts) {
  Elements joined;
  for (const Value& part : parts) {
    if (part.dtype() != DType::kInt32 && part.dtype() != DType::kInt64) return {};
    if (!part.shape().is_static() ||
        ElementCount(part.dims()) > kMaxFollowedElements - std::ssize(joined))
      return {};
    const Elements& known = part.type().elements;
    const size_t end = joined.size() + ElementCount(part.dims());
    joined.insert(joined.end(), known.begin(), known.end());
    joined.resize(end);
  }
  return joined;
}

void RequireFits(int64_t number, DType dtype, const char* what) {
  const int bits = 8 * SizeOf(dtype) - (IsSigned(dtype) ? 1 : 0);
  Require(bits >= 63 || Most(number) < int64_t{1} << bits, what, ", ", Most(number),
          ", does not fit in ", dtype);
}

Type CastType(const Value& x, DType dtype) {
  Type type{dtype, x.shape()};
  if (dtype == DType::kInt32 || dtype == DType::kInt64) type.elements = x.type().elements;
  for (std::optional<int64_t>& element : type.elements) {
    if (!element || dtype != DType::kInt32) continue;
    if (!Varies(*element)) {
      element = static_cast<int32_t>(*element);
    } else if (Least(*element) < INT32_MIN || Most(*element) > INT32_MAX) {
      element.reset();
    }
  }
  return type;
}

Dims Part(DimsView dims, int64_t begin, int64_t end) {
  const auto place = [&](int64_t i) {
    return std::clamp<int64_t>(i < 0 ? i + std::ssize(dims) : i, 0, std::ssize(dims));
  };
  return {dims.begin() + place(begin), dims.begin() + std::max(place(begin), place(end))};
}

Dims Joined(DimsView a, DimsView b, DimsView c) {
  Dims dims(a.begin(), a.end());
  dims.insert(dims.end(), b.begin(), b.end());
  dims.insert(dims.end(), c.begin(), c.end());
  return dims;
}

Dims With(Dims dims, int axis, int64_t entry) {
  dims[Axis(axis, std::ssize(dims))] = entry;
  return dims;
}

Dims Sequence(int64_t begin, int64_t end) {
  Dims numbers(std::max<int64_t>(end - begin, 0));
  std::iota(numbers.begin(), numbers.end(), begin);
  return numbers;
}

}  // namespace tracefuse
