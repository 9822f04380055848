// A 3x3 convolution in three stages (Lavin and Gray, 2016):
//
//   image ─ transform each patch ─> [tile][point][channel]
//         ─ one product per point ─> [tile][point][filter] ─ transform back ─> result
//
// This is Toom-Cook multiplication, transposed. For the finite points p, with M(x) the product of
// all x - p: a patch is combined by the coefficients of M(x) / (x - p), and of M(x) for infinity;
// the results are combined by the powers of p; and the divisors go into the weights.
#include "codegen/plan/winograd.h"

#include <cmath>

#include "codegen/plan/cost_model.h"
#include "codegen/plan/fusion.h"

namespace tracefuse::plan {
namespace {

constexpr DType kFloat = DType::kFloat32;
using Line = std::vector<ExprId>;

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

// The pixel at (y, x) from the corner of the stage's tile, and whether an image of `dims` has it.
std::pair<Index, ExprId> Pixel(Stage& stage, const Dims& grid, int tile, int64_t y, int64_t x,
                               const Dims& dims) {
  Point point = Delinearize(stage.At(stage.loops[0]), grid);
  point[1] = point[1] * tile + y;
  point[2] = point[2] * tile + x;
  point.push_back(stage.At(stage.loops[1]));
  // A tile's own coordinates are in range, so only offsets that can leave the image need a test.
  const auto within = [&](int axis, int64_t offset, ExprId guard) {
    const bool is_safe = offset >= 0 && (grid[axis] - 1) * tile + offset < dims[axis];
    return is_safe ? guard : stage.Within(point[axis], dims[axis], guard);
  };
  return {Linearize(point, dims), within(2, x, within(1, y, kNone))};
}

}  // namespace

void LowerWinograd(Fusion& fusion, const Node& node, int tile, BufferId result) {
  const Value x = node.input(0);
  const Dims& output = node.output().dims();
  const Dims& low = node.attrs().Ints("low");
  const Dims grid = {output[0], CeilDiv(output[1], tile), CeilDiv(output[2], tile)};
  const int64_t tiles = ElementCount(grid);
  const int size = tile + 2;
  const int64_t points = int64_t{size} * size;
  const Tiles patches(fusion, tiles, points, x.dim(3));
  const Tiles products(fusion, tiles, points, output[3]);

  Stage& forward = fusion.AddStage("winograd-in");
  forward.loops = forward.AddVars({tiles, patches.channels});
  const auto read_image = [&](int i, int j) {
    const auto [address, guard] = Pixel(forward, grid, tile, i - low[0], j - low[1], x.dims());
    return forward.Load(kFloat, fusion.Stored(x), address, guard);
  };
  const auto patch = Transforms(forward, tile).BothWays(size, read_image, &Transforms::Forward);
  for (int point = 0; point < points; ++point) {
    const Point at = forward.At(forward.loops);
    forward.stores.push_back(
        {patches.buffer, patches.Address(at[0], point, at[1]), patch[point / size][point % size]});
  }

  const Packing packing{.batches = points,
                        .depth = patches.channels,
                        .columns = products.channels,
                        .panel = kCacheLineBytes / SizeOf(kFloat),
                        .winograd_tile = tile};
  const BufferId weights = fusion.program().AddBuffer(
      {Buffer::Space::kConstant, kFloat, packing.size(), 0, *node.input(1).constant(), packing});
  Stage& product = fusion.AddStage("product");
  product.kind = Stage::Kind::kProduct;
  Contraction& c = product.contraction = {.batch = product.AddVar(points),
                                          .row = product.AddVar(tiles),
                                          .column = product.AddVar(products.channels),
                                          .depth = {product.AddVar(patches.channels)},
                                          .right_is_packed = true};
  const Point at = product.At({c.row, c.batch, c.depth[0], c.column});
  c.left = product.Load(kFloat, patches.buffer, patches.Address(at[0], at[1], at[2]));
  c.right = product.Load(kFloat, weights, packing.Address(at[1], at[2], at[3]));
  product.stores.push_back({products.buffer, products.Address(at[0], at[1], at[3]),
                            product.Add({.kind = Expr::Kind::kAccumulator, .dtype = kFloat})});
  // Weights that stay in the cache let all three stages share a few tiles at a time. Larger ones
  // are read once each, for all tiles.
  const bool stays_cached =
      FitsBesideScratch(packing.size() * SizeOf(kFloat), fusion.options().target);
  product.loops = stays_cached ? std::vector{c.row} : std::vector{c.batch, c.row};

  Stage& backward = fusion.AddStage("winograd-out");
  backward.loops = backward.AddVars({tiles, products.channels});
  const auto read_product = [&](int i, int j) {
    const Point where = backward.At(backward.loops);
    return backward.Load(kFloat, products.buffer,
                         products.Address(where[0], i * size + j, where[1]));
  };
  const auto pixels =
      Transforms(backward, tile).BothWays(size, read_product, &Transforms::Backward);
  for (int i = 0; i < tile; ++i) {
    for (int j = 0; j < tile; ++j) {
      const auto [address, guard] = Pixel(backward, grid, tile, i, j, output);
      backward.stores.push_back({result, address, pixels[i][j], guard});
    }
  }
  backward.takes_epilogue = true;
}

}  // namespace tracefuse::plan
