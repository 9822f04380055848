// Emits a plan's kernels for a GPU. A task is a block, and scratch memory is its shared memory.
#pragma once

#include <string>

#include "codegen/emit/body.h"
#include "codegen/emit/gpu.h"
#include "codegen/plan/gpu_model.h"

namespace tracefuse::gpu {

using ir::Body;
using ir::Range;

// Defines `name` as a kernel that takes plan::OperandsOf the kernel.
void EmitKernel(const plan::Program& program, const plan::Kernel& kernel, const std::string& name);

// Each kind of stage. All of a block's threads run these, and they may use the start of its shared
// memory, up to the kernel's staging_bytes. `most_rows` bounds the size of the range.
void EmitMap(const Body& body, Range rows, int64_t most_rows);
void EmitTranspose(const Body& body, ir::Value tile);
void EmitSort(const Body& body, Range rows);
// One tile of a product, or of attention, from this row and column.
void EmitProductTile(const Body& body, ir::Value row, ir::Value column);
void EmitAttentionTile(const Body& body, ir::Value row, ir::Value column);

// Runs `emit` unless variable dims leave none of these values of `var` needed.
void IfNeeded(const Body& body, plan::VarId var, Range range, absl::FunctionRef<void()> emit);
// The trips that a call needs of a loop that takes `step` values of `var` at a time.
ir::Value NeededTrips(const Body& body, plan::VarId var, int64_t step);

// `body` with `var` at a vector of `lanes` from `position`, which is a multiple of them.
Body At(Body body, plan::VarId var, ir::Value position, int lanes = 1);
// For numbers that are not negative. They spare the code that would round the others.
ir::Value Quotient(ir::Value x, int64_t divisor);
inline ir::Value Remainder(ir::Value x, int64_t divisor) {
  return x - Quotient(x, divisor) * divisor;
}
// A loop's counter, or a plain number, in another dtype.
inline ir::Value Narrowed(ir::Value counter, DType dtype) {
  return Cast(ir::Constant(ir::kIndex, counter), dtype);
}
// The narrowest dtype that safely counts up to `extent`. A GPU's registers have 32 bits.
inline DType CounterDType(int64_t extent) {
  return extent < 1 << 30 ? DType::kInt32 : DType::kInt64;
}

}  // namespace tracefuse::gpu
