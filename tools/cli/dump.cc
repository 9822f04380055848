// `tracefuse dump`: a model at any stage, from the stored graph to assembly.
#include <algorithm>
#include <map>

#include "graph/io/tensorflow/export.h"
#include "tools/cli/graph_dot.h"
#include "tools/cli/graph_text.h"
#include "tools/cli/stages.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/terminal.h"
#include "tools/cli/viewer/page.h"

namespace tracefuse::cli {
namespace {

struct DumpFlags {
  std::string format = "text";
  std::string after;
  std::string path;
  std::string node;
  int radius = 2;
  std::string scope;
  std::string color;
};

// By node id: what --node and --scope leave.
absl::StatusOr<std::vector<bool>> Select(const Graph& graph, const DumpFlags& flags,
                                         const Node* centre) {
  std::vector<bool> shown(graph.nodes().size(), centre == nullptr);
  std::vector<const Node*> ring;
  const auto reach = [&](const Node* node) {
    if (!shown[node->id()]) ring.push_back(node);
    shown[node->id()] = true;
  };
  if (centre != nullptr) reach(centre);
  for (int distance = 0; distance < flags.radius && !ring.empty(); ++distance) {
    for (const Node* node : std::exchange(ring, {})) {
      for (const Value& input : node->inputs()) reach(input.node());
      for (const Node* input : node->control_inputs()) reach(input);
      for (const Use& use : node->uses()) reach(use.user);
    }
  }
  if (flags.scope.empty()) return shown;
  const std::string prefix = flags.scope.ends_with("/") ? flags.scope : flags.scope + "/";
  for (const Node* node : graph.nodes()) {
    if (!(node->origin() + "/").starts_with(prefix)) shown[node->id()] = false;
  }
  if (std::ranges::count(shown, true) > 0) return shown;
  return InvalidArgument("no node of the main graph is in the scope '", flags.scope,
                         "'; --after inline-calls brings in those of functions");
}

absl::StatusOr<std::string> Draw(const OpenModel& model, const ModelFlags& model_flags,
                                 const DumpFlags& flags) {
  Coloring coloring;
  if (!flags.color.empty() && flags.format != "text") {
    TRACEFUSE_ASSIGN_OR_RETURN(coloring, flags.color == "cluster"
                                             ? ColorByCluster(model, model_flags)
                                             : ColorByKernel(model, model_flags));
  }
  if (flags.format == "html" && flags.after.empty() && flags.node.empty() && flags.scope.empty()) {
    Page page = ModelPage(model, model_flags);
    page.coloring = std::move(coloring);
    return ToHtml(page);
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr whole, GraphAfter(model, model_flags, flags.after));
  const Node* centre = nullptr;
  if (!flags.node.empty()) {
    TRACEFUSE_ASSIGN_OR_RETURN(centre, FindNode(*whole, flags.node));
  }
  const Graph& graph = centre != nullptr ? centre->graph() : *whole;
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<bool> shown, Select(graph, flags, centre));
  if (flags.format == "text") return GraphText(graph, shown);
  if (flags.format == "html") {
    const View view{.outline = OutlineAsStored(GraphPtr(whole, &graph), shown)};
    return ToHtml({.title = model_flags.path, .views = {view}, .coloring = coloring});
  }
  return flags.format == "dot" ? GraphDot(graph, shown, coloring)
                               : GraphSvg(graph, shown, coloring);
}

absl::StatusOr<std::string> Render(Command& command, const ModelFlags& model_flags,
                                   const DumpFlags& flags) {
  const std::map<std::string, CodeFormat> code_formats = {{"plan", CodeFormat::kPlan},
                                                          {"mlir", CodeFormat::kMlir},
                                                          {"llvm", CodeFormat::kLlvm},
                                                          {"asm", CodeFormat::kAssembly},
                                                          {"ptx", CodeFormat::kAssembly}};
  const bool is_code = code_formats.contains(flags.format);
  const bool is_proto = flags.format == "pb" || flags.format == "pbtxt";
  const Encoding encoding = flags.format == "pb" ? Encoding::kBinary : Encoding::kText;
  if ((is_code || is_proto) && !(flags.node.empty() && flags.scope.empty())) {
    return command.UsageError("--node and --scope apply to the formats text, dot, svg and html");
  }
  if (is_code && !flags.after.empty())
    return command.UsageError("--after applies to graphs, not to " + flags.format);
  if (flags.format == "pb" && (flags.path.empty() || flags.path == "-") && OutputIsTerminal()) {
    return command.UsageError("refusing to write a binary graph to a terminal; give -o FILE");
  }
  if (is_proto && flags.after.empty()) {
    // Another format's model is written as the public ops that it was imported as.
    const absl::StatusOr<Model> model = LoadModel(model_flags.path);
    return model.ok() && !model->tensors.empty() ? SerializeGraph(*model->graph, encoding)
                                                 : SerializeStoredGraph(model_flags.path, encoding);
  }

  TRACEFUSE_ASSIGN_OR_RETURN(const OpenModel model,
                             is_code ? OpenModel::Open(model_flags) : OpenForViewing(model_flags));
  if (is_code) {
    TRACEFUSE_ASSIGN_OR_RETURN(const WholeGraph whole, model.Whole({model_flags.jit}));
    JitOptions options = model_flags.jit;
    if (flags.format == "ptx") options.device = "cuda";
    return DumpCode(whole.graph, options, code_formats.at(flags.format));
  }
  if (!is_proto) return Draw(model, model_flags, flags);
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph, GraphAfter(model, model_flags, flags.after));
  return SerializeGraph(*graph, encoding);
}

}  // namespace

void AddDump(CommandLine& cli) {
  Command& command = cli.Add("dump", "Show a model's graph, or the code that it compiles to");
  const ModelFlags& model = AddModelFlags(command);
  auto& flags = command.Keep<DumpFlags>();
  std::vector<std::string> passes;
  for (const PassInfo& pass : AllPasses()) passes.emplace_back(pass.name);
  command
      .Choice("--format", flags.format,
              {"text", "pbtxt", "pb", "dot", "svg", "html", "plan", "mlir", "llvm", "asm", "ptx"},
              "text (the default), pbtxt, pb, dot, svg, html, plan, mlir, llvm, asm or ptx")
      .Choice("--after", flags.after, passes, "The graph after this pass, instead of as loaded")
      .Option("--node", flags.node, "NAME", "Only this node's neighbourhood")
      .Option("--radius", flags.radius, "N", "The neighbourhood's reach in edges. Default: 2")
      .Option("--scope", flags.scope, "NAME", "Only the nodes in this name scope")
      .Choice("--color", flags.color, {"cluster", "kernel"},
              "Colour a drawing by cluster or by kernel")
      .Option("-o", flags.path, "FILE", "Default: standard output")
      .Examples({"dump model.pb --after fold-batch-norm --scope block1",
                 "dump saved_model --format html -o model.html",
                 "dump model.pb --format plan --shape image=1,224,224,3"})
      .Run([&]() -> absl::Status {
        TRACEFUSE_ASSIGN_OR_RETURN(const std::string bytes, Render(command, model, flags));
        return WriteOutput(flags.path, bytes);
      });
}

}  // namespace tracefuse::cli
