#include "graph/io/onnx/element_type.h"

#include "graph/base/status.h"

namespace tracefuse::onnx {

ElementType ElementType::Of(int64_t number) {
  using enum DType;
  struct Row {
    DType dtype;
    const char* name = nullptr;  // Where it is not the dtype's.
    int bits = 0;
  };
  constexpr Row kRows[] = {{kInvalid, "undefined"},
                           {kFloat32},
                           {kUInt8},
                           {kInt8},
                           {kUInt16},
                           {kInt16},
                           {kInt32},
                           {kInt64},
                           {kInvalid, "string"},
                           {kBool},
                           {kFloat16},
                           {kFloat64},
                           {kUInt32},
                           {kUInt64},
                           {kComplex64},
                           {kComplex128},
                           {kBFloat16},
                           {kInvalid, "float8e4m3fn"},
                           {kInvalid, "float8e4m3fnuz"},
                           {kInvalid, "float8e5m2"},
                           {kInvalid, "float8e5m2fnuz"},
                           {kUInt8, "uint4", 4},
                           {kInt8, "int4", 4},
                           {kInvalid, "float4e2m1"},
                           {kInvalid, "float8e8m0"},
                           {kUInt8, "uint2", 2},
                           {kInt8, "int2", 2},
                           {kInvalid, "float6e2m3"},
                           {kInvalid, "float6e3m2"}};
  if (number < 0 || number >= std::ssize(kRows)) return {Cat("number ", number)};
  const auto& [dtype, name, bits] = kRows[number];
  return {name != nullptr ? name : std::string(Name(dtype)), dtype, bits};
}

}  // namespace tracefuse::onnx
