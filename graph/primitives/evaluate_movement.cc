// Evaluates the primitives that move elements without looking at them.
#include <algorithm>
#include <cstring>

#include "graph/ir/op_def.h"
#include "graph/primitives/evaluator_kernels.h"

namespace tracefuse::evaluator {
namespace {

// Where a box of elements lies in a tensor.
struct Placement {
  int64_t offset = 0;
  Dims strides;
};

template <int kSize>
void CopyRun(std::byte* to, const std::byte* from, int64_t from_stride, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * kSize, from + i * from_stride * kSize, kSize);
}

// Copies a box of `dims` from `x` into `y`, whose own strides apply from `y_offset` on.
void CopyBox(const Tensor& x, const Placement& from, Tensor& y, int64_t y_offset,
             const Dims& dims) {
  if (ElementCount(dims) == 0) return;
  const int64_t size = SizeOf(x.dtype());
  const Dims y_strides = RowMajorStrides(y.dims());
  const int64_t run = dims.empty() ? 1 : dims.back();
  const int64_t step = dims.empty() ? 1 : from.strides.back();
  const auto copy = size == 1   ? CopyRun<1>
                    : size == 2 ? CopyRun<2>
                    : size == 4 ? CopyRun<4>
                    : size == 8 ? CopyRun<8>
                                : CopyRun<16>;
  Dims index(dims.empty() ? 0 : dims.size() - 1);
  do {
    int64_t source = from.offset;
    int64_t target = y_offset;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      source += index[axis] * from.strides[axis];
      target += index[axis] * y_strides[axis];
    }
    copy(y.mutable_data() + target * size, x.data() + source * size, step, run);
  } while (Advance(index, dims));
}

Tensor Strided(const Tensor& x, const Placement& from, const Dims& dims) {
  Tensor y(x.dtype(), dims);
  CopyBox(x, from, y, 0, dims);
  return y;
}

void Paste(const Tensor& x, Tensor& y, DimsView corner) {
  const Dims strides = RowMajorStrides(y.dims());
  int64_t offset = 0;
  for (size_t axis = 0; axis < corner.size(); ++axis) offset += corner[axis] * strides[axis];
  CopyBox(x, {0, RowMajorStrides(x.dims())}, y, offset, x.dims());
}

Tensor Iota(DType dtype, const Dims& dims, int64_t axis) {
  Tensor line(DType::kInt64, {dims[axis]});
  for (int64_t i = 0; i < line.size(); ++i) line.mutable_elements<int64_t>()[i] = i;
  Placement from{0, Dims(dims.size(), 0)};
  from.strides[axis] = 1;
  return Strided(Convert(line, dtype), from, dims);
}

Tensor Gather(const Tensor& x, const Tensor& indices, int64_t axis, const Dims& dims) {
  Tensor y(x.dtype(), dims);
  if (y.size() == 0) return y;
  const Tensor rows = Widen(indices);
  const int64_t length = x.dims()[axis];
  const int64_t row_bytes = RowMajorStrides(x.dims())[axis] * SizeOf(x.dtype());
  std::byte* out = y.mutable_data();
  for (const std::byte* block = x.data(); block < x.data() + x.bytes();
       block += length * row_bytes) {
    for (const int64_t row : rows.elements<int64_t>()) {
      std::memcpy(out, block + std::clamp<int64_t>(row, 0, length - 1) * row_bytes, row_bytes);
      out += row_bytes;
    }
  }
  return y;
}

}  // namespace

Tensor Transpose(const Tensor& x, DimsView permutation) {
  if (std::ranges::is_sorted(permutation)) return x;
  const Dims strides = RowMajorStrides(x.dims());
  Placement from;
  Dims dims;
  for (const int64_t axis : permutation) {
    from.strides.push_back(strides[axis]);
    dims.push_back(x.dims()[axis]);
  }
  return Strided(x, from, dims);
}

Tensor Move(const NodeSpec& node, Tensors inputs) {
  const AttrMap& attrs = node.attrs;
  const Dims& dims = node.types[0].shape.dims();
  if (node.def->primitive == Primitive::kIota)
    return Iota(node.types[0].dtype, dims, attrs.Int("axis"));
  const Tensor& x = inputs[0];
  Placement from{0, RowMajorStrides(x.dims())};
  switch (node.def->primitive) {
    case Primitive::kReshape:
      return x.Reshaped(dims);
    case Primitive::kTranspose:
      return Transpose(x, attrs.Ints("permutation"));
    case Primitive::kBroadcast:
      for (int axis = 0; axis < x.rank(); ++axis) {
        if (x.dims()[axis] == 1) from.strides[axis] = 0;
      }
      return Strided(x, from, dims);
    case Primitive::kSlice:
      for (int axis = 0; axis < x.rank(); ++axis) {
        from.offset += attrs.Ints("starts")[axis] * from.strides[axis];
        from.strides[axis] *= attrs.Ints("strides")[axis];
      }
      return Strided(x, from, dims);
    case Primitive::kPad: {
      Tensor y = Strided(inputs[1], {0, Dims(dims.size(), 0)}, dims);
      Paste(x, y, attrs.Ints("low"));
      return y;
    }
    case Primitive::kConcat: {
      Tensor y(x.dtype(), dims);
      const int64_t axis = attrs.Int("axis");
      Dims corner(dims.size(), 0);
      for (const Tensor& part : inputs) {
        Paste(part, y, corner);
        corner[axis] += part.dims()[axis];
      }
      return y;
    }
    default:
      return Gather(x, inputs[1], attrs.Int("axis"), dims);
  }
}

}  // namespace tracefuse::evaluator
