// Graphviz lays out the children of each box on their own, all folded, so its work is linear in the
// graph, and boxes that look alike are laid out once. The page makes room for what unfolds.
#include "tools/cli/viewer/page.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tools/cli/json.h"
#include "tools/cli/layers/boxes.h"
#include "tools/cli/terminal.h"
#include "tools/cli/viewer/layout.h"

namespace tracefuse::cli {
namespace {

constexpr char kPage[] =
#include "viewer_page.inc"
    ;

constexpr double kLetterPixels = 7.3;
constexpr size_t kMaxLabelLetters = 40;
constexpr size_t kMostNamedOps = 3;
constexpr size_t kMostEntries = 4;  // More would clutter a box.

std::string Statistics(const Tensor& weights) {
  if (weights.size() == 0 || !IsNumeric(weights.dtype())) return "";
  double least = INFINITY;
  double most = -INFINITY;
  double sum = 0;
  double squares = 0;
  int64_t zeros = 0;
  int64_t finite = 0;
  for (int64_t i = 0; i < weights.size(); ++i) {
    const double x =
        weights.dtype() == DType::kFloat32 ? weights.elements<float>()[i] : weights.DoubleAt(i);
    if (!std::isfinite(x)) continue;
    least = std::min(least, x);
    most = std::max(most, x);
    sum += x;
    squares += x * x;
    zeros += x == 0 ? 1 : 0;
    ++finite;
  }
  const double mean = sum / static_cast<double>(finite);
  const double variance = squares / static_cast<double>(finite) - mean * mean;
  std::string text;
  if (finite > 0) {
    text = absl::StrFormat("\n%.3g to %.3g, mean %.3g, deviation %.3g", least, most, mean,
                           std::sqrt(std::max(variance, 0.0)));
  }
  if (zeros > 0) text += Cat("\n", zeros, " of ", weights.size(), " are zero");
  if (finite < weights.size()) text += Cat("\n", weights.size() - finite, " are not finite");
  return text;
}

// One view, as the items that viewer.js draws.
class Picture {
 public:
  Picture(const View& view, std::map<Drawing, Layout>& layouts)
      : view_(view),
        ops_(view.outline.ops),
        boxes_(MakeBoxes(view.outline, /*finds_blocks=*/view.kind != View::Kind::kStored)),
        box_of_op_(ops_.size()),
        edges_(boxes_.size()),
        entries_(boxes_.size()) {
    for (int id = 0; id < boxes_.size(); ++id) {
      if (boxes_[id].op >= 0) box_of_op_[boxes_[id].op] = id;
      details_.push_back(Detail(id));
    }
    for (size_t op = 0; op < ops_.size(); ++op) {
      for (const Outline::Input& input : ops_[op].inputs) {
        if (input.op >= 0) Connect(input, box_of_op_[op]);
      }
    }
    for (int id = 0; id < boxes_.size(); ++id) {
      DrawEntries(id);
      const bool needs_layout = !boxes_[id].children.empty() && !boxes_[id].is_repeat;
      layouts_.push_back(needs_layout ? &layouts[DrawingOf(id)] : nullptr);
    }
  }

  // The layouts must have been filled in.
  Json Items() const {
    std::vector<Json> items;
    for (int id = 0; id < boxes_.size(); ++id) {
      const Box& box = boxes_[id];
      items.push_back(
          Json::Object({{"label", Printable(box.label)}, {"detail", Printable(details_[id])}}));
      if (box.op >= 0) Describe(ops_[box.op], items.back());
    }
    for (int id = 0; id < boxes_.size(); ++id) {
      if (!boxes_[id].children.empty()) Place(id, items);
    }
    return items;
  }

 private:
  using Readers = std::map<int, std::string>;  // A child's position, and the shape that it reads.

  void Gather(int id, std::vector<const Outline::Op*>& ops) const {
    if (boxes_[id].op >= 0) ops.push_back(&ops_[boxes_[id].op]);
    for (const int child : boxes_[id].children) Gather(child, ops);
  }

