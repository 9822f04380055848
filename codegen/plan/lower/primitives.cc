// What the primitives other than contractions and control flow become in a stage.
#include <algorithm>

#include "codegen/plan/cost_model.h"
#include "codegen/plan/lower/fusion.h"
#include "codegen/plan/lower/gpu.h"
#include "graph/ops/shape_rules.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse::plan {
namespace {

using Kind = Expr::Kind;

// The extents that a reducing node combines for each result.
Dims TermDims(const Node& node) {
  if (node.primitive() == Primitive::kReduceWindow) return node.attrs().Ints("window");
  Dims dims;
  for (int64_t axis : node.attrs().Ints("axes")) dims.push_back(node.input(0).dim(axis));
  return dims;
}

// Bools are combined as integers as wide as what they were compared in, since a vector of them has
// no one form in registers.
DType TotalDType(const Node& node) {
  Value x = node.input(0);
  if (x.dtype() != DType::kBool || !ExpandsToLoop(node)) return ComputeDType(x.dtype());
  while (x.dtype() == DType::kBool && IsElementwise(x.node()->primitive())) x = x.node()->input(0);
  return SizeOf(x.dtype()) == 1 ? DType::kUInt8 : DType::kUInt32;
}

// Whether the node is a product that the sum which alone reads it may take unrounded.
bool IsProductInSum(const Node& node, const Options& options) {
  if (node.primitive() != Primitive::kMul || node.uses().size() != 1) return false;
  const Primitive user = node.uses()[0].user->primitive();
  return user == Primitive::kReduce ||
         (options.jit.fma && (user == Primitive::kAdd || user == Primitive::kSub));
}

// The dtype of the totals of a scan or scatter, one of which may take `terms` in a row.
DType OrderedSumDType(const Node& node, int64_t terms) {
  const DType dtype = node.output().dtype();
  const Combiner combiner = prim::CombinerOf(node);
  if (!IsFloat(dtype) || combiner == Combiner::kReplace || terms <= 1) return dtype;
  const bool adds = combiner == Combiner::kAdd || combiner == Combiner::kLogAddExp;
  return adds && terms > kLongestOrderedRun ? DType::kFloat64 : ComputeDType(dtype);
}

void AddConversion(Fusion& fusion, BufferId from, BufferId to) {
  const Buffer source = fusion.program().buffers[from];
  const DType dtype = fusion.program().buffers[to].dtype;
  fusion.AddMap("convert", to, {source.size}, [&](const Site& site) {
    return site.stage->Convert(site.stage->Load(source.dtype, from, site.point[0]), dtype);
  });
}

// The node's operand at `point`, or `outside` where that is out of range.
ExprId ReadPadded(Fusion& fusion, const Node& node, const Site& site, DType dtype, ExprId outside) {
  Stage& stage = *site.stage;
  const Value x = node.input(0);
  const Dims result = fusion.SizesOf(node.output());
  if (ElementCount(x.dims()) == 0) return outside;
  Site inside = site;
  const Dims sizes = fusion.SizesOf(x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    // Along an axis that is not padded, what lies outside the size is not needed.
    const bool is_kept =
        sizes[axis] == result[axis] && site.point[axis].IsWithin(x.dim(axis)) &&
        node.attrs().Ints("low")[axis] == 0 &&
        (node.primitive() == Primitive::kPad || node.attrs().Ints("window")[axis] == 1);
    if (!is_kept) inside.guard = fusion.Within(stage, site.point[axis], sizes[axis], inside.guard);
  }
  const ExprId value = stage.Convert(fusion.Read(x, inside), dtype);
  return inside.guard == site.guard ? value : stage.Select(inside.guard, value, outside);
}

ExprId ExpandPad(Fusion& fusion, const Node& node, const Site& site) {
  const Value x = node.input(0);
  Site shifted = site;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shifted.point[axis] =
        site.point[axis] - fusion.Offset(*site.stage, node.attrs().Ints("low")[axis]);
  }
  shifted.count *= std::min(1.0 * ElementCount(x.dims()) / ElementCount(node.output().dims()), 1.0);
  return ReadPadded(fusion, node, shifted, x.dtype(), fusion.Read(node.input(1), site.At({})));
}

