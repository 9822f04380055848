#include "codegen/cpu/multiply.h"

#include <algorithm>
#include <vector>

#include "codegen/emit/elementwise.h"
#include "runtime/core/cpu_features.h"

namespace tracefuse::cpu {
namespace {

using enum DType;
using ir::Value;
using ir::Values;
using Method = plan::MicroKernel::Method;

// Each step adds four products of at most 15 * 128 to a 16-bit sum.
constexpr int kMostNibbleStepsIn16Bits = 4;

bool Has(int features) { return (ir::CurrentTarget().features & features) != 0; }
bool IsNative() { return !ir::CurrentTarget().is_emulated; }
bool IsNativeX86() { return IsNative() && ir::CurrentTarget().IsX86(); }

// One of three names, for vectors of 16, 32 and 64 bytes.
std::string ForWidth(const char* sse, const char* avx, const char* avx512) {
  const int bytes = ir::CurrentTarget().vector_bytes;
  return std::string("llvm.x86.") + (bytes == 16 ? sse : bytes == 32 ? avx : avx512);
}

// Lanes first, first + stride, and so on, of `a` followed by `b`.
Value Every(Value a, Value b, int first, int stride, int count) {
  std::vector<int64_t> picks(count);
  for (int i = 0; i < count; ++i) picks[i] = first + i * stride;
  return Shuffle(a, b, picks);
}

// The sums of each `group` neighbouring products. LLVM finds a target's instruction for it, if any.
Value SumsOfProducts(Value a, Value b, int group, DType dtype) {
  const Value products = ir::Elementwise(Primitive::kConvert, dtype, {a}) *
                         ir::Elementwise(Primitive::kConvert, dtype, {b});
  Value sums;
  for (int i = 0; i < group; ++i) {
    const Value part = Every(products, products, i, group, products.lanes() / group);
    sums = i == 0 ? part : sums + part;
  }
  return sums;
}

// These add, to each lane of `sums`, the products of the numbers that its word holds.
Value AddPairs(Value sums, Value a, Value b) {
  if (!IsNativeX86()) return sums + SumsOfProducts(a, b, 2, kInt32);
  return sums + ir::CallIntrinsic(ForWidth("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"),
                                  kInt32, {a, b});
}

bool HasQuads() {
  return Has(TRACEFUSE_CPU_AVX_VNNI | TRACEFUSE_CPU_AVX512_VNNI | TRACEFUSE_CPU_ARM_DOT);
}

// The 16-bit sums of pairs of products of unsigned and signed bytes, on x86. They saturate.
Value BytePairs(Value a, Value b) {
  return ir::CallIntrinsic(
      ForWidth("ssse3.pmadd.ub.sw.128", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512"), kInt16,
      {a, b});
}

Value AddShorts(Value sums, Value shorts) {
  return AddPairs(sums, shorts, Broadcast(ir::Constant(kInt16, 1), shorts.lanes()));
}

// x86 takes `a` as unsigned, and Arm as signed.
Value AddQuads(Value sums, Value a, Value b) {
  if (IsNativeX86() && !HasQuads()) return AddShorts(sums, BytePairs(a, b));
  if (!IsNative() || !HasQuads()) return sums + SumsOfProducts(a, b, 4, kInt32);
  return ir::CallIntrinsic(IsNativeX86()
                               ? ForWidth("", "avx512.vpdpbusd.256", "avx512.vpdpbusd.512")
                               : "llvm.aarch64.neon.sdot",
                           kInt32, {sums, a, b});
}

Value AddBFloatPairs(Value sums, Value a, Value b) {
  if (!IsNative()) return sums + SumsOfProducts(a, b, 2, kFloat32);
  return ir::CallIntrinsic("llvm.x86.avx512bf16.dpbf16ps.512", kFloat32, {sums, a, b});
}

// `count` neighbouring numbers, again and again across a vector.
Value LoadRepeated(Value address, DType dtype, int count) {
  const int bytes = count * SizeOf(dtype);
  // LLVM would move an integer through a general register.
  const Value word = Reinterpret(Load(address, dtype, count), bytes == 4 ? kFloat32 : kFloat64);
  return Reinterpret(Broadcast(word, ir::CurrentTarget().vector_bytes / bytes), dtype);
}

// The float that is level `i` of each word. Nibbles come out less 8.
Value FloatIn(Value words, int bits, int i) {
  if (bits == 16) return Bitcast(i == 0 ? words << 16 : words & -0x10000, kFloat32);
  const int top = i % 4 * 8 + i / 4 * 4 + 4;
  return Cast(((words ^ static_cast<int32_t>(0x88888888)) << (32 - top)) >> 28, kFloat32);
}

}  // namespace

NarrowTile::NarrowTile(const plan::MicroKernel& kernel, int rows, int vectors)
    : kernel_(kernel), rows_(rows), vectors_(vectors), lanes_(ir::CurrentTarget().Lanes(kInt32)) {}

Values NarrowTile::Zeros() const {
  const int rows = kernel_.method == Method::kOctets ? rows_ + rows_ % 2 : rows_;
  return Values(int64_t{rows} * vectors_ * kernel_.registers_per_sum(),
                Broadcast(ir::Constant(kernel_.sum(), 0), lanes_));
}

void NarrowTile::AddWidened(Address left, Address right, int first, Values& sums) const {
  for (int i = 0; i < kernel_.levels; ++i) {
    Values weights;
    for (int v = 0; v < vectors_; ++v) {
      weights.push_back(
          kernel_.levels > 1
              ? FloatIn(Reinterpret(Load(right(v, first), kUInt8, 4 * lanes_), kInt32),
                        kernel_.right_bits, i)
              : ir::Elementwise(Primitive::kConvert, kFloat32,
                                {Load(right(v, first), kernel_.right, lanes_)}));
    }
    for (int row = 0; row < rows_; ++row) {
      const Value factor = Load(left(row, first + i), kFloat32);
      for (int v = 0; v < vectors_; ++v)
        sums[row * vectors_ + v] = MulAdd(factor, weights[v], sums[row * vectors_ + v]);
    }
  }
}

void NarrowTile::AddWords(Address left, Address right, int level, Values& sums,
                          int kept_bits) const {
  const int parts = kernel_.registers_per_sum();
  const int count = lanes_ * kernel_.levels / parts;
  Values weights;
  for (int v = 0; v < vectors_; ++v) {
    for (int part = 0; part < parts; ++part) {
      Value own = Load(Offset(right(v, level), kernel_.right, part * count), kernel_.right, count);
      if (kept_bits != -1) own = Reinterpret(Reinterpret(own, kInt16) & kept_bits, kernel_.right);
      weights.push_back(parts > 1 ? Cast(own, kInt16) : own);
    }
  }
  const auto add = SizeOf(kernel_.left) == 1                ? AddQuads
                   : kernel_.method == Method::kBFloatPairs ? AddBFloatPairs
                                                            : AddPairs;
  for (int row = 0; row < rows_; ++row) {
    const Value word = LoadRepeated(left(row, level), kernel_.left, kernel_.levels);
    for (size_t i = 0; i < weights.size(); ++i)
      sums[row * weights.size() + i] = add(sums[row * weights.size() + i], word, weights[i]);
  }
}

// A register has two rows of two columns. Those of a pair of rows lie where the rows' own would.
void NarrowTile::AddOctets(Address left, Address right, int level, Values& sums) const {
  Values weights;
  for (int v = 0; v < vectors_; ++v) {
    const Value early = Load(right(v, level), kInt32, lanes_);
    const Value late = Load(right(v, level + 4), kInt32, lanes_);
    weights.push_back(Reinterpret(Shuffle(early, late, {0, 4, 1, 5}), kInt8));
    weights.push_back(Reinterpret(Shuffle(early, late, {2, 6, 3, 7}), kInt8));
  }
  for (int row = 0; row < rows_; row += 2) {
    const Value pair = ir::JoinLanes({Load(left(row, level), kInt8, 8),
                                      Load(left(std::min(row + 1, rows_ - 1), level), kInt8, 8)});
    for (size_t i = 0; i < weights.size(); ++i) {
      Value& sum = sums[int64_t{row} * vectors_ + i];
      sum = ir::CallIntrinsic("llvm.aarch64.neon.smmla", kInt32, {sum, pair, weights[i]});
    }
  }
}

void NarrowTile::AddNibbles(Address left, Address right, int steps, Values& sums) const {
  const bool in_16_bits = IsNativeX86() && !HasQuads();
  Values shorts(sums.size());
  for (int step = 0; step < steps; ++step) {
    for (int half = 0; half < 2; ++half) {
      Values weights;
      for (int v = 0; v < vectors_; ++v) {
        const Value words = Load(right(v, 8 * step), kUInt32, lanes_);
        weights.push_back(Reinterpret(words >> (4 * half) & 0x0F0F0F0F, kUInt8));
      }
      for (int row = 0; row < rows_; ++row) {
        const Value word = LoadRepeated(left(row, 8 * step + 4 * half), kInt8, 4);
        for (int v = 0; v < vectors_; ++v) {
          const int i = row * vectors_ + v;
          if (!in_16_bits) {
            sums[i] = AddQuads(sums[i], weights[v], word);
            continue;
          }
          const Value pairs = BytePairs(weights[v], word);
          shorts[i] = shorts[i].is_emitted() ? shorts[i] + pairs : pairs;
        }
      }
    }
    if (!in_16_bits || (step + 1 < steps && (step + 1) % kMostNibbleStepsIn16Bits != 0)) continue;
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] = AddShorts(sums[i], std::exchange(shorts[i], {}));
  }
}

void NarrowTile::Add(Address left, Address right, int steps, Values& sums) const {
  if (kernel_.method == Method::kNibbles) return AddNibbles(left, right, steps, sums);
  for (int level = 0; level < steps * kernel_.levels; level += kernel_.levels) {
    if (kernel_.left == kFloat32) {
      AddWidened(left, right, level, sums);
    } else if (kernel_.method == Method::kOctets) {
      AddOctets(left, right, level, sums);
    } else {
      AddWords(left, right, level, sums);
    }
  }
}

void NarrowTile::AddGuarded(Address left, Address right, Value may_saturate, Values& sums) const {
  sums = Either(may_saturate, sums, [&](bool in_halves, Values own) {
    if (in_halves) AddWords(left, right, 0, own, 0x00FF);
    AddWords(left, right, 0, own, in_halves ? 0xFF00 : -1);
    return own;
  });
}

Values NarrowTile::Finish(const Values& sums) const {
  const bool has_halves = kernel_.registers_per_sum() == 2;
  if (!has_halves && kernel_.method != Method::kOctets) return sums;
  Values whole;
  for (int row = 0; row < rows_; ++row) {
    for (int v = 0; v < vectors_; ++v) {
      const int i = has_halves ? 2 * (row * vectors_ + v) : (row - row % 2) * vectors_ + 2 * v;
      const int own = row % 2 * 2;
      whole.push_back(has_halves ? Every(sums[i], sums[i + 1], 0, 2, lanes_) +
                                       Every(sums[i], sums[i + 1], 1, 2, lanes_)
                                 : Shuffle(sums[i], sums[i + 1], {own, own + 1, own + 4, own + 5}));
    }
  }
  return whole;
}

}  // namespace tracefuse::cpu
