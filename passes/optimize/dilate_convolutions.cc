#include "passes/optimize/dilate_convolutions.h"

#include <algorithm>

#include "passes/optimize/convolution_nodes.h"

namespace tracefuse {
namespace {

bool AllOnes(const Dims& values) {
  return std::ranges::all_of(values, [](int64_t value) { return value == 1; });
}

// A convolution over one axis is a Conv2D of height 1, between an ExpandDims and a Squeeze.
std::optional<Values> Dilate(Rewriter& rewriter, const Node& node, const Values& in) {
  if (node.op() != "BatchToSpaceND" || (in[0].rank() != 3 && in[0].rank() != 4))
    return std::nullopt;
  const int axes = in[0].rank() - 2;
  const auto through = [&](const Value& value, const char* op, bool narrows) -> const Node* {
    if (axes == 2) return value.node();
    if (value.node()->op() != op) return nullptr;
    const Value& wide = narrows ? value.node()->input(0) : value;
    const Value& narrow = narrows ? value : value.node()->input(0);
    const bool fits = narrow.shape().is_static() && narrow.rank() == 3 &&
                      wide.dims() == Dims{narrow.dim(0), 1, narrow.dim(1), narrow.dim(2)};
    return fits ? value.node()->input(0).node() : nullptr;
  };
  const Node* convolution = through(in[0], "Squeeze", true);
  if (convolution == nullptr || !IsChannelsLastConvolution(*convolution)) return std::nullopt;
  const AttrMap& attrs = convolution->attrs();
  const Node* spread = through(convolution->input(0), "ExpandDims", false);
  if (spread == nullptr || spread->op() != "SpaceToBatchND" || attrs.String("padding") != "VALID" ||
      !AllOnes(attrs.Ints("strides")) || !AllOnes(attrs.Ints("dilations"))) {
    return std::nullopt;
  }
  const std::optional<Dims> block = ConstantInts(in[1], axes);
  const std::optional<Dims> crops = ConstantInts(in[2], 2L * axes);
  const std::optional<Dims> pads = ConstantInts(spread->input(2), 2L * axes);
  if (!block || !crops || !pads || block != ConstantInts(spread->input(1), axes) ||
      !node.output().shape().is_static() || ElementCount(node.output().dims()) == 0) {
    return std::nullopt;
  }

  Dims padding(8, 0);
  Dims dilations(4, 1);
  for (int i = 0; i < 2 * axes; ++i) {
    if ((*pads)[i] < (*crops)[i]) return std::nullopt;
    padding[6 - 2 * axes + i] = (*pads)[i] - (*crops)[i];
    dilations[3 - axes + i / 2] = (*block)[i / 2];
  }
  AttrMap dilated = WithPadding(attrs, padding);
  dilated.Set("dilations", dilations);
  const Value& x = spread->input(0);
  if (axes == 2) return rewriter.Replace(convolution->op(), {x, convolution->input(1)}, dilated);
  const Value wide = Apply("ExpandDims", {x, Constant(Tensor::Scalar<int32_t>(1))});
  const Value result = Apply(convolution->op(), {wide, convolution->input(1)}, dilated);
  return rewriter.Replace("Squeeze", {result}, {{"squeeze_dims", Dims{1}}});
}

}  // namespace

GraphOr DilateConvolutions(const GraphPtr& graph) {
  if (!Contains(*graph, [](const Node& node) { return node.op() == "BatchToSpaceND"; }))
    return graph;
  return RewriteNodes(graph, Dilate);
}

}  // namespace tracefuse
