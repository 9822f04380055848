#include "graph/io/foreign/control_flow.h"

#include <algorithm>

#include "graph/io/foreign/formulas.h"
#include "graph/io/foreign/import_builder.h"
#include "graph/ir/list_type.h"

namespace tracefuse {
namespace {

using enum DType;

// A graph, and the enclosing values that its last parameters stand for.
struct Function {
  GraphPtr graph;
  Values captures;
};

Function Build(absl::FunctionRef<Values(Builder&)> body) {
  Function function;
  absl::StatusOr<GraphPtr> graph;
  {
    ImportBuilder inner;
    Values results;
    inner.Guard([&] { results = body(inner); });
    graph = inner.Finish(results);
    function.captures = inner.captures();
  }
  function.graph = OrLeave(std::move(graph));
  return function;
}

// The `element_shape` input of a list op.
Value Stated(const Shape& shape) {
  return shape.has_rank() ? Input(shape.dims()).As() : Input(-1).As();
}

bool AlwaysHolds(const Value& condition) {
  const Tensor* known = condition.constant();
  return !condition || (known != nullptr && known->size() == 1 && known->IntAt(0) != 0);
}

Value WithItem(const Value& list, const Value& position, const Value& item) {
  return Call("TensorListSetItem", {list, Cast(position, kInt32), item});
}

// Whether the trip only appends one item to a list that starts empty.
bool Collects(const Value& first, const Value& parameter, const Value& next) {
  return IsList(first.type()) && ListType::Of(first.type()).length == 0 &&
         next.node()->op() == "TensorListPushBack" && next.node()->input(0) == parameter &&
         parameter.node()->uses().size() == 1 && next.node()->uses().empty();
}

// The operands of a While are the trip's number, the count, whether to go on, the state, the lists
// of rows, and what the body captures.
class Loop {
 public:
  using Body = absl::FunctionRef<Trip(const Value&, const Values&)>;

  Loop(const Value& count, const Value& starts, const Values& state)
      : count_(count), starts_(starts), state_(state) {
    for (const Value& first : state) types_.push_back(JoinTypes(first.type(), first.type()));
  }

  Values Run(Body body) {
    Function trip;
    do {
      trip = Build([&](Builder& inner) { return BuildTrip(inner, body); });
    } while (!has_settled_);

    const Value limit = count_ ? AsSize(count_) : AsSize(INT64_MAX);
    const Value starts = starts_ ? AsScalar(starts_) : Scalar(1, kBool);
    Values operands = {AsSize(0), limit, starts};
    const auto new_list = [&](DType dtype) {
      if (!is_counted_) return EmptyList(dtype);
      const Value trips =
          Clip(AlwaysHolds(starts) ? limit : Select(starts, limit, 0), 0, INT32_MAX);
      return Call("TensorListReserve", {-1, Cast(trips, kInt32)}, {{"element_dtype", dtype}});
    };
    for (size_t i = 0; i < state_.size(); ++i)
      operands.push_back(collects_[i] ? new_list(ListType::Of(types_[i]).dtype) : state_[i]);
    for (const DType dtype : row_dtypes_) operands.push_back(new_list(dtype));
    const size_t end = operands.size();
    operands.insert(operands.end(), trip.captures.begin(), trip.captures.end());

    const Function test = Build([&](Builder& inner) {
      Values all;
      for (const Value& each : trip.graph->parameters) all.push_back(inner.Parameter(each.type()));
      return Values{(all[0] < all[1]) & all[2]};
    });
    const Values last = ApplyMulti(
        "While", operands,
        {{"cond", FunctionAttr{"cond", test.graph}}, {"body", FunctionAttr{"body", trip.graph}}});
    return {last.begin() + 3, last.begin() + end};
  }

