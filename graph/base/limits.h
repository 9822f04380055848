// The limits on what a model or an input may ask for. docs/limits.md explains them.
#pragma once

#include <cstdint>

namespace tracefuse {

// Protobuf's own limit on one message.
inline constexpr int64_t kMaxModelFileBytes = (int64_t{1} << 31) - 1;
// One constant in a graph, which a few bytes of the file can describe, and all of them together.
inline constexpr int64_t kMaxConstantBytes = int64_t{1} << 31;
inline constexpr int64_t kMaxAllConstantBytes = int64_t{1} << 33;
// One array in a .npz file, once decompressed.
inline constexpr int64_t kMaxArrayBytes = int64_t{1} << 33;
// In a file, and again once calls are inlined.
inline constexpr int64_t kMaxNodes = 2'000'000;
inline constexpr int kMaxOutputsPerNode = 1 << 16;
inline constexpr int kMaxRankInFile = 64;
// Of messages in a file, of functions that call each other, and of control flow.
inline constexpr int kMaxNesting = 100;
inline constexpr int64_t kMaxListLength = int64_t{1} << 24;

}  // namespace tracefuse
