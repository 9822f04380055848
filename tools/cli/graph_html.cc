// Nodes, name scopes and functions form a tree of items. Graphviz lays out the children of each
// item on their own, all folded, so its work is linear in the graph. The page makes room for what
// unfolds.
#include "tools/cli/graph_html.h"

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "graph/base/limits.h"
#include "tools/cli/graph_dot.h"
#include "tools/cli/graph_text.h"
#include "tools/cli/json.h"
#include "tools/cli/terminal.h"

namespace tracefuse::cli {
namespace {

constexpr char kPage[] =
#include "viewer_page.inc"
    ;

// More children than this are split into runs, which keeps each layout quick and readable.
constexpr size_t kMaxChildren = 60;
// In pixels, which are Graphviz's points.
constexpr double kPixelsPerInch = 72;
constexpr double kLetterWidth = 7.3;
constexpr double kBoxHeight = 42;
constexpr size_t kMaxLabelLetters = 32;

struct Item {
  std::string label;
  int parent = -1;
  const Node* node = nullptr;  // Null for a scope.
  std::vector<int> children;
  std::map<std::string, int> scopes;
  // Between children, with the label of the first edge. Control edges have none.
  std::map<std::pair<int, int>, std::string> edges;
  Json box;  // Centre, width and height within the parent.
  Json size;
  Json routes = Json::Array();
};

class Page {
 public:
  Page(const Graph& graph, const std::vector<bool>& shown) : items_(1) {
    AddGraph(graph, shown, 0);
    Tidy();
    for (size_t id = 0; id < items_.size(); ++id) {
      const Node* node = items_[id].node;
      if (node == nullptr) continue;
      for (const Value& input : node->inputs())
        Connect(*input.node(), static_cast<int>(id), Cat(input.shape()));
      for (const Node* input : node->control_inputs()) Connect(*input, static_cast<int>(id), "");
    }
  }

  absl::Status LayOut() {
    std::string source;
    std::vector<int> order;
    for (size_t id = 0; id < items_.size(); ++id) {
      if (items_[id].children.empty()) continue;
      order.push_back(static_cast<int>(id));
      source +=
          "digraph { nodesep=0.3 ranksep=0.5 nslimit=3 mclimit=0.4 node [shape=box fixedsize=true "
          "label=\"\"] "
          "edge [arrowhead=none]\n";
      for (int child : items_[id].children) {
        source += Cat(child, " [width=", Width(items_[child]) / kPixelsPerInch,
                      " height=", kBoxHeight / kPixelsPerInch, "]\n");
      }
      for (const auto& [ends, label] : items_[id].edges)
        source += Cat(ends.first, "->", ends.second, "\n");
      source += "}\n";
    }
    TRACEFUSE_ASSIGN_OR_RETURN(const std::string plain, RunDot(source, "plain"));
    ReadLayouts(plain, order);
    return absl::OkStatus();
  }

  Json Describe(const Coloring& coloring) const {
    Json all = Json::Array();
    for (const Item& item : items_) {
      Json entry = Json::Object({{"label", Printable(item.label)}, {"box", item.box}});
      if (!item.children.empty()) {
        entry.Set("children", item.children);
        entry.Set("size", item.size);
        entry.Set("routes", item.routes);
      }
      if (item.node != nullptr) DescribeNode(*item.node, coloring, entry);
      all.Push(entry);
    }
    return all;
  }

 private:
  int Add(int parent, std::string label, const Node* node = nullptr) {
    items_.push_back({std::move(label), parent, node});
    const int id = static_cast<int>(items_.size()) - 1;
    items_[parent].children.push_back(id);
    return id;
  }

  void AddGraph(const Graph& graph, const std::vector<bool>& shown, int root) {
    for (const Node* node : graph.nodes()) {
      if (!shown[node->id()] || !IsDrawn(*node)) continue;
      // A primitive has a made-up name, so it goes in the scope of the node that it stands for.
      const bool is_lowered = node->op().starts_with("prim.");
      const std::string path = is_lowered ? node->origin() + "/" + node->name() : node->name();
      const std::vector<std::string> parts =
          absl::StrSplit(path, absl::MaxSplits('/', kMaxNesting));
      int scope = root;
      for (size_t i = 0; i + 1 < parts.size(); ++i) {
        const auto found = items_[scope].scopes.find(parts[i]);
        const int inner =
            found != items_[scope].scopes.end() ? found->second : Add(scope, parts[i]);
        scope = items_[scope].scopes[parts[i]] = inner;
      }
      const int id = ids_[node] = Add(scope, parts.back(), node);
      for (const auto& [name, attr] : node->attrs()) {
        for (const GraphPtr& body : Bodies({{name, attr}})) {
          if (!functions_.insert(body.get()).second) continue;
          AddGraph(*body, std::vector<bool>(body->nodes().size(), true),
                   IsCall(*node) ? id : Add(id, name));
        }
      }
    }
  }

