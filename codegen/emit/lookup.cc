#include "codegen/emit/lookup.h"

#include <algorithm>
#include <vector>

namespace tracefuse::ir {
namespace {

using enum DType;

constexpr int kShuffleBytes = 16;

// Lane i is lane i % x.lanes() of `x`.
Value Repeated(Value x, int lanes) {
  std::vector<int64_t> picks(lanes);
  for (int i = 0; i < lanes; ++i) picks[i] = i % x.lanes();
  return Shuffle(x, x, picks);
}

// A shuffle picks among 16 bytes by the low bits, and a tree of selections among the 16 shuffles.
Value ByShuffles(Value table, Value at) {
  const int lanes = at.lanes();
  const char* name = lanes == 16   ? "llvm.x86.ssse3.pshuf.b.128"
                     : lanes == 32 ? "llvm.x86.avx2.pshuf.b"
                                   : "llvm.x86.avx512.pshuf.b.512";
  const Value low = at & 15;
  const auto among = [&](const auto& self, int first, int bit) -> Value {
    if (bit == 3)
      return CallIntrinsic(name,
                           {Repeated(Load(Offset(table, kInt8, first), kInt8, 16), lanes), low});
    const Value lower = self(self, first, bit - 1);
    const Value upper = self(self, first + (1 << bit), bit - 1);
    return Select(Reinterpret(Reinterpret(at, kInt16) << (7 - bit), kInt8) < 0, upper, lower);
  };
  return among(among, 0, 7);
}

// One instruction picks among 64 bytes, and gives zero for a position beyond them.
Value ByTables(Value table, Value at) {
  Value found;
  for (int first = 0; first < 256; first += 64) {
    Values arguments;
    for (int i = 0; i < 64; i += 16)
      arguments.push_back(Load(Offset(table, kInt8, first + i), kInt8, 16));
    arguments.push_back(at - first);
    const Value part = CallIntrinsic("llvm.aarch64.neon.tbl4", arguments);
    found = first == 0 ? part : found | part;
  }
  return found;
}

}  // namespace

Value LookUp(Value table, DType dtype, Value positions) {
  const plan::Target& target = CurrentTarget();
  const int lanes = positions.lanes();
  positions = Clamp(positions, 0, 255);
  if (lanes == 1 || !(target.IsX86() || target.IsAArch64()))
    return Load(Offset(table, dtype, positions), dtype, lanes);
  const int width =
      std::clamp(lanes, kShuffleBytes, target.is_emulated ? kShuffleBytes : target.vector_bytes);
  const Value at = Repeated(Cast(positions, kInt8), std::max(lanes, width));
  Values parts;
  for (int first = 0; first < lanes; first += width)
    parts.push_back((target.IsX86() ? ByShuffles : ByTables)(table, SliceLanes(at, first, width)));
  return Bitcast(SliceLanes(JoinLanes(parts), 0, lanes), dtype);
}

}  // namespace tracefuse::ir
