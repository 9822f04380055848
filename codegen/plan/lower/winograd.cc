// A 3x3 convolution in three stages (Lavin and Gray, 2016):
//
//   image ─ transform each patch ─> [tile][point][channel]
//         ─ one product per point ─> [tile][point][filter] ─ transform back ─> result
//
// This is Toom-Cook multiplication, transposed. For the finite points p, with M(x) the product of
// all x - p: a patch is combined by the coefficients of M(x) / (x - p), and of M(x) for infinity;
// the results are combined by the powers of p; and the divisors go into the weights.
//
// The transforms mix values that later cancel, but only within rounding. So an infinity becomes
// NaN, and in a tile of 4 a large pixel leaks into outputs whose windows do not hold it. Two more
// stages prevent that. A guard tests each patch, and a direct product computes those that fail:
//
//   sizes in the patch ─ guard ─> unsafe[tile] ─ direct product, if unsafe ─> [tile][pixel][filter]
#include "codegen/plan/winograd.h"

#include <cmath>

#include "codegen/plan/cost_model.h"
#include "codegen/plan/lower/fusion.h"

namespace tracefuse::plan {
namespace {

constexpr DType kFloat = DType::kFloat32;
using Line = std::vector<ExprId>;

// How much larger than a window's largest input the patch's may be. The error in that window's
// output is then at most about 2^-14 of its inputs times its weights.
constexpr double kLargestContrast = 32;
// Larger inputs might overflow in the transforms, though a direct sum would not.
constexpr double kLargestInput = 0x1p60;

class Transforms {
 public:
  Transforms(Stage& stage, int tile) : stage_(stage), magnitudes_(WinogradMagnitudes(tile)) {}

  Line Forward(const Line& d) {
    if (magnitudes_.size() == 1) {
      return {Plus(d[2], -1, d[0]), Plus(d[2], 1, d[1]), Plus(d[2], -1, d[1]),
              Plus(d[3], -1, d[1])};
    }
    const double a = magnitudes_[0];
    const double b = magnitudes_[1];
    const auto end = [&](int i) {
      return Plus(Plus(d[i + 4], -(a * a + b * b), d[i + 2]), a * a * b * b, d[i]);
    };
    Line points = {end(0)};
    for (const auto& [p, other] : {std::pair(a, b), std::pair(b, a)}) {
      const ExprId even = Plus(d[4], -other * other, d[2]);
      const ExprId odd = Plus(d[3], -other * other, d[1]);
      points.insert(points.end(), {Plus(even, p, odd), Plus(even, -p, odd)});
    }
    points.push_back(end(1));
    return points;
  }

  Line Backward(const Line& m) {
    Line outputs(m.size() - 2, kNone);
    outputs.front() = m.front();
    outputs.back() = m.back();
    for (size_t pair = 0; pair < magnitudes_.size(); ++pair) {
      const ExprId sum = Plus(m[2 * pair + 1], 1, m[2 * pair + 2]);
      const ExprId difference = Plus(m[2 * pair + 1], -1, m[2 * pair + 2]);
      for (size_t power = 0; power < outputs.size(); ++power) {
        outputs[power] = Plus(outputs[power], std::pow(magnitudes_[pair], power),
                              power % 2 == 0 ? sum : difference);
      }
    }
    return outputs;
  }

  // Applies `transform` to the columns of a square, and then to its rows.
  std::vector<Line> BothWays(int size, const std::function<ExprId(int, int)>& element,
                             Line (Transforms::*transform)(const Line&)) {
    std::vector<Line> rows;
    for (int x = 0; x < size; ++x) {
      Line column;
      for (int y = 0; y < size; ++y) column.push_back(element(y, x));
      column = (this->*transform)(column);
      rows.resize(column.size());
      for (size_t y = 0; y < column.size(); ++y) rows[y].push_back(column[y]);
    }
    for (Line& row : rows) row = (this->*transform)(row);
    return rows;
  }

 private:
  // x + factor * y, where x may be kNone.
  ExprId Plus(ExprId x, double factor, ExprId y) {
    if (factor == -1) return stage_.Op(Primitive::kSub, kFloat, {x, y});
    if (factor != 1) {
      y = stage_.Op(Primitive::kMul, kFloat, {y, stage_.Literal(kFloat, factor)});
      stage_.exprs[y].contracts = x != kNone;
    }
    return x == kNone ? y : stage_.Op(Primitive::kAdd, kFloat, {y, x});
  }

