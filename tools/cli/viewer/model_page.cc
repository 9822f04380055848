// Chooses the views of a model's page, by watching the model go through the pipeline.
#include "tools/cli/stages.h"
#include "tools/cli/viewer/page.h"

namespace tracefuse::cli {
namespace {

// A page grows by about 400 bytes for each node of each view. Past this, it skips to the last pass.
constexpr size_t kMostNodesInPasses = 40000;

// It tells whether a pass has changed anything that a view would show.
std::string Fingerprint(const Outline& outline) {
  std::string text;
  for (const Outline::Op& op : outline.ops) {
    text += Cat(op.origin, op.type, op.inputs.size(), op.weights.size());
    for (const auto& [name, value] : op.attrs) text += value;
    for (const Value& output : op.outputs) text += Cat(output.type());
  }
  return text;
}

}  // namespace

Page ModelPage(const OpenModel& model, const ModelFlags& flags) {
  Page page{.title = flags.path};
  const absl::StatusOr<Outline> layers = Layers(model, flags);
  if (layers.ok()) page.views.push_back({View::Kind::kModel, "the model", *layers});

  std::string shown = layers.ok() ? Fingerprint(*layers) : "";
  size_t nodes = 0;
  PipelineOptions options{flags.jit};
  options.observer = [&](const PassInfo& pass, const GraphPtr& graph, double) {
    if (!GivesTypes(pass)) return;
    Outline outline = OutlineOfPass(graph, model);
    if (std::exchange(shown, Fingerprint(outline)) == shown) return;
    if (nodes > kMostNodesInPasses) page.views.pop_back();
    nodes += outline.ops.size();
    page.views.push_back({View::Kind::kPass, Cat("after ", pass.name), std::move(outline)});
  };
  const absl::StatusOr<WholeGraph> whole = model.Whole(options);
  if (!whole.ok() && nodes == 0) ObservePipeline(model, options, [] { return true; }).IgnoreError();
  const absl::StatusOr<PlanSummary> plan =
      whole.ok() ? SummarizePlan(*whole->graph, flags.jit) : whole.status();
  if (plan.ok()) {
    for (const KernelInfo& kernel : plan->kernels) page.kernels.push_back({kernel});
  } else {
    page.note = Cat("No kernels are shown: ", plan.status().message());
  }

  const GraphPtr stored = ShownGraph(model);
  page.views.push_back({View::Kind::kStored, "as stored",
                        OutlineAsStored(stored, std::vector(stored->nodes().size(), true))});
  return page;
}

}  // namespace tracefuse::cli
