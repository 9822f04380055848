// ONNX's numbers for the types of elements.
#pragma once

#include <string>

#include "graph/base/dtype.h"

namespace tracefuse::onnx {

struct ElementType {
  // A type that is not supported has an invalid dtype, and only a name.
  static ElementType Of(int64_t number);

  std::string name;
  DType dtype = DType::kInvalid;
  int bits = 0;  // 2 or 4 for the integers that are narrower than their dtype, and otherwise 0.
};

}  // namespace tracefuse::onnx
