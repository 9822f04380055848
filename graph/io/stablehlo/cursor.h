// Reading the integers and byte strings of MLIR's bytecode. For use in a rule, which a fault ends.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "absl/strings/string_view.h"
#include "graph/ir/builder.h"

namespace tracefuse::stablehlo {

inline void RequireSound(bool holds) {
  Require(holds, "the StableHLO module is truncated or damaged");
}

class Cursor {
 public:
  explicit Cursor(absl::string_view bytes) : rest_(bytes) {}

  absl::string_view rest() const { return rest_; }

  absl::string_view Bytes(uint64_t count) {
    RequireSound(count <= rest_.size());
    const absl::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  uint8_t Byte() { return Bytes(1)[0]; }

  // The first byte's trailing zeros count the bytes that follow it.
  uint64_t Number() {
    const uint8_t first = Byte();
    const int more = std::countr_zero(first);
    uint64_t high = 0;
    for (int i = 0; i < more; ++i) high |= uint64_t{Byte()} << 8 * i;
    return first == 0 ? high : high << (7 - more) | first >> (more + 1);
  }
  int64_t Signed() {
    const uint64_t zigzag = Number();
    return static_cast<int64_t>(zigzag >> 1 ^ -(zigzag & 1));
  }
  // A number, and the flag in its lowest bit.
  std::pair<uint64_t, bool> Flagged() {
    const uint64_t both = Number();
    return {both >> 1, (both & 1) != 0};
  }
  // A number of items that take at least a byte each, so that a short file asks for little memory.
  size_t Count() {
    const uint64_t count = Number();
    RequireSound(count <= rest_.size());
    return count;
  }
  absl::string_view Blob() { return Bytes(Number()); }

 private:
  absl::string_view rest_;
};

// An entry of one of the file's tables.
template <typename Table>
auto& At(Table& table, uint64_t index) {
  RequireSound(index < table.size());
  return table[index];
}

}  // namespace tracefuse::stablehlo
