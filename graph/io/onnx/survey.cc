#include "graph/io/onnx/survey.h"

#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/base/limits.h"
#include "graph/io/onnx/table.h"
#include "graph/ir/walk.h"

namespace tracefuse::onnx {

std::string QualifiedName(const std::string& domain, const std::string& op) {
  return domain.empty() || domain == "ai.onnx" ? op : domain + "." + op;
}

std::string OpOf(const schema::Node& node) { return QualifiedName(node.domain(), node.op_type()); }

std::string NameOf(const schema::Node& node) {
  if (!node.name().empty()) return node.name();
  const auto output = std::ranges::find(node.output(), false, &std::string::empty);
  return output != node.output().end() ? *output : node.op_type();
}

std::vector<std::string> NamesRead(const schema::Node& node) {
  std::vector<std::string> names(node.input().begin(), node.input().end());
  for (const schema::Attribute& attr : node.attribute()) {
    if (!attr.has_g()) continue;
    const schema::Graph& graph = attr.g();
    absl::flat_hash_set<std::string> seen;
    for (const auto& input : graph.input()) seen.insert(input.name());
    for (const auto& tensor : graph.initializer()) seen.insert(tensor.name());
    for (const auto& tensor : graph.sparse_initializer()) seen.insert(tensor.values().name());
    for (const auto& inner : graph.node())
      seen.insert(inner.output().begin(), inner.output().end());
    const auto read = [&](const std::string& name) {
      if (!name.empty() && seen.insert(name).second) names.push_back(name);
    };
    for (const auto& inner : graph.node()) std::ranges::for_each(NamesRead(inner), read);
    for (const auto& output : graph.output()) read(output.name());
  }
  return names;
}

absl::StatusOr<std::vector<const schema::Node*>> InOrder(const Nodes& nodes) {
  absl::flat_hash_map<absl::string_view, int> makers;
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].output()) {
      if (!output.empty() && !makers.emplace(output, i).second)
        return InvalidArgument("two outputs of nodes have the name '", output, "'");
    }
  }
  std::vector<int> all(nodes.size());
  std::iota(all.begin(), all.end(), 0);
  const Ordering ordering = PostOrder(all, [&](int i, std::vector<int>& before) {
    for (const std::string& name : NamesRead(nodes[i])) {
      if (const auto maker = makers.find(name); maker != makers.end())
        before.push_back(maker->second);
    }
  });
  if (!ordering.cycle.empty())
    return InvalidArgument("node '", NameOf(nodes[ordering.cycle[0]]), "' is part of a cycle");
  std::vector<const schema::Node*> ordered;
  for (const int i : ordering.order) ordered.push_back(&nodes[i]);
  return ordered;
}

void CountNestedOps(const Nodes& nodes, std::map<std::string, int64_t>& counts) {
  for (const schema::Node& node : nodes) {
    for (const schema::Attribute& attr : node.attribute()) {
      for (const schema::Node& inner : attr.g().node()) ++counts[OpOf(inner)];
      CountNestedOps(attr.g().node(), counts);
    }
  }
}

Functions::Functions(const schema::Model& model) {
  for (const schema::Function& function : model.functions())
    by_name_and_overload_[{QualifiedName(function.domain(), function.name()),
                           function.overload()}] = &function;
}

const schema::Function* Functions::Called(const schema::Node& node) const {
  const auto found = by_name_and_overload_.find({OpOf(node), node.overload()});
  return found != by_name_and_overload_.end() ? found->second : nullptr;
}

absl::StatusOr<int64_t> Functions::InlinedSize(const Nodes& nodes, int depth, Sizes& sizes) const {
  int64_t size = nodes.size();
  for (const schema::Node& node : nodes) {
    if (depth > kMaxNesting) {
      return InvalidArgument("node '", NameOf(node),
                             "': functions are recursive, or nest more than ", kMaxNesting,
                             " deep");
    }
    for (const schema::Attribute& attr : node.attribute()) {
      TRACEFUSE_ASSIGN_OR_RETURN(const int64_t inner,
                                 InlinedSize(attr.g().node(), depth + 1, sizes));
      size += inner;
    }
    if (const schema::Function* function = Called(node)) {
      if (!sizes.contains(function)) {
        TRACEFUSE_ASSIGN_OR_RETURN(const int64_t inner,
                                   InlinedSize(function->node(), depth + 1, sizes));
        sizes[function] = inner;
      }
      size += sizes[function];
    }
    if (size > kMaxNodes) {
      return InvalidArgument("with its calls inlined, the graph exceeds the limit of ", kMaxNodes,
                             " nodes");
    }
  }
  return size;
}

absl::Status Functions::CheckInlinedSize(const Nodes& nodes) const {
  Sizes sizes;
  return InlinedSize(nodes, 0, sizes).status();
}

std::vector<Obstacle> Functions::OwnObstacles(const schema::Node& node) const {
  if (Called(node) != nullptr) return {};
  const std::string op = OpOf(node);
  const Translation* known = OpTable::Get().Find(op);
  // A bare name that is also one of TensorFlow's would pass for that op.
  if (known == nullptr) return {{FindOp(op) != nullptr ? "ai.onnx." + op : op, NameOf(node)}};
  std::vector<Obstacle> obstacles;
  for (const schema::Attribute& attr : node.attribute()) {
    if (!attr.name().starts_with('_') && std::ranges::count(known->attrs, attr.name()) == 0)
      obstacles.push_back({Cat(op, " with the attribute '", attr.name(), "'"), NameOf(node)});
  }
  const bool repeats = !known->inputs.empty() && known->inputs.back().ends_with('*');
  for (int i = static_cast<int>(known->inputs.size()); i < node.input_size() && !repeats; ++i) {
    if (!node.input(i).empty()) obstacles.push_back({Cat(op, " with input ", i), NameOf(node)});
  }
  return obstacles;
}

std::vector<Obstacle> Functions::InnerObstacles(const schema::Node& node) const {
  std::vector<Obstacle> obstacles;
  std::set<const schema::Function*> seen = {nullptr};
  for (std::vector<const schema::Node*> todo = {&node}; !todo.empty();) {
    const schema::Node& next = *todo.back();
    todo.pop_back();
    const auto visit = [&](const Nodes& nodes) {
      for (const schema::Node& inner : nodes) {
        std::ranges::move(OwnObstacles(inner), std::back_inserter(obstacles));
        todo.push_back(&inner);
      }
    };
    for (const schema::Attribute& attr : next.attribute()) visit(attr.g().node());
    if (seen.insert(Called(next)).second) visit(Called(next)->node());
  }
  return obstacles;
}

}  // namespace tracefuse::onnx