  Stage& stage_;
  std::vector<double> magnitudes_;
};

// A buffer of transformed tiles.
struct Tiles {
  Tiles(Fusion& fusion, int64_t tiles, int64_t points, int64_t channels)
      : channels(channels),
        // The extra line keeps neighbouring tiles out of each other's cache sets.
        pitch(points * channels + kCacheLineBytes / SizeOf(kFloat)),
        buffer(fusion.AddTemporary(kFloat, tiles * pitch)) {}

  Index Address(const Index& tile, const Index& point, const Index& channel) const {
    return tile * pitch + point * channels + channel;
  }

  int64_t channels;
  int64_t pitch;
  BufferId buffer;
};

class WinogradLowering {
 public:
  WinogradLowering(Fusion& fusion, const Node& node, int tile)
      : fusion_(fusion),
        image_(node.input(0)),
        filter_(*node.input(1).constant()),
        output_(node.output().dims()),
        output_sizes_(fusion.SizesOf(node.output())),
        low_(node.attrs().Ints("low")),
        tile_(tile),
        size_(tile + 2),
        points_(size_ * size_),
        grid_{output_[0], CeilDiv(output_[1], tile), CeilDiv(output_[2], tile)},
        tiles_(ElementCount(grid_)),
        witnesses_(Witnesses(tile)),
        patches_(fusion, tiles_, points_ + 1 + std::ssize(witnesses_), image_.dim(3)),
        products_(fusion, tiles_, points_, output_[3]),
        unsafe_(fusion.AddTemporary(DType::kBool, tiles_)),
        direct_(fusion.AddTemporary(kFloat, tiles_ * tile * tile * output_[3])) {}

  void Run(const Tensor& channel_scales, BufferId result) {
    TransformPatches();
    Guard(channel_scales);
    MultiplyPoints();
    MultiplyDirectly();
    TransformBack(result);
  }

 private:
  // Outputs of a tile, one of whose centre pixels is in the window of any other output. If those
  // pixels are about as large as the patch, so is every window. A tile of 2 needs none, because its
  // outputs combine only their own windows.
  static std::vector<std::pair<int, int>> Witnesses(int tile) {
    if (tile == 2) return {};
    return {{0, 0}, {0, 2}, {2, 0}, {2, 2}};
  }

  // The address of the pixel at (y, x) from a tile's corner, and whether an image of `sizes` has
  // it.
  std::pair<Index, ExprId> Pixel(Stage& stage, const Dims& sizes, const Index& tile, const Index& y,
                                 const Index& x, const Index& channel) const {
    const Dims dims = Bounds(sizes);
    Point point = Delinearize(tile, grid_);
    ExprId guard = kNone;
    for (const auto& [axis, offset] : {std::pair(1, y), std::pair(2, x)}) {
      point[axis] = point[axis] * tile_ + offset;
      // A tile's own coordinates are in range, so only offsets that can leave the image need a
      // test.
      if (offset.range().min < 0 || (grid_[axis] - 1) * tile_ + offset.range().max >= dims[axis]) {
        guard = stage.Within(point[axis], dims[axis], guard);
      }
      guard = fusion_.Below(stage, point[axis], sizes[axis], guard);
    }
    point.push_back(channel);
    return {Linearize(point, dims), guard};
  }

  // An element of a tile's patch, with zeros for the padding.
  ExprId LoadPatch(Stage& stage, const Index& tile, const Index& y, const Index& x,
                   const Index& channel) {
    const auto [address, guard] =
        Pixel(stage, fusion_.SizesOf(image_), tile, y - low_[0], x - low_[1], channel);
    return stage.Load(kFloat, fusion_.Stored(image_), address, guard);
  }

  void LimitTiles(Stage& stage, const Index& tile) {
    const auto tiles = [&](Dim size) { return (size + tile_ - 1) / tile_; };
    fusion_.Limit(stage, Delinearize(tile, grid_),
                  {output_sizes_[0], tiles(output_sizes_[1]), tiles(output_sizes_[2])});
  }

  BufferId AddConstant(const Tensor& contents, std::optional<Packing> packing = std::nullopt) {
    return fusion_.program().AddBuffer({Buffer::Space::kConstant, kFloat,
                                        packing ? packing->size() : contents.size(), 0, contents,
                                        packing});
  }

