// What planning and emission know of a processor. They read this, never the host.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/base/dtype.h"

namespace tracefuse::plan {

inline constexpr int64_t kCacheLineBytes = 64;

struct Target {
  const char* triple;  // With the two fields at the end, a platform puts in its own.
  const char* level;   // What users call it.
  const char* llvm_cpu;
  int features;  // Those of tracefuse_cpu_features() that it needs.
  int vector_bytes;
  int vector_registers;
  bool has_fma;
  bool has_masks;  // Whether a masked load or store costs no more than a plain one.
  // Per core: the least that processors of this level commonly have.
  int64_t l1_bytes;
  int64_t l2_bytes;
  // A level such as "x86-64-v3+vnni" adds this one feature to the level before it. Only products of
  // narrow numbers use it, so it is left out of a library that has none (planner.h, GainsFrom).
  int extension = 0;
  const char* llvm_features = "";
  // For tests: whether the code runs on another level, and so spells out this one's instructions.
  bool is_emulated = false;
  const char* runtime = "";  // The name of runtime/core's bitcode.
  bool has_libm = true;      // If not, code takes its functions from that bitcode.

  absl::string_view architecture() const {
    const absl::string_view whole = triple;
    return whole.substr(0, whole.find('-'));
  }
  bool IsArm32() const { return architecture() == "armv7"; }
  bool IsWasm() const { return architecture() == "wasm32"; }
  bool FlushesDenormals() const { return !IsWasm(); }
  bool IsX86() const { return absl::string_view(triple).substr(0, 3) == "x86"; }
  bool IsAArch64() const { return absl::string_view(triple).substr(0, 7) == "aarch64"; }
  bool IsGpu() const { return absl::string_view(triple).substr(0, 5) == "nvptx"; }
  int Lanes(DType dtype) const { return vector_bytes / SizeOf(dtype); }
};

// The driver compiles its PTX for any GPU from sm_80 on.
const Target& GpuTarget();

// The CPUs: each architecture's levels, oldest first.
absl::Span<const Target> AllTargets();

// A level of the triple's architecture, or of this machine's if the triple is empty. "native" means
// the best that this machine runs. So does an empty level, but for another architecture it means
// the oldest.
absl::StatusOr<Target> FindTarget(const std::string& triple, const std::string& level);

// The level that decides how large weights are laid out. It is the same for all of an
// architecture's levels, so that a library holds them once.
const Target& LayoutTarget(const Target& target);

bool RunsOnHost(const Target& target);

}  // namespace tracefuse::plan
