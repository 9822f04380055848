#include "tracing/driver/evident_outputs.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "graph/ir/walk.h"

namespace tracefuse {
namespace {

// TensorFlow puts these nodes in scopes such as "gradients", "save_1" or "Initializer".
bool IsInHousekeepingScope(const Node& node) {
  const std::vector<absl::string_view> parts = absl::StrSplit(node.name(), '/');
  return std::any_of(parts.begin(), parts.end() - 1, [](absl::string_view scope) {
    scope = scope.substr(0, scope.find_last_not_of("_0123456789") + 1);
    return scope == "gradients" || scope == "gradient_tape" || scope == "save" ||
           scope == "Initializer" || absl::StartsWith(scope, "report_uninitialized");
  });
}

bool IsHousekeeping(const Node& node) {
  const std::string& op = node.op();
  return op.starts_with("Apply") || op.starts_with("ResourceApply") ||
         op.starts_with("SparseApply") || op.starts_with("Save") || op.starts_with("Restore") ||
         op.ends_with("Summary") || op.ends_with("Initialized") || op == "VarIsInitializedOp" ||
         IsInHousekeepingScope(node);
}

// What is left unread in graphs that compute something else.
bool IsLeftover(const Node& node) {
  const Node& source = *SkipIdentities(node.output()).node();
  const std::string& op = source.op();
  return op == "Switch" || node.op() == "Exit" || op == "Enter" || op == "NextIteration" ||
         op == "ReadVariableOp" || op.starts_with("Assign") || IsVariable(source) ||
         node.op().starts_with("Placeholder") || node.output().dtype() == DType::kResource;
}

}  // namespace

Values EvidentOutputs(const Graph& graph) {
  const size_t count = graph.nodes().size();
  std::vector<bool> is_aside(count);
  std::vector<bool> is_fed(count);
  std::vector<bool> is_read(count);
  for (const Node* node : graph.nodes()) {
    const int id = node->id();
    is_aside[id] = IsHousekeeping(*node);
    is_fed[id] = node->op().starts_with("Placeholder") || node->op() == "IteratorGetNext";
    for (const Value& input : node->inputs()) {
      is_aside[id] = is_aside[id] || is_aside[input.node()->id()];
      is_fed[id] = is_fed[id] || is_fed[input.node()->id()];
    }
    if (is_aside[id]) continue;
    for (const Value& input : node->inputs()) is_read[input.node()->id()] = true;
    for (const Node* input : node->control_inputs()) is_read[input->id()] = true;
  }

  // Each rank of candidates stands in only if there is none of a better one.
  Values ranked[4];
  for (const Node* node : graph.nodes()) {
    const int id = node->id();
    if (is_aside[id] || is_read[id] || node->output_count() == 0) continue;
    const bool is_shape = node->op() == "Shape" || node->op() == "Rank" || node->op() == "Size";
    Values& outputs = ranked[IsLeftover(*node) ? 3 : !is_fed[id] ? 2 : is_shape ? 1 : 0];
    const Values all = node->op().starts_with("FusedBatchNorm") || node->op() == "Merge"
                           ? Values{node->output()}
                           : node->outputs();
    outputs.insert(outputs.end(), all.begin(), all.end());
  }
  const auto* best =
      std::ranges::find_if(ranked, [](const Values& outputs) { return !outputs.empty(); });
  return best == std::end(ranked) ? Values() : *best;
}

}  // namespace tracefuse
