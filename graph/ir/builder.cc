#include "graph/ir/builder.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <stdexcept>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "graph/ir/describe.h"
#include "graph/ir/extract.h"
#include "graph/ir/signature.h"
#include "graph/ir/transform.h"
#include "graph/primitives/evaluator.h"
#include "graph/primitives/primitive_ops.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

// The most elements of a result that lowering folds on the spot: enough for shapes and paddings.
constexpr int64_t kMaxFoldedElements = 64;
// How deeply rules may nest. Only functions that call themselves get there.
constexpr int kMaxRuleDepth = 256;

// Thrown to leave a rule whose builder has failed. It never passes Builder::Guard.
struct RuleAbandoned {};

thread_local Builder* innermost = nullptr;
thread_local int rule_depth = 0;
std::atomic<Builder& (*)()> fallback_builder = nullptr;

// Gives a variable another value for a scope.
template <typename T>
class Scoped {
 public:
  Scoped(T& place, T value) : place_(place), saved_(std::exchange(place, value)) {}
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { place_ = saved_; }

 private:
  T& place_;
  T saved_;
};

const std::string& OriginOf(const NodeSpec& spec) {
  return spec.origin.empty() ? spec.name : spec.origin;
}

// The node that errors and origins name: one that the user named, or else the outermost.
const NodeSpec* UserNode(const NodeSpec* enclosing, const NodeSpec& spec) {
  return enclosing == nullptr || !OriginOf(spec).empty() ? &spec : enclosing;
}

bool HasEffect(const NodeSpec& spec) {
  const auto acts = [](const FunctionAttr& function) {
    return function.body != nullptr && !function.body->effects.empty();
  };
  for (const auto& [name, attr] : spec.attrs) {
    if (const auto* one = std::get_if<FunctionAttr>(&attr); one != nullptr && acts(*one))
      return true;
    const auto* list = std::get_if<std::vector<FunctionAttr>>(&attr);
    if (list != nullptr && std::ranges::any_of(*list, acts)) return true;
  }
  return spec.def->has_effect;
}

bool IsEmpty(const Type& type) {
  return IsNumeric(type.dtype) && type.shape.is_static() && ElementCount(type.shape.dims()) == 0;
}

bool IsWorthFolding(const NodeSpec& spec) {
  const Primitive primitive = spec.def->primitive;
  if (primitive <= Primitive::kConstant || primitive >= Primitive::kCheck) return false;
  const Type& type = spec.types[0];
  const int64_t count = ElementCount(type.shape.dims());
  // A back end would rather see one repeated float than a table of them.
  if (primitive == Primitive::kBroadcast && !IsInteger(type.dtype) && count > 1) return false;
  return count <= kMaxFoldedElements && !prim::Varies(spec.attrs) &&
         std::ranges::all_of(spec.inputs,
                             [](const Value& input) { return input.constant() != nullptr; });
}

// The first variable dim that the op's rules would be shown, and cannot compute with.
std::optional<int64_t> UnfitDim(const NodeSpec& spec) {
  const OpDef& def = *spec.def;
  if (def.takes_variable_dims || def.is_elementwise || def.primitive != Primitive::kNone)
    return std::nullopt;
  for (const Value& input : spec.inputs) {
    for (const int64_t dim : input.dims()) {
      if (Varies(dim)) return dim;
    }
    for (const std::optional<int64_t>& element : input.type().elements) {
      if (Varies(element.value_or(0))) return element;
    }
  }
  return std::nullopt;
}

}  // namespace

struct Builder::State {
  Mode mode;
  Builder* parent;
  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  absl::Status status;
  const NodeSpec* user_node = nullptr;
  int guards = 0;
  bool records_locations = false;
  Values captures;
  absl::flat_hash_map<Value, Value> captured;
  absl::flat_hash_set<absl::string_view> names;  // Views of the nodes' own strings.
};

Builder::Builder(Mode mode) : state_(new State{mode, std::exchange(innermost, this)}) {
  if (state_->parent != nullptr) state_->user_node = state_->parent->state_->user_node;
}

Builder::~Builder() {
  // Contexts that the C API owns may end in any order.
  Builder** link = &innermost;
  while (*link != nullptr && *link != this) link = &(*link)->state_->parent;
  if (*link == this) *link = state_->parent;
}

Builder& Builder::Current() {
  return innermost != nullptr ? *innermost : fallback_builder.load()();
}
Builder* Builder::Innermost() { return innermost; }
void Builder::SetFallback(Builder& (*fallback)()) { fallback_builder = fallback; }

const Values& Builder::captures() const { return state_->captures; }
const absl::Status& Builder::status() const { return state_->status; }
absl::Status Builder::TakeStatus() { return std::exchange(state_->status, absl::OkStatus()); }
Builder::Mode Builder::mode() const { return state_->mode; }
Graph& Builder::graph() { return *state_->graph; }

