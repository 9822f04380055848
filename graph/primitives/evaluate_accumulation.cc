// Evaluates the primitives that combine several elements into one. Floats accumulate in double.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "graph/ir/op_def.h"
#include "graph/primitives/evaluator_kernels.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse::evaluator {
namespace {

template <typename T>
using Sum = std::conditional_t<std::is_integral_v<T>, T, double>;

template <typename T>
T Combine(Combiner combiner, T a, T b) {
  switch (combiner) {
    case Combiner::kAdd:
      return static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b);
    case Combiner::kMul:
      return static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b);
    case Combiner::kMax:
      return Max(a, b);
    case Combiner::kMin:
      return Min(a, b);
    default:
      if (a == b) return a + std::log(2.0);  // Two infinities have no difference.
      return Max(a, b) + std::log1p(std::exp(-std::fabs(static_cast<double>(a) - b)));
  }
}

// The loops of one node, on inputs that have been widened to T.
template <typename T>
class Accumulator {
 public:
  Accumulator(const NodeSpec& node, const Tensor& x)
      : attrs_(node.attrs),
        combiner_(static_cast<Combiner>(node.attrs.Int("combiner"))),
        x_(Widen(x)),
        y_(kDTypeOf<T>, node.types[0].shape.dims()),
        out_(y_.mutable_elements<T>().data()) {
    const Tensor identity = Tensor::Full(x.dtype(), {}, prim::IdentityOf(combiner_, x.dtype()));
    identity_ = Widen(identity).template elements<T>()[0];
  }

  const Tensor& result() const { return y_; }

  void Reduce() {
    const Dims& axes = attrs_.Ints("axes");
    Dims order;
    for (int axis = 0; axis < x_.rank(); ++axis) {
      if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
    }
    order.insert(order.end(), axes.begin(), axes.end());
    const Tensor rows = Transpose(x_, order);
    const T* in = rows.elements<T>().data();
    for (int64_t i = 0; i < y_.size(); ++i) {
      Sum<T> total = identity_;
      for (int64_t j = rows.size() / y_.size(); j > 0; --j)
        total = Combine<Sum<T>>(combiner_, total, *in++);
      out_[i] = total;
    }
  }

  void Scan() {
    const int64_t length = x_.dims()[attrs_.Int("axis")];
    const int64_t inner = RowMajorStrides(x_.dims())[attrs_.Int("axis")];
    const T* in = x_.elements<T>().data();
    std::vector<Sum<T>> totals(inner);
    for (int64_t row = 0; row < y_.size() / inner; ++row) {
      for (Sum<T>& total : totals) {
        const T element = *in++;
        *out_++ = total = row % length == 0 ? element : Combine<Sum<T>>(combiner_, total, element);
      }
    }
  }

  void ReduceWindow() {
    const Dims& sizes = attrs_.Ints("window");
    const T* in = x_.elements<T>().data();
    const Taps taps(attrs_, x_.dims());
    Dims position(sizes.size());
    Dims tap(sizes.size());
    do {
      Sum<T> total = identity_;
      do {
        const int64_t at = taps.Offset(position, tap);
        if (at >= 0) total = Combine<Sum<T>>(combiner_, total, in[at]);
      } while (Advance(tap, sizes));
      *out_++ = total;
    } while (Advance(position, y_.dims()));
  }

  void Scatter(const Tensor& indices, const Tensor& updates) {
    const int64_t width = x_.dims()[1];
    const T* in = updates.elements<T>().data();
    std::vector<Sum<T>> totals(x_.elements<T>().begin(), x_.elements<T>().end());
    for (const int64_t row : indices.elements<int64_t>()) {
      for (int64_t j = 0; j < width && row >= 0 && row < x_.dims()[0]; ++j) {
        totals[row * width + j] = Combine<Sum<T>>(combiner_, totals[row * width + j], in[j]);
      }
      in += width;
    }
    std::ranges::copy(totals, out_);
  }

  void Dot(const Tensor& b) {
    const int64_t m = y_.dims()[y_.rank() - 2];
    const int64_t n = y_.dims().back();
    const int64_t k = x_.dims().back();
    std::vector<Total> totals(n);
    for (int64_t row = 0; row < y_.size() / n; ++row) {
      const T* a = x_.elements<T>().data() + row * k;
      const T* matrix = b.elements<T>().data() + row / m * k * n;
      for (int64_t i = 0; i < k; ++i) AddScaled(totals.data(), a[i], matrix + i * n, n);
      Flush(totals);
    }
  }

