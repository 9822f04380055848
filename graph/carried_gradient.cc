#include "graph/carried_gradient.h"

#include "graph/ops/functions.h"

namespace tracefuse {
namespace {

constexpr char kRuleAttr[] = "_gradient";
constexpr char kOutputsAttr[] = "_gradient_outputs";

}  // namespace

std::optional<CarriedGradient> CarriedGradient::Of(const AttrMap& attrs) {
  const GraphPtr& rule = attrs.Get<FunctionAttr>(kRuleAttr).body;
  const size_t outputs = attrs.Int(kOutputsAttr);
  if (rule == nullptr || outputs > rule->parameters.size() ||
      rule->parameters.size() + rule->results.size() != attrs.Get<std::vector<DType>>("T").size()) {
    return std::nullopt;
  }
  return CarriedGradient{rule, outputs};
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

Values IdentityNGradient(const OpCall& op, const Values& ys, const Values& dys) {
  const std::optional<CarriedGradient> carried = CarriedGradient::Of(op.attrs);
  if (!carried) return dys;
  const auto outputs = static_cast<ptrdiff_t>(carried->outputs);
  Values arguments = WithZeros(dys, {ys.begin(), ys.begin() + outputs});
  arguments.insert(arguments.end(),
                   op.inputs.begin() + outputs + std::ssize(carried->rule->results),
                   op.inputs.end());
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
