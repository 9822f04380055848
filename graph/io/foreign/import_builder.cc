#include "graph/io/foreign/import_builder.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "graph/ir/describe.h"
#include "graph/ir/list_type.h"
#include "graph/ir/op_def.h"
#include "graph/ir/walk.h"
#include "graph/ops/shape_rules.h"
#include "graph/primitives/evaluator.h"

namespace tracefuse {
namespace {

// Enough for shapes, axes and paddings. Larger constants are left to the passes.
constexpr int64_t kMaxFoldedElements = 64;

bool IsSmall(const Type& type) {
  return IsNumeric(type.dtype) && type.shape.is_static() &&
         ElementCount(type.shape.dims()) <= kMaxFoldedElements;
}

NodeSpec Subject(const std::string& name, const std::string& op) {
  return {.name = name, .op = op, .location = ForeignLocation(op)};
}

}  // namespace

ImportBuilder::ImportBuilder(const Builder* outer) {
  if (const auto* importing = dynamic_cast<const ImportBuilder*>(outer))
    subject_ = importing->subject_;
}

void ImportBuilder::Adopt(NodeSpec& spec) {
  if (subject_ == nullptr || !spec.name.empty()) return;
  spec.name = absl::StrCat(subject_->name, "/", spec.op, ".", graph().nodes().size());
  spec.origin = subject_->name;
  spec.location = subject_->location;
}

Value ImportBuilder::AddConstant(Tensor value) {
  NodeSpec spec{.op = "Const", .attrs = {{"dtype", value.dtype()}, {"value", value}}};
  Adopt(spec);
  return Builder::Emit(std::move(spec))[0];
}

// Nothing if the op is not to be folded, or fails: that fault is reported when the node runs.
Values ImportBuilder::Folded(NodeSpec spec) {
  if (!Infer(spec) || spec.def->is_stateful || !std::ranges::all_of(spec.types, IsSmall)) return {};
  std::vector<Tensor> tensors;
  for (const Value& input : spec.inputs) tensors.push_back(*input.constant());
  Values constants;
  for (Tensor& result : EvaluateOp(spec, tensors).value_or(std::vector<Tensor>()))
    constants.push_back(AddConstant(std::move(result)));
  return constants;
}

Values ImportBuilder::Emit(NodeSpec spec) {
  Adopt(spec);
  const auto is_small_constant = [](const Value& x) { return x.constant() && IsSmall(x.type()); };
  const bool may_fold =
      !spec.inputs.empty() && spec.control_inputs.empty() && Bodies(spec.attrs).empty();
  if (may_fold && status().ok() && std::ranges::all_of(spec.inputs, is_small_constant)) {
    if (Values constants = Folded(spec); !constants.empty()) return constants;
  }
  Values outputs = Builder::Emit(std::move(spec));
  for (Value& output : outputs) {
    if (!may_fold || output.type().elements.empty() || !IsSmall(output.type())) continue;
    if (const std::optional<Dims> known = KnownInts(output))
      output = AddConstant(Tensor::FromInts(output.dtype(), output.dims(), *known));
  }
  return outputs;
}

// Pruning keeps an assertion only if something that is needed waits for it.
Value ImportBuilder::Owned(const Value& result, size_t first_node, size_t first_effect) {
  if (!result || IsList(result.type())) return result;
  const std::vector<Node*> effects(graph().effects.begin() + first_effect, graph().effects.end());
  const bool is_new = &result.node()->graph() == &graph() && result.node()->id() >= first_node;
  if (effects.empty() && (is_new || result.constant() != nullptr)) return result;
  return Emit({.op = "Identity", .inputs = {result}, .control_inputs = effects})[0];
}

absl::StatusOr<Values> ImportBuilder::Translate(const std::string& name, const std::string& op,
                                                absl::FunctionRef<Values()> rule) {
  const NodeSpec subject = Subject(name, op);
  const NodeSpec* const enclosing = std::exchange(subject_, &subject);
  const size_t first_node = graph().nodes().size();
  const size_t first_effect = graph().effects.size();
  Values results;
  const auto run = [&] {
    results = rule();
    for (Value& result : results) result = Owned(result, first_node, first_effect);
  };
  Guard(run, &subject);
  subject_ = enclosing;
  TRACEFUSE_RETURN_IF_ERROR(TakeStatus());
  return results;
}

Values ImportBuilder::Faulty(const std::string& name, const std::string& op,
                             const absl::Status& fault, Values inputs, std::vector<Type> types) {
  NodeSpec spec = Subject(name, op);
  spec.attrs.Set(kFaultAttr,
                 std::string(absl::StripPrefix(fault.message(), Describe(spec) + ": ")));
  spec.op = "PartitionedCall";  // It takes and gives any tensors, and passes leave a faulty one be.
  spec.def = FindOp(spec.op);
  spec.inputs = std::move(inputs);
  spec.types = std::move(types);
  return graph().Add(std::move(spec))->outputs();
}

Values ImportBuilder::Unsupported(const std::string& name, const std::string& op, Values inputs,
                                  std::vector<Type> types) {
  return graph()
      .Add({.name = name, .op = op, .inputs = std::move(inputs), .types = std::move(types)})
      ->outputs();
}

Value ImportBuilder::NamedInput(const std::string& name, const Type& type) {
  return graph()
      .Add({.name = name,
            .op = "Placeholder",
            .def = FindOp("Placeholder"),
            .attrs = {{"dtype", type.dtype}, {"shape", type.shape}},
            .types = {type}})
      ->output();
}

Value ImportBuilder::NamedConstant(const std::string& name, Tensor value) {
  return Builder::Emit(
      {.name = name, .op = "Const", .attrs = {{"dtype", value.dtype()}, {"value", value}}})[0];
}

Value ImportBuilder::InputWithDefault(const std::string& name, const Value& fallback) {
  return graph()
      .Add({.name = name,
            .op = "PlaceholderWithDefault",
            .def = FindOp("PlaceholderWithDefault"),
            .inputs = {fallback},
            .attrs = {{"dtype", fallback.dtype()}, {"shape", fallback.shape()}},
            .types = {{fallback.dtype(), fallback.shape()}}})
      ->output();
}

absl::StatusOr<GraphPtr> ImportBuilder::FinishModel() {
  graph().effects.clear();
  return Finish({});
}

}  // namespace tracefuse
