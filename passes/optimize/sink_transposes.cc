#include "passes/optimize/sink_transposes.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/ops/functions.h"
#include "graph/ops/shape_rules.h"
#include "graph/primitives/evaluator.h"
#include "passes/sizes/data_sizes.h"

namespace tracefuse {
namespace {

// Dequantising takes a cast, a difference and a product, and perhaps another cast.
constexpr int kMaxWeightFormulaDepth = 4;

bool IsOneOf(const Node& node, std::initializer_list<absl::string_view> ops) {
  return std::ranges::count(ops, node.op()) > 0;
}

// Whether its first input and its first result are images, laid out as `data_format` says.
bool HasFormat(const Node& node) {
  return IsOneOf(node, {"Conv2D", "Conv3D", "DepthwiseConv2dNative", "MaxPool", "MaxPool3D",
                        "AvgPool", "AvgPool3D", "DepthToSpace", "SpaceToDepth", "FusedBatchNorm",
                        "FusedBatchNormV2", "FusedBatchNormV3"});
}

bool MakesImage(const Node& node) {
  return HasFormat(node) || IsOneOf(node, {"Conv2DBackpropInput", "Conv3DBackpropInputV2", "LRN",
                                           "ResizeBilinear", "ResizeNearestNeighbor"});
}

bool IsElementwiseOp(const Node& node) {
  return (node.def()->is_elementwise || node.op() == "SquaredDifference") &&
         node.output_count() == 1;
}

Dims Inverse(const Dims& order) {
  Dims inverse(order.size());
  for (int i = 0; i < order.size(); ++i) inverse[order[i]] = i;
  return inverse;
}

Dims Picked(const Dims& list, const Dims& positions) {
  Dims picked;
  for (const int64_t position : positions) picked.push_back(list[position]);
  return picked;
}

// The axes of `dims` whose sizes are not 1.
Dims LongAxes(const Dims& dims) {
  Dims axes;
  std::ranges::copy_if(Sequence(0, std::ssize(dims)), std::back_inserter(axes),
                       [&](int64_t axis) { return dims[axis] != 1; });
  return axes;
}

Dims ChannelsLastOrder(int rank) { return Joined({0}, Sequence(2, rank), {1}); }

// Nothing for another node, or for a permutation that is not a plain constant.
std::optional<Dims> OrderOf(const Value& x) {
  if (x.node()->op() != "Transpose" || x.node()->input(1).constant() == nullptr)
    return std::nullopt;
  Dims order = x.node()->input(1).constant()->ToInts();
  return std::ranges::is_permutation(order, Sequence(0, x.rank())) ? std::optional(order)
                                                                   : std::nullopt;
}

// No pass folds constants after this one.
Value Folded(const Value& x) {
  if (const std::optional<Values> sizes = x ? FoldWithSizes(x.node()->spec()) : std::nullopt)
    return sizes->front();
  std::vector<Tensor> tensors;
  for (const Value& input : x ? x.node()->inputs() : Values()) {
    if (input.constant() == nullptr) return x;
    tensors.push_back(*input.constant());
  }
  if (tensors.empty()) return x;
  const absl::StatusOr<std::vector<Tensor>> results = EvaluateOp(x.node()->spec(), tensors);
  return results.ok() ? Constant(results->front()) : x;
}

Value PickedRows(const Value& list, const Dims& positions) {
  return Folded(Gather(list, positions));
}

// Whether it is computed from constants alone, as quantised weights are.
bool IsWeightFormula(const Value& x, int depth = kMaxWeightFormulaDepth) {
  const auto is_known = [&](const Value& input) {
    return input.constant() != nullptr || IsWeightFormula(input, depth - 1);
  };
  return depth > 0 && IsElementwiseOp(*x.node()) &&
         std::ranges::all_of(x.node()->inputs(), is_known);
}

// `x`, broadcast to the rank of `order` and transposed by it, with as few nodes as can be.
Value Permuted(Value x, Dims order) {
  if (LongAxes(x.dims()).empty() || std::ranges::is_sorted(order)) return x;
  while (x && x.rank() < order.size()) x = Folded(ExpandDims(x, 0));
  if (!x) return x;
  if (IsWeightFormula(x)) {
    NodeSpec spec = WithInputs(*x.node(), x.node()->inputs());
    for (Value& input : spec.inputs) input = Permuted(input, order);
    spec.name.clear();
    return Builder::Current().Emit(std::move(spec))[0];
  }
  if (const std::optional<Dims> inner = OrderOf(x)) {
    order = Picked(*inner, order);
    x = x.node()->input(0);
  }
  return std::ranges::is_sorted(order) ? x : Folded(Transpose(x, order));
}

// A node as it works on the source of a transposed input, and the order that its results then need.
struct Sunk {
  Values inputs;
  AttrMap attrs;
  Dims order;
};

// Each rule starts with the node as it is, and the order of its transposed input. Axis i of that
// input is axis order[i] of the source.
using Rule = bool (*)(const Node&, Sunk&);

bool SinkAll(Sunk& sunk, size_t first, size_t end) {
  const auto has_rank = [](const Value& x) { return x.shape().has_rank(); };
  if (!std::ranges::all_of(sunk.inputs, has_rank)) return false;
  for (size_t i = first; i < end; ++i)
    sunk.inputs[i] = Permuted(sunk.inputs[i], Inverse(sunk.order));
  return true;
}

// Makes the axes that an input lists the source's, and returns those.
std::optional<Dims> MapAxes(Sunk& sunk, size_t position) {
  Value& input = sunk.inputs[position];
  if (input.constant() == nullptr) return std::nullopt;
  Dims axes = input.constant()->ToInts();
  for (int64_t& axis : axes) {
    if (axis < -std::ssize(sunk.order) || axis >= std::ssize(sunk.order)) return std::nullopt;
    axis = sunk.order[axis < 0 ? axis + sunk.order.size() : axis];
  }
  input = Constant(Tensor::FromInts(input.dtype(), input.dims(), axes));
  return axes;
}

template <size_t kData, size_t kAxes>
bool AlongAxes(const Node&, Sunk& sunk) {
  return MapAxes(sunk, kAxes) && SinkAll(sunk, kData, kData + 1);
}

bool Concatenation(const Node&, Sunk& sunk) {
  return MapAxes(sunk, sunk.inputs.size() - 1) && SinkAll(sunk, 0, sunk.inputs.size() - 1);
}

bool Gathering(const Node& node, Sunk& sunk) {
  return sunk.inputs[1].rank() == 1 && node.attrs().Int("batch_dims") == 0 &&
         AlongAxes<0, 2>(node, sunk);
}

bool Reduction(const Node& node, Sunk& sunk) {
  const std::optional<Dims> axes = MapAxes(sunk, 1);
  if (!axes || !SinkAll(sunk, 0, 1)) return false;
  if (node.attrs().Bool("keep_dims")) return true;
  Dims order;
  for (const int64_t axis : sunk.order) {
    const auto is_gone_before = [&](int64_t other) { return std::ranges::count(*axes, other) > 0; };
    if (!is_gone_before(axis))
      order.push_back(axis - std::ranges::count_if(Sequence(0, axis), is_gone_before));
  }
  sunk.order = order;
  return true;
}

// Its inputs from the second on, up to `kEnd`, have a row for each axis.
template <size_t kEnd>
bool WithRowPerAxis(const Node& node, Sunk& sunk) {
  if (node.output().rank() != sunk.order.size()) return false;
  for (size_t i = 1; i < kEnd; ++i)
    sunk.inputs[i] = PickedRows(sunk.inputs[i], Inverse(sunk.order));
  return SinkAll(sunk, 0, 1);
}

bool StridedSlice(const Node& node, Sunk& sunk) {
  const int64_t count = sunk.inputs[1].dim(0);
  const int rank = static_cast<int>(sunk.order.size());
  const auto is_set = [&](const char* mask) { return node.attrs().Int(mask) != 0; };
  if (count <= 0 || rank > 32 || is_set("ellipsis_mask") || is_set("new_axis_mask") ||
      is_set("shrink_axis_mask"))
    return false;
  // An axis without a subscript is taken whole, in steps of 1.
  for (size_t i = 1; i < 4 && count < rank; ++i) {
    const Value ones = Constant(Tensor::Full(sunk.inputs[i].dtype(), {rank - count}, 1));
    sunk.inputs[i] = Folded(Concat({sunk.inputs[i], ones}, 0));
  }
  for (const char* name : {"begin_mask", "end_mask"}) {
    int64_t mask = 0;
    for (int axis = 0; axis < rank; ++axis)
      mask |= (axis >= count ? 1 : node.attrs().Int(name) >> axis & 1) << sunk.order[axis];
    sunk.attrs.Set(name, mask);
  }
  return WithRowPerAxis<4>(node, sunk);
}

// The long axes of `to` in the order of the source, if a reshape from `from` only splits axes, and
// joins those that are neighbours in the source too.
std::optional<Dims> ReshapedAxes(const Dims& from, const Dims& to, const Dims& order) {
  const Dims old_axes = LongAxes(from);
  const Dims new_axes = LongAxes(to);
  Dims places = Picked(order, old_axes);
  std::ranges::sort(places);
  const auto place = [&](size_t i) {
    return std::ranges::find(places, order[old_axes[i]]) - places.begin();
  };
  std::vector<Dims> groups(old_axes.size());
  size_t j = 0;
  for (size_t i = 0; i < old_axes.size(); ++i) {
    Dims& group = groups[place(i)];
    if (j == new_axes.size()) return std::nullopt;
    Dims have = {from[old_axes[i]]};
    Dims want = {to[group.emplace_back(new_axes[j++])]};
    while (have != want || have[0] == kUnknownDim) {
      if (std::ranges::min(Joined(have, want)) <= 0) return std::nullopt;
      if (ElementCount(have) == ElementCount(want)) break;
      if (ElementCount(have) > ElementCount(want)) {
        if (j == new_axes.size()) return std::nullopt;
        want.push_back(to[group.emplace_back(new_axes[j++])]);
      } else {
        if (++i == old_axes.size() || place(i) != place(i - 1) + 1) return std::nullopt;
        have.push_back(from[old_axes[i]]);
      }
    }
  }
  Dims axes;
  for (const Dims& group : groups) axes = Joined(axes, group);
  return j == new_axes.size() ? std::optional(axes) : std::nullopt;
}

// Axes of size 1 may go anywhere, so it prefers the layouts that need no transpose later.
bool Reshaping(const Node& node, Sunk& sunk) {
  const Dims& dims = node.output().dims();
  const int rank = node.output().rank();
  const std::optional<Dims> axes = ReshapedAxes(sunk.inputs[0].dims(), dims, sunk.order);
  if (!axes || rank == 0 || !SinkAll(sunk, 0, 1)) return false;
  const auto is_short = [&](int64_t axis) { return dims[axis] == 1; };
  Dims layout;
  std::ranges::copy_if(Sequence(0, rank), std::back_inserter(layout), is_short);
  layout = Joined(layout, *axes);
  for (const Dims& usual : {ChannelsLastOrder(std::max(rank, 2)), Sequence(0, rank)}) {
    if (usual.size() == rank && Picked(usual, LongAxes(Picked(dims, usual))) == *axes)
      layout = usual;
  }
  const bool is_given = node.op() == "Reshape";
  if (is_given ? sunk.inputs[1].rank() != 1 : !node.output().shape().is_static()) return false;
  sunk.inputs = {sunk.inputs[0], PickedRows(is_given ? sunk.inputs[1] : IndexVector(dims), layout)};
  sunk.attrs = {};
  sunk.order = Inverse(layout);
  return true;
}

Rule RuleFor(const Node& node) {
  static const auto* const kRules =
      new absl::flat_hash_map<absl::string_view, Rule>{{"ConcatV2", Concatenation},
                                                       {"Split", AlongAxes<1, 0>},
                                                       {"SplitV", AlongAxes<0, 2>},
                                                       {"Cumsum", AlongAxes<0, 1>},
                                                       {"ReverseV2", AlongAxes<0, 1>},
                                                       {"GatherV2", Gathering},
                                                       {"Sum", Reduction},
                                                       {"Mean", Reduction},
                                                       {"Prod", Reduction},
                                                       {"Max", Reduction},
                                                       {"Min", Reduction},
                                                       {"All", Reduction},
                                                       {"Any", Reduction},
                                                       {"ArgMax", Reduction},
                                                       {"ArgMin", Reduction},
                                                       {"Pad", WithRowPerAxis<2>},
                                                       {"PadV2", WithRowPerAxis<2>},
                                                       {"MirrorPad", WithRowPerAxis<2>},
                                                       {"Tile", WithRowPerAxis<2>},
                                                       {"BroadcastTo", WithRowPerAxis<2>},
                                                       {"Slice", WithRowPerAxis<3>},
                                                       {"StridedSlice", StridedSlice},
                                                       {"Reshape", Reshaping},
                                                       {"Squeeze", Reshaping},
                                                       {"ExpandDims", Reshaping}};
  if (IsElementwiseOp(node) || node.op() == "AddN") {
    return [](const Node& each, Sunk& sunk) {
      return each.output().rank() == sunk.order.size() && SinkAll(sunk, 0, sunk.inputs.size());
    };
  }
  const auto found = kRules->find(node.op());
  return found != kRules->end() ? found->second : nullptr;
}

class Sinker {
 public:
  std::optional<Values> Visit(Rewriter& rewriter, const Node& node, const Values& inputs) {
    if (!Bodies(node.attrs()).empty()) {
      NodeSpec spec = WithInputs(node, inputs);
      absl::StatusOr<AttrMap> attrs = MapBodies(spec.attrs, SinkTransposes);
      rewriter.Propagate(attrs.status());
      spec.attrs = std::move(attrs).value_or(AttrMap());
      return rewriter.Append(std::move(spec));
    }
    if (node.output_count() == 0 || inputs.empty()) return std::nullopt;
    if (node.attrs().String("data_format").starts_with("NC") && inputs[0].rank() > 2 &&
        (HasFormat(node) || node.op() == "BiasAdd")) {
      return WithChannelsLast(rewriter, node, inputs);
    }
    if (const std::optional<Dims> order = OrderOf(node.output()))
      return Values{Transposed(rewriter, node, inputs, *order)};
    if (std::optional<Values> outputs = Sink(rewriter, node, inputs)) return outputs;
    Values outputs = rewriter.Copy(node, inputs);
    const auto passes_image_on = [&](const Value& x) {
      return images_.contains(x) && (x.rank() == outputs[0].rank() || node.op() == "Squeeze");
    };
    const bool is_product = node.op().find("MatMul") != std::string::npos || node.op() == "Einsum";
    if (MakesImage(node) || (!is_product && std::ranges::any_of(inputs, passes_image_on)))
      images_.insert(outputs[0]);
    return outputs;
  }

