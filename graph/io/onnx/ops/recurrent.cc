// ONNX's recurrent layers. The inputs of all steps are multiplied before the loop.
#include "graph/io/foreign/control_flow.h"
#include "graph/io/onnx/ops/shared.h"

namespace tracefuse::onnx {
namespace {

using enum DType;
using Function = std::function<Value(const Value&)>;

// One direction of a layer.
struct Cell {
  const Operator& op;
  int64_t direction;
  int64_t width;
  std::vector<Function> activations;
  Value recurrent;       // [gates * width, width]
  Value recurrent_bias;  // Only where it is not in the inputs' bias already.

  Value Activate(int which, const Value& x) const {
    return activations[which](op.Has("clip") ? Clip(x, -op.Float("clip"), op.Float("clip")) : x);
  }
  Value Times(const Value& h, int64_t first_gate, int64_t end_gate) const {
    return MatMul(h, Sliced(recurrent, 0, first_gate * width, end_gate * width), false, true);
  }
};

// The next state from the last one, given the step's input already multiplied by its weights.
using Step = Values (*)(const Cell&, const Value& x, const Values& state);

Values PlainStep(const Cell& cell, const Value& x, const Values& state) {
  return {cell.Activate(0, x + cell.Times(state[0], 0, 1))};
}

Values GruStep(const Cell& cell, const Value& x, const Values& state) {
  const Value& h = state[0];
  const bool resets_late = cell.op.Flag("linear_before_reset");
  const Values given = Parts(x, 1, 3);
  const int64_t gates = resets_late ? 3 : 2;
  const Values own = Parts(PlusAny(cell.Times(h, 0, gates), cell.recurrent_bias), 1, gates);
  const Value update = cell.Activate(0, given[0] + own[0]);
  const Value reset = cell.Activate(0, given[1] + own[1]);
  const Value next =
      cell.Activate(1, given[2] + (resets_late ? reset * own[2] : cell.Times(reset * h, 2, 3)));
  return {(1 - update) * next + update * h};
}

// The gates are in the order input, output, forget and cell.
Values LstmStep(const Cell& cell, const Value& x, const Values& state) {
  const Values gates = Parts(x + cell.Times(state[0], 0, 4), 1, 4);
  const Values peepholes = cell.op[7] ? Parts(Index(cell.op[7], {cell.direction}), 0, 3) : Values();
  const auto gate = [&](int i, const Value& c) {
    return cell.Activate(0, peepholes.empty() ? gates[i] : gates[i] + peepholes[i] * c);
  };
  const Value input = gate(0, state[1]);
  const Value forget = cell.op.Flag("input_forget") ? 1 - input : gate(2, state[1]);
  const Value c = forget * state[1] + input * cell.Activate(1, gates[3]);
  return {gate(1, c) * cell.activations[2](c), c};
}

// Gives every step's output, and then the last state. A row's state stands still past its length.
Values RunDirection(const Cell& cell, Step step, const Value& sequence, const Values& first,
                    bool backwards) {
  const Operator& op = cell.op;
  const Value count = Dim(sequence, 0);
  Values results = Repeat(count, {}, first, [&](const Value& i, const Values& state) {
    const Value t = backwards ? count - 1 - i : i;
    Trip trip{step(cell, Gather(sequence, t), state)};
    trip.rows = {trip.state[0]};
    if (!op[4]) return trip;
    const Value is_live = ExpandDims(Cast(t, op[4].dtype()) < op[4], 1);
    trip.rows[0] = Select(is_live, trip.rows[0], 0);
    for (size_t k = 0; k < state.size(); ++k)
      trip.state[k] = Select(is_live, trip.state[k], state[k]);
    return trip;
  });
  const Value steps = Stacked(results.back());
  results.pop_back();
  results.insert(results.begin(), backwards ? Reverse(steps, {0}) : steps);
  return results;
}

Values Layer(const Operator& op, Step step, const std::vector<std::string>& usual, int states) {
  const std::string direction = op.Choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const bool batch_first = op.Flag("layout");
  const auto time_first = [&](const Value& x) {
    return Moved(OfRank(x, 3), batch_first ? 1 : 0, 0);
  };
  const Value x = time_first(op[0]);
  const int64_t width = op.Has("hidden_size") ? op.Int("hidden_size") : KnownDim(op[2], 2);
  Require(width > 0 && width <= INT32_MAX, "the hidden size is ", width);
  MergeShapes(op[2].shape(), Dims{directions, kUnknownDim, width});
  const std::vector<std::string> names = op.Strings("activations");
  Require(names.empty() || names.size() >= directions * usual.size(), "it has too few activations");
  std::vector<float> alphas = op.Floats("activation_alpha");
  std::vector<float> betas = op.Floats("activation_beta");

  std::vector<Values> outputs(1 + states);
  for (int64_t d = 0; d < directions; ++d) {
    Cell cell{op, d, width, {}, Index(op[2], {d})};
    for (size_t k = 0; k < usual.size(); ++k)
      cell.activations.push_back(
          Activation(names.empty() ? usual[k] : names[d * usual.size() + k], alphas, betas));
    Value sequence = MatMul(x, Index(op[1], {d}), false, true);
    if (op[3]) {
      const Values biases = Parts(Index(op[3], {d}), 0, 2);
      if (op.Flag("linear_before_reset")) cell.recurrent_bias = biases[1];
      sequence = sequence + (cell.recurrent_bias ? biases[0] : biases[0] + biases[1]);
    }
    Values first;
    for (int k = 5; k < 5 + states; ++k)
      first.push_back(op[k] ? Index(time_first(op[k]), {d})
                            : Filled({Dim(x, 1), width}, Scalar(0, x.dtype())));
    const Values results =
        RunDirection(cell, step, sequence, first, d == 1 || direction == "reverse");
    for (size_t k = 0; k < results.size(); ++k) outputs[k].push_back(results[k]);
  }
  Values results;
  for (const Values& each : outputs) {
    const int batch_axis = results.empty() ? 2 : 1;
    results.push_back(Moved(Stack(each, batch_axis - 1), batch_axis, batch_first ? 0 : batch_axis));
  }
  return results;
}

// The state is [batch, heads, key width, value width], and a step's inputs are [batch, heads,
// width].
Values LinearAttention(Operator& op) {
  const std::string rule = op.Choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  Require(static_cast<bool>(op[4]) == rule.starts_with("gated") &&
              static_cast<bool>(op[5]) == rule.ends_with("delta"),
          "its decay and beta do not suit the rule '", rule, "'");
  const int64_t query_heads = op.Int("q_num_heads");
  const int64_t key_heads = op.Int("kv_num_heads");
  const int64_t heads = op.Int("v_num_heads", 0) != 0 ? op.Int("v_num_heads") : key_heads;
  Require(std::min({query_heads, key_heads, heads}) > 0, "the numbers of heads must be positive");
  const int64_t outputs = std::max(query_heads, heads);
  const auto by_head = [&](int i, const Input& own, int64_t wanted) {
    const Value x = Cast(OfRank(op[i], 3), kFloat32);
    const Value split =
        Reshaped(x, Chained(DimsOf(x, 0, 2), {own, FloorDiv(Dim(x, 2), AsSize(own))}));
    return Moved(Repeated(split, 2, FloorDiv(wanted, AsSize(own))), 1, 0);
  };
  const Value q = by_head(0, query_heads, outputs);
  const Value k = by_head(1, key_heads, heads);
  const Value v = by_head(2, heads, heads);
  const Value decay = op[4] ? Exp(by_head(4, heads, heads)) : Value();
  const Value rate = op[5] ? by_head(5, Dim(op[5], 2), heads) : Value();
  const Value first = op[3] ? Cast(op[3], kFloat32)
                            : Filled({Dim(k, 1), heads, Dim(k, 3), Dim(v, 3)}, Scalar(0, kFloat32));
  const Values last = Repeat(Dim(q, 0), {}, {first}, [&](const Value& t, const Values& state) {
    const auto column = [&](const Value& x) { return ExpandDims(Gather(x, t), -1); };
    const Value kept = decay ? state[0] * column(decay) : state[0];
    Value change = Gather(v, t);
    if (rate) change = Gather(rate, t) * (change - Sum(kept * column(k), 2));
    const Value next = kept + column(k) * ExpandDims(change, 2);
    return Trip{{next}, {Sum(Repeated(next, 1, outputs / heads) * column(q), 2), next}};
  });
  const float scale = op.Float("scale", 0);
  const Value y = Moved(Stacked(last[1]), 0, 1) *
                  (scale != 0 ? Scalar(scale, kFloat32) : Rsqrt(Cast(Dim(k, 3), kFloat32)));
  const DType state_dtype = op[op[3] ? 3 : 0].dtype();
  return {Cast(Reshaped(y, Chained(DimsOf(y, 0, 2), {Dim(v, 3) * outputs})), op[0].dtype()),
          Cast(last[0], state_dtype), Cast(Moved(Stacked(last[2]), 0, 1), state_dtype)};
}

}  // namespace

Values Lstm(Operator& op) { return Layer(op, LstmStep, {"Sigmoid", "Tanh", "Tanh"}, 2); }

void AddRecurrentOps(OpTable& ops) {
  ops.Add(Cat("RNN(X W R B? sequence_lens? initial_h?)", kRecurrentAttrs),
          [](Operator& op) { return Layer(op, PlainStep, {"Tanh"}, 1); })
      .InFloat32();
  ops.Add(Cat("GRU(X W R B? sequence_lens? initial_h?) linear_before_reset", kRecurrentAttrs),
          [](Operator& op) { return Layer(op, GruStep, {"Sigmoid", "Tanh"}, 1); })
      .InFloat32();
  ops.Add(Cat("LSTM(X W R B? sequence_lens? initial_h? initial_c? P?) input_forget",
              kRecurrentAttrs),
          Lstm)
      .InFloat32();
  // `chunk_size` is a hint that changes no result.
  ops.Add(
      "LinearAttention(query key value past_state? decay? beta?) chunk_size kv_num_heads "
      "q_num_heads scale update_rule v_num_heads",
      LinearAttention);
}

}  // namespace tracefuse::onnx
