#include "graph/ir/transform.h"

namespace tracefuse {

NodeSpec WithInputs(const Node& node, Values inputs) {
  const NodeSpec& old = node.spec();
  return {old.name,  old.op,    old.def,    std::move(inputs), {},
          old.attrs, old.types, old.origin, old.location};
}

NestedGraph BuildNested(Builder::Mode mode, const Values& arguments,
                        absl::FunctionRef<Values(const Values&)> function) {
  Builder& outer = Builder::Current();
  Builder inner(mode);
  Values parameters;
  for (const Value& x : arguments) parameters.push_back(inner.Parameter({x.dtype(), x.shape()}));
  Values results;
  inner.Guard([&] { results = function(parameters); });
  const absl::StatusOr<GraphPtr> graph = inner.Finish(results);
  outer.Propagate(graph.status());
  return {graph.value_or(nullptr), inner.captures()};
}

}  // namespace tracefuse
