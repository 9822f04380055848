// The micro-kernels for narrow numbers, keyed by their operands' types and the target's features.
//
// Weights lie in panels of 16 columns. A column takes 32 bits of each line where a kernel
// multiplies several levels at once: two 16-bit numbers, four bytes, or eight nibbles. That layout
// follows from the weights' type alone, so all levels of a library share it.
#pragma once

#include "codegen/plan/target.h"

namespace tracefuse::plan {

struct MicroKernel {
  // codegen/cpu/multiply.cc has the instructions of each.
  enum class Method : uint8_t {
    kWidenEach,     // Converts a vector of weights to floats, for one multiply-add.
    kWidenWord,     // Cuts a word of weights into floats, for one multiply-add each.
    kBFloatPairs,   // Adds two products to each float.
    kPairs,         // Adds two 16-bit products to each sum.
    kWidenedQuads,  // The same with bytes that it widens, into two sums for each column.
    kQuads,         // Adds four products of bytes to each sum.
    kGuardedQuads,  // The same by way of pairs in 16 bits. Lines that might saturate go in halves.
    kOctets,        // Multiplies 2 rows by 2 columns over 8 levels.
    kNibbles,       // As kQuads, on each half of a word's bytes.
  };

  const char* name;
  Method method;
  DType left;
  DType right;     // For nibbles, uint8.
  int right_bits;  // Of each weight.
  int features;    // Those that it needs, as in Target.
  int levels;      // Of the depth, in one step.
  // For the cost model, per step: the multiplications and all the arithmetic for each row and
  // vector, and the instructions that prepare each vector of weights.
  double multiplies;
  double instructions;
  double widening;

  DType sum() const { return IsFloat(left) ? DType::kFloat32 : DType::kInt32; }
  // Those in one word of a panel, or 1 if a panel has plain numbers.
  int word_levels() const { return levels == 1 ? 1 : 32 / right_bits; }
  int registers_per_sum() const { return method == Method::kWidenedQuads ? 2 : 1; }
};

// The fastest first.
absl::Span<const MicroKernel> AllMicroKernels();

}  // namespace tracefuse::plan
