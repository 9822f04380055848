#include "passes/optimize/share_heads.h"

#include <algorithm>

#include "graph/ops/functions.h"
#include "graph/ops/shape_rules.h"

namespace tracefuse {
namespace {

// A stack of matrices, as what it is made from.
struct Copies {
  Value source;  // Its third axis from the end has size 1, and is repeated.
  bool is_transposed = false;
  Value scale;
};

bool IsStack(const Value& x) { return x.shape().is_static() && x.rank() > 2; }

bool SwapsOnlyLastTwo(const Node& transpose) {
  const int rank = transpose.output().rank();
  const Tensor* order = transpose.input(1).constant();
  return order != nullptr && order->ToInts() == Joined(Sequence(0, rank - 2), {rank - 1, rank - 2});
}

std::optional<Copies> CopiesIn(Value x) {
  Copies copies;
  for (; IsStack(x) && !x.node()->inputs().empty(); x = x.node()->input(0)) {
    const Node& node = *x.node();
    const Value& from = node.input(0);
    if (!IsStack(from)) break;
    if (node.op() == "BroadcastTo" || node.op() == "Tile") {
      copies.source = from;
      const bool repeats =
          x.dim(x.rank() - 3) != 1 && from.dims() == With(x.dims(), x.rank() - 3, 1);
      return repeats ? std::optional(copies) : std::nullopt;
    }
    if (node.op() == "Transpose" && SwapsOnlyLastTwo(node)) {
      copies.is_transposed = !copies.is_transposed;
    } else if (node.op() == "Mul" && node.input(1).rank() == 0 && !copies.scale) {
      copies.scale = node.input(1);
    } else if (node.op() != "Reshape" || Part(from.dims(), -2) != Part(x.dims(), -2)) {
      break;
    }
  }
  return std::nullopt;
}

std::optional<Values> Share(Rewriter& rewriter, const Node& node, const Values& in) {
  if (!node.op().starts_with("BatchMatMul") || !IsFloat(node.output().dtype()) ||
      node.attrs().Bool("adj_x") || !IsStack(in[0]) || std::ranges::count(in[0].dims(), 0) > 0)
    return std::nullopt;
  const std::optional<Copies> copies = CopiesIn(in[1]);
  if (!copies || Part(in[0].dims(), 0, -2) != Part(in[1].dims(), 0, -2)) return std::nullopt;
  const Dims groups = Part(copies->source.dims(), 0, -3);
  const Value rows = Reshape(in[0], IndexVector(Joined(groups, {-1, in[0].dims().back()})));
  Value shared =
      Reshape(copies->source, IndexVector(Joined(groups, Part(copies->source.dims(), -2))));
  if (copies->scale) shared = shared * copies->scale;
  const Value product =
      MatMul(rows, shared, false, copies->is_transposed != node.attrs().Bool("adj_y"));
  return rewriter.Replace("Reshape", {product, IndexVector(node.output().dims())});
}

}  // namespace

GraphOr ShareHeads(const GraphPtr& graph) {
  const auto multiplies_copies = [](const Node& node) {
    return node.op().starts_with("BatchMatMul") && CopiesIn(node.input(1));
  };
  return Contains(*graph, multiplies_copies) ? RewriteNodes(graph, Share) : graph;
}

}  // namespace tracefuse
