// Drawing a graph with Graphviz.
#pragma once

#include <string>
#include <vector>

#include "tools/cli/coloring.h"

namespace tracefuse::cli {

// Constants that something reads are left out of drawings: their readers name them.
bool IsDrawn(const Node& node);

// `shown` selects nodes by id. Each function is a box of its own.
std::string GraphDot(const Graph& graph, const std::vector<bool>& shown, const Coloring& coloring);
absl::StatusOr<std::string> GraphSvg(const Graph& graph, const std::vector<bool>& shown,
                                     const Coloring& coloring);

// What the `dot` program writes for `source` in one of its formats.
absl::StatusOr<std::string> RunDot(const std::string& source, const std::string& format);

}  // namespace tracefuse::cli
