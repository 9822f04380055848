// The builder in which an importer turns another format's nodes into public ops.
#pragma once

#include <string>
#include <vector>

#include "graph/ir/builder.h"

namespace tracefuse {

// Every node that it adds bears the name and op of the file's node that it stands for. Small
// computations on constants and on known dims are folded at once, so that a later op sees the axes
// and ranks that an exporter has spelt out as arithmetic.
class ImportBuilder : public Builder {
 public:
  // A builder for a loop's or a branch's body goes on with the file's node that `outer` is at.
  explicit ImportBuilder(const Builder* outer = Innermost());

  // The innermost builder, which must be one of these.
  static ImportBuilder& Current() { return dynamic_cast<ImportBuilder&>(Builder::Current()); }

  Values Emit(NodeSpec spec) override;

  // Runs `rule` for one node of the file. A failure is returned, and leaves the builder sound.
  // A result that is not a constant is a value of this node's own, so feeding it changes no other.
  absl::StatusOr<Values> Translate(const std::string& name, const std::string& op,
                                   absl::FunctionRef<Values()> rule);

  // These stand for a node that Translate() failed on, and for one whose op is not supported. They
  // are refused only if an output needs them.
  Values Faulty(const std::string& name, const std::string& op, const absl::Status& fault,
                Values inputs, std::vector<Type> types);
  Values Unsupported(const std::string& name, const std::string& op, Values inputs,
                     std::vector<Type> types);

  Value NamedInput(const std::string& name, const Type& type);
  Value NamedConstant(const std::string& name, Tensor value);
  // An input that has the value `fallback` unless it is fed. Nothing is folded from that.
  Value InputWithDefault(const std::string& name, const Value& fallback);

  // The model's graph, which has no parameters, results or effects.
  absl::StatusOr<GraphPtr> FinishModel();

 private:
  void Adopt(NodeSpec& spec);
  Value AddConstant(Tensor value);
  Values Folded(NodeSpec spec);
  Value Owned(const Value& result, size_t first_node, size_t first_effect);

  const NodeSpec* subject_ = nullptr;
};

// The value of `result`, whose failure is a fault of the node being translated.
template <typename T>
T OrFail(absl::StatusOr<T> result) {
  Require(result.ok(), result.status().message());
  return *std::move(result);
}

// The value of `result`. Otherwise fails the current builder with its status, which names its node
// already, and leaves the rule.
template <typename T>
T OrLeave(absl::StatusOr<T> result) {
  Builder::Current().Propagate(result.status());
  Require(result.ok());
  return *std::move(result);
}

}  // namespace tracefuse
