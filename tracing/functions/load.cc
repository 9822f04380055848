// Model files as functions.
#include "tracing/driver/binding.h"
#include "tracing/driver/driver.h"
#include "tracing/driver/set_up.h"
#include "tracing/functions/traced_parts.h"

namespace tracefuse {
namespace {

// A caller may give the inputs that have defaults too, after the others.
absl::StatusOr<Binding> BindWithDefaults(const Model& model, Selection selection) {
  TRACEFUSE_ASSIGN_OR_RETURN(const Binding needed, Bind(model, selection));
  if (needed.signature == nullptr) return needed;
  selection.inputs.clear();
  for (const Endpoint& input : needed.inputs) selection.inputs.push_back(input.name);
  for (const SignatureTensor& optional : needed.signature->inputs) {
    const auto is_it = [&](const Endpoint& input) {
      return input.value.node()->name() + ":0" == optional.tensor;
    };
    if (optional.default_value && std::ranges::none_of(needed.inputs, is_it))
      selection.inputs.push_back(optional.key);
  }
  return selection.inputs.size() == needed.inputs.size() ? needed : Bind(model, selection);
}

absl::StatusOr<internal::TracedParts> LoadParts(const std::string& path,
                                                const LoadOptions& options) {
  TRACEFUSE_ASSIGN_OR_RETURN(const Model model, LoadAndSetUpModel(path));
  TRACEFUSE_ASSIGN_OR_RETURN(
      Binding binding,
      BindWithDefaults(model, {options.signature, options.inputs, options.outputs}));
  internal::TracedParts parts{.options = options.jit, .is_checked = false};
  for (Endpoint& input : binding.inputs) {
    if (input.type.dtype == DType::kInvalid) input.type.dtype = DType::kFloat32;
    parts.input_names.push_back(input.name);
    parts.input_types.push_back(input.type);
    parts.dim_names.push_back(input.dim_names);
    if (input.default_value) parts.defaults[input.name] = *input.default_value;
  }
  for (const Endpoint& output : binding.outputs) parts.output_names.push_back(output.name);

  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr cut, Cut(model, binding));
  TRACEFUSE_ASSIGN_OR_RETURN(
      const Module pure,
      CompileTo(Stage::kNormalized, {.graph = cut, .read_variable = model.read_variable},
                {.keep_random_ops = true, .keep_gradients = true}));
  parts.graph = pure.graph;
  for (const StateValue& state : pure.state) {
    parts.written.push_back(static_cast<int>(parts.variables.size()));
    parts.variables.emplace_back(state.initial, state.name);
  }
  return parts;
}

}  // namespace

TracedFunctionPtr Load(const std::string& path, const LoadOptions& options) {
  absl::StatusOr<internal::TracedParts> parts = LoadParts(path, options);
  if (!parts.ok()) return internal::FailedFunction(parts.status());
  return std::make_shared<TracedFunction>(*std::move(parts));
}

}  // namespace tracefuse
