// TensorFlow Lite's recurrent layers. One over a whole sequence starts each call from zeros, as the
// layer that it was converted from does. One that takes a single step keeps its state between
// calls.
#include "graph/io/foreign/control_flow.h"
#include "graph/io/tflite/table.h"

namespace tracefuse::tflite {
namespace {

// One direction of a layer. Its state is in the variable tensors from input `first_state` on.
struct Cell {
  int first_state;
  int states;
  // What of a step depends only on the input, for any number of steps at once.
  std::function<Value(const Value& x)> prepare;
  // The next state, whose first part is also the output.
  std::function<Values(const Value& prepared, const Values& state)> step;
};

Value Times(const Value& x, const Value& weights) { return MatMul(x, weights, false, true); }

Value Bounded(const Value& x, float limit) { return limit > 0 ? Clip(x, -limit, limit) : x; }

// The inputs from `first` on are the weights, the recurrent weights, the bias and the state.
Cell PlainCell(const Operator& op, int first) {
  return {first + 3, 1,
          [&op, first](const Value& x) { return Times(x, op[first]) + op.Real(first + 2); },
          [&op, first](const Value& x, const Values& state) {
            return Values{op.Activated(x + Times(state[0], op[first + 1]))};
          }};
}

// The inputs from `first` on are four weights and four recurrent weights (for the input, forget,
// cell and output gates), three peepholes, four biases, and a projection with its bias. Without an
// input gate, that is one less the forget gate. `norms` is the first of four layer norms' scales.
Cell LstmCell(const Operator& op, int first, int first_state, int norms) {
  const int skipped = op.Stored(first) ? 0 : 1;
  const auto joined = [&op, skipped](int from) {
    Values parts;
    for (int gate = skipped; gate < 4; ++gate) parts.push_back(op.Real(from + gate));
    return Concat(parts, 0);
  };
  const bool normalizes = norms >= 0 && op.Stored(norms + 1);
  const auto prepare = [=](const Value& x) {
    return PlusAny(Times(x, joined(first)), normalizes ? Value() : joined(first + 11));
  };
  const auto step = [=, &op](const Value& x, const Values& state) {
    const Value recurrent = joined(first + 4);
    const Value own = op.Flag("diagonal_recurrent") ? Tile(state[0], {1, 4 - skipped}) * recurrent
                                                    : Times(state[0], recurrent);
    const Values sums = Parts(x + own, 1, 4 - skipped);
    const auto gate = [&](int k, const Value& c) {
      const Value peephole = k == 2 ? Value() : op.Real(first + 8 + std::min(k, 2));
      const Value sum = peephole ? sums[k - skipped] + peephole * c : sums[k - skipped];
      if (!normalizes) return sum;
      const Value centred = sum - Mean(sum, 1, true);
      return centred * Rsqrt(Mean(Square(centred), 1, true) + 1e-8) * op.Real(norms + k) +
             op.Real(first + 11 + k);
    };
    const Value forget = Sigmoid(gate(1, state[1]));
    const Value input = skipped ? 1 - forget : Sigmoid(gate(0, state[1]));
    const Value c =
        Bounded(forget * state[1] + input * op.Activated(gate(2, {})), op.Float("cell_clip"));
    const Value h = Sigmoid(gate(3, c)) * op.Activated(c);
    if (!op.Stored(first + 15)) return Values{h, c};
    return Values{
        Bounded(PlusAny(Times(h, op[first + 15]), op.Real(first + 16)), op.Float("proj_clip")), c};
  };
  return {first_state, 2, prepare, step};
}

// A quantised state is rounded to its tensor's levels in each step.
Values Stepped(const Operator& op, const Cell& cell, const Value& prepared, const Values& state) {
  Values next = cell.step(prepared, state);
  for (int k = 0; k < cell.states; ++k) {
    const TensorInfo& tensor = op.Info(cell.first_state + k);
    next[k] = RealOf(StoredOf(next[k], tensor), tensor.scaling);
  }
  return next;
}

Value OverSequence(const Operator& op, const Cell& cell, const Value& x, bool backwards = false) {
  const int time = op.Flag("time_major") ? 0 : 1;
  const Value prepared = cell.prepare(Moved(OfRank(x, 3), time, 0));
  const Value count = Dim(prepared, 0);
  Values first;
  for (int k = cell.first_state; k < cell.first_state + cell.states; ++k) {
    const TensorInfo& tensor = op.Info(k);
    Require(!tensor.usual_dims.empty(), "its state must not be a scalar");
    first.push_back(tensor.is_variable ? Filled({Dim(prepared, 1), tensor.usual_dims.back()},
                                                Scalar(0, prepared.dtype()))
                                       : op[k]);
  }
  const Value steps =
      Stacked(Repeat(count, {}, first, [&](const Value& i, const Values& state) {
                const Values next =
                    Stepped(op, cell, Gather(prepared, backwards ? count - 1 - i : i), state);
                return Trip{next, {next[0]}};
              }).back());
  return Moved(backwards ? Reverse(steps, {0}) : steps, 0, time);
}

// The backward direction reads the input `other` if there is one.
Values BothWays(const Operator& op, const Cell& forward, const Cell& backward, int other) {
  for (size_t i = other + 1; i < op.stored.size(); ++i)
    Require(!op.Stored(i) || op.Stored(i).dim(0) == 0,
            "weights for an auxiliary input are not supported");
  const Values both = {OverSequence(op, forward, op[0]),
                       OverSequence(op, backward, op[other] ? op[other] : op[0], true)};
  return op.Flag("merge_outputs") ? Values{Concat(both, 2)} : both;
}

Value OneStep(const Operator& op, const Cell& cell) {
  const auto name = [&](int k) { return kStatePrefix + op.Info(cell.first_state + k).name; };
  Values state;
  for (int k = 0; k < cell.states; ++k)
    state.push_back(
        ReadVariable(name(k), {DType::kFloat32, op.Info(cell.first_state + k).usual_dims}));
  const Values next = Stepped(op, cell, cell.prepare(op[0]), state);
  for (int k = 0; k < cell.states; ++k) AssignVariable(name(k), Reshape(next[k], state[k].dims()));
  return next[0];
}

// Each filter keeps its last few features, and weighs them by their age.
Value Svdf(Operator& op) {
  const Value by_time = OfRank(op[2], 2);
  const auto remember = [&](const Value& features, const Values& state) {
    const Value memory = Reshaped(state[0], Chained({-1}, DimsOf(by_time)));
    return Values{Concat({Sliced(memory, 2, 1, INT32_MAX), ExpandDims(features, 2)}, 2)};
  };
  const Value memory =
      OneStep(op, {4, 1, [&](const Value& x) { return Times(x, op[1]); }, remember});
  const Value sums =
      Sum(Reshaped(Sum(memory * by_time, 2), {Dim(memory, 0), -1, op.Int("rank")}), 2);
  return op.Activated(PlusAny(sums, op.Real(3)));
}

}  // namespace

void AddRecurrentOps(OpTable& ops) {
  ops.Add("RNN", 5, [](Operator& op) { return OneStep(op, PlainCell(op, 1)); });
  ops.Add("UNIDIRECTIONAL_SEQUENCE_RNN", 5,
          [](Operator& op) { return OverSequence(op, PlainCell(op, 1), op[0]); });
  ops.Add("BIDIRECTIONAL_SEQUENCE_RNN", 9,
          [](Operator& op) { return BothWays(op, PlainCell(op, 1), PlainCell(op, 5), 9); });
  ops.Add("LSTM", 1, [](Operator& op) {
    Require(!op.Flag("kernel_type"), "its basic kernel is not supported");
    return OneStep(op, LstmCell(op, 1, 18, 20));
  });
  ops.Add("UNIDIRECTIONAL_SEQUENCE_LSTM", 1,
          [](Operator& op) { return OverSequence(op, LstmCell(op, 1, 18, 20), op[0]); });
  ops.Add("BIDIRECTIONAL_SEQUENCE_LSTM", 1, [](Operator& op) {
    return BothWays(op, LstmCell(op, 1, 35, -1), LstmCell(op, 18, 37, -1), 39);
  });
  ops.Add("SVDF", 3, Svdf);
}

}  // namespace tracefuse::tflite
