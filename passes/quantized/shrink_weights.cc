#include "passes/quantized/shrink_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "graph/base/size.h"
#include "graph/ops/shape_rules.h"
#include "graph/primitives/narrow_forms.h"
#include "graph/primitives/primitive_ops.h"
#include "passes/quantized/narrow_products.h"

namespace tracefuse {
namespace {

using enum DType;
using enum Primitive;

// Fewer weights than this take no room to speak of, and fewer columns would not fill a panel.
constexpr int64_t kLeastWeights = 1024;
constexpr int64_t kLeastColumns = 16;
// The levels of the depth that share a scale, for weights of 4 bits.
constexpr int64_t kBlock = 32;
// It is also the largest batch that a library has code for, so all of them share their weights.
constexpr double kMostWaitingRows = 64;
constexpr float kLargestHalf = 65504;

template <typename Narrow>
Tensor RoundedTo(const Tensor& weights) {
  Tensor narrow(kDTypeOf<Narrow>, weights.dims());
  std::ranges::transform(weights.elements<float>(), narrow.mutable_elements<Narrow>().begin(),
                         [](float x) { return Narrow(x); });
  return narrow;
}

// "bf16" or "f16" if that type holds every weight, and otherwise nothing.
std::string ExactType(absl::Span<const float> weights) {
  const auto fit = [&](uint32_t dropped, auto is_held) {
    return std::ranges::all_of(weights, [&](float x) {
      return (std::bit_cast<uint32_t>(x) & dropped) == 0 && is_held(x);
    });
  };
  if (fit(0xFFFF, [](float x) { return std::isfinite(x); })) return "bf16";
  const auto is_half = [](float x) {
    return std::abs(x) <= kLargestHalf &&
           (std::abs(x) >= 0x1p-14F || static_cast<float>(Float16(x)) == x);
  };
  return fit(0x1FFF, is_half) ? "f16" : "";
}

struct Levels {
  Tensor numbers;
  Tensor scales;  // [blocks, columns]
};

// The weight of the largest magnitude in each block of each column becomes the level `extreme`. A
// negative one lets that weight have the side with one more level.
template <typename Scale>
Levels Quantize(const Tensor& weights, int64_t block, int extreme, int zero) {
  const int64_t columns = weights.dims().back();
  Levels levels{Tensor(zero == 0 ? kInt8 : kUInt8, weights.dims()),
                Tensor(kDTypeOf<Scale>, {weights.size() / columns / block, columns})};
  auto* to = reinterpret_cast<int8_t*>(levels.numbers.mutable_data());
  Scale* scale = levels.scales.template mutable_elements<Scale>().data();
  const float most = static_cast<float>(extreme < 0 ? -extreme - 1 : extreme);
  const float least = static_cast<float>(-std::abs(extreme));
  for (int64_t first = 0; first < weights.size(); first += block * columns) {
    const float* from = weights.elements<float>().data() + first;
    std::vector<float> steps(columns);
    for (int64_t line = 0; line < block * columns; line += columns) {
      for (int64_t i = 0; i < columns; ++i)
        steps[i] = std::abs(from[line + i]) > std::abs(steps[i]) ? from[line + i] : steps[i];
    }
    for (float& step : steps) {
      *scale = Scale(step / static_cast<float>(extreme));
      step = static_cast<float>(*scale++);
      if (step == 0) step = 1;
    }
    for (int64_t line = 0; line < block * columns; line += columns) {
      for (int64_t i = 0; i < columns; ++i) {
        const float level = std::clamp(from[line + i] / steps[i], least, most);
        *to++ = static_cast<int8_t>(static_cast<int>(level + 128.5F) - 128 + zero);
      }
    }
  }
  return levels;
}

Value Shrunk(const Node& node, Value left, const Tensor& weights, std::string type) {
  const int64_t run = weights.dims().end()[-2];
  const int64_t depth = weights.size() / weights.dims().back();
  if (type == "int4" && run % kBlock == 0 && GroupsOf(node) == 1) {
    const auto [numbers, scales] = Quantize<BFloat16>(weights, kBlock, -8, 8);
    const Value zeros = prim::Broadcast(Constant(Tensor::Full(kUInt8, {1, 1}, 8)), scales.dims());
    return ContractionLike(node, left,
                           prim::InBlocks({Constant(numbers), Constant(scales), zeros, kBlock}, 1));
  }
  if (type.starts_with("int")) {
    const auto [numbers, scales] = Quantize<float>(weights, depth, 127, 0);
    const Value sums = ContractionLike(node, left, prim::Convert(Constant(numbers), kFloat32));
    return prim::Elementwise(kMul, {sums, Constant(scales)});
  }
  Value right =
      Constant(type == "f16" ? RoundedTo<Float16>(weights) : RoundedTo<BFloat16>(weights));
  if (type == "bf16" && run % 2 != 0) {
    if (GroupsOf(node) > 1) return {};
    PadDepth(left, right, 2);
  }
  return ContractionLike(node, left, prim::Convert(right, kFloat32));
}

// Many rows wait for arithmetic, to which widening would add. So would doing without Winograd's
// algorithm, which needs the weights as floats.
bool MayWaitForWeights(const Node& node) {
  if (node.primitive() == kConvolution && Part(node.input(1).dims(), 0, -2) == Dims{3, 3})
    return false;
  double rows = 1;
  for (const int64_t dim : Part(node.output().dims(), 0, -1))
    rows *= static_cast<double>(Least(dim));
  return rows <= kMostWaitingRows;
}

}  // namespace

GraphOr ShrinkWeights(const GraphPtr& graph, const JitOptions& options) {
  const std::string& asked = options.weights.empty() ? options.precision : options.weights;
  if ((asked.empty() && options.device != "cpu") || !Contains(*graph, IsContraction)) return graph;
  const auto rule = [&](Rewriter& rewriter, const Node& node,
                        const Values& in) -> std::optional<Values> {
    const Tensor* weights = IsContraction(node) ? in[1].constant() : nullptr;
    if (weights == nullptr || weights->dtype() != kFloat32 || weights->size() <= kLeastWeights ||
        in[1].dim(-1) / GroupsOf(node) < kLeastColumns ||
        (node.primitive() == kDot && weights->rank() > 2) ||
        (asked.empty() && !MayWaitForWeights(node)))
      return std::nullopt;
    const std::string type = asked.empty() ? ExactType(weights->elements<float>()) : asked;
    if (type.empty()) return std::nullopt;
    const float limit = type == "f16" ? kLargestHalf : 0x1.FEp127F;
    if (!asked.empty() && !std::ranges::all_of(weights->elements<float>(),
                                               [&](float x) { return std::abs(x) <= limit; })) {
      rewriter.Propagate(InvalidArgument("node '", node.origin(), "' has a weight that ", type,
                                         " cannot hold: its limit is ", limit));
      return std::nullopt;
    }
    const Value product = Shrunk(node, in[0], *weights, type);
    return product ? std::optional(Values{product}) : std::nullopt;
  };
  return RewriteNodes(graph, rule);
}

}  // namespace tracefuse
