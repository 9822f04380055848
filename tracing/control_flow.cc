// Cond, While, Scan and Vmap.
#include <algorithm>

#include "graph/ops/shape_rules.h"
#include "tracing/function.h"

namespace tracefuse {
namespace {

bool IsEager() { return Context::Current() != nullptr && Context::Current()->is_eager(); }

Values Failures(size_t count) {
  const Values failed(std::max<size_t>(count, 1));
  return Context::Current() != nullptr ? Context::Current()->Settle(failed) : failed;
}

Values Both(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Reads an eager predicate. A fault fails the context.
bool Holds(const Value& predicate) {
  const absl::StatusOr<Tensor> truth = Read(predicate);
  Builder::Current().Propagate(truth.status());
  if (truth.ok() && (truth->dtype() != DType::kBool || truth->size() != 1))
    Fail("a condition must be one bool, but is ", predicate.type());
  return Builder::Current().status().ok() && truth->IntAt(0) != 0;
}

// Traces functions of the same arguments into graphs that all take `operands`: those arguments,
// and then whatever any of them captures. The last graph also gives the captures, if `passes_on`.
std::vector<FunctionAttr> TraceAll(const std::vector<Function>& functions, Values& operands,
                                   bool passes_on) {
  Builder& outer = Builder::Current();
  const size_t count = operands.size();
  const auto trace = [&](size_t arity, absl::FunctionRef<Values(const Values&)> body) {
    TracingContext context;
    Values parameters;
    for (size_t i = 0; i < arity; ++i)
      parameters.push_back(context.Argument({operands[i].dtype(), operands[i].shape()}));
    const absl::StatusOr<GraphPtr> graph = context.Finish(body(parameters));
    outer.Propagate(graph.status());
    return std::pair(graph.value_or(nullptr), context.captures());
  };
  std::vector<std::pair<GraphPtr, Values>> traced;
  for (const Function& function : functions) {
    traced.push_back(
        trace(count, [&](const Values& parameters) { return function.Call(parameters); }));
    for (const Value& capture : traced.back().second) {
      if (std::find(operands.begin() + static_cast<int>(count), operands.end(), capture) ==
          operands.end())
        operands.push_back(capture);
    }
  }
  std::vector<FunctionAttr> graphs;
  for (const auto& [graph, captures] : traced) {
    if (!outer.status().ok()) return {};
    const auto call = [&](const Values& all) {
      const auto shared = all.begin() + static_cast<int>(count);
      Values arguments(all.begin(), shared);
      const auto first = operands.begin() + static_cast<int>(count);
      for (const Value& capture : captures)
        arguments.push_back(shared[std::find(first, operands.end(), capture) - first]);
      const Values results = Builder::Current().Inline(*graph, arguments);
      return passes_on && graph == traced.back().first ? Both(results, {shared, all.end()})
                                                       : results;
    };
    graphs.push_back({"traced", trace(operands.size(), call).first});
  }
  return outer.status().ok() ? graphs : std::vector<FunctionAttr>();
}

Values TracedWhile(const Function& condition, const Function& body, const Values& state,
                   AttrMap attrs) {
  Values operands = state;
  const std::vector<FunctionAttr> graphs = TraceAll({condition, body}, operands, true);
  if (graphs.empty()) return Failures(state.size());
  attrs.Set("cond", graphs[0]);
  attrs.Set("body", graphs[1]);
  Values last = ApplyMulti("While", operands, std::move(attrs));
  last.resize(state.size());
  return last;
}

}  // namespace

Values Cond(const Value& predicate, const Function& if_true, const Function& if_false,
            const Values& arguments) {
  if (IsEager()) {
    const bool holds = Holds(predicate);
    return Builder::Current().status().ok() ? (holds ? if_true : if_false).Call(arguments)
                                            : Failures(1);
  }
  Values operands = arguments;
  const std::vector<FunctionAttr> graphs = TraceAll({if_true, if_false}, operands, false);
  if (graphs.empty()) return Failures(1);
  std::vector<DType> dtypes;
  for (const Value& result : graphs[0].body->results) dtypes.push_back(result.dtype());
  return ApplyMulti("If", Both({predicate}, operands),
                    {{"then_branch", graphs[0]}, {"else_branch", graphs[1]}, {"Tout", dtypes}});
}

Values While(const Function& condition, const Function& body, const Values& state,
             std::optional<int64_t> max_iterations) {
  if (IsEager()) {
    Values now = state;
    for (int64_t i = 0; i < max_iterations.value_or(INT64_MAX); ++i) {
      const Values test = condition.Call(now);
      if (!Holds(test.empty() ? Value() : test[0])) break;
      now = body.Call(now);
    }
    return Context::Current()->Settle(now);
  }
  if (!max_iterations) return TracedWhile(condition, body, state, {});
  const auto own = [](const Values& counted) { return Values(counted.begin(), counted.end() - 1); };
  const auto goes_on = [&](const Values& s) {
    const Values test = condition.Call(own(s));
    return (test.empty() ? Value() : test[0]) & (s.back() < *max_iterations);
  };
  const auto step = [&](const Values& s) { return Both(body.Call(own(s)), {s.back() + 1}); };
  return own(TracedWhile(goes_on, step, Both(state, {Scalar(0, DType::kInt32)}),
                         {{kMaxIterationsAttr, *max_iterations}}));
}

Values Scan(const Function& body, const Values& carries, const Values& xs) {
  const int64_t length = xs.empty() ? kUnknownDim : xs[0].dim(0);
  if (length < 1 || std::ranges::any_of(xs, [&](const Value& x) { return x.dim(0) != length; })) {
    for (const Value& x : xs) {
      if (x.dtype() == DType::kInvalid) Builder::Current().Propagate(Read(x).status());
    }
    Fail("the values to map over need first axes of one known size, other than 0");
    return Failures(carries.size() + 1);
  }
  const int count = static_cast<int>(carries.size());
  const auto step = [&](const Values& state, const Input& i) {
    Values arguments(state.begin(), state.begin() + count);
    for (const Value& x : xs) arguments.push_back(Gather(x, i));
    Values results = body.Call(arguments);
    if (results.size() < count) results.resize(count, Fail("the body must give every carry"));
    return results;
  };
  if (IsEager()) {
    Values state = carries;
    std::vector<Values> rows;
    for (int64_t i = 0; i < length; ++i) {
      state = step(state, i);
      rows.resize(state.size());
      for (size_t j = count; j < state.size(); ++j) rows[j].push_back(state[j]);
    }
    for (size_t j = count; j < state.size(); ++j) state[j] = Stack(rows[j]);
    return state;
  }

  // A first trace, which is thrown away, tells the results' types.
  Values start = carries;
  const std::vector<FunctionAttr> trial =
      TraceAll({[&](const Values& state) { return step(state, 0); }}, start, false);
  if (trial.empty()) return Failures(carries.size() + 1);
  start.resize(count);
  for (size_t j = count; j < trial[0].body->results.size(); ++j) {
    const Value& row = trial[0].body->results[j];
    start.push_back(row.shape().is_static()
                        ? Zeros(row.dtype(), Joined({length}, row.dims()))
                        : Fail("the shape of each result must be known, but one is ", row.type()));
  }
  const auto advance = [&](const Values& state) {
    Values next = step(state, state.back());
    for (size_t j = count; j < next.size(); ++j)
      next[j] = Call("TensorScatterUpdate",
                     {state[j], Reshape(state.back(), {1, 1}), ExpandDims(next[j], 0)});
    return Both(next, {state.back() + 1});
  };
  Values last =
      TracedWhile([&](const Values& state) { return state.back() < length; }, advance,
                  Both(start, {Scalar(0, DType::kInt32)}), {{kMaxIterationsAttr, length}});
  last.pop_back();
  return last;
}

Function Vmap(Function function) {
  return [function = std::move(function)](const Values& arguments) {
    return Scan(function, {}, arguments);
  };
}

}  // namespace tracefuse
