// The C API: walking graphs, and the ops and passes that extend them.
#include "graph/autodiff/carried_gradient.h"
#include "tracing/c/bridge.h"
#include "tracing/eager/handles.h"

// NOLINTBEGIN(google-build-using-namespace): C has no namespaces.
using namespace tracefuse;
using namespace tracefuse::c;
// NOLINTEND(google-build-using-namespace)

struct tracefuse_shapes {
  std::vector<Type> types;
};

namespace {

// For use in a rule, which this ends after a failure.
void RequireOk(const absl::Status& status) {
  if (!status.ok()) Builder::Current().Fail(status);
  Require(Builder::Current().status().ok());
}

ShapeRule ShapeRuleOf(const tracefuse_custom_op& def) {
  return [def](const OpCall& op) {
    const tracefuse_list inputs(op.inputs);
    tracefuse_shapes shapes;
    tracefuse_status status;
    def.shape(def.user, Borrow(op.attrs), inputs.values.data(), op.inputs.size(), &shapes, &status);
    RequireOk(status.status);
    return shapes.types;
  };
}

absl::StatusOr<Kernel> CreateKernel(const tracefuse_custom_op& def, const AttrMap& attrs) {
  tracefuse_status status;
  void* made = def.create != nullptr ? def.create(def.user, Borrow(attrs), &status) : def.user;
  TRACEFUSE_RETURN_IF_ERROR(status.status);
  const std::shared_ptr<void> kernel(made, [def](void* done) {
    if (def.create != nullptr && def.destroy != nullptr) def.destroy(done);
  });
  return [kernel, compute = def.compute](
             absl::Span<const Tensor> inputs) -> absl::StatusOr<std::vector<Tensor>> {
    Values arguments;
    for (const Tensor& input : inputs) arguments.push_back(ToValue(input));
    TRACEFUSE_ASSIGN_OR_RETURN(const Values values,
                               CallBack(arguments, std::bind_front(compute, kernel.get())));
    std::vector<Tensor> results;
    for (const Value& value : values) {
      TRACEFUSE_ASSIGN_OR_RETURN(results.emplace_back(), Read(value));
    }
    return results;
  };
}

GradientRule GradientRuleOf(tracefuse_gradient gradient, void* user) {
  if (gradient == nullptr) return nullptr;
  return [=](const OpCall& op, const Values& ys, const Values& dys) {
    const absl::StatusOr<Values> gradients =
        CallBack(internal::Both(internal::Both(op.inputs, ys), WithZeros(dys, ys)),
                 std::bind_front(gradient, user, Borrow(op.attrs)));
    RequireOk(gradients.status());
    return *gradients;
  };
}

RewriteRule RewriteRuleOf(tracefuse_rewrite rewrite, void* user) {
  return [=](const Node& node, const Values& inputs) -> std::optional<Values> {
    bool replaces = false;
    const absl::StatusOr<Values> outputs = CallBack(inputs, [&](auto... arguments) {
      replaces = rewrite(user, Borrow(node), arguments...) != 0;
    });
    Builder::Current().Propagate(outputs.status());
    return outputs.ok() && replaces ? std::optional(*outputs) : std::nullopt;
  };
}

}  // namespace

size_t tracefuse_graph_size(const tracefuse_graph* graph) {
  return graph != nullptr ? From(graph).nodes().size() : 0;
}

const tracefuse_node* tracefuse_graph_node_at(const tracefuse_graph* graph, size_t index,
                                              tracefuse_status* status) {
  return Guarded(status, [&] { return Borrow(*Must(NodeAt(From(graph), index))); });
}

const tracefuse_node* tracefuse_graph_find(const tracefuse_graph* graph, const char* name,
                                           tracefuse_status* status) {
  return Guarded(status, [&] { return Borrow(*Must(FindNode(From(graph), Text(name)))); });
}

tracefuse_list* tracefuse_graph_parameters(const tracefuse_graph* graph, tracefuse_status* status) {
  return Guarded(status, [&] { return new tracefuse_list(From(graph).parameters); });
}

tracefuse_list* tracefuse_graph_results(const tracefuse_graph* graph, tracefuse_status* status) {
  return Guarded(status, [&] { return new tracefuse_list(From(graph).results); });
}

