// What the formula language of ir.h has only on a GPU, in MLIR's nvvm dialect.
#pragma once

#include "codegen/emit/ir.h"

namespace tracefuse::ir {

// The symbol of a block's shared memory, whose size the launch gives.
inline constexpr const char* kSharedSymbol = "shared_memory";

// A kernel that takes `pointers` pointers, which are aligned and do not alias.
void DefineKernel(const std::string& name, int pointers,
                  absl::FunctionRef<void(const Values&)> body);

// Both are int32.
Value ThreadId();
Value BlockId();
Value SharedMemory();

// Every thread of the block must reach a barrier, and every thread of the warp the other two.
void Barrier();
// The scalar `x` of the thread whose number differs from this one's by the bits of `distance`.
Value ShuffleXor(Value x, int distance);
// mma.sync on a 16 x 8 tile of float32 sums, over 8 words of depth. `a` has four uint32 words of
// `dtype`, `b` two, and `sums` four floats. Float32 is read as TF32.
Values MultiplyFragments(DType dtype, const Values& a, const Values& b, const Values& sums);
// ldmatrix, which the whole warp must reach too. Lane 8m + r gives the address in shared memory of
// row r of matrix m, which has 8 x 8 16-bit elements. Lane 4r + t gets word t of row r of each of
// the four, or of their transposes.
Values LoadMatrices(Value row, bool transposed);
// To the nearest TF32, as a uint32 word. The tensor cores would only cut the low bits off.
Value RoundToTf32(Value word);

// cp.async: starts to copy 4, 8 or 16 aligned bytes from global to shared memory. Unless `wanted`,
// it reads nothing and writes zeros.
void StartCopy(Value to, Value from, int bytes, Value wanted);
// The copies that this thread has started since the last call become a group.
void EndCopyGroup();
// Waits for all but this thread's latest `groups`. Other threads need a barrier after that.
void WaitForCopies(int groups);

}  // namespace tracefuse::ir
