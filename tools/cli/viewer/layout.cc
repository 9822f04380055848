#include "tools/cli/viewer/layout.h"

#include <sstream>

#include "absl/strings/str_replace.h"
#include "graph/base/status.h"
#include "tools/cli/graph_dot.h"

namespace tracefuse::cli {
namespace {

constexpr double kPixelsPerInch = 72;

std::string Source(const Drawing& drawing) {
  std::string source =
      "digraph { nodesep=0.3 ranksep=0.33 nslimit=3 mclimit=0.4 edge [arrowhead=none] "
      "node [shape=box fixedsize=true label=\"\"]\n";
  for (size_t i = 0; i < drawing.widths.size(); ++i) {
    source += Cat(i, " [width=", drawing.widths[i] / kPixelsPerInch,
                  " height=", kBoxHeight / kPixelsPerInch, "]\n");
  }
  source += "{ rank=source node [width=0.1 height=0.1]";
  for (int i = 0; i < drawing.dots; ++i) source += Cat(" ", drawing.widths.size() + i);
  source += " }\n";
  for (const auto& [from, to] : drawing.edges) source += Cat(from, "->", to, "\n");
  return source + "}\n";
}

}  // namespace

absl::Status LayOut(std::map<Drawing, Layout>& layouts) {
  std::string source;
  for (const auto& [drawing, layout] : layouts) source += Source(drawing);
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string plain, RunDot(source, "plain"));
  std::istringstream lines(absl::StrReplaceAll(plain, {{"\\\n", ""}}));
  auto current = layouts.begin();
  for (std::string line; std::getline(lines, line) && current != layouts.end();) {
    Layout& layout = current->second;
    std::istringstream words(line);
    const auto next = [&]<typename T>(T value) { return words >> value, value; };
    const auto pixels = [&] { return static_cast<int>(next(0.0) * kPixelsPerInch); };
    // Graphviz counts upwards.
    const auto point = [&] { return Layout::Point{pixels(), layout.size[1] - pixels()}; };
    const std::string kind = next(std::string());
    if (kind == "graph") {
      next(0.0);
      layout.size = {pixels(), pixels()};
      layout.centres.resize(current->first.widths.size() + current->first.dots);
    } else if (kind == "node") {
      const int box = next(0);
      layout.centres.at(box) = point();
    } else if (kind == "edge") {
      std::vector<int>& route = layout.routes[std::pair{next(0), next(0)}];
      for (int count = next(0); count > 0; --count)
        std::ranges::copy(point(), std::back_inserter(route));
    } else if (kind == "stop") {
      ++current;
    }
  }
  return absl::OkStatus();
}

}  // namespace tracefuse::cli
