// The device that runs primitives with the evaluator's plain loops.
#pragma once

#include <memory>

#include "runtime/executable.h"

namespace tracefuse {

std::unique_ptr<Compiler> MakeReferenceCompiler();

}  // namespace tracefuse
