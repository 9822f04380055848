// Tells whether a filter's weights are safe to transform. winograd.h has the reason.
#include <algorithm>
#include <bit>
#include <cmath>

#include "codegen/plan/winograd.h"

namespace tracefuse::plan {
namespace {

// A weight below this share of what is usual for its channel and filter is as good as absent. About
// 1 in 6,000 normally distributed weights is, and a missing tap makes it 1 in 9.
constexpr float kNegligibleShare = 0x1p-12F;
constexpr int64_t kWeightsPerNegligible = 32;
// Random float32 weights are exactly zero about once in 2^23.
constexpr int64_t kWeightsPerZero = 1 << 17;
// If no weight has any of these bits, each has at most 7 binary digits, and sums may be exact.
constexpr uint32_t kLowDigits = (1 << 17) - 1;
// With these bounds, and the guard's own on a tile, no transform or product can overflow.
constexpr double kLargestMeanWeight = 0x1p20;
constexpr double kLeastScale = 0x1p-40;

// Calls `visit(channel, weights)` for each tap and channel, with a weight for each filter.
template <typename Visit>
void ForEachLine(const Tensor& filter, Visit visit) {
  const int64_t channels = filter.dims()[2];
  const int64_t filters = filter.dims()[3];
  for (int64_t line = 0; line < 9 * channels; ++line) {
    visit(line % channels, filter.elements<float>().data() + line * filters);
  }
}

}  // namespace

std::optional<Tensor> WinogradChannelScales(const Tensor& filter) {
  const int64_t channels = filter.dims()[2];
  const int64_t filters = filter.dims()[3];

  // Filters and channels come in all sizes, and may be all zero, so each has its own yardstick.
  std::vector<float> above(filters);
  std::vector<float> below(filters);
  uint32_t digits = 0;
  ForEachLine(filter, [&](int64_t, const float* weights) {
    for (int64_t f = 0; f < filters; ++f) {
      above[f] += std::max(weights[f], 0.0F);
      below[f] += std::max(-weights[f], 0.0F);
      digits |= std::bit_cast<uint32_t>(weights[f]);
    }
  });
  if ((digits & kLowDigits) == 0) return std::nullopt;
  std::vector<double> filter_sizes(filters);
  for (int64_t f = 0; f < filters; ++f) {
    filter_sizes[f] = (0.0 + above[f] + below[f]) / (9.0 * channels);
    if (!(filter_sizes[f] < kLargestMeanWeight) || (above[f] == 0) != (below[f] == 0)) {
      return std::nullopt;
    }
  }
  std::vector<double> inverses = filter_sizes;
  for (double& size : inverses) size = size > 0 ? 1 / size : 0;
  std::vector<double> channel_sizes(channels);
  ForEachLine(filter, [&](int64_t c, const float* weights) {
    double sum = 0;
    for (int64_t f = 0; f < filters; ++f) sum += std::abs(weights[f]) * inverses[f];
    channel_sizes[c] += sum / (9.0 * filters);
  });

  int64_t zeros = 0;
  std::vector<int64_t> negligible(filters);
  ForEachLine(filter, [&](int64_t c, const float* weights) {
    for (int64_t f = 0; f < filters; ++f) {
      if (std::abs(weights[f]) >= kNegligibleShare * channel_sizes[c] * filter_sizes[f]) continue;
      ++negligible[f];
      zeros += weights[f] == 0 ? 1 : 0;
    }
  });
  if (zeros * kWeightsPerZero > filter.size() ||
      std::ranges::max(negligible) * kWeightsPerNegligible > 9 * channels) {
    return std::nullopt;
  }

  const double largest = std::ranges::max(channel_sizes);
  std::vector<float> scales;
  for (double size : channel_sizes) {
    scales.push_back(static_cast<float>(std::max(size / largest, kLeastScale)));
  }
  return Tensor::Of({channels}, scales);
}

}  // namespace tracefuse::plan