  // A scope round one item gives way to it, and a crowded one is split.
  void Tidy() {
    for (size_t id = 0; id < items_.size(); ++id) {
      for (int& child : items_[id].children) {
        while (items_[child].node == nullptr && items_[child].children.size() == 1) {
          const int only = std::exchange(items_[child].children, {})[0];
          items_[only].label.insert(0, items_[child].label + "/");
          items_[only].parent = static_cast<int>(id);
          child = only;
        }
      }
      while (items_[id].children.size() > kMaxChildren) {
        const std::vector<int> crowd = std::exchange(items_[id].children, {});
        for (size_t first = 0; first < crowd.size(); first += kMaxChildren) {
          const size_t end = std::min(first + kMaxChildren, crowd.size());
          const std::string& from = items_[crowd[first]].label;
          const int run = Add(static_cast<int>(id), from.ends_with(" ...") ? from : from + " ...");
          for (size_t i = first; i < end; ++i) {
            items_[run].children.push_back(crowd[i]);
            items_[crowd[i]].parent = run;
          }
        }
      }
    }
  }

  // An edge is drawn in the innermost item that holds both its ends.
  void Connect(const Node& source, int target, const std::string& label) {
    const auto found = ids_.find(&source);
    if (found == ids_.end()) return;
    std::vector<int> paths[2] = {{found->second}, {target}};
    for (std::vector<int>& path : paths) {
      while (path.back() != 0) path.push_back(items_[path.back()].parent);
    }
    const auto [from, to] =
        std::mismatch(paths[0].rbegin(), paths[0].rend(), paths[1].rbegin(), paths[1].rend());
    if (from == paths[0].rend() || to == paths[1].rend()) return;
    std::string& known = items_[items_[*from].parent].edges[{*from, *to}];
    if (known.empty()) known = label;
  }

  static double Width(const Item& item) {
    const size_t second_line = item.node != nullptr ? item.node->op().size() + 2 : 12;
    return 28 + kLetterWidth * static_cast<double>(std::min(
                                   std::max(item.label.size(), second_line), kMaxLabelLetters));
  }

  void ReadLayouts(const std::string& plain, const std::vector<int>& order) {
    std::istringstream lines(absl::StrReplaceAll(plain, {{"\\\n", ""}}));
    auto current = order.begin();
    double height = 0;
    for (std::string line; std::getline(lines, line) && current != order.end();) {
      std::istringstream words(line);
      const auto next = [&]<typename T>(T value) { return words >> value, value; };
      const auto pixels = [&] { return static_cast<int>(next(0.0) * kPixelsPerInch); };
      const std::string kind = next(std::string());
      Item& parent = items_[*current];
      if (kind == "graph") {
        next(0.0);
        const int width = pixels();
        parent.size = std::vector<double>{static_cast<double>(width), height = pixels()};
      } else if (kind == "node") {
        Item& item = items_.at(next(0));
        item.box = std::vector<double>{static_cast<double>(pixels()), height - pixels(),
                                       Width(item), kBoxHeight};
      } else if (kind == "edge") {
        const std::pair<int, int> ends{next(0), next(0)};
        std::vector<int> points;
        for (int count = next(0); count > 0; --count) {
          points.push_back(pixels());
          points.push_back(static_cast<int>(height) - pixels());
        }
        parent.routes.Push(Json::Object({{"from", ends.first},
                                         {"to", ends.second},
                                         {"label", parent.edges[ends]},
                                         {"points", points}}));
      } else if (kind == "stop") {
        ++current;
      }
    }
  }

  void DescribeNode(const Node& node, const Coloring& coloring, Json& entry) const {
    entry.Set("name", Printable(node.name()));
    entry.Set("op", Printable(node.op()));
    Json attrs = Json::Array();
    for (const auto& [name, value] : TellingAttrs(node))
      attrs.Push(std::vector{Printable(name), Printable(value)});
    entry.Set("attrs", attrs);
    Json inputs = Json::Array();
    const auto add_input = [&](const Node* source, const std::string& name,
                               const std::string& what) {
      const auto id = ids_.find(source);
      inputs.Push(std::vector<Json>{Printable(name), Printable(what),
                                    id == ids_.end() ? Json() : Json(id->second)});
    };
    for (const Value& input : node.inputs()) {
      add_input(input.node(), input.name(),
                input.constant() != nullptr ? Cat(*input.constant()) : Cat(input.type()));
    }
    for (const Node* input : node.control_inputs()) add_input(input, input->name(), "control");
    entry.Set("inputs", inputs);
    std::vector<std::string> outputs;
    for (const Type& type : node.spec().types) outputs.push_back(Cat(type));
    entry.Set("outputs", outputs);
    if (const auto paint = coloring.find(node.origin()); paint != coloring.end()) {
      entry.Set("group", Printable(paint->second.group));
      entry.Set("note", Printable(paint->second.note));
      entry.Set("heat", paint->second.heat);
    }
  }

  std::vector<Item> items_;  // The first is the root.
  std::map<const Node*, int> ids_;
  std::set<const Graph*> functions_;
};

}  // namespace

absl::StatusOr<std::string> GraphHtml(const Graph& graph, const std::vector<bool>& shown,
                                      const Coloring& coloring, const std::string& title) {
  Page page(graph, shown);
  TRACEFUSE_RETURN_IF_ERROR(page.LayOut());
  const Json data = Json::Object({{"title", Printable(title)}, {"items", page.Describe(coloring)}});
  // Nothing in a name can then end the script element that holds the data.
  const std::string text = absl::StrReplaceAll(data.ToString(), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPage, {{"GRAPH_DATA", text}});
}

}  // namespace tracefuse::cli
