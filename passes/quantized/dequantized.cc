#include "passes/quantized/dequantized.h"

#include <algorithm>
#include <deque>

#include "graph/base/size.h"
#include "graph/ir/transform.h"
#include "graph/primitives/evaluator.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse {
namespace {

using enum Primitive;

// How far back a constant is looked for. It also bounds the work where values are shared.
constexpr int kMostFoldedDepth = 10;

bool IsMove(const Node& node) {
  const Primitive primitive = node.primitive();
  return primitive == kReshape || primitive == kTranspose || primitive == kSlice ||
         primitive == kBroadcast;
}

bool Widens(const Node& node) {
  if (node.primitive() != kConvert) return false;
  const DType from = node.input(0).dtype();
  const DType to = node.output().dtype();
  return from != DType::kBool && SizeOf(from) <= 2 &&
         (to == DType::kFloat32 || (to == DType::kInt32 && IsInteger(from)));
}

// The new axes take their elements, in order, from runs that either vary or repeat.
std::optional<Factor> Reshaped(const Factor& factor, const Dims& dims) {
  std::deque<std::pair<int64_t, bool>> runs;
  for (int axis = 0; axis < factor.compact.rank(); ++axis) {
    if (factor.compact.dim(axis) != 1) runs.emplace_back(factor.compact.dim(axis), true);
    if (factor.repeats[axis] != 1) runs.emplace_back(factor.repeats[axis], false);
  }
  const auto divides = [](int64_t part, int64_t whole) {
    return part == whole || (!Varies(part) && part > 0 && Dim(whole) % part == 0);
  };
  const auto over = [](int64_t whole, int64_t part) -> int64_t {
    return part == whole ? Dim(1) : Dim(whole) / part;
  };
  Dims compact(dims.size(), 1);
  Dims repeats(dims.size(), 1);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    for (int64_t needed = dims[axis]; needed != 1;) {
      if (runs.empty()) return std::nullopt;
      auto& [extent, varies] = runs.front();
      const int64_t taken = divides(extent, needed) ? extent : needed;
      if (!divides(taken, extent) || (varies && repeats[axis] != 1)) return std::nullopt;
      int64_t& part = varies ? compact[axis] : repeats[axis];
      part = Dim(part) * taken;
      needed = over(needed, taken);
      extent = over(extent, taken);
      if (extent == 1) runs.pop_front();
    }
  }
  return Factor{prim::Reshape(factor.compact, compact), repeats};
}

std::optional<Factor> Sliced(Factor factor, const Node& slice) {
  Dims starts = slice.attrs().Ints("starts");
  Dims strides = slice.attrs().Ints("strides");
  Dims dims = slice.output().dims();
  for (int axis = 0; axis < dims.size(); ++axis) {
    int64_t& repeats = factor.repeats[axis];
    if (factor.IsEvenAlong(axis)) {
      std::tie(starts[axis], strides[axis], repeats) = std::tuple(0, 1, dims[axis]);
      dims[axis] = 1;
    } else if (repeats != 1) {
      if (strides[axis] != 1 || Varies({starts[axis], dims[axis], repeats}) ||
          starts[axis] % repeats != 0 || dims[axis] % repeats != 0)
        return std::nullopt;
      starts[axis] /= repeats;
      dims[axis] /= repeats;
    }
  }
  return Factor{prim::Slice(factor.compact, starts, strides, dims), factor.repeats};
}

std::optional<Factor> Moved(Factor factor, const Node& move) {
  const Dims& dims = move.output().dims();
  if (std::ranges::count(factor.compact.dims(), 1) == factor.compact.rank())
    return Factor{prim::Reshape(factor.compact, Dims(dims.size(), 1)), dims};
  if (move.primitive() == kReshape) return Reshaped(factor, dims);
  if (move.primitive() == kSlice) return Sliced(factor, move);
  if (move.primitive() == kBroadcast) {
    for (int axis = 0; axis < dims.size(); ++axis) {
      if (move.input(0).dim(axis) == 1) factor.repeats[axis] = dims[axis];
    }
    return factor;
  }
  const Dims& permutation = move.attrs().Ints("permutation");
  Dims repeats;
  for (const int64_t axis : permutation) repeats.push_back(factor.repeats[axis]);
  return Factor{prim::Transpose(factor.compact, permutation), repeats};
}

