// All of this is written before shapes are known, so it needs no rank.
#include "graph/ops/tables.h"

#include "graph/ir/walk.h"
#include "graph/ops/formulas.h"
#include "graph/primitives/evaluator.h"

namespace tracefuse {
namespace {

using enum DType;

Value Encoded(const Value& x) {
  return IsFloat(x.dtype()) ? Call("Bitcast", {Cast(x, kFloat64)}, {{"type", kInt64}})
                            : Cast(x, kInt64);
}

Value Decoded(const Value& bits, DType dtype) {
  return Cast(IsFloat(dtype) ? Call("Bitcast", {bits}, {{"type", kFloat64}}) : bits, dtype);
}

// `x`, with an axis of size 1 for each of a value's own.
Value BeforeValueAxes(const Value& x, const Value& rows) {
  return Reshape(
      x, Concat({Call("Shape", {x}), OnesLike(Index(Call("Shape", {rows}), {Span(1, {})}))}, 0));
}

Value Flat(const Value& keys) { return Cast(Reshape(keys, {-1}), kInt64); }

Value Filled(const Value& keys, const Value& values) {
  const Value count = Call("Size", {keys});
  AssertThat(Equal(count, Index(Call("Shape", {values}), {0})),
             "a table needs a value for each key");
  const Value flat = Flat(keys);
  const Value order = AscendingOrder(flat);
  const Value bits = Gather(Encoded(values), order);
  const Value rows = Stack(
      {BroadcastTo(BeforeValueAxes(Gather(flat, order), bits), Call("Shape", {bits})), bits}, 1);
  const Value row_shape = Concat({Input({1}).As(), Index(Call("Shape", {rows}), {Span(1, {})})}, 0);
  return Concat({Call("Fill", {row_shape, Input(INT64_MIN).As(kInt64)}), rows}, 0);
}

Value KeysOf(const Value& table) {
  const Value count = Index(Call("Shape", {table}), {0});
  return Index(Reshape(table, Stack({count, Input(-1).As()})), {kAll, 0});
}

// The entries for which `is_kept` holds, after the first row.
Value Keeping(const Value& table, const Value& is_kept) {
  const Value rows = Concat({Input({1}).As(kBool), is_kept}, 0);
  return Gather(table, Reshape(Call("Where", {rows}), {-1}));
}

// Without the entries that a later one with the same key hides.
Value Distinct(const Value& table) {
  const Value keys = Index(KeysOf(table), {Span(1, {})});
  const Value count = Call("Size", {keys});
  return Keeping(
      table, Equal(CountBelow(keys, keys, /*or_equal=*/true), Call("Range", {1, count + 1, 1})));
}

Values Inserted(Op op) {
  const Value bits = Index(op[0], {Span(1, {}), 1});
  const Value count = Reshape(Call("Size", {op[1]}), {1});
  const Value more =
      Reshape(Encoded(op[2]), Concat({count, Index(Call("Shape", {bits}), {Span(1, {})})}, 0));
  const Value keys = Concat({Index(KeysOf(op[0]), {Span(1, {})}), Flat(op[1])}, 0);
  return {Distinct(Filled(keys, Concat({bits, more}, 0)))};
}

Values Removed(Op op) {
  const Value keys = Index(KeysOf(op[0]), {Span(1, {})});
  const Value gone = Gather(Flat(op[1]), AscendingOrder(Flat(op[1])));
  return {Keeping(op[0], Equal(CountBelow(gone, keys), CountBelow(gone, keys, /*or_equal=*/true)))};
}

}  // namespace

void AdoptTableOp(NodeSpec& spec) {
  const auto holds_strings = [&](const char* keys, const char* values) {
    return spec.attrs.Get<DType>(keys) == kString || spec.attrs.Get<DType>(values) == kString;
  };
  if (spec.op.find("Table") == std::string::npos) return;
  if (spec.def != nullptr && (holds_strings("Tin", "Tout") || holds_strings("Tkey", "Tval") ||
                              holds_strings("Tkeys", "Tvalues"))) {
    spec.op += " of strings";
    spec.def = nullptr;
  }
  const bool creates = spec.op == "HashTableV2" || spec.op == "MutableHashTableV2" ||
                       spec.op == "MutableHashTableOfTensorsV2";
  if (!creates || !IsInteger(spec.attrs.Get<DType>("key_dtype")) ||
      holds_strings("key_dtype", "value_dtype") || spec.attrs.Find(kFaultAttr))
    return;
  const std::string& shared = spec.attrs.String("shared_name");
  spec.op = "VarHandleOp";
  spec.def = FindOp(spec.op);
  spec.attrs = AttrMap{{"dtype", kInt64},
                       {"shape", Shape()},
                       {"container", spec.attrs.String("container") + "/tables"},
                       {"shared_name", shared.empty() ? spec.name : shared}};
}

bool FillsTable(const Node& node) {
  return node.op().starts_with("InitializeTable") || node.op().starts_with("LookupTableImport");
}

bool ReadsTable(const Node& node) {
  return node.op() == "LookupTableFindV2" || node.op() == "LookupTableSizeV2" ||
         node.op() == "LookupTableExportV2";
}

// Of equal keys the last counts.
Values ReadTable(const Node& node, const Values& inputs) {
  if (node.op() == "LookupTableExportV2") {
    const Value table = Distinct(inputs[0]);
    return {Cast(Index(KeysOf(table), {Span(1, {})}), node.output(0).dtype()),
            Decoded(Index(table, {Span(1, {}), 1}), node.output(1).dtype())};
  }
  const Value keys = KeysOf(inputs[0]);
  if (node.op() == "LookupTableSizeV2") {
    const Value entries = Index(keys, {Span(1, {})});
    const Value repeats = Equal(Index(entries, {Span(1, {})}), Index(entries, {Span(0, -1)}));
    return {Call("Size", {entries}, {{"out_type", kInt64}}) - Sum(Cast(repeats, kInt64))};
  }
  const Value wanted = Cast(inputs[1], kInt64);
  const Value rows = CountBelow(keys, wanted, /*or_equal=*/true) - 1;
  const Value values = Decoded(Index(inputs[0], {kAll, 1}), inputs[2].dtype());
  const Value is_found = (rows > 0) & Equal(Gather(keys, rows), wanted);
  return {Select(BeforeValueAxes(is_found, values), Gather(values, rows), inputs[2])};
}

absl::StatusOr<Tensor> TableOf(const Tensor& keys, const Tensor& values) {
  Builder builder(Builder::Mode::kLower);
  Value table;
  builder.Guard([&] { table = Filled(Constant(keys), Constant(values)); });
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph, builder.Finish({table}));
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Tensor> results, Evaluate(*graph, {}));
  return results[0];
}

void RegisterTableOps(OpLibrary& ops) {
  const auto fill = [](Op op) { return Values{Filled(op[1], op[2])}; };
  ops.Define("InitializeTableV2(table_handle: resource, keys: Tkey, values: Tval)").Update(fill);
  ops.Define("LookupTableImportV2(table_handle: resource, keys: Tin, values: Tout)").Update(fill);
  ops.Define(
         "LookupTableFindV2(table_handle: resource, keys: Tin, default_value: Tout) -> values: "
         "Tout")
      .Shape([](Op) { return Shape(); })
      .Stateful();
  ops.Define("LookupTableInsertV2(table_handle: resource, keys: Tin, values: Tout)")
      .Update(Inserted);
  ops.Define("LookupTableRemoveV2(table_handle: resource, keys: Tin)").Update(Removed);
  ops.Define("LookupTableExportV2(table_handle: resource) -> keys: Tkeys, values: Tvalues")
      .Shape([](Op) { return Types(2); })
      .Stateful();
  ops.Define("LookupTableSizeV2(table_handle: resource) -> size: int64")
      .Shape(ScalarShape)
      .Stateful();
}

}  // namespace tracefuse
