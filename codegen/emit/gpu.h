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

}  // namespace tracefuse::ir
