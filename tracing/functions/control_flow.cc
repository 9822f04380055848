// Cond, While and Scan.
#include <algorithm>

#include "graph/autodiff/autodiff.h"
#include "graph/autodiff/carried_gradient.h"
#include "graph/ops/rules.h"
#include "graph/ops/seeding.h"
#include "tracing/eager/handles.h"
#include "tracing/functions/function.h"
#include "tracing/functions/traced_parts.h"

namespace tracefuse {
namespace {

using internal::Both;
using internal::Failures;
using internal::Some;
using internal::TracedParts;

// The value of a predicate, if C++ can branch on it. A fault fails the context.
std::optional<bool> Decide(const Value& predicate) {
  Builder& builder = Builder::Current();
  builder.Propagate(internal::FirstFailure({predicate}));
  const Shape& shape = predicate.shape();
  if (predicate.dtype() != DType::kBool || (shape.is_static() && ElementCount(shape.dims()) != 1))
    Fail("a condition must be one bool, but is ", predicate.type());
  if (!builder.status().ok() || internal::CurrentEagerContext() == nullptr) return std::nullopt;
  // This process's replicas may agree where those of another do not.
  const auto* parallel = internal::ReplicatedHandle::Of(predicate);
  if (parallel != nullptr &&
      std::ssize(parallel->components()) < Context::Current()->replicas().count)
    return std::nullopt;
  const absl::StatusOr<Tensor> truth = Read(predicate);
  if (truth.ok()) return truth->IntAt(0) != 0;
  if (parallel == nullptr) builder.Propagate(truth.status());
  return std::nullopt;
}

// TensorFlow takes any other tensor as true unless it is empty.
Value AsScalar(const Value& predicate) {
  return predicate.shape() == Shape::Scalar() ? predicate : Reshape(predicate, Dims{});
}

Value First(const Values& values) { return values.empty() ? Value() : values[0]; }

template <typename T>
size_t PositionOf(const std::vector<T>& list, const T& element) {
  return std::ranges::find(list, element) - list.begin();
}

// Makes the random ops that it adds stateless, each with a seed derived from one of two: the first
// row of `seeds` for ops without a seed of their own, and the second for the others.
class SeedingBuilder : public Builder {
 public:
  // Builders with the same seeds and different streams draw different numbers.
  void Seed(Value seeds, int64_t stream) {
    seeds_ = std::move(seeds);
    offset_ = stream << 32;
  }

  Values Emit(NodeSpec spec) override {
    if (IsRandom(spec)) {
      const Value seed = HasSeed(spec) ? Index(seeds_, {1}) + OwnSeed(spec)
                                       : Index(seeds_, {0}) + Dims{offset_++, 0};
      spec = Seeded(std::move(spec), seed);
    }
    return Builder::Emit(std::move(spec));
  }

 private:
  Value seeds_;
  int64_t offset_ = 0;
};

// Functions of the same arguments, traced for one node. That node's operands are the arguments,
// the variables that any function writes, the other variables, and all that they capture.
//
// A gradient runs the functions again, and must see the same random numbers. So if they draw any,
// seeds are drawn before the node, as its last operand. A loop moves them on with each iteration.
class Bodies {
 public:
  Bodies(const std::vector<Function>& functions, const Values& arguments) : arguments_(arguments) {
    for (const Function& function : functions) {
      traced_.push_back(function.Trace(internal::TypesOf(arguments)));
      Builder::Current().Propagate(traced_.back()->status());
      for (const int position : traced_.back()->parts().written)
        AddOnce(variables_, traced_.back()->variables()[position]);
    }
    written_ = variables_.size();
    bool draws[2] = {};  // Whether there are ops without a seed of their own, and ops with one.
    for (const TracedFunctionPtr& traced : traced_) {
      for (const Variable& variable : traced->variables()) AddOnce(variables_, variable);
      for (const Value& capture : traced->parts().captures) AddOnce(captures_, capture);
      for (const Node* node : traced->graph().nodes()) {
        if (IsRandom(node->spec())) draws[HasSeed(node->spec()) ? 1 : 0] = is_seeded_ = true;
      }
    }
    const auto seed = [&](int64_t row) {
      if (!draws[row]) return Zeros(DType::kInt64, {2});
      return Call("RandomUniformInt", {Dims{2}, Scalar(0, DType::kInt64), kSeeds}, {{"seed", row}});
    };
    if (is_seeded_) captures_.push_back(Stack({seed(0), seed(1)}));
  }

