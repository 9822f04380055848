// Sorting, along the last axis once that has been moved there. Every sort is stable.
#include <algorithm>

#include "graph/io/stablehlo/scalar_function.h"

namespace tracefuse::stablehlo {
namespace {

// A value of a comparator that it computes from the first element of each pair.
struct Key {
  Value value;
  bool ascends;
};

Value InOrder(const Value& x, const Value& order) {
  return Gather(x, order, x.rank() - 1, x.rank() - 1);
}

// Whether `node` compares one formula of the first elements with the same of the second ones.
bool ComparesKeys(const ScalarFunction& comparator, const Node& node) {
  Dims firsts;
  Dims seconds;
  for (int64_t i = 0; i < std::ssize(comparator.parameters()); ++i) {
    firsts.push_back(i % 2 == 0 ? i : -1);
    seconds.push_back(i % 2 == 1 ? i - 1 : -2);
  }
  return comparator.Formula(node.input(0), firsts) == comparator.Formula(node.input(1), seconds);
}

// The keys of a comparator of the form `a < b or (a == b and ...)`, or none if it has another.
std::vector<Key> KeysOf(const ScalarFunction& comparator) {
  std::vector<Key> keys;
  const auto add = [&](const Node& node) {
    if ((node.op() != "Less" && node.op() != "Greater") || !ComparesKeys(comparator, node))
      return false;
    keys.push_back({node.input(0), node.op() == "Less"});
    return true;
  };
  const Node* rest = comparator.results()[0].node();
  while (rest->op() == "LogicalOr") {
    const Node& tied = *rest->input(1).node();
    if (!add(*rest->input(0).node()) || tied.op() != "LogicalAnd") return {};
    const Node& equal = *tied.input(0).node();
    if (equal.op() != "Equal" || !ComparesKeys(comparator, equal) ||
        comparator.Formula(equal.input(0)) != comparator.Formula(keys.back().value)) {
      return {};
    }
    rest = tied.input(1).node();
  }
  return add(*rest) ? keys : std::vector<Key>();
}

Values Interleaved(const Values& firsts, const Values& seconds) {
  Values pairs;
  for (size_t i = 0; i < firsts.size(); ++i) pairs.insert(pairs.end(), {firsts[i], seconds[i]});
  return pairs;
}

// A bitonic network whose comparators all point one way, so that it needs no padding: a place whose
// partner is past the end keeps its element.
Value OrderByNetwork(const ScalarFunction& comparator, const Values& tensors) {
  const Integers dims = DimsOf(tensors[0]);
  const Value length = dims.back().value();
  const Value places = Count(dims.back());
  const Value one = Scalar(1, DType::kInt32);
  // The order so far, the length of the runs being merged, and the distance between partners.
  return WhileLoop(
      {Broadcasted(places, dims), one, one}, [&](const Values& now) { return now[1] < length; },
      [&](const Values& now) {
        const Value wanted = places ^ Select(Equal(now[2], now[1]), now[1] * 2 - 1, now[2]);
        const Value partners = Select(wanted < length, wanted, places);
        const Value other = Gather(now[0], partners, now[0].rank() - 1);
        Values mine;
        Values theirs;
        for (const Value& x : tensors) {
          mine.push_back(InOrder(x, now[0]));
          theirs.push_back(InOrder(x, other));
        }
        const Value leads = comparator(Interleaved(mine, theirs))[0];
        const Value trails = comparator(Interleaved(theirs, mine))[0];
        const Value is_first = Select(Equal(leads, trails), now[0] < other, leads);
        const Value is_merged = Equal(now[2], 1);
        const Value run = Select(is_merged, now[1] * 2, now[1]);
        return Values{Select(Equal(is_first, places < partners), now[0], other), run,
                      Select(is_merged, run, now[2] >> 1)};
      })[0];
}

// The places of each row's first `count` elements, in order.
Value Order(const ScalarFunction& comparator, const Values& tensors, const Integer& count) {
  const std::vector<Key> keys = KeysOf(comparator);
  if (keys.empty())
    return Sliced(OrderByNetwork(comparator, tensors), tensors[0].rank() - 1, 0, count);
  Value order;
  for (auto key = keys.rbegin(); key != keys.rend(); ++key) {
    Value x = comparator.Apply({key->value}, Interleaved(tensors, tensors))[0];
    if (key->ascends) x = IsFloat(x.dtype()) ? -x : ~x;
    const Value wanted = key + 1 == keys.rend() ? count.value() : Extent(x, -1);
    const Value next = CallMulti("TopKV2", {order ? InOrder(x, order) : x, wanted})[1];
    order = order ? InOrder(order, next) : next;
  }
  return order;
}

Values Sorted(const Site& op, const ScalarFunction& comparator, int axis, const Integer& count) {
  const Dims to_last = Joined(OtherAxes({axis}, op[0].rank()), {axis});
  Values tensors;
  for (size_t i = 0; i < op.types.size(); ++i) tensors.push_back(Transposed(op[i], to_last));
  Require(!tensors.empty(), "it has no results");
  const Value order = Order(comparator, tensors, count);
  for (Value& x : tensors) x = Transposed(InOrder(x, order), Inverse(to_last));
  return tensors;
}

Values TopK(const Value& x, const Integer& count) {
  const bool is_bool = x.dtype() == DType::kBool;
  const Values top =
      CallMulti("TopKV2", {is_bool ? Cast(x, DType::kInt32) : TotalOrder(x), count.value()});
  return {Cast(FromTotalOrder(top[0], x.dtype()), x.dtype()), top[1]};
}

}  // namespace

void AddSortingOps(OpTable& table) {
  table.Add("sort_v1", "dimension is_stable", [](const Site& op) {
    const int axis = op.Axis("dimension", op[0].rank());
    return Sorted(op, {op, op.region(0)}, axis, Integer::Dim(op[0], axis));
  });
  table.Add("chlo.top_k @mhlo.topk", "", [](const Site& op) { return TopK(op[0], op.Int("k")); });
  table.Add("@stablehlo.dynamic_top_k", "",
            [](const Site& op) { return TopK(op[0], Integer::Element(op[1])); });
  // The exact answer meets any target for the recall.
  table.Add("@ApproxTopK @stablehlo.dynamic_approx_top_k", "", [](const Site& op) {
    const int axis = op.Axis("reduction_dim", op[0].rank());
    Integer count = op.type(0).shape.dim(axis);
    if (count == kUnknownDim) {
      Require(op.Int("aggregate_to_topk") != 0, "it must aggregate if its result's size varies");
      count = Integer::Element(op[2 * op.types.size()]);
    }
    return Sorted(op, ScalarFunction::CalledBy(op), axis, count);
  });
}

}  // namespace tracefuse::stablehlo
