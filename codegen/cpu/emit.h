// Writes kernels into the current ir::Module.
#pragma once

#include <string>

#include "codegen/emit/body.h"
#include "codegen/plan/program.h"

namespace tracefuse::cpu {

using ir::Body;
using ir::Range;

// Defines `name` as a tracefuse_kernel whose operands are plan::OperandsOf the kernel.
void EmitKernel(const plan::Program& program, const plan::Kernel& kernel, const std::string& name);

// The same for a native loop. A launch takes a limited number of trips, and leaves the loop's
// condition true if more may follow.
void EmitNativeLoop(const plan::Program& program, const plan::Step& loop, const std::string& name);

// Defines `name` as a tracefuse_kernel. `emit` gets that one's arguments, and its operands.
void DefineEntry(const std::string& name, const std::vector<plan::BufferId>& operands,
                 absl::FunctionRef<void(const ir::Values&, const ir::Pointers&)> emit);

// The loops of any stage, and of each kind, over some of its rows and columns.
void EmitStage(const Body& body, Range rows, Range columns);
void EmitMap(const Body& body, Range rows, Range columns);
void EmitProduct(const Body& body, Range rows, Range columns);
void EmitDepthwise(const Body& body, Range rows, Range columns);

}  // namespace tracefuse::cpu
