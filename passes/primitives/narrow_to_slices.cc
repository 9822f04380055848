#include "passes/primitives/narrow_to_slices.h"

#include <algorithm>

#include "graph/base/size.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse {
namespace {

// `count` positions of one axis, `stride` apart.
struct Span {
  int64_t start = 0;
  int64_t stride = 1;
  int64_t count = 1;

  bool operator==(const Span&) const = default;
};
using Part = std::vector<Span>;

Span MakeSpan(int64_t start, int64_t stride, int64_t count) {
  return {start, count > 1 ? stride : 1, count};
}

Part Whole(const Value& x) {
  Part part;
  for (int64_t dim : x.dims()) part.push_back({.count = dim});
  return part;
}

Dims Of(const Part& part, int64_t Span::* field) {
  Dims values;
  for (const Span& span : part) values.push_back(span.*field);
  return values;
}

bool AllZero(const Dims& values) { return std::ranges::count(values, 0) == std::ssize(values); }

bool IsPointwise(const Node& convolution) {
  const DimsView filter = convolution.input(1).dims();
  return ElementCount(filter.first(filter.size() - 2)) == 1 &&
         AllZero(convolution.attrs().Ints("low")) && AllZero(convolution.attrs().Ints("high"));
}

// What the node needs of each operand to compute `part` of its result, if it can do that at all.
std::optional<std::vector<Part>> Needs(const Node& node, const Part& part) {
  std::vector<Part> needs;
  for (const Value& input : node.inputs()) needs.push_back(Whole(input));
  const AttrMap& attrs = node.attrs();
  const size_t rank = part.size();
  if (IsElementwise(node.primitive())) return std::vector(needs.size(), part);
  switch (node.primitive()) {
    case Primitive::kBroadcast:
      for (size_t axis = 0; axis < rank; ++axis) {
        if (needs[0][axis].count != 1) needs[0][axis] = part[axis];
      }
      return needs;
    case Primitive::kTranspose:
      for (size_t axis = 0; axis < rank; ++axis)
        needs[0][attrs.Ints("permutation")[axis]] = part[axis];
      return needs;
    case Primitive::kSlice:
      for (size_t axis = 0; axis < rank; ++axis) {
        const int64_t stride = attrs.Ints("strides")[axis];
        needs[0][axis] = MakeSpan(attrs.Ints("starts")[axis] + stride * Dim(part[axis].start),
                                  stride * part[axis].stride, part[axis].count);
      }
      return needs;
    case Primitive::kReshape: {
      // Each axis that is cut must be one of the operand's, with as many elements after it.
      const DimsView from = node.input(0).dims();
      const DimsView to = node.output().dims();
      for (size_t axis = 0; axis < rank; ++axis) {
        if (part[axis] == Span{.count = to[axis]}) continue;
        size_t same = 0;
        while (same < from.size() && (from[same] != to[axis] || ElementCount(from.subspan(same)) !=
                                                                    ElementCount(to.subspan(axis))))
          ++same;
        if (same == from.size()) return std::nullopt;
        needs[0][same] = part[axis];
      }
      return needs;
    }
    case Primitive::kReduce:
      for (size_t axis = 0, kept = 0; axis < needs[0].size(); ++axis) {
        if (std::ranges::count(attrs.Ints("axes"), axis) == 0) needs[0][axis] = part[kept++];
      }
      return needs;
    case Primitive::kDot:
      std::copy_n(part.begin(), rank - 1, needs[0].begin());
      std::copy_n(part.begin(), rank - 2, needs[1].begin());
      needs[1].back() = part.back();
      return needs;
    case Primitive::kConvolution:
      if (part.back() != Whole(node.output()).back() || Varies(node.input(0).dims()))
        return std::nullopt;
      needs[0][0] = part[0];
      for (size_t axis = 1; axis + 1 < rank; ++axis) {
        const auto [start, step, count] = part[axis];
        const int64_t stride = attrs.Ints("strides")[axis - 1];
        if (IsPointwise(node)) {
          needs[0][axis] = MakeSpan(start * stride, step * stride, count);
        } else if (start != 0 || step < 1 ||
                   count != (node.output().dims()[axis] + step - 1) / step) {
          return std::nullopt;  // Only a longer stride gives that without other padding.
        }
      }
      return needs;
    default:
      return std::nullopt;
  }
}

// The node's `part`, from the parts of its operands that it needs.
Value Compute(Rewriter& rewriter, const Node& node, const Part& part, const Values& operands) {
  const Dims dims = Of(part, &Span::count);
  switch (node.primitive()) {
    case Primitive::kSlice:
      return operands[0];
    case Primitive::kBroadcast:
      return prim::Broadcast(operands[0], dims);
    case Primitive::kReshape:
      return prim::Reshape(operands[0], dims);
    default:
      NodeSpec spec = WithInputs(node, operands);
      spec.types[0].shape = dims;
      if (node.primitive() == Primitive::kConvolution) {
        Dims strides = node.attrs().Ints("strides");
        for (size_t i = 0; i < strides.size(); ++i)
          strides[i] = IsPointwise(node) ? 1 : strides[i] * part[i + 1].stride;
        spec.attrs.Set("strides", strides);
      }
      return rewriter.Append(std::move(spec))[0];
  }
}

// For a node that is narrowed, or that reads less than all of an operand.
struct Narrowing {
  Part part;
  std::vector<Part> needs;
};

// Walks back from the results, so that a node's readers have all been heard.
std::vector<std::optional<Narrowing>> Decide(const Graph& graph) {
  std::vector<std::optional<Narrowing>> decided(graph.nodes().size());
  std::vector<bool> is_result(graph.nodes().size());
  for (const Value& result : graph.results) is_result[result.node()->id()] = true;
  for (auto place = graph.nodes().rbegin(); place != graph.nodes().rend(); ++place) {
    const Node& node = **place;
    if (node.output_count() != 1 || ElementCount(node.output().dims()) == 0) continue;
    const Part* wanted = nullptr;
    bool agree = !is_result[node.id()];
    for (const auto& [user, operand] : node.uses()) {
      const std::optional<Narrowing>& reader = decided[user->id()];
      agree = agree && reader && (wanted == nullptr || *wanted == reader->needs[operand]);
      if (agree) wanted = &reader->needs[operand];
    }
    const bool is_less = agree && wanted != nullptr &&
                         ElementCount(Bounds(Of(*wanted, &Span::count))) <
                             ElementCount(Bounds(node.output().dims()));
    if (auto needs = is_less ? Needs(node, *wanted) : std::nullopt) {
      decided[node.id()] = {*wanted, *std::move(needs)};
    } else if (node.primitive() == Primitive::kSlice ||
               (node.primitive() == Primitive::kConvolution && IsPointwise(node) &&
                !Varies(node.input(0).dims()))) {
      decided[node.id()] = {Whole(node.output()), *Needs(node, Whole(node.output()))};
    }
  }
  return decided;
}

}  // namespace

