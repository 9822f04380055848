// Ops on variables. They have no decompositions, because passes/resolve_state.h first rewrites them
// as pure ops on explicit values.
#include "graph/ops/define.h"

namespace tracefuse {
namespace {

Shape HeldShape(const Value& handle) {
  return handle.type().content != nullptr ? handle.type().content->shape : Shape();
}

Shape Unknown(Op) { return {}; }

void RegisterReads(OpLibrary& ops) {
  ops.Define("VarHandleOp() -> resource: resource; dtype: type, shape: shape, shared_name = ''")
      .Shape([](Op op) {
        const Type held{op.attrs.Get<DType>("dtype"), op.attrs.Get<Shape>("shape")};
        return Type{DType::kResource, Shape::Scalar(), {}, std::make_shared<Type>(held)};
      })
      .Stateful();
  for (const char* name : {"Variable", "VariableV2"}) {
    ops.Define(name, "() -> ref: dtype; shape: shape, shared_name = ''")
        .Shape([](Op op) { return op.attrs.Get<Shape>("shape"); })
        .Stateful();
  }
  ops.Define("ReadVariableOp(resource: resource) -> value: dtype")
      .Shape([](Op op) { return HeldShape(op[0]); })
      .Stateful();
  ops.Define(
         "ResourceGather(resource: resource, indices: Tindices) -> output: dtype; batch_dims = 0")
      .Shape([](Op op) {
        const Shape held = HeldShape(op[0]);
        const int64_t batch_dims = op.attrs.Int("batch_dims");
        if (batch_dims < 0 || held.rank() <= batch_dims || !op[1].shape().has_rank())
          return Shape();
        Dims dims = op[1].dims();
        dims.insert(dims.end(), held.dims().begin() + batch_dims + 1, held.dims().end());
        return Shape(dims);
      })
      .Stateful();
  ops.Define("ResourceGatherNd(resource: resource, indices: Tindices) -> output: dtype")
      .Shape(Unknown)
      .Stateful();
  ops.Define("VariableShape(input: resource) -> output: out_type; out_type = int32")
      .Shape([](Op) { return Shape::OfRank(1); })
      .Stateful();
  ops.Define("VarIsInitializedOp(resource: resource) -> is_initialized: bool")
      .Shape([](Op) { return Shape::Scalar(); })
      .Stateful();
  ops.Define("DisableCopyOnRead(resource: resource)");
}

void RegisterUpdates(OpLibrary& ops) {
  const auto both = [&](const std::string& on_resource, const std::string& on_reference,
                        const std::string& operands) {
    ops.Define(on_resource, "(resource: resource, " + operands + ")").Stateful().HasEffect();
    ops.Define(on_reference, "(ref: Tref, " + operands + ") -> output_ref: T")
        .Shape([](Op op) { return op[0].shape(); })
        .Stateful()
        .HasEffect();
  };
  for (const std::string name : {"Assign", "AssignAdd", "AssignSub"}) {
    both(name + "VariableOp", name, "value: T");
  }
  for (const std::string form : {"Scatter", "ScatterNd"}) {
    for (const char* combiner : {"Update", "Add", "Sub", "Min", "Max"}) {
      both("Resource" + form + combiner, form + combiner, "indices: Tindices, updates: T");
    }
  }
  both("ResourceApplyGradientDescent", "ApplyGradientDescent", "alpha: T, delta: T");
}

}  // namespace

void RegisterVariableOps(OpLibrary& ops) {
  RegisterReads(ops);
  RegisterUpdates(ops);
}

}  // namespace tracefuse
