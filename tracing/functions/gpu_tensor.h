// An array in a GPU's memory, which passes from call to call, and to other libraries, with no copy.
#pragma once

#include <memory>
#include <string>

#include "graph/base/tensor.h"

struct DLManagedTensor;

namespace tracefuse {

// Dense and row-major. Copies share their elements, which tracefuse never changes.
//
// All work on these is ordered on the legacy default stream of their device. So a call can return
// its results before they are computed, and whatever reads them on that stream sees them whole.
class GpuTensor {
 public:
  // `device` is "cuda", "cuda:1" and so on, or "cuda-sim".
  static absl::StatusOr<GpuTensor> Upload(const Tensor& tensor, const std::string& device = "cuda");
  // Owns `tensor` from now on, even if it fails. That must be dense, and ready on the legacy
  // default stream, as DLPack's protocol leaves it for the stream 1.
  static absl::StatusOr<GpuTensor> FromDlpack(DLManagedTensor* tensor);

  // Waits for the elements.
  absl::StatusOr<Tensor> Download() const;
  // What is put on the consumer's CUstream from now on waits for the elements. Null asks for no
  // such order. The consumer calls the result's deleter.
  absl::StatusOr<DLManagedTensor*> ToDlpack(void* stream) const;

  DType dtype() const { return dtype_; }
  const Dims& dims() const { return dims_; }
  std::string device() const;  // "cuda:0" and so on, or "cuda-sim".
  void* data() const;

  // Internal. Its elements are not yet set.
  static absl::StatusOr<GpuTensor> Allocate(DType dtype, Dims dims, const std::string& device);

 private:
  struct Memory;

  GpuTensor(DType dtype, Dims dims, std::shared_ptr<Memory> memory)
      : dtype_(dtype), dims_(std::move(dims)), memory_(std::move(memory)) {}

  DType dtype_;
  Dims dims_;
  std::shared_ptr<Memory> memory_;
};

}  // namespace tracefuse
