// Matrix products as contraction stages, and how their operands are packed.
#include "codegen/plan/lower/contractions.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "codegen/plan/cost_model.h"
#include "codegen/plan/lower/gpu.h"

namespace tracefuse::plan {

void LimitAxes(Fusion& fusion, Stage& stage, const Index& position, DimsView sizes) {
  fusion.Limit(stage, Delinearize(position, Bounds(sizes)), sizes);
}

namespace {

// With no more rows than this, packing the right operand costs more than it saves.
constexpr int64_t kMostRowsUnpacked = 16;
// With no more rows than this, packing a transposed right operand would be most of the work.
constexpr int64_t kMostRowsUntransposed = 4;
// Rows in a panel of a left operand: about a register tile's, so that it reads little else.
constexpr int kLeastLeftPanel = 8;

// Adds the stage that fills `buffer` with panels, `band` levels at a time. `element` gets a site
// whose point is the batch, the level and the column.
void AddPacking(Fusion& fusion, BufferId buffer, const Packing& packing, int64_t band,
                const std::function<ExprId(Site)>& element) {
  const Dims dims = {packing.batches, packing.depth / band, CeilDiv(packing.columns, packing.panel),
                     band, packing.panel};
  Index address;
  Stage& stage = fusion.AddMap("pack", buffer, dims, [&](Site site) {
    const Point at = site.point;
    site.point = {at[0], at[1] * band + at[3], at[2] * packing.panel + at[4]};
    site.guard = site.stage->Within(site.point[2], packing.columns);
    site.count = 1.0 * packing.batches * packing.depth * packing.columns;
    address = packing.Address(site.point[0], site.point[1], site.point[2]);
    return element(std::move(site));
  });
  stage.stores[0].address = address;
}

// Packs the right operand into panels: now if it is constant, and otherwise by a stage.
std::pair<BufferId, Packing> PackRight(Fusion& fusion, const Product& p, const RightView& view,
                                       int64_t panel) {
  const DType dtype = ComputeDType(p.right.dtype());
  Packing packing = view.strides.value_or(Packing{p.batches, p.depth, p.columns});
  packing.panel = panel;
  const BufferId buffer = fusion.AddTemporary(dtype, packing.size());
  if (const Tensor* weights = view.value.constant(); weights && view.strides) {
    Buffer& constant = fusion.program().buffers[buffer];
    constant.space = Buffer::Space::kConstant;
    constant.contents = *weights;
    constant.packing = packing;
    return {buffer, packing};
  }
  const bool is_transposed = view.strides && view.strides->depth_stride == 1;
  const int64_t band =
      is_transposed || panel == 1
          ? p.depth
          : ChoosePackingBand(p.depth, p.columns * SizeOf(dtype), fusion.options().target);
  AddPacking(fusion, buffer, packing, band, [&](Site site) {
    if (packing.batches > 1) LimitAxes(fusion, *site.stage, site.point[0], p.batch_sizes);
    fusion.Limit(*site.stage, {site.point[1], site.point[2]}, {p.depth_size, p.column_size});
    site.point = p.right_point(site.point[0], site.point[1], site.point[2]);
    return site.stage->Convert(fusion.Read(p.right, site), dtype);
  });
  return {buffer, packing};
}

// Copies a transposed left operand into panels of rows, if its lines would evict each other.
void PackLeft(Fusion& fusion, Product& p) {
  const Target& target = fusion.options().target;
  const DType dtype = ComputeDType(p.right.dtype());
  const Index address =
      p.left(Index::Var(0, p.batches), Index::Var(1, p.rows), Index::Var(2, p.depth)).second;
  const int64_t stride_bytes = address.Stride(2).value_or(0) * SizeOf(dtype);
  Packing packing{address.Uses(0) ? p.batches : 1, p.depth, p.rows};
  packing.panel = std::max(target.Lanes(dtype), kLeastLeftPanel);
  if (address.Stride(1) != 1 || p.rows < packing.panel ||
      !PrefersPackedLeft(stride_bytes, p.depth, target)) {
    return;
  }
  const BufferId packed = fusion.AddTemporary(dtype, packing.size());
  const int64_t band = ChoosePackingBand(p.depth, p.rows * SizeOf(dtype), target);
  AddPacking(fusion, packed, packing, band, [&](const Site& site) {
    fusion.Limit(*site.stage, {site.point[1]}, {p.depth_size});
    LimitAxes(fusion, *site.stage, site.point[2], p.row_sizes);
    const auto [buffer, at] = p.left(site.point[0], site.point[2], site.point[1]);
    return site.stage->Load(dtype, buffer, at, site.guard);
  });
  p.left = [=](const Index& batch, const Index& row, const Index& level) {
    return std::pair(packed, packing.Address(packing.batches > 1 ? batch : 0, level, row));
  };
}

// The length of the contiguous runs in which the left operand's depth lies.
int64_t DepthRun(const Product& p) {
  Stage probe;
  std::vector<VarId> depth = {probe.AddVar(p.depth)};
  probe.Load(DType::kBool, kNone, p.left(0, 0, probe.At(depth[0])).second);
  probe.SplitAtDivisions(depth);
  return probe.exprs[0].index.Stride(depth.back()) == 1 ? probe.extent(depth.back()) : 1;
}

// How a product on a CPU reads its right operand.
struct RightAccess {
  // Whether vectors run along the depth, with one sum for each result. Otherwise they run along the
  // columns, in the register tiles of a micro-kernel.
  bool inner_products = false;
  bool packs = true;     // Whether it is first copied into panels.
  bool is_wide = false;  // Whether those are kWidePanelBytes wide, rather than one cache line.
};

RightAccess ChooseRightAccess(const Product& p, const RightView& view, const Options& options) {
  const DType dtype = ComputeDType(p.right.dtype());
  const int64_t run = DepthRun(p);
  RightAccess access;
  // Small weights may be held in both layouts, for each level to have its best.
  const bool is_large =
      view.value.constant() && p.depth * p.columns * SizeOf(dtype) > options.target.l1_bytes / 2;
  const Target& layout = is_large ? LayoutTarget(options.target) : options.target;
  access.inner_products = PrefersInnerProducts(p.columns, run, p.depth, layout.Lanes(dtype)) ||
                          (p.depth == 1 && Varies(p.depth_size));

  // Weights are packed while compiling, which costs a call nothing.
  if (view.value.constant()) {
    access.is_wide = p.rows == 1 && !options.batch_independent_weights &&
                     PrefersWidePanels(p.depth, p.columns * SizeOf(dtype));
    return access;
  }
  // An operand that must be converted, or whose address is not linear, needs a copy in any case.
  if (!view.strides || dtype != p.right.dtype()) return access;

  // Any other is read where it lies if whole vectors can be, and a copy would not pay.
  const Packing& strides = *view.strides;
  const bool is_transposed = strides.depth_stride == 1;
  if (is_transposed && run == p.depth && p.rows <= kMostRowsUntransposed)
    access.inner_products = true;
  if (access.inner_products) {
    access.packs = !is_transposed && p.depth > 1;
  } else if (strides.column_stride == 1 || p.columns == 1) {
    const int64_t span = std::abs(strides.depth_stride) * p.depth * SizeOf(dtype);
    access.packs = span > options.target.l1_bytes && p.rows > kMostRowsUnpacked;
  }
  return access;
}

void LowerCpuProduct(Fusion& fusion, Product p, const char* label, BufferId result) {
  const DType dtype = ComputeDType(p.right.dtype());
  const RightView view = ViewRight(fusion, p);
  const auto [inner_products, packs, is_wide] = ChooseRightAccess(p, view, fusion.options());
  const int64_t panel = (is_wide ? kWidePanelBytes : kCacheLineBytes) / SizeOf(dtype);
  const auto [right, layout] = packs ? PackRight(fusion, p, view, inner_products ? 1 : panel)
                                     : std::pair(fusion.Stored(view.value), *view.strides);
  std::optional<WeightBounds> bounds;
  if (p.is_masked && !inner_products) bounds.emplace(fusion, p);
  if (!inner_products) PackLeft(fusion, p);

  Stage& stage = fusion.AddStage(label);
  Contraction c = AddLoops(fusion, stage, p);
  c.right_is_packed = packs;
  c.has_wide_panels = is_wide;
  const Index batch = stage.At(c.batch);
  const Index row = stage.At(c.row);
  const Index column = stage.At(c.column);
  const Index level = stage.At(c.depth[0]);
  const auto [left, left_address] = p.left(batch, row, level);
  c.left = stage.Load(dtype, left, left_address);
  const Index batch_offset = view.batch_offset
                                 ? view.batch_offset->Substitute([&](VarId) { return batch; })
                                 : batch * layout.batch_stride;
  c.right = stage.Load(dtype, right,
                       packs ? layout.Address(layout.batches > 1 ? batch : 0, level, column)
                             : batch_offset + level * layout.depth_stride +
                                   column * layout.column_stride + layout.offset);
  if (!Varies(p.depth_size)) stage.SplitAtDivisions(c.depth);
  if (bounds && c.depth.size() == 1) bounds->Apply(stage, c);

  AddSum(fusion, stage, p, c, inner_products, result);
}

}  // namespace

RightView ViewRight(Fusion& fusion, const Product& p) {
  const auto [value, point] = fusion.Unview(
      p.right,
      p.right_point(Index::Var(0, p.batches), Index::Var(1, p.depth), Index::Var(2, p.columns)));
  const Index address = Linearize(point, value.dims());
  if (!address.Stride(1) || !address.Stride(2) || (!address.Stride(0) && value.constant()))
    return {value};
  const Index offset = address.Substitute([](VarId var) {
    return var == 0 ? std::nullopt : std::optional(Index());
  }) - address.constant();
  return {value,
          Packing{.batches = address.Uses(0) ? p.batches : 1,
                  .depth = p.depth,
                  .columns = p.columns,
                  .offset = address.constant(),
                  .batch_stride = address.Stride(0).value_or(0),
                  .depth_stride = *address.Stride(1),
                  .column_stride = *address.Stride(2)},
          address.Stride(0) ? std::nullopt : std::optional(offset)};
}

Contraction AddLoops(Fusion& fusion, Stage& stage, const Product& p) {
  const Contraction c{.batch = stage.AddVar(p.batches),
                      .row = stage.AddVar(p.rows),
                      .column = stage.AddVar(p.columns),
                      .depth = {stage.AddVar(p.depth)}};
  LimitAxes(fusion, stage, stage.At(c.batch), p.batch_sizes);
  LimitAxes(fusion, stage, stage.At(c.row), p.row_sizes);
  fusion.Limit(stage, stage.At({c.depth[0], c.column}), {p.depth_size, p.column_size});
  return c;
}

void AddSum(Fusion& fusion, Stage& stage, const Product& p, const Contraction& c,
            bool inner_products, BufferId result, ExprId correction) {
  const DType dtype = ComputeDType(p.dtype);
  Expr sum{.kind = Expr::Kind::kAccumulator, .dtype = dtype};
  if (inner_products) {
    ExprId term = stage.Op(Primitive::kMul, dtype,
                           {stage.Convert(c.left, dtype), stage.Convert(c.right, dtype)});
    stage.exprs[term].contracts = IsFloat(dtype);
    if (Varies(p.depth_size))
      term = stage.Select(fusion.Below(stage, stage.At(c.depth[0]), p.depth_size), term,
                          stage.Literal(dtype, 0));
    sum = {.kind = Expr::Kind::kReduce, .dtype = dtype, .operands = {term}, .vars = c.depth};
    stage.loops = p.batch_is_outermost ? std::vector{c.batch, c.row, c.column}
                                       : std::vector{c.row, c.batch, c.column};
  } else {
    stage.kind = Stage::Kind::kProduct;
    stage.contraction = c;
    stage.loops = p.batch_is_outermost ? std::vector{c.batch, c.row} : std::vector{c.row};
  }
  ExprId total = stage.Add(sum);
  if (correction != kNone) total = stage.Op(Primitive::kAdd, dtype, {total, correction});
  const Index batch = stage.At(c.batch);
  const Index row = stage.At(c.row);
  const Index line = p.batch_is_outermost ? batch * p.rows + row : row * p.batches + batch;
  stage.stores.push_back(
      {result, line * p.columns + stage.At(c.column), stage.Convert(total, p.dtype)});
  stage.takes_epilogue = true;
}

void LowerProduct(Fusion& fusion, const Product& p, const char* label, BufferId result) {
  if (fusion.options().target.IsGpu()) return LowerGpuProduct(fusion, p, label, result);
  if (p.narrow) return LowerNarrowProduct(fusion, p, label, result);
  LowerCpuProduct(fusion, p, label, result);
}

BufferId StoreOperand(Fusion& fusion, const Operand& operand, const Dims& dims, const Dims& low) {
  const Value& x = operand.value;
  if (operand.dtype == x.dtype() && dims == x.dims() && operand.offset == 0)
    return fusion.Stored(x);
  const BufferId buffer = fusion.AddTemporary(operand.dtype, ElementCount(dims));
  const Dims sizes = fusion.SizesOf(x);
  Dims padded = sizes;
  for (int axis = 0; axis < x.rank(); ++axis)
    padded[axis] = Dim(sizes[axis]) + (dims[axis] - x.dim(axis));
  fusion.AddMap(dims == x.dims() ? "convert" : "pad", buffer, padded, [&](Site site) {
    Stage& stage = *site.stage;
    site.count = static_cast<double>(ElementCount(x.dims()));
    for (int axis = 0; axis < x.rank(); ++axis) {
      site.point[axis] = site.point[axis] - low[axis];
      if (padded[axis] != sizes[axis])
        site.guard = fusion.Within(stage, site.point[axis], sizes[axis], site.guard);
    }
    const ExprId inside = stage.Convert(fusion.Read(operand.value, site), operand.dtype);
    const ExprId value = stage.Select(site.guard, inside, stage.Literal(operand.dtype, 0));
    if (operand.offset == 0) return value;
    const ExprId shift =
        stage.Add({.dtype = operand.dtype, .bits = static_cast<uint8_t>(operand.offset)});
    return stage.Op(Primitive::kAdd, operand.dtype, {value, shift});
  });
  return buffer;
}

BufferId StoreOperand(Fusion& fusion, const Operand& operand) {
  return StoreOperand(fusion, operand, operand.value.dims(), Dims(operand.value.rank(), 0));
}

void ReadLeft(Fusion& fusion, Product& p, Value x, const PointOf& point_of) {
  const Operand operand = p.narrow ? p.narrow->left : Operand(x);
  x = operand.value;
  // A word of levels is loaded at once, so they must be neighbours.
  const bool is_dense = SizeOf(operand.dtype) < 4 && p.narrow;
  const bool converts = x.dtype() != operand.dtype && !fusion.options().target.IsGpu();
  const BufferId stored = is_dense || converts ? StoreOperand(fusion, operand) : kNone;
  p.left = [=, &fusion](const Index& batch, const Index& row, const Index& level) {
    const Point point = point_of(batch, row, level);
    if (stored != kNone) return std::pair(stored, Linearize(point, x.dims()));
    const auto [value, viewed] = fusion.Unview(x, point);
    return std::pair(fusion.Stored(value), Linearize(viewed, value.dims()));
  };
}

namespace {

void LowerDot(Fusion& fusion, const Node& node, BufferId result) {
  const Value a = node.input(0);
  const Dims batch_dims(a.dims().begin(), a.dims().end() - 2);
  const PointOf point_of = [&](const Index& batch, const Index& row, const Index& column) {
    Point point = Delinearize(batch, batch_dims);
    point.insert(point.end(), {row, column});
    return point;
  };
  Product p{ElementCount(batch_dims),
            a.dim(-2),
            a.dim(-1),
            node.output().dim(-1),
            nullptr,
            node.input(1),
            point_of,
            a.dtype()};

  const Dims sizes = fusion.SizesOf(node.output());
  p.batch_sizes.assign(sizes.begin(), sizes.end() - 2);
  p.row_sizes = {sizes.end()[-2]};
  p.depth_size = fusion.SizesOf(a).back();
  p.column_size = sizes.back();
  p.is_masked = HasMaskedWeights(node, p);
  ChooseNarrowKernel(fusion, node, p, p.depth);
  ReadLeft(fusion, p, a, point_of);
  LowerProduct(fusion, p, "product", result);
}

}  // namespace

void LowerContraction(Fusion& fusion, const Node& node, BufferId result) {
  if (ElementCount(node.input(0).dims()) == 0 || ElementCount(node.input(1).dims()) == 0) {
    fusion.AddMap("map", result, node.output().dims(),
                  [&](const Site& site) { return site.stage->Literal(node.output().dtype(), 0); });
  } else if (node.primitive() == Primitive::kDot) {
    if (!fusion.options().target.IsGpu() || !LowerAttention(fusion, node, result))
      LowerDot(fusion, node, result);
  } else {
    LowerConvolution(fusion, node, result);
  }
}

}  // namespace tracefuse::plan
