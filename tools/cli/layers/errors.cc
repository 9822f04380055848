#include "tools/cli/layers/errors.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

namespace tracefuse::cli {
namespace {

constexpr int64_t kSampledElements = 512;
// Unrelated values are about 1.4 times their deviation apart.
constexpr double kMostDistance = 0.7;

struct Layer {
  int op = 0;
  std::string key;  // For pairing by name.
  Tensor values;
  std::vector<std::vector<double>> samples;  // For each move of the channels.
  double deviation = 0;
  Layer* other = nullptr;
  Channels move = Channels::kKept;  // What brings the other's values into this one's order.
  double distance = kMostDistance;
  bool is_named = false;
};

// Tensors of one size are sampled at the same places.
void Sample(Layer& layer) {
  const Tensor& values = layer.values;
  for (const Channels to : kChannelMoves) {
    std::mt19937_64 random;
    std::vector<double>& sample = layer.samples.emplace_back();
    for (int64_t i = 0; i < std::min(kSampledElements, values.size()); ++i) {
      const auto place =
          values.size() <= kSampledElements ? i : static_cast<int64_t>(random() % values.size());
      const double x = values.DoubleAt(PlaceBeforeMove(values.dims(), to, place));
      // A mask's huge numbers would drown all the others.
      sample.push_back(std::abs(x) < 1e8 ? x : 0);
    }
  }
  const std::vector<double>& sample = layer.samples[0];
  double mean = 0;
  for (const double x : sample) mean += x / static_cast<double>(sample.size());
  for (const double x : sample) layer.deviation += (x - mean) * (x - mean);
  layer.deviation = std::sqrt(layer.deviation);
}

absl::StatusOr<std::vector<Layer>> Run(const Probe& probe) {
  std::vector<Layer> layers;
  Values values;
  for (int i = 0; i < probe.outline().ops.size(); ++i) {
    const Outline::Op& op = probe.outline().ops[i];
    if (op.owner >= 0 || op.role != Outline::Role::kInner) continue;
    for (size_t port = 0; port < op.outputs.size(); ++port) {
      if (!IsNumeric(op.outputs[port].dtype())) continue;
      layers.push_back({i, Cat(op.name, " ", op.type, " ", port)});
      values.push_back(op.outputs[port]);
    }
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Tensor> tensors, probe.Fetch(values));
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].values = Dequantized(tensors[i], values[i]);
    Sample(layers[i]);
  }
  return layers;
}

// With the move of the second's channels that brings them closest.
std::pair<double, Channels> Distance(const Layer& a, const Layer& b) {
  std::pair<double, Channels> best{INFINITY, Channels::kKept};
  for (const Channels to : kChannelMoves) {
    if (to != Channels::kKept && MovedDims(b.values.dims(), to) != a.values.dims()) continue;
    const std::vector<double>& other = b.samples[static_cast<int>(to)];
    double sum = 0;
    for (size_t i = 0; i < other.size(); ++i)
      sum += (a.samples[0][i] - other[i]) * (a.samples[0][i] - other[i]);
    best = std::min(best, {std::sqrt(sum) / std::max(a.deviation, b.deviation), to});
  }
  return best;
}

void PairByName(std::vector<Layer>& first, std::vector<Layer>& second) {
  std::map<std::string, Layer*> named;
  for (Layer& b : second) named.emplace(b.key, &b);
  for (Layer& a : first) {
    const auto found = named.find(a.key);
    if (found == named.end() || found->second->values.size() != a.values.size()) continue;
    Layer& b = *found->second;
    a.other = &b;
    b.other = &a;
    a.is_named = b.is_named = true;
    if (a.values.dims() != b.values.dims()) a.move = Distance(a, b).second;
  }
}

