#include "tracing/functions/introspection.h"

#include "graph/base/status.h"
#include "graph/base/suggest.h"
#include "graph/ir/op_def.h"
#include "tracing/eager/handles.h"

namespace tracefuse {
namespace {

template <typename Owner>
absl::Status CheckIndex(int64_t index, int64_t count, const char* what, const Owner& owner) {
  if (index >= 0 && index < count) return absl::OkStatus();
  return absl::OutOfRangeError(Cat(what, " ", index, " is out of range: ", owner, " has ", count));
}

absl::Status Missing(const char* what, absl::string_view name,
                     const std::vector<absl::string_view>& known) {
  return absl::NotFoundError(Cat("there is no ", what, " '", name, "'", DidYouMean(name, known)));
}

}  // namespace

absl::StatusOr<const Node*> NodeAt(const Graph& graph, int64_t index) {
  TRACEFUSE_RETURN_IF_ERROR(CheckIndex(index, std::ssize(graph.nodes()), "node", "the graph"));
  return graph.nodes()[index];
}

absl::StatusOr<const Node*> FindNode(const Graph& graph, absl::string_view name) {
  std::vector<absl::string_view> known;
  for (const Node* node : graph.nodes()) {
    if (known.emplace_back(node->name()) == name) return node;
  }
  return Missing("node", name, known);
}

absl::StatusOr<Value> InputAt(const Node& node, int64_t index) {
  TRACEFUSE_RETURN_IF_ERROR(CheckIndex(index, std::ssize(node.inputs()), "input", node));
  return node.inputs()[index];
}

absl::StatusOr<const Node*> ControlInputAt(const Node& node, int64_t index) {
  TRACEFUSE_RETURN_IF_ERROR(
      CheckIndex(index, std::ssize(node.control_inputs()), "control input", node));
  return node.control_inputs()[index];
}

absl::StatusOr<Value> OutputAt(const Node& node, int64_t index) {
  TRACEFUSE_RETURN_IF_ERROR(CheckIndex(index, node.output_count(), "output", node));
  return node.output(static_cast<int>(index));
}

absl::StatusOr<Use> UseAt(const Node& node, int64_t index) {
  TRACEFUSE_RETURN_IF_ERROR(CheckIndex(index, std::ssize(node.uses()), "use", node));
  return node.uses()[index];
}

absl::StatusOr<Values> FindInputs(const Node& node, absl::string_view argument) {
  std::vector<absl::string_view> known;
  size_t begin = 0;
  for (size_t i = 0; node.def() != nullptr && i < node.def()->inputs.size(); ++i) {
    const ArgDef& arg = node.def()->inputs[i];
    const size_t end = std::min<size_t>(begin + std::max<int64_t>(ArgCount(arg, node.attrs()), 0),
                                        node.inputs().size());
    if (known.emplace_back(arg.name) == argument) return internal::Some(node.inputs(), begin, end);
    begin = end;
  }
  return Missing("input", argument, known);
}

absl::StatusOr<const AttrMap::Entry*> AttrAt(const AttrMap& attrs, int64_t index) {
  TRACEFUSE_RETURN_IF_ERROR(CheckIndex(index, attrs.end() - attrs.begin(), "attr", "the node"));
  return &attrs.begin()[index];
}

absl::StatusOr<const Attr*> FindAttr(const AttrMap& attrs, absl::string_view name) {
  std::vector<absl::string_view> known;
  for (const auto& [key, value] : attrs) {
    if (known.emplace_back(key) == name) return &value;
  }
  return Missing("attr", name, known);
}

const char* KindName(const Attr& attr) {
  constexpr const char* kNames[] = {"int",    "float",  "bool",    "string", "type",  "shape",
                                    "tensor", "func",   "ints",    "floats", "bools", "strings",
                                    "types",  "shapes", "tensors", "funcs"};
  static_assert(std::size(kNames) == std::variant_size_v<Attr>);
  return kNames[attr.index()];
}

absl::StatusOr<const Attr*> internal::FindAttrLike(const AttrMap& attrs, absl::string_view name,
                                                   const Attr& empty) {
  TRACEFUSE_ASSIGN_OR_RETURN(const Attr* const attr, FindAttr(attrs, name));
  if (attr->index() == empty.index()) return attr;
  const Attr empty_list = Dims();  // It is of every kind of list.
  if (*attr == empty_list && empty.index() > empty_list.index()) return &empty;
  return InvalidArgument("attr '", name, "' is of kind ", KindName(*attr), ", not ",
                         KindName(empty));
}

}  // namespace tracefuse
