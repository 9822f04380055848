// The gradients of the ops that call functions.
#include <algorithm>

#include "graph/autodiff/autodiff.h"
#include "graph/autodiff/carried_gradient.h"
#include "graph/ir/extract.h"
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
  return Filled(GraphGradient(function, arguments, {middle, all.end()}), arguments);
}

Values Loop(const Values& state, int64_t limit, absl::FunctionRef<Values(const Values&)> cond,
            absl::FunctionRef<Values(const Values&)> body) {
  return ApplyMulti("While", state,
                    {{"cond", RecordFunction(state, cond)},
                     {"body", RecordFunction(state, body)},
                     {kMaxIterationsAttr, limit}});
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
  absl::StatusOr<GraphPtr> graph;
  {
    Builder builder;
    Values parameters;
    for (const Value& x : arguments)
      parameters.push_back(builder.Parameter({x.dtype(), x.shape()}));
    Values results;
    builder.Guard([&] { results = body(parameters); });
    graph = builder.Finish(results);
  }
  Builder::Current().Propagate(graph.status());
  Require(graph.ok());
  return {"gradient", *graph};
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

// Runs the loop again, keeping each iteration's state, and then the body's gradient from the end.
Values LoopGradient(const OpCall& op, const Values& ys, const Values& dys) {
  RequireRepeatable(op);
  const Graph& cond = *op.attrs.Get<FunctionAttr>("cond").body;
  const Graph& body = *op.attrs.Get<FunctionAttr>("body").body;
  const std::optional<int64_t> bound = op.attrs.Find(kMaxIterationsAttr) != nullptr
                                           ? op.attrs.Int(kMaxIterationsAttr)
                                           : CountedIterations(op, cond, body);
  Require(bound.has_value(), "a loop only has a gradient if its iterations are bounded");
  const int64_t limit = std::max<int64_t>(bound.value_or(0), 1);
  const int n = static_cast<int>(op.inputs.size());
  const Values seeds = Filled(dys, ys);
  const GraphPtr whole = RecordFunction(Both(op.inputs, seeds), [&](const Values& all) {
                           return Backwards(body, all);
                         }).body;
  const GraphPtr step = Extract(*whole, whole->results, {}, whole->parameters);

  // Only the state that changes, and that the gradient reads, is kept.
  std::vector<int> kept;
  Values histories;
  for (int i = 0; i < n; ++i) {
    if (body.results[i] == body.parameters[i] || step->parameters[i].node()->uses().empty())
      continue;
    Require(op[i].shape().is_static(), "its gradient needs static shapes, but an input is ",
            op[i].type());
    kept.push_back(i);
    histories.push_back(Zeros(op[i].dtype(), Joined({limit}, op[i].dims())));
  }
  const auto front = [n](const Values& s) { return Values(s.begin(), s.begin() + n); };
  const Values forward = Loop(
      Both(Both(op.inputs, histories), {Scalar(0, DType::kInt32)}), limit,
      [&](const Values& s) { return Builder::Current().Inline(cond, front(s)); },
      [&](const Values& s) {
        Values next = Builder::Current().Inline(body, front(s));
        for (size_t k = 0; k < kept.size(); ++k)
          next.push_back(FillRow(s[n + k], s.back(), s[kept[k]]));
        return Both(next, {s.back() + 1});
      });
  const Values start = Both(Both(seeds, op.inputs), {forward.begin() + n, forward.end()});
  return front(Loop(
      start, limit, [](const Values& s) { return Values{s.back() > 0}; },
      [&](const Values& s) {
        const Value i = s.back() - 1;
        Values state(s.begin() + n, s.begin() + 2L * n);
        for (size_t k = 0; k < kept.size(); ++k) state[kept[k]] = Gather(s[2L * n + k], i);
        return Both(Both(Builder::Current().Inline(*step, Both(state, front(s))),
                         {s.begin() + n, s.end() - 1}),
                    {i});
      }));
}

}  // namespace tracefuse
