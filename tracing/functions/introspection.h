// Walking a graph by index and by name. Past the end is an OutOfRange error, and an unknown name a
// NotFound one. graph/ir/graph.h has the lists themselves.
#pragma once

#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse {

absl::StatusOr<const Node*> NodeAt(const Graph& graph, int64_t index);
absl::StatusOr<const Node*> FindNode(const Graph& graph, absl::string_view name);

// The edges into a node, and out of it.
absl::StatusOr<Value> InputAt(const Node& node, int64_t index);
absl::StatusOr<const Node*> ControlInputAt(const Node& node, int64_t index);
absl::StatusOr<Value> OutputAt(const Node& node, int64_t index);
absl::StatusOr<Use> UseAt(const Node& node, int64_t index);
// The inputs that an argument of the op's signature stands for: several if it is a list.
absl::StatusOr<Values> FindInputs(const Node& node, absl::string_view argument);

// In the order of their names.
absl::StatusOr<const AttrMap::Entry*> AttrAt(const AttrMap& attrs, int64_t index);
absl::StatusOr<const Attr*> FindAttr(const AttrMap& attrs, absl::string_view name);
// As signatures spell it, such as "float" or "ints".
const char* KindName(const Attr& attr);

namespace internal {
absl::StatusOr<const Attr*> FindAttrLike(const AttrMap& attrs, absl::string_view name,
                                         const Attr& empty);
}

// T is one of Attr's alternatives. An attr of another kind is an error.
template <typename T>
absl::StatusOr<T> GetAttr(const AttrMap& attrs, absl::string_view name) {
  const Attr empty(std::in_place_type<T>);
  const absl::StatusOr<const Attr*> attr = internal::FindAttrLike(attrs, name, empty);
  if (!attr.ok()) return attr.status();
  return std::get<T>(**attr);
}

}  // namespace tracefuse