ExprId ExpandGather(Fusion& fusion, const Node& node, const Site& site) {
  const Value x = node.input(0);
  const int axis = static_cast<int>(node.attrs().Int("axis"));
  const auto first = site.point.begin() + axis;
  const auto last = first + node.input(1).rank();
  const ExprId index = fusion.Read(node.input(1), site.At({first, last}));
  Point point(site.point.begin(), first);
  point.push_back(site.stage->Clamped(index, x.dim(axis)));
  point.insert(point.end(), last, site.point.end());
  return fusion.Read(x, site.At(std::move(point)));
}

// One term of a reduction, in the dtype that it accumulates in.
ExprId ReadTerm(Fusion& fusion, const Node& node, Site site, const Point& term) {
  Stage& stage = *site.stage;
  const Value x = node.input(0);
  const AttrMap& attrs = node.attrs();
  const DType dtype = TotalDType(node);
  if (node.primitive() == Primitive::kReduce) {
    ExprId counts = kNone;
    for (size_t i = 0; i < term.size(); ++i) {
      const int64_t axis = attrs.Ints("axes")[i];
      const int64_t size = fusion.SizesOf(x)[axis];
      site.point.insert(site.point.begin() + axis, term[i]);
      counts = fusion.Below(stage, term[i], size, counts);
      if (!term[i].is_constant()) fusion.Limit(stage, {term[i]}, {size});
    }
    const ExprId value = stage.Convert(fusion.Read(x, std::move(site)), dtype);
    return counts == kNone
               ? value
               : stage.Select(counts, value, stage.Identity(dtype, prim::CombinerOf(node)));
  }
  for (size_t axis = 0; axis < term.size(); ++axis) {
    site.point[axis] = site.point[axis] * attrs.Ints("strides")[axis] +
                       term[axis] * attrs.Ints("dilations")[axis] -
                       fusion.Offset(stage, attrs.Ints("low")[axis]);
  }
  return ReadPadded(fusion, node, site, dtype, stage.Identity(dtype, prim::CombinerOf(node)));
}

ExprId ExpandReduction(Fusion& fusion, const Node& node, Site site) {
  Stage& stage = *site.stage;
  const Combiner combiner = prim::CombinerOf(node);
  const DType dtype = node.output().dtype();
  const Dims dims = TermDims(node);
  const int64_t terms = ElementCount(dims);
  if (terms == 0) return stage.Identity(dtype, combiner);
  if (!ExpandsToLoop(node)) {
    ExprId total = ReadTerm(fusion, node, site, Delinearize(0, dims));
    for (int64_t i = 1; i < terms; ++i) {
      total = stage.Combine(combiner, total, ReadTerm(fusion, node, site, Delinearize(i, dims)));
    }
    return stage.Convert(total, dtype);
  }
  if (stage.label == "map") stage.label = "reduce";
  site.count *= static_cast<double>(terms);
  site.in_reduction = true;
  const std::vector<VarId> vars = stage.AddVars(dims);
  const ExprId term = ReadTerm(fusion, node, site, stage.At(vars));
  return stage.Convert(stage.Add({.kind = Kind::kReduce,
                                  .dtype = TotalDType(node),
                                  .operands = {term},
                                  .combiner = combiner,
                                  .vars = vars}),
                       dtype);
}

// Parts that take turns element by element, as a point's coordinates do, are written together.
void LowerInterleaving(Fusion& fusion, const Node& node, BufferId result) {
  const int64_t axis = node.attrs().Int("axis");
  fusion.AddMap("concat", result, fusion.SizesOf(node.output()), [&](const Site& site) {
    Site own = site;
    own.point[axis] = 0;
    own.count /= static_cast<double>(node.inputs().size());
    ExprId value = fusion.Read(node.input(0), own);
    for (int i = 1; i < node.inputs().size(); ++i) {
      const ExprId part = fusion.Read(node.input(i), own);
      value = site.stage->Select(site.stage->Within(site.point[axis] - i, 1), part, value);
    }
    return value;
  });
}

bool Interleaves(Fusion& fusion, const Node& concat) {
  const auto axis = static_cast<int>(concat.attrs().Int("axis"));
  const auto is_single = [&](const Value& part) {
    return std::ranges::all_of(Part(fusion.SizesOf(part), axis), [](int64_t n) { return n == 1; });
  };
  return !fusion.options().target.IsGpu() && concat.inputs().size() <= kMostShuffledStride &&
         ElementCount(concat.input(0).dims()) >= kLeastVectorisedPoints &&
         std::ranges::all_of(concat.inputs(), is_single);
}