void PairByValue(std::vector<Layer>& first, std::vector<Layer>& second) {
  std::map<int64_t, std::vector<Layer*>> by_size;
  for (Layer& b : second) {
    if (!b.is_named && b.deviation > 0) by_size[b.values.size()].push_back(&b);
  }
  for (Layer& a : first) {
    if (a.is_named || a.deviation == 0) continue;
    for (Layer* b : by_size[a.values.size()]) {
      const auto [distance, move] = Distance(a, *b);
      if (distance < a.distance)
        std::tie(a.distance, a.other, a.move) = std::tuple(distance, b, move);
      if (distance < b->distance) std::tie(b->distance, b->other) = std::pair(distance, &a);
    }
  }
  for (Layer& a : first) {
    if (a.other != nullptr && a.other->other != &a) a.other = nullptr;
  }
}

LayerError Measure(const Tensor& a, const Tensor& b, Tolerance tolerance) {
  const Gap gap = GapBetween(b, a);
  const bool is_exact = !IsFloat(RealDType(a.dtype()));
  const double allowed = is_exact ? 0 : tolerance.absolute + tolerance.relative * gap.peak;
  return {.relative = gap.relative, .largest = gap.largest, .differs = gap.largest > allowed};
}

// Marks all the ops that the marked ones read, but does not go through those that `stops` has.
void MarkAncestors(const Outline& outline, std::vector<bool>& marked,
                   const std::vector<bool>& stops) {
  for (size_t i = marked.size(); i-- > 0;) {
    for (const Outline::Input& input : outline.ops[i].inputs) {
      if (marked[i] && input.op >= 0 && !stops[input.op]) marked[input.op] = true;
    }
  }
}

}  // namespace

absl::StatusOr<LayerErrors> CompareLayers(const Probe& a, const Probe& b, bool trusts_names,
                                          Tolerance tolerance) {
  TRACEFUSE_ASSIGN_OR_RETURN(std::vector<Layer> first, Run(a));
  TRACEFUSE_ASSIGN_OR_RETURN(std::vector<Layer> second, Run(b));
  if (trusts_names) PairByName(first, second);
  PairByValue(first, second);

  const std::vector<Outline::Op>& ops = a.outline().ops;
  LayerErrors errors;
  std::vector<const Layer*> paired;
  std::vector<bool> is_sound(ops.size());
  for (const Layer& layer : first) {
    if (layer.other == nullptr) continue;
    LayerError error = Measure(layer.values, Moved(layer.other->values, layer.move), tolerance);
    error.a = ops[layer.op].Title();
    error.b = b.outline().ops[layer.other->op].Title();
    // Values that are tiny, or all alike, agree whatever came before them.
    if (!error.differs && error.relative <= tolerance.relative && layer.deviation > 0 &&
        IsFloat(layer.values.dtype()))
      is_sound[layer.op] = true;
    errors.layers.push_back(std::move(error));
    paired.push_back(&layer);
  }
  // Two models may pass through different values on the way to the same one, as when one has a
  // scale folded into its weights. So a difference does not count if later values agree again.
  MarkAncestors(a.outline(), is_sound, std::vector<bool>(ops.size()));
  for (size_t i = 0; i < paired.size() && !errors.first; ++i) {
    if (errors.layers[i].differs && !is_sound[paired[i]->op]) errors.first = i;
  }
  // A layer that has changed beyond recognition has no pair, and nor may any after it.
  std::vector<bool> leads_there(ops.size());
  for (size_t i = 0; i < ops.size(); ++i)
    leads_there[i] =
        errors.first ? i == paired[*errors.first]->op : ops[i].role == Outline::Role::kOutput;
  MarkAncestors(a.outline(), leads_there, is_sound);
  for (const Layer* layer : paired) leads_there[layer->op] = false;
  for (size_t i = 0; i < ops.size() && errors.suspect.empty(); ++i) {
    if (leads_there[i] && !ops[i].weights.empty()) errors.suspect = ops[i].Title();
  }
  return errors;
}

}  // namespace tracefuse::cli
