#include "graph/ir/walk.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/base/status.h"
#include "graph/ir/op_def.h"

namespace tracefuse {

Ordering PostOrder(const std::vector<int>& roots,
                   absl::FunctionRef<void(int, std::vector<int>&)> dependencies) {
  Ordering result;
  absl::flat_hash_map<int, bool> finished;
  std::vector<int> path;
  std::vector<size_t> floors;  // For each item of the path: where its dependencies start in `todo`.
  std::vector<int> todo(roots.rbegin(), roots.rend());
  while (!todo.empty() || !path.empty()) {
    if (!path.empty() && todo.size() == floors.back()) {
      finished[path.back()] = true;
      result.order.push_back(path.back());
      path.pop_back();
      floors.pop_back();
      continue;
    }
    const int item = todo.back();
    todo.pop_back();
    if (const auto [entry, is_new] = finished.emplace(item, false); !is_new) {
      if (entry->second) continue;
      result.cycle.assign(std::ranges::find(path, item), path.end());
      break;
    }
    path.push_back(item);
    floors.push_back(todo.size());
    dependencies(item, todo);
    std::reverse(todo.begin() + static_cast<ptrdiff_t>(floors.back()), todo.end());
  }
  return result;
}

std::vector<const Node*> Predecessors(const Node& node) {
  std::vector<const Node*> nodes(node.control_inputs().begin(), node.control_inputs().end());
  for (const Value& input : node.inputs()) nodes.push_back(input.node());
  return nodes;
}

std::vector<const Node*> Ancestry(std::vector<const Node*> roots) {
  absl::flat_hash_set<const Node*> found;
  while (!roots.empty()) {
    const Node* node = roots.back();
    roots.pop_back();
    if (found.insert(node).second)
      std::ranges::copy(Predecessors(*node), std::back_inserter(roots));
  }
  std::vector<const Node*> nodes(found.begin(), found.end());
  std::ranges::sort(nodes, {}, &Node::id);
  return nodes;
}

std::vector<GraphPtr> Bodies(const AttrMap& attrs) {
  std::vector<GraphPtr> bodies;
  for (const auto& [name, attr] : attrs) {
    if (const auto* function = std::get_if<FunctionAttr>(&attr)) bodies.push_back(function->body);
    if (const auto* list = std::get_if<std::vector<FunctionAttr>>(&attr)) {
      for (const FunctionAttr& function : *list) bodies.push_back(function.body);
    }
  }
  std::erase(bodies, nullptr);
  return bodies;
}

absl::StatusOr<AttrMap> MapBodies(
    const AttrMap& attrs, absl::FunctionRef<absl::StatusOr<GraphPtr>(const GraphPtr&)> map) {
  AttrMap mapped = attrs;
  for (const auto& [name, attr] : attrs) {
    if (const auto* function = std::get_if<FunctionAttr>(&attr); function && function->body) {
      TRACEFUSE_ASSIGN_OR_RETURN(GraphPtr body, map(function->body));
      mapped.Set(name, FunctionAttr{function->name, std::move(body)});
    } else if (const auto* list = std::get_if<std::vector<FunctionAttr>>(&attr)) {
      std::vector<FunctionAttr> functions = *list;
      for (FunctionAttr& each : functions) {
        if (!each.body) continue;
        TRACEFUSE_ASSIGN_OR_RETURN(each.body, map(each.body));
      }
      mapped.Set(name, std::move(functions));
    }
  }
  return mapped;
}

void ForEachNestedNode(const Graph& graph, absl::FunctionRef<void(const Node&)> visit) {
  std::vector<const Graph*> graphs = {&graph};
  absl::flat_hash_set<const Graph*> seen;
  for (size_t next = 0; next < graphs.size(); ++next) {
    for (const Node* node : graphs[next]->nodes()) {
      visit(*node);
      for (const GraphPtr& body : Bodies(node->attrs())) {
        if (seen.insert(body.get()).second) graphs.push_back(body.get());
      }
    }
  }
}

bool HasEffect(const Node& node) {
  if (node.def() != nullptr ? node.def()->has_effect : node.attrs().Bool(kMayActAttr)) return true;
  return std::ranges::any_of(Bodies(node.attrs()),
                             [](const GraphPtr& body) { return !body->effects.empty(); });
}

bool TakesResource(const Node& node) {
  return std::ranges::count(node.inputs(), DType::kResource, &Value::dtype) > 0;
}

Value SkipIdentities(Value value) {
  while (value && value.node()->op() == "Identity" && value.node()->inputs().size() == 1) {
    value = value.node()->input(0);
  }
  return value;
}

bool IsCall(const Node& node) {
  return node.op() == "PartitionedCall" || node.op() == "StatefulPartitionedCall";
}
bool IsWhile(const Node& node) { return node.op() == "While" || node.op() == "StatelessWhile"; }
bool IsIf(const Node& node) { return node.op() == "If" || node.op() == "StatelessIf"; }
bool IsCase(const Node& node) { return node.op() == "Case" || node.op() == "StatelessCase"; }
bool IsVariable(const Node& node) {
  return node.op() == "VarHandleOp" || node.op() == "VariableV2" || node.op() == "Variable";
}

std::string VariableKey(const Node& variable) {
  const std::string& shared = variable.attrs().String("shared_name");
  return Cat(variable.attrs().String("container"), '\0', shared.empty() ? variable.name() : shared);
}

bool IsTrue(const Tensor& predicate) {
  if (predicate.rank() > 0) return predicate.size() > 0;
  if (predicate.dtype() == DType::kString) return !predicate.elements<std::string>()[0].empty();
  return IsNumeric(predicate.dtype()) && predicate.DoubleAt(0) != 0;
}

std::vector<GraphPtr> Branches(const Node& node) {
  if (!IsIf(node)) return Bodies(node.attrs());
  return {node.attrs().Get<FunctionAttr>("else_branch").body,
          node.attrs().Get<FunctionAttr>("then_branch").body};
}

int SelectedBranch(const Node& node, const Tensor& selector) {
  if (IsIf(node)) return IsTrue(selector) ? 1 : 0;
  const int last = static_cast<int>(Branches(node).size()) - 1;
  const int64_t index =
      selector.size() == 1 && IsInteger(selector.dtype()) ? selector.IntAt(0) : -1;
  return index < 0 || index > last ? last : static_cast<int>(index);
}

}  // namespace tracefuse
