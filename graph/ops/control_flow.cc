// Calls, conditionals and loops, and TensorFlow 1's nodes that passes turn into them.
#include <algorithm>

#include "graph/autodiff/autodiff.h"
#include "graph/base/size.h"
#include "graph/ir/list_type.h"
#include "graph/ir/walk.h"
#include "graph/ops/define.h"
#include "graph/primitives/primitive_ops.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

const Graph& Body(const FunctionAttr& function, size_t operands) {
  Require(function.body != nullptr, "the function '", function.name, "' does not exist");
  Require(function.body->parameters.size() == operands, "the function '", function.name, "' takes ",
          function.body->parameters.size(), " arguments, but gets ", operands);
  return *function.body;
}

const Graph& Body(Op op, const char* attr, size_t operands) {
  return Body(op.attrs.Get<FunctionAttr>(attr), operands);
}

Types ResultTypes(const Graph& body) {
  Types types;
  for (const Value& result : body.results) types.push_back(result.type());
  return types;
}

void JoinResults(const Graph& body, Types& types) {
  Require(body.results.size() == types.size(), "a function gives ", body.results.size(),
          " results instead of ", types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    Require(body.results[i].dtype() == types[i].dtype, "result ", i, " is ", types[i],
            " on one path", " and ", body.results[i].type(), " on another");
    types[i] = JoinTypes(types[i], body.results[i].type());
  }
}

std::vector<FunctionAttr> BranchFunctions(Op op) {
  if (op.attrs.Find("branches")) return op.attrs.Get<std::vector<FunctionAttr>>("branches");
  return {op.attrs.Get<FunctionAttr>("else_branch"), op.attrs.Get<FunctionAttr>("then_branch")};
}

Types BranchTypes(Op op) {
  const std::vector<FunctionAttr> branches = BranchFunctions(op);
  Require(!branches.empty(), "it has no branches");
  Types types = ResultTypes(Body(branches[0], op.inputs.size() - 1));
  for (const FunctionAttr& branch : branches)
    JoinResults(Body(branch, op.inputs.size() - 1), types);
  return types;
}

// TensorFlow takes a scalar as true if it is not zero, and any other tensor if it is not empty.
Value Truth(const Value& x) {
  if (x.rank() > 0) return prim::Sizes(DType::kBool, {}, {IsBelow(0, ElementCount(x.dims()))});
  return prim::Convert(x, DType::kBool);
}

Values LowerBranches(Op op, const Value& index) {
  const Values operands(op.inputs.begin() + 1, op.inputs.end());
  std::vector<std::function<Values()>> branches;
  for (const FunctionAttr& branch : BranchFunctions(op)) {
    branches.emplace_back(
        [&, body = branch.body] { return Builder::Current().Inline(*body, operands); });
  }
  return prim::Case(index, branches);
}

Types LoopTypes(Op op) {
  Require(Body(op, "cond", op.inputs.size()).results.size() == 1,
          "its condition must give one result");
  Types types;
  for (const Value& input : op.inputs) types.push_back(input.type());
  JoinResults(Body(op, "body", op.inputs.size()), types);
  return types;
}

Values LowerLoop(Op op) {
  const auto call = [&](const char* attr, const Values& state) {
    return Builder::Current().Inline(Body(op, attr, state.size()), state);
  };
  return prim::While(
      op.inputs, [&](const Values& state) { return Truth(call("cond", state)[0]); },
      [&](const Values& state) { return call("body", state); });
}

void RegisterFunctional(OpLibrary& ops) {
  for (const char* name : {"PartitionedCall", "StatefulPartitionedCall"}) {
    ops.Define(name, "(args: list(Tin)) -> output: list(Tout); f: func")
        .Shape([](Op op) { return ResultTypes(Body(op, "f", op.inputs.size())); })
        .Gradient(CallGradient)
        .Lower([](Op op) {
          return Builder::Current().Inline(Body(op, "f", op.inputs.size()), op.inputs);
        })
        .VariableDims();
  }
  for (const char* name : {"If", "StatelessIf"}) {
    ops.Define(name,
               "(cond: Tcond, input: list(Tin)) -> output: list(Tout); "
               "then_branch: func, else_branch: func")
        .Shape(BranchTypes)
        .Gradient(BranchGradient)
        .Lower([](Op op) { return LowerBranches(op, prim::Convert(Truth(op[0]), DType::kInt32)); })
        .VariableDims();
  }
  for (const char* name : {"Case", "StatelessCase"}) {
    ops.Define(name,
               "(branch_index: int32, input: list(Tin)) -> output: list(Tout); branches: funcs")
        .Shape(BranchTypes)
        .Gradient(BranchGradient)
        .Lower([](Op op) { return LowerBranches(op, op[0]); })
        .VariableDims();
  }
  for (const char* name : {"While", "StatelessWhile"}) {
    ops.Define(name, "(input: list(T)) -> output: list(T); cond: func, body: func")
        .Shape(LoopTypes)
        .Gradient(LoopGradient)
        .Lower(LowerLoop)
        .VariableDims();
  }
}

// These have no decomposition: passes/tensorflow/functionalize.h removes them.
void RegisterDataflow(OpLibrary& ops) {
  const auto same = [](Op op) { return Type{op[0].dtype(), op[0].shape()}; };
  for (const std::string prefix : {"", "Ref"}) {
    ops.Define(prefix + "Switch", "(data: T, pred: bool) -> output_false: T, output_true: T")
        .Shape([](Op op) { return Types(2, op[0].type()); });
    ops.Define(prefix + "Merge", "(inputs: N*T) -> output: T, value_index: int32").Shape([](Op op) {
      Type type = op[0].type();
      for (const Value& input : op.inputs) {
        if (input) type = JoinTypes(type, input.type());
      }
      return Types{type, {DType::kInt32, Shape::Scalar()}};
    });
    ops.Define(prefix + "Enter", "(data: T) -> output: T; frame_name: string, is_constant = false")
        .Shape(same);
    ops.Define(prefix + "Exit", "(data: T) -> output: T").Shape(same);
    ops.Define(prefix + "NextIteration", "(data: T) -> output: T").Shape(same);
  }
  ops.Define("LoopCond(input: bool) -> output: bool").Shape(same);
}

}  // namespace

void RegisterControlFlowOps(OpLibrary& ops) {
  RegisterFunctional(ops);
  RegisterDataflow(ops);
}

}  // namespace tracefuse
