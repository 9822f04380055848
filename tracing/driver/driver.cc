#include "tracing/driver/driver.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "graph/base/size.h"
#include "graph/base/suggest.h"
#include "passes/partition/cluster.h"
#include "tracing/driver/option_text.h"

namespace tracefuse {
namespace {

absl::Status CheckCompilesWhole(const Module& module) {
  TRACEFUSE_RETURN_IF_ERROR(CheckNeedsNoHost(*module.graph));
  for (size_t back = module.state.size(); back > 0; --back) {
    const StateValue& state = module.state.end()[-back];
    if (module.graph->results.end()[-back].dims() == state.initial.dims()) continue;
    return InvalidArgument("the variable '", state.name,
                           "' changes its shape, so it needs the host");
  }
  return absl::OkStatus();
}

// A range is for a dim of an input, or for a size that a node computes.
absl::Status CheckRangesAreUsed(absl::Span<const Module> modules, const CompileOptions& library) {
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<DimRange> ranges, ParseRanges(library.dims));
  std::vector<std::string> names;
  for (const Module& module : modules) {
    for (const Argument& input : module.inputs) {
      for (const int64_t variable : VariablesOf(input.type.shape.dims()))
        names.push_back(Cat(Dim(variable)));
    }
  }
  const std::vector<absl::string_view> hints(names.begin(), names.end());
  for (const DimRange& range : ranges) {
    const auto is_named = [&](const Node& node) {
      return node.origin() == range.name.substr(0, range.name.rfind('['));
    };
    if (range.least == range.most || std::ranges::count(names, range.name) > 0 ||
        std::ranges::any_of(modules,
                            [&](const Module& each) { return Contains(*each.graph, is_named); }))
      continue;
    return InvalidArgument("no shape has the dim '", range.name, "', and no node that name",
                           DidYouMean(range.name, hints));
  }
  return absl::OkStatus();
}

// With `batch` for each unknown first dim.
absl::StatusOr<Module> ForBatch(Module module, int64_t batch) {
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    Shape& shape = module.inputs[i].type.shape;
    Dims dims = shape.dims();
    if (!dims.empty() && dims[0] == kUnknownDim) dims[0] = batch;
    if (!shape.has_rank() || !Shape(dims).is_static()) {
      return InvalidArgument(
          "input '", module.input_names[i], "' has the shape ", shape,
          ", but a library needs every dim other than the first, or a range for it");
    }
    shape = dims;
  }
  return module;
}

}  // namespace

absl::StatusOr<Module> CompileTo(Stage stage, Module module, const PipelineOptions& options) {
  const auto reaches = [&](Stage next) { return module.stage < next && next <= stage; };

  // Normalising needs no shapes, so its result serves every call.
  if (reaches(Stage::kNormalized)) {
    TRACEFUSE_ASSIGN_OR_RETURN(const PureGraph pure,
                               Normalize(*module.graph, module.read_variable, options));
    module.graph = pure.graph;
    module.state.insert(module.state.end(), pure.state.begin(), pure.state.end());
    module.read_variable = nullptr;
  }
  if (reaches(Stage::kOptimized)) {
    std::vector<Argument> arguments = module.inputs;
    for (const StateValue& state : module.state)
      arguments.push_back(Argument::ShapeOf(state.initial));
    TRACEFUSE_ASSIGN_OR_RETURN(module.graph, Optimize(module.graph, arguments, options));
  }
  // Each cluster comes back here to be lowered, once its shapes are known.
  if (stage == Stage::kClustered) {
    TRACEFUSE_ASSIGN_OR_RETURN(module.graph, Partition(module.graph, options));
  }
  if (reaches(Stage::kLowered)) {
    if (options.ranges) TRACEFUSE_RETURN_IF_ERROR(CheckCompilesWhole(module));
    TRACEFUSE_ASSIGN_OR_RETURN(module.graph, ToPrimitives(module.graph, options));
  }
  module.stage = stage;
  return module;
}