const char* tracefuse_node_name(const tracefuse_node* node) {
  return node != nullptr ? From(node).name().c_str() : nullptr;
}
const char* tracefuse_node_op(const tracefuse_node* node) {
  return node != nullptr ? From(node).op().c_str() : nullptr;
}
const char* tracefuse_node_location(const tracefuse_node* node) {
  return node != nullptr ? From(node).spec().location.c_str() : nullptr;
}
const tracefuse_attrs* tracefuse_node_attrs(const tracefuse_node* node) {
  return node != nullptr ? Borrow(From(node).attrs()) : nullptr;
}

tracefuse_list* tracefuse_node_inputs(const tracefuse_node* node, const char* argument,
                                      tracefuse_status* status) {
  return Guarded(status, [&] {
    return new tracefuse_list(argument != nullptr ? Must(FindInputs(From(node), argument))
                                                  : From(node).inputs());
  });
}

tracefuse_list* tracefuse_node_outputs(const tracefuse_node* node, tracefuse_status* status) {
  return Guarded(status, [&] { return new tracefuse_list(From(node).outputs()); });
}

size_t tracefuse_node_control_input_count(const tracefuse_node* node) {
  return node != nullptr ? From(node).control_inputs().size() : 0;
}

const tracefuse_node* tracefuse_node_control_input_at(const tracefuse_node* node, size_t index,
                                                      tracefuse_status* status) {
  return Guarded(status, [&] { return Borrow(*Must(ControlInputAt(From(node), index))); });
}

size_t tracefuse_node_use_count(const tracefuse_node* node) {
  return node != nullptr ? From(node).uses().size() : 0;
}

const tracefuse_node* tracefuse_node_use_at(const tracefuse_node* node, size_t index, int* operand,
                                            tracefuse_status* status) {
  return Guarded(status, [&] {
    const Use use = Must(UseAt(From(node), index));
    if (operand != nullptr) *operand = use.operand;
    return Borrow(*use.user);
  });
}

const tracefuse_node* tracefuse_value_node(const tracefuse_value* value, int* output) {
  if (value == nullptr || value->value.node() == nullptr) return nullptr;
  if (output != nullptr) *output = value->value.index();
  return Borrow(*value->value.node());
}

void tracefuse_shapes_add(tracefuse_shapes* shapes, int rank, const int64_t* dims,
                          tracefuse_status* status) {
  Guarded(status,
          [&] { Need(shapes, "the shapes").types.push_back({.shape = ShapeFrom(rank, dims)}); });
}

void tracefuse_register_custom_op(const tracefuse_custom_op* op, tracefuse_status* status) {
  Guarded(status, [&] {
    if (Need(op, "the op").size != sizeof *op)
      Must(InvalidArgument("the op's size must be sizeof(tracefuse_custom_op)"));
    Need(op->shape, "the shape function");
    Need(op->compute, "the compute function");
    Must(RegisterCustomOp({.signature = Text(op->signature),
                           .shape = ShapeRuleOf(*op),
                           .create = std::bind_front(CreateKernel, *op),
                           .gradient = GradientRuleOf(op->gradient, op->user)}));
  });
}

void tracefuse_register_gradient(const char* op, tracefuse_gradient gradient, void* user,
                                 tracefuse_status* status) {
  Guarded(status, [&] { Must(RegisterGradient(Text(op), GradientRuleOf(gradient, user))); });
}

void tracefuse_register_pass(const char* name, const char* phase, tracefuse_rewrite rewrite,
                             void* user, tracefuse_status* status) {
  Guarded(status, [&] {
    Need(rewrite, "the callback");
    const auto run = [rule = RewriteRuleOf(rewrite, user)](const GraphPtr& graph) {
      return RewriteGraph(graph, rule);
    };
    Must(RegisterPass({Text(name), Must(PhaseFromName(Text(phase))), run}));
  });
}

void tracefuse_unregister_pass(const char* name, tracefuse_status* status) {
  Guarded(status, [&] { Must(UnregisterPass(Text(name))); });
}

void tracefuse_load_plugin(const char* path, tracefuse_status* status) {
  Guarded(status, [&] { Must(LoadPlugin(Text(path))); });
}
