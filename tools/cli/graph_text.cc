#include "tools/cli/graph_text.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "graph/base/status.h"
#include "graph/ir/op_def.h"
#include "tools/cli/terminal.h"

namespace tracefuse::cli {
namespace {

bool IsImplied(const Node& node, const std::string& name, const Attr& attr) {
  const OpDef* def = node.def();
  if (def == nullptr) return false;
  if (const Attr* fallback = def->defaults.Find(name); fallback != nullptr && *fallback == attr)
    return true;
  const auto names_it = [&](const ArgDef& arg) {
    return arg.type_attr == name || arg.count_attr == name || arg.type_list_attr == name;
  };
  return std::ranges::any_of(def->inputs, names_it) ||
         std::ranges::any_of(def->outputs, names_it) ||
         (node.op() == "Placeholder" && name == "shape") || name == "output_shapes";
}

std::string Names(const Values& values) {
  return absl::StrJoin(values, ", ",
                       [](std::string* out, const Value& value) { *out += value.name(); });
}

class Printer {
 public:
  std::string Print(const Graph& graph, const std::vector<bool>& shown) && {
    for (const Node* node : graph.nodes()) {
      if (shown[node->id()]) Line("", Describe(*node));
    }
    if (!graph.results.empty()) Line("", "return " + Names(graph.results));
    for (size_t next = 0; next < functions_.size(); ++next) {
      const Graph& body = *functions_[next];
      Line("\n", Cat("function ", labels_[&body], "(", Names(body.parameters), ")"));
      for (const Node* node : body.nodes()) Line("  ", Describe(*node));
      Line("  ", "return " + Names(body.results));
    }
    return std::move(text_);
  }

 private:
  void Line(const char* prefix, const std::string& line) {
    text_ += prefix + Printable(line) + "\n";
  }

  std::string Label(const FunctionAttr& function) {
    if (!function.body) return "@" + function.name;
    const auto [label, is_new] =
        labels_.emplace(function.body.get(), Cat("@", function.name, ".", functions_.size()));
    if (is_new) functions_.push_back(function.body.get());
    return label->second;
  }

  std::string Describe(const Node& node) {
    std::string line = Cat(node.name(), " = ", node.op(), "(", Names(node.inputs()));
    for (const Node* input : node.control_inputs())
      line += Cat(line.ends_with("(") ? "^" : ", ^", input->name());
    line += ")";
    for (auto [name, value] : TellingAttrs(node)) {
      const Attr* attr = node.attrs().Find(name);
      if (const auto* function = std::get_if<FunctionAttr>(attr)) value = Label(*function);
      if (const auto* list = std::get_if<std::vector<FunctionAttr>>(attr)) {
        value = absl::StrJoin(
            *list, ",", [&](std::string* out, const FunctionAttr& each) { *out += Label(each); });
      }
      line += Cat(" ", name, "=", value);
    }
    for (const Value& output : node.outputs())
      line += Cat(output.index() == 0 ? " -> " : ", ", output.type());
    return line;
  }

  std::string text_;
  std::vector<const Graph*> functions_;
  std::map<const Graph*, std::string> labels_;
};

}  // namespace

std::vector<std::pair<std::string, std::string>> TellingAttrs(const Node& node) {
  std::vector<std::pair<std::string, std::string>> attrs;
  for (const auto& [name, attr] : node.attrs()) {
    if (!IsImplied(node, name, attr)) attrs.emplace_back(name, ToString(attr));
  }
  return attrs;
}

std::string GraphText(const Graph& graph, const std::vector<bool>& shown) {
  return Printer().Print(graph, shown);
}

}  // namespace tracefuse::cli