 private:
  // Notes a transpose of an image as one to sink.
  Value Sinking(const Value& image, const Dims& order) {
    images_.insert(image);
    const Value transposed = std::ranges::is_sorted(order) ? image : Transpose(image, order);
    if (transposed != image) sinking_.insert(transposed);
    return transposed;
  }

  Value Transposed(Rewriter& rewriter, const Node& node, const Values& inputs, const Dims& order) {
    const Value& x = inputs[0];
    if (sinking_.contains(x)) return Sinking(x.node()->input(0), Picked(*OrderOf(x), order));
    if (images_.contains(x) && x.rank() > 2 && order == Inverse(ChannelsLastOrder(x.rank())))
      return Sinking(x, order);
    const bool is_weights = IsWeightFormula(x) && LongAxes(x.dims()).size() > 1;
    return is_weights ? Permuted(x, order) : rewriter.Copy(node, inputs)[0];
  }

  Values WithChannelsLast(Rewriter& rewriter, const Node& node, Values inputs) {
    const Dims order = ChannelsLastOrder(inputs[0].rank());
    AttrMap attrs = node.attrs();
    attrs.Set("data_format", attrs.String("data_format") == "NCHW" ? "NHWC" : "NDHWC");
    for (const char* name : {"strides", "dilations", "ksize"}) {
      if (attrs.Ints(name).size() == order.size()) attrs.Set(name, Picked(attrs.Ints(name), order));
    }
    if (const Dims pads = attrs.Ints("explicit_paddings"); pads.size() == 2 * order.size())
      attrs.Set("explicit_paddings", Joined(Part(pads, 0, 2), Part(pads, 4), Part(pads, 2, 4)));
    inputs[0] = Permuted(inputs[0], order);
    Values outputs = rewriter.Replace(node.op(), inputs, attrs);
    outputs[0] = Sinking(outputs[0], Inverse(order));
    return outputs;
  }

