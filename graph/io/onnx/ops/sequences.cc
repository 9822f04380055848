// ONNX's sequences, which are tensor lists, and its optionals, which are a value or none.
//
// Most sequences are only a way to pass a few tensors from one node to the next. Those are read
// back while importing, and their lists are never made.
#include <algorithm>

#include "graph/io/foreign/control_flow.h"
#include "graph/io/onnx/table.h"
#include "graph/ir/list_type.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

// A tensor that is split into more parts than this is split in a loop.
constexpr int64_t kMaxSpeltOutItems = 256;

DType ItemType(const Value& list) {
  Require(IsList(list.type()), "an input must be a sequence, but is ", list.type());
  return ListType::Of(list.type()).dtype;
}

Value ListOf(DType dtype, const Values& items) {
  Value list = EmptyList(dtype);
  for (const Value& item : items) list = Appended(list, item);
  return list;
}

// The inverse of ListOf().
std::optional<Values> KnownItems(Value list) {
  ItemType(list);
  Values items;
  for (; list.node()->op() == "TensorListPushBack"; list = list.node()->input(0))
    items.push_back(list.node()->input(1));
  if (list.node()->op() != "EmptyTensorList") return std::nullopt;
  std::ranges::reverse(items);
  return items;
}

Value ItemAt(const Value& list, const Value& position) {
  const std::optional<Values> items = KnownItems(list);
  const std::optional<int64_t> known = KnownInt(position);
  if (!items || !known) return ListItem(list, position);
  Require(*known >= 0 && *known < items->size(), "position ", *known,
          " is out of range for a sequence of ", items->size());
  return (*items)[*known];
}

// Lists with what `make` gives for each position up to `count`.
Values Tabulated(const Value& count, absl::FunctionRef<Values(const Value&)> make) {
  const int64_t known = KnownInt(count).value_or(0);
  if (known <= 0 || known > kMaxSpeltOutItems)
    return Repeat(count, {}, {},
                  [&](const Value& i, const Values&) { return Trip{.rows = make(i)}; });
  Values lists;
  for (int64_t i = 0; i < known; ++i) {
    const Values items = make(AsSize(i));
    for (size_t k = 0; k < items.size(); ++k) {
      if (k == lists.size()) lists.push_back(EmptyList(items[k].dtype()));
      lists[k] = Appended(lists[k], items[k]);
    }
  }
  return lists;
}

// A position that may count from the end, and may be up to `spare` past the last item.
Value PositionIn(const Value& list, const Value& given, int spare) {
  const Value position = Wrapped(AsSize(given), ListLength(list));
  const Value fits = (position >= 0) & (position < ListLength(list) + spare);
  if (KnownInt(fits) != 1) AssertThat(fits, "the position is out of range");
  return position;
}

Value Insert(Operator& op) {
  const Value list = op[0];
  if (!op[2]) return Appended(list, op[1]);
  const Value position = PositionIn(list, op[2], 1);
  return Tabulated(ListLength(list) + 1, [&](const Value& i) {
    return Branch(
        Equal(i, position), [&] { return Values{op[1]}; },
        [&] { return Values{ItemAt(list, i - Cast(i > position, kInt64))}; });
  })[0];
}

Value Erase(Operator& op) {
  const Value position = PositionIn(op[0], op[1] ? op[1] : AsSize(-1), 0);
  const Value count = ListLength(op[0]) - 1;
  if (KnownInt(count) == 0) return EmptyList(ItemType(op[0]));
  return Tabulated(count, [&](const Value& i) {
    return Values{ItemAt(op[0], i + Cast(i >= position, kInt64))};
  })[0];
}

