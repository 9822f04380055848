#include "graph/io/file_graph.h"

#include "absl/container/flat_hash_map.h"

namespace tracefuse {

GraphPtr FileGraph(const Model& model, const GraphPtr& typed) {
  if (model.file_nodes.empty()) return typed;
  const auto graph = std::make_shared<Graph>();
  const auto imported = [&](const std::string& name) {
    const auto found = model.tensors.find(name);
    if (found == model.tensors.end()) return Value();
    return typed->nodes()[found->second.node()->id()]->output(found->second.index());
  };
  absl::flat_hash_map<std::string, Value> shown;
  // A tensor that no node of the file gives is an input or a constant.
  const auto source = [&](const std::string& name) {
    const Value value = imported(name);
    NodeSpec spec{.op = "Const", .types = {value.type()}};
    if (value.node()->inputs().empty()) spec = value.node()->spec();
    spec.name = name;
    return graph->Add(std::move(spec))->output();
  };
  for (const FileNode& node : model.file_nodes) {
    NodeSpec spec{.name = node.name, .op = node.op, .attrs = node.attrs};
    for (const std::string& name : node.inputs) {
      if (!imported(name)) continue;
      if (!shown.contains(name)) shown[name] = source(name);
      spec.inputs.push_back(shown[name]);
    }
    for (const std::string& name : node.outputs) spec.types.push_back(imported(name).type());
    for (const Value& output : graph->Add(std::move(spec))->outputs())
      shown[node.outputs[output.index()]] = output;
  }
  return graph;
}

}  // namespace tracefuse
