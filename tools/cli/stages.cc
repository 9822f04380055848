#include "tools/cli/stages.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "graph/base/suggest.h"
#include "graph/io/file_graph.h"
#include "passes/normalize/infer_types.h"
#include "passes/partition/cluster.h"
#include "tracing/driver/set_up.h"

namespace tracefuse::cli {
namespace {

void AddTypesByName(const Graph& graph, const Graph& typed,
                    std::vector<std::pair<Value, Type>>& types) {
  absl::flat_hash_map<std::string, const Node*> by_name;
  for (const Node* node : typed.nodes()) by_name.emplace(node->name(), node);
  for (const Node* node : graph.nodes()) {
    const auto twin = by_name.find(node->name());
    if (twin == by_name.end() || twin->second->op() != node->op() || node->inputs().empty() ||
        twin->second->output_count() != node->output_count())
      continue;
    for (const Value& output : node->outputs())
      types.emplace_back(output, twin->second->output(output.index()).type());
  }
}

}  // namespace

absl::StatusOr<OpenModel> OpenForViewing(ModelFlags flags) {
  TRACEFUSE_ASSIGN_OR_RETURN(Model loaded, LoadAndSetUpModel(flags.path));
  const auto model = std::make_shared<const Model>(std::move(loaded));
  const std::vector<Signature>& signatures = model->signatures;
  if (flags.signatures.empty() && flags.outputs.empty() && !signatures.empty() &&
      std::ranges::count(signatures, "serving_default", &Signature::key) == 0) {
    flags.signatures = {signatures[0].key};
  }
  return OpenModel::Open(flags, model);
}

GraphPtr LoadedGraph(const OpenModel& model) {
  const std::vector<Type> types = model.KnownInputTypes();
  std::vector<std::pair<Value, Type>> given;
  for (size_t i = 0; i < types.size(); ++i)
    given.emplace_back(model.binding().inputs[i].value, types[i]);
  return InferTypes(*model.model().graph, given);
}

std::vector<Type> OutputTypes(const OpenModel& model) {
  const GraphPtr graph = LoadedGraph(model);
  std::vector<Type> types;
  for (const Endpoint& output : model.binding().outputs) {
    Type type = graph->nodes()[output.value.node()->id()]->output(output.value.index()).type();
    if (type.dtype == DType::kInvalid) type.dtype = output.type.dtype;
    type.shape = Refine(type.shape, output.type.shape).value_or(type.shape);
    types.push_back(type);
  }
  return types;
}

GraphPtr ShownGraph(const OpenModel& model) { return FileGraph(model.model(), LoadedGraph(model)); }

absl::StatusOr<Outline> Layers(const OpenModel& model, const ModelFlags& flags,
                               const GraphPtr& specialized) {
  const std::vector<Type> types = model.KnownInputTypes();
  TRACEFUSE_ASSIGN_OR_RETURN(const Module loaded, model.ToModule(types));
  GraphPtr last = loaded.graph;
  PipelineOptions options{flags.jit};
  options.observer = [&](const PassInfo&, const GraphPtr& graph, double) { last = graph; };
  CompileTo(Stage::kNormalized, loaded, options).IgnoreError();
  std::vector<std::pair<Value, Type>> given;
  for (size_t i = 0; i < types.size(); ++i) given.emplace_back(last->parameters[i], types[i]);
  if (specialized != nullptr) AddTypesByName(*last, *specialized, given);
  return OutlineOfLayers(InferTypes(*last, given), model);
}

absl::Status ObservePipeline(const OpenModel& model, PipelineOptions options,
                             absl::FunctionRef<bool()> is_done) {
  // The first passes need no shapes, so a lack of them only matters once those have run.
  const absl::StatusOr<std::vector<Type>> types = model.InputTypes();
  TRACEFUSE_ASSIGN_OR_RETURN(const Module loaded,
                             model.ToModule(types.value_or(model.KnownInputTypes())));
  const absl::StatusOr<Module> optimized = CompileTo(Stage::kOptimized, loaded, options);
  if (is_done()) return absl::OkStatus();
  TRACEFUSE_RETURN_IF_ERROR(optimized.status());
  TRACEFUSE_RETURN_IF_ERROR(CompileTo(Stage::kClustered, *optimized, options).status());
  if (is_done()) return absl::OkStatus();
  TRACEFUSE_RETURN_IF_ERROR(types.status());
  return CheckNeedsNoHost(*optimized->graph).ok()
             ? CompileTo(Stage::kLowered, *optimized, options).status()
             : absl::OkStatus();
}

GraphPtr WithTypes(const GraphPtr& graph, const PassInfo& after) {
  return GivesTypes(after) ? graph : InferTypes(*graph);
}

absl::StatusOr<GraphPtr> GraphAfter(const OpenModel& model, const ModelFlags& flags,
                                    const std::string& pass) {
  if (pass.empty()) return ShownGraph(model);
  GraphPtr found;
  PipelineOptions options{flags.jit};
  options.observer = [&](const PassInfo& ran, const GraphPtr& graph, double) {
    if (ran.name == pass) found = WithTypes(graph, ran);
  };
  TRACEFUSE_RETURN_IF_ERROR(ObservePipeline(model, options, [&] { return found != nullptr; }));
  if (found != nullptr) return found;
  if (std::ranges::count(flags.jit.disabled_passes, pass) > 0)
    return InvalidArgument("the pass '", pass, "' is disabled");
  TRACEFUSE_RETURN_IF_ERROR(model.Whole(options).status());
  return found;
}

absl::StatusOr<const Node*> FindNode(const Graph& graph, const std::string& name) {
  const Node* found = nullptr;
  std::vector<absl::string_view> names;
  ForEachNestedNode(graph, [&](const Node& node) {
    if (found == nullptr && node.name() == name) found = &node;
    names.push_back(node.name());
  });
  if (found != nullptr) return found;
  return InvalidArgument("there is no node '", name, "'", DidYouMean(name, names));
}

}  // namespace tracefuse::cli