 private:
  Values BuildTrip(Builder& inner, Body body) {
    const Value i = inner.Parameter({kInt64, Shape::Scalar()}, "trip");
    const Value limit = inner.Parameter({kInt64, Shape::Scalar()}, "count");
    const Value goes_on = inner.Parameter({kBool, Shape::Scalar()}, "goes_on");
    Values state;
    for (const Type& type : types_) state.push_back(inner.Parameter(type));
    const Trip trip = body(i, state);
    Require(trip.state.size() == state.size(), "its body takes ", state.size(),
            " values of state, but gives ", trip.state.size());
    is_counted_ = count_ && AlwaysHolds(trip.goes_on);
    Values results = {i + 1, limit, AlwaysHolds(trip.goes_on) ? goes_on : AsScalar(trip.goes_on)};

    // A list whose length is known before the loop can be one buffer.
    has_settled_ = true;
    collects_.clear();
    for (size_t k = 0; k < state.size(); ++k) {
      const Value next = inner.Capture(trip.state[k]);
      Require(next.dtype() == types_[k].dtype, "state ", k, " starts as ", types_[k],
              ", but becomes ", next.type());
      collects_.push_back(is_counted_ && Collects(state_[k], state[k], next) &&
                          std::ranges::count(trip.state, state[k]) == 0);
      results.push_back(collects_[k] ? WithItem(state[k], i, next.node()->input(1)) : next);
      const Type joined = JoinTypes(types_[k], next.type());
      has_settled_ = has_settled_ && SameType(joined, types_[k]);
      types_[k] = joined;
    }
    row_dtypes_.clear();
    for (const Value& row : trip.rows) {
      const Value list = inner.Parameter(ListType{row_dtypes_.emplace_back(row.dtype())}.ToType());
      results.push_back(is_counted_ ? WithItem(list, i, row) : Appended(list, row));
    }
    for (Value& result : results) result = inner.Capture(result);
    const Values& parameters = inner.graph().parameters;
    results.insert(results.end(), parameters.begin() + results.size(), parameters.end());
    return results;
  }

  const Value& count_;
  const Value& starts_;
  const Values& state_;
  std::vector<Type> types_;  // Of the state, in every trip so far.
  // What the latest BuildTrip() found:
  bool has_settled_ = false;
  bool is_counted_ = false;
  std::vector<bool> collects_;
  std::vector<DType> row_dtypes_;
};

}  // namespace

Values Branch(const Value& condition, absl::FunctionRef<Values()> if_true,
              absl::FunctionRef<Values()> if_false) {
  const Value test = AsScalar(condition);
  if (test.constant() != nullptr) return AlwaysHolds(test) ? if_true() : if_false();
  // Both branches must take what either reads, in one order.
  const auto capture = [](Builder& inner, Values values) {
    for (Value& value : values) value = inner.Capture(value);
    return values;
  };
  const Function first = Build([&](Builder&) { return if_true(); });
  const Function second = Build([&](Builder& inner) {
    capture(inner, first.captures);
    return if_false();
  });
  const Function widened = Build([&](Builder& inner) {
    capture(inner, second.captures);
    return inner.Inline(*first.graph, capture(inner, first.captures));
  });
  std::vector<DType> dtypes;
  for (const Value& result : first.graph->results) dtypes.push_back(result.dtype());
  Values inputs = second.captures;
  inputs.insert(inputs.begin(), test);
  return ApplyMulti("If", inputs,
                    {{"then_branch", FunctionAttr{"then", widened.graph}},
                     {"else_branch", FunctionAttr{"else", second.graph}},
                     {"Tout", dtypes}});
}

Values Repeat(const Value& count, const Value& starts, const Values& state,
              absl::FunctionRef<Trip(const Value& i, const Values& state)> body) {
  if (!count || KnownInt(count) != 1 || !AlwaysHolds(starts))
    return Loop(count, starts, state).Run(body);
  Trip only = body(AsSize(0), state);
  Require(only.state.size() == state.size(), "its body gives too few results");
  for (const Value& row : only.rows) only.state.push_back(Appended(EmptyList(row.dtype()), row));
  return only.state;
}

Value EmptyList(DType dtype) {
  return Call("EmptyTensorList", {-1, -1}, {{"element_dtype", dtype}});
}

Value Appended(const Value& list, const Value& item) {
  return Call("TensorListPushBack", {list, item});
}

Value ListLength(const Value& list) { return Cast(Call("TensorListLength", {list}), kInt64); }

Value ListItem(const Value& list, const Value& position) {
  return Call("TensorListGetItem", {list, Cast(position, kInt32), -1},
              {{"element_dtype", ListType::Of(list.type()).dtype}});
}

Value Stacked(const Value& list) {
  const ListType type = ListType::Of(list.type());
  if (type.length == 1 && list.node()->op() == "TensorListPushBack")
    return ExpandDims(list.node()->input(1), 0);
  return Call("TensorListStack", {list, Stated(type.element_shape())},
              {{"element_dtype", type.dtype}});
}

}  // namespace tracefuse
