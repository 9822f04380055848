// Writing a traced function as a GraphDef, a SavedModel or a library.
#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "codegen/library.h"
#include "graph/io/tensorflow/export.h"
#include "graph/io/tensorflow/saved_model.h"
#include "passes/partition/cluster.h"
#include "tracing/eager/handles.h"
#include "tracing/eager/jit_graph.h"
#include "tracing/eager/variable_store.h"
#include "tracing/functions/traced_parts.h"

namespace tracefuse {
namespace {

using internal::TracedParts;

// Keeps inner nodes from taking the names that the outputs are to have.
class NameKeeper : public Builder {
 public:
  explicit NameKeeper(const std::vector<std::string>& kept) : kept_(kept.begin(), kept.end()) {}

  Values Emit(NodeSpec spec) override {
    if (kept_.contains(spec.name)) spec.name += "/inner";
    return Builder::Emit(std::move(spec));
  }

 private:
  absl::flat_hash_set<std::string> kept_;
};

// A graph that needs nothing of this process.
struct Standalone {
  // It takes the inputs and then the variables that are kept. It gives the named outputs, and then
  // the new values of the variables in `written`.
  GraphPtr graph;
  std::vector<std::string> input_names;
  std::vector<NamedTensor> variables;
  std::vector<int> written;
};

enum class Keep { kWrittenVariables, kAllVariables };

// The variables that are not kept become constants, as do captured values.
absl::StatusOr<Standalone> Detach(const TracedParts& function, Keep keep) {
  TRACEFUSE_RETURN_IF_ERROR(function.status);
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<std::string> names,
                             internal::NamesOf(function.variables));
  std::vector<Tensor> values;
  for (const Value& stored : internal::StoredValues(function.variables)) {
    const absl::StatusOr<Tensor> value = Read(stored);
    TRACEFUSE_RETURN_IF_ERROR(WithContext(value.status(), "variable '", names[values.size()], "'"));
    values.push_back(*value);
  }

  Standalone detached{.input_names = function.input_names};
  NameKeeper builder(function.output_names);
  Values operands;
  for (size_t i = 0; i < function.input_names.size(); ++i)
    operands.push_back(builder.Parameter(function.input_types[i], function.input_names[i]));
  Values captured;
  for (const Value& capture : function.captures) {
    if (internal::ReplicatedHandle::Of(capture) != nullptr) {  // Each replica is to feed its own.
      const Value own =
          function.graph->parameters[operands.size() + values.size() + captured.size()];
      captured.push_back(
          builder.Parameter(own.type(), detached.input_names.emplace_back(own.name())));
    } else {
      TRACEFUSE_ASSIGN_OR_RETURN(Tensor value, Read(capture));
      captured.push_back(Constant(std::move(value)));
    }
  }
  for (int i = 0; i < std::ssize(values); ++i) {
    const bool is_written = std::ranges::count(function.written, i) > 0;
    if (is_written) detached.written.push_back(static_cast<int>(detached.variables.size()));
    if (is_written || keep == Keep::kAllVariables) {
      detached.variables.push_back({names[i], values[i]});
      operands.push_back(builder.Parameter({values[i].dtype(), values[i].dims()}, names[i]));
    } else {
      operands.push_back(
          builder.Emit({.name = names[i],
                        .op = "Const",
                        .attrs = {{"dtype", values[i].dtype()}, {"value", values[i]}}})[0]);
    }
  }
  Values results = builder.Inline(*function.graph, internal::Both(operands, captured));
  const std::vector<Node*> effects = builder.graph().effects;
  for (size_t i = 0; i < function.output_names.size(); ++i) {
    results[i] = builder.Builder::Emit({.name = function.output_names[i],
                                        .op = "Identity",
                                        .inputs = {results[i]},
                                        .control_inputs = effects})[0];
  }
  TRACEFUSE_ASSIGN_OR_RETURN(detached.graph, builder.Finish(results));
  return detached;
}

// The types of the inputs, with `batch` for each unknown first dim.
absl::StatusOr<std::vector<Argument>> StaticArguments(const Standalone& detached, int64_t batch) {
  std::vector<Argument> arguments;
  for (const Value& parameter : detached.graph->parameters) {
    Dims dims = parameter.dims();
    if (!dims.empty() && dims[0] == kUnknownDim) dims[0] = batch;
    if (!parameter.shape().has_rank() || !Shape(dims).is_static()) {
      return InvalidArgument("input '", parameter.name(), "' has the shape ", parameter.shape(),
                             ", but a library needs every dim other than the first");
    }
    arguments.push_back({{parameter.dtype(), dims}});
  }
  return arguments;
}

}  // namespace

absl::Status TracedFunction::Save(const std::string& path) const {
  TRACEFUSE_ASSIGN_OR_RETURN(const Standalone detached, Detach(*parts_, Keep::kWrittenVariables));
  if (!detached.variables.empty()) {
    return InvalidArgument("the function assigns the variable '", detached.variables[0].name,
                           "', which a GraphDef cannot hold: save it as a SavedModel");
  }
  return SaveGraph(*detached.graph, path);
}

absl::Status TracedFunction::SaveModel(const std::string& folder) const {
  TRACEFUSE_ASSIGN_OR_RETURN(const Standalone detached, Detach(*parts_, Keep::kAllVariables));
  return WriteSavedModel({.graph = detached.graph,
                          .input_keys = detached.input_names,
                          .output_keys = output_names(),
                          .variables = detached.variables,
                          .written = detached.written},
                         folder);
}

absl::Status TracedFunction::Compile(const CompileOptions& options) const {
  TRACEFUSE_ASSIGN_OR_RETURN(const Standalone detached, Detach(*parts_, Keep::kWrittenVariables));
  const PipelineOptions pipeline = internal::ToPipelineOptions(parts_->options);
  TRACEFUSE_ASSIGN_OR_RETURN(const PureGraph pure, Normalize(*detached.graph, nullptr, pipeline));
  const auto for_batch = [&](int64_t batch) -> GraphOr {
    TRACEFUSE_ASSIGN_OR_RETURN(std::vector<Argument> arguments, StaticArguments(detached, batch));
    for (const StateValue& state : pure.state)
      arguments.push_back(Argument::ShapeOf(state.initial));
    TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr optimized, Optimize(pure.graph, arguments, pipeline));
    TRACEFUSE_RETURN_IF_ERROR(CheckNeedsNoHost(*optimized));
    return ToPrimitives(optimized, pipeline);
  };

  LibraryModel model{.input_names = detached.input_names, .output_names = output_names()};
  TRACEFUSE_ASSIGN_OR_RETURN(model.primitives, for_batch(1));
  for (const auto& [name, value] : detached.variables) model.state.push_back({name, value});
  for (const StateValue& state : pure.state) {
    model.state.push_back({state.name, state.initial, state.is_system_seed});
  }
  if (!std::ranges::all_of(input_types(), &Shape::is_static, &Type::shape))
    model.for_batch = for_batch;
  return WriteLibrary(model, {.name = options.name,
                              .folder = options.folder,
                              .triple = options.target,
                              .levels = options.cpu,
                              .winograd = parts_->options.winograd,
                              .fma = parts_->options.fma,
                              .gpu = parts_->options.device == "cuda",
                              .tf32 = parts_->options.tf32,
                              .external_weights = options.external_weights})
      .status();
}

}  // namespace tracefuse
