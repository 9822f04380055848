// Tensors from the bytes that a model's file stores.
#pragma once

#include <memory>

#include "graph/base/tensor.h"

namespace tracefuse {

// Refuses dims that are negative, or that exceed the limits on a tensor's rank and size.
absl::Status CheckStoredDims(const Dims& dims);

// The elements are little-endian. The tensor is a view of `bytes`, which `owner` keeps alive,
// unless they are not aligned.
absl::StatusOr<Tensor> TensorOfBytes(DType dtype, const Dims& dims, absl::string_view bytes,
                                     const std::shared_ptr<const void>& owner);

// Zeros for a sparse tensor to be written into. A few bytes can ask for many, so all of a model's
// count against one limit: `total_bytes` is their sum so far.
absl::StatusOr<Tensor> RoomForSparse(DType dtype, const Dims& dims, int64_t& total_bytes);

}  // namespace tracefuse
