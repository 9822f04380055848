// Copying nodes with their control edges and back edges, for the passes that run while a graph may
// still hold TensorFlow 1 control flow. Later passes use passes/rewriting/rewriter.h.
#pragma once

#include <memory>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "graph/ir/walk.h"

namespace tracefuse {

class EdgeCopier {
 public:
  explicit EdgeCopier(const Graph& old) : copies_(old.nodes().size()) {}

  Graph& graph() { return *graph_; }
  // Makes `value` stand for `old` from now on.
  void Bind(const Value& old, const Value& value) { bound_[old] = value; }
  bool IsBound(const Value& old) const { return bound_.contains(old); }

  // A default Value if the node has not been copied yet.
  Value Translate(const Value& old) const {
    if (const auto found = bound_.find(old); found != bound_.end()) return found->second;
    Node* copy = copies_[old.node()->id()];
    return copy != nullptr ? copy->output(old.index()) : Value();
  }

  // Adds `spec` in the place of `old`. Its inputs may be of either graph. Control edges from nodes
  // that were not copied are dropped.
  Node* Add(const Node& old, NodeSpec spec) {
    const Values inputs = spec.inputs;
    for (Value& input : spec.inputs) {
      if (&input.node()->graph() != graph_.get()) input = Translate(input);
    }
    for (Node*& input : spec.control_inputs) input = copies_[input->id()];
    std::erase(spec.control_inputs, nullptr);
    Node* node = copies_[old.id()] = graph_->Add(std::move(spec));
    for (int operand = 0; operand < inputs.size(); ++operand) {
      if (!node->input(operand)) back_edges_.emplace_back(node, operand, inputs[operand]);
    }
    if (HasEffect(*node)) graph_->effects.push_back(node);
    return node;
  }

  GraphPtr Finish(const Values& old_parameters, const Values& old_results) && {
    for (const auto& [user, operand, old] : back_edges_)
      graph_->SetBackEdge(user, operand, Translate(old));
    for (const Value& old : old_parameters) graph_->parameters.push_back(Translate(old));
    for (const Value& old : old_results) graph_->results.push_back(Translate(old));
    return std::move(graph_);
  }

 private:
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  std::vector<Node*> copies_;
  absl::flat_hash_map<Value, Value> bound_;
  std::vector<std::tuple<Node*, int, Value>> back_edges_;
};

}  // namespace tracefuse
