// Fourier transforms: Cooley-Tukey with small DFTs as matrix products, and Bluestein for large
// primes.
#include <bit>
#include <cmath>
#include <numbers>

#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

// The longest DFT done as one product. It bounds the work per element and stage.
constexpr int64_t kMaxRadix = 32;

// exp(-2 pi i * turn(row, column) / period), as a complex matrix.
Value Roots(DType dtype, int64_t rows, int64_t columns, int64_t period,
            absl::FunctionRef<int64_t(int64_t, int64_t)> turn) {
  std::vector<double> real, imaginary;
  for (int64_t i = 0; i < rows * columns; ++i) {
    const double angle = -2 * std::numbers::pi *
                         static_cast<double>(turn(i / columns, i % columns) % period) /
                         static_cast<double>(period);
    real.push_back(std::cos(angle));
    imaginary.push_back(std::sin(angle));
  }
  return Complex(RealTable(RealDType(dtype), {rows, columns}, real),
                 RealTable(RealDType(dtype), {rows, columns}, imaginary));
}

// Moves the parts of a complex value, so that it is never put together in memory.
Value Swapped(const Value& z, const Dims& dims, const Dims& result) {
  return OnParts(z,
                 [&](const Value& x) { return Reshape(MoveAxis(Reshape(x, dims), 1, 2), result); });
}

// The transform of each row of `x`, which is [rows, n] and may be real. It gives at least the
// first `wanted` frequencies.
Value Forward(const Value& x, int64_t wanted = INT64_MAX) {
  const int64_t n = x.dim(1);
  const auto roots = [&](int64_t rows, int64_t columns) {
    return Roots(x.dtype(), rows, columns, n, std::multiplies<int64_t>());
  };
  if (n <= kMaxRadix) {
    const Value matrix = roots(n, n);
    return IsComplex(x.dtype())
               ? MatMul(x, matrix)
               : OnParts(matrix, [&](const Value& part) { return MatMul(x, part); });
  }
  int64_t radix = std::min<int64_t>(kMaxRadix, n / 2);
  while (n % radix != 0) --radix;
  if (radix > 1) {
    const int64_t m = n / radix;
    const Value columns = Forward(Swapped(x, {-1, radix, m}, {-1, radix}));
    const Value turned =
        OnParts(columns, [&](const Value& part) { return Reshape(part, {-1, m, radix}); }) *
        roots(m, radix);
    if (m <= kMaxRadix) {
      // From the left, the last product leaves the frequencies in order.
      const int64_t rows = (std::min(wanted, n) + radix - 1) / radix;
      const Value last = Roots(x.dtype(), rows, m, m, std::multiplies<int64_t>());
      return OnParts(MatMul(last, turned),
                     [&](const Value& part) { return Reshape(part, {-1, rows * radix}); });
    }
    return Swapped(Forward(Swapped(turned, {-1, m, radix}, {-1, m})), {-1, radix, m}, {-1, n});
  }
  // jk = (j^2 + k^2 - (k - j)^2) / 2 makes the transform a convolution, of any length.
  const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * n - 1));
  const Value chirp = Roots(x.dtype(), 1, n, 2 * n, [](int64_t, int64_t j) { return j * j; });
  const Value kernel = Roots(x.dtype(), 1, size, 2 * n, [&](int64_t, int64_t j) {
    return -std::min(j, size - j) * std::min(j, size - j);
  });
  const Value spectrum =
      Forward(PadAxis(Cast(x, chirp.dtype()) * chirp, 1, 0, size - n)) * Forward(kernel);
  return OnParts(Conj(Forward(Conj(spectrum))),
                 [&](const Value& part) { return SliceAxis(part, 1, 0, n) / size; }) *
         chirp;
}

