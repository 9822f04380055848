#include "passes/sizes/control_flow.h"

#include <algorithm>

#include "graph/autodiff/autodiff.h"
#include "graph/ops/rules.h"
#include "graph/primitives/sizes.h"
#include "passes/rewriting/rewriter.h"

namespace tracefuse {
namespace {

// One axis of one value, and the variable that is its size on the other side of the border.
struct Varying {
  size_t value = 0;
  int axis = 0;
  int64_t dim = 0;
};

// The values at their bounds, followed by their sizes.
Values Padded(Values values, const std::vector<Varying>& axes) {
  for (const auto& [i, axis, dim] : axes) {
    const int64_t size = values[i].dim(axis);
    values.push_back(prim::Size(size));
    prim::CheckAtMost(size, Most(dim), "a result has grown too large");
    values[i] = Widened(values[i], With(values[i].dims(), axis, Most(dim)));
  }
  return values;
}

Values Unpadded(Values values, const std::vector<Varying>& axes) {
  const size_t count = values.size() - axes.size();
  for (size_t k = 0; k < axes.size(); ++k) {
    const auto& [i, axis, dim] = axes[k];
    prim::SetSize(dim, values[count + k]);
    values[i] = Narrowed(values[i], With(values[i].dims(), axis, dim));
  }
  values.resize(count);
  return values;
}

// Whether the size is one that only this graph's own nodes set.
bool IsSetInside(int64_t dim, const Graph& graph) {
  const Dims variables = VariablesOf({dim});
  return !variables.empty() && Contains(graph, [&](const Node& node) {
    return node.primitive() == Primitive::kSetSize &&
           std::ranges::count(variables, node.attrs().Ints("size")[0]) > 0;
  });
}

}  // namespace

Values BranchAnySizes(DataSizes& sizes, const Node& like, const Values& inputs,
                      std::vector<GraphPtr> branches) {
  std::vector<Varying> axes;
  for (size_t i = 0; i < branches[0]->results.size(); ++i) {
    const Value& first = branches[0]->results[i];
    const auto is_alike = [&](const GraphPtr& branch) {
      return i < branch->results.size() && branch->results[i].shape().is_static() &&
             branch->results[i].rank() == first.rank();
    };
    for (int axis = 0; axis < first.rank() && std::ranges::all_of(branches, is_alike); ++axis) {
      Dims all;
      for (const GraphPtr& branch : branches) all.push_back(branch->results[i].dim(axis));
      if (std::ranges::count(all, all[0]) < std::ssize(all) || IsSetInside(all[0], *branches[0]))
        axes.push_back({i, axis, sizes.NewDim(like.origin(), 0, std::ranges::max(Bounds(all)))});
    }
  }
  for (size_t b = 0; b < branches.size() && !axes.empty(); ++b) {
    const GraphPtr old = branches[b];
    branches[b] = RecordFunction(old->parameters, [&](const Values& operands) {
                    return Padded(Builder::Current().Inline(*old, operands), axes);
                  }).body;
  }
  return Unpadded(Builder::Current().Emit(BranchSpec(like, IsIf(like), inputs, branches)), axes);
}

bool ChangesSizes(const Values& state, absl::Span<const Argument> settled) {
  bool changes = false;
  for (size_t i = 0; i < state.size(); ++i) {
    const Shape& shape = settled[i].type.shape;
    if (!IsNumeric(state[i].dtype()) || !state[i].shape().is_static() || !shape.has_rank())
      return false;
    changes |= !shape.is_static();
  }
  return changes;
}

Values LoopAnySizes(DataSizes& sizes, const Node& like, const Values& state,
                    absl::Span<const Argument> settled, LoopCall call) {
  std::vector<Varying> axes;
  for (size_t i = 0; i < state.size(); ++i) {
    for (int axis = 0; axis < state[i].rank(); ++axis) {
      if (settled[i].type.shape.dim(axis) == kUnknownDim)
        axes.push_back({i, axis, sizes.UsersDim(like.origin())});
    }
  }
  // The condition, the body and what follows the loop each set variables of their own.
  const auto unpadded = [&](const Values& padded) {
    std::vector<Varying> own = axes;
    for (Varying& each : own) each.dim = sizes.UsersDim(like.origin());
    return Unpadded(padded, own);
  };
  const Values start = Padded(state, axes);
  const GraphPtr cond =
      RecordFunction(start, [&](const Values& now) { return call("cond", unpadded(now)); }).body;
  const GraphPtr body = RecordFunction(start, [&](const Values& now) {
                          return Padded(call("body", unpadded(now)), axes);
                        }).body;
  return unpadded(Builder::Current().Emit(WhileSpec(like, start, cond, body)));
}

}  // namespace tracefuse