Value SplitToSequence(Operator& op) {
  const int64_t axis = op.Int("axis", 0);
  const Value length = Dim(op[0], axis);
  if (!op[1] && !op.Flag("keepdims", true))
    return Tabulated(length, [&](const Value& i) { return Values{Gather(op[0], i, axis)}; })[0];
  if (op[1] && RankOf(op[1]) == 1) {
    const Value sizes = Cast(op[1], kInt64);
    if (sizes.dim(0) > 0 && sizes.dim(0) <= kMaxSpeltOutItems)
      return ListOf(op[0].dtype(),
                    CallMulti("SplitV", {op[0], sizes, axis}, {{"num_split", sizes.dim(0)}}));
    const Value ends = Cumsum(sizes, 0);
    return Tabulated(Dim(sizes, 0), [&](const Value& i) {
      return Values{Sliced(op[0], axis, Gather(ends - sizes, i), Gather(ends, i))};
    })[0];
  }
  const Value size = op[1] ? AsSize(op[1]) : AsSize(1);
  return Tabulated(CeilDiv(length, size), [&](const Value& i) {
    return Values{Sliced(op[0], axis, i * size, (i + 1) * size)};
  })[0];
}

Value ConcatFromSequence(Operator& op) {
  const int64_t axis = op.Int("axis");
  const bool stacks = op.Flag("new_axis");
  if (const std::optional<Values> items = KnownItems(op[0]))
    return stacks ? Stack(*items, axis) : Concat(*items, axis);
  if (stacks) return Moved(Stacked(op[0]), 0, axis);
  const Shape item = ListType::Of(op[0].type()).element_shape();
  if (item.has_rank() && item.dim(Axis(axis, item.rank())) != kUnknownDim) {
    const int own = Axis(axis, item.rank());
    const Value all = Moved(Stacked(op[0]), 0, own);
    return Reshaped(all, Chained(DimsOf(all, 0, own), {Dim(all, own) * Dim(all, own + 1)},
                                 DimsOf(all, own + 2)));
  }
  const auto axis_first = [&](const Value& i) {
    return Values{Moved(ListItem(op[0], i), axis, 0)};
  };
  const Value list = axis == 0 ? op[0] : Tabulated(ListLength(op[0]), axis_first)[0];
  return Moved(
      Call("TensorListConcatV2", {list, -1, Vector({})}, {{"element_dtype", ItemType(list)}}), 0,
      axis);
}

Values SequenceMap(Operator& op) {
  ItemType(op[0]);
  return Tabulated(ListLength(op[0]), [&](const Value& i) {
    Values arguments;
    for (const Value& input : op.inputs)
      arguments.push_back(IsList(input.type()) ? ItemAt(input, i) : input);
    return op.Run("body", arguments);
  });
}

}  // namespace

void AddSequenceOps(OpTable& ops) {
  ops.Add("SequenceEmpty() dtype",
          [](Operator& op) { return EmptyList(op.Type("dtype", kFloat32)); });
  ops.Add("SequenceConstruct(inputs*)",
          [](Operator& op) { return ListOf(op[0].dtype(), op.inputs); });
  ops.Add("SequenceLength(input_sequence)", [](Operator& op) { return ListLength(op[0]); });
  ops.Add("SequenceAt(input_sequence position)",
          [](Operator& op) { return ItemAt(op[0], Wrapped(AsSize(op[1]), ListLength(op[0]))); });
  ops.Add("SequenceInsert(input_sequence tensor position?)", Insert);
  ops.Add("SequenceErase(input_sequence position?)", Erase);
  ops.Add("SequenceMap(input_sequence additional_inputs?*) body", SequenceMap);
  ops.Add("SplitToSequence(input split?) axis keepdims", SplitToSequence);
  ops.Add("ConcatFromSequence(input_sequence) axis new_axis", ConcatFromSequence);

  ops.Add("Optional(input?) type", [](Operator& op) { return op[0]; });
  ops.Add("OptionalGetElement(input)", [](Operator& op) { return op[0]; });
  ops.Add("OptionalHasElement(input?)", [](Operator& op) { return Scalar(op[0] ? 1 : 0, kBool); });
}

}  // namespace tracefuse::onnx
