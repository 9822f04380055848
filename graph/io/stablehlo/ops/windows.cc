// Ops that slide a window: pools, running totals, and the gradient of a max pool.
#include <algorithm>

#include "graph/io/stablehlo/ops/indexing.h"
#include "graph/io/stablehlo/ops/reductions.h"

namespace tracefuse::stablehlo {
namespace {

// Up to this many elements along an axis, a window is a formula of that many slices. A longer one
// is gathered and reduced.
constexpr int64_t kMaxSlicedWindow = 16;
// The most elements of a window that select_and_scatter compares one by one.
constexpr int64_t kMaxSelectedWindow = 4096;

// Each list has one entry per axis.
struct Sliding {
  Integers sizes;
  Integers strides;
  Integers spacing;  // Between the operand's elements.
  Integers dilations;
  Integers low;
  Integers high;

  Sliding(int rank, Integers sizes, Integers strides, Integers spacing, Integers dilations,
          const Integers& padding)
      : sizes(std::move(sizes)),
        strides(std::move(strides)),
        spacing(std::move(spacing)),
        dilations(std::move(dilations)) {
    RequireCount(padding.size(), 2L * rank, "paddings");
    for (const Integers* list : {&this->sizes, &this->strides, &this->spacing, &this->dilations}) {
      RequireCount(list->size(), rank, "sizes, strides and dilations");
      for (const Integer& n : *list) Require(n.high() > 0, "its window must be positive");
    }
    for (size_t i = 0; i < padding.size(); ++i) (i % 2 == 0 ? low : high).push_back(padding[i]);
  }

  bool Skips(int axis) const {
    return sizes[axis] == 1 && strides[axis] == 1 && spacing[axis] == 1 && low[axis] == 0 &&
           high[axis] == 0;
  }

  Value Pad(const Value& x, const Value& fill) const {
    Integers gaps;
    for (const Integer& n : spacing) gaps.push_back(n - 1);
    return Padded(x, Cast(fill, x.dtype()), low, high, gaps);
  }

  // The number of windows along an axis of the padded operand.
  Integer Places(const Value& padded, int axis) const {
    const Integer spare = Integer::Dim(padded, axis) - (sizes[axis] - 1) * dilations[axis] - 1;
    return Quotient(Greatest(spare + strides[axis], 0), strides[axis]);
  }

  // Element `k` of each window along an axis.
  Value Tap(const Value& padded, int axis, int64_t k) const {
    const Integer start = Least(dilations[axis] * k, Integer::Dim(padded, axis));
    return Sliced(padded, axis, start, Places(padded, axis), strides[axis]);
  }