// Each part is written straight into its place, so a contraction's epilogue can do it.
void LowerConcat(Fusion& fusion, const Node& node, BufferId result) {
  const int64_t axis = node.attrs().Int("axis");
  int64_t offset = 0;
  for (Value part : node.inputs()) {
    if (ElementCount(part.dims()) == 0) continue;
    Stage& stage = fusion.AddMap("concat", result, fusion.SizesOf(part),
                                 [&](const Site& site) { return fusion.Read(part, site); });
    Point point = stage.At(stage.loops);
    point[axis] = point[axis] + fusion.Offset(stage, offset);
    stage.stores[0].address = Linearize(point, node.output().dims());
    offset = Dim(offset) + fusion.SizesOf(part)[axis];
  }
}

// One element of a scatter's updates, in a stage that visits their rows in order.
struct Update {
  Stage& stage;
  Site site;
  Index row;        // Of the table.
  ExprId in_range;  // Whether that row exists.
};

Update VisitUpdates(Fusion& fusion, const Node& scatter, const char* label, int64_t width) {
  const Dims dims = {scatter.input(2).dim(0), width};
  const int64_t rows = scatter.output().dim(0);
  Stage& stage = fusion.AddStage(label);
  stage.inner_loops = stage.AddVars(dims);
  stage.vars[stage.inner_loops[0]].ordered = true;
  stage.updates_table = true;
  const Site site{&stage, stage.At(stage.inner_loops), kNone, 1.0 * ElementCount(dims)};
  const ExprId index =
      stage.Convert(fusion.Read(scatter.input(1), site.At({site.point[0]})), DType::kInt64);
  // A negative index is a very large one when it is read as unsigned.
  const ExprId in_range =
      stage.Op(Primitive::kLess, DType::kBool,
               {stage.Convert(index, DType::kUInt64), stage.Literal(DType::kUInt64, 1.0 * rows)});
  const int64_t count = fusion.SizesOf(scatter.input(2))[0];
  fusion.Limit(stage, {site.point[0]}, {count});
  return {stage, site, stage.Clamped(index, rows),
          fusion.Below(stage, site.point[0], count, in_range)};
}

// Combines each update into the row of `totals` that `row_of` gives.
void AddScatter(Fusion& fusion, const Node& node, BufferId totals,
                absl::FunctionRef<Index(const Update&)> row_of) {
  const Value updates = node.input(2);
  if (updates.dim(0) == 0) return;
  const DType dtype = fusion.program().buffers[totals].dtype;
  const Update u = VisitUpdates(fusion, node, "scatter", updates.dim(1));
  const Index address = row_of(u) * updates.dim(1) + u.site.point[1];
  const ExprId before = u.stage.Load(dtype, totals, address);
  const ExprId update = u.stage.Convert(fusion.Read(updates, u.site), dtype);
  u.stage.stores.push_back(
      {totals, address, u.stage.Combine(prim::CombinerOf(node), before, update), u.in_range});
}

// Widens only the rows that are updated, so that time and memory follow the updates and not the
// table. The updates of one row share the slot of the last among them.
void ScatterThroughSlots(Fusion& fusion, const Node& node, BufferId table, DType wide) {
  const int64_t count = node.input(2).dim(0);
  const int64_t width = node.output().dim(1);
  const DType narrow = node.output().dtype();
  const BufferId slots = fusion.AddTemporary(DType::kInt64, node.output().dim(0));
  const BufferId totals = fusion.AddTemporary(wide, count * width);
  const auto slot_of = [&](const Update& u) {
    return u.stage.Clamped(u.stage.Load(DType::kInt64, slots, u.row), count);
  };

  const Update claim = VisitUpdates(fusion, node, "slots", 1);
  const ExprId number =
      claim.stage.Add({.kind = Kind::kIndex, .dtype = DType::kInt64, .index = claim.site.point[0]});
  claim.stage.stores.push_back({slots, claim.row, number, claim.in_range});

  const Update in = VisitUpdates(fusion, node, "convert", width);
  const ExprId before = in.stage.Load(narrow, table, in.row * width + in.site.point[1]);
  in.stage.stores.push_back(
      {totals, Linearize(in.site.point, {count, width}), in.stage.Convert(before, wide)});

  AddScatter(fusion, node, totals, slot_of);

  const Update out = VisitUpdates(fusion, node, "convert", width);
  const ExprId after = out.stage.Load(wide, totals, slot_of(out) * width + out.site.point[1]);
  out.stage.stores.push_back(
      {table, out.row * width + out.site.point[1], out.stage.Convert(after, narrow), out.in_range});
}

