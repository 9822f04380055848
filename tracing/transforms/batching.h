// Batching: applying a graph made for one row to many rows at once. Internal to Vmap.
#pragma once

#include <optional>
#include <vector>

#include "graph/ir/builder.h"

namespace tracefuse::internal {

// What one value of the graph has become: either one row for each member of the batch, along a new
// first axis, or one value for them all.
struct Mapped {
  Value value;
  bool is_batched = false;
};
using MappedValues = std::vector<Mapped>;

// `x` with a first axis of this size, whether or not it has one.
Value AllRows(const Mapped& x, int64_t size);

// Adds batched ops to the current builder, and gives the graph's results. It may fail the builder.
MappedValues Batch(const Graph& graph, const MappedValues& arguments, int64_t size);

// One node to batch, as a rule sees it. The shapes of its inputs and outputs are static.
struct BatchedOp {
  const Node& node;  // For one row.
  const MappedValues& inputs;
  int64_t size;

  const Value& operator[](size_t index) const { return inputs[index].value; }
  bool is_batched(size_t index) const { return inputs[index].is_batched; }
  Value rows(size_t index) const { return AllRows(inputs[index], size); }
  // The elements of an input that is the same for all rows, if they are known.
  std::optional<Dims> ints(size_t index) const;
  // The dims of a batched output.
  Dims dims(int output = 0) const;
  // Every input as it is.
  Values values() const;
};

// Gives every output batched, or nothing if the rule does not cover the case.
using BatchingRule = std::function<std::optional<Values>(const BatchedOp&)>;

// Null for an op that has to run in a loop over the rows.
const BatchingRule* FindBatchingRule(const Node& node);

}  // namespace tracefuse::internal
