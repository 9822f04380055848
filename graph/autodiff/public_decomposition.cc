// Writes primitives as public ops again, so that a decomposition can be differentiated and saved.
#include <algorithm>

#include "graph/autodiff/autodiff.h"
#include "graph/ir/transform.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

using enum Primitive;

// The public ops of the elementwise primitives from kNeg on; null where there is more to say.
constexpr const char* kElementwiseOps[] = {
    "Neg",       "Abs",        nullptr, "Floor",    "Ceil",  "Rint",      "Sqrt",
    "Rsqrt",     "Exp",        "Expm1", "Log",      "Log1p", "Tanh",      "Sigmoid",
    "Erf",       "Erfc",       "Sin",   "Cos",      nullptr, nullptr,     nullptr,
    nullptr,     nullptr,      "AddV2", "Sub",      "Mul",   nullptr,     "Mod",
    "Maximum",   "Minimum",    "Pow",   "Atan2",    nullptr, nullptr,     nullptr,
    "LeftShift", "RightShift", "Equal", "NotEqual", "Less",  "LessEqual", "SelectV2"};
static_assert(std::size(kElementwiseOps) == static_cast<int>(kSelect) - static_cast<int>(kNeg) + 1);

Value Padded(const Value& x, const Value& fill, const AttrMap& attrs) {
  return Call("PadV2",
              {x, Stack({IndexTable(attrs.Ints("low")), IndexTable(attrs.Ints("high"))}, 1), fill});
}

Value Sliced(const Value& x, const Dims& starts, const Dims& strides, const Dims& dims) {
  std::vector<Subscript> spans;
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t end = starts[i] + dims[i] * strides[i];
    spans.push_back(Span(starts[i], end < 0 ? std::nullopt : std::optional(end), strides[i]));
  }
  return Index(x, spans);
}

// A sum or a maximum over windows, one axis at a time.
Value OverWindows(const Node& node, Value x) {
  const AttrMap& attrs = node.attrs();
  const bool adds = prim::CombinerOf(node) == Combiner::kAdd;
  Require(adds || prim::CombinerOf(node) == Combiner::kMax, "its decomposition has no gradient");
  x = Padded(x, Scalar(prim::IdentityOf(prim::CombinerOf(node), x.dtype()), x.dtype()), attrs);
  for (int axis = 0; axis < x.rank(); ++axis) {
    Values taps;
    for (int64_t k = 0; k < attrs.Ints("window")[axis]; ++k) {
      taps.push_back(Sliced(x, With(Dims(x.rank(), 0), axis, k * attrs.Ints("dilations")[axis]),
                            With(Dims(x.rank(), 1), axis, attrs.Ints("strides")[axis]),
                            With(x.dims(), axis, node.output().dim(axis))));
    }
    x = adds ? Apply("AddN", taps) : Max(Stack(taps, 0), 0);
  }
  return x;
}

