#include "tracing/parallel/reduce.h"

namespace tracefuse::internal {
namespace {

// Elements merged at a time: the partial results stay in the first-level cache.
constexpr int64_t kBlock = 1024;

template <typename T>
void ReduceAs(Collective::Merge merge, absl::Span<const std::byte* const> parts, int64_t begin,
              int64_t end, int64_t divisor, T* out) {
  using Sum = std::conditional_t<std::is_class_v<T>, float, T>;  // 16-bit floats are rounded once.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, Sum>;
  Sum sums[kBlock];
  for (int64_t first = begin; first < end; first += kBlock) {
    const int64_t count = std::min(kBlock, end - first);
    const auto each = [&](const std::byte* part, auto combine) {
      const T* in = reinterpret_cast<const T*>(part) + first;
      for (int64_t i = 0; i < count; ++i) sums[i] = combine(sums[i], static_cast<Sum>(in[i]));
    };
    const T* start = reinterpret_cast<const T*>(parts[0]) + first;
    for (int64_t i = 0; i < count; ++i) sums[i] = static_cast<Sum>(start[i]);
    for (const std::byte* part : parts.subspan(1)) {
      // NOLINTBEGIN(misc-redundant-expression): a != a holds for a NaN, which must spread.
      if (merge == Collective::Merge::kAdd) each(part, std::plus<Wrapping>());
      if (merge == Collective::Merge::kMul) each(part, std::multiplies<Wrapping>());
      if (merge == Collective::Merge::kMin)
        each(part, [](Sum a, Sum b) { return a < b || a != a ? a : b; });
      if (merge == Collective::Merge::kMax)
        each(part, [](Sum a, Sum b) { return a > b || a != a ? a : b; });
      // NOLINTEND(misc-redundant-expression)
    }
    if (divisor != 1) {
      for (int64_t i = 0; i < count; ++i) sums[i] = sums[i] / divisor;
    }
    for (int64_t i = 0; i < count; ++i) out[first + i] = static_cast<T>(sums[i]);
  }
}

}  // namespace

void Reduce(Collective::Merge merge, DType dtype, absl::Span<const std::byte* const> parts,
            int64_t begin, int64_t end, int64_t divisor, std::byte* out) {
  VisitNumeric(dtype, [&]<typename T>() {
    if constexpr (!std::is_same_v<T, bool> && !requires(T z) { z.real(); })
      ReduceAs(merge, parts, begin, end, divisor, reinterpret_cast<T*>(out));
  });
}

Tensor PartOf(const Tensor& whole, int64_t index, int64_t count) {
  Dims dims = whole.dims();
  dims[0] /= count;
  const auto owner = std::make_shared<Tensor>(whole);
  return Tensor::Wrap(whole.dtype(), std::move(dims),
                      {owner, owner->mutable_data() + whole.bytes() / count * index});
}

}  // namespace tracefuse::internal
