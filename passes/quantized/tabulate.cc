#include "passes/quantized/tabulate.h"

#include "absl/container/flat_hash_map.h"
#include "graph/base/size.h"
#include "graph/ops/shape_rules.h"
#include "graph/primitives/evaluator.h"
#include "graph/primitives/narrow_forms.h"
#include "graph/primitives/primitive_ops.h"
#include "passes/quantized/dequantized.h"

namespace tracefuse {
namespace {

using enum Primitive;

constexpr int64_t kLevels = 256;
// A lookup takes about as long as ten instructions, and there is the table to be stored.
constexpr int64_t kLeastElements = 1024;

bool IsByte(const Value& x) { return IsInteger(x.dtype()) && SizeOf(x.dtype()) == 1; }

// A value that depends, element by element, on `source` alone.
struct Function {
  Value source;
  Tensor values;  // For each level of the source, from the lowest.
  bool is_costly = false;
  bool quantizes = false;
};

class Tabulator {
 public:
  // `inputs` and the result are values of the new graph.
  Value Visit(Rewriter& rewriter, const Node& node, const Values& inputs) {
    Function function{.is_costly = node.primitive() >= kSqrt && node.primitive() <= kCos,
                      .quantizes = node.attrs().Bool(prim::kQuantizesAttr)};
    std::vector<Tensor> operands;
    for (const Value& input : inputs) {
      const std::optional<Function> own = FunctionOf(input);
      if (!own || (own->source && function.source && own->source != function.source)) return {};
      // Such as x * relu6(x + 3), which reads its source twice.
      function.is_costly |=
          own->is_costly || (own->source && function.source && node.primitive() == kMul);
      function.quantizes |= own->quantizes;
      if (own->source) function.source = own->source;
      operands.push_back(own->values);
    }
    if (!function.source) return {};
    const auto values = EvaluateOp(node.spec(), operands);
    if (!values.ok()) return {};
    function.values = (*values)[0];
    const bool is_table = IsByte(node.output()) && function.is_costly && function.quantizes;
    const Value result = is_table ? LookUp(function) : rewriter.Copy(node, inputs)[0];
    // A byte that is not looked up is a source for what follows, and so computed only once.
    if (is_table || !IsByte(node.output())) functions_[result] = function;
    return result;
  }

 private:
  std::optional<Function> FunctionOf(const Value& x) const {
    if (const auto known = functions_.find(x); known != functions_.end()) return known->second;
    if (const std::optional<double> number = SizeOf(x.dtype()) <= 4 ? AsNumber(x) : std::nullopt)
      return Function{.values = Tensor::Full(x.dtype(), {kLevels}, *number)};
    if (!IsByte(x)) return std::nullopt;
    const int64_t low = prim::RangeOf(x.dtype()).low;
    return Function{x, Tensor::FromInts(x.dtype(), {kLevels}, Sequence(low, low + kLevels))};
  }

  static Value LookUp(const Function& function) {
    const auto low = static_cast<int32_t>(prim::RangeOf(function.source.dtype()).low);
    const Value level = prim::Convert(function.source, DType::kInt32);
    return prim::Gather(Constant(function.values),
                        prim::Elementwise(kSub, {level, Constant(Tensor::Scalar(low))}), 0);
  }

  absl::flat_hash_map<Value, Function> functions_;
};

}  // namespace

GraphOr TabulateActivations(const GraphPtr& graph) {
  if (!Contains(*graph, [](const Node& node) { return node.attrs().Bool(prim::kQuantizesAttr); }))
    return graph;
  absl::flat_hash_map<const Graph*, Tabulator> tabulators;
  return RewriteNodes(
      graph, [&](Rewriter& rewriter, const Node& node, const Values& in) -> std::optional<Values> {
        if (!IsElementwise(node.primitive()) || ElementCount(Bounds(in[0].dims())) < kLeastElements)
          return std::nullopt;
        const Value result = tabulators[&node.graph()].Visit(rewriter, node, in);
        return result ? std::optional(Values{result}) : std::nullopt;
      });
}

}  // namespace tracefuse
