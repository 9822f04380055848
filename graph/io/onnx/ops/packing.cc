// ONNX's ops that pack small codes into words, and unpack them.
#include <bit>

#include "graph/io/onnx/table.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

// Groups of codes in some radix are numbers of `bits` bits, which lie end to end in words.
struct Packing {
  Packing(const Operator& op, DType word) : word_bits(8 * SizeOf(word)) {
    Require(op.Has("bits") != op.Has("radix"), "it needs either bits or a radix");
    Require(op.Int("bits", 1) >= 1 && op.Int("bits", 1) <= 8, "a code has from 1 to 8 bits");
    radix = op.Has("bits") ? int64_t{1} << op.Int("bits") : op.Int("radix");
    int64_t count = 1;
    for (int64_t i = 0; i < op.Int("group_size", 1); ++i) {
      powers.push_back(count);
      Require(radix >= 2 && !__builtin_mul_overflow(count, radix, &count),
              "a group must fit in 63 bits");
    }
    Require(!powers.empty(), "a group needs at least one code");
    bits = std::bit_width(static_cast<uint64_t>(count - 1));
  }

  int64_t word_bits;
  int64_t radix;
  Dims powers;
  int64_t bits;
};

// Each number along the last axis as its digits, lowest first.
Value Digits(const Value& numbers, const Dims& powers, int64_t radix) {
  const Value digits = ExpandDims(numbers, -1) / Input(powers).As(kInt64) % radix;
  return Reshaped(digits, Chained(DimsOf(numbers, 0, -1), {Dim(numbers, -1) * powers.size()}));
}

// The inverse of that, with zeros for the last number's missing digits.
Value FromDigits(const Value& digits, const Dims& powers) {
  const Value count = CeilDiv(Dim(digits, -1), powers.size());
  const Value whole =
      Padded(digits, digits.rank() - 1, {0}, {count * powers.size() - Dim(digits, -1)});
  return Sum(Reshaped(whole, Chained(DimsOf(digits, 0, -1), {count, powers.size()})) * powers, -1);
}

Dims PowersOfTwo(int64_t count) {
  Dims powers = Sequence(0, count);
  for (int64_t& power : powers) power = int64_t{1} << power;
  return powers;
}

}  // namespace

void AddPackingOps(OpTable& ops) {
  ops.Add("Pack(X) axis bits group_size output_type radix", [](Operator& op) {
    const DType word = op.Type("output_type", kUInt8);
    Require(word == kUInt8 || word == kUInt32, "a word must be uint8 or uint32");
    const Packing p(op, word);
    const Value groups = FromDigits(Cast(Moved(op[0], op.Int("axis", -1), -1), kInt64), p.powers);
    const Value words =
        FromDigits(Digits(groups, PowersOfTwo(p.bits), 2), PowersOfTwo(p.word_bits));
    return Moved(Cast(words, word), -1, op.Int("axis", -1));
  });
  ops.Add("Unpack(X count) axis bits group_size radix", [](Operator& op) {
    Require(op[0].dtype() == kUInt8 || op[0].dtype() == kUInt32, "a word must be uint8 or uint32");
    const Packing p(op, op[0].dtype());
    const Value words = Cast(Moved(op[0], op.Int("axis", -1), -1), kInt64);
    const Value groups =
        FromDigits(Digits(words, PowersOfTwo(p.word_bits), 2), PowersOfTwo(p.bits));
    const Value codes = Sliced(Digits(groups, p.powers, p.radix), -1, 0, op[1]);
    return Moved(Cast(codes, kUInt8), -1, op.Int("axis", -1));
  });
}

}  // namespace tracefuse::onnx
