// Chooses the views of a model's page, by watching the model go through the pipeline.
#include <algorithm>

#include "tools/cli/stages.h"
#include "tools/cli/suggestions.h"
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

Page PageAsGiven(const OpenModel& model, const ModelFlags& flags) {
  Page page{.title = flags.path};
  std::string shown;
  // It waits for the first graph that has types.
  auto show_model = [&, is_done = false](const GraphPtr& specialized) mutable {
    if (std::exchange(is_done, true)) return;
    absl::StatusOr<Outline> layers = Layers(model, flags, specialized);
    if (!layers.ok()) return;
    shown = Fingerprint(*layers);
    page.views.push_back({View::Kind::kModel, "the model", *std::move(layers)});
  };
  // Otherwise the passes take an unknown batch as 1, which the model's own view does not.
  const bool has_sizes =
      std::ranges::all_of(model.KnownInputTypes(), &Shape::is_static, &Type::shape);
  size_t nodes = 0;
  PipelineOptions options{flags.jit};
  options.observer = [&](const PassInfo& pass, const GraphPtr& graph, double) {
    if (!GivesTypes(pass)) return;
    show_model(has_sizes ? graph : nullptr);
    Outline outline = OutlineOfPass(graph, model);
    if (std::exchange(shown, Fingerprint(outline)) == shown) return;
    if (nodes > kMostNodesInPasses) page.views.pop_back();
    nodes += outline.ops.size();
    page.views.push_back({View::Kind::kPass, Cat("after ", pass.name), std::move(outline)});
  };
  const absl::StatusOr<WholeGraph> whole = model.Whole(options);
  if (!whole.ok() && nodes == 0) ObservePipeline(model, options, [] { return true; }).IgnoreError();
  show_model(nullptr);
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

// Whether an input has an unknown dim besides the first, which is taken to be 1.
bool LacksSizes(const OpenModel& model) {
  return std::ranges::any_of(model.KnownInputTypes(), [](const Type& type) {
    const Dims& dims = type.shape.dims();
    return !dims.empty() && std::count(dims.begin() + 1, dims.end(), kUnknownDim) > 0;
  });
}

}  // namespace

// With ranges for its unknown dims, a model's inner shapes show their names, and it has kernels.
Page ModelPage(const OpenModel& model, const ModelFlags& flags) {
  const std::optional<Suggestion> guess =
      LacksSizes(model) ? SuggestFlags(model, flags, {{.spells_batch = true}}) : std::nullopt;
  if (!guess) return PageAsGiven(model, flags);
  const absl::StatusOr<OpenModel> sized = OpenModel::Open(guess->flags, model.shared_model());
  if (!sized.ok()) return PageAsGiven(model, flags);
  Page page = PageAsGiven(*sized, guess->flags);
  if (page.note.empty())
    page.note = Cat("Shapes and kernels are for these guesses:",
                    SizeFlags({.dims = guess->flags.library.dims}));
  return page;
}

}  // namespace tracefuse::cli
