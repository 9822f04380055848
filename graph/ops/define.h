// How the files in this folder define ops.
//
//   ops.Define("Softsign(features: T) -> activations: T; T: floating")
//       .Shape(SameShape)
//       .Lower([](Op op) { return op[0] / (Abs(op[0]) + 1); })
//       .Gradient([](Op op, Value /*y*/, Value dy) { return dy / Square(Abs(op[0]) + 1); });
//
// graph/ir/signature.h describes the signature. A rule may return one result or a vector of them.
#pragma once

#include <memory>
#include <type_traits>
#include <vector>

#include "graph/ir/builder.h"
#include "graph/ir/op_def.h"

namespace tracefuse {

using Op = const OpCall&;
using Types = std::vector<Type>;

// Sets the rules of one op.
class OpDefiner {
 public:
  explicit OpDefiner(OpDef& def) : def_(def) {}

  // The rule gives a Shape, a Type or Types.
  template <typename Rule>
  OpDefiner& Shape(Rule rule) {
    return SetShape(Simplest<std::invoke_result_t<Rule, Op>(Op)>(rule));
  }
  // The rule gives a Value or Values.
  template <typename Rule>
  OpDefiner& Lower(Rule rule) {
    return SetLower(Simplest<std::invoke_result_t<Rule, Op>(Op)>(rule));
  }
  // The rule takes (op, Value y, Value dy) for the first output, or (op, const Values& ys,
  // const Values& dys) for all, and gives the gradients of the leading inputs.
  template <typename Rule>
  OpDefiner& Gradient(Rule rule) {
    if constexpr (std::is_invocable_v<Rule, Op, Value, Value>) {
      using Result = std::invoke_result_t<Rule, Op, Value, Value>;
      return SetGradient(Simplest<Result(Op, Value, Value)>(rule));
    } else {
      def_.gradient = std::move(rule);
      return *this;
    }
  }
  OpDefiner& Batch(BatchingRule rule);
  OpDefiner& Host(HostKernel kernel);
  // For an op that writes variables, and so is stateful and has an effect.
  OpDefiner& Update(UpdateRule rule);

  // Takes the rules of an op defined earlier, such as a newer version.
  OpDefiner& Like(const OpDefiner& other);

  OpDefiner& NoGradient() { return Set(def_.stops_gradient); }
  OpDefiner& InFloat32() { return Set(def_.computes_in_float32); }
  OpDefiner& Elementwise() { return Set(def_.is_elementwise); }
  OpDefiner& VariableDims() { return Set(def_.takes_variable_dims); }
  OpDefiner& HasEffect() { return Set(def_.has_effect); }
  OpDefiner& Stateful() { return Set(def_.is_stateful); }

  OpDef& def() const { return def_; }

 private:
  // Goes through a function pointer where it can, which spares a std::function per lambda.
  template <typename Signature, typename Rule>
  static std::function<Signature> Simplest(Rule rule) {
    if constexpr (std::is_convertible_v<Rule, Signature*>) {
      return static_cast<Signature*>(rule);
    } else {
      return rule;
    }
  }

  OpDefiner& Set(bool& flag) {
    flag = true;
    return *this;
  }
  OpDefiner& SetShape(std::function<tracefuse::Shape(Op)> rule);
  OpDefiner& SetShape(std::function<Type(Op)> rule);
  OpDefiner& SetShape(std::function<Types(Op)> rule);
  OpDefiner& SetLower(std::function<Value(Op)> rule);
  OpDefiner& SetLower(std::function<Values(Op)> rule);
  OpDefiner& SetGradient(std::function<Value(Op, Value, Value)> rule);
  OpDefiner& SetGradient(std::function<Values(Op, Value, Value)> rule);

  OpDef& def_;
};

// The built-in ops.
class OpLibrary {
 public:
  OpDefiner Define(absl::string_view signature);
  // The same for the signature `name` + `rest`, which several ops share.
  OpDefiner Define(absl::string_view name, absl::string_view rest);

  const std::vector<std::unique_ptr<OpDef>>& defs() const { return defs_; }

 private:
  std::vector<std::unique_ptr<OpDef>> defs_;
};

// Calls each family's function, in ops/families.cc.
void RegisterBuiltinOps(OpLibrary& ops);

}  // namespace tracefuse
