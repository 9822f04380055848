// The moves that several families of rules share. They take dims that are not known, and add no
// node where they would change nothing.
#pragma once

#include "graph/io/stablehlo/integers.h"
#include "graph/ops/shape_rules.h"
#include "graph/ops/structured.h"

namespace tracefuse::stablehlo {

bool Has(DimsView axes, int64_t axis);
int PositionOf(DimsView axes, int64_t axis);
// The axes below `rank` that are not among these, ascending.
Dims OtherAxes(DimsView axes, int rank);
Dims Inverse(DimsView permutation);
// `what` is a plural.
void RequireCount(size_t count, size_t wanted, const char* what);

Value Transposed(const Value& x, const Dims& permutation);
Value Reshaped(const Value& x, const Integers& dims);
Value Squeezed(const Value& x, const Dims& axes);

// `x` with its axes at these places among `rank`, ready to broadcast. Leading axes are left out.
Value Placed(const Value& x, const Dims& axes, int rank);
Value Broadcasted(const Value& x, const Integers& dims);
// What `x` is a broadcast of, or else itself.
Value Unbroadcasted(const Value& x);
// Applies an elementwise function to the operands' sources, so that a bias or a scale stays as
// small as it is in a TensorFlow graph, where later passes look for it.
Value Elementwise(const Values& operands, absl::FunctionRef<Value(const Values&)> function);
// The number that `x` repeats, if it is a real constant or a broadcast one.
std::optional<double> Uniform(const Value& x);

Value Sliced(const Value& x, const Integers& starts, const Integers& sizes);
// `count` elements along one axis.
Value Sliced(const Value& x, int axis, const Integer& start, const Integer& count,
             const Integer& stride = 1);
// A slice whose starts may be data. They must be in range.
Value Window(const Value& x, Integers starts, const Integers& sizes);
// Negative amounts at the edges crop. `interior` may be empty.
Value Padded(const Value& x, const Value& fill, Integers low, Integers high,
             const Integers& interior = {});

// Signed integers in IEEE's total order of the floats, and the floats again from those.
Value TotalOrder(const Value& x);
Value FromTotalOrder(const Value& keys, DType dtype);
Value Bitcast(const Value& x, DType dtype);
DType IntegerDType(int bytes, bool is_signed);

}  // namespace tracefuse::stablehlo
