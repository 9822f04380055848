#include "graph/primitives/evaluator.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <new>

#include "absl/strings/str_format.h"
#include "graph/base/interrupt.h"
#include "graph/ir/builder.h"
#include "graph/ir/describe.h"
#include "graph/ir/op_def.h"
#include "graph/primitives/evaluator_kernels.h"

namespace tracefuse {
namespace {

using Results = absl::StatusOr<std::vector<Tensor>>;
using evaluator::Tensors;

Results RunCheck(const NodeSpec& node, Tensors inputs) {
  if (inputs[0].IntAt(0) != 0) return std::vector<Tensor>();
  std::string message = node.attrs.String("message");
  if (const size_t at = message.find("{}"); at != std::string::npos) {
    message.replace(at, 2, std::to_string(inputs[1].IntAt(0)));
  }
  return absl::InvalidArgumentError(message);
}

// With few digits if they give the same number back, and otherwise with enough that they do.
template <typename T>
std::string Decimal(T number) {
  const std::string few = absl::StrFormat("%.*g", std::numeric_limits<T>::digits10, number);
  if (static_cast<T>(std::strtod(few.c_str(), nullptr)) == number) return few;
  return std::isnan(number) ? "nan"
                            : absl::StrFormat("%.*g", std::numeric_limits<T>::max_digits10, number);
}

Results RunPrint(const NodeSpec& node, Tensors inputs) {
  if (inputs[0].IntAt(0) == 0) return std::vector<Tensor>();
  const int64_t* numbers = inputs[1].elements<int64_t>().data();
  std::string text;
  for (const char* c = node.attrs.String("format").c_str(); *c != '\0'; ++c) {
    if (*c != '%' || *++c == '%') {
      text += *c;
    } else if (*c == 'd' || *c == 'u') {
      text += *c == 'd' ? std::to_string(*numbers++) : std::to_string(uint64_t(*numbers++));
    } else {
      const auto real = std::bit_cast<double>(*numbers++);
      text += *c == 'f' ? Decimal(static_cast<float>(real)) : Decimal(real);
    }
  }
  dprintf(static_cast<int>(node.attrs.Int("stream")), "%s", text.c_str());
  return std::vector<Tensor>();
}

Results RunWhile(const NodeSpec& node, Tensors inputs) {
  std::vector<Tensor> operands(inputs.begin(), inputs.end());
  while (true) {
    TRACEFUSE_ASSIGN_OR_RETURN(const auto test,
                               Evaluate(*node.attrs.Get<FunctionAttr>("cond").body, operands));
    if (test[0].IntAt(0) == 0) break;
    if (IsInterrupted()) return Interrupted();
    TRACEFUSE_ASSIGN_OR_RETURN(auto next,
                               Evaluate(*node.attrs.Get<FunctionAttr>("body").body, operands));
    std::ranges::move(next, operands.begin());
  }
  operands.resize(node.types.size());
  return operands;
}

Results RunCase(const NodeSpec& node, Tensors inputs) {
  const auto& branches = node.attrs.Get<std::vector<FunctionAttr>>("branches");
  const size_t taken = std::min<uint64_t>(inputs[0].IntAt(0), branches.size() - 1);
  return Evaluate(*branches[taken].body, inputs.subspan(1));
}

Results RunPrimitive(const NodeSpec& node, Tensors inputs) {
  const Primitive primitive = node.def != nullptr ? node.def->primitive : Primitive::kNone;
  switch (primitive) {
    case Primitive::kNone:
      return InvalidArgument(Describe(node), " is not a primitive");
    case Primitive::kParameter:
      return InvalidArgument(Describe(node), " needs a value, and none is fed");
    case Primitive::kConstant:
      return std::vector{node.attrs.Get<Tensor>("value")};
    case Primitive::kCheck:
      return RunCheck(node, inputs);
    case Primitive::kPrint:
      return RunPrint(node, inputs);
    case Primitive::kWhile:
      return RunWhile(node, inputs);
    case Primitive::kCase:
      return RunCase(node, inputs);
    default:
      break;
  }
  try {
    if (IsElementwise(primitive)) return std::vector{evaluator::Elementwise(node, inputs)};
    if (primitive <= Primitive::kGather) return std::vector{evaluator::Move(node, inputs)};
    return std::vector{evaluator::Accumulate(node, inputs)};
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        Cat(Describe(node), ": not enough memory for ", node.types[0]));
  }
}

// Whether the builder has made `spec` for inputs just like these.
bool IsChecked(const NodeSpec& spec, Tensors inputs) {
  return spec.def != nullptr && !spec.types.empty() &&
         std::ranges::equal(spec.inputs, inputs, [](const Value& value, const Tensor& tensor) {
           return value.dtype() == tensor.dtype() && value.shape() == Shape(tensor.dims());
         });
}

}  // namespace