  // A box's second line: its ops and its largest weight, or how many ops it holds.
  std::string Detail(int id) const {
    const Box& box = boxes_[id];
    if (box.is_repeat) return Detail(box.children[0]);
    if (box.op >= 0 && ops_[box.op].role != Outline::Role::kInner) return ops_[box.op].declared;
    std::vector<const Outline::Op*> ops;
    if (box.op >= 0) ops = {&ops_[box.op]};
    if (box.op < 0) Gather(id, ops);
    if (ops.empty()) return "";
    if (ops[0]->role != Outline::Role::kInner) return Cat(ops.size(), " of ", ops[0]->declared);
    std::vector<std::string> types;
    Shape largest = Dims();
    for (const Outline::Op* op : ops) {
      types.push_back(op->type);
      for (const Node* weight : op->weights) {
        const Shape shape = WeightType(*weight).shape;
        if (shape.is_static() && ElementCount(shape.dims()) > ElementCount(largest.dims()))
          largest = shape;
      }
    }
    const std::string text =
        Cat(absl::StrJoin(types, ", "),
            largest.rank() > 1 ? " " + absl::StrJoin(largest.dims(), "x") : "");
    if (ops.size() == 1 || (ops.size() <= kMostNamedOps && text.size() <= kMaxLabelLetters))
      return text;
    return Cat(ops.size(), view_.kind == View::Kind::kModel ? " ops" : " nodes");
  }

  int Width(int id) const {
    const size_t letters =
        std::max(boxes_[id].label.size() + (boxes_[id].is_repeat ? 5 : 0), details_[id].size() + 1);
    // Few widths make more boxes look alike.
    return 28 + static_cast<int>(kLetterPixels * static_cast<double>(std::min((letters + 3) / 4 * 4,
                                                                              kMaxLabelLetters)));
  }

  int PositionOf(int id) const {
    const std::vector<int>& siblings = boxes_[boxes_[id].parent].children;
    return static_cast<int>(std::ranges::find(siblings, id) - siblings.begin());
  }

  // An edge is drawn in the innermost box that holds both its ends, and enters those below that.
  void Connect(const Outline::Input& input, int target) {
    std::vector<int> paths[2] = {{box_of_op_[input.op]}, {target}};
    for (std::vector<int>& path : paths) {
      while (path.back() != 0) path.push_back(boxes_[path.back()].parent);
    }
    const auto [from, to] =
        std::mismatch(paths[0].rbegin(), paths[0].rend(), paths[1].rbegin(), paths[1].rend());
    if (from == paths[0].rend() || to == paths[1].rend()) return;
    const std::string shape = input.value ? Cat(input.value.shape()) : "";
    for (auto inner = to + 1; input.value && inner != paths[1].rend(); ++inner)
      entries_[boxes_[*inner].parent][paths[0][0]].emplace(PositionOf(*inner), shape);
    const int parent = boxes_[*from].parent;
    if (boxes_[parent].is_repeat) return;
    std::string& label = edges_[parent][{PositionOf(*from), PositionOf(*to)}];
    if (label.empty()) label = shape;
  }

  // Where values from outside reach several of a box's children, as a residual block's input does,
  // each starts from a dot. Where they reach just one, the edges to the box's rim say it all.
  void DrawEntries(int id) {
    std::map<int, Readers>& entries = entries_[id];
    Readers all;
    for (const auto& [source, readers] : entries) all.insert(readers.begin(), readers.end());
    if (entries.size() > kMostEntries)
      std::erase_if(entries, [](const auto& entry) { return entry.second.size() == 1; });
    if (all.size() < 2 || entries.size() > kMostEntries || boxes_[id].is_repeat) entries.clear();
    auto dot = static_cast<int>(boxes_[id].children.size());
    for (const auto& [source, readers] : entries) {
      for (const auto& [reader, shape] : readers) edges_[id][{dot, reader}] = shape;
      ++dot;
    }
  }

  Drawing DrawingOf(int id) const {
    Drawing drawing{.dots = static_cast<int>(entries_[id].size())};
    for (const int child : boxes_[id].children) drawing.widths.push_back(Width(child));
    for (const auto& [ends, label] : edges_[id]) drawing.edges.push_back(ends);
    return drawing;
  }

  // The copies of a repeated block all lie in one place, and the page shows one of them.
  void Place(int id, std::vector<Json>& items) const {
    const std::vector<int>& children = boxes_[id].children;
    Layout stack{{Width(id), kBoxHeight}};
    stack.centres.resize(children.size(), {Width(id) / 2, kBoxHeight / 2});
    const Layout& layout = boxes_[id].is_repeat ? stack : *layouts_[id];
    for (size_t i = 0; i < children.size(); ++i) {
      const auto [x, y] = layout.centres[i];
      items[children[i]].Set(
          "box", std::vector{x, y, Width(boxes_[id].is_repeat ? id : children[i]), kBoxHeight});
    }
    Json entries = Json::Array();
    size_t dot = children.size();
    for (const auto& [source, readers] : entries_[id]) {
      const auto [x, y] = layout.centres[dot++];
      entries.Push(std::vector{x, y, source});
    }
    if (dot > children.size()) items[id].Set("entries", entries);
    // Their ends are positions among the children and then the entries.
    Json routes = Json::Array();
    for (const auto& [ends, points] : layout.routes) {
      routes.Push(Json::Object({{"from", ends.first},
                                {"to", ends.second},
                                {"label", Printable(edges_[id].at(ends))},
                                {"points", points}}));
    }
    items[id].Set(boxes_[id].is_repeat ? "copies" : "children", children);
    items[id].Set("size", std::vector{layout.size[0], layout.size[1]});
    items[id].Set("routes", routes);
  }

