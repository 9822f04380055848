#include "graph/ops/spectra.h"

#include <algorithm>
#include <cmath>

#include "graph/ops/reflections.h"

namespace tracefuse {
namespace {

constexpr double kEpsilon = 0x1p-52;
// Jacobi's method converges quadratically, in about ten sweeps. The QR algorithm takes about three
// steps for each eigenvalue.
constexpr int64_t kMaxSweeps = 60;
// After this many steps without an eigenvalue, one step takes another shift, to break a cycle.
constexpr int64_t kStepsBeforeOtherShift = 10;

// A matrix whose greatest entry is about one, so that no square leaves the range of a float64.
struct Scaled {
  explicit Scaled(const Value& a) {
    const Value wide = Cast(a, IsComplex(a.dtype()) ? DType::kComplex128 : DType::kFloat64);
    const Value greatest = Max(Maximum(Abs(Real(wide)), Abs(Imag(wide))), {-2, -1}, true);
    is_finite = IsFinite(greatest);
    scale = Select(is_finite & (greatest > 0), greatest, 1);
    matrix = Select(is_finite, OnParts(wide, [&](const Value& part) { return part / scale; }), 0);
    // Entries that are negligible in the result's dtype need not be any smaller.
    tolerance = RealDType(a.dtype()) == DType::kFloat64 ? kEpsilon : 0x1p-32;
  }

  Value Vectors(const Value& x) const { return Select(is_finite, x, kNaN); }
  // From a row for each matrix.
  Value Numbers(const Value& x) const {
    return Index(Vectors(TimesReal(x, scale)), {kEllipsis, 0, kAll});
  }

  Value matrix;
  Value scale;
  Value is_finite;
  double tolerance;
};

// Rotates every column with its partner. Column i becomes cosine[i] times itself plus sine[i] times
// its partner.
struct Rotations {
  Value partners;
  Value turns;  // Whether the column's pair needs it.
  Value cosines;
  Value sines;

