// Ops that fail a call with the model's own message.
#include "absl/strings/str_cat.h"
#include "graph/ops/batching.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

// The message has the constant data, and the first integer that is only known at run time.
Values LowerAssert(Op op) {
  std::string message = "assertion failed:";
  Value detail;
  for (size_t i = 1; i < op.inputs.size(); ++i) {
    const Value& datum = op.inputs[i];
    const Tensor* known = datum.constant();
    if (known != nullptr && known->dtype() == DType::kString) {
      for (const std::string& text : known->elements<std::string>())
        absl::StrAppend(&message, " [", text, "]");
    } else if (known != nullptr) {
      absl::StrAppend(&message, Cat(" [", *known, "]"));
    } else if (!detail && IsInteger(datum.dtype()) && ElementCount(datum.dims()) == 1 &&
               message.find("{}") == std::string::npos) {
      detail = prim::Reshape(datum, {});
      message += " [{}]";
    }
  }
  prim::Check(All(op[0]), detail ? detail : Scalar(0, DType::kInt64), message);
  return {};
}

batching::Result BatchAssert(batching::Rows op) {
  Values inputs = op.values();
  inputs[0] = All(inputs[0]);
  return op.Again(inputs);
}

}  // namespace

void RegisterCheckOps(OpLibrary& ops) {
  ops.Define("Assert(condition: bool, data: list(T)); summarize = 3")
      .HasEffect()
      .NoGradient()
      .Lower(LowerAssert)
      .Batch({BatchAssert})
      .VariableDims();
  for (const char* name : {"CheckNumerics", "CheckNumericsV2"}) {
    ops.Define(name, "(tensor: T) -> output: T; T: floating, message: string")
        .Shape(SameShape)
        .HasEffect()
        .Lower([](Op op) {
          prim::Check(All(IsFinite(op[0])), Scalar(0, DType::kInt64),
                      op.attrs.String("message") + ": the tensor has NaN or Inf values");
          return op[0];
        })
        .Gradient([](Op op, Value, Value dy) {
          return Call(op.def.name, {dy},
                      {{"message", "in the gradient: " + op.attrs.String("message")}});
        })
        .Batch(batching::Leading(0))
        .VariableDims();
  }
}

}  // namespace tracefuse
