// NumPy's .npy and .npz files.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "graph/base/tensor.h"

namespace tracefuse {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// Takes either byte order and either element order.
absl::StatusOr<Tensor> ParseNpy(absl::string_view bytes);
// NumPy has no bfloat16, so such a tensor is written as float32.
absl::StatusOr<std::string> SerializeNpy(const Tensor& tensor);

absl::StatusOr<Tensor> ReadNpy(const std::string& path);
absl::StatusOr<std::vector<NamedTensor>> ReadNpz(const std::string& path);
// Of several arrays with one name, the last is kept.
absl::Status WriteNpz(const std::string& path, const std::vector<NamedTensor>& arrays);

}  // namespace tracefuse