GraphOr NarrowToSlices(const GraphPtr& graph) {
  // A slice must not move up past the node that sets its size.
  if (Contains(*graph, [](const Node& node) { return node.primitive() == Primitive::kSetSize; }))
    return graph;
  const std::vector<std::optional<Narrowing>> decided = Decide(*graph);
  const auto is_narrowed = [&](const Node& node) {
    return decided[node.id()] && decided[node.id()]->part != Whole(node.output());
  };
  if (std::ranges::none_of(graph->nodes(), [&](const Node* node) { return is_narrowed(*node); }))
    return graph;
  Rewriter rewriter;
  const auto visit = [&](const Node& node, Values operands) -> Values {
    const std::optional<Narrowing>& narrowing = decided[node.id()];
    if (!narrowing) return rewriter.Copy(node, operands);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (is_narrowed(*node.inputs()[i].node())) continue;
      const Part& need = narrowing->needs[i];
      operands[i] = prim::Slice(operands[i], Of(need, &Span::start), Of(need, &Span::stride),
                                Of(need, &Span::count));
    }
    return {Compute(rewriter, node, narrowing->part, operands)};
  };
  return rewriter.Finish(rewriter.Walk(*graph, rewriter.CopyParameters(*graph), visit));
}

}  // namespace tracefuse
