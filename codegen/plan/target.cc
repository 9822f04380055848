#include "codegen/plan/target.h"

#include <vector>

#include "absl/strings/str_join.h"
#include "graph/base/status.h"
#include "runtime/core/cpu_features.h"

namespace tracefuse::plan {
namespace {

constexpr const char* kX86 = "x86_64-linux-gnu";
constexpr const char* kArm = "aarch64-linux-gnu";
#if defined(__x86_64__)
constexpr const char* kHostArchitecture = "x86_64";
#else
constexpr const char* kHostArchitecture = "aarch64";
#endif

constexpr int kV2 = TRACEFUSE_CPU_V2;
constexpr int kV3 = kV2 | TRACEFUSE_CPU_V3;
constexpr int kV4 = kV3 | TRACEFUSE_CPU_V4;
constexpr Target kSse4 = {kX86, "x86-64-v2", "x86-64-v2", kV2,      16,
                          16,   false,       false,       32 << 10, 256 << 10};
constexpr Target kAvx2 = {kX86, "x86-64-v3", "x86-64-v3", kV3,      32,
                          16,   true,        false,       32 << 10, 512 << 10};
constexpr Target kAvx512 = {kX86, "x86-64-v4", "x86-64-v4", kV4,      64,
                            32,   true,        true,        32 << 10, 1024 << 10};
constexpr Target kNeon = {kArm, "armv8-a", "generic", 0, 16, 32, true, false, 32 << 10, 512 << 10};

constexpr Target kArmV7 = {.triple = "armv7-linux-gnueabihf",
                           .level = "armv7-a",
                           .llvm_cpu = "generic",
                           .vector_bytes = 16,
                           .vector_registers = 16,
                           .l1_bytes = 32 << 10,
                           .l2_bytes = 256 << 10,
                           .llvm_features = "+neon"};

// An engine may round a relaxed multiply-add twice, so neither level counts as having one. Of
// x86-64's 16 registers, V8 keeps two for itself.
constexpr Target Wasm(const char* level, const char* llvm_features) {
  return {.triple = "wasm32-wasip1",
          .level = level,
          .llvm_cpu = "mvp",
          .vector_bytes = 16,
          .vector_registers = 14,
          .l1_bytes = 32 << 10,
          .l2_bytes = 256 << 10,
          .llvm_features = llvm_features};
}

constexpr Target Extended(Target base, const char* level, int feature, const char* llvm_features) {
  base.level = level;
  base.features |= base.extension = feature;
  base.llvm_features = llvm_features;
  return base;
}

constexpr Target kAvx512Vnni =
    Extended(kAvx512, "x86-64-v4+vnni", TRACEFUSE_CPU_AVX512_VNNI, "+avx512vnni");
constexpr Target kNeonDot = Extended(kNeon, "armv8-a+dotprod", TRACEFUSE_CPU_ARM_DOT, "+dotprod");

constexpr Target kTargets[] = {
    kSse4,
    kAvx2,
    Extended(kAvx2, "x86-64-v3+vnni", TRACEFUSE_CPU_AVX_VNNI, "+avxvnni"),
    kAvx512,
    kAvx512Vnni,
    Extended(kAvx512Vnni, "x86-64-v4+bf16", TRACEFUSE_CPU_AVX512_BF16, "+avx512vnni,+avx512bf16"),
    kNeon,
    kNeonDot,
    Extended(kNeonDot, "armv8-a+i8mm", TRACEFUSE_CPU_ARM_I8MM, "+dotprod,+i8mm"),
    kArmV7,
    Wasm("simd128", "+simd128,+bulk-memory,+sign-ext,+nontrapping-fptoint"),
    Wasm("relaxed-simd", "+simd128,+bulk-memory,+sign-ext,+nontrapping-fptoint,+relaxed-simd"),
};

constexpr Target kGpu = {
    "nvptx64-nvidia-cuda", "sm_80", "sm_80", 0, 16, 64, true, false, 96 << 10, 4096 << 10};

// Levels are also known by their vector extensions.
absl::string_view CanonicalLevel(const Target& target, absl::string_view level) {
  if (level == "sse4") return "x86-64-v2";
  if (level == "avx2") return "x86-64-v3";
  if (level == "avx512") return "x86-64-v4";
  if (level == "neon") return target.IsArm32() ? "armv7-a" : "armv8-a";
  return level;
}

}  // namespace

const Target& GpuTarget() { return kGpu; }

absl::Span<const Target> AllTargets() { return kTargets; }

bool RunsOnHost(const Target& target) {
  static const int kHostFeatures = tracefuse_cpu_features();
  return target.architecture() == kHostArchitecture && (target.features & ~kHostFeatures) == 0;
}

const Target& LayoutTarget(const Target& target) { return target.IsX86() ? kAvx512 : target; }

absl::StatusOr<Target> FindTarget(const std::string& triple, const std::string& level) {
  const std::string wanted =
      triple.empty() ? kHostArchitecture : triple.substr(0, triple.find('-'));
  std::vector<std::string> levels;
  const Target* best = nullptr;
  for (const Target& target : kTargets) {
    if (target.architecture() != wanted) continue;
    if (target.level == CanonicalLevel(target, level)) return target;
    if (best == nullptr || RunsOnHost(target)) best = &target;
    levels.emplace_back(target.level);
  }
  if (best == nullptr) return InvalidArgument("unknown architecture '", wanted, "'");
  if (wanted == kHostArchitecture) levels.emplace_back("native");
  if (level.empty() || (level == "native" && wanted == kHostArchitecture)) return *best;
  return InvalidArgument("unknown CPU level '", level, "' for ", wanted, ": choose from ",
                         absl::StrJoin(levels, ", "));
}

}  // namespace tracefuse::plan
