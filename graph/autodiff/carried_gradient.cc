#include "graph/autodiff/carried_gradient.h"

#include "graph/autodiff/autodiff.h"
#include "graph/ops/functions.h"

namespace tracefuse {
namespace {

constexpr char kRuleAttr[] = "_gradient";
constexpr char kOutputsAttr[] = "_gradient_outputs";

}  // namespace

bool IsGradientAttr(absl::string_view name) {
  return name == kRuleAttr || name == kOutputsAttr || name == kFillsZerosAttr ||
         name == kMaxIterationsAttr || name == kRepeatsLoopAttr || name == kForeignGradientAttr;
}

std::optional<CarriedGradient> CarriedGradient::Of(const AttrMap& attrs) {
  const GraphPtr& rule = attrs.Get<FunctionAttr>(kRuleAttr).body;
  const size_t outputs = attrs.Int(kOutputsAttr);
  if (rule == nullptr || outputs > rule->parameters.size() ||
      rule->parameters.size() + rule->results.size() != attrs.Get<std::vector<DType>>("T").size()) {
    return std::nullopt;
  }
  return CarriedGradient{rule, outputs};
}

Values CarriedGradient::Others(const Values& inputs) const {
  return {inputs.begin() + static_cast<ptrdiff_t>(outputs + rule->results.size()), inputs.end()};
}

Values CarryGradient(const Values& outputs, const Values& inputs, const Values& others,
                     GraphPtr rule) {
  Values all = outputs;
  all.insert(all.end(), inputs.begin(), inputs.end());
  all.insert(all.end(), others.begin(), others.end());
  all = ApplyMulti("IdentityN", all,
                   {{kRuleAttr, FunctionAttr{"custom_gradient", std::move(rule)}},
                    {kOutputsAttr, std::ssize(outputs)}});
  all.resize(outputs.size());
  return all;
}

bool HasCarriedGradient(const AttrMap& attrs) { return attrs.Find(kRuleAttr) != nullptr; }

Values IdentityNGradient(const OpCall& op, const Values& ys, const Values& dys) {
  const std::optional<CarriedGradient> carried = CarriedGradient::Of(op.attrs);
  Require(op.attrs.Find(kForeignGradientAttr) == nullptr, "it has the custom gradient '",
          op.attrs.String(kForeignGradientAttr),
          "', which only the TensorFlow program that made it can compute");
  Require(carried || !HasCarriedGradient(op.attrs),
          "its custom gradient is missing, or does not fit its inputs");
  if (!carried) return dys;
  const auto outputs = static_cast<ptrdiff_t>(carried->outputs);
  Values arguments = WithZeros(dys, {ys.begin(), ys.begin() + outputs});
  for (const Value& other : carried->Others(op.inputs)) arguments.push_back(other);
  Values gradients = Builder::Current().Inline(*carried->rule, arguments);
  gradients.insert(gradients.begin(), outputs, Value());
  return gradients;
}

Values WithZeros(Values gradients, const Values& values) {
  gradients.resize(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (!gradients[i]) gradients[i] = ZerosLike(values[i]);
  }
  return gradients;
}

Value FillRow(const Value& stack, const Value& index, const Value& row) {
  return Call("TensorScatterUpdate", {stack, Reshape(index, {1, 1}), ExpandDims(row, 0)},
              {{kFillsZerosAttr, true}});
}

}  // namespace tracefuse
