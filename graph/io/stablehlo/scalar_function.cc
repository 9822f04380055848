#include "graph/io/stablehlo/scalar_function.h"

#include <algorithm>
#include <limits>

#include "absl/strings/escaping.h"
#include "graph/ir/extract.h"
#include "graph/ir/walk.h"

namespace tracefuse::stablehlo {
namespace {

// A longer formula is no pattern that we look for.
constexpr size_t kMaxFormulaLength = 4096;

bool IsElementwise(const Node& node) {
  if (node.op() == "Bitcast") return SizeOf(node.input(0).dtype()) == SizeOf(node.output().dtype());
  return node.def() != nullptr && node.def()->is_elementwise;
}

}  // namespace

ScalarFunction::ScalarFunction(const Site& op, const Region& region) {
  absl::StatusOr<GraphPtr> graph;
  {
    Builder builder;
    Values results;
    builder.Guard([&] {
      for (const Type& type : op.translator.TypesOf(region.arguments)) {
        Require(type.shape == Shape::Scalar(), "its region must take scalars");
        parameters_.push_back(builder.Parameter(type));
      }
      results = op.Run(region, parameters_);
    });
    graph = builder.Finish(results);
    captures_ = builder.captures();
  }
  Builder::Current().Propagate(graph.status());
  Require(graph.ok());
  graph_ = *graph;
  Require(!results().empty() && graph_->effects.empty(),
          "its region must give results, and have no effect");
}

ScalarFunction ScalarFunction::CalledBy(const Site& op) {
  const Attribute& names = op.Get("called_computations", Attribute::Kind::kArray);
  const Attribute& first = op.translator.table().AttributeAt(At(names.parts, 0));
  return {op, op.translator.Function(first.text)};
}

Values ScalarFunction::Apply(const Values& wanted, const Values& arguments) const {
  RequireCount(parameters_.size(), arguments.size(), "arguments in its region");
  Require(!arguments.empty(), "it has no operands");
  const GraphPtr cone = Extract(*graph_, wanted, {}, graph_->parameters);
  std::vector<bool> varies(cone->nodes().size());
  Values operands;
  for (size_t i = 0; i < arguments.size(); ++i) {
    varies[cone->parameters[i].node()->id()] = true;
    operands.push_back(Cast(arguments[i], parameters_[i].dtype()));
  }
  for (const Node* node : cone->nodes()) {
    if (std::ranges::none_of(node->inputs(),
                             [&](const Value& x) { return varies[x.node()->id()]; }))
      continue;
    Require(IsElementwise(*node), "its region uses ", node->op(), ", which is not elementwise");
    varies[node->id()] = true;
  }
  operands.insert(operands.end(), captures_.begin(), captures_.end());
  Values results = Builder::Current().Inline(*cone, operands);
  for (Value& result : results) {
    if (result.shape() != arguments[0].shape()) result = BroadcastTo(result, ShapeOf(arguments[0]));
  }
  return results;
}

std::string ScalarFunction::Formula(const Value& value, DimsView names) const {
  absl::flat_hash_map<const Node*, std::string> formulas;
  for (const Node* node : Ancestry({value.node()})) {
    std::string text = node->op();
    if (const Tensor* tensor = node->output_count() == 1 ? node->output().constant() : nullptr) {
      const absl::string_view bytes(reinterpret_cast<const char*>(tensor->data()), tensor->bytes());
      text = Cat(tensor->dtype(), ":", absl::BytesToHexString(bytes.substr(0, kMaxFormulaLength)));
    } else if (node->op() == "Cast" || node->op() == "Bitcast") {
      text += Cat(node->output().dtype());
    }
    for (size_t i = 0; i < node->inputs().size(); ++i)
      text += (i == 0 ? "(" : ",") + formulas[node->inputs()[i].node()];
    if (!node->inputs().empty()) text += ")";
    if (text.size() > kMaxFormulaLength || !(IsElementwise(*node) || node->op() == "Const"))
      text = Cat("#", node->id());
    const auto parameter = std::ranges::find(parameters_, node, &Value::node);
    if (const size_t i = parameter - parameters_.begin(); i < parameters_.size())
      text = Cat("$", i < names.size() ? names[i] : static_cast<int64_t>(i));
    formulas[node] = std::move(text);
  }
  return formulas[value.node()];
}

std::string ScalarFunction::Combiner() const {
  if (parameters_.size() != 2 || results().size() != 1) return "";
  const std::string formula = Formula(results()[0]);
  for (const std::string op : {"AddV2", "Mul", "Maximum", "Minimum", "LogicalAnd", "LogicalOr"}) {
    if (formula == op + "($0,$1)" || formula == op + "($1,$0)") return op;
  }
  return "";
}

Values RunningResults(const ScalarFunction& function, const Values& tensors, int axis) {
  RequireCount(function.results().size(), tensors.size(), "results in its region");
  const Integer length = Integer::Dim(tensors[0], axis);
  Values state;
  for (size_t i = 0; i < tensors.size(); ++i)
    state.push_back(Cast(tensors[i], function.results()[i].dtype()));
  if (length.high() <= 1) return state;
  state.push_back(Scalar(1, DType::kInt32));
  Values last = WhileLoop(
      state, [&](const Values& now) { return now.back() < length.value(); },
      [&](const Values& now) {
        const Value earlier = Count(length) - now.back();
        Values pairs;
        for (size_t i = 0; i < tensors.size(); ++i)
          pairs.push_back(Gather(now[i], Maximum(earlier, 0), axis));
        pairs.insert(pairs.end(), now.begin(), now.end() - 1);
        Values next = function(pairs);
        for (size_t i = 0; i < tensors.size(); ++i)
          next[i] = Select(Placed(earlier >= 0, {axis}, now[i].rank()), next[i], now[i]);
        next.push_back(now.back() * 2);
        return next;
      });
  last.pop_back();
  return last;
}

bool IsIdentityOf(const std::string& combiner, const Value& x) {
  if (combiner.empty() || x.constant() == nullptr) return false;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  double identity = combiner == "Mul" || combiner == "LogicalAnd" ? 1 : 0;
  if (combiner == "Maximum") identity = -kInfinity;
  if (combiner == "Minimum") identity = kInfinity;
  return *x.constant() == Tensor::Full(x.dtype(), {}, identity);
}

}  // namespace tracefuse::stablehlo
