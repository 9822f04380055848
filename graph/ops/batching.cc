#include "graph/ops/batching.h"

#include <algorithm>

#include "graph/autodiff/autodiff.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace batching {
namespace {

// `data` or, if that is empty, every input but one.
InputPositions OrOthers(const Node& node, InputPositions data, size_t excluded = SIZE_MAX) {
  if (!data.empty()) return data;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (i != excluded) data.push_back(i);
  }
  return data;
}

bool HasRows(const Value& value) {
  return value.rank() > 0 && value.dim(0) == kUnknownDim &&
         std::ranges::count(value.dims(), kUnknownDim) == 1;
}

Result Elementwise(Rows op) {
  // In TensorFlow the derivative ops, and ClipByValue's bounds, do not broadcast.
  const bool broadcasts = !op.node.op().ends_with("Grad") && op.node.op() != "ClipByValue";
  Values inputs;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const Value aligned = op.Aligned(i, op.node.output().rank());
    inputs.push_back(broadcasts || aligned.dims() == op.dims()
                         ? aligned
                         : BroadcastTo(aligned, op.size.Before(op.node.output().dims())));
  }
  return op.Again(inputs);
}

bool BroadcastsAlongRows(const Node& node) {
  const int rank = node.output().rank();
  return std::ranges::all_of(node.inputs(), [&](const Value& input) {
    return HasRows(input) ? input.rank() == rank : input.rank() < rank || input.dim(0) == 1;
  });
}

}  // namespace

bool RowsAre(const Node& node, const InputPositions& data) {
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (HasRows(node.inputs()[i]) != (std::ranges::count(data, i) > 0)) return false;
  }
  return true;
}

BatchingRule Leading(int rank, InputPositions data) {
  return {[data](Rows op) -> Result {
            const Result inputs = op.WithRows(OrOthers(op.node, data));
            return inputs ? Result(op.Again(*inputs)) : std::nullopt;
          },
          [=](const Node& node) {
            return RowsAre(node, OrOthers(node, data)) && node.input(0).rank() > rank;
          }};
}

BatchingRule Folded(InputPositions data, std::optional<size_t> shape) {
  return {[data, shape](Rows op) -> Result {
            Result inputs = op.WithRows(data);
            if (!inputs) return std::nullopt;
            const auto joined = [](const Dims& dims) {
              return Joined({MultiplyDims(dims[0], dims[1])}, Part(dims, 2));
            };
            for (const size_t i : data)
              (*inputs)[i] = Reshape((*inputs)[i], joined((*inputs)[i].dims()));
            if (const Dims& row = op.node.output().dims(); shape)
              (*inputs)[*shape] = op.size.Before(Part(row, 1), op[*shape].dtype(), row[0]);
            Values outputs = op.Again(*inputs);
            for (int i = 0; i < outputs.size(); ++i) outputs[i] = Reshape(outputs[i], op.dims(i));
            return outputs;
          },
          [=](const Node& node) { return !shape && RowsAre(node, data); }};
}

BatchingRule AlongAxes(int position, InputPositions data) {
  return {[position, data](Rows op) -> Result {
            const size_t at = position < 0 ? op.inputs.size() + position : position;
            Result inputs = op.WithRows(OrOthers(op.node, data, at));
            std::optional<Dims> axes = op.ints(at);
            if (!inputs || !axes) return std::nullopt;
            for (int64_t& axis : *axes) axis += axis >= 0 ? 1 : 0;
            (*inputs)[at] = op.InsteadOf(at, *axes, op[at].dims());
            return op.Again(*inputs);
          },
          [=](const Node& node) {
            const size_t at = position < 0 ? node.inputs().size() + position : position;
            const InputPositions rows = OrOthers(node, data, at);
            const auto is_first = [&](int64_t axis) {
              return axis == 0 || axis == -node.inputs()[rows[0]].rank();
            };
            return RowsAre(node, rows) &&
                   std::ranges::none_of(node.inputs()[at].constant()->ToInts(), is_first);
          }};
}

BatchingRule AlongAttr(InputPositions data) {
  return {[data](Rows op) -> Result {
            const Result inputs = op.WithRows(OrOthers(op.node, data));
            const int64_t axis = op.node.attrs().Int("axis");
            return inputs ? Result(op.Again(*inputs, {{"axis", axis >= 0 ? axis + 1 : axis}}))
                          : std::nullopt;
          },
          // The result has rows too, so they have stayed first.
          [=](const Node& node) { return RowsAre(node, OrOthers(node, data)); }};
}

BatchingRule PerAxis(size_t position, Dims entry) {
  return {[position, entry](Rows op) -> Result {
            Result inputs = op.WithRows({0});
            if (!inputs) return std::nullopt;
            const Value first = op.InsteadOf(position, entry, With(op[position].dims(), 0, 1));
            const std::optional<Dims> known = op.ints(position);
            (*inputs)[position] =
                known ? op.InsteadOf(position, Joined(entry, *known),
                                     With(op[position].dims(), 0, op[position].dim(0) + 1))
                      : Concat({first, op[position]}, 0);
            return op.Again(*inputs);
          },
          [=](const Node& node) {
            return RowsAre(node, {0}) && Part(node.inputs()[position].constant()->ToInts(), 0,
                                              std::ssize(entry)) == entry;
          }};
}

