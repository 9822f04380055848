// Fused recurrent layers: TensorFlow's block cells, and cuDNN's, which a model from a GPU holds.
#include "graph/ops/formulas.h"
#include "graph/ops/structured.h"

namespace tracefuse {
namespace {

Values Gates(const Value& x, int64_t count) {
  return CallMulti("Split", {x.rank() - 1, x}, {{"num_split", count}});
}

Value WithRow(const Value& rows, const Value& t, const Value& row) {
  return Call("TensorScatterUpdate", {rows, Reshape(t, {1, 1}), ExpandDims(row, 0)});
}

// The inputs of a block LSTM from `x` on, which is the first of a single cell.
enum Block : uint8_t {
  kX,
  kCell,
  kHidden,
  kWeights,
  kInputPeephole,
  kForgetPeephole,
  kOutputPeephole,
  kBias
};

// The gates i, cs, f, o, ci, co and h, from the sums of the products.
Values LstmCell(Op op, const Values& in, const Value& sums, const Value& cell) {
  const Values gates = Gates(sums, 4);
  const bool forgets_second = op.def.name.ends_with("V2");
  const auto peeping = [&](const Value& x, const Value& state, Block peephole) {
    return Sigmoid(op.attrs.Bool("use_peephole") ? x + state * in[peephole] : x);
  };
  const Value i = peeping(gates[0], cell, kInputPeephole);
  const Value f =
      peeping(gates[forgets_second ? 1 : 2] + op.attrs.Float("forget_bias"), cell, kForgetPeephole);
  const Value candidate = Tanh(gates[forgets_second ? 2 : 1]);
  Value next = i * candidate + f * cell;
  if (const float clip = op.attrs.Float("cell_clip"); clip > 0) next = Clip(next, -clip, clip);
  const Value o = peeping(gates[3], next, kOutputPeephole);
  return {i, next, f, o, candidate, Tanh(next), o * Tanh(next)};
}

// The steps from seq_len_max on are zeros.
Values BlockLstm(Op op) {
  const Values in(op.inputs.begin() + 1, op.inputs.end());
  const int64_t width = in[kX].dim(2);
  AssertThat((op[0] >= 0) & (op[0] <= in[kX].dim(0)), "seq_len_max is out of range");
  const Value given = MatMul(in[kX], Index(in[kWeights], {Span(0, width)})) + in[kBias];
  const Value recurrent = Index(in[kWeights], {Span(width, {})});
  Values state(7, Zeros(in[kX].dtype(), op.dims()));
  state.insert(state.end(), {in[kCell], in[kHidden]});
  state = CountedLoop(in[kX].dim(0), state, [&](const Value& t, Values now) {
    const Values gates = LstmCell(op, in, Gather(given, t) + MatMul(now[8], recurrent), now[7]);
    for (size_t i = 0; i < gates.size(); ++i)
      now[i] = WithRow(now[i], t, Select(Cast(t, DType::kInt64) < op[0], gates[i], 0));
    now[7] = gates[1];
    now[8] = gates[6];
    return now;
  });
  state.resize(7);
  return state;
}

Types LstmTypes(Op op) {
  const bool is_block = op.inputs.size() > kBias + 1;
  const auto in = [&](Block which) { return op[which + (is_block ? 1 : 0)]; };
  if (is_block) WithRank(op[0], 0);
  const Dims x = WithRank(in(kX), is_block ? 3 : 2);
  const Shape state = MergeShapes(MergeShapes(in(kCell).shape(), in(kHidden).shape()),
                                  Dims{x.end()[-2], kUnknownDim});
  const int64_t gates = MultiplyDims(state.dim(1), 4);
  MergeShapes(in(kWeights).shape(), Dims{AddDims(x.back(), state.dim(1)), gates});
  MergeShapes(in(kBias).shape(), Dims{gates});
  for (const Block peephole : {kInputPeephole, kForgetPeephole, kOutputPeephole}) {
    if (op.attrs.Bool("use_peephole")) MergeShapes(in(peephole).shape(), Dims{state.dim(1)});
  }
  return Types(7, {.shape = Joined(Part(x, 0, -2), state.dims())});
}

Values GruCell(Op op) {
  const Values gates = Gates(Sigmoid(MatMul(Concat({op[0], op[1]}, 1), op[2]) + op[4]), 2);
  const Value candidate = Tanh(MatMul(Concat({op[0], op[1] * gates[0]}, 1), op[3]) + op[5]);
  return {gates[0], gates[1], candidate, gates[1] * (op[1] - candidate) + candidate};
}

void DefineBlocks(OpLibrary& ops) {
  const std::string lstm =
      "x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T) -> i: T, cs: T, f: T, o: "
      "T, ci: T, co: T, h: T; "
      "T: floating, use_peephole = false, ";
  const std::string first_version = "forget_bias = 1.0, cell_clip = 3.0";
  ByFormula(ops.Define("BlockLSTM(seq_len_max: int64, " + lstm + first_version), BlockLstm)
      .Shape(LstmTypes)
      .InFloat32();
  ByFormula(ops.Define("BlockLSTMV2(seq_len_max: int64, " + lstm + "cell_clip = 0.0"), BlockLstm)
      .Shape(LstmTypes)
      .InFloat32();
  ByFormula(ops.Define("LSTMBlockCell(" + lstm + first_version),
            [](Op op) {
              return LstmCell(op, op.inputs,
                              MatMul(Concat({op[kX], op[kHidden]}, 1), op[kWeights]) + op[kBias],
                              op[kCell]);
            })
      .Shape(LstmTypes)
      .InFloat32();
  ByFormula(ops.Define("GRUBlockCell(x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T) -> r: T, "
                       "u: T, c: T, h: T; T: floating"),
            GruCell)
      .InFloat32()
      .Shape([](Op op) {
        const Shape state =
            MergeShapes(op[1].shape(), Dims{WithRank(op[0], 2)[0], WithRank(op[5], 1)[0]});
        MergeShapes(op[4].shape(), Dims{MultiplyDims(state.dim(1), 2)});
        return Types(4, {.shape = state});
      });
}

int64_t GateCount(Op op) {
  const std::string& mode = op.attrs.String("rnn_mode");
  return mode == "lstm" ? 4 : mode == "gru" ? 3 : 1;
}

int64_t Directions(Op op) { return op.attrs.String("direction") == "bidirectional" ? 2 : 1; }
bool IsTimeMajor(Op op) {
  return op.attrs.Find("time_major") == nullptr || op.attrs.Bool("time_major");
}

// cuDNN's one vector of parameters has, for each layer and direction, the input's matrix and then
// the state's, with a row for each gate's unit. Their biases follow all of those, in the same
// order.
class PackedParameters {
 public:
  PackedParameters(Op op, int64_t layers, int64_t units, int64_t width)
      : rows_(GateCount(op) * units) {
    Require(op.attrs.Int("num_proj") == 0, "a projection is not supported");
    const std::string& mode = op.attrs.String("input_mode");
    Require(mode == "linear_input" || (mode == "auto_select" && width != units),
            "an input that skips its product is not supported");
    for (int64_t i = 0; i < layers * Directions(op); ++i) {
      for (const int64_t columns : {i < Directions(op) ? width : units * Directions(op), units})
        starts_.push_back(AddDims(starts_.back(), MultiplyDims(rows_, columns)));
    }
  }

