// Adding checked, typed nodes to a graph.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "graph/graph.h"
#include "graph/status.h"

namespace tracefuse {

// While a builder lives, op functions on its thread add to its graph. It keeps the first error, and
// from then on gives default Values, so a formula needs no check per line:
//
//   Builder builder;
//   Value x = builder.Parameter({DType::kFloat32, Dims{4}}, "x");
//   absl::StatusOr<GraphPtr> graph = builder.Finish({x / (Abs(x) + 1)});
class Builder {
 public:
  enum class Mode {
    kRecord,  // Every op becomes a node.
    kLower,   // A public op is replaced by its decomposition, until only primitives are left.
  };

  explicit Builder(Mode mode = Mode::kRecord);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  virtual ~Builder();

  // The innermost builder of this thread. There must be one.
  static Builder& Current();

  Value Parameter(Type type, std::string name = "");

  // Checks `spec` against its op, fills in default attrs and those that the inputs imply (T, N),
  // infers the types and adds the node. `def` and `types` are ignored, and an empty name is made
  // up. An error names the node and its op.
  //
  // An input from an enclosing builder is captured: a constant is copied, and any other value
  // becomes a further parameter. Nodes whose op has_effect are added to the graph's effects.
  virtual Values Emit(NodeSpec spec);

  // Emits the nodes of `graph` with `arguments` for its parameters, and returns its results.
  Values Inline(const Graph& graph, const Values& arguments);

  // The enclosing builders' values that the parameters after the declared ones stand for.
  const Values& captures() const;

  void Fail(absl::Status error);
  const absl::Status& status() const;
  Mode mode() const;
  Graph& graph();

  absl::StatusOr<GraphPtr> Finish(const Values& results);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Applies an op by name in the current builder.
Values ApplyMulti(absl::string_view op, Values inputs, AttrMap attrs = {});
Value Apply(absl::string_view op, Values inputs, AttrMap attrs = {});
Value Constant(Tensor value);

// Fails the current builder. The message gets the name of the node being added.
template <typename... Parts>
Value Fail(const Parts&... parts) {
  Builder::Current().Fail(InvalidArgument(parts...));
  return {};
}

// The graph in primitives. Its shapes must be static, and its ops must have decompositions.
absl::StatusOr<GraphPtr> Lower(const Graph& graph);

}  // namespace tracefuse