  void Convolution(const Tensor& filter) {
    const int spatial = x_.rank() - 2;
    const int64_t channels = x_.dims().back();
    const int64_t depth = filter.dims()[spatial];
    const int64_t width = filter.dims().back();
    const int64_t groups = attrs_.Int("groups");
    const int64_t group_width = width / groups;
    const bool skips_padding = attrs_.Bool("skips_padding");
    const Taps taps(attrs_, DimsView(x_.dims()).subspan(1, spatial));
    std::vector<Total> totals(width);
    Dims position(spatial);
    Dims tap(spatial);
    for (int64_t image = 0; image < x_.dims()[0] && filter.size() > 0; ++image) {
      const T* pixels = x_.elements<T>().data() + image * (x_.size() / x_.dims()[0]);
      do {
        const T* weights = filter.elements<T>().data();
        do {
          const int64_t at = taps.Offset(position, tap);
          for (int64_t g = 0; g < groups && (at >= 0 || !skips_padding); ++g) {
            for (int64_t c = 0; c < depth; ++c) {
              // Otherwise the padding's zeros count, since a weight may be infinite.
              AddScaled(&totals[g * group_width],
                        at < 0 ? 0 : pixels[at * channels + g * depth + c],
                        weights + c * width + g * group_width, group_width);
            }
          }
          weights += depth * width;
        } while (Advance(tap, filter.dims()));
        Flush(totals);
      } while (Advance(position, DimsView(y_.dims()).subspan(1)));
    }
  }

 private:
  using Total = Wrapping<Sum<T>>;

  // Where the taps of a window fall in an array of `dims`.
  struct Taps {
    Taps(const AttrMap& attrs, DimsView dims)
        : dims(dims),
          strides(attrs.Ints("strides")),
          dilations(attrs.Ints("dilations")),
          low(attrs.Ints("low")) {}

    // Negative in the padding.
    int64_t Offset(const Dims& position, const Dims& tap) const {
      int64_t offset = 0;
      for (size_t i = 0; i < dims.size(); ++i) {
        const int64_t at = position[i] * strides[i] + tap[i] * dilations[i] - low[i];
        if (at < 0 || at >= dims[i]) return -1;
        offset = offset * dims[i] + at;
      }
      return offset;
    }

    DimsView dims, strides, dilations, low;
  };

  static void AddScaled(Total* __restrict totals, Total scale, const T* __restrict row,
                        int64_t count) {
    for (int64_t j = 0; j < count; ++j) totals[j] += scale * static_cast<Total>(row[j]);
  }

  void Flush(std::vector<Total>& totals) {
    for (Total& total : totals) *out_++ = static_cast<T>(std::exchange(total, 0));
  }

  const AttrMap& attrs_;
  Combiner combiner_;
  Tensor x_;
  Tensor y_;
  T* out_;
  T identity_;
};

Tensor Replace(const Tensor& x, const Tensor& indices, const Tensor& updates) {
  Tensor y(x.dtype(), x.dims());
  std::memcpy(y.mutable_data(), x.data(), x.bytes());
  const int64_t row_bytes = x.dims()[1] * SizeOf(x.dtype());
  for (int64_t i = 0; i < indices.size(); ++i) {
    const int64_t row = indices.elements<int64_t>()[i];
    if (row < 0 || row >= x.dims()[0]) continue;
    std::memcpy(y.mutable_data() + row * row_bytes, updates.data() + i * row_bytes, row_bytes);
  }
  return y;
}

Tensor ArgSort(const Tensor& keys, const Dims& dims) {
  Tensor y(DType::kInt32, dims);
  std::vector<int32_t> order(keys.dims()[1]);
  for (int64_t row = 0; row < dims[0]; ++row) {
    const int64_t* key = keys.elements<int64_t>().data() + row * order.size();
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int32_t i) { return std::pair(key[i], i); });
    std::copy_n(order.begin(), dims[1], y.mutable_elements<int32_t>().data() + row * dims[1]);
  }
  return y;
}

}  // namespace

Tensor Accumulate(const NodeSpec& node, Tensors inputs) {
  const Primitive primitive = node.def->primitive;
  const Type& type = node.types[0];
  if (ElementCount(type.shape.dims()) == 0) return {type.dtype, type.shape.dims()};
  if (primitive == Primitive::kArgSort) return ArgSort(Widen(inputs[0]), type.shape.dims());
  if (primitive == Primitive::kScatter &&
      node.attrs.Int("combiner") == static_cast<int>(Combiner::kReplace)) {
    return Replace(inputs[0], Widen(inputs[1]), inputs[2]);
  }
  Tensor y;
  VisitLane(type.dtype, [&]<typename T>() {
    Accumulator<T> loops(node, inputs[0]);
    switch (primitive) {
      case Primitive::kScatter:
        loops.Scatter(Widen(inputs[1]), Widen(inputs[2]));
        break;
      case Primitive::kReduce:
        loops.Reduce();
        break;
      case Primitive::kReduceWindow:
        loops.ReduceWindow();
        break;
      case Primitive::kScan:
        loops.Scan();
        break;
      case Primitive::kDot:
        loops.Dot(Widen(inputs[1]));
        break;
      default:
        loops.Convolution(Widen(inputs[1]));
    }
    y = loops.result();
  });
  return Convert(y, type.dtype);
}

}  // namespace tracefuse::evaluator
