// TensorFlow Lite's ops that run subgraphs, and its variables.
#include "graph/io/foreign/control_flow.h"

#include "graph/io/tflite/table.h"

namespace tracefuse::tflite {
namespace {

bool IsHandle(const Value& x) { return x.dtype() == DType::kString && x.constant() != nullptr; }

std::string NameOf(const Value& handle) {
  Require(IsHandle(handle), "its variable cannot be told before the graph runs");
  return handle.constant()->elements<std::string>()[0];
}

// A subgraph may read variables, so it runs after the writes so far.
Value AfterEffects(const Value& condition) {
  Builder& builder = Builder::Current();
  if (builder.graph().effects.empty()) return condition;
  return builder.Emit(
      {.op = "Identity", .inputs = {condition}, .control_inputs = builder.graph().effects})[0];
}

Values If(Operator& op) {
  const Values operands(op.stored.begin() + 1, op.stored.end());
  return Branch(
      AfterEffects(op[0]), [&] { return op.Run("then_subgraph", operands); },
      [&] { return op.Run("else_subgraph", operands); });
}

// Variables' handles are not part of the loop's state, and must stay as they are.
Values While(Operator& op) {
  const auto without_handles = [&](const Values& all) {
    Require(all.size() == op.stored.size(), "its body gives ", all.size(), " results");
    Values state;
    for (size_t i = 0; i < all.size(); ++i) {
      if (!IsHandle(op[i])) state.push_back(all[i]);
      Require(!IsHandle(op[i]) || NameOf(all[i]) == NameOf(op[i]),
              "its body changes a variable's handle");
    }
    return state;
  };
  const auto with_handles = [&](const Values& state) {
    Values all = op.stored;
    auto next = state.begin();
    for (Value& each : all) each = IsHandle(each) ? each : *next++;
    return all;
  };
  const auto holds = [&](const Values& all) {
    const Values results = op.Run("cond_subgraph", all);
    Require(results.size() == 1, "its condition must give one result");
    return results[0];
  };
  return with_handles(Repeat({}, AfterEffects(holds(op.stored)), without_handles(op.stored),
                             [&](const Value&, const Values& state) {
                               const Values next = op.Run("body_subgraph", with_handles(state));
                               return Trip{without_handles(next), {}, holds(next)};
                             }));
}

Value VarHandle(Operator& op) {
  const std::string& container = op.node->attrs.String("container");
  Tensor name(DType::kString, {});
  name.mutable_elements<std::string>()[0] =
      (container.empty() ? "" : container + "/") + op.node->attrs.String("shared_name");
  return Constant(name);
}

}  // namespace

void AddControlFlowOps(OpTable& ops) {
  ops.Add("IF", 1, If).Moves();
  ops.Add("WHILE", 0, While).Moves();
  ops.Add("STABLEHLO_COMPOSITE", 0,
          [](Operator& op) { return op.Run("decomposition_subgraph", op.stored); });
  ops.Add("CALL_ONCE", 0, [](Operator& op) {
    op.RunAtSetUp("init_subgraph");
    return Values();
  });
  ops.Add("VAR_HANDLE", 0, VarHandle);
  ops.Add("READ_VARIABLE", 1,
          [](Operator& op) {
            return ReadVariable(NameOf(op[0]), {op.Result().dtype, op.Result().dims});
          })
      .Moves();
  ops.Add("ASSIGN_VARIABLE", 2,
          [](Operator& op) {
            AssignVariable(NameOf(op[0]), op[1]);
            return Values();
          })
      .Moves();
}

}  // namespace tracefuse::tflite
