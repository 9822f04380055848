#include "graph/ops/formulas.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "graph/autodiff/autodiff.h"
#include "graph/primitives/evaluator.h"

namespace tracefuse {
namespace {

// It is filled once, as the built-in ops are defined.
absl::flat_hash_map<std::string, CountingFormula>& CountingFormulas() {
  static auto* const formulas = new absl::flat_hash_map<std::string, CountingFormula>;
  return *formulas;
}

}  // namespace

Values Pullback(const Values& inputs, const Values& seeds,
                absl::FunctionRef<Values(const Values&)> formula) {
  const FunctionAttr function = RecordFunction(inputs, [&](Values parameters) {
    // An integer has no gradient, and its value may decide a shape.
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::optional<Dims> known =
          IsInteger(inputs[i].dtype()) ? KnownInts(inputs[i]) : std::nullopt;
      if (known)
        parameters[i] = Constant(Tensor::FromInts(inputs[i].dtype(), inputs[i].dims(), *known));
    }
    return formula(parameters);
  });
  return GraphGradient(*function.body, inputs, seeds);
}

OpDefiner ByFormula(OpDefiner op, Values (*formula)(Op)) {
  return op.Lower(formula).Gradient([formula](Op op, const Values& ys, const Values& dys) {
    Types types;
    for (const Value& y : ys) types.push_back(y.type());
    for (const Value& x : op.inputs) {
      Require(x.shape().is_static(), "its gradient needs static shapes, but an input is ",
              x.type());
    }
    return Pullback(op.inputs, dys, [&](const Values& inputs) {
      return formula({op.def, inputs, op.attrs, types});
    });
  });
}

CountingFormula FindCountingFormula(absl::string_view op) {
  const auto found = CountingFormulas().find(op);
  return found != CountingFormulas().end() ? found->second : nullptr;
}

OpDefiner WithCountedResults(OpDefiner op, CountingFormula formula) {
  CountingFormulas()[op.def().name] = formula;
  return op.Host([formula, &def = op.def()](
                     const AttrMap& attrs,
                     absl::Span<const Tensor> tensors) -> absl::StatusOr<std::vector<Tensor>> {
    Builder builder(Builder::Mode::kLower);
    Values pairs;
    builder.Guard([&] {
      Values inputs;
      for (const Tensor& tensor : tensors) inputs.push_back(Constant(tensor));
      def.shape_rule({def, inputs, attrs, {}});
      for (const auto& [padded, count] : formula({def, inputs, attrs, {}}))
        pairs.insert(pairs.end(), {padded, count ? count : Scalar(-1, DType::kInt32)});
    });
    TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph, builder.Finish(pairs));
    TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Tensor> values, Evaluate(*graph, {}));
    std::vector<Tensor> results;
    for (size_t i = 0; i < values.size(); i += 2) {
      Dims dims = values[i].dims();
      if (values[i + 1].IntAt(0) >= 0) dims[0] = values[i + 1].IntAt(0);
      Tensor& result = results.emplace_back(values[i].dtype(), dims);
      std::copy_n(values[i].data(), result.bytes(), result.mutable_data());
    }
    return results;
  });
}

Counted TruePositions(const Value& mask) {
  const Value ones = Cast(mask, DType::kInt32);
  const Value places = Select(mask, Cumsum(ones, 0, /*exclusive=*/true), -1);
  return {ScatterRows(ZerosLike(ones), places, Positions(mask.dims(), 0), Combiner::kReplace),
          Sum(ones)};
}

Counted Taken(const Value& x, const Counted& positions) {
  return {prim::Gather(x, positions.padded, 0), positions.count};
}

Value AscendingOrder(const Value& integers) {
  return CallMulti("TopKV2", {~integers, Call("Size", {integers})})[1];
}

Value CountBelow(const Value& sorted, const Value& values, bool or_equal) {
  const Value row = Reshape(Cast(values, sorted.dtype()), {1, -1});
  return Reshape(Call(or_equal ? "UpperBound" : "LowerBound", {ExpandDims(sorted, 0), row}),
                 ShapeOf(values));
}

std::pair<Counted, Value> DistinctAscending(const Value& integers) {
  const Value sorted = Gather(integers, AscendingOrder(integers));
  const Value is_first = Equal(CountBelow(sorted, sorted), Positions(sorted.dims(), 0));
  const Value earlier = Cumsum(Cast(is_first, DType::kInt32), 0, /*exclusive=*/true);
  return {Taken(sorted, TruePositions(is_first)), Gather(earlier, CountBelow(sorted, integers))};
}

}  // namespace tracefuse
