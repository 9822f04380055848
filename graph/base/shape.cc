#include "graph/base/shape.h"

#include <algorithm>
#include <limits>
#include <ostream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "graph/base/size.h"

namespace tracefuse {
namespace {

int64_t SaturatingProduct(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? std::numeric_limits<int64_t>::max() : product;
}

void AppendDim(std::string* text, int64_t dim) {
  *text += Varies(dim) ? (std::ostringstream() << Dim(dim)).str() : std::to_string(dim);
}

}  // namespace

int64_t ElementCount(DimsView dims) {
  int64_t count = 1;
  const bool varies = Varies(dims);
  for (int64_t dim : dims)
    count = varies ? int64_t{Dim(count) * dim} : SaturatingProduct(count, dim);
  return count;
}

Dims RowMajorStrides(DimsView dims) {
  Dims strides(dims.size(), 1);
  for (int axis = static_cast<int>(dims.size()) - 1; axis > 0; --axis) {
    strides[axis - 1] = SaturatingProduct(strides[axis], dims[axis]);
  }
  return strides;
}

std::string ToString(DimsView dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ",", AppendDim), "]");
}

int64_t Shape::dim(int axis) const {
  if (axis < 0) axis += rank();
  return axis >= 0 && axis < rank() ? dims_[axis] : kUnknownDim;
}

bool Shape::is_static() const {
  return has_rank_ && std::ranges::all_of(dims_, [](int64_t dim) { return dim >= 0; });
}

std::optional<Shape> Refine(const Shape& a, const Shape& b) {
  if (!a.has_rank()) return b;
  if (!b.has_rank()) return a;
  if (a.rank() != b.rank()) return std::nullopt;
  Dims dims = a.dims();
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (b.dim(axis) < 0) continue;
    if (dims[axis] >= 0 && dims[axis] != b.dim(axis) && !MayEqual(dims[axis], b.dim(axis)))
      return std::nullopt;
    if (dims[axis] < 0 || !Varies(b.dim(axis))) dims[axis] = b.dim(axis);
  }
  return Shape(dims);
}

Shape Generalize(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank() || a.rank() != b.rank()) return {};
  Dims dims = a.dims();
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (dims[axis] != b.dim(axis)) dims[axis] = kUnknownDim;
  }
  return dims;
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  if (!shape.has_rank()) return out << "[*]";
  const auto append = [](std::string* text, int64_t dim) {
    if (dim >= 0) return AppendDim(text, dim);
    *text += "?";
  };
  return out << '[' << absl::StrJoin(shape.dims(), ",", append) << ']';
}

}  // namespace tracefuse
