// Places boxes and the edges between them, with Graphviz.
#pragma once

#include <array>
#include <map>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace tracefuse::cli {

// All lengths are in pixels.
inline constexpr int kBoxHeight = 40;

struct Drawing {
  std::vector<int> widths;  // Of each box.
  int dots = 0;             // Points at the top, whose positions follow those of the boxes.
  std::vector<std::pair<int, int>> edges;  // By position.

  auto operator<=>(const Drawing&) const = default;
};

struct Layout {
  using Point = std::array<int, 2>;

  Point size{};
  std::vector<Point> centres;
  std::map<std::pair<int, int>, std::vector<int>>
      routes;  // Bezier curves, as x, y, x, y and so on.
};

// Fills in the layout of each drawing.
absl::Status LayOut(std::map<Drawing, Layout>& layouts);

}  // namespace tracefuse::cli
