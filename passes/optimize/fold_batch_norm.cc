#include "passes/optimize/fold_batch_norm.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/base/size.h"

namespace tracefuse {
namespace {

using Channels = std::vector<double>;

// For each channel: x * scale, and then each shift added in turn.
struct Affine {
  Channels scale;
  std::vector<Channels> shifts;
};

bool HasFoldableWeights(const Node& node) {
  const bool is_convolution =
      node.op() == "Conv2D" || node.op() == "DepthwiseConv2dNative" || node.op() == "Conv3D";
  if (!is_convolution && node.op() != "MatMul") return false;
  const Value result = node.output();
  return (!is_convolution || node.attrs().String("data_format").ends_with("C")) &&
         (result.dtype() == DType::kFloat32 || result.dtype() == DType::kFloat64) &&
         node.input(1).constant() != nullptr && node.input(1).constant()->size() > 0 &&
         result.dim(-1) > 0 && !Varies(result.dim(-1));
}

// A constant's value for each channel of `x`, if it varies along no other axis.
std::optional<Channels> PerChannel(const Value& value, const Value& x) {
  const Tensor* tensor = value.constant();
  const int64_t count = x.dim(-1);
  if (tensor == nullptr || tensor->rank() > x.rank() ||
      (tensor->size() != 1 && (tensor->size() != count || tensor->dims().back() != count))) {
    return std::nullopt;
  }
  Channels channels(count);
  for (int64_t c = 0; c < count; ++c) channels[c] = tensor->DoubleAt(tensor->size() == 1 ? 0 : c);
  return channels;
}

// What a reader does to each channel of its operand, if it begins by scaling it.
std::optional<Affine> AsAffine(const Use& use) {
  const Node& node = *use.user;
  const Value x = node.input(use.operand);
  if (node.op() == "Mul") {
    std::optional<Channels> scale = PerChannel(node.input(1 - use.operand), x);
    return scale ? std::optional(Affine{*std::move(scale)}) : std::nullopt;
  }
  if (!node.op().starts_with("FusedBatchNorm") || node.op().find("Grad") != std::string::npos ||
      use.operand != 0 || node.attrs().Bool("is_training") ||
      !node.attrs().String("data_format").ends_with("C")) {
    return std::nullopt;
  }
  Channels given[4];
  for (int i = 0; i < 4; ++i) {
    given[i] = PerChannel(node.input(i + 1), x).value_or(Channels());
    if (given[i].empty()) return std::nullopt;
  }
  auto& [scale, offset, mean, variance] = given;
  for (size_t c = 0; c < scale.size(); ++c) {
    scale[c] /= std::sqrt(variance[c] + node.attrs().Float("epsilon"));
    mean[c] *= -scale[c];
  }
  return Affine{scale, {mean, offset}};
}

template <typename T>
Tensor ScaleWeights(const Tensor& weights, const Channels& scale, bool channels_first) {
  Tensor scaled(weights.dtype(), weights.dims());
  const T* in = weights.elements<T>().data();
  T* out = scaled.mutable_elements<T>().data();
  const int64_t columns = channels_first ? weights.size() / std::ssize(scale) : std::ssize(scale);
  for (int64_t row = 0; row < weights.size() / columns; ++row, in += columns, out += columns) {
    if (channels_first) {
      for (int64_t i = 0; i < columns; ++i) out[i] = static_cast<T>(in[i] * scale[row]);
    } else {
      for (int64_t i = 0; i < columns; ++i) out[i] = static_cast<T>(in[i] * scale[i]);
    }
  }
  return scaled;
}

class Folder {
 public:
  std::optional<Values> Visit(Rewriter& rewriter, const Node& node, const Values& inputs) {
    if (const auto found = folded_.find(&node); found != folded_.end()) {
      return Values(node.output_count(), folded_.extract(found).mapped());
    }
    if (!HasFoldableWeights(node)) return std::nullopt;
    Affine total{Channels(node.output().dim(-1), 1)};
    const std::vector<const Node*> chain = FollowChain(node, total);
    if (chain.empty()) return std::nullopt;

    const Tensor& weights = *node.input(1).constant();
    const bool channels_first = node.attrs().Bool("transpose_b");
    const bool is_single = weights.dtype() == DType::kFloat32;
    const Value scaled =
        Constant(is_single ? ScaleWeights<float>(weights, total.scale, channels_first)
                           : ScaleWeights<double>(weights, total.scale, channels_first));
    Value result = rewriter.Copy(node, {inputs[0], scaled})[0];
    for (const Channels& shift : total.shifts) {
      const Dims dims = {std::ssize(shift)};
      const Value bias = Constant(is_single ? Tensor::Of<float>(dims, {shift.begin(), shift.end()})
                                            : Tensor::Of(dims, shift));
      const bool is_last = &shift == &total.shifts.back();
      result = rewriter.Emit({.name = chain.back()->name() + (is_last ? "" : "/centred"),
                              .op = "BiasAdd",
                              .inputs = {result, bias}})[0];
    }
    for (const Node* link : chain) folded_[link] = result;
    return Values{result};
  }

