#include "graph/primitives/primitive_ops.h"

#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "graph/ir/transform.h"
#include "graph/primitives/sizes.h"

namespace tracefuse::prim {
namespace {

using enum Primitive;

constexpr const char* kNames[] = {
    "none",    "parameter",  "constant",    "neg",        "abs",         "not",     "floor",
    "ceil",    "round",      "sqrt",        "rsqrt",      "exp",         "expm1",   "log",
    "log1p",   "tanh",       "logistic",    "erf",        "erfc",        "sin",     "cos",
    "convert", "bitcast",    "real",        "imag",       "complex",     "add",     "sub",
    "mul",     "div",        "rem",         "max",        "min",         "pow",     "atan2",
    "and",     "or",         "xor",         "shift_left", "shift_right", "equal",   "not_equal",
    "less",    "less_equal", "select",      "iota",       "broadcast",   "reshape", "transpose",
    "slice",   "pad",        "concat",      "gather",     "scatter",     "reduce",  "reduce_window",
    "scan",    "dot",        "convolution", "arg_sort",   "check",       "print",   "while",
    "case",    "sizes",      "set_size",    "pack",       "unpack"};
static_assert(std::size(kNames) == static_cast<size_t>(kUnpack) + 1);

Values EmitAll(Primitive primitive, Values operands, AttrMap attrs) {
  return ApplyMulti(absl::StrCat("prim.", Name(primitive)), std::move(operands), std::move(attrs));
}

Value Emit(Primitive primitive, Values operands, AttrMap attrs = {}) {
  return EmitAll(primitive, std::move(operands), std::move(attrs))[0];
}

bool Is(const Value& x, Primitive primitive) {
  return x.node() != nullptr && x.node()->primitive() == primitive;
}

bool IsEmpty(const Value& x) { return x.shape().is_static() && ElementCount(x.dims()) == 0; }

bool AllAre(DimsView list, int64_t value) {
  return std::ranges::all_of(list, [&](int64_t entry) { return entry == value; });
}

AttrMap WindowAttrs(const Window& window) {
  return {{"strides", window.strides},
          {"dilations", window.dilations},
          {"low", window.low},
          {"high", window.high}};
}

// Keeps empty operands from the back ends: an accumulation over nothing is its identity.
Value OrIdentity(const Value& result, bool is_vacuous, Combiner combiner) {
  if (!result || !is_vacuous) return result;
  const double identity = IdentityOf(combiner, result.dtype());
  return Broadcast(Constant(Tensor::Full(result.dtype(), {}, identity)), result.dims());
}

NestedGraph Trace(const Values& arguments, absl::FunctionRef<Values(const Values&)> function) {
  return BuildNested(Builder::Mode::kLower, arguments, function);
}

// The operands of a node with several functions: its own, and then all that they capture.
class Operands {
 public:
  explicit Operands(Values own) : values_(std::move(own)) {}

  // Adds the values that are not constants, each once.
  void Share(const Values& values) {
    for (const Value& value : values) {
      if (value.constant() == nullptr && shared_.emplace(value, values_.size()).second)
        values_.push_back(value);
    }
  }
  // What a function whose parameters are `parameters` calls a shared value.
  Value Find(const Value& value, const Values& parameters) const {
    return value.constant() != nullptr ? value : parameters[shared_.at(value)];
  }
  const Values& values() const { return values_; }

