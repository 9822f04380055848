#include "graph/ir/graph.h"

#include <ostream>

#include "graph/ir/describe.h"
#include "graph/ir/op_def.h"

namespace tracefuse {

std::ostream& operator<<(std::ostream& out, const Type& type) {
  return out << type.dtype << type.shape;
}

const Type& Value::type() const {
  static const Type kUnknown;
  if (const Handle* eager = handle()) return eager->type();
  return node_ != nullptr && index_ < node_->output_count() ? node_->spec().types[index_]
                                                            : kUnknown;
}

const Tensor* Value::constant() const {
  if (const Handle* eager = handle()) {
    return eager->is_ready() && eager->Read().ok() ? &*eager->Read() : nullptr;
  }
  if (node_ == nullptr || node_->op() != "Const") return nullptr;
  return std::get_if<Tensor>(node_->attrs().Find("value"));
}

std::string Value::name() const {
  if (node_ == nullptr) return "";
  return index_ == 0 ? node_->name() : node_->name() + ":" + std::to_string(index_);
}

Primitive Node::primitive() const {
  return spec_.def != nullptr ? spec_.def->primitive : Primitive::kNone;
}

Values Node::outputs() const {
  Values values;
  values.reserve(output_count());
  for (int index = 0; index < output_count(); ++index) values.push_back(output(index));
  return values;
}

std::ostream& operator<<(std::ostream& out, const Node& node) {
  return out << Describe(node.spec());
}

Node* Graph::Add(NodeSpec spec) {
  Node* node = new Node(this, static_cast<int>(nodes_.size()), std::move(spec));
  storage_.emplace_back(node);
  nodes_.push_back(node);
  for (int operand = 0; operand < node->inputs().size(); ++operand) {
    if (Node* producer = node->input(operand).node()) producer->uses_.push_back({node, operand});
  }
  return node;
}

void Graph::SetBackEdge(Node* user, int operand, Value value) {
  user->spec_.inputs[operand] = value;
  value.node()->uses_.push_back({user, operand});
}

}  // namespace tracefuse
