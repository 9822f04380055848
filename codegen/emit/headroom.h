// Making sure of memory before LLVM, MLIR or lld needs it.
//
// They do not survive a failed allocation: some use the null pointer, and the rest cannot be
// unwound. So a lack of memory has to be found before they start.
#pragma once

#include <cstddef>

#include "absl/status/status.h"

namespace tracefuse {

// Several times what compiling one object of kernels takes.
inline constexpr size_t kLlvmHeadroomBytes = size_t{64} << 20;

// Fails unless the process could allocate that much more right now.
absl::Status CheckHeadroom(size_t bytes = kLlvmHeadroomBytes);

}  // namespace tracefuse