  int64_t size() const { return starts_.back() + (std::ssize(starts_) - 1) * rows_; }

  // The product of `x` with one of the matrices, plus its bias.
  Value Apply(const Value& all, int64_t which, const Value& x) const {
    const Value matrix =
        Reshape(Index(all, {Span(starts_[which], starts_[which + 1])}), {rows_, x.dim(-1)});
    const int64_t bias = starts_.back() + which * rows_;
    return MatMul(x, Transpose(matrix, {1, 0})) + Index(all, {Span(bias, bias + rows_)});
  }

 private:
  int64_t rows_;
  Dims starts_ = {0};
};

// The next hidden state, and the next cell of an LSTM.
Values CudnnCell(Op op, const Value& given, const Value& recurrent, const Values& state) {
  const std::string& mode = op.attrs.String("rnn_mode");
  if (mode == "lstm") {
    const Values gates = Gates(given + recurrent, 4);
    const Value cell = Sigmoid(gates[1]) * state[1] + Sigmoid(gates[0]) * Tanh(gates[2]);
    return {Sigmoid(gates[3]) * Tanh(cell), cell};
  }
  if (mode != "gru")
    return {mode == "rnn_relu" ? Relu(given + recurrent) : Tanh(given + recurrent)};
  const Values x = Gates(given, 3);
  const Values h = Gates(recurrent, 3);
  const Value kept = Sigmoid(x[1] + h[1]);
  return {kept * state[0] + (1 - kept) * Tanh(x[2] + Sigmoid(x[0] + h[0]) * h[2])};
}

// Past a sequence's length its state stays, and its outputs are zeros.
Values CudnnLayers(Op op) {
  const auto by_time = [&](const Value& x) {
    return IsTimeMajor(op) ? x : Transpose(x, {1, 0, 2});
  };
  Value x = by_time(op[0]);
  Values first = {by_time(op[1])};
  if (GateCount(op) == 4) first.push_back(by_time(op[2]));
  const int64_t steps = x.dim(0);
  const int64_t layers = DivideDims(first[0].dim(0), Directions(op), "the number of states");
  Require(layers == 1 || op.attrs.Float("dropout") == 0 || !op.attrs.Bool("is_training"),
          "dropout between layers is not supported");
  const PackedParameters parameters(op, layers, first[0].dim(2), x.dim(2));
  MergeDims(op[3].dim(0), parameters.size(), "the numbers of parameters that it has and needs");
  std::vector<Values> lasts(first.size());
  for (int64_t layer = 0; layer < layers; ++layer) {
    Values outputs;
    for (int64_t i = layer * Directions(op); i < (layer + 1) * Directions(op); ++i) {
      const Value given = parameters.Apply(op[3], 2 * i, x);
      Values state;
      for (const Value& all : first) state.push_back(Index(all, {i}));
      state.push_back(Zeros(x.dtype(), With(x.dims(), 2, state[0].dim(1))));
      state = CountedLoop(steps, state, [&](const Value& step, const Values& now) {
        const Value t = i % Directions(op) == 0 ? step : steps - 1 - step;
        const Value is_inside =
            op.inputs.size() > 4 ? ExpandDims(t < op[4], 1) : Scalar(1, DType::kBool);
        Values next =
            CudnnCell(op, Gather(given, t), parameters.Apply(op[3], 2 * i + 1, now[0]), now);
        const Value rows = WithRow(now.back(), t, Select(is_inside, next[0], 0));
        for (size_t k = 0; k < next.size(); ++k) next[k] = Select(is_inside, next[k], now[k]);
        next.push_back(rows);
        return next;
      });
      outputs.push_back(state.back());
      for (size_t k = 0; k < lasts.size(); ++k) lasts[k].push_back(state[k]);
    }
    x = Concat(outputs, 2);
  }
  Values results = {by_time(x)};
  for (const Values& states : lasts) results.push_back(by_time(Stack(states)));
  while (results.size() < op.types.size())
    results.push_back(Zeros(op.types[results.size()].dtype, op.types[results.size()].shape.dims()));
  return results;
}

Types CudnnTypes(Op op) {
  const Dims x = WithRank(op[0], 3);
  const int batch = IsTimeMajor(op) ? 1 : 0;
  Shape state = MergeShapes(op[1].shape(), With(Dims(3, kUnknownDim), batch, x[batch]));
  if (GateCount(op) == 4) state = MergeShapes(state, op[2].shape());
  Require(state.dim(1 - batch) != 0, "it needs a layer");
  WithRank(op[3], 1);
  if (op.inputs.size() > 4) MergeShapes(op[4].shape(), Dims{x[batch]});
  Types types = {{.shape = With(x, 2, MultiplyDims(state.dim(2), Directions(op)))},
                 {.shape = state},
                 {.shape = GateCount(op) == 4 ? state : Shape::Scalar()}};
  types.resize(op.def.outputs.size(),
               {.shape = Dims{0}});  // Scratch space for cuDNN's own gradient.
  return types;
}

void DefineCudnn(OpLibrary& ops) {
  const std::string attrs =
      "; T: floating, rnn_mode: 'rnn_relu'|'rnn_tanh'|'lstm'|'gru' = 'lstm', input_mode: "
      "'linear_input'|'skip_input'|"
      "'auto_select' = 'linear_input', direction: 'unidirectional'|'bidirectional' = "
      "'unidirectional', dropout = 0.0";
  const std::string inputs = "(input: T, input_h: T, input_c: T, params: T";
  const std::string outputs = ") -> output: T, output_h: T, output_c: T, reserve_space: T";
  for (const std::string& rest :
       {Cat(inputs, outputs, attrs), Cat("V2", inputs, outputs, ", host_reserved: int8", attrs),
        Cat("V3", inputs, ", sequence_lengths: int32", outputs, ", host_reserved: int8", attrs,
            ", num_proj = 0, time_major = true")}) {
    ByFormula(ops.Define("CudnnRNN" + rest + ", is_training = true"), CudnnLayers)
        .Shape(CudnnTypes)
        .InFloat32();
  }
  const std::string sizes = "(num_layers: int32, num_units: int32, input_size: int32, ";
  for (const std::string& rest :
       {Cat(sizes, "weights: num_params*T, biases: num_params*T) -> params: T", attrs),
        Cat("V2", sizes, "weights: num_params_weights*T, biases: num_params_biases*T) -> params: T",
            attrs, ", num_proj = 0")}) {
    ByFormula(ops.Define("CudnnRNNCanonicalToParams" + rest), [](Op op) {
      Values flat;
      for (size_t i = 3; i < op.inputs.size(); ++i) flat.push_back(Reshape(op.inputs[i], {-1}));
      return Values{Concat(flat, 0)};
    }).Shape([](Op op) -> Shape {
      int64_t size = 0;
      for (size_t i = 3; i < op.inputs.size(); ++i)
        size = AddDims(size, op.inputs[i].shape().has_rank() ? ProductOfDims(op.inputs[i].dims())
                                                             : kUnknownDim);
      return Dims{size};
    });
  }
}

}  // namespace

void RegisterRecurrentOps(OpLibrary& ops) {
  DefineBlocks(ops);
  DefineCudnn(ops);
}

}  // namespace tracefuse