 private:
  Values values_;
  absl::flat_hash_map<Value, size_t> shared_;
};

}  // namespace

absl::string_view Name(Primitive primitive) { return kNames[static_cast<size_t>(primitive)]; }

double IdentityOf(Combiner combiner, DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (combiner) {
    case Combiner::kMul:
      return 1;
    case Combiner::kMax:
    case Combiner::kLogAddExp:
      return dtype == DType::kBool ? 0 : -kInfinity;
    case Combiner::kMin:
      return kInfinity;
    default:
      return 0;
  }
}

Value Elementwise(Primitive primitive, Values operands) {
  Dims dims;
  for (const Value& operand : operands) {
    if (operand.rank() > dims.size()) dims.insert(dims.begin(), operand.rank() - dims.size(), 1);
    for (int i = 1; i <= operand.rank(); ++i) {
      if (operand.dim(-i) != 1) dims[dims.size() - i] = operand.dim(-i);
    }
  }
  if (primitive == kReal || primitive == kImag) {
    if (Is(operands[0], kComplex)) return operands[0].node()->input(primitive == kReal ? 0 : 1);
  }
  for (Value& operand : operands) operand = Broadcast(operand, dims);
  return Emit(primitive, std::move(operands));
}

Value Convert(Value x, DType dtype) {
  return x.dtype() == dtype ? x : Emit(kConvert, {x}, {{"dtype", dtype}});
}

Value Bitcast(Value x, DType dtype) {
  return x.dtype() == dtype ? x : Emit(kBitcast, {x}, {{"dtype", dtype}});
}

Value Iota(DType dtype, Dims dims, int axis) {
  return Emit(kIota, {}, {{"dtype", dtype}, {"dims", std::move(dims)}, {"axis", int64_t{axis}}});
}

Value Broadcast(Value x, Dims dims) {
  if (x.rank() < dims.size()) {
    Dims padded(dims.size() - x.rank(), 1);
    padded.insert(padded.end(), x.dims().begin(), x.dims().end());
    x = Reshape(x, std::move(padded));
  }
  if (x.dims() == dims) return x;
  Dims own = x.dims();
  for (size_t i = 0; i < std::min(own.size(), dims.size()); ++i) own[i] = own[i] == 1 ? 1 : dims[i];
  x = Conform(x, own);
  return x.dims() == dims ? x : Emit(kBroadcast, {x}, {{"dims", std::move(dims)}});
}

Value Reshape(Value x, Dims dims) {
  if (x.dims() == dims) return x;
  if (Is(x, kReshape)) return Reshape(x.node()->input(0), std::move(dims));
  const Tensor* tensor = x.constant();
  if (tensor != nullptr && Shape(dims).is_static() && ElementCount(dims) == tensor->size()) {
    return Constant(tensor->Reshaped(std::move(dims)));
  }
  if (tracefuse::Varies(x.dims()) || tracefuse::Varies(dims))
    CheckEqual(ElementCount(x.dims()), ElementCount(dims),
               "a reshape must keep the number of elements");
  return Emit(kReshape, {x}, {{"dims", std::move(dims)}});
}

Value Transpose(Value x, Dims permutation) {
  if (permutation.size() == x.rank() && std::ranges::is_sorted(permutation)) return x;
  return Emit(kTranspose, {x}, {{"permutation", std::move(permutation)}});
}

Value Slice(Value x, Dims starts, Dims strides, Dims dims) {
  for (size_t i = 0; i < std::min(dims.size(), strides.size()); ++i) {
    if (dims[i] <= 1) strides[i] = 1;
  }
  if (dims == x.dims() && AllAre(starts, 0) && AllAre(strides, 1)) return x;
  for (int i = 0; i < x.rank() && dims.size() == x.rank() && starts.size() == x.rank(); ++i) {
    if (!tracefuse::Varies({x.dim(i), starts[i], dims[i]})) continue;
    const Dim last = starts[i] + (Dim(dims[i]) - 1) * strides[i];
    const Dim is_taken = Smaller(dims[i], 1);
    const Dim end = (strides[i] > 0 ? last : Dim(starts[i])) + 1;
    const Dim begin = strides[i] > 0 ? Dim(starts[i]) : last;
    if (Least(begin) < 0) CheckAtMost(0, begin * is_taken, "a slice is out of range");
    if (Most(end - x.dim(i)) > 0) CheckAtMost(end * is_taken, x.dim(i), "a slice is out of range");
  }
  return Emit(
      kSlice, {x},
      {{"starts", std::move(starts)}, {"strides", std::move(strides)}, {"dims", std::move(dims)}});
}

Value Pad(Value x, Value scalar, Dims low, Dims high) {
  if (AllAre(low, 0) && AllAre(high, 0)) return x;
  for (const Dims* amounts : {&low, &high}) {
    for (const int64_t amount : *amounts) {
      if (tracefuse::Varies(amount)) CheckAtMost(0, amount, "padding must not be negative");
    }
  }
  const Value padded =
      Emit(kPad, {x, scalar}, {{"low", std::move(low)}, {"high", std::move(high)}});
  return padded && IsEmpty(x) ? Broadcast(scalar, padded.dims()) : padded;
}

Value Concat(Values parts, int axis) {
  if (!std::ranges::all_of(parts, IsEmpty)) std::erase_if(parts, IsEmpty);
  for (Value& part : parts) {
    Dims dims = parts[0].dims();
    if (axis < 0 || axis >= dims.size()) break;
    dims[axis] = part.dim(axis);
    part = Conform(part, dims);
  }
  return parts.size() == 1 ? parts[0] : Emit(kConcat, std::move(parts), {{"axis", int64_t{axis}}});
}

Value Gather(Value x, Value indices, int axis) {
  return Emit(kGather, {std::move(x), std::move(indices)}, {{"axis", int64_t{axis}}});
}

Value Scatter(Value x, Value indices, Value updates, Combiner combiner) {
  if (IsEmpty(updates)) return x;
  return Emit(kScatter, {x, std::move(indices), updates},
              {{"combiner", static_cast<int64_t>(combiner)}});
}

Value Reduce(Value x, Combiner combiner, Dims axes) {
  if (axes.empty()) return x;
  const Value result =
      Emit(kReduce, {x}, {{"combiner", static_cast<int64_t>(combiner)}, {"axes", std::move(axes)}});
  if (result && ElementCount(result.dims()) == ElementCount(x.dims()))
    return Reshape(x, result.dims());
  return OrIdentity(result, IsEmpty(x), combiner);
}

Value ReduceWindow(Value x, Combiner combiner, Dims sizes, const Window& window) {
  AttrMap attrs = WindowAttrs(window);
  attrs.Set("combiner", static_cast<int64_t>(combiner));
  attrs.Set("window", std::move(sizes));
  return OrIdentity(Emit(kReduceWindow, {x}, std::move(attrs)), IsEmpty(x), combiner);
}

Value Scan(Value x, Combiner combiner, int axis) {
  return Emit(kScan, {std::move(x)},
              {{"combiner", static_cast<int64_t>(combiner)}, {"axis", int64_t{axis}}});
}

Value Dot(Value a, Value b) {
  if (a.rank() >= 2) {
    Dims dims = a.dims();
    dims.end()[-2] = std::exchange(dims.back(), b.dim(-1));
    b = Conform(b, dims);
  }
  return OrIdentity(Emit(kDot, {a, std::move(b)}), IsEmpty(a), Combiner::kAdd);
}

Value Convolution(Value x, Value filter, const Window& window, int64_t groups, bool skips_padding) {
  AttrMap attrs = WindowAttrs(window);
  attrs.Set("groups", groups);
  attrs.Set("skips_padding", skips_padding);
  return OrIdentity(Emit(kConvolution, {x, filter}, std::move(attrs)),
                    IsEmpty(x) || IsEmpty(filter), Combiner::kAdd);
}

Value ArgSort(Value keys, int64_t count) {
  return Emit(kArgSort, {std::move(keys)}, {{"count", count}});
}

void Check(Value holds, Value detail, const std::string& message) {
  const Tensor* known = holds.constant();
  if (known != nullptr && known->size() == 1 && known->IntAt(0) != 0) return;
  const std::string node = Builder::Current().DescribeCurrentNode();
  EmitAll(kCheck, {holds, Convert(std::move(detail), DType::kInt64)},
          {{"message", node.empty() ? message : absl::StrCat(node, ": ", message)}});
}

void Print(Value is_wanted, Value numbers, std::string format, int64_t stream) {
  EmitAll(kPrint, {std::move(is_wanted), std::move(numbers)},
          {{"format", std::move(format)}, {"stream", stream}});
}

Values While(const Values& state, const std::function<Value(const Values&)>& cond,
             const std::function<Values(const Values&)>& body) {
  Builder& builder = Builder::Current();
  if (!builder.status().ok()) return Values(state.size());
  const NestedGraph test = Trace(state, [&](const Values& x) { return Values{cond(x)}; });
  const NestedGraph step = Trace(state, body);
  if (builder.status().ok() && step.graph->results.size() != state.size()) {
    Fail("the loop's body gives ", step.graph->results.size(), " values for ", state.size());
  }
  if (!builder.status().ok()) return Values(state.size());

  std::vector<size_t> changing;
  Values initial;
  Values invariant;
  for (size_t i = 0; i < state.size(); ++i) {
    const bool changes = step.graph->results[i] != step.graph->parameters[i];
    if (changes) changing.push_back(i);
    (changes ? initial : invariant).push_back(state[i]);
  }
  Operands operands(initial);
  for (const Values* values : {&std::as_const(invariant), &test.captures, &step.captures})
    operands.Share(*values);

  const auto call = [&](const NestedGraph& function, const Values& parameters) {
    Values arguments;
    for (size_t i = 0, next = 0; i < state.size(); ++i) {
      const bool changes = next < changing.size() && changing[next] == i;
      arguments.push_back(changes ? parameters[next++] : operands.Find(state[i], parameters));
    }
    for (const Value& value : function.captures)
      arguments.push_back(operands.Find(value, parameters));
    return Builder::Current().Inline(*function.graph, arguments);
  };
  const GraphPtr cond_graph =
      Trace(operands.values(), [&](const Values& x) { return call(test, x); }).graph;
  const GraphPtr body_graph = Trace(operands.values(), [&](const Values& x) {
                                const Values all = call(step, x);
                                Values next;
                                for (const size_t i : changing) next.push_back(all[i]);
                                return next;
                              }).graph;
  const Values last = EmitAll(
      kWhile, operands.values(),
      {{"cond", FunctionAttr{"cond", cond_graph}}, {"body", FunctionAttr{"body", body_graph}}});
  if (!builder.status().ok()) return Values(state.size());
  Values results = state;
  for (size_t i = 0; i < changing.size(); ++i) results[changing[i]] = last[i];
  return results;
}

Values Case(Value index, const std::vector<std::function<Values()>>& branches) {
  if (const Tensor* known = index.constant();
      known != nullptr && known->size() == 1 && !branches.empty()) {
    return branches[std::min<uint64_t>(known->IntAt(0), branches.size() - 1)]();
  }
  std::vector<NestedGraph> traced;
  Operands operands({});
  for (const auto& branch : branches) {
    traced.push_back(Trace({}, [&](const Values&) { return branch(); }));
    operands.Share(traced.back().captures);
  }
  std::vector<FunctionAttr> functions;
  std::vector<DType> dtypes;
  for (const NestedGraph& branch : traced) {
    if (!Builder::Current().status().ok()) break;
    const auto call = [&](const Values& parameters) {
      Values arguments;
      for (const Value& value : branch.captures)
        arguments.push_back(operands.Find(value, parameters));
      return Builder::Current().Inline(*branch.graph, arguments);
    };
    functions.push_back(
        {absl::StrCat("branch", functions.size()), Trace(operands.values(), call).graph});
    dtypes.clear();
    for (const Value& result : branch.graph->results) dtypes.push_back(result.dtype());
  }
  Values inputs = operands.values();
  inputs.insert(inputs.begin(), index);
  return EmitAll(kCase, std::move(inputs),
                 {{"branches", std::move(functions)}, {"Tout", std::move(dtypes)}});
}

}  // namespace tracefuse::prim
