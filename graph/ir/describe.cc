#include "graph/ir/describe.h"

#include "absl/strings/str_cat.h"

namespace tracefuse {

std::string Describe(const NodeSpec& node) {
  const std::string& name = node.origin.empty() ? node.name : node.origin;
  if (node.location.starts_with('(') && node.location.ends_with(')'))
    return absl::StrCat("node '", name, "' ", node.location);
  const std::string text =
      name.empty() ? node.op : absl::StrCat("node '", name, "' (", node.op, ")");
  return node.location.empty() ? text : absl::StrCat(text, " at ", node.location);
}

std::string ForeignLocation(absl::string_view op) { return absl::StrCat("(", op, ")"); }

}  // namespace tracefuse
