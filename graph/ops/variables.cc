// Ops on variables. They have no decompositions, because passes/normalize/resolve_state.h first
// rewrites them as pure ops on explicit values.
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

Shape VariableShape(const Value& handle) {
  return handle.type().content != nullptr ? handle.type().content->shape : Shape();
}

Shape Unknown(Op) { return {}; }

void RegisterReads(OpLibrary& ops) {
  ops.Define(
         "VarHandleOp() -> resource: resource; dtype: type, shape: shape, container = '', "
         "shared_name = ''")
      .Shape([](Op op) {
        const Type held{op.attrs.Get<DType>("dtype"), op.attrs.Get<Shape>("shape")};
        return Type{DType::kResource, Shape::Scalar(), {}, std::make_shared<Type>(held)};
      })
      .Stateful();
  for (const char* name : {"Variable", "VariableV2"}) {
    ops.Define(name, "() -> ref: dtype; shape: shape, container = '', shared_name = ''")
        .Shape([](Op op) { return op.attrs.Get<Shape>("shape"); })
        .Stateful();
  }
  ops.Define("ReadVariableOp(resource: resource) -> value: dtype")
      .Shape([](Op op) { return VariableShape(op[0]); })
      .Stateful();
  ops.Define(
         "ResourceGather(resource: resource, indices: Tindices) -> output: dtype; batch_dims = 0")
      .Shape([](Op op) {
        const Shape held = VariableShape(op[0]);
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
  ops.Define("IsVariableInitialized(ref: dtype) -> is_initialized: bool")
      .Shape(ScalarShape)
      .Stateful();
  ops.Define("DisableCopyOnRead(resource: resource)");
}

// Combines `updates` into the rows of the variable that the indices name.
Value UpdateRows(Op op, const std::string& combiner) {
  const auto shape_of_rows = [&](const Value& indices) {
    return Call("Shape", {Gather(op[0], indices)});
  };
  // The update may be a scalar.
  const Value whole = BroadcastTo(op[2], shape_of_rows(op[1]));
  const Value flat = Reshape(op[1], {-1});
  const Value updates = Reshape(whole, shape_of_rows(flat));
  if (combiner != "Mul" && combiner != "Div") {
    return Call("TensorScatter" + combiner, {op[0], Reshape(op[1], {-1, 1}), updates});
  }
  // The product would pass over a negative index.
  AssertThat(All(flat >= 0), "an index is negative");
  const Value factors =
      Call("UnsortedSegmentProd", {updates, flat, Index(Call("Shape", {op[0]}), {0})});
  return combiner == "Mul" ? op[0] * factors : op[0] / factors;
}

void RegisterUpdates(OpLibrary& ops) {
  // `operands` follow the variable, and end where the last one's type attr is to be named.
  const auto both = [&](const std::string& on_resource, const char* dtype,
                        const std::string& on_reference, const std::string& operands,
                        const std::string& attrs, const std::function<Value(Op)>& rule) {
    const auto update = [rule](Op op) { return Values{rule(op)}; };
    ops.Define(on_resource, Cat("(resource: resource, ", operands, dtype, "); ", attrs))
        .Update(update);
    ops.Define(on_reference, Cat("(ref: T, ", operands, "T) -> output_ref: T; ", attrs))
        .Shape(SameShape)
        .Update(update);
  };
  const auto assign = [](Op op) { return Values{op[1]}; };
  ops.Define("AssignVariableOp(resource: resource, value: dtype); validate_shape = false")
      .Update(assign);
  ops.Define("Assign(ref: T, value: T) -> output_ref: T; validate_shape = true")
      .Shape(SameShape)
      .Update(assign);
  both("AssignAddVariableOp", "dtype", "AssignAdd", "value: ", "",
       [](Op op) { return op[0] + op[1]; });
  both("AssignSubVariableOp", "dtype", "AssignSub", "value: ", "",
       [](Op op) { return op[0] - op[1]; });
  const char* scattered = "indices: Tindices, updates: ";
  for (const std::string combiner : {"Update", "Add", "Sub", "Mul", "Div", "Min", "Max"}) {
    both("ResourceScatter" + combiner, "dtype", "Scatter" + combiner, scattered, "",
         [combiner](Op op) { return UpdateRows(op, combiner); });
    if (combiner == "Mul" || combiner == "Div") continue;
    both("ResourceScatterNd" + combiner, "T", "ScatterNd" + combiner, scattered,
         "bad_indices_policy = ''", [combiner](Op op) {
           return CallWithAttrs("TensorScatter" + combiner, {op[0], op[1], op[2]}, op);
         });
  }
  both("ResourceStridedSliceAssign", "T", "StridedSliceAssign",
       "begin: Index, end: Index, strides: Index, value: ",
       "begin_mask = 0, end_mask = 0, ellipsis_mask = 0, new_axis_mask = 0, shrink_axis_mask = 0",
       [](Op op) {
         return CallWithAttrs("TensorStridedSliceUpdate", {op[0], op[1], op[2], op[3], op[4]}, op);
       });
}

}  // namespace

void RegisterVariableOps(OpLibrary& ops) {
  RegisterReads(ops);
  RegisterUpdates(ops);
}

}  // namespace tracefuse
