#include "tools/cli/graph_dot.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "graph/io/file.h"
#include "tools/cli/terminal.h"

namespace tracefuse::cli {
namespace {

// Graphviz takes minutes to lay out more than this as one picture.
constexpr size_t kMaxSvgNodes = 3000;

// Graphviz reads backslashes and HTML entities in a label.
std::string Escaped(absl::string_view text) {
  constexpr size_t kLongest = 200;
  return absl::StrReplaceAll(Printable(text.substr(0, kLongest)),
                             {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
}

class DotWriter {
 public:
  explicit DotWriter(const Coloring& coloring) : coloring_(coloring) {}

  size_t node_count() const { return node_count_; }

  std::string Write(const Graph& graph, const std::vector<bool>& shown) {
    text_ =
        "digraph model {\n  graph [fontname=\"sans-serif\", nslimit=4, mclimit=0.5];\n"
        "  node [shape=box, style=\"rounded,filled\", fillcolor=\"#eef1f6\", color=\"#8a94a6\", "
        "fontname=\"sans-serif\", fontsize=11];\n"
        "  edge [color=\"#8a94a6\", fontname=\"sans-serif\", fontsize=9];\n";
    graphs_ = {&graph};
    WriteNodes(0, shown);
    for (size_t next = 1; next < graphs_.size(); ++next) {
      text_ += Cat("  subgraph cluster_", next, " {\n  label=\"", labels_[graphs_[next]], "\";\n");
      WriteNodes(next, std::vector<bool>(graphs_[next]->nodes().size(), true));
      text_ += "  }\n";
    }
    return text_ + "}\n";
  }

 private:
  void WriteNodes(size_t number, const std::vector<bool>& shown) {
    const auto is_visible = [&](const Node& node) { return shown[node.id()] && IsDrawn(node); };
    const auto id = [&](const Node& node) { return Cat("g", number, "n", node.id()); };
    for (const Node* node : graphs_[number]->nodes()) {
      if (!is_visible(*node)) continue;
      ++node_count_;
      std::string label = Escaped(node->name()) + "\\n" + Escaped(node->op());
      for (const Value& input : node->inputs()) {
        if (!IsDrawn(*input.node())) label += " " + Escaped(Cat(input.shape()));
        if (is_visible(*input.node())) {
          text_ += Cat("  ", id(*input.node()), " -> ", id(*node), " [label=\" ", input.shape(),
                       "\"];\n");
        }
      }
      for (const Node* input : node->control_inputs()) {
        if (is_visible(*input))
          text_ += Cat("  ", id(*input), " -> ", id(*node), " [style=dashed];\n");
      }
      text_ += Cat("  ", id(*node), " [label=\"", label, "\"", Fill(*node), "];\n");
      for (const GraphPtr& body : Bodies(node->attrs())) {
        if (labels_.emplace(body.get(), "in " + Escaped(node->name())).second)
          graphs_.push_back(body.get());
      }
    }
  }

  // Steps of the golden ratio keep neighbouring groups' hues apart.
  std::string Fill(const Node& node) {
    const auto paint = coloring_.find(node.origin());
    if (paint == coloring_.end()) return "";
    const size_t group = groups_.emplace(paint->second.group, groups_.size()).first->second;
    return absl::StrFormat(", fillcolor=\"%.3f 0.3 0.97\"",
                           static_cast<double>(group * 618 % 1000) / 1000);
  }

  const Coloring& coloring_;
  std::string text_;
  size_t node_count_ = 0;
  std::vector<const Graph*> graphs_;
  std::map<const Graph*, std::string> labels_;
  std::map<std::string, size_t> groups_;
};

}  // namespace

bool IsDrawn(const Node& node) { return node.op() != "Const" || node.uses().empty(); }

std::string GraphDot(const Graph& graph, const std::vector<bool>& shown, const Coloring& coloring) {
  return DotWriter(coloring).Write(graph, shown);
}

absl::StatusOr<std::string> GraphSvg(const Graph& graph, const std::vector<bool>& shown,
                                     const Coloring& coloring) {
  DotWriter writer(coloring);
  const std::string source = writer.Write(graph, shown);
  if (writer.node_count() <= kMaxSvgNodes) return RunDot(source, "svg");
  return InvalidArgument(writer.node_count(), " nodes exceed the limit of ", kMaxSvgNodes,
                         " for one picture; give --scope or --node, or use --format html");
}

absl::StatusOr<std::string> RunDot(const std::string& source, const std::string& format) {
  // Files in memory, unlike pipes, cannot fill up while we wait.
  const int input = memfd_create("dot-input", MFD_CLOEXEC);
  const int output = memfd_create("dot-output", MFD_CLOEXEC);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const absl::Cleanup closer = [&] {
    close(input);
    close(output);
    posix_spawn_file_actions_destroy(&actions);
  };
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  std::string program = "dot";
  std::string flag = "-T" + format;
  char* const arguments[] = {program.data(), flag.data(), nullptr};
  pid_t child = 0;
  int status = 0;
  if (pwrite(input, source.data(), source.size(), 0) != std::ssize(source) ||
      posix_spawnp(&child, program.c_str(), &actions, nullptr, arguments, environ) != 0) {
    return InvalidArgument("drawing needs Graphviz's `dot` program; install the package graphviz");
  }
  if (waitpid(child, &status, 0) != child || status != 0)
    return InvalidArgument("Graphviz could not lay the graph out");
  TRACEFUSE_ASSIGN_OR_RETURN(const MappedFile result,
                             MappedFile::Open(Cat("/proc/self/fd/", output)));
  return std::string(result.bytes());
}

}  // namespace tracefuse::cli