BatchingRule Indexed(size_t position, InputPositions data, std::optional<size_t> shape) {
  return {
      [=](Rows op) -> Result {
        Result inputs = op.WithRows(data);
        const bool is_scatter = op.node.op() != "GatherNd";
        if (!inputs || !IsIndexType(op[position].dtype())) return std::nullopt;
        Value& indices = (*inputs)[position];
        if (is_scatter && indices.rank() == 2) indices = ExpandDims(indices, 2);
        const Dims column = With(indices.dims(), indices.rank() - 1, 1);
        indices = Concat({op.RowNumbers(indices, column), indices}, -1);
        if (shape) (*inputs)[*shape] = op.ShapeFor(*shape);
        return op.Again(*inputs);
      },
  };
}

BatchingRule Decomposed(std::function<bool(const Node&)> is_batched) {
  const auto apply = [](Rows op) -> Result {
    for (const int position : StaticInputs(op.node)) {
      if (!op.ints(position)) return std::nullopt;
    }
    const NodeSpec& spec = op.node.spec();
    const GraphPtr parts = DecomposeToPublicOps({*spec.def, spec.inputs, spec.attrs, spec.types});
    Values outputs;
    for (const Mapped& output : op.batch(*parts, op.inputs, op.size))
      outputs.push_back(AllRows(output, op.size));
    return outputs;
  };
  return {apply, std::move(is_batched)};
}

}  // namespace batching

BatchSize::BatchSize(const Value& batch) : dim(batch.dim(0)) {
  if (dim == kUnknownDim) unknown = Index(ShapeOf(batch), {0});
}

Value BatchSize::Count(DType dtype, int64_t factor) const {
  if (!unknown) return Input(dim * factor).As(dtype);
  return factor == 1 ? Cast(unknown, dtype) : Cast(unknown, dtype) * factor;
}

Value BatchSize::Before(const Dims& row, DType dtype, int64_t factor) const {
  if (!unknown) return Input(Joined({dim * factor}, row)).As(dtype);
  return Concat({ExpandDims(Count(dtype, factor), 0), Input(row).As(dtype)}, 0);
}

Value AllRows(const Mapped& x, const BatchSize& size) {
  if (x.is_batched) return x.value;
  if (x.value.shape().is_static()) return BroadcastTo(x.value, size.Before(x.value.dims()));
  return BroadcastTo(x.value, Concat({size.Before({}), ShapeOf(x.value)}, 0));
}

std::optional<Dims> BatchedOp::ints(size_t index) const {
  return is_batched(index) ? std::nullopt : KnownInts(node.inputs()[index]);
}

Dims BatchedOp::dims(int output) const { return Joined({size.dim}, node.output(output).dims()); }

Value BatchedOp::ShapeFor(size_t input) const {
  return size.Before(node.output().dims(), inputs[input].value.dtype());
}

Values BatchedOp::values() const {
  Values all;
  for (const Mapped& input : inputs) all.push_back(input.value);
  return all;
}

std::optional<Values> BatchedOp::WithRows(const InputPositions& data) const {
  Values all = values();
  for (size_t i = 0; i < all.size(); ++i) {
    if (std::ranges::count(data, i) > 0) {
      all[i] = rows(i);
    } else if (is_batched(i)) {
      return std::nullopt;
    }
  }
  return all;
}

Value BatchedOp::Aligned(size_t input, int rank) const {
  const Dims& row = node.inputs()[input].dims();
  if (!is_batched(input) || std::ssize(row) >= rank) return inputs[input].value;
  return Reshape(inputs[input].value, Joined({size.dim}, Dims(rank - row.size(), 1), row));
}

Value BatchedOp::InsteadOf(size_t input, const Dims& numbers, std::optional<Dims> dims) const {
  return Constant(Tensor::FromInts(inputs[input].value.dtype(),
                                   dims.value_or(Dims{std::ssize(numbers)}), numbers));
}

Value BatchedOp::RowNumbers(const Value& indices, const Dims& dims) const {
  const Value numbers = Call("Range", {Scalar(0, indices.dtype()), size.Count(indices.dtype()), 1});
  return BroadcastTo(Reshape(numbers, With(Dims(dims.size(), 1), 0, size.dim)),
                     size.Before(Part(dims, 1)));
}

Values BatchedOp::Again(Values other, const AttrMap& changes) const {
  AttrMap attrs = node.attrs();
  for (const auto& [name, value] : changes) attrs.Set(name, value);
  return ApplyMulti(node.op(), std::move(other), std::move(attrs));
}

const BatchingRule& BatchingRuleOf(const OpDef& def) {
  static const auto* const kElementwise =
      new BatchingRule{batching::Elementwise, batching::BroadcastsAlongRows};
  return def.is_elementwise && !def.batching.apply ? *kElementwise : def.batching;
}

bool IsRowwise(const Node& node) {
  using batching::HasRows;
  const auto is_plain = [](const Value& value) {
    return HasRows(value) || value.shape().is_static();
  };
  const auto reads_rows = [](const Use& use) { return HasRows(use.user->input(use.operand)); };
  const auto is_odd_result = [&](const Value& result) {
    return result.node() == &node && !HasRows(result);
  };
  const BatchingRule& rule = BatchingRuleOf(*node.def());
  return rule.is_batched && node.output_count() > 0 && HasRows(node.output()) &&
         std::ranges::all_of(node.inputs(), is_plain) &&
         std::ranges::any_of(node.inputs(), HasRows) &&
         std::ranges::all_of(node.uses(), reads_rows) &&
         (node.output_count() == 1 || std::ranges::none_of(node.graph().results, is_odd_result)) &&
         rule.is_batched(node);
}

}  // namespace tracefuse
