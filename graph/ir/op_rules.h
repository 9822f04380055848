// The rules that define an op's shapes, kernel and gradient, as custom ops give them too.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse {

// One application of an op, as its rules see it. The attrs have their defaults filled in.
struct OpCall {
  const OpDef& def;  // Internal.
  const Values& inputs;
  const AttrMap& attrs;
  // What the shape rule gave. Empty while it runs.
  const std::vector<Type>& types;

  const Value& operator[](int index) const { return inputs[index]; }
  // The first result's dims and dtype.
  const Dims& dims() const { return types[0].shape.dims(); }
  DType dtype() const { return types[0].dtype; }
};

// Rules report a fault through Fail() or Require() in graph/ir/builder.h. A shape rule may leave a
// dtype invalid, and the signature then gives it.
using ShapeRule = std::function<std::vector<Type>(const OpCall&)>;
// One gradient per input, in public ops; a default Value where there is none.
using GradientRule = std::function<Values(const OpCall&, const Values& outputs, const Values& dy)>;
using HostKernel =
    std::function<absl::StatusOr<std::vector<Tensor>>(const AttrMap&, absl::Span<const Tensor>)>;

}  // namespace tracefuse