std::string Builder::DescribeCurrentNode() const {
  const NodeSpec* spec = state_->user_node;
  return spec != nullptr ? Describe(*spec) : "";
}

void Builder::Fail(absl::Status error) {
  const std::string node = DescribeCurrentNode();
  Propagate(node.empty() ? std::move(error) : WithContext(error, node));
}

void Builder::Propagate(absl::Status error) { state_->status.Update(std::move(error)); }

void Builder::RecordLocations() { state_->records_locations = true; }
bool Builder::wants_locations() const { return state_->records_locations && state_->guards == 0; }

bool Builder::Guard(absl::FunctionRef<void()> rule, const NodeSpec* subject) {
  const Scoped<const NodeSpec*> scope(state_->user_node,
                                      subject != nullptr ? subject : state_->user_node);
  if (rule_depth >= kMaxRuleDepth) {
    Fail(InvalidArgument("functions nest more than ", kMaxRuleDepth, " deep"));
    return false;
  }
  const Scoped<int> depth(rule_depth, rule_depth + 1);
  const Scoped<int> guards(state_->guards, state_->guards + 1);
  try {
    rule();
  } catch (const RuleAbandoned&) {
    if (status().ok()) Fail(absl::InternalError("an inner builder failed"));
  } catch (const std::bad_alloc&) {
    Fail(absl::ResourceExhaustedError("it needs more memory than there is"));
  } catch (const std::length_error&) {
    Fail(absl::ResourceExhaustedError("it needs more memory than there is"));
  }
  return status().ok();
}

Values Builder::Failed(const NodeSpec& spec) const {
  if (state_->guards > 0) throw RuleAbandoned();
  // As many as the op would give, within reason, so that callers can index them.
  int64_t count = 0;
  if (const OpDef* def = FindOp(spec.op)) {
    for (const ArgDef& arg : def->outputs) {
      count += std::clamp<int64_t>(ArgCount(arg, spec.attrs), 1, 4096);
    }
  }
  return Values(std::max<int64_t>(count, 1));
}

Value Builder::Parameter(Type type, std::string name) {
  static const OpDef* const kPlaceholder = FindOp("Placeholder");
  NodeSpec spec{.name = std::move(name), .op = "Placeholder", .def = kPlaceholder};
  spec.attrs = {{"dtype", type.dtype}, {"shape", type.shape}};
  spec.types.push_back(std::move(type));
  const Value parameter = Add(std::move(spec))[0];
  Values& parameters = graph().parameters;
  parameters.insert(parameters.end() - std::ssize(state_->captures), parameter);
  return parameter;
}

Value Builder::Capture(const Value& value) {
  if (!value) {
    Fail(InvalidArgument("an input is the result of an op that failed"));
    return {};
  }
  if (value.node() != nullptr && &value.node()->graph() == &graph()) {
    return {value.node(), value.index()};
  }
  if (const auto found = state_->captured.find(value); found != state_->captured.end()) {
    return found->second;
  }
  if (value.handle() != nullptr && !value.handle()->Read().ok()) {
    Propagate(value.handle()->Read().status());
    return {};
  }
  const Builder* owner = value.handle() != nullptr ? this : state_->parent;
  while (value.handle() == nullptr && owner != nullptr &&
         owner->state_->graph.get() != &value.node()->graph()) {
    owner = owner->state_->parent;
  }
  Value local;
  if (const Tensor* tensor = value.constant()) {
    local = Builder::Emit(
        {.op = "Const", .attrs = {{"dtype", tensor->dtype()}, {"value", *tensor}}})[0];
    if (owner == nullptr) return local;
  } else if (owner != nullptr) {
    local = Parameter(value.type());
    Values& parameters = graph().parameters;
    std::rotate(parameters.end() - std::ssize(state_->captures) - 1,
                parameters.end() - std::ssize(state_->captures), parameters.end());
    state_->captures.push_back(value);
  } else {
    Fail(InvalidArgument("the input '", value.name(), "' belongs to another trace"));
    return {};
  }
  state_->captured.emplace(value, local);
  return local;
}

