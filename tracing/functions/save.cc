// Writing a traced function as a GraphDef, a SavedModel or a library.
#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "graph/io/tensorflow/export.h"
#include "graph/io/tensorflow/saved_model.h"
#include "tracing/driver/driver.h"
#include "tracing/driver/option_text.h"
#include "tracing/eager/handles.h"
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

// The inputs' types, with the dims that the options fix or let vary.
absl::Status SizeInputs(const TracedParts& function, const CompileOptions& options,
                        Module& module) {
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<DimRange> ranges, ParseRanges(options.dims));
  for (size_t i = 0; i < module.input_names.size(); ++i) {
    Type type = module.graph->parameters[i].type();
    if (i < function.dim_names.size())
      type.shape = WithNamedDims(type.shape, function.dim_names[i], ranges);
    module.inputs.push_back({{type.dtype, type.shape}});
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const auto shapes, ParseShapes(options.shapes, ranges));
  for (const auto& [name, dims] : shapes) {
    const size_t i = IndexOfName(module.input_names, name);
    if (i == module.inputs.size()) return InvalidArgument("there is no input '", name, "'");
    const Shape& declared = module.graph->parameters[i].shape();
    if (!Refine(declared, dims))
      return InvalidArgument("input '", name, "' has the shape ", declared, ", not ", Shape(dims));
    module.inputs[i].type.shape = dims;
  }
  return absl::OkStatus();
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
  Module module{
      .graph = detached.graph, .input_names = detached.input_names, .output_names = output_names()};
  for (const auto& [name, value] : detached.variables) module.state.push_back({name, value});
  TRACEFUSE_RETURN_IF_ERROR(SizeInputs(*parts_, options, module));
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Feedback> loops, FindFeedback(module, options));
  return CompileLibrary({EntryPoint{module, loops}}, parts_->options, options).status();
}

}  // namespace tracefuse
