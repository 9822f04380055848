#include "graph/io/foreign/constants.h"

#include <algorithm>

#include "graph/base/limits.h"
#include "graph/base/status.h"

namespace tracefuse {

absl::Status CheckStoredDims(const Dims& dims) {
  Dims nonzero = dims;
  std::ranges::replace(nonzero, 0, 1);
  if (dims.size() > kMaxRankInFile || std::ranges::any_of(dims, [](int64_t n) { return n < 0; }) ||
      ElementCount(nonzero) > kMaxTensorBytes) {
    return InvalidArgument(
        "its dims are negative, or exceed the limits on a tensor's rank and size");
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> TensorOfBytes(DType dtype, const Dims& dims, absl::string_view bytes,
                                     const std::shared_ptr<const void>& owner) {
  const int64_t needed = ElementCount(dims) * SizeOf(dtype);
  if (bytes.size() != needed)
    return InvalidArgument("it needs ", needed, " bytes of data, but has ", bytes.size());
  const bool is_aligned = reinterpret_cast<uintptr_t>(bytes.data()) % SizeOf(dtype) == 0;
  // A bool must be 0 or 1, whatever the file has.
  if (is_aligned && dtype != DType::kBool && needed > 0)
    return Tensor::Wrap(dtype, dims,
                        {std::const_pointer_cast<void>(owner), const_cast<char*>(bytes.data())});
  TRACEFUSE_ASSIGN_OR_RETURN(Tensor copy, Tensor::Allocate(dtype, dims));
  std::ranges::transform(bytes, copy.mutable_data(), [&](char byte) {
    return static_cast<std::byte>(dtype == DType::kBool ? byte != 0 : byte);
  });
  return copy;
}

absl::StatusOr<Tensor> RoomForSparse(DType dtype, const Dims& dims, int64_t& total_bytes) {
  const int64_t bytes = ElementCount(dims) * SizeOf(dtype);
  if (bytes > kMaxConstantBytes || (total_bytes += bytes) > kMaxAllConstantBytes)
    return InvalidArgument("written out, it exceeds the limit on the size of constants");
  return Tensor::Allocate(dtype, dims);
}

}  // namespace tracefuse
