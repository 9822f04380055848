// What passes are written with: a builder that walks an old graph and makes a new one.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "graph/ir/builder.h"
#include "graph/ir/op_def.h"
#include "graph/ir/transform.h"
#include "graph/ir/walk.h"

namespace tracefuse {

using GraphOr = absl::StatusOr<GraphPtr>;

// The order of the nodes stands for control edges, which a rewritten graph no longer has, and every
// node that has an effect is among the graph's effects.
class Rewriter : public Builder {
 public:
  // Gives the new outputs of an old node, from the new values of its inputs.
  using Rule = absl::FunctionRef<Values(const Node& node, const Values& inputs)>;

  // Applies `rule` to each node but the parameters, and returns the new values of the results.
  Values Walk(const Graph& old, const Values& arguments, Rule rule);

  Values CopyParameters(const Graph& old);
  // Adds a node as it is, without checks.
  Values Append(NodeSpec spec) { return graph().Add(std::move(spec))->outputs(); }
  // Adds the same op on inputs of the same types.
  Values Copy(const Node& node, const Values& inputs) { return Append(WithInputs(node, inputs)); }
  // Checks the node, infers its types and adds it. Op functions call this.
  Values Emit(NodeSpec spec) override;

  // Adds an op that stands for the node being rewritten, and takes its name.
  Values Replace(std::string op, Values inputs, AttrMap attrs = {});

  // The graph, without the nodes that no result or effect needs.
  GraphOr Finish(const Values& results);

  // The value or, having kept the error, a default one.
  template <typename T>
  T Checked(absl::StatusOr<T> result) {
    Propagate(result.status());
    return std::move(result).value_or(T());
  }

  using Builder::Infer;
  using Builder::TakeStatus;

 protected:
  // Gives a nameless node a name and an origin from the node being rewritten.
  void Adopt(NodeSpec& spec);

 private:
  const Node* current_ = nullptr;
};

// Rewrites a graph, and with the same rule the graphs nested in it. The rule returns nothing to
// keep the node. Types must not change.
using LocalRule = absl::FunctionRef<std::optional<Values>(Rewriter&, const Node&, const Values&)>;
GraphOr RewriteNodes(const GraphPtr& graph, LocalRule rule);

// Whether a node of the graph, or of one nested in it, satisfies `test`.
bool Contains(const Graph& graph, absl::FunctionRef<bool(const Node&)> test);

// Functional control flow that stands for `like`, with attrs that match the inputs and bodies.
// Branches are in the order of Branches(), and `is_if` says whether a predicate or an index
// selects.
NodeSpec WhileSpec(const Node& like, Values operands, GraphPtr cond, GraphPtr body);
NodeSpec BranchSpec(const Node& like, bool is_if, Values inputs,
                    const std::vector<GraphPtr>& branches);

NodeSpec ConstantSpec(Tensor value);
// An int32 vector, or int64 if it must be, in the current builder.
Value IndexVector(DimsView values);

}  // namespace tracefuse
