// Pairs up the layers of two models, and finds the first whose values differ.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/cli/gap.h"
#include "tools/cli/layers/probe.h"

namespace tracefuse::cli {

struct LayerError {
  std::string a;
  std::string b;
  double relative = 0;  // The norm of the difference, over that of the first model's values.
  double largest = 0;
  bool differs = false;  // Whether that is beyond the tolerance for the largest of the values.
};

struct LayerErrors {
  std::vector<LayerError> layers;  // In the first model's order.
  std::optional<size_t> first;
  // The earliest op with weights that leads up to the first, and whose values have no pair.
  std::string suspect;
};

// With `trusts_names`, ops with one name and type are pairs. Any others pair up if each has the
// values that are most like the other's, so the models may be of any formats and layouts.
absl::StatusOr<LayerErrors> CompareLayers(const Probe& a, const Probe& b, bool trusts_names,
                                          Tolerance tolerance);

}  // namespace tracefuse::cli
