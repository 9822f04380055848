// Inputs, constants, and the ops that pass their inputs on.
#include "graph/autodiff/carried_gradient.h"
#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/shape_rules.h"

namespace tracefuse {
namespace {

Type ConstantType(Op op) {
  const auto& value = op.attrs.Get<Tensor>("value");
  const DType dtype = op.attrs.Get<DType>("dtype");
  Require(dtype == DType::kInvalid || dtype == value.dtype(), "its dtype is ", dtype,
          ", but its value is ", value.dtype());
  Type type{value.dtype(), value.dims()};
  const bool is_index = type.dtype == DType::kInt32 || type.dtype == DType::kInt64;
  // A number that happens to equal a size's handle is not followed.
  if (is_index && value.size() <= kMaxFollowedElements && !Varies(value.ToInts())) {
    type.elements.reserve(value.size());
    for (int64_t i = 0; i < value.size(); ++i) type.elements.emplace_back(value.IntAt(i));
  }
  return type;
}

}  // namespace

void RegisterBasicOps(OpLibrary& ops) {
  ops.Define("Placeholder() -> output: dtype; shape = *")
      .Shape([](Op op) { return op.attrs.Get<Shape>("shape"); })
      .NoGradient()
      .def()
      .primitive = Primitive::kParameter;
  ops.Define("Const() -> output: dtype; value: tensor, dtype = invalid")
      .Shape(ConstantType)
      .NoGradient()
      .def()
      .primitive = Primitive::kConstant;
  ops.Define("NoOp()").Lower([](Op) { return Values(); }).NoGradient();

  const OpDefiner identity = ops.Define("Identity(input: T) -> output: T")
                                 .Shape([](Op op) { return op[0].type(); })
                                 .Lower([](Op op) { return op[0]; })
                                 .Gradient([](Op, Value, Value dy) { return dy; })
                                 .Elementwise();
  ops.Define("Snapshot(input: T) -> output: T").Like(identity);
  ops.Define("RefIdentity(input: T) -> output: T").Like(identity);
  ops.Define("DebugGradientIdentity(input: T) -> output: T").Like(identity);
  ops.Define("StopGradient(input: T) -> output: T").Like(identity).NoGradient().def().gradient =
      nullptr;
  ops.Define("PreventGradient(input: T) -> output: T; message = ''")
      .Like(identity)
      .Gradient([](Op op, Value, Value) {
        return Fail("its gradient is disabled: ", op.attrs.String("message"));
      });
  ops.Define("PlaceholderWithDefault(input: dtype) -> output: dtype; shape = *").Like(identity);
  ops.Define("EnsureShape(input: T) -> output: T; shape: shape")
      .Like(identity)
      .Shape([](Op op) {
        const auto& expected = op.attrs.Get<Shape>("shape");
        const std::optional<Shape> shape = Refine(op[0].shape(), expected);
        Require(shape.has_value(), "the shape must be ", expected, ", but is ", op[0].shape());
        Type type = op[0].type();
        type.shape = shape.value_or(expected);
        return type;
      })
      .VariableDims()
      .Batch({[](batching::Rows op) { return Values{op[0]}; }})
      .def()
      .is_elementwise = false;
  ops.Define("IdentityN(input: list(T)) -> output: list(T)")
      .Shape([](Op op) {
        Types types;
        for (const Value& input : op.inputs) types.push_back(input.type());
        return types;
      })
      .Lower([](Op op) { return op.inputs; })
      .Gradient(IdentityNGradient)
      .Batch(batching::Leading(0))
      .VariableDims();
}

}  // namespace tracefuse
