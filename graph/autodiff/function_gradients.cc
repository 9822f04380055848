// The gradients of the ops that call functions.
#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "graph/autodiff/autodiff.h"
#include "graph/autodiff/carried_gradient.h"
#include "graph/ir/extract.h"
#include "graph/ir/transform.h"
#include "graph/ir/walk.h"
#include "graph/ops/rules.h"
#include "graph/ops/seeding.h"

namespace tracefuse {
namespace {

// Integers get zeros for gradients here, so that every list has one entry per value.
Values Filled(Values gradients, const Values& like) {
  for (size_t i = 0; i < like.size(); ++i) {
    Require(IsNumeric(like[i].dtype()), "a function that takes or gives ", like[i].dtype(),
            " has no gradient");
    if (!gradients[i]) gradients[i] = ZerosLike(like[i]);
  }
  return gradients;
}

Values Both(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// A gradient runs the op's functions again, and so needs them to repeat themselves.
void RequireRepeatable(const OpCall& op) {
  for (const GraphPtr& function : Bodies(op.attrs)) {
    Require(!DrawsRandomNumbers(*function),
            "its gradient would draw other random numbers; draw them outside it, or use the "
            "stateless random ops");
  }
}

// From a function's arguments, and then its results' gradients, to its arguments' gradients.
Values Backwards(const Graph& function, const Values& all) {
  const auto middle = all.begin() + std::ssize(function.parameters);
  const Values arguments(all.begin(), middle);
  // Its effects have happened when the op itself ran.
  const GraphPtr pure = Extract(function, function.results, {}, function.parameters);
  return Filled(GraphGradient(*pure, arguments, {middle, all.end()}), arguments);
}

Values Loop(const Values& state, int64_t limit, absl::FunctionRef<Values(const Values&)> cond,
            absl::FunctionRef<Values(const Values&)> body, AttrMap attrs = {}) {
  attrs.Set("cond", RecordFunction(state, cond));
  attrs.Set("body", RecordFunction(state, body));
  attrs.Set(kMaxIterationsAttr, limit);
  return ApplyMulti("While", state, std::move(attrs));
}

// Whether computing the node again costs no more than loading its result would.
bool IsCheap(const Node& node) {
  static const auto* const kOps = new absl::flat_hash_set<absl::string_view>{
      "AddV2",    "BroadcastTo", "Cast",         "ConcatV2", "ExpandDims", "GatherV2",
      "Identity", "Mul",         "Neg",          "Pack",     "Reshape",    "Slice",
      "Split",    "Squeeze",     "StridedSlice", "Sub",      "Transpose"};
  return kOps->contains(node.op());
}

// One iteration, split into its way forward and its way back.
struct Iteration {
  GraphPtr forward;  // From the state, to the next state and then the residuals.
  GraphPtr
      backward;  // From the state, the next state's gradients and the residuals, to the state's.
};

// Residuals are the values that the way back reads, and that would be dear to compute again.
Iteration SplitIteration(const Graph& body, const Values& state, const Values& seeds) {
  const size_t n = state.size();
  const GraphPtr whole =
      RecordFunction(Both(state, seeds), [&](const Values& all) {
        const Values now(all.begin(), all.begin() + std::ssize(state));
        std::vector<RecordedOp> steps;
        const Values next = Replay(body, now, steps);
        return Both(next, Filled(Backpropagate(steps, next,
                                               {all.begin() + std::ssize(state), all.end()}, now),
                                 now));
      }).body;
  const Values next(whole->results.begin(), whole->results.begin() + std::ssize(state));
  const Values gradients(whole->results.begin() + std::ssize(state), whole->results.end());

  enum Kind : uint8_t { kInvariant, kCheap, kDear, kBackward };
  std::vector<Kind> kinds(whole->nodes().size());
  const auto kind_of = [&](const Value& value) -> Kind& { return kinds[value.node()->id()]; };
  for (size_t i = 0; i < n; ++i) {
    if (body.results[i] != body.parameters[i]) kind_of(whole->parameters[i]) = kCheap;
    kind_of(whole->parameters[n + i]) = kBackward;
  }
  for (const Node* node : whole->nodes()) {
    Kind& kind = kinds[node->id()];
    for (const Value& input : node->inputs()) kind = std::max(kind, kind_of(input));
    if (kind == kCheap && !node->inputs().empty() && !IsCheap(*node)) kind = kDear;
  }
  std::vector<const Node*> roots;
  for (const Value& gradient : gradients) roots.push_back(gradient.node());
  Values residuals;
  for (const Node* node : Ancestry(roots)) {
    if (kinds[node->id()] != kBackward) continue;
    for (const Value& input : node->inputs()) {
      const bool is_saved =
          kind_of(input) == kDear && IsNumeric(input.dtype()) && input.shape().is_static();
      if (is_saved && std::ranges::count(residuals, input) == 0) residuals.push_back(input);
    }
  }

  const GraphPtr back =
      RecordFunction(Both(whole->parameters, residuals), [&](const Values& all) {
        const Values arguments(all.begin(), all.end() - std::ssize(residuals));
        return Transform(*whole, arguments, [&](const Node& node, const Values& inputs) {
          Values outputs = Builder::Current().Emit(WithInputs(node, inputs));
          for (size_t k = 0; k < residuals.size(); ++k) {
            if (residuals[k].node() == &node) outputs[residuals[k].index()] = all[2 * n + k];
          }
          return outputs;
        });
      }).body;
  std::vector<Node*> effects = whole->effects;
  std::erase_if(effects, [&](const Node* node) { return kinds[node->id()] == kBackward; });
  return {Extract(*whole, Both(next, residuals), effects,
                  {whole->parameters.begin(), whole->parameters.begin() + std::ssize(state)}),
          Extract(*back, {back->results.begin() + std::ssize(state), back->results.end()}, {},
                  back->parameters)};
}

// The most iterations that the loop's condition allows, if one of the tests that it joins compares
// a counter with a constant, as in exported recurrent layers.
std::optional<int64_t> CountedIterations(const OpCall& loop, const Graph& cond, const Graph& body) {
  const auto number = [](const Value& x) {
    return IsInteger(x.dtype()) && x.shape() == Shape::Scalar() ? KnownInt(x) : std::nullopt;
  };
  std::vector<bool> must_hold(cond.nodes().size());
  must_hold[cond.results[0].node()->id()] = true;
  int64_t least = INT64_MAX;
  for (auto each = cond.nodes().rbegin(); each != cond.nodes().rend(); ++each) {
    const Node& test = **each;
    if (!must_hold[test.id()]) continue;
    if (test.op() == "LogicalAnd" || test.op() == "Identity") {
      for (const Value& part : test.inputs()) must_hold[part.node()->id()] = true;
    }
    if (test.op() != "Less") continue;
    const size_t state =
        std::ranges::find(cond.parameters, SkipIdentities(test.input(0))) - cond.parameters.begin();
    if (state == cond.parameters.size()) continue;
    const Node& next = *SkipIdentities(body.results[state]).node();
    const bool counts = (next.op() == "AddV2" || next.op() == "Add") &&
                        SkipIdentities(next.input(0)) == body.parameters[state] &&
                        number(next.input(1)).value_or(0) > 0;
    const std::optional<int64_t> first = number(loop.inputs[state]);
    const std::optional<int64_t> end = number(test.input(1));
    if (counts && first && end && *first >= 0)
      least = std::min(least, std::max(*end, *first) - *first);
  }
  return least < INT64_MAX ? std::optional(least) : std::nullopt;
}

}  // namespace

FunctionAttr RecordFunction(const Values& arguments,
                            absl::FunctionRef<Values(const Values&)> body) {
  const GraphPtr graph = BuildNested(Builder::Mode::kRecord, arguments, body).graph;
  Require(graph != nullptr);
  return {"gradient", graph};
}

Values CallGradient(const OpCall& op, const Values&, const Values& dys) {
  RequireRepeatable(op);
  return GraphGradient(*op.attrs.Get<FunctionAttr>("f").body, op.inputs, dys);
}

Values BranchGradient(const OpCall& op, const Values& ys, const Values& dys) {
  RequireRepeatable(op);
  const Values operands = Both({op.inputs.begin() + 1, op.inputs.end()}, Filled(dys, ys));
  const auto backwards = [&](const FunctionAttr& branch) {
    return RecordFunction(operands,
                          [&](const Values& all) { return Backwards(*branch.body, all); });
  };
  AttrMap attrs = {{"Tout", *op.attrs.Find("Tin")}};
  if (op.def.name.ends_with("If")) {
    for (const char* name : {"then_branch", "else_branch"})
      attrs.Set(name, backwards(op.attrs.Get<FunctionAttr>(name)));
  } else {
    auto branches = op.attrs.Get<std::vector<FunctionAttr>>("branches");
    std::ranges::transform(branches, branches.begin(), backwards);
    attrs.Set("branches", branches);
  }
  return Both({Value()}, ApplyMulti(op.def.name, Both({op[0]}, operands), attrs));
}

// Repeats the loop, keeping what each iteration's gradient needs, and then goes back from the end.
// passes/normalize/share_loops.h lets that repetition take the place of the loop itself.
Values LoopGradient(const OpCall& op, const Values& ys, const Values& dys) {
  RequireRepeatable(op);
  const Graph& cond = *op.attrs.Get<FunctionAttr>("cond").body;
  const Graph& body = *op.attrs.Get<FunctionAttr>("body").body;
  const std::optional<int64_t> bound = op.attrs.Find(kMaxIterationsAttr) != nullptr
                                           ? op.attrs.Int(kMaxIterationsAttr)
                                           : CountedIterations(op, cond, body);
  Require(bound.has_value(),
          "a loop only has a gradient if its iterations are bounded: give it max_iterations, use a "
          "scan, or differentiate it in forward mode");
  const int64_t limit = std::max<int64_t>(bound.value_or(0), 1);
  const int n = static_cast<int>(op.inputs.size());
  const Values seeds = Filled(dys, ys);
  const Iteration step = SplitIteration(body, op.inputs, seeds);

  // Each iteration keeps its residuals, and the state that changes and that the way back reads.
  std::vector<int> kept;  // Among the parameters of the way back.
  Values histories;
  for (int i = 0; i < step.backward->parameters.size(); ++i) {
    const Value& read = step.backward->parameters[i];
    const bool is_read = !read.node()->uses().empty();
    if (i < n ? body.results[i] == body.parameters[i] || !is_read : i < 2 * n) continue;
    Require(read.shape().is_static(), "its gradient needs static shapes, but an input is ",
            read.type());
    kept.push_back(i);
    histories.push_back(Zeros(read.dtype(), Joined({limit}, read.dims())));
  }
  const auto front = [n](const Values& s) { return Values(s.begin(), s.begin() + n); };
  const Values forward = Loop(
      Both(Both(op.inputs, histories), {Scalar(0, DType::kInt32), StopGradient(ys[0])}), limit,
      [&](const Values& s) { return Builder::Current().Inline(cond, front(s)); },
      [&](const Values& s) {
        const Value& i = s.end()[-2];
        const Values made = Builder::Current().Inline(*step.forward, front(s));
        Values next = front(made);
        for (size_t k = 0; k < kept.size(); ++k)
          next.push_back(FillRow(s[n + k], i, kept[k] < n ? s[kept[k]] : made[kept[k] - n]));
        return Both(next, {i + 1, s.back()});
      },
      {{kRepeatsLoopAttr, true}});
  const Values start = Both(Both(seeds, op.inputs), {forward.begin() + n, forward.end() - 1});
  return front(Loop(
      start, limit, [](const Values& s) { return Values{s.back() > 0}; },
      [&](const Values& s) {
        const Value i = s.back() - 1;
        Values arguments = Both({s.begin() + n, s.begin() + 2L * n}, front(s));
        arguments.resize(step.backward->parameters.size());
        for (size_t k = 0; k < kept.size(); ++k) arguments[kept[k]] = Gather(s[2L * n + k], i);
        return Both(Both(Builder::Current().Inline(*step.backward, arguments),
                         {s.begin() + n, s.end() - 1}),
                    {i});
      }));
}

}  // namespace tracefuse
