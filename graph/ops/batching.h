// Batching rules: how an op that was written for one row is applied to many at once. Most ops
// follow one of the patterns here.
//
// A pattern also knows when a node is in the form that it would make, which proves that the node
// treats each row of an unknown first dim alone.
#pragma once

#include <optional>
#include <vector>

#include "graph/ir/builder.h"
#include "graph/ir/op_def.h"

namespace tracefuse {

// What one value of a graph has become: either one row for each member of the batch, along a new
// first axis, or one value for them all.
struct Mapped {
  Value value;
  bool is_batched = false;
};
using MappedValues = std::vector<Mapped>;

// The number of rows, which may be known only when the graph is specialised.
struct BatchSize {
  // That of the first axis of `batch`.
  explicit BatchSize(const Value& batch);

  // As a scalar, times `factor`.
  Value Count(DType dtype, int64_t factor = 1) const;
  // As a shape, in which these dims follow.
  Value Before(const Dims& row, DType dtype = DType::kInt32, int64_t factor = 1) const;

  int64_t dim;    // It may be kUnknownDim, which as the dim of a Reshape does no harm.
  Value unknown;  // If it is: an int32 scalar.
};

// `x` with a first axis of this size, whether or not it has one.
Value AllRows(const Mapped& x, const BatchSize& size);

using InputPositions = std::vector<size_t>;

// One node to batch, as a rule sees it. The shapes of its inputs and outputs are static.
struct BatchedOp {
  const Node& node;  // For one row.
  const MappedValues& inputs;
  const BatchSize& size;
  // Batches a whole graph.
  MappedValues (*batch)(const Graph&, const MappedValues& arguments, const BatchSize& size);

  const Value& operator[](size_t index) const { return inputs[index].value; }
  bool is_batched(size_t index) const { return inputs[index].is_batched; }
  Value rows(size_t index) const { return AllRows(inputs[index], size); }
  // The elements of an input that is the same for all rows, if they are known.
  std::optional<Dims> ints(size_t index) const;
  // The dims of a batched output.
  Dims dims(int output = 0) const;
  // Those of the first, to stand in for an input that holds them.
  Value ShapeFor(size_t input) const;
  // Every input as it is.
  Values values() const;
  // The inputs with these batched. Nothing if another one is.
  std::optional<Values> WithRows(const InputPositions& data) const;
  // An input that broadcasts against a batch of rows of this rank as it did against one.
  Value Aligned(size_t input, int rank) const;
  // Integers to stand in for an input, in its dtype.
  Value InsteadOf(size_t input, const Dims& numbers, std::optional<Dims> dims = {}) const;
  // Each row's number, as a tensor of `dims` with the dtype of `indices`.
  Value RowNumbers(const Value& indices, const Dims& dims) const;
  // The node's op on other inputs.
  Values Again(Values other, const AttrMap& changes = {}) const;
};

namespace batching {

using Rows = const BatchedOp&;
using Result = std::optional<Values>;

// In these, `data` names the inputs that take the rows, and none stands for all. The input at
// `shape` holds the shape of the result.

// The op works on the last `rank` axes, and takes any before them as a batch already.
BatchingRule Leading(int rank, InputPositions data = {});
// The op has one batch axis in these inputs and its outputs, which the rows' axis joins.
BatchingRule Folded(InputPositions data, std::optional<size_t> shape = {});
// The input at `position`, which may count from the end, names axes of the others.
BatchingRule AlongAxes(int position, InputPositions data = {});
// The attr `axis` does.
BatchingRule AlongAttr(InputPositions data = {});
// The input at `position` has one entry for each axis of the first, and the batch's gets `entry`.
BatchingRule PerAxis(size_t position, Dims entry);
// The input at `position` holds index vectors, to which the row's number is put first.
BatchingRule Indexed(size_t position, InputPositions data, std::optional<size_t> shape = {});
// For an op without checks whose decomposition has rules.
BatchingRule Decomposed(std::function<bool(const Node&)> is_batched = nullptr);

// Whether just these inputs have an unknown first dim, and no other.
bool RowsAre(const Node& node, const InputPositions& data);

inline bool IsIndexType(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

}  // namespace batching

// The op's own rule, or that of elementwise ops.
const BatchingRule& BatchingRuleOf(const OpDef& def);

// Whether the node's inputs are static or have an unknown first dim only, and row i of each result
// depends on nothing but row i of the latter. Its static inputs must be constants.
bool IsRowwise(const Node& node);

}  // namespace tracefuse
