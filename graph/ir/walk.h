// Ways to walk and query graphs that loaders, passes and the runtime share.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse {

// A loader leaves this string attr on a node that it could not read. The fault is reported only if
// an output needs the node.
inline constexpr char kFaultAttr[] = "_fault";

// Pruning leaves this bool attr on a node of an unknown op that may have an effect, so that the
// node is refused and not dropped.
inline constexpr char kMayActAttr[] = "_may_act";

struct Ordering {
  std::vector<int> order;  // Each item after those that it depends on.
  std::vector<int> cycle;  // If not empty: items that depend on each other, and `order` is partial.
};

// Orders `roots` and all that they depend on, without recursion. `dependencies` is asked once about
// each item, and appends to the vector.
Ordering PostOrder(const std::vector<int>& roots,
                   absl::FunctionRef<void(int, std::vector<int>&)> dependencies);

// The nodes that `node` reads, and those that it waits for.
std::vector<const Node*> Predecessors(const Node& node);
// `roots`, which are of one graph, and all that they need, in that graph's order.
std::vector<const Node*> Ancestry(std::vector<const Node*> roots);

// The graphs that a node's attrs hold, in the attrs' order.
std::vector<GraphPtr> Bodies(const AttrMap& attrs);

// `attrs` with each of those graphs replaced.
absl::StatusOr<AttrMap> MapBodies(const AttrMap& attrs,
                                  absl::FunctionRef<absl::StatusOr<GraphPtr>(const GraphPtr&)> map);

// Visits the nodes of a graph and, once each, of the graphs nested in it.
void ForEachNestedNode(const Graph& graph, absl::FunctionRef<void(const Node&)> visit);

// Whether running the node matters though nothing reads its outputs.
bool HasEffect(const Node& node);

// Whether any input is the handle of a variable, or of another resource.
bool TakesResource(const Node& node);

// What `value` is a copy of, through Identity nodes.
Value SkipIdentities(Value value);

// Whether the op is StatelessWhile or While, and so on.
bool IsCall(const Node& node);
bool IsWhile(const Node& node);
bool IsIf(const Node& node);
bool IsCase(const Node& node);
// VarHandleOp, or TensorFlow 1's reference variables.
bool IsVariable(const Node& node);
// Equal for the nodes that stand for one variable.
std::string VariableKey(const Node& variable);

// A predicate holds if it is a scalar other than zero, or any other tensor that is not empty.
bool IsTrue(const Tensor& predicate);
// The branches of an If (else, then) or of a Case, in the order that the first input selects them.
std::vector<GraphPtr> Branches(const Node& node);
// The index in Branches() that the value of the first input selects.
int SelectedBranch(const Node& node, const Tensor& selector);

}  // namespace tracefuse