void LowerScatter(Fusion& fusion, const Node& node, BufferId result) {
  const Value table = node.input(0);
  const int64_t count = node.input(2).dim(0);
  const DType dtype = OrderedSumDType(node, count);
  // Narrow rows are scattered by scalar code, in which it would be slow to compute them.
  const bool is_scalar = table.dim(1) < kMostShuffledStride && count >= kLeastVectorisedPoints;
  if (is_scalar ||
      ElementCount(node.input(2).dims()) * kLeastTablePerUpdate <= ElementCount(table.dims())) {
    for (const int i : {1, 2})
      fusion.Stored(fusion.Unview(node.input(i), Point(node.input(i).rank())).first);
  }
  if (fusion.options().target.IsGpu() && LowerSortedScatter(fusion, node, dtype, result)) return;
  const auto own_row = [](const Update& u) { return u.row; };
  if (dtype == table.dtype()) {
    fusion.AddCopy(fusion.Stored(table), result);
    AddScatter(fusion, node, result, own_row);
  } else if (count < table.dim(0)) {
    fusion.AddCopy(fusion.Stored(table), result);
    ScatterThroughSlots(fusion, node, result, dtype);
  } else {
    const BufferId totals = fusion.AddTemporary(dtype, ElementCount(table.dims()));
    AddConversion(fusion, fusion.Stored(table), totals);
    AddScatter(fusion, node, totals, own_row);
    AddConversion(fusion, totals, result);
  }
}

// Along the last axis the total stays in a register. A float32 sum takes a vector at a time, and
// adds in float64, so that it is as accurate as one term at a time.
void LowerRowScan(Fusion& fusion, const Node& node, const Dims& folded, BufferId result) {
  const Value x = node.input(0);
  const Combiner combiner = prim::CombinerOf(node);
  const DType dtype = IsFloat(x.dtype()) && combiner == Combiner::kAdd
                          ? DType::kFloat64
                          : OrderedSumDType(node, folded[1]);
  Stage& scan = fusion.AddMap("scan", result, folded, [&](const Site& site) {
    Stage& stage = *site.stage;
    const Point point = ReshapePoint(site.point, folded, x.dims());
    fusion.Limit(stage, point, fusion.SizesOf(x));
    const ExprId term = stage.Convert(fusion.Read(x, site.At(point)), dtype);
    return stage.Convert(
        stage.Add(
            {.kind = Kind::kRunning, .dtype = dtype, .operands = {term}, .combiner = combiner}),
        x.dtype());
  });
  scan.inner_loops = {scan.loops[1]};
  scan.loops.resize(1);
  scan.vars[scan.inner_loops[0]].ordered = true;
}

void LowerScan(Fusion& fusion, const Node& node, BufferId result) {
  const Value x = node.input(0);
  const DimsView dims = x.dims();
  const int64_t axis = node.attrs().Int("axis");
  const Dims folded = {ElementCount(dims.first(axis)), dims[axis],
                       ElementCount(dims.subspan(axis + 1))};
  const DType dtype = OrderedSumDType(node, dims[axis]);
  if (folded[1] > 1 && fusion.options().target.IsGpu())
    return LowerGpuScan(fusion, node, folded, dtype, result);
  if (folded[1] > 1 && folded[2] == 1)
    return LowerRowScan(fusion, node, {folded[0], folded[1]}, result);
  const BufferId totals =
      dtype == x.dtype() ? result : fusion.AddTemporary(dtype, ElementCount(dims));

  Stage& scan = fusion.AddMap("scan", totals, folded, [&](const Site& site) {
    Stage& stage = *site.stage;
    const Point point = ReshapePoint(site.point, folded, dims);
    fusion.Limit(stage, point, fusion.SizesOf(x));
    const ExprId term = stage.Convert(fusion.Read(x, site.At(point)), dtype);
    const ExprId has_previous = stage.Within(site.point[1] - 1, folded[1]);
    const ExprId previous =
        stage.Load(dtype, totals, Linearize(site.point, folded) - folded[2], has_previous);
    return stage.Select(has_previous, stage.Combine(prim::CombinerOf(node), previous, term), term);
  });
  scan.inner_loops = {scan.loops[1], scan.loops[2]};
  scan.loops.resize(1);
  scan.vars[scan.inner_loops[0]].ordered = true;
  if (totals != result) AddConversion(fusion, totals, result);
}