bool Builder::Infer(NodeSpec& spec) {
  const Scoped<const NodeSpec*> scope(state_->user_node, UserNode(state_->user_node, spec));
  spec.def = FindOp(spec.op);
  if (spec.def == nullptr) {
    Fail(absl::UnimplementedError(Cat("the op '", spec.op, "' is not supported")));
    return false;
  }
  if (absl::Status bound = BindSignature(*spec.def, spec.inputs, spec.attrs); !bound.ok()) {
    Fail(std::move(bound));
    return false;
  }
  spec.types.clear();
  return Guard([&] {
    if (const std::optional<int64_t> dim = UnfitDim(spec))
      Require(false, "the op needs fixed sizes, but ", Dim(*dim), " varies");
    if (spec.def->shape_rule) {
      spec.types = spec.def->shape_rule({*spec.def, spec.inputs, spec.attrs, spec.types});
    }
    FillOutputDTypes(*spec.def, spec.attrs, spec.types);
    for (const Type& type : spec.types) {
      const Dims& dims = type.shape.dims();
      Require(std::ranges::all_of(dims, [](int64_t dim) { return dim >= kUnknownDim; }),
              "the result would have the dims ", dims);
      if (!type.shape.is_static() || ElementCount(Bounds(dims)) < INT64_MAX / 64) continue;
      Require(false, "the result ", type, " is too large");
    }
  });
}

Values Builder::Add(NodeSpec spec) {
  const bool recording = mode() == Mode::kRecord;
  if (spec.name.empty()) {
    const absl::string_view op = spec.op;
    spec.name = absl::StrCat(op.substr(op.find('.') + 1), ".", graph().nodes().size());
  }
  if (recording && state_->names.contains(spec.name)) {
    const std::string stem = spec.name;
    for (size_t i = graph().nodes().size(); state_->names.contains(spec.name); ++i) {
      spec.name = absl::StrCat(stem, ".", i);
    }
  }
  const bool has_effect = HasEffect(spec);
  Node* node = graph().Add(std::move(spec));
  if (recording) state_->names.insert(node->name());
  if (has_effect) graph().effects.push_back(node);
  return node->outputs();
}

Values Builder::Emit(NodeSpec spec) {
  if (!status().ok()) return Failed(spec);
  const NodeSpec* user_node = UserNode(state_->user_node, spec);
  const Scoped<const NodeSpec*> scope(state_->user_node, user_node);
  for (Value& input : spec.inputs) input = Capture(input);
  if (!status().ok() || !Infer(spec)) return Failed(spec);

  if (spec.location.empty()) spec.location = user_node->location;
  if (mode() == Mode::kRecord) {
    // What an importer builds for one of its format's ops is known by that op's name.
    if (spec.name.empty() && user_node->def == nullptr) spec.name = spec.origin = user_node->name;
    std::erase_if(spec.control_inputs, [&](Node* node) { return &node->graph() != &graph(); });
    return Add(std::move(spec));
  }

  const Primitive primitive = spec.def->primitive;
  Values results;
  const bool replaced = primitive == Primitive::kNone || primitive == Primitive::kParameter ||
                        (primitive > Primitive::kConstant && primitive < Primitive::kCheck &&
                         (IsEmpty(spec.types[0]) || IsWorthFolding(spec)));
  if (replaced) return Guard([&] { results = Decompose(spec); }) ? results : Failed(spec);
  if (const std::optional<Value> sizes = prim::FoldSizes(spec)) return {*sizes};
  spec.origin = OriginOf(*user_node);
  spec.name.clear();
  spec.control_inputs.clear();
  return Add(std::move(spec));
}

Values Builder::Decompose(NodeSpec& spec) {
  const OpDef& def = *spec.def;
  Require(def.primitive != Primitive::kParameter, "it needs a value, and none is fed");
  const auto evaluated = [&](absl::StatusOr<std::vector<Tensor>> tensors) {
    Propagate(tensors.status());
    Require(tensors.ok());
    Values constants;
    for (Tensor& tensor : *tensors) constants.push_back(Constant(std::move(tensor)));
    return constants;
  };
  const auto constants = [&] {
    std::vector<Tensor> tensors;
    for (const Value& input : spec.inputs) tensors.push_back(*input.constant());
    return tensors;
  };

  // A static input that is too large to have been folded may still be computed from constants.
  bool refined = false;
  for (const int position : StaticInputs(spec)) {
    Value& input = spec.inputs[position];
    if (prim::IsKnown(input)) continue;
    const GraphPtr cone = Extract(graph(), {input}, {}, {});
    Require(cone != nullptr, "input ", position, " must be known when the graph is compiled");
    input = evaluated(Evaluate(*cone, {}))[0];
    refined = true;
  }
  if (refined) Require(Infer(spec));

  if (!spec.types.empty() && !HasEffect(spec) && std::ranges::all_of(spec.types, IsEmpty)) {
    Values empties;
    for (const Type& type : spec.types)
      empties.push_back(Constant(Tensor(type.dtype, type.shape.dims())));
    return empties;
  }
  for (const Type& type : spec.types) {
    if (!IsNumeric(type.dtype) || !type.shape.is_static()) continue;
    Require(ElementCount(Bounds(type.shape.dims())) <= kMaxTensorBytes / SizeOf(type.dtype),
            "the result ", type, " is too large: the memory limit is ", kMaxTensorBytes >> 30,
            " GiB");
  }
  if (def.primitive != Primitive::kNone) return evaluated(EvaluateOp(spec, constants()));
  if (!def.decomposition) {
    Require(def.host_kernel && !def.is_stateful &&
                std::ranges::all_of(spec.inputs,
                                    [](const Value& x) { return x.constant() != nullptr; }),
            "it runs on the host, and cannot be compiled");
    return evaluated(EvaluateOp(spec, constants()));
  }

  for (const Type& type : spec.types) {
    for (const int64_t dim : type.shape.dims()) {
      if (Varies(dim)) prim::CheckAtMost(0, dim, "the input is too small");
    }
  }
  for (Value& input : spec.inputs) {
    Require(input.shape().is_static() || !IsNumeric(input.dtype()),
            "its inputs' shapes must be known, but one is ", input.type());
    if (def.computes_in_float32) input = prim::Convert(input, ComputeDType(input.dtype()));
  }
  Values results = def.decomposition({def, spec.inputs, spec.attrs, spec.types});
  Require(status().ok() && results.size() == spec.types.size(), "its decomposition gives ",
          results.size(), " results instead of ", spec.types.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const Type& type = spec.types[i];
    if (!IsNumeric(type.dtype)) continue;
    if (def.computes_in_float32) results[i] = prim::Convert(results[i], type.dtype);
    Require(results[i].dtype() == type.dtype && Refine(results[i].shape(), type.shape), "it gives ",
            results[i].type(), " where ", type, " is expected");
    if (type.shape.is_static()) results[i] = prim::Conform(results[i], type.shape.dims());
  }
  return results;
}