  // After a patch's points come its greatest magnitude and its witnesses', for each channel.
  void TransformPatches() {
    Stage& stage = fusion_.AddStage("winograd-in");
    stage.loops = stage.AddVars({tiles_, patches_.channels});
    const Point at = stage.At(stage.loops);
    LimitTiles(stage, at[0]);
    const auto load = [&](int y, int x) { return LoadPatch(stage, at[0], y, x, at[1]); };
    const auto magnitude = [&](int y, int x) {
      return stage.Op(Primitive::kAbs, kFloat, {load(y, x)});
    };
    // As integers, magnitudes keep their order, and NaN is the greatest.
    ExprId peak = kNone;
    for (int i = 0; i < points_; ++i) {
      const ExprId bits =
          stage.Op(Primitive::kBitcast, DType::kInt32, {magnitude(i % size_, i / size_)});
      peak = i == 0 ? bits : stage.Op(Primitive::kMax, DType::kInt32, {peak, bits});
    }
    const auto store = [&](int point, ExprId value) {
      stage.stores.push_back({patches_.buffer, patches_.Address(at[0], point, at[1]), value});
    };
    int next = points_;
    store(next++, stage.Op(Primitive::kBitcast, kFloat, {peak}));
    for (const auto& [y, x] : witnesses_) store(next++, magnitude(y + 1, x + 1));
    const auto patch = Transforms(stage, tile_).BothWays(size_, load, &Transforms::Forward);
    for (int point = 0; point < points_; ++point) store(point, patch[point / size_][point % size_]);
  }

  void Guard(const Tensor& channel_scales) {
    const BufferId scales = AddConstant(channel_scales);
    fusion_.AddMap("winograd-guard", unsafe_, {tiles_}, [&](const Site& site) {
      Stage& stage = *site.stage;
      LimitTiles(stage, site.point[0]);
      const auto times = [&](ExprId x, ExprId y) {
        return stage.Op(Primitive::kMul, kFloat, {x, y});
      };
      const auto greatest = [&](int point) {
        const VarId channel = stage.AddVar(patches_.channels);
        const Index address = patches_.Address(site.point[0], point, stage.At(channel));
        const ExprId weighed = times(stage.Load(kFloat, patches_.buffer, address),
                                     stage.Load(kFloat, scales, stage.At(channel)));
        return stage.Add({.kind = Expr::Kind::kReduce,
                          .dtype = kFloat,
                          .operands = {weighed},
                          .combiner = Combiner::kMax,
                          .vars = {channel}});
      };
      int next = points_;
      const ExprId peak = greatest(next++);
      ExprId bound = stage.Literal(kFloat, kLargestInput);
      for (const auto& [y, x] : witnesses_) {
        const ExprId own = times(greatest(next++), stage.Literal(kFloat, kLargestContrast));
        const ExprId exists = Pixel(stage, output_sizes_, site.point[0], y, x, 0).second;
        bound = stage.Select(exists, stage.Op(Primitive::kMin, kFloat, {bound, own}), bound);
      }
      const ExprId is_safe = stage.Op(Primitive::kLessEqual, DType::kBool, {peak, bound});
      return stage.Op(Primitive::kNot, DType::kBool, {is_safe});
    });
  }

  void MultiplyPoints() {
    const Packing packing{.batches = points_,
                          .depth = patches_.channels,
                          .columns = products_.channels,
                          .panel = kPanel,
                          .winograd_tile = tile_};
    Stage& stage = fusion_.AddStage("product");
    stage.kind = Stage::Kind::kProduct;
    Contraction& c = stage.contraction = {.batch = stage.AddVar(points_),
                                          .row = stage.AddVar(tiles_),
                                          .column = stage.AddVar(products_.channels),
                                          .depth = {stage.AddVar(patches_.channels)},
                                          .right_is_packed = true};
    const Point at = stage.At({c.row, c.batch, c.depth[0], c.column});
    LimitTiles(stage, at[0]);
    c.left = stage.Load(kFloat, patches_.buffer, patches_.Address(at[0], at[1], at[2]));
    c.right =
        stage.Load(kFloat, AddConstant(filter_, packing), packing.Address(at[1], at[2], at[3]));
    stage.stores.push_back({products_.buffer, products_.Address(at[0], at[1], at[3]),
                            stage.Add({.kind = Expr::Kind::kAccumulator, .dtype = kFloat})});
    // Weights that stay in the cache let all the stages share a few tiles at a time. Larger ones
    // are read once each, for all tiles.
    const bool stays_cached =
        FitsBesideScratch(packing.size() * SizeOf(kFloat), fusion_.options().target);
    stage.loops = stays_cached ? std::vector{c.row} : std::vector{c.batch, c.row};
  }

