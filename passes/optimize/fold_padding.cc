#include "passes/optimize/fold_padding.h"

#include "passes/optimize/convolution_nodes.h"

namespace tracefuse {
namespace {

// Low and high for each of the four axes, if the node pads only height and width, and with zeros.
std::optional<Dims> SpatialZeroPadding(const Node& node) {
  if (node.op() == "PadV2") {
    const Tensor* fill = node.input(2).constant();
    if (fill == nullptr || !(*fill == Tensor(fill->dtype(), {}))) return std::nullopt;
  } else if (node.op() != "Pad") {
    return std::nullopt;
  }
  std::optional<Dims> padding = ConstantInts(node.input(1), 8);
  if (!padding) return std::nullopt;
  const Dims& p = *padding;
  return p[0] == 0 && p[1] == 0 && p[6] == 0 && p[7] == 0 ? padding : std::nullopt;
}

std::optional<Values> FoldPad(Rewriter& rewriter, const Node& node, const Values& in) {
  if (!IsChannelsLastConvolution(node) || node.attrs().String("padding") == "SAME")
    return std::nullopt;
  std::optional<Dims> padding = SpatialZeroPadding(*in[0].node());
  if (!padding) return std::nullopt;
  const Dims& own = node.attrs().Ints("explicit_paddings");
  for (size_t i = 0; i < own.size() && i < padding->size(); ++i) (*padding)[i] += own[i];
  return rewriter.Replace(node.op(), {in[0].node()->input(0), in[1]},
                          WithPadding(node.attrs(), *padding));
}

}  // namespace

GraphOr FoldPadding(const GraphPtr& graph) {
  if (!Contains(*graph, [](const Node& node) { return SpatialZeroPadding(node).has_value(); }))
    return graph;
  return RewriteNodes(graph, FoldPad);
}

}  // namespace tracefuse