  void Describe(const Outline::Op& op, Json& item) const {
    item.Set("name", Printable(op.Title()));
    item.Set("op", Printable(op.type));
    if (op.origin != op.Title()) item.Set("origin", Printable(op.origin));
    if (op.role != Outline::Role::kInner)
      item.Set("port", op.role == Outline::Role::kInput ? "input" : "output");
    const auto add_rows = [&](const char* key, const auto& elements, const auto& row) {
      Json rows = Json::Array();
      for (const auto& element : elements) rows.Push(row(element));
      if (!elements.empty()) item.Set(key, rows);
    };
    add_rows("attrs", op.attrs, [](const auto& attr) {
      return std::vector{Printable(attr.first), Printable(attr.second)};
    });
    add_rows("inputs", op.inputs, [&](const Outline::Input& input) {
      const Value& x = input.value;
      const std::string what = !x                        ? "control"
                               : x.constant() != nullptr ? Cat(*x.constant())
                                                         : Cat(x.type());
      return std::vector<Json>{Printable(input.name), Printable(what),
                               input.op < 0 ? Json() : Json(box_of_op_[input.op])};
    });
    add_rows("weights", op.weights, [&](const Node* weight) {
      const Tensor* value =
          view_.kind == View::Kind::kModel ? weight->output().constant() : nullptr;
      return std::vector{Printable(weight->origin()),
                         Cat(WeightType(*weight), value != nullptr ? Statistics(*value) : "")};
    });
    add_rows("outputs", op.outputs, [](const Value& y) { return Printable(Cat(y.type())); });
  }

  const View& view_;
  const std::vector<Outline::Op>& ops_;
  std::vector<Box> boxes_;
  std::vector<int> box_of_op_;
  std::vector<std::string> details_;
  // Between a box's children, with the label of the first edge. Control edges have none.
  std::vector<std::map<std::pair<int, int>, std::string>> edges_;
  // What a box's children read from outside it, by the box of the op that computes that.
  std::vector<std::map<int, Readers>> entries_;
  std::vector<const Layout*> layouts_;
};

Json ToJson(const TimedKernel& timed) {
  const KernelInfo& kernel = timed.kernel;
  Json nodes = Json::Array();
  for (size_t i = 0; i < kernel.origins.size(); ++i)
    nodes.Push(std::vector<Json>{Printable(kernel.origins[i]), ShareOfOrigin(kernel, i)});
  return Json::Object({{"name", Printable(kernel.name)},
                       {"kind", kernel.kind},
                       {"boundary", kernel.boundary},
                       {"plan", kernel.plan},
                       {"share", timed.share},
                       {"nodes", nodes}});
}

// Nothing in a name can end the element.
std::string Script(const std::string& id, const Json& data) {
  return Cat("<script id=\"", id, "\" type=\"application/json\">",
             absl::StrReplaceAll(data.ToString(), {{"<", "\\u003c"}}), "</script>\n");
}

}  // namespace

absl::StatusOr<std::string> ToHtml(const Page& page) {
  std::map<Drawing, Layout> layouts;
  std::vector<Picture> pictures;
  for (const View& view : page.views) pictures.emplace_back(view, layouts);
  TRACEFUSE_RETURN_IF_ERROR(LayOut(layouts));
  // Each view is an element of its own, which the page parses only when it is shown.
  std::string scripts;
  Json views = Json::Array();
  for (size_t i = 0; i < pictures.size(); ++i) {
    scripts += Script(Cat("view", i), pictures[i].Items());
    views.Push(Json::Object(
        {{"name", page.views[i].name}, {"stored", page.views[i].kind == View::Kind::kStored}}));
  }
  Json kernels = Json::Array();
  for (const TimedKernel& kernel : page.kernels) kernels.Push(ToJson(kernel));
  Json paints = Json::Array();
  for (const auto& [origin, paint] : page.coloring)
    paints.Push(std::vector{Printable(origin), Printable(paint.group), Printable(paint.note)});
  scripts += Script("data", Json::Object({{"title", Printable(page.title)},
                                          {"note", Printable(page.note)},
                                          {"views", views},
                                          {"kernels", kernels},
                                          {"paints", paints}}));
  return absl::StrReplaceAll(kPage, {{"GRAPH_DATA", scripts}});
}

}  // namespace tracefuse::cli
