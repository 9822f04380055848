// Branches and loops of public ops, from C++ functions that may read any enclosing value.
#pragma once

#include "absl/functional/function_ref.h"
#include "graph/ir/graph.h"

namespace tracefuse {

// A condition that is a constant leaves only its branch.
Values Branch(const Value& condition, absl::FunctionRef<Values()> if_true,
              absl::FunctionRef<Values()> if_false);

// What one trip round a loop gives.
struct Trip {
  Values state;
  Values rows;    // Each is added to a list.
  Value goes_on;  // A bool. If it is absent, only the count ends the loop.
};

// Makes at most `count` trips, and none unless `starts` holds; either may be absent. `body` gets
// the trip's number, an int64, and is called again if the state's shapes turn out to change.
// Returns the last state, and then a tensor list for each of the rows.
Values Repeat(const Value& count, const Value& starts, const Values& state,
              absl::FunctionRef<Trip(const Value& i, const Values& state)> body);

Value EmptyList(DType dtype);
Value Appended(const Value& list, const Value& item);
Value ListLength(const Value& list);
Value ListItem(const Value& list, const Value& position);
// The items along a new first axis.
Value Stacked(const Value& list);

}  // namespace tracefuse
