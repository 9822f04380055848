// Ops that a program adds, with kernels in C++. They run on the host, between compiled clusters.
#pragma once

#include <string>

#include "graph/op_def.h"

namespace tracefuse {

struct CustomOp {
  std::string
      signature;      // Such as "Scale(x: T) -> y: T; T: float32, by = 2.0": see graph/signature.h.
  ShapeRule shape;    // One Type per result. The signature gives the dtypes.
  HostKernel kernel;  // May be called from several threads at once.
  GradientRule gradient;  // Optional.
};

// Afterwards Call() knows the op by name, as do loaded models. Refuses a name that is taken.
absl::Status RegisterCustomOp(CustomOp op);

}  // namespace tracefuse
