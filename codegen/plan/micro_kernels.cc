#include "codegen/plan/micro_kernels.h"

#include "runtime/core/cpu_features.h"

namespace tracefuse::plan {
namespace {

using enum DType;
using enum MicroKernel::Method;

// x86 without VNNI sums pairs of byte products in 16 bits, which saturates if two neighbouring
// weights add up to more than 128. Trained weights seldom do, and nibbles cannot. Any other bytes
// are widened to 16 bits first, which takes a third longer.
// clang-format off
constexpr MicroKernel kMicroKernels[] = {
    {"smmla",           kOctets,       kInt8,     kInt8,     8,  TRACEFUSE_CPU_ARM_I8MM,    8, 1, 1,  2},
    {"sdot",            kQuads,        kInt8,     kInt8,     8,  TRACEFUSE_CPU_ARM_DOT,     4, 1, 1,  0},
    {"vpdpbusd",        kQuads,        kUInt8,    kInt8,     8,  TRACEFUSE_CPU_AVX512_VNNI, 4, 1, 1,  0},
    {"vpdpbusd",        kQuads,        kUInt8,    kInt8,     8,  TRACEFUSE_CPU_AVX_VNNI,    4, 1, 1,  0},
    {"uint8 by int8",   kGuardedQuads, kUInt8,    kInt8,     8,  TRACEFUSE_CPU_V2,          4, 2, 3,  0},
    {"int16 by int8",   kWidenedQuads, kInt16,    kInt8,     8,  0,                         4, 2, 4,  2},
    {"int16 by int16",  kPairs,        kInt16,    kInt16,    16, 0,                         2, 1, 2,  0},
    {"int8 by uint4",   kNibbles,      kInt8,     kUInt8,    4,  0,                         8, 2, 4,  3},
    {"vdpbf16ps",       kBFloatPairs,  kBFloat16, kBFloat16, 16, TRACEFUSE_CPU_AVX512_BF16, 2, 1, 1,  0},
    {"float by bf16",   kWidenWord,    kFloat32,  kBFloat16, 16, 0,                         2, 2, 2,  2},
    {"float by uint4",  kWidenWord,    kFloat32,  kUInt8,    4,  0,                         8, 8, 8,  24},
    {"float by f16",    kWidenEach,    kFloat32,  kFloat16,  16, 0,                         1, 1, 1,  1},
    {"float by int8",   kWidenEach,    kFloat32,  kInt8,     8,  0,                         1, 1, 1,  2},
};
// clang-format on

}  // namespace

absl::Span<const MicroKernel> AllMicroKernels() { return kMicroKernels; }

}  // namespace tracefuse::plan
