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

// The loops of each kind of stage, over some of its rows and columns.
void EmitMap(const Body& body, Range rows, Range columns);
void EmitProduct(const Body& body, Range rows, Range columns);
void EmitDepthwise(const Body& body, Range rows, Range columns);

}  // namespace tracefuse::cpu
