// TensorFlow Lite's sparse weights.
#pragma once

#include "graph/base/tensor.h"
#include "graph/io/tflite/options.h"

namespace tracefuse::tflite {

// Writes the elements in `stored` to their places in `dense`, which is zeros.
absl::Status Densify(const schema::Sparsity& sparsity, absl::string_view stored, Tensor& dense);

}  // namespace tracefuse::tflite