  // The attrs of one of TensorFlow's pools over images, if the window is such a one.
  std::optional<AttrMap> AsPool(const Value& x) const {
    if (x.rank() != 4 || !IsFloat(x.dtype()) || !Skips(0) || !Skips(3)) return std::nullopt;
    Dims window;
    Dims steps;
    Dims paddings;
    for (int axis = 0; axis < 4; ++axis) {
      window.push_back(sizes[axis].known().value_or(0));
      steps.push_back(strides[axis].known().value_or(0));
      paddings =
          Joined(paddings, {low[axis].known().value_or(-1), high[axis].known().value_or(-1)});
      const auto [least, most] = std::minmax({paddings.end()[-2], paddings.back()});
      if (steps.back() == 0 || least < 0 || most >= window.back() || spacing[axis] != 1 ||
          dilations[axis] != 1 || (x.dim(axis) != kUnknownDim && x.dim(axis) < window.back())) {
        return std::nullopt;
      }
    }
    AttrMap attrs = {{"ksize", window}, {"strides", steps}, {"padding", std::string("VALID")}};
    if (paddings == Dims(8, 0)) return attrs;
    attrs.Set("padding", std::string("EXPLICIT"));
    attrs.Set("explicit_paddings", paddings);
    return attrs;
  }
};

// Whether each window ends at its own element, or starts at it, along this axis alone. That is how
// JAX spells a running total, with windows as long as the axis.
bool Trails(const Sliding& s, int axis, bool reverse) {
  for (int other = 0; other < std::ssize(s.sizes); ++other) {
    if (other != axis && !s.Skips(other)) return false;
  }
  return s.strides[axis] == 1 && s.spacing[axis] == 1 && s.dilations[axis] == 1 &&
         (reverse ? s.high : s.low)[axis] == s.sizes[axis] - 1 &&
         (reverse ? s.low : s.high)[axis] == 0;
}

Values RunningTotals(const ScalarFunction& function, Values tensors, const Values& initial,
                     int axis, bool reverse) {
  const std::string combiner = function.Combiner();
  if (combiner == "AddV2" || combiner == "Mul") {
    const Value totals =
        Call(combiner == "Mul" ? "Cumprod" : "Cumsum", {tensors[0], axis}, {{"reverse", reverse}});
    return WithInitial(function, {totals}, initial);
  }
  const auto in_order = [&](Values all) {
    for (Value& x : all) x = reverse ? Reverse(x, {axis}) : x;
    return all;
  };
  return WithInitial(function, in_order(RunningResults(function, in_order(tensors), axis)),
                     initial);
}

// The padding holds the initial values, which StableHLO may combine any number of times. The
// function is associative, so the axes can take turns.
Values ReduceEachWindow(const ScalarFunction& function, Values tensors, const Values& initial,
                        const Sliding& s) {
  if (const std::optional<AttrMap> pool = s.AsPool(tensors[0]);
      pool && function.Combiner() == "Maximum") {
    return WithInitial(function, {Call("MaxPool", {tensors[0]}, *pool)}, initial);
  }
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i] = s.Pad(tensors[i], initial[i]);
  bool has_initial = false;
  for (int axis = 0; axis < tensors[0].rank(); ++axis) {
    if (s.sizes[axis] == 1 && s.strides[axis] == 1) continue;
    if (s.sizes[axis].known().value_or(INT64_MAX) > kMaxSlicedWindow) {
      const Value starts = Count(s.Places(tensors[0], axis)) * s.strides[axis].value();
      const Value at = ExpandDims(starts, 1) + Count(s.sizes[axis]) * s.dilations[axis].value();
      for (Value& x : tensors) x = Gather(x, at, axis);
      tensors = Reduce(function, tensors, initial, {axis + 1});
      has_initial = true;
      continue;
    }
    Values totals;
    for (int64_t k = 0; k < s.sizes[axis].high(); ++k) {
      for (const Value& x : tensors) totals.push_back(s.Tap(x, axis, k));
      if (k > 0) totals = function(totals);
    }
    tensors = totals;
  }
  return has_initial ? tensors : WithInitial(function, tensors, initial);
}

Values ReduceWindow(const Site& op, const ScalarFunction& function, const Sliding& s) {
  const size_t count = op.types.size();
  RequireCount(function.results().size(), count, "results in its region");
  Values tensors;
  Values initial;
  for (size_t i = 0; i < count; ++i) {
    WithRank(op[i], op[0].rank());
    tensors.push_back(Cast(op[i], op.types[i].dtype));
    initial.push_back(op[count + i]);
  }
  const auto general = [&] { return ReduceEachWindow(function, tensors, initial, s); };
  for (int axis = 0; axis < op[0].rank(); ++axis) {
    for (const bool reverse : {false, true}) {
      if (s.sizes[axis] == 1 || !Trails(s, axis, reverse)) continue;
      const auto running = [&] { return RunningTotals(function, tensors, initial, axis, reverse); };
      const Integer length = Integer::Dim(op[0], axis);
      if (s.sizes[axis].low() >= length.high()) return running();
      // Specialising the graph to its shapes settles this branch.
      if (!s.sizes[axis].known())
        return Switch(Cast(s.sizes[axis].value() < length.value(), DType::kInt32),
                      {running, general});
    }
  }
  return general();
}

// Each window gives its element of the source to the one of its own that it selects.
Value SelectAndScatter(const Site& op) {
  const Value& x = op[0];
  const Integers ones(x.rank(), 1);
  const Sliding s(x.rank(), IntegersOf(op.Ints("window_dimensions")),
                  IntegersOf(op.Ints("window_strides")), ones, ones,
                  IntegersOf(op.Ints("padding")));
  const ScalarFunction keeps(op, op.region(0));
  const ScalarFunction adds(op, op.region(1));
  const Value source = Cast(op[1], op.dtype());
  if (const std::optional<AttrMap> pool = s.AsPool(x);
      pool && keeps.Formula(keeps.results()[0]) == "GreaterEqual($0,$1)" &&
      adds.Combiner() == "AddV2" && x.dtype() == op.dtype()) {
    const Value spread = Call("MaxPoolGrad", {x, Call("MaxPool", {x}, *pool), source}, *pool);
    return WithInitial(adds, {spread}, {op[2]})[0];
  }
  const Dims window = op.Ints("window_dimensions");
  Require(ElementCount(window) <= kMaxSelectedWindow, "its window exceeds the limit of ",
          kMaxSelectedWindow, " elements");
  const Integers dims = DimsOf(x);
  const Integer count = Product(dims);
  const Values padded = {s.Pad(x, Scalar(0, x.dtype())),
                         s.Pad(Reshaped(Count(count), dims), Scalar(-1, DType::kInt32))};
  const Dims steps = RowMajorStrides(window);
  Values best;  // The selected elements, and their places or -1.
  for (int64_t k = 0; k < ElementCount(window); ++k) {
    Values next = padded;
    for (int axis = 0; axis < x.rank(); ++axis) {
      for (Value& y : next) y = s.Tap(y, axis, k / steps[axis] % window[axis]);
    }
    if (k > 0) {
      const Value stays = (next[1] < 0) | ((best[1] >= 0) & keeps({best[0], next[0]})[0]);
      next = {Select(stays, best[0], next[0]), Select(stays, best[1], next[1])};
    }
    best = next;
  }
  const Value empty = Broadcasted(Cast(op[2], op.dtype()), {count});
  return Reshaped(Scatter(adds, {empty}, ExpandDims(best[1], -1), {source}, false)[0], dims);
}

}  // namespace

void AddWindowOps(OpTable& table) {
  table.Add("reduce_window_v1",
            "base_dilations padding window_dilations window_dimensions window_strides",
            [](const Site& op) {
              const auto list = [&](const char* name) { return IntegersOf(op.Ints(name)); };
              return ReduceWindow(
                  op, {op, op.region(0)},
                  {op[0].rank(), list("window_dimensions"), list("window_strides"),
                   list("base_dilations"), list("window_dilations"), list("padding")});
            });
  table.Add("@stablehlo.dynamic_reduce_window", "", [](const Site& op) {
    const auto list = [&](size_t i) { return ElementsOf(op[2 * op.types.size() + i]); };
    return ReduceWindow(op, ScalarFunction::CalledBy(op),
                        {op[0].rank(), list(0), list(1), list(2), list(3), list(4)});
  });
  table.Add("select_and_scatter_v1", "padding window_dimensions window_strides", SelectAndScatter);
}

}  // namespace tracefuse::stablehlo