  const TracedParts& operator[](size_t index) const { return traced_[index]->parts(); }

  Values Operands() const {
    Values operands = arguments_;
    for (const Variable& variable : variables_) operands.push_back(variable.Get());
    return Both(operands, captures_);
  }

  // What a graph gives after its function's own outputs.
  enum class Tail { kNothing, kWritten, kEverything };

  // The function at `index`, as a graph that takes all the operands.
  FunctionAttr Widen(size_t index, const char* name, Tail tail) const {
    const TracedParts& function = (*this)[index];
    std::vector<Type> types = internal::TypesOf(arguments_);
    for (const Variable& variable : variables_) types.push_back(variable.type());
    for (const Value& capture : captures_) types.push_back({capture.dtype(), capture.shape()});
    absl::StatusOr<GraphPtr> graph;
    {
      SeedingBuilder builder;
      Values all;
      for (const Type& type : types) all.push_back(builder.Parameter(type));
      Values own = Some(all, 0, arguments_.size());
      Values rest = Some(all, arguments_.size(), all.size());
      for (const Variable& variable : function.variables)
        own.push_back(rest[PositionOf(variables_, variable)]);
      for (const Value& capture : function.captures)
        own.push_back(rest[variables_.size() + PositionOf(captures_, capture)]);
      if (is_seeded_) builder.Seed(all.back(), static_cast<int64_t>(index));
      Values results = builder.Inline(*function.graph, own);
      if (is_seeded_ && tail == Tail::kEverything) rest.back() = rest.back() + Dims{0, 1};
      const size_t count = function.output_names.size();
      for (size_t i = 0; i < function.written.size(); ++i)
        rest[PositionOf(variables_, function.variables[function.written[i]])] = results[count + i];
      results.resize(count);
      if (tail != Tail::kEverything) rest.resize(tail == Tail::kWritten ? written_ : 0);
      graph = builder.Finish(Both(results, rest));
    }
    Builder::Current().Propagate(graph.status());
    return {name, graph.value_or(nullptr)};
  }

  // Assigns the variables from the node's results, and gives the `count` before those.
  Values TakeOutputs(Values results, size_t count) const {
    absl::Status status = Builder::Current().status();
    status.Update(internal::FirstFailure(results));
    for (size_t i = 0; i < written_ && status.ok(); ++i)
      status = variables_[i].Assign(results[count + i]);
    if (!status.ok()) return Failures(count, status);
    results.resize(count);
    return results;
  }

 private:
  // Leaves room for what is added to a seed.
  static constexpr int64_t kSeeds = int64_t{1} << 62;

  template <typename T>
  static void AddOnce(std::vector<T>& list, const T& element) {
    if (PositionOf(list, element) == list.size()) list.push_back(element);
  }