Results Evaluate(const Graph& primitives, Tensors arguments) {
  if (arguments.size() != primitives.parameters.size()) {
    return InvalidArgument("the graph takes ", primitives.parameters.size(), " inputs, but gets ",
                           arguments.size());
  }
  const std::vector<Node*>& nodes = primitives.nodes();
  struct Slot {
    Tensors outputs;
    std::vector<Tensor> storage;  // Freed after the last reader. Empty for a parameter.
    size_t readers = 0;
  };
  absl::InlinedVector<Slot, 8> slots(nodes.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Value& parameter = primitives.parameters[i];
    const Type& type = parameter.type();
    if (arguments[i].dtype() != type.dtype || arguments[i].dims() != type.shape.dims() ||
        !type.shape.has_rank()) {
      return InvalidArgument("input '", parameter.name(), "' must be ", type, ", but is ",
                             Type{arguments[i].dtype(), arguments[i].dims()});
    }
    slots[parameter.node()->id()].outputs = arguments.subspan(i, 1);
  }
  for (const Node* node : nodes) slots[node->id()].readers = node->uses().size();
  for (const Value& result : primitives.results) ++slots[result.node()->id()].readers;

  absl::InlinedVector<Tensor, 4> inputs;
  for (const Node* node : nodes) {
    Slot& slot = slots[node->id()];
    if (!slot.outputs.empty()) continue;
    for (const Value& input : node->inputs()) {
      Slot& source = slots[input.node()->id()];
      inputs.push_back(source.outputs[input.index()]);
      if (--source.readers == 0) source.storage.clear();
    }
    TRACEFUSE_ASSIGN_OR_RETURN(slot.storage, RunPrimitive(node->spec(), inputs));
    slot.outputs = slot.storage;
    inputs.clear();
  }
  std::vector<Tensor> results;
  results.reserve(primitives.results.size());
  for (const Value& result : primitives.results)
    results.push_back(slots[result.node()->id()].outputs[result.index()]);
  return results;
}

Results EvaluateOp(const NodeSpec& spec, Tensors inputs) {
  const OpDef* def = FindOp(spec.op);
  const bool is_primitive = def != nullptr && def->primitive != Primitive::kNone;
  if (is_primitive && IsChecked(spec, inputs)) return RunPrimitive(spec, inputs);

  // Recording checks the inputs and fills in the attrs, which is all that a host kernel needs.
  const bool on_host = def != nullptr && def->host_kernel && !def->decomposition;
  GraphPtr graph;
  {
    Builder builder(on_host ? Builder::Mode::kRecord : Builder::Mode::kLower);
    NodeSpec call{.name = spec.name,
                  .op = spec.op,
                  .attrs = spec.attrs,
                  .origin = spec.origin,
                  .location = spec.location};
    for (const Tensor& input : inputs) call.inputs.push_back(Constant(input));
    TRACEFUSE_ASSIGN_OR_RETURN(graph, builder.Finish(builder.Emit(std::move(call))));
  }
  if (!on_host) return Evaluate(*graph, {});
  try {
    Results results = def->host_kernel(graph->nodes().back()->attrs(), inputs);
    if (!results.ok()) return WithContext(results.status(), Describe(spec));
    return results;
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(Cat(Describe(spec), ": not enough memory"));
  }
}

}  // namespace tracefuse
