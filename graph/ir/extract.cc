#include "graph/ir/extract.h"

namespace tracefuse {

GraphPtr Extract(const Graph& graph, const Values& results, const std::vector<Node*>& effects,
                 const Values& parameters) {
  const std::vector<Node*>& nodes = graph.nodes();
  std::vector<bool> live(nodes.size());
  std::vector<bool> is_parameter(nodes.size());
  for (const Value& result : results) live[result.node()->id()] = true;
  for (const Node* effect : effects) live[effect->id()] = true;
  for (const Value& parameter : parameters) {
    live[parameter.node()->id()] = is_parameter[parameter.node()->id()] = true;
  }
  for (int id = static_cast<int>(nodes.size()) - 1; id >= 0; --id) {
    if (!live[id]) continue;
    if (nodes[id]->primitive() == Primitive::kParameter && !is_parameter[id]) return nullptr;
    for (const Value& input : nodes[id]->inputs()) {
      if (!input || input.node()->id() >= id) return nullptr;
      live[input.node()->id()] = true;
    }
    for (const Node* control : nodes[id]->control_inputs()) live[control->id()] = true;
  }

  auto part = std::make_shared<Graph>();
  std::vector<Node*> copies(nodes.size());
  const auto translate = [&](Values values) {
    for (Value& value : values) value = copies[value.node()->id()]->output(value.index());
    return values;
  };
  for (const Node* node : nodes) {
    if (!live[node->id()]) continue;
    NodeSpec spec = node->spec();
    spec.inputs = translate(std::move(spec.inputs));
    for (Node*& control : spec.control_inputs) control = copies[control->id()];
    copies[node->id()] = part->Add(std::move(spec));
  }
  part->parameters = translate(parameters);
  part->results = translate(results);
  for (const Node* effect : effects) part->effects.push_back(copies[effect->id()]);
  return part;
}

}  // namespace tracefuse