Value Raise(const Node& node, const Values& in) {
  const Primitive primitive = node.primitive();
  const AttrMap& attrs = node.attrs();
  const Value y = node.output();
  if (IsElementwise(primitive)) {
    if (const char* op = kElementwiseOps[static_cast<int>(primitive) - static_cast<int>(kNeg)])
      return Apply(op, in);
  }
  const auto by_combiner = [&](std::initializer_list<const char*> ops) {
    return ops.begin()[static_cast<int>(prim::CombinerOf(node))];
  };
  switch (primitive) {
    case kConstant:
      return Constant(*y.constant());
    case kNot:
      return ~in[0];
    case kConvert:
      return Cast(in[0], y.dtype());
    case kBitcast:
      return Call("Bitcast", {in[0]}, {{"type", y.dtype()}});
    case kReal:
      return Real(in[0]);
    case kImag:
      return Imag(in[0]);
    case kComplex:
      return Complex(in[0], in[1]);
    case kDiv:
      return in[0] / in[1];
    case kAnd:
      return in[0] & in[1];
    case kOr:
      return in[0] | in[1];
    case kXor:
      return in[0] ^ in[1];
    case kIota: {
      const int axis = static_cast<int>(attrs.Int("axis"));
      const Value line = Call("Range", {Scalar(0, y.dtype()), y.dim(axis), 1});
      return BroadcastTo(Reshape(line, With(Dims(y.rank(), 1), axis, -1)), y.dims());
    }
    case kBroadcast:
      return BroadcastTo(in[0], y.dims());
    case kReshape:
      return Reshape(in[0], y.dims());
    case kTranspose:
      return Transpose(in[0], attrs.Ints("permutation"));
    case kSlice:
      return Sliced(in[0], attrs.Ints("starts"), attrs.Ints("strides"), y.dims());
    case kPad:
      return Padded(in[0], in[1], attrs);
    case kConcat:
      return Concat(in, attrs.Int("axis"));
    case kGather: {
      // Only a gather along the first axis has a gradient of its own.
      const int64_t axis = attrs.Int("axis");
      const int64_t count = in[1].rank();
      const Value rows =
          Transpose(in[0], Joined({axis}, Sequence(0, axis), Sequence(axis + 1, in[0].rank())));
      return Transpose(Gather(rows, Clip(in[1], 0, rows.dim(0) - 1)),
                       Joined(Sequence(count, count + axis), Sequence(0, count),
                              Sequence(count + axis, y.rank())));
    }
    case kScatter: {
      // A spare row takes the updates that the primitive skips.
      const int64_t rows = y.dim(0);
      const Value at = ExpandDims(Select((in[1] >= 0) & (in[1] < rows), in[1], rows), 1);
      const char* op = by_combiner({"TensorScatterAdd", nullptr, "TensorScatterMax",
                                    "TensorScatterMin", nullptr, "TensorScatterUpdate"});
      if (op == nullptr) break;
      return Index(Call(op, {Concat({in[0], Zeros(y.dtype(), {1, y.dim(1)})}, 0), at, in[2]}),
                   {Span(0, rows)});
    }
    case kReduce:
      return Call(y.dtype() == DType::kBool ? by_combiner({"Any", "All", "Any", "All"})
                                            : by_combiner({"Sum", "Prod", "Max", "Min"}),
                  {in[0], attrs.Ints("axes")});
    case kReduceWindow:
      return OverWindows(node, in[0]);
    case kDot:
      return MatMul(in[0], in[1]);
    case kArgSort:
      return CallMulti("TopKV2", {~in[0], attrs.Int("count")})[1];
    case kCheck:
      return {};  // The op itself has run it.
    default:
      break;
  }
  Require(false, "its decomposition uses ", node.op(), ", which has no gradient");
  return {};
}

}  // namespace

GraphPtr DecomposeToPublicOps(const OpCall& op) {
  NodeSpec spec{.op = op.def.name, .def = &op.def, .inputs = op.inputs, .attrs = op.attrs};
  const std::vector<int> fixed = StaticInputs(spec);
  for (const Value& x : op.inputs)
    Require(x.shape().is_static(), "its gradient needs static shapes, but an input is ", x.type());
  std::vector<Tensor> values;
  for (const int i : fixed)
    values.push_back(Tensor::FromInts(op[i].dtype(), op[i].dims(), Ints(op[i])));

  const auto build = [&](Builder::Mode mode, absl::FunctionRef<Values(const Values&)> body) {
    const GraphPtr graph = BuildNested(mode, op.inputs, body).graph;
    Require(graph != nullptr);
    return graph;
  };
  const GraphPtr primitives = build(Builder::Mode::kLower, [&](Values inputs) {
    for (size_t i = 0; i < fixed.size(); ++i) inputs[fixed[i]] = Constant(values[i]);
    return ApplyMulti(op.def.name, std::move(inputs), op.attrs);
  });
  return build(Builder::Mode::kRecord, [&](const Values& parameters) {
    return Transform(*primitives, parameters, [](const Node& node, const Values& inputs) {
      return Values{Raise(node, inputs)};
    });
  });
}

}  // namespace tracefuse
