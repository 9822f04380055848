// Memory for results, taken from results that are no longer needed.
#pragma once

#include "absl/status/statusor.h"
#include "graph/base/tensor.h"

namespace tracefuse {

// A numeric tensor whose elements the caller must all write. A large one takes the buffer that a
// tensor of its size gave up last, so a step that replaces its weights alternates between two
// buffers for each, and neither clears memory nor faults pages in.
absl::StatusOr<Tensor> AllocateResult(DType dtype, const Dims& dims);

// A numeric tensor with elements of its own, for one whose buffer a caller may reuse.
Tensor CopyOf(const Tensor& tensor);

}  // namespace tracefuse
