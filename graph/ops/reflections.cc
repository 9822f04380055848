#include "graph/ops/reflections.h"

namespace tracefuse {
namespace {

struct Reflection {
  Value v;
  Value tau;
  Value packed;  // The column afterwards, with the rest of v below its last entry.
};

// The reflection that clears a column below row `k`, and leaves a real number there.
Reflection Clearing(const Value& column, const Value& k) {
  const Value i = RowNumbers(column);
  const Value head = RowAt(column, k);
  // Scaling keeps the squares in range.
  const Value sizes = Select(i >= k, TaxicabSize(column), 0);
  const Value scale = Max(sizes, -2, true);
  const Value scaled = OnParts(column, [&](const Value& part) { return DivNoNan(part, scale); });
  const Value length = scale * Sqrt(Sum(Select(i >= k, SquaredModulus(scaled), 0), -2, true));
  const Value is_clear = All((i <= k) | Equal(sizes, 0), -2, true) & Equal(Imag(head), 0);
  const Value beta =
      Select(is_clear, head, Cast(Select(Real(head) >= 0, -length, length), head.dtype()));
  const Value tail = column / Select(is_clear, 1, head - beta);
  return {Select(i > k, tail, Cast(Equal(i, k), column.dtype())),
          Select(is_clear, 0, (beta - head) / beta),
          Select(i > k, tail, Select(Equal(i, k), beta, column))};
}

// (I - tau v vᴴ) x.
Value Reflected(const Value& v, const Value& tau, const Value& x) {
  return x - v * (tau * MatMul(v, x, true));
}

Value NoTaus(const Value& a) { return ZerosLike(Sum(a, -2, true)); }

Value FirstOfRow(const Value& row, const Value& count) {
  return Gather(Index(row, {kEllipsis, 0, kAll}), Call("Range", {0, count, 1}), -1);
}

// Exchanges column k of each tensor with the longest from there on, below row k of the first.
Values Pivoted(Values tensors, const Value& k) {
  const Value& a = tensors[0];
  const Value j = ColumnNumbers(a);
  const Value lengths = Sum(Select(RowNumbers(a) >= k, SquaredModulus(a), 0), -2, true);
  const Value is_best = Equal(j, ExpandDims(ArgMax(Select(j >= k, lengths, -1), -1), -1));
  for (Value& x : tensors) {
    x = Select(Equal(j, k), Sum(Select(is_best, x, 0), -1, true),
               Select(is_best, ColumnAt(x, k), x));
  }
  return tensors;
}

}  // namespace

Reflections Triangularize(const Value& a, bool pivots) {
  const Value count = ShorterSide(a);
  Values state = {a, NoTaus(a)};
  if (pivots) state.push_back(BroadcastTo(ColumnNumbers(a), ShapeOf(state[1])));
  state = CountedLoop(count, state, [&](const Value& k, Values now) {
    if (pivots) {
      const Values exchanged = Pivoted({now[0], now[2]}, k);
      now = {exchanged[0], now[1], exchanged[1]};
    }
    const Value j = ColumnNumbers(now[0]);
    const Reflection r = Clearing(ColumnAt(now[0], k), k);
    now[0] =
        Select(j > k, Reflected(r.v, Conj(r.tau), now[0]), Select(Equal(j, k), r.packed, now[0]));
    now[1] = Select(Equal(j, k), r.tau, now[1]);
    return now;
  });
  return {state[0], FirstOfRow(state[1], count),
          pivots ? Index(state[2], {kEllipsis, 0, kAll}) : Value()};
}

Reflections ToHessenberg(const Value& a) {
  const Value count = Index(Call("Shape", {Index(a, {kEllipsis, Span(1, {})})}), {-1});
  const Values last = CountedLoop(count, {a, NoTaus(a)}, [](const Value& k, const Values& now) {
    const Value j = ColumnNumbers(now[0]);
    const Reflection r = Clearing(ColumnAt(now[0], k), k + 1);
    const Value right = now[0] - MatMul(now[0], r.v) * r.tau * Adjoint(r.v);
    return Values{
        Select(j > k, Reflected(r.v, Conj(r.tau), right), Select(Equal(j, k), r.packed, now[0])),
        Select(Equal(j, k), r.tau, now[1])};
  });
  return {last[0], FirstOfRow(last[1], count)};
}

Value ReflectionProduct(const Reflections& reflections, const Value& columns) {
  const Value count = Extent(reflections.taus, -1);
  return CountedLoop(
      count, {IdentityLike(reflections.packed, columns)},
      [&](const Value& step, const Values& now) {
        const Value k = count - 1 - step;
        const Value i = RowNumbers(now[0]);
        const Value v =
            Select(i > k, ColumnAt(reflections.packed, k), Cast(Equal(i, k), now[0].dtype()));
        return Values{Reflected(v, PerMatrix(Gather(reflections.taus, k, -1)), now[0])};
      })[0];
}

}  // namespace tracefuse