ExprId ExpandSizes(Fusion& fusion, const Node& node, const Site& site) {
  Stage& stage = *site.stage;
  const Dims& sizes = node.attrs().Ints("sizes");
  const DType dtype = node.output().dtype();
  const Index position = Linearize(site.point, node.output().dims());
  ExprId value = kNone;
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    if (value != kNone &&
        (i > position.range().max || (position.is_constant() && i != position.constant())))
      continue;
    const ExprId own = fusion.Size(stage, sizes[i], dtype);
    value = value == kNone ? own : stage.Select(stage.Within(position - i, 1), own, value);
  }
  const int64_t denominator = node.attrs().Int("denominator");
  return denominator == 1
             ? value
             : stage.Op(Primitive::kDiv, dtype, {value, stage.Literal(dtype, 1.0 * denominator)});
}

void LowerPack(Fusion& fusion, const Node& node, BufferId result) {
  const Dims sizes = fusion.SizesOf(node.input(0));
  Stage& stage = fusion.AddMap("map", result, sizes,
                               [&](const Site& site) { return fusion.Read(node.input(0), site); });
  Store& store = stage.stores[0];
  std::tie(store.address, store.guard) =
      fusion.DenseAddress({&stage, stage.At(stage.loops)}, sizes);
}

}  // namespace

bool ExpandsToLoop(const Node& node) {
  if (node.primitive() == Primitive::kReduce) {
    return ElementCount(TermDims(node)) > kMostUnrolledTerms;
  }
  return node.primitive() == Primitive::kReduceWindow &&
         ElementCount(TermDims(node)) > kMostUnrolledWindow;
}

ExprId Expand(Fusion& fusion, const Node& node, const Site& site) {
  const DType dtype = node.output().dtype();
  switch (node.primitive()) {
    case Primitive::kIota:
      return site.stage->Add(
          {.kind = Kind::kIndex, .dtype = dtype, .index = site.point[node.attrs().Int("axis")]});
    case Primitive::kSizes:
      return ExpandSizes(fusion, node, site);
    case Primitive::kUnpack: {
      const auto [address, guard] = fusion.DenseAddress(site, fusion.SizesOf(node.output()));
      return site.stage->Load(dtype, fusion.Stored(node.input(0)), address, guard);
    }
    case Primitive::kPad:
      return ExpandPad(fusion, node, site);
    case Primitive::kGather:
      return ExpandGather(fusion, node, site);
    case Primitive::kReduce:
    case Primitive::kReduceWindow:
      return ExpandReduction(fusion, node, site);
    default: {
      Expr op{.kind = Kind::kOp, .dtype = dtype, .op = node.primitive()};
      op.contracts =
          IsProductInSum(node, fusion.options()) && IsFloat(dtype) && dtype == ComputeDType(dtype);
      for (Value input : node.inputs()) op.operands.push_back(fusion.Read(input, site));
      return site.stage->Add(std::move(op));
    }
  }
}

void LowerWhole(Fusion& fusion, const Node& node, BufferId result) {
  switch (node.primitive()) {
    case Primitive::kConcat:
      return (Interleaves(fusion, node) ? LowerInterleaving : LowerConcat)(fusion, node, result);
    case Primitive::kScatter:
      return LowerScatter(fusion, node, result);
    case Primitive::kPack:
      return LowerPack(fusion, node, result);
    case Primitive::kScan:
      return LowerScan(fusion, node, result);
    default:
      return LowerSort(fusion, node, result);
  }
}

}  // namespace tracefuse::plan
