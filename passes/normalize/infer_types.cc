#include "passes/normalize/infer_types.h"

#include <algorithm>
#include <map>

#include "graph/ir/list_type.h"
#include "passes/rewriting/edge_copier.h"
#include "passes/rewriting/rewriter.h"

namespace tracefuse {
namespace {

using Given = std::vector<std::pair<Value, Type>>;

class Inferrer {
 public:
  GraphPtr Run(const Graph& graph, const Given& given) {
    const absl::flat_hash_map<Value, Type> fixed(given.begin(), given.end());
    EdgeCopier copier(graph);
    for (const Node* node : graph.nodes()) {
      NodeSpec spec = node->spec();
      if (spec.def != nullptr) Infer(*node, copier, spec);
      for (const Value& output : fixed.empty() ? Values() : node->outputs()) {
        if (const auto type = fixed.find(output); type != fixed.end())
          spec.types[output.index()] = type->second;
      }
      copier.Add(*node, std::move(spec));
    }
    return std::move(copier).Finish(graph.parameters, graph.results);
  }

 private:
  void Infer(const Node& node, const EdgeCopier& copier, NodeSpec& spec) {
    if (spec.attrs.Find(kFaultAttr) || spec.op == "Placeholder") return;
    Values inputs = node.inputs();
    for (Value& input : inputs) input = copier.Translate(input);
    if (!Bodies(spec.attrs).empty()) {
      const auto operands = absl::MakeSpan(inputs).subspan(
          IsIf(node) || IsCase(node) ? std::min<size_t>(1, inputs.size()) : 0);
      spec.attrs = MapBodies(spec.attrs, [&](const GraphPtr& body) {
                     return Function(body, operands, IsWhile(node));
                   }).value_or(spec.attrs);
    }
    NodeSpec checked = WithInputs(node, std::move(inputs));
    checked.attrs = spec.attrs;
    if (checker_.Infer(checked) && checked.types.size() == spec.types.size())
      spec.types = std::move(checked.types);
    checker_.TakeStatus().IgnoreError();
  }

  // A function is shown once, so it takes its types from its first use and lends them to no call
  // with other shapes.
  GraphPtr Function(const GraphPtr& body, absl::Span<const Value> operands, bool is_loop) {
    if (operands.size() != body->parameters.size()) return body;
    Given given;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Type& type = operands[i].type();
      given.emplace_back(body->parameters[i],
                         is_loop && IsNumeric(type.dtype) ? Type{type.dtype, type.shape} : type);
    }
    auto& [first, typed] = functions_[body.get()];
    if (typed != nullptr) {
      const auto same = [](const auto& a, const auto& b) {
        return SameType(a.second, b.second) && a.second.elements == b.second.elements;
      };
      return std::ranges::equal(first, given, same) ? typed : body;
    }
    first = given;
    typed = Run(*body, given);
    if (!is_loop || typed->results.size() != given.size()) return typed;
    bool changes = false;
    for (size_t i = 0; i < given.size(); ++i) {
      const Type& next = typed->results[i].type();
      if (!IsNumeric(next.dtype) || Refine(next.shape, given[i].second.shape)) continue;
      given[i].second.shape = Generalize(next.shape, given[i].second.shape);
      changes = true;
    }
    return changes ? typed = Run(*body, given) : typed;
  }

  Rewriter checker_;
  std::map<const Graph*, std::pair<Given, GraphPtr>> functions_;
};

}  // namespace

GraphPtr InferTypes(const Graph& graph, const Given& given) { return Inferrer().Run(graph, given); }

}  // namespace tracefuse
