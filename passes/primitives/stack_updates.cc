#include "passes/primitives/stack_updates.h"

#include <algorithm>

#include "graph/base/size.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse {
namespace {

using enum Primitive;

// A product this deep spends little of its time on its result. A deeper one would waste more on the
// zeros that fill the last stack.
constexpr int64_t kStackedDepth = 64;
constexpr int64_t kMostStackedTrips = 20;
constexpr int64_t kMostDepthPerTrip = 16;
// A smaller matrix costs less to update than the operands do to stack.
constexpr int64_t kLeastElements = 8192;

// The carried value at `position` has only `dot` added to it, and nothing else reads it.
struct Update {
  size_t position;
  const Node* dot;
};

std::vector<Update> FindUpdates(const Graph& cond, const Graph& body) {
  const auto is_read_once = [&](const Value& x) {
    return x.node()->uses().size() + std::ranges::count(body.results, x) == 1;
  };
  std::vector<Update> updates;
  for (size_t i = 0; i < body.results.size(); ++i) {
    const Value sum = body.results[i];
    const Value total = body.parameters[i];
    if (sum.node()->primitive() != kAdd || std::ranges::count(sum.node()->inputs(), total) != 1)
      continue;
    const Value term = sum.node()->input(sum.node()->input(0) == total ? 1 : 0);
    if (term.node()->primitive() != kDot || term.rank() != 2 || !IsFloat(term.dtype())) continue;
    const int64_t depth = term.node()->input(0).dim(1);
    if (is_read_once(sum) && is_read_once(total) && is_read_once(term) &&
        cond.parameters[i].node()->uses().empty() && !Varies(term.dims()) && !Varies(depth) &&
        depth > 0 && depth <= kMostDepthPerTrip && ElementCount(term.dims()) >= kLeastElements)
      updates.push_back({i, term.node()});
  }
  return updates;
}

class Loop {
 public:
  Loop(const Node& node, const Values& operands)
      : cond_(*node.attrs().Get<FunctionAttr>("cond").body),
        body_(*node.attrs().Get<FunctionAttr>("body").body),
        initial_(operands.begin(), operands.begin() + node.output_count()),
        invariants_(operands.begin() + node.output_count(), operands.end()),
        updates_(FindUpdates(cond_, body_)) {
    for (const Update& update : updates_)
      trips_ = std::min(trips_, kStackedDepth / update.dot->input(0).dim(1));
  }

  std::optional<Values> Rewrite() const {
    if (updates_.empty()) return std::nullopt;
    return prim::While(
        initial_, [&](const Values& state) { return GoesOn(state); },
        [&](const Values& state) { return SomeTrips(state); });
  }

 private:
  static Value Number(int64_t n) { return Constant(Tensor::Scalar(n)); }

  Values Arguments(Values state) const {
    state.resize(initial_.size());
    state.insert(state.end(), invariants_.begin(), invariants_.end());
    return state;
  }

  Value GoesOn(const Values& state) const {
    return Builder::Current().Inline(cond_, Arguments(state))[0];
  }

  // The inner loop carries the old state, two stacks for each update, and its count. It leaves the
  // totals out, for which a number stands in.
  Values SomeTrips(const Values& before) const {
    Values start = before;
    for (const auto& [position, dot] : updates_) {
      start[position] = Number(0);
      for (const Value& operand : dot->inputs()) {
        start.push_back(prim::Broadcast(Constant(Tensor(operand.dtype(), {1, 1})),
                                        {trips_, ElementCount(operand.dims())}));
      }
    }
    start.push_back(Number(0));
    const auto with_totals = [&](Values state) {
      for (const Update& update : updates_) state[update.position] = before[update.position];
      return state;
    };
    Values after = prim::While(
        start,
        [&](const Values& state) {
          const Value has_room = prim::Elementwise(kLess, {state.back(), Number(trips_)});
          return prim::Elementwise(kAnd, {GoesOn(with_totals(state)), has_room});
        },
        [&](const Values& state) { return Trip(with_totals(state)); });
    for (size_t stack = before.size(); const auto& [position, dot] : updates_) {
      const int64_t depth = trips_ * dot->input(0).dim(1);
      const Value left = prim::Reshape(after[stack++], {depth, dot->output().dim(0)});
      const Value right = prim::Reshape(after[stack++], {depth, dot->output().dim(1)});
      const Value product =
          Builder::Current().Emit({.op = dot->op(),
                                   .inputs = {prim::Transpose(left, {1, 0}), right},
                                   .origin = dot->origin()})[0];
      after[position] = prim::Elementwise(kAdd, {before[position], product});
    }
    after.resize(before.size());
    return after;
  }

  Values Trip(const Values& state) const {
    Values stacks(state.begin() + std::ssize(initial_), state.end() - 1);
    const auto push = [&](size_t stack, const Value& x) {
      stacks[stack] =
          prim::Scatter(stacks[stack], prim::Reshape(state.back(), {1}),
                        prim::Reshape(x, {1, ElementCount(x.dims())}), Combiner::kReplace);
    };
    Values next = Transform(body_, Arguments(state), [&](const Node& node, const Values& inputs) {
      for (size_t i = 0; i < updates_.size(); ++i) {
        if (&node == updates_[i].dot) {
          push(2 * i, prim::Transpose(inputs[0], {1, 0}));
          push(2 * i + 1, inputs[1]);
        }
        if (&node == updates_[i].dot || &node == body_.results[updates_[i].position].node())
          return std::optional(Values{Number(0)});
      }
      return IfSound(Builder::Current().Emit(WithInputs(node, inputs)));
    });
    next.insert(next.end(), stacks.begin(), stacks.end());
    next.push_back(prim::Elementwise(kAdd, {state.back(), Number(1)}));
    return next;
  }

  const Graph& cond_;
  const Graph& body_;
  Values initial_;
  Values invariants_;
  std::vector<Update> updates_;
  int64_t trips_ = kMostStackedTrips;  // In one stack.
};

}  // namespace

GraphOr StackUpdates(const GraphPtr& graph) {
  const auto is_loop = [](const Node& node) { return node.primitive() == kWhile; };
  if (!Contains(*graph, is_loop)) return graph;
  return RewriteNodes(graph, [&](Rewriter&, const Node& node, const Values& inputs) {
    return is_loop(node) ? Loop(node, inputs).Rewrite() : std::nullopt;
  });
}

}  // namespace tracefuse