bool IsFoldable(const Value& x, int depth) {
  const Node& node = *x.node();
  if (x.constant() != nullptr) return true;
  return depth > 0 && !Varies(x.dims()) &&
         (IsMove(node) || IsElementwise(node.primitive()) || node.primitive() == kPad ||
          node.primitive() == kReduce) &&
         std::ranges::all_of(node.inputs(),
                             [&](const Value& input) { return IsFoldable(input, depth - 1); });
}

Tensor Computed(const Value& x) {
  if (x.constant() != nullptr) return *x.constant();
  std::vector<Tensor> inputs;
  for (const Value& input : x.node()->inputs()) inputs.push_back(Computed(input));
  if (!Builder::Current().status().ok()) return {};
  if (x.node()->primitive() == kReshape) return inputs[0].Reshaped(x.dims());
  const auto outputs = EvaluateOp(x.node()->spec(), inputs);
  Builder::Current().Propagate(outputs.status());
  return outputs.ok() ? (*outputs)[0] : Tensor();
}

}  // namespace

bool Factor::Broadcasts() const {
  for (int axis = 0; axis < compact.rank(); ++axis) {
    if (!IsEvenAlong(axis) && repeats[axis] != 1) return false;
  }
  return true;
}

Factor AsFactor(const Value& x) {
  const Node& node = *x.node();
  if (Widens(node)) return AsFactor(node.input(0));
  if (IsMove(node)) {
    if (const auto moved = Moved(AsFactor(node.input(0)), node)) return *moved;
  }
  if (const std::optional<double> number = AsNumber(x))
    return {Constant(Tensor::Full(x.dtype(), Dims(x.rank(), 1), *number)), x.dims()};
  return {x, Dims(x.rank(), 1)};
}

std::optional<Dequantized> AsDequantized(const Value& x) {
  const Node& node = *x.node();
  const Primitive primitive = node.primitive();
  if (x.dtype() != DType::kFloat32 && x.dtype() != DType::kInt32) return std::nullopt;
  if (Widens(node) && SizeOf(node.input(0).dtype()) == 1) return Dequantized{node.input(0)};
  if (!IsMove(node) && primitive != kSub && primitive != kMul) return std::nullopt;
  // A long chain of arithmetic is none, and is not followed to its start.
  const Primitive before = node.input(0).node()->primitive();
  if (!IsMove(node) && (before == kMul || before == primitive)) return std::nullopt;
  std::optional<Dequantized> parts = AsDequantized(node.input(0));
  if (!parts) return std::nullopt;
  if (!IsMove(node)) {
    std::optional<Factor>& part = primitive == kSub ? parts->zero : parts->scale;
    if (part || parts->scale) return std::nullopt;
    part = AsFactor(node.input(1));
    return parts;
  }
  for (std::optional<Factor>* part : {&parts->zero, &parts->scale}) {
    if (!*part) continue;
    *part = Moved(**part, node);
    if (!*part) return std::nullopt;
  }
  parts->numbers = EmitRetyped(node.op(), {parts->numbers}, node.attrs());
  return parts;
}

Value EmitRetyped(const std::string& op, Values inputs, AttrMap attrs) {
  attrs.Erase("T");
  return Builder::Current().Emit(
      {.op = op, .inputs = std::move(inputs), .attrs = std::move(attrs)})[0];
}

bool IsFoldable(const Value& x) { return x && IsFoldable(x, kMostFoldedDepth); }

Value Folded(const Value& x) {
  return IsFoldable(x) && x.constant() == nullptr ? Constant(Computed(x)) : x;
}

std::optional<double> AsNumber(Value x) {
  while (IsMove(*x.node())) x = x.node()->input(0);
  const Tensor* known = x.constant();
  if (known == nullptr || known->size() == 0 || IsComplex(known->dtype())) return std::nullopt;
  const int64_t width = SizeOf(known->dtype());
  if (!std::equal(known->data() + width, known->data() + known->bytes(), known->data()))
    return std::nullopt;
  return known->DoubleAt(0);
}

}  // namespace tracefuse
