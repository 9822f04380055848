// Host kernels that are made once for a node, and may keep what they prepare.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/ir/op_def.h"

namespace tracefuse {

using BoundKernel = std::function<absl::StatusOr<std::vector<Tensor>>(absl::Span<const Tensor>)>;
using KernelFactory = std::function<absl::StatusOr<BoundKernel>(const AttrMap&)>;

void RegisterKernelFactory(const std::string& op, KernelFactory factory);

// Empty if the node's op has no factory. Errors, the kernel's too, name the node.
absl::StatusOr<BoundKernel> CreateKernel(const NodeSpec& node);

}  // namespace tracefuse