  Values arguments_;
  std::vector<TracedFunctionPtr> traced_;
  std::vector<Variable> variables_;
  size_t written_ = 0;
  Values captures_;
  bool is_seeded_ = false;
};

Values TracedWhile(const Function& condition, const Function& body, const Values& state,
                   AttrMap attrs) {
  const auto test = [&](const Values& now) {
    const Value holds = First(condition.Call(now));
    Decide(holds);
    return AsScalar(holds);
  };
  const Bodies bodies({test, body}, state);
  if (!bodies[0].written.empty()) Fail("a loop's condition cannot assign a variable");
  if (bodies[1].output_names.size() != state.size())
    Fail("a loop's body takes ", state.size(), " values, but gives ",
         bodies[1].output_names.size());
  if (!Builder::Current().status().ok()) return Failures(state.size());
  attrs.Set("cond", bodies.Widen(0, "condition", Bodies::Tail::kNothing));
  attrs.Set("body", bodies.Widen(1, "body", Bodies::Tail::kEverything));
  return bodies.TakeOutputs(ApplyMulti("While", bodies.Operands(), std::move(attrs)), state.size());
}

// The state ends in a count of iterations, which is not returned. `limit` may be unknown.
Values CountedWhile(const Function& condition, const Function& body, const Values& state,
                    int64_t limit) {
  const auto advance = [&](const Values& counted) {
    return Both(body.Call(counted), {counted.back() + 1});
  };
  const Value zero = Scalar(0, limit > INT32_MAX ? DType::kInt64 : DType::kInt32);
  AttrMap attrs;
  if (limit != kUnknownDim) attrs.Set(kMaxIterationsAttr, limit);
  Values last = TracedWhile(condition, advance, Both(state, {zero}), std::move(attrs));
  if (internal::FirstFailure(last).ok() || !state.empty()) last.pop_back();
  return last;
}

Values EagerScan(const Function& body, Values carries, const Values& xs, int64_t length) {
  // One op for all rows, whose gradient is one op too.
  std::vector<Values> rows;
  for (const Value& x : xs) rows.push_back(ApplyMulti("Unpack", {x}, {{"num", length}}));
  const size_t count = carries.size();
  std::vector<Values> stacks;
  for (int64_t i = 0; i < length; ++i) {
    for (const Values& of_x : rows) carries.push_back(of_x[std::min<size_t>(i, of_x.size() - 1)]);
    carries = body.Call(carries);
    absl::Status status = internal::FirstFailure(carries);
    if (carries.size() < count)
      status.Update(InvalidArgument("Scan: the body must give every carry"));
    if (!status.ok()) return Failures(std::max(carries.size(), count + 1), status);
    stacks.resize(carries.size() - count);
    for (size_t j = 0; j < stacks.size(); ++j) stacks[j].push_back(carries[count + j]);
    carries.resize(count);
  }
  for (const Values& stack : stacks) carries.push_back(Stack(stack));
  return carries;
}

Values TracedScan(const Function& body, const Values& carries, const Values& xs, int64_t length) {
  std::vector<Type> types = internal::TypesOf(carries);
  for (const Value& x : xs) types.push_back({x.dtype(), Part(x.dims(), 1)});
  const TracedFunctionPtr step = body.Trace(types);
  const size_t count = carries.size();
  const size_t total = step->output_names().size();
  Builder::Current().Propagate(step->status());
  if (total < count) Fail("Scan: the body must give every carry");
  const Value rows = length == kUnknownDim ? Index(ShapeOf(xs[0]), {0}) : Value();
  for (size_t i = 1; rows && i < xs.size(); ++i)
    AssertThat(Equal(Index(ShapeOf(xs[i]), {0}), rows),
               "Scan: the first axes have different sizes");
  Values start = carries;
  for (size_t j = count; j < total && step->status().ok(); ++j) {
    const Value& row = step->graph().results[j];
    if (!row.shape().is_static())
      Fail("the shape of each result to stack must be known, but one is ", row.type());
    if (!Builder::Current().status().ok()) break;
    start.push_back(
        rows ? Zeros(row.dtype(), Concat({ExpandDims(rows, 0), Input(row.dims()).As()}, 0))
             : Zeros(row.dtype(), Joined({length}, row.dims())));
  }
  if (!Builder::Current().status().ok()) return Failures(std::max(total, count + 1));
  if (length == 0) return start;

  const auto advance = [&](const Values& state) {
    Values arguments = Some(state, 0, count);
    for (const Value& x : xs) arguments.push_back(Gather(x, state.back()));
    Values next = step->Call(arguments);
    for (size_t j = count; j < total; ++j) next[j] = FillRow(state[j], state.back(), next[j]);
    return next;
  };
  return CountedWhile(
      [&](const Values& state) { return state.back() < (rows ? Input(rows) : length); }, advance,
      start, length);
}

}  // namespace

Values Cond(const Value& predicate, const Function& if_true, const Function& if_false,
            const Values& arguments) {
  if (const std::optional<bool> holds = Decide(predicate))
    return (*holds ? if_true : if_false).Call(arguments);
  // Even after a failure, since only the branches know how many results the caller expects.
  const Bodies branches({if_true, if_false}, arguments);
  const size_t count = branches[0].output_names.size();
  if (count != branches[1].output_names.size())
    Fail("Cond: the branches give ", count, " and ", branches[1].output_names.size(), " results");
  if (!Builder::Current().status().ok())
    return Failures(std::max(count, branches[1].output_names.size()));
  const FunctionAttr then_branch = branches.Widen(0, "then", Bodies::Tail::kWritten);
  const FunctionAttr else_branch = branches.Widen(1, "else", Bodies::Tail::kWritten);
  if (!Builder::Current().status().ok()) return Failures(count);
  std::vector<DType> dtypes;
  for (const Value& result : then_branch.body->results) dtypes.push_back(result.dtype());
  return branches.TakeOutputs(
      ApplyMulti("If", Both({AsScalar(predicate)}, branches.Operands()),
                 {{"then_branch", then_branch}, {"else_branch", else_branch}, {"Tout", dtypes}}),
      count);
}

Values While(const Function& condition, const Function& body, const Values& state,
             std::optional<int64_t> max_iterations) {
  Values now = state;
  int64_t left = std::max<int64_t>(max_iterations.value_or(INT64_MAX), 0);
  // On a parallel device, the rest is traced once the replicas disagree.
  for (; internal::CurrentEagerContext() != nullptr; --left) {
    if (left == 0) return now;
    const std::optional<bool> holds = Decide(First(condition.Call(now)));
    if (!Builder::Current().status().ok()) return Failures(state.size());
    if (!holds) break;
    if (!*holds) return now;
    now = body.Call(now);
    absl::Status status = internal::FirstFailure(now);
    if (now.size() != state.size())
      status.Update(
          InvalidArgument("a loop's body takes ", state.size(), " values, but gives ", now.size()));
    if (!status.ok()) return Failures(state.size(), status);
  }
  if (!max_iterations) return TracedWhile(condition, body, now, {});
  const auto own = [&](const Values& counted) { return Some(counted, 0, state.size()); };
  const auto goes_on = [&](const Values& counted) {
    const Value holds = First(condition.Call(own(counted)));
    Decide(holds);
    return holds & (counted.back() < left);
  };
  return CountedWhile(
      goes_on, [&](const Values& counted) { return body.Call(own(counted)); }, now, left);
}

Values Scan(const Function& body, const Values& carries, const Values& xs,
            std::optional<int64_t> length) {
  const int64_t rows = length.value_or(xs.empty() ? kUnknownDim : xs[0].dim(0));
  absl::Status status = internal::FirstFailure(Both(carries, xs));
  const auto differs = [&](const Value& x) { return x.rank() < 1 || x.dim(0) != rows; };
  if ((rows < 0 && (length || xs.empty())) || std::ranges::any_of(xs, differs))
    status.Update(InvalidArgument("Scan needs a length, or first axes of one size"));
  if (!status.ok()) return Failures(carries.size() + 1, status);
  return rows > 0 && internal::CurrentEagerContext() != nullptr
             ? EagerScan(body, carries, xs, rows)
             : TracedScan(body, carries, xs, rows);
}

}  // namespace tracefuse
