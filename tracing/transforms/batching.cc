// The walk over a graph, and what it does with control flow. Any other op has its own rule.
#include "tracing/transforms/batching.h"

#include <algorithm>

#include "graph/autodiff/autodiff.h"
#include "graph/autodiff/carried_gradient.h"
#include "graph/ops/shape_rules.h"
#include "passes/rewriting/rewriter.h"
#include "tracing/eager/handles.h"
#include "tracing/functions/function.h"
#include "tracing/transforms/tape.h"

namespace tracefuse::internal {
namespace {

using Flags = std::vector<bool>;

MappedValues Marked(const Values& values, const Flags& flags) {
  MappedValues marked;
  for (size_t i = 0; i < values.size(); ++i) marked.push_back({values[i], flags[i]});
  return marked;
}

MappedValues Marked(const Values& values, bool is_batched) {
  return Marked(values, Flags(values.size(), is_batched));
}

Values Unmarked(const MappedValues& mapped) {
  Values values;
  for (const Mapped& each : mapped) values.push_back(each.value);
  return values;
}

Flags FlagsOf(const MappedValues& mapped) {
  Flags flags;
  for (const Mapped& each : mapped) flags.push_back(each.is_batched);
  return flags;
}

// The values, of which those with a flag are batched.
Values Raised(const MappedValues& mapped, const Flags& flags, const BatchSize& size) {
  Values values = Unmarked(mapped);
  for (size_t i = 0; i < values.size(); ++i) {
    if (flags[i]) values[i] = AllRows(mapped[i], size);
  }
  return values;
}

bool Anywhere(const Node& node, bool (*test)(const Node&)) {
  return test(node) || std::ranges::any_of(Bodies(node.attrs()), [&](const GraphPtr& body) {
           return Contains(*body, test);
         });
}

// Whether the node may give each row something else, though its inputs are the same for all.
bool DiffersByRow(const Node& node) {
  return node.op() != "IdentityN" && Anywhere(node, [](const Node& each) {
           return each.def()->is_stateful && each.op() != "PrintV2";
         });
}

// Whether running the node for a row that would not have reached it could fail, or never end.
bool IsRisky(const Node& node) {
  const OpDef& def = *node.def();
  if (def.has_effect || def.is_stateful || def.host_kernel || IsWhile(node)) return true;
  if (def.is_elementwise) {
    return IsInteger(node.output().dtype()) &&
           (def.name.ends_with("Div") || def.name.ends_with("Mod") || def.name == "Pow");
  }
  // Indices are checked, and so are the matrices that are factorised.
  const auto is_index = [](const Value& x) { return IsInteger(x.dtype()) && !KnownInts(x); };
  return std::ranges::any_of(node.inputs(), is_index) || def.name == "Cholesky" ||
         def.name == "MatrixInverse" || def.name.ends_with("Solve");
}

// Which results may be batched, if these arguments are.
Flags BatchedResults(const Graph& graph, const Flags& arguments) {
  Flags of_node(graph.nodes().size());
  for (size_t i = 0; i < arguments.size(); ++i)
    of_node[graph.parameters[i].node()->id()] = arguments[i];
  const auto is_batched = [&](const Value& value) -> bool { return of_node[value.node()->id()]; };
  for (const Node* node : graph.nodes()) {
    if (DiffersByRow(*node) || std::ranges::any_of(node->inputs(), is_batched))
      of_node[node->id()] = true;
  }
  Flags results;
  for (const Value& result : graph.results) results.push_back(is_batched(result));
  return results;
}

Flags Either(Flags a, const Flags& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = a[i] || b[i];
  return a;
}

// Picks whole rows by a vector of bools.
Value SelectRows(const Value& mask, const Value& if_true, const Value& if_false) {
  return Select(Reshape(mask, With(Dims(if_true.rank(), 1), 0, mask.dim(0))), if_true, if_false);
}

// The operands of work whose results only the rows in `mask` keep. For the other rows, a zero
// gradient times an infinite slope must not come back as NaN. A shared operand is repeated for that
// only if it is no larger than a row of the others.
MappedValues Shielded(const Value& mask, MappedValues operands, const BatchSize& size) {
  int64_t largest = 0;
  for (const Mapped& x : operands) {
    if (x.is_batched) largest = std::max(largest, ElementCount(Part(x.value.dims(), 1)));
  }
  for (Mapped& x : operands) {
    if (!IsDifferentiable(x.value.dtype()) ||
        (!x.is_batched && ElementCount(x.value.dims()) > largest))
      continue;
    const Value rows = AllRows(x, size);
    x = {SelectRows(mask, rows, StopGradient(rows)), true};
  }
  return operands;
}

std::optional<MappedValues> BatchBranches(const BatchedOp& op) {
  const std::vector<GraphPtr> branches = Branches(op.node);
  const MappedValues operands(op.inputs.begin() + 1, op.inputs.end());
  if (op.node.input(0).dtype() != DType::kBool || op.node.input(0).rank() != 0) return std::nullopt;
  if (!op.is_batched(0)) {
    const Flags given = FlagsOf(operands);
    const Flags flags =
        Either(BatchedResults(*branches[0], given), BatchedResults(*branches[1], given));
    const auto batched = [&](const GraphPtr& branch) -> Function {
      return [&, branch] { return Raised(Batch(*branch, operands, op.size), flags, op.size); };
    };
    Values results = Cond(op[0], batched(branches[1]), batched(branches[0]));
    Builder::Current().Propagate(FirstFailure(results));
    Require(Builder::Current().status().ok());
    return Marked(results, flags);
  }
  if (Contains(*branches[0], IsRisky) || Contains(*branches[1], IsRisky)) return std::nullopt;
  const MappedValues if_true = Batch(*branches[1], Shielded(op[0], operands, op.size), op.size);
  const MappedValues if_false = Batch(*branches[0], Shielded(~op[0], operands, op.size), op.size);
  MappedValues results;
  for (size_t i = 0; i < if_true.size(); ++i) {
    results.push_back(
        {SelectRows(op[0], AllRows(if_true[i], op.size), AllRows(if_false[i], op.size)), true});
  }
  return results;
}

std::optional<MappedValues> BatchLoop(const BatchedOp& op) {
  const Graph& cond = *op.node.attrs().Get<FunctionAttr>("cond").body;
  const Graph& body = *op.node.attrs().Get<FunctionAttr>("body").body;
  if (cond.results[0].dtype() != DType::kBool || cond.results[0].rank() != 0) return std::nullopt;
  Flags changes;
  for (size_t i = 0; i < body.results.size(); ++i)
    changes.push_back(body.results[i] != body.parameters[i]);
  Flags flags = FlagsOf(op.inputs);
  for (Flags before; before != flags;) {
    before = flags;
    flags = Either(flags, BatchedResults(body, flags));
  }
  // If rows stop at different times, the loop runs while any goes on, and the others stand still.
  const bool is_ragged = BatchedResults(cond, flags)[0];
  if (is_ragged && (Contains(cond, IsRisky) || Contains(body, IsRisky))) return std::nullopt;
  if (is_ragged) flags = Either(flags, changes);

  const auto goes_on = [&](const Values& state) {
    const Value test = Batch(cond, Marked(state, flags), op.size)[0].value;
    return is_ragged ? Any(test) : test;
  };
  const auto advance = [&](const Values& state) {
    const MappedValues now = Marked(state, flags);
    if (!is_ragged) return Raised(Batch(body, now, op.size), flags, op.size);
    const Value mask = AllRows(Batch(cond, now, op.size)[0], op.size);
    const MappedValues next = Batch(body, Shielded(mask, now, op.size), op.size);
    Values kept = state;
    for (size_t i = 0; i < kept.size() && Builder::Current().status().ok(); ++i) {
      if (changes[i]) kept[i] = SelectRows(mask, AllRows(next[i], op.size), state[i]);
    }
    return kept;
  };
  std::optional<int64_t> limit;
  if (op.node.attrs().Find(kMaxIterationsAttr)) limit = op.node.attrs().Int(kMaxIterationsAttr);
  const Values last = While(goes_on, advance, Raised(op.inputs, flags, op.size), limit);
  Builder::Current().Propagate(FirstFailure(last));
  Require(Builder::Current().status().ok());
  return Marked(last, flags);
}

// The custom gradient is batched too. Inputs are repeated, so that it gives a row for each.
MappedValues BatchCarrier(const BatchedOp& op, const CarriedGradient& carried) {
  const size_t middle = carried.outputs + carried.rule->results.size();
  Values all;
  for (size_t i = 0; i < middle; ++i) all.push_back(op.rows(i));
  const MappedValues extras(op.inputs.begin() + static_cast<ptrdiff_t>(middle), op.inputs.end());
  const auto gradient = [rule = carried.rule, extras, size = op.size,
                         outputs = Some(all, 0, carried.outputs)](const Values& dys) {
    MappedValues arguments = Marked(WithZeros(dys, outputs), true);
    arguments.insert(arguments.end(), extras.begin(), extras.end());
    return Raised(Batch(*rule, arguments, size), Flags(rule->results.size(), true), size);
  };
  MappedValues results = op.inputs;
  std::ranges::copy(Marked(CustomGradient(Some(all, carried.outputs, middle),
                                          Some(all, 0, carried.outputs), gradient),
                           true),
                    results.begin());
  return results;
}

// The fallback: one row at a time.
MappedValues LoopOverRows(const BatchedOp& op) {
  Values xs;
  for (const Mapped& input : op.inputs) {
    if (input.is_batched) xs.push_back(input.value);
  }
  if (xs.empty()) xs = {Zeros(DType::kBool, op.size.Before({}))};  // Only its length counts.
  const auto one = [&](const Values& rows) {
    Values inputs = op.values();
    for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
      if (op.is_batched(i)) inputs[i] = rows[next++];
    }
    return Builder::Current().Emit(WithInputs(op.node, inputs));
  };
  const Values results = Scan(one, {}, xs);
  Builder::Current().Propagate(FirstFailure(results));
  Require(Builder::Current().status().ok());
  return Marked(results, true);
}

MappedValues BatchNode(const BatchedOp& op) {
  const Node& node = op.node;
  // Text shows all the rows at once.
  if ((!DiffersByRow(node) && std::ranges::none_of(op.inputs, &Mapped::is_batched)) ||
      node.op() == "StringFormat")
    return Marked(Builder::Current().Emit(WithInputs(node, op.values())), false);
  if (IsCall(node)) return Batch(*node.attrs().Get<FunctionAttr>("f").body, op.inputs, op.size);
  if (const std::optional<CarriedGradient> carried = CarriedGradient::Of(node.attrs()))
    return BatchCarrier(op, *carried);
  // A Reshape cannot tell how many empty rows there are.
  const auto is_plain = [&](const Value& x) {
    return x.shape().is_static() &&
           (!op.size.unknown || !IsDifferentiable(x.dtype()) || ElementCount(x.dims()) > 0);
  };
  if (!std::ranges::all_of(node.inputs(), is_plain) ||
      !std::ranges::all_of(node.outputs(), is_plain))
    return LoopOverRows(op);

  if (node.op() == "Shape" || node.op() == "ShapeN" || node.op() == "Size" || node.op() == "Rank") {
    Values like_rows;
    for (const Value& input : node.inputs())
      like_rows.push_back(Zeros(input.dtype(), input.dims()));
    return Marked(ApplyMulti(node.op(), like_rows, node.attrs()), false);
  }
  std::optional<MappedValues> results;
  if (IsIf(node)) results = BatchBranches(op);
  if (IsWhile(node)) results = BatchLoop(op);
  if (const BatchingRule& rule = BatchingRuleOf(*node.def()); rule.apply) {
    if (const std::optional<Values> outputs = rule.apply(op)) results = Marked(*outputs, true);
  }
  return results ? *std::move(results) : LoopOverRows(op);
}

}  // namespace

MappedValues Batch(const Graph& graph, const MappedValues& arguments, const BatchSize& size) {
  return Transform(graph, arguments, [&](const Node& node, const MappedValues& inputs) {
    MappedValues outputs;
    Builder::Current().Guard([&] { outputs = BatchNode({node, inputs, size, Batch}); },
                             &node.spec());
    return IfSound(std::move(outputs));
  });
}

}  // namespace tracefuse::internal
