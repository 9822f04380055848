// What a program can add: ops with kernels, gradients, passes, and plugins that bring those.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "graph/ir/op_rules.h"
#include "passes/custom_passes.h"  // IWYU pragma: export

namespace tracefuse {

// A kernel for one set of attrs. It may be called from several threads at once.
using Kernel = std::function<absl::StatusOr<std::vector<Tensor>>(absl::Span<const Tensor>)>;

// It runs on the host, between compiled clusters, and its results depend only on its inputs.
struct CustomOp {
  // Such as "Scale(x: T) -> y: T; T: float32, by = 2.0". The manual has the grammar.
  std::string signature;
  // One Type per result, of which only the shape counts. The signature gives the dtypes.
  ShapeRule shape;
  // One of these two. `create` runs once for a node, and what its kernel holds is destroyed with
  // the compiled function.
  HostKernel kernel;
  std::function<absl::StatusOr<Kernel>(const AttrMap&)> create;
  GradientRule gradient;  // Optional.
};

// Afterwards Call() knows the op by name, as do loaded models. Refuses a name that is taken.
absl::Status RegisterCustomOp(CustomOp op);

// Refuses an op that has a gradient. No other thread may be using the op.
absl::Status RegisterGradient(const std::string& op, GradientRule gradient);

// For a pass. `rule` sees each node with the new values of its inputs, in nested graphs too. It
// gives the values, made with op functions, that replace the node's outputs, or nothing to keep it.
using RewriteRule = std::function<std::optional<Values>(const Node& node, const Values& inputs)>;
absl::StatusOr<GraphPtr> RewriteGraph(const GraphPtr& graph, const RewriteRule& rule);

// Opens a shared library and calls its tracefuse_plugin_init, which tracing/c_api.h declares.
// Loading one again does nothing.
absl::Status LoadPlugin(const std::string& path);

}  // namespace tracefuse