Value Transform(const Value& x, int axis, bool inverse, std::optional<int64_t> wanted = {}) {
  const int64_t n = x.dim(axis);
  Require(!Varies(n), "a transform needs a fixed length, but ", Dim(n), " varies");
  const Value rows = OnParts(inverse ? Conj(x) : x, [&](const Value& part) {
    return Reshape(MoveAxis(part, axis, -1), {-1, n});
  });
  const int64_t count = wanted.value_or(n);
  const Value y = OnParts(Forward(rows, count), [&](const Value& all) {
    const Value part = SliceAxis(all, 1, 0, count);
    return MoveAxis(
        Reshape(inverse ? part / n : part, With(MoveAxis(Real(x), axis, -1).dims(), -1, count)), -1,
        axis);
  });
  return inverse ? Conj(y) : y;
}

// Crops or pads the last axes.
Value Fitted(Value x, const Dims& sizes) {
  for (int i = -static_cast<int>(sizes.size()); i < 0; ++i)
    x = PadAxis(x, i, 0, Dim(sizes.end()[i]) - x.dim(i));
  return x;
}

Dims Halved(const Dims& sizes) {
  return With(sizes, -1, sizes.back() <= 0 ? sizes.back() : sizes.back() / 2 + 1);
}

void DefineTransforms(OpLibrary& ops, int rank, const std::string& suffix) {
  const auto leading_axes = [rank](Value x, bool inverse) {
    for (int axis = -rank; axis < -1; ++axis) x = Transform(x, axis, inverse);
    return x;
  };
  for (const bool inverse : {false, true}) {
    ops.Define((inverse ? "IFFT" : "FFT") + suffix,
               "(input: Tcomplex) -> output: Tcomplex; Tcomplex: complex")
        .Shape([rank](Op op) { return HasRankAtLeast(op[0], rank) ? op[0].shape() : Shape(); })
        .Lower([=](Op op) { return leading_axes(Transform(op[0], -1, inverse), inverse); })
        .Gradient([](Op op, Value, Value dy) { return Conj(Call(op.def.name, {Conj(dy)})); })
        .Batch(batching::Leading(rank))
        .VariableDims();
  }
  const auto shape = [rank](Op op) -> Shape {
    const Dims sizes = MergeShapes(HeldShape(op[1]), Shape::OfRank(rank)).dims();
    Require(!Varies(sizes), "a transform needs a fixed length");
    if (!HasRankAtLeast(op[0], rank)) return {};
    return Joined(Part(op[0].dims(), 0, -rank), op.def.name[0] == 'R' ? Halved(sizes) : sizes);
  };
  ops.Define("RFFT" + suffix,
             "(input: Treal, static fft_length: int32) -> output: Tcomplex; Treal: "
             "float32|float64, Tcomplex: complex = complex64")
      .Shape(shape)
      .Lower([=](Op op) {
        return leading_axes(Transform(Fitted(op[0], Ints(op[1])), -1, false, op.dims().back()),
                            false);
      })
      .Gradient(ByDecomposition)
      .Batch(batching::Leading(rank, {0}))
      .VariableDims();
  ops.Define("IRFFT" + suffix,
             "(input: Tcomplex, static fft_length: int32) -> output: Treal; Treal: float32|float64 "
             "= float32, Tcomplex: complex")
      .Shape(shape)
      .Lower([=](Op op) {
        const Value half = leading_axes(Fitted(op[0], Halved(Ints(op[1]))), true);
        const int64_t missing = op.dims().back() - half.dim(-1);
        const Value mirror = Conj(SliceAxis(half, -1, missing, missing, -1));
        return Real(Transform(Concat({half, mirror}, -1), -1, true));
      })
      .Gradient(ByDecomposition)
      .Batch(batching::Leading(rank, {0}))
      .VariableDims();
}

}  // namespace

void RegisterSpectralOps(OpLibrary& ops) {
  DefineTransforms(ops, 1, "");
  DefineTransforms(ops, 2, "2D");
  DefineTransforms(ops, 3, "3D");
}

}  // namespace tracefuse