  Index DirectAddress(const Index& tile, const Index& pixel, const Index& filter) const {
    return (tile * (int64_t{tile_} * tile_) + pixel) * output_[3] + filter;
  }

  void MultiplyDirectly() {
    const Dims window = {3, 3, patches_.channels};
    const Packing packing{.depth = ElementCount(window),
                          .columns = output_[3],
                          .panel = kPanel,
                          .depth_stride = output_[3],
                          .column_stride = 1};
    Stage& stage = fusion_.AddStage("direct");
    stage.kind = Stage::Kind::kProduct;
    Contraction& c = stage.contraction = {.batch = stage.AddVar(tiles_),
                                          .row = stage.AddVar(int64_t{tile_} * tile_),
                                          .column = stage.AddVar(output_[3]),
                                          .depth = stage.AddVars(window),
                                          .right_is_packed = true};
    const Index tile = stage.At(c.batch);
    const Index pixel = stage.At(c.row);
    const Point tap = stage.At(c.depth);
    LimitTiles(stage, tile);
    c.left = LoadPatch(stage, tile, pixel / tile_ + tap[0], pixel % tile_ + tap[1], tap[2]);
    c.right = stage.Load(kFloat, AddConstant(filter_, packing),
                         packing.Address(0, Linearize(tap, window), stage.At(c.column)));
    stage.stores.push_back({direct_, DirectAddress(tile, pixel, stage.At(c.column)),
                            stage.Add({.kind = Expr::Kind::kAccumulator, .dtype = kFloat})});
    stage.condition = stage.Load(DType::kBool, unsafe_, tile);
    stage.loops = {c.batch, c.row};
  }

  void TransformBack(BufferId result) {
    Stage& stage = fusion_.AddStage("winograd-out");
    stage.loops = stage.AddVars({tiles_, products_.channels});
    const Point at = stage.At(stage.loops);
    LimitTiles(stage, at[0]);
    const auto load = [&](int y, int x) {
      return stage.Load(kFloat, products_.buffer, products_.Address(at[0], y * size_ + x, at[1]));
    };
    const auto pixels = Transforms(stage, tile_).BothWays(size_, load, &Transforms::Backward);
    const ExprId is_unsafe = stage.Load(DType::kBool, unsafe_, at[0]);
    for (int y = 0; y < tile_; ++y) {
      for (int x = 0; x < tile_; ++x) {
        const ExprId direct =
            stage.Load(kFloat, direct_, DirectAddress(at[0], y * tile_ + x, at[1]), is_unsafe);
        const auto [address, guard] = Pixel(stage, output_, at[0], y, x, at[1]);
        stage.stores.push_back(
            {result, address, stage.Select(is_unsafe, direct, pixels[y][x]), guard});
      }
    }
    stage.takes_epilogue = true;
  }

  static constexpr int64_t kPanel = kCacheLineBytes / sizeof(float);

  Fusion& fusion_;
  Value image_;
  const Tensor& filter_;
  Dims output_;
  Dims output_sizes_;
  Dims low_;
  int tile_;  // The side of a tile of outputs,
  int size_;  // and of its patch of inputs.
  int points_;
  Dims grid_;
  int64_t tiles_;
  std::vector<std::pair<int, int>> witnesses_;
  Tiles patches_;
  Tiles products_;
  BufferId unsafe_;
  BufferId direct_;
};

}  // namespace

bool LowerWinograd(Fusion& fusion, const Node& node, BufferId result) {
  const Options& options = fusion.options();
  const Value filter = node.input(1);
  const AttrMap& attrs = node.attrs();
  const Dims ones = {1, 1};
  if (!options.jit.winograd || !filter.constant() || filter.dtype() != kFloat ||
      attrs.Ints("strides") != ones || attrs.Ints("dilations") != ones ||
      attrs.Int("groups") != 1 || filter.dim(0) != 3 || filter.dim(1) != 3) {
    return false;
  }
  Dims output = node.output().dims();
  if (options.batch_independent_weights) output[0] = 1;
  const int tile = ChooseWinogradTile(output, filter.dim(2), LayoutTarget(options.target));
  const auto scales = tile > 0 ? WinogradChannelScales(*filter.constant()) : std::nullopt;
  if (scales) WinogradLowering(fusion, node, tile).Run(*scales, result);
  return scales.has_value();
}

}  // namespace tracefuse::plan