  std::optional<Values> Sink(Rewriter& rewriter, const Node& node, const Values& inputs) {
    const auto is_sinking = [&](const Value& x) { return sinking_.contains(x); };
    const auto transposed = std::ranges::find_if(inputs, is_sinking);
    if (transposed == inputs.end()) return std::nullopt;
    Sunk sunk{inputs, node.attrs(), *OrderOf(*transposed)};
    if (node.op() == "Shape")
      return Values{
          Gather(Apply("Shape", {transposed->node()->input(0)}, node.attrs()), sunk.order)};
    const Rule rule = RuleFor(node);
    const bool is_data = rule == Concatenation || IsElementwiseOp(node) || node.op() == "AddN" ||
                         transposed - inputs.begin() == (node.op() == "Split" ? 1 : 0);
    if (rule == nullptr || !is_data || !rule(node, sunk)) return std::nullopt;
    Values outputs =
        rewriter.Replace(rule == Reshaping ? "Reshape" : node.op(), sunk.inputs, sunk.attrs);
    for (Value& output : outputs) output = Sinking(output, sunk.order);
    return outputs;
  }

  // Of the new graph: values whose channels are last, and the transposes of them that are sinking.
  absl::flat_hash_set<Value> images_;
  absl::flat_hash_set<Value> sinking_;
};

}  // namespace

GraphOr SinkTransposes(const GraphPtr& graph) {
  const auto turns = [](const Node& node) {
    return node.op() == "Transpose" || node.attrs().String("data_format").starts_with("NC");
  };
  if (!Contains(*graph, MakesImage) || !Contains(*graph, turns)) return graph;
  Sinker sinker;
  return RewriteNodes(graph, [&](Rewriter& rewriter, const Node& node, const Values& inputs) {
    return sinker.Visit(rewriter, node, inputs);
  });
}

}  // namespace tracefuse
