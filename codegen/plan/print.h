// Plans as text.
#pragma once

#include <string>

#include "codegen/plan/program.h"

namespace tracefuse::plan {

// For people and for tests.
std::string ToString(const Program& program);
std::string ToString(const Program& program, const Kernel& kernel);

// "pad | convolution+map".
std::string Label(const Kernel& kernel);

// Everything that a kernel's code depends on. Kernels with equal keys share their code.
std::string CodeKey(const Program& program, const Kernel& kernel);
std::string CodeKey(const Program& program, const Step& native_loop);

}  // namespace tracefuse::plan