absl::StatusOr<WholeGraph> LowerWhole(Module module, PipelineOptions options,
                                      const CompileOptions& library,
                                      absl::Span<const Feedback> loops) {
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<DimRange> ranges, ParseRanges(library.dims));
  Dims order;
  options.ranges.emplace();
  for (const DimRange& range : ranges) {
    (*options.ranges)[range.name] = {range.least, range.most};
    if (Varies(range.dim())) order.push_back(range.dim());
  }
  TRACEFUSE_ASSIGN_OR_RETURN(module, CompileTo(Stage::kLowered, std::move(module), options));
  WholeGraph whole{module.graph, module.input_names, module.output_names, module.state};
  // Feeding back comes first, because it decides which dims the caller gives.
  if (!loops.empty()) {
    TRACEFUSE_ASSIGN_OR_RETURN(whole, FeedBack(whole, loops));
  }
  return PassSizes(whole, order);
}

absl::StatusOr<std::vector<Feedback>> FindFeedback(const Module& module,
                                                   const CompileOptions& library) {
  std::vector<Feedback> loops;
  const std::vector<std::string>& inputs = module.input_names;
  for (const std::string& text : library.state) {
    const std::optional<Assignment> pair = SplitAssignment(text, [&](const Assignment& each) {
      return IndexOfName(inputs, each.name) < inputs.size();
    });
    if (!pair) return InvalidArgument("state is given as IN=OUT, not as '", text, "'");
    const Feedback loop{IndexOfName(inputs, pair->name),
                        IndexOfName(module.output_names, pair->value)};
    if (loop.input == inputs.size() ||
        std::ranges::count(loops, loop.input, &Feedback::input) > 0) {
      return InvalidArgument("--state names '", pair->name,
                             "', which is no input or is named twice; the inputs are ",
                             absl::StrJoin(inputs, ", "));
    }
    if (loop.output == module.output_names.size()) {
      return InvalidArgument("--state names '", pair->value,
                             "', which is no output; the outputs are ",
                             absl::StrJoin(module.output_names, ", "));
    }
    loops.push_back(loop);
  }
  return loops;
}

absl::StatusOr<LibrarySummary> CompileLibrary(absl::Span<const EntryPoint> entries,
                                              const JitOptions& options,
                                              const CompileOptions& library,
                                              const LibraryExtras& extras) {
  // What one entry point writes is state in all of them, which takes a second round to know.
  WrittenVariables written;
  PipelineOptions normalizing{options};
  if (entries.size() > 1) normalizing.shared_variables = &written;
  std::vector<Module> modules(entries.size());
  for (size_t round = 0; round < std::min<size_t>(entries.size(), 2); ++round) {
    for (size_t i = 0; i < entries.size(); ++i) {
      TRACEFUSE_ASSIGN_OR_RETURN(modules[i],
                                 CompileTo(Stage::kNormalized, entries[i].module, normalizing));
    }
  }
  TRACEFUSE_RETURN_IF_ERROR(CheckRangesAreUsed(modules, library));

  std::vector<LibraryModel> models;
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto for_batch = [&, i](int64_t batch) -> absl::StatusOr<WholeGraph> {
      TRACEFUSE_ASSIGN_OR_RETURN(Module sized, ForBatch(modules[i], batch));
      return LowerWhole(std::move(sized), {options}, library, entries[i].loops);
    };
    LibraryModel& model = models.emplace_back(LibraryModel{.name = entries[i].name});
    TRACEFUSE_ASSIGN_OR_RETURN(model.whole, for_batch(1));
    if (std::ranges::all_of(modules[i].inputs,
                            [](const Argument& input) { return input.type.shape.is_static(); }))
      continue;
    model.for_batch = [for_batch](int64_t batch) -> GraphOr {
      const absl::StatusOr<WholeGraph> larger = for_batch(batch);
      return larger.ok() ? GraphOr(larger->graph)
                         : WithContext(larger.status(), "with a batch of ", batch);
    };
  }
  return WriteLibrary(models, options, library, extras);
}

}  // namespace tracefuse