  Value Apply(const Value& x) const {
    return TimesReal(x, cosines) + Gather(x, partners, -1) * sines;
  }
};

// In step r, column i meets column r - i, so that n steps bring every two columns together.
Value Partners(const Value& step, int64_t n) { return FloorMod(step - Positions({n}, 0), n); }

// The rotations that make each pair's 2×2 block of a Hermitian matrix diagonal. The arguments are
// rows: that matrix's diagonal, and its entry in each column and the row of that column's partner.
Rotations Diagonalizing(const Value& diagonal, const Value& entries, const Value& partners,
                        double tolerance, double floor) {
  const Value i = Positions(partners.dims(), 0);
  // Both of a pair must see one entry, whatever rounding has done to the symmetry.
  const Value entry = Select(i < partners, entries, Conj(Gather(entries, partners, -1)));
  const Value other = Gather(diagonal, partners, -1);
  const Value gap = (diagonal - other) * 0.5;
  const Value radius = Sqrt(Square(gap) + SquaredModulus(entry));
  const Value is_greater = (gap > 0) | (Equal(gap, 0) & (i < partners));
  const Value turns = NotEqual(i, partners) &
                      (TaxicabSize(entry) > Sqrt(Abs(diagonal * other)) * tolerance + floor);
  const Value tangent =
      Select(turns, TimesReal(entry, 1 / (gap + Select(is_greater, radius, -radius))), 0);
  const Value cosines = Rsqrt(SquaredModulus(tangent) + 1);
  return {partners, turns, cosines, TimesReal(tangent, cosines)};
}

// Repeats `step` on a matrix and the product of its rotations, until a whole sweep turns nothing.
// It gives those two, and which columns it turned.
Values Sweep(const Value& a, absl::FunctionRef<Values(const Value& partners, const Values&)> step) {
  const int64_t n = a.dim(-1);
  const Value zero = Scalar(0, DType::kInt32);
  const Value identity = prim::Broadcast(
      Cast(Equal(Positions({n, n}, 0), Positions({n, n}, 1)), a.dtype()), With(a.dims(), -2, n));
  return WhileLoop(
      {a, identity, zero, zero},
      [&](const Values& now) { return (now[2] < kMaxSweeps * n) & (now[3] < n); },
      [&](const Values& now) {
        const Values next = step(Partners(now[2], n), now);
        return Values{next[0], next[1], now[2] + 1, Select(Any(next[2]), 0, now[3] + 1)};
      });
}

// The columns of each tensor, by descending keys. The keys are a row for each matrix.
Values ByDescending(const Value& keys, Values tensors) {
  const Value order = CallMulti("TopKV2", {Index(keys, {kEllipsis, 0, kAll}), keys.dim(-1)})[1];
  for (Value& x : tensors) x = Gather(x, order, -1, keys.rank() - 2);
  return tensors;
}

Value DiagonalRow(const Value& x) { return ExpandDims(Diagonal(x), -2); }
Value ColumnLengths(const Value& x) { return Sqrt(Sum(SquaredModulus(x), -2, true)); }

// An entry that may be another for each matrix.
Value EntryAt(const Value& x, const Value& row, const Value& column) {
  return Sum(Select(Equal(RowNumbers(x), row) & Equal(ColumnNumbers(x), column), x, 0), {-2, -1},
             true);
}

// The eigenvalue of the 2×2 block that ends at `last` which is nearer to its last entry.
Value WilkinsonShift(const Value& t, const Value& last) {
  const Value d = EntryAt(t, last, last);
  const Value gap = (EntryAt(t, last - 1, last - 1) - d) * 0.5;
  const Value product = EntryAt(t, last - 1, last) * EntryAt(t, last, last - 1);
  const Value root = Sqrt(gap * gap + product);
  return d - DivNoNan(product, gap + Select(Real(Conj(gap) * root) >= 0, root, -root));
}

// The upper triangular T and the unitary Q of a = Q T Qᴴ, by the shifted QR algorithm. The rows
// after `last` are done.
Values SchurForm(const Value& a) {
  const int64_t n = a.dim(-1);
  const Value i = RowNumbers(a);
  const Value j = ColumnNumbers(a);
  const Reflections h = ToHessenberg(a);
  const Value inner = ReflectionProduct(
      {Index(h.packed, {kEllipsis, Span(1, {}), Span(0, -1)}), h.taus}, Input(n - 1).As());
  const Value q = Select(Equal(i + j, 0), 1, PadAxis(PadAxis(inner, -1, 1, 0), -2, 1, 0));
  const Dims each = Joined(Part(a.dims(), 0, -2), {1, 1});
  const Values start = {Select(i <= j + 1, h.packed, 0), q,
                        prim::Broadcast(Input(n - 1).As(), each), Full(DType::kInt32, each, 0)};
  const auto is_busy = [](const Values& now) { return (now[2] > 0) & (now[3] < 10 * kMaxSweeps); };
  const Values end = WhileLoop(
      start, [&](const Values& now) { return Any(is_busy(now)); },
      [&](const Values& now) {
        const Value& last = now[2];
        const Value below = TaxicabSize(EntryAt(now[0], last, last - 1));
        const Value is_found = is_busy(now) & (below <= kEpsilon);
        const Value steps = is_busy(now) & ~is_found;
        const Value is_stuck = Equal(now[3] % kStepsBeforeOtherShift, kStepsBeforeOtherShift - 1);
        const Value shift =
            WilkinsonShift(now[0], last) + Select(is_stuck, Complex(below, below * 0.5), 0);
        const Value block =
            Select(steps & (i <= last) & (j <= last), now[0] - Select(Equal(i, j), shift, 0),
                   Cast(Equal(i, j), a.dtype()));
        const Value z = ReflectionProduct(Triangularize(block), Input(n).As());
        const Value next = last - Cast(is_found, DType::kInt32);
        const Value t = MatMul(z, MatMul(now[0], z), true);
        return Values{Select((i <= j) | (Equal(i, j + 1) & (i <= next)), t, 0), MatMul(now[1], z),
                      next, Select(is_found, 0, now[3] + Cast(steps, DType::kInt32))};
      });
  return {Select(end[2] > 0, kNaN, end[0]), end[1]};
}

// The eigenvectors of an upper triangular matrix, a row of all of them at a time.
Value TriangularEigenvectors(const Value& t) {
  const int64_t n = t.dim(-1);
  const Value values = DiagonalRow(t);
  return CountedLoop(
      n, {IdentityLike(t, Input(n).As())}, [&](const Value& step, const Values& now) {
        const Value k = n - 1 - step;
        const Value gap = values - ColumnAt(values, k);
        const Value row =
            MatMul(RowAt(t, k), now[0]) / Select(TaxicabSize(gap) < kEpsilon, kEpsilon, gap);
        const Value x = Select(Equal(RowNumbers(t), k) & (ColumnNumbers(t) > k), row, now[0]);
        return Values{TimesReal(x, 1 / Max(TaxicabSize(x), -2, true))};
      })[0];
}

}  // namespace

Values HermitianEigen(const Value& a) {
  const Value i = RowNumbers(a);
  const Value j = ColumnNumbers(a);
  const Scaled s(Select(i > j, a, Select(i < j, Adjoint(a), Cast(Real(a), a.dtype()))));
  const Values last = Sweep(s.matrix, [&](const Value& partners, const Values& now) {
    const Value is_paired = Equal(i, partners);
    const Rotations r =
        Diagonalizing(Real(DiagonalRow(now[0])), Sum(Select(is_paired, now[0], 0), -2, true),
                      partners, s.tolerance, kEpsilon * kEpsilon);
    const Value turned = r.Apply(Adjoint(r.Apply(now[0])));
    return Values{Select(is_paired & r.turns, 0, Select(Any(r.turns, -1, true), turned, now[0])),
                  r.Apply(now[1]), r.turns};
  });
  const Value values = Real(DiagonalRow(last[0]));
  const Values sorted = ByDescending(-values, {values, last[1]});
  return {s.Numbers(sorted[0]), s.Vectors(sorted[1])};
}

// Rotating columns until they are orthogonal gives a V = U S. Reflections then give a U that is
// orthogonal also where S has zeros.
Values SingularValues(const Value& a, bool full_matrices) {
  if (a.dim(-2) < a.dim(-1)) {
    const Values flipped = SingularValues(Adjoint(a), full_matrices);
    return {flipped[0], flipped[2], flipped[1]};
  }
  const Scaled s(a);
  const double tolerance =
      std::max(s.tolerance, kEpsilon * std::sqrt(4.0 * static_cast<double>(a.dim(-2))));
  const Values last = Sweep(s.matrix, [&](const Value& partners, const Values& now) {
    const Value entries = Sum(Conj(Gather(now[0], partners, -1)) * now[0], -2, true);
    const Rotations r = Diagonalizing(Sum(SquaredModulus(now[0]), -2, true), entries, partners,
                                      tolerance, std::pow(kEpsilon, 4));
    return Values{r.Apply(now[0]), r.Apply(now[1]), r.turns};
  });
  const Value lengths = ColumnLengths(last[0]);
  const Values sorted = ByDescending(lengths, {lengths, last[0], last[1]});
  const Reflections qr = Triangularize(sorted[1]);
  const Value u = ReflectionProduct(qr, Extent(a, full_matrices ? -2 : -1));
  const Value signs = PadAxis(Real(DiagonalRow(qr.packed)), -1, 0, u.dim(-1) - a.dim(-1));
  return {s.Numbers(sorted[0]), s.Vectors(Select(signs < 0, -u, u)), s.Vectors(sorted[2])};
}

Values GeneralEigen(const Value& a) {
  constexpr double kNoise = 0x1p-40;
  const Scaled s(a);
  const Values schur = SchurForm(Cast(s.matrix, DType::kComplex128));
  Value values = DiagonalRow(schur[0]);
  Value vectors = MatMul(schur[1], TriangularEigenvectors(schur[0]));
  // As in LAPACK, the greatest entry of each vector is real.
  const Value greatest = ExpandDims(ArgMax(SquaredModulus(vectors), -2), -2);
  const Value phase = Sign(Sum(Select(Equal(RowNumbers(a), greatest), vectors, 0), -2, true));
  vectors = TimesReal(vectors * Conj(phase), 1 / ColumnLengths(vectors));
  // A real matrix's real eigenvalues are exactly so, and of a conjugate pair the upper comes first.
  if (!IsComplex(a.dtype()))
    values = Complex(Real(values), Select(Abs(Imag(values)) < kNoise, 0, Imag(values)));
  const Value keys = Sign(Imag(values)) * kNoise - Sqrt(SquaredModulus(values));
  const Values sorted = ByDescending(keys, {values, vectors});
  return {s.Numbers(sorted[0]), s.Vectors(sorted[1])};
}

}  // namespace tracefuse