Values Builder::Inline(const Graph& source, const Values& arguments) {
  Values results(source.results.size());
  if (arguments.size() != source.parameters.size()) {
    Fail(InvalidArgument("the function takes ", source.parameters.size(), " arguments, but gets ",
                         arguments.size()));
    return results;
  }
  std::vector<Node*> copies(source.nodes().size());
  results = Transform(source, arguments, [&](const Node& node, const Values& inputs) {
    NodeSpec spec = WithInputs(node, inputs);
    for (const Node* control : node.control_inputs()) {
      if (Node* copy = copies[control->id()]) spec.control_inputs.push_back(copy);
    }
    const size_t before = graph().nodes().size();
    Values outputs = Emit(std::move(spec));
    if (graph().nodes().size() > before) copies[node.id()] = graph().nodes().back();
    return status().ok() ? std::optional(std::move(outputs)) : std::nullopt;
  });
  if (mode() == Mode::kRecord) {
    for (const Node* effect : source.effects) {
      Node* copy = copies[effect->id()];
      if (copy != nullptr && !HasEffect(copy->spec())) graph().effects.push_back(copy);
    }
  }
  return results;
}

absl::StatusOr<GraphPtr> Builder::Finish(const Values& results) {
  Values local;
  for (const Value& result : results) {
    if (status().ok()) local.push_back(Capture(result));
  }
  if (!status().ok()) return status();
  if (mode() == Mode::kLower) return Extract(graph(), local, graph().effects, graph().parameters);
  graph().results = std::move(local);
  return state_->graph;
}

Values ApplyMulti(absl::string_view op, Values inputs, AttrMap attrs) {
  return Builder::Current().Emit(
      {.op = std::string(op), .inputs = std::move(inputs), .attrs = std::move(attrs)});
}

Value Apply(absl::string_view op, Values inputs, AttrMap attrs) {
  Values outputs = ApplyMulti(op, std::move(inputs), std::move(attrs));
  return outputs.empty() ? Value() : std::move(outputs[0]);
}

Value Constant(Tensor value) {
  AttrMap attrs;
  attrs.Set("dtype", value.dtype());
  attrs.Set("value", std::move(value));
  return Apply("Const", {}, std::move(attrs));
}

void internal::AbandonRule(std::initializer_list<MessagePart> message) {
  std::ostringstream out;
  for (const MessagePart& part : message) part.print(out, part.data);
  Builder::Current().Fail(absl::InvalidArgumentError(out.str()));
  throw RuleAbandoned();
}

absl::StatusOr<GraphPtr> Lower(const Graph& graph) {
  const GraphPtr live = Extract(graph, graph.results, graph.effects, graph.parameters);
  Builder builder(Builder::Mode::kLower);
  Values parameters;
  for (const Value& parameter : graph.parameters) {
    if (!parameter.shape().is_static()) {
      return InvalidArgument("the shape of input '", parameter.name(), "' must be known, but is ",
                             parameter.shape());
    }
    parameters.push_back(builder.Parameter(parameter.type(), parameter.node()->name()));
  }
  return builder.Finish(builder.Inline(live != nullptr ? *live : graph, parameters));
}

}  // namespace tracefuse
