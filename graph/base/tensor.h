// A dense, row-major array in host memory.
#pragma once

#include <algorithm>
#include <any>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/base/dtype.h"
#include "graph/base/shape.h"

namespace tracefuse {

// The most bytes that one tensor, or one call's temporaries, may take.
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 36;

// Copies share their elements, so only a tensor's maker may write to it. The elements of a kString
// tensor are std::string, and those of kResource and kVariant tensors are std::any.
class Tensor {
 public:
  Tensor() = default;
  // Zeros. For sizes that the caller has checked: it throws std::bad_alloc where Allocate fails.
  Tensor(DType dtype, Dims dims);

  // Zeros, aligned to 64 bytes. Refuses negative dims and more than kMaxTensorBytes.
  static absl::StatusOr<Tensor> Allocate(DType dtype, Dims dims);
  // Views memory that `data` keeps alive (see shared_ptr's aliasing constructor).
  static Tensor Wrap(DType dtype, Dims dims, std::shared_ptr<void> data);
  // `value`, converted to a numeric dtype, in every element.
  static Tensor Full(DType dtype, Dims dims, double value);
  static Tensor FromInts(DType dtype, Dims dims, absl::Span<const int64_t> values);

  template <typename T>
  static Tensor Of(Dims dims, const std::vector<T>& values) {
    Tensor tensor(kDTypeOf<T>, std::move(dims));
    std::copy_n(values.begin(), std::min<int64_t>(values.size(), tensor.size()),
                tensor.mutable_elements<T>().begin());
    return tensor;
  }
  template <typename T>
  static Tensor Scalar(T value) {
    return Of<T>({}, {value});
  }

  DType dtype() const { return dtype_; }
  const Dims& dims() const { return dims_; }
  int rank() const { return static_cast<int>(dims_.size()); }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * SizeOf(dtype_); }

  const std::byte* data() const { return static_cast<const std::byte*>(data_.get()); }
  std::byte* mutable_data() { return static_cast<std::byte*>(data_.get()); }
  // T must be the dtype's C++ type.
  template <typename T>
  absl::Span<const T> elements() const {
    return absl::MakeConstSpan(static_cast<const T*>(data_.get()), size_);
  }
  template <typename T>
  absl::Span<T> mutable_elements() {
    return absl::MakeSpan(static_cast<T*>(data_.get()), size_);
  }

  // One element of a numeric tensor, converted. A complex number gives its real part.
  double DoubleAt(int64_t index) const;
  int64_t IntAt(int64_t index) const;
  Dims ToInts() const;

  // The same elements under dims with the same count.
  Tensor Reshaped(Dims dims) const { return Wrap(dtype_, std::move(dims), data_); }

  // Whether dtype, dims and every bit agree. Resources and variants equal only their own copies.
  bool operator==(const Tensor& other) const;

 private:
  DType dtype_ = DType::kInvalid;
  Dims dims_;
  int64_t size_ = 0;
  std::shared_ptr<void> data_;
};

// "float32[2,2] 1 2 3 4", with only the first few elements of a large tensor.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

}  // namespace tracefuse
