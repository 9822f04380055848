// Internal: the primitives, the few ops that the evaluator and every back end implement.
//
// These comments are the contract between the decompositions above and the back ends below. Every
// shape is static, and nothing broadcasts or converts implicitly. No primitive can trap: only
// kCheck reports an error. In a graph a primitive's op is "prim.<name>", such as "prim.add", and
// its attrs are those in braces.
#pragma once

#include <cstdint>

namespace tracefuse {

enum class Primitive : uint8_t {
  kNone,       // Not a primitive.
  kParameter,  // The Placeholder op.
  kConstant,   // The Const op {value}.

  // Elementwise: the operands have the result's shape. Integers wrap. The 16-bit floats are
  // computed in float32 and rounded after each primitive. Complex numbers are only stored, moved,
  // selected, taken apart and put together: their arithmetic is spelt out by the decompositions.
  kNeg,  // Integers and floats.
  kAbs,  // Integers and floats.
  kNot,  // Bool and integers, bit by bit.
  // Floats:
  kFloor,
  kCeil,
  kRound,  // Ties to even.
  kSqrt,
  kRsqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kLogistic,
  kErf,
  kErfc,
  kSin,
  kCos,
  // {dtype}. Between bool, integers and floats. Float to integer truncates and saturates, and NaN
  // gives 0. Integer to integer wraps. To bool is `x != 0`. To a 16-bit float goes through float32.
  kConvert,
  kBitcast,  // {dtype}. Between dtypes of one size, other than bool.
  kReal,
  kImag,
  kComplex,  // (real, imaginary)
  // Integers and floats:
  kAdd,
  kSub,
  kMul,
  kDiv,  // Integers round towards zero; x / 0 is 0, and MIN / -1 is MIN.
  kRem,  // Has the dividend's sign, as C's % and fmod do; for integers, x % 0 is 0.
  kMax,  // NaN if either is. Either zero may stand for max(0, -0).
  kMin,
  // Floats, with the special values of C's functions:
  kPow,
  kAtan2,
  // Bool and integers:
  kAnd,
  kOr,
  kXor,
  // Integers. The count is clamped to [0, bits - 1]. A signed value keeps its sign going right.
  kShiftLeft,
  kShiftRight,
  // Bool, integers and floats, giving bool. Only kNotEqual holds for a NaN.
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kSelect,  // (bool, if true, if false)

  // Movement, for any numeric dtype.
  kIota,       // () {dtype, dims, axis}: each element's index along `axis`, as int32 or int64.
  kBroadcast,  // (x) {dims}: keeps the rank, and stretches dims of size 1.
  kReshape,    // (x) {dims}
  kTranspose,  // (x) {permutation}: result axis i is axis permutation[i] of x.
  kSlice,      // (x) {starts, strides, dims}: x[starts + i * strides]; strides may be negative.
  kPad,        // (x, scalar) {low, high}, none negative.
  kConcat,     // (x...) {axis}
  // (x, int32 or int64 indices) {axis}: the indices' dims take the place of `axis`, which is not
  // empty unless the result is. An index is clamped into range.
  kGather,
  // (x [n, s], int32 or int64 indices [m], updates [m, s]) {combiner}: combines update i into row
  // indices[i], in order of i. An index out of range is skipped.
  kScatter,

  // Accumulation, for integers and floats, in any order. The 16-bit floats accumulate in float32.
  kReduce,  // (x) {combiner, axes}: drops the axes, which ascend. Bool takes kMin and kMax.
  // (x) {combiner, window, strides, dilations, low, high}, each with one entry per axis. The
  // padding, which is not negative, takes no part.
  kReduceWindow,
  kScan,  // (x) {combiner, axis}: inclusive, from the start.
  kDot,   // (a [batch..., m, k], b [batch..., k, n]) gives [batch..., m, n].
  // (x [n, spatial..., c], filter [window..., c / groups, o]) {strides, dilations, low, high,
  // groups, skips_padding}, with one entry per spatial axis, gives [n, spatial..., o]. Padding is
  // not negative. It is zeros, which give NaN with an infinite weight, or else takes no part.
  // Output channel j reads group j / (o / groups).
  kConvolution,
  // (int32 or int64 keys [rows, n]) {count}: int32 [rows, count], the positions of each row's
  // smallest keys, ascending. Equal keys keep their order.
  kArgSort,

  // (bool scalar, int64 scalar) {message}, with no output. Unless the first holds, the call fails
  // with the message, in which the second stands for the first "{}". It is one of its graph's
  // effects, as is a kWhile or kCase whose graphs have any.
  kCheck,
  // (bool scalar, int64 [n]) {format, stream}, with no output. If the first holds, writes the text
  // to file descriptor `stream`. In it "%d" and "%u" stand for the next number, as signed or
  // unsigned. "%f" and "%g" take it as the bits of a float64, and give digits enough for a float32
  // or a float64. "%%" is a percent sign. It is an effect too.
  kPrint,
  // (state..., invariants...) {cond, body} gives the last state. Both graphs take every operand.
  // `cond` gives a bool scalar, and `body` gives the next state.
  kWhile,
  // (int32 scalar, operands...) {branches}. Every branch takes all the operands. An index out of
  // range picks the last.
  kCase,

  // For variable dims (graph/base/size.h).
  // () {dtype, dims, sizes, denominator}: a small tensor, whose elements are those fractions.
  kSizes,
  // (int64 scalar) {size}, with no output: gives that variable its value, which must be in its
  // range. It is an effect, and precedes every node that mentions the variable.
  kSetSize,
  // Only the planner makes these two, for values that it lays out at the bounds of their dims.
  kPack,    // (x): the elements within x's sizes, dense from the start.
  kUnpack,  // (x): the inverse.
};

inline bool IsElementwise(Primitive primitive) {
  return primitive >= Primitive::kNeg && primitive <= Primitive::kSelect;
}

// How an accumulating primitive joins two elements. The `combiner` attr holds it as an integer.
enum class Combiner : uint8_t {
  kAdd,
  kMul,
  kMax,  // Its identity is -infinity, or the lowest integer. A NaN spreads.
  kMin,
  kLogAddExp,  // kScan only.
  kReplace,    // kScatter only, for any numeric dtype.
};

}  // namespace tracefuse
