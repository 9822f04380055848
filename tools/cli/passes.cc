// `tracefuse passes`: the pipeline, and what each pass does to a model.
#include <filesystem>

#include "absl/strings/str_format.h"
#include "graph/io/staged_files.h"
#include "tools/cli/graph_text.h"
#include "tools/cli/json.h"
#include "tools/cli/stages.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/terminal.h"

namespace tracefuse::cli {
namespace {

struct PassesFlags {
  std::string folder;
  bool json = false;
};

void ListPasses(bool as_json) {
  Table table({"pass", "optional", "what it does"});
  Json list = Json::Array();
  for (const PassInfo& pass : AllPasses()) {
    table.Add({pass.name, pass.is_optional ? "yes" : "no", pass.summary});
    list.Push(Json::Object(
        {{"name", pass.name}, {"optional", pass.is_optional}, {"summary", pass.summary}}));
  }
  as_json ? list.Print() : table.Print();
}

int64_t CountNodes(const Graph& graph) {
  int64_t count = 0;
  ForEachNestedNode(graph, [&](const Node&) { ++count; });
  return count;
}

absl::Status MeasurePasses(const ModelFlags& model_flags, const PassesFlags& flags) {
  TRACEFUSE_ASSIGN_OR_RETURN(const OpenModel model, OpenModel::Open(model_flags));
  std::error_code ignored;  // Writing the first file reports it.
  if (!flags.folder.empty()) std::filesystem::create_directories(flags.folder, ignored);

  Table table({"pass", ">time", ">nodes", ">change"});
  Json list = Json::Array();
  absl::Status written;
  int64_t before = CountNodes(*model.model().graph);
  PipelineOptions options{model_flags.jit};
  options.observer = [&](const PassInfo& pass, const GraphPtr& graph, double seconds) {
    const int64_t nodes = CountNodes(*graph);
    table.Add({pass.name, Duration(seconds), Cat(nodes),
               nodes == before ? "" : absl::StrFormat("%+d", nodes - before)});
    list.Push(Json::Object(
        {{"name", pass.name}, {"ms", seconds * 1e3}, {"nodes_before", before}, {"nodes", nodes}}));
    before = nodes;
    if (flags.folder.empty()) return;
    const std::string path =
        absl::StrFormat("%s/%02d-%s.txt", flags.folder, &pass - AllPasses().data() + 1, pass.name);
    written.Update(WriteFile(
        path, GraphText(*WithTypes(graph, pass), std::vector<bool>(graph->nodes().size(), true))));
  };
  TRACEFUSE_RETURN_IF_ERROR(ObservePipeline(model, options, [] { return false; }));
  TRACEFUSE_RETURN_IF_ERROR(written);
  flags.json ? list.Print() : table.Print();
  return absl::OkStatus();
}

}  // namespace

void AddPasses(CommandLine& cli) {
  Command& command = cli.Add("passes", "List the passes or, for a model, their time and effect");
  const ModelFlags& model = AddModelFlags(command, /*path_is_required=*/false);
  auto& flags = command.Keep<PassesFlags>();
  command.Option("--dump-to", flags.folder, "FOLDER", "Write the graph after every pass, as text")
      .Flag("--json", flags.json, "Print JSON")
      .Examples({"passes", "passes model.pb --dump-to stages"})
      .Run([&] {
        if (!model.path.empty()) return MeasurePasses(model, flags);
        if (!flags.folder.empty()) return command.UsageError("--dump-to needs a model");
        ListPasses(flags.json);
        return absl::OkStatus();
      });
}

}  // namespace tracefuse::cli
