#include "graph/primitives/narrow_forms.h"

#include <algorithm>

#include "graph/base/size.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse::prim {
namespace {

using enum Primitive;

// Enough for a clamp, an offset, two conversions and some moves.
constexpr int kMostNodesFollowed = 12;

bool Is(const Value& x, Primitive primitive) { return x.node()->primitive() == primitive; }

bool IsView(const Value& x) {
  return Is(x, kReshape) || Is(x, kTranspose) || Is(x, kSlice) || Is(x, kBroadcast);
}

bool HasRange(DType dtype) { return IsInteger(dtype) && SizeOf(dtype) <= 4; }

Range Follow(const Value& x, int nodes) {
  const Range all = RangeOf(x.dtype());
  const Node& node = *x.node();
  if (const Tensor* known = x.constant(); known != nullptr && known->size() == 1)
    return {known->IntAt(0), known->IntAt(0)};
  if (nodes == 0 || node.inputs().empty() || !HasRange(node.input(0).dtype())) return all;
  const auto operand = [&](int i) { return Follow(node.input(i), nodes - 1); };
  Range range = all;
  if (IsView(x) || Is(x, kConvert)) {
    range = operand(0);
  } else if (Is(x, kAdd) || Is(x, kSub) || Is(x, kMax) || Is(x, kMin) || Is(x, kPad)) {
    const Range a = operand(0);
    const Range b = operand(1);
    if (Is(x, kAdd)) range = {a.low + b.low, a.high + b.high};
    if (Is(x, kSub)) range = {a.low - b.high, a.high - b.low};
    if (Is(x, kMax)) range = {std::max(a.low, b.low), std::max(a.high, b.high)};
    if (Is(x, kMin)) range = {std::min(a.low, b.low), std::min(a.high, b.high)};
    if (Is(x, kPad)) range = {std::min(a.low, b.low), std::max(a.high, b.high)};
  }
  return range.IsWithin(all) ? range : all;
}

Value Unconverted(const Value& x) { return Is(x, kConvert) ? x.node()->input(0) : x; }

// A left operand's blocks repeat along the last of three axes, and a right one's along the middle.
int RepeatedAxis(int side) { return 2 - side; }

Value Spread(const Value& numbers, const Blocks& blocks, int side) {
  Dims dims = numbers.dims();
  dims.insert(dims.begin() + RepeatedAxis(side), 1);
  const Value one = Convert(Reshape(numbers, dims), DType::kFloat32);
  dims[RepeatedAxis(side)] = blocks.size;
  return Reshape(Broadcast(one, dims), blocks.numbers.dims());
}

// What Spread was given, in three axes, and the size of a block.
std::pair<Value, int64_t> Unspread(const Value& x, int side) {
  if (!Is(x, kReshape) || !Is(x.node()->input(0), kBroadcast)) return {};
  const Value all = x.node()->input(0);
  const Value one = all.node()->input(0);
  if (all.rank() != 3) return {};
  Dims dims = all.dims();
  const int64_t size = std::exchange(dims[RepeatedAxis(side)], 1);
  const bool keeps_lines = side == 0 ? x.rank() == 2 && x.dim(0) == dims[0] : x.dim(-1) == dims[2];
  if (one.dims() != dims || !keeps_lines || Varies(size)) return {};
  return {Unconverted(one), size};
}

}  // namespace

Range RangeOf(DType dtype) {
  const int64_t count = int64_t{1} << (8 * SizeOf(dtype));
  return IsSigned(dtype) ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
}

Range IntegerRange(const Value& x) { return Follow(x, kMostNodesFollowed); }

const Tensor* ShownConstant(Value x) {
  while (IsView(x)) x = x.node()->input(0);
  return x.constant();
}

Value InBlocks(const Blocks& blocks, int side) {
  Value numbers = Convert(blocks.numbers, DType::kFloat32);
  if (blocks.zeros) numbers = Elementwise(kSub, {numbers, Spread(blocks.zeros, blocks, side)});
  return Elementwise(kMul, {numbers, Spread(blocks.scales, blocks, side)});
}

std::optional<Blocks> AsBlocks(const Value& operand, int side) {
  if (!Is(operand, kMul) || operand.dtype() != DType::kFloat32 || operand.rank() < 2)
    return std::nullopt;
  Blocks blocks{operand.node()->input(0)};
  std::tie(blocks.scales, blocks.size) = Unspread(operand.node()->input(1), side);
  if (!blocks.scales) return std::nullopt;
  if (Is(blocks.numbers, kSub)) {
    const auto [zeros, size] = Unspread(blocks.numbers.node()->input(1), side);
    if (size != blocks.size) return std::nullopt;
    blocks.zeros = zeros;
    blocks.numbers = blocks.numbers.node()->input(0);
  }
  blocks.numbers = Unconverted(blocks.numbers);
  const DType dtype = blocks.numbers.dtype();
  return IsInteger(dtype) && SizeOf(dtype) == 1 ? std::optional(blocks) : std::nullopt;
}

}  // namespace tracefuse::prim
