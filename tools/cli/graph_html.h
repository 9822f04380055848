// A graph as one web page that needs no network.
#pragma once

#include <string>
#include <vector>

#include "tools/cli/coloring.h"

namespace tracefuse::cli {

// `shown` selects nodes by id.
absl::StatusOr<std::string> GraphHtml(const Graph& graph, const std::vector<bool>& shown,
                                      const Coloring& coloring, const std::string& title);

}  // namespace tracefuse::cli