 private:
  // A scale this far from 1, or a value that is not finite, could overflow or flush in the weights
  // where it does not in the result.
  static bool IsTame(const Affine& affine) {
    constexpr double kWidest = 1e12;
    const auto is_tame_scale = [](double scale) {
      return std::abs(scale) < kWidest && (scale == 0 || std::abs(scale) > 1 / kWidest);
    };
    const auto is_tame_shift = [](double shift) { return std::abs(shift) < kWidest * kWidest; };
    return std::ranges::all_of(affine.scale, is_tame_scale) &&
           std::ranges::all_of(affine.shifts, [&](const Channels& shift) {
             return std::ranges::all_of(shift, is_tame_shift);
           });
  }

  std::vector<const Node*> FollowChain(const Node& start, Affine& total) {
    const Graph& graph = start.graph();
    if (graphs_.insert(&graph).second) results_.insert(graph.results.begin(), graph.results.end());
    std::vector<const Node*> chain;
    for (const Use* use = SoleUse(start); use != nullptr; use = SoleUse(*use->user)) {
      std::optional<Affine> step = AsAffine(*use);
      if (!step || ReadsLaterOutput(*use->user)) break;
      std::ranges::transform(step->scale, total.scale, step->scale.begin(), std::multiplies());
      if (!IsTame(*step)) break;
      total = *std::move(step);
      chain.push_back(use->user);
      if (!total.shifts.empty()) break;
    }
    return chain;
  }

  const Use* SoleUse(const Node& node) const {
    return node.uses().size() == 1 && !results_.contains(node.output()) ? node.uses().data()
                                                                        : nullptr;
  }

  // Such as a batch norm's statistics.
  bool ReadsLaterOutput(const Node& node) const {
    const auto is_later = [](const Use& use) { return use.user->input(use.operand).index() > 0; };
    const auto is_later_result = [&](const Value& output) {
      return output.index() > 0 && results_.contains(output);
    };
    return std::ranges::any_of(node.uses(), is_later) ||
           std::ranges::any_of(node.outputs(), is_later_result);
  }

  absl::flat_hash_set<const Graph*> graphs_;
  absl::flat_hash_set<Value> results_;  // Of those graphs.
  absl::flat_hash_map<const Node*, Value> folded_;
};

}  // namespace

GraphOr FoldBatchNorm(const GraphPtr& graph) {
  if (!Contains(*graph, HasFoldableWeights)) return graph;
  Folder folder;
  return RewriteNodes(graph, [&](Rewriter& rewriter, const Node& node, const Values& inputs) {
    return folder.Visit(rewriter, node, inputs);
  });
}

}  // namespace tracefuse
