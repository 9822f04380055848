#include "codegen/plan/cost_model.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "codegen/plan/limits.h"

namespace tracefuse::plan {
namespace {

// Every level's cores start two multiply-adds and two loads a cycle, and four instructions in all.
constexpr double kPorts = 2;
constexpr double kIssueWidth = 4;
// Cycles before a multiply-add can add to the same sum again. The hardware takes 4, but a tile with
// only just enough sums to cover that stalls at any other delay, so we count a little more.
constexpr double kFmaLatency = 4.75;
// Cycles of each load that the arithmetic does not hide. Of two register tiles that both keep the
// ports busy, this prefers the one with fewer loads.
constexpr double kExposedLoadCycles = 0.125;
// Adding up the lanes of one vector.
constexpr double kHorizontalSumCycles = 8;
// Entering and leaving a micro-kernel, with the mispredicted last branch.
constexpr double kMicroTileCycles = 30;
// A second size of tile doubles the code, so it must win by this factor.
constexpr double kSecondTileMargin = 1.03;
// The largest register tile, in rows and in vectors of columns.
constexpr int kMostRows = 14;
constexpr int kMostVectors = 8;
// It gets fewer rows if each needs a general register for its address, or if they all fall into one
// set of the L1 cache, as addresses do that lie a multiple of kL1WayBytes apart.
constexpr int kMostScatteredRows = 8;
constexpr int64_t kL1WayBytes = 4096;
// A stride that the hardware does not prefetch as a stream of lines.
constexpr int64_t kLeastFarStrideBytes = 256;
// Lines of a matrix that are read side by side: each is a stream, and may share one set of L1.
constexpr int64_t kMostPackedLines = 8;
// Weights that come from L2. Smaller ones may stay in L1, which feeds more sums than a wide panel
// has. Larger ones come from farther away, where more streams keep more lines in flight.
constexpr int64_t kLeastWidelyPackedBytes = 32 << 10;
constexpr int64_t kMostWidelyPackedBytes = 1 << 20;
// A kernel that widens bytes ends by adding each column's two sums, which shows in a product no
// deeper than this. Twice the size hardly shows in weights as few as the second number.
constexpr int64_t kMostWidenedDepth = 192;
constexpr int64_t kMostWidenedWeights = 16 << 10;
// With fewer channels, Winograd's transforms cost more than the products that they save.
constexpr int64_t kLeastWinogradChannels = 32;
// It must win by this factor to be worth its rounding and its larger weights.
constexpr double kWinogradMargin = 1.15;
// Per vector of a transformed tile, on the way in and on the way out, with its share of the guard.
constexpr double kWinogradTransformCycles = 5.5;
// Results of a reduction that are too few to divide among threads, since a vector loop takes them
// at once. Its parts have at least so many elements, and so many terms for each result.
constexpr int64_t kMostUndividedPoints = 64;
constexpr int64_t kLeastPartElements = 32768;
constexpr int64_t kLeastPartTerms = 1024;
constexpr int64_t kMostParts = 64;

// Only a float64 power calls libm.
constexpr double kNarrowPowCycles = 70;

double OpCycles(Primitive op) {
  switch (op) {
    case Primitive::kDiv:
    case Primitive::kSqrt:
    case Primitive::kRsqrt:
      return 6;
    case Primitive::kExp:
    case Primitive::kExpm1:
    case Primitive::kLog:
    case Primitive::kLog1p:
    case Primitive::kTanh:
    case Primitive::kLogistic:
    case Primitive::kErf:
      return 12;
    case Primitive::kAtan2:
    case Primitive::kErfc:
    case Primitive::kSin:
    case Primitive::kCos:
      return 25;
    case Primitive::kRem:
    case Primitive::kPow:
      return 200;
    default:
      return 0.5;
  }
}

// The points at which a stage's body is evaluated, counting its largest reduction.
double Points(const Stage& stage) {
  int64_t terms = 1;
  for (const Expr& expr : stage.exprs) {
    terms = std::max(terms, ElementCount(stage.Extents(expr.vars)));
  }
  return 1.0 * stage.rows() * ElementCount(stage.Extents(stage.inner_loops)) * terms;
}

int64_t Depth(const Stage& stage) { return ElementCount(stage.Extents(stage.contraction.depth)); }

double Outputs(const Stage& stage) {
  const Contraction& c = stage.contraction;
  return 1.0 * stage.extent(c.batch) * stage.extent(c.row) * stage.extent(c.column);
}

MicroTile ChooseDepthwiseTile(const Stage& stage, const Target& target) {
  const Contraction& c = stage.contraction;
  const int64_t width = stage.extent(c.row);
  const int64_t most =
      std::clamp<int64_t>(target.vector_registers - stage.extent(c.depth[1]) - 3, 4, kMostRows);
  return {.rows = static_cast<int>(CeilDiv(width, CeilDiv(width, most)))};
}

}  // namespace

double ExprCycles(const Expr& expr) {
  if (expr.is_size) return 0;
  if (expr.op == Primitive::kPow && expr.dtype != DType::kFloat64) return kNarrowPowCycles;
  switch (expr.kind) {
    case Expr::Kind::kLiteral:
    case Expr::Kind::kAccumulator:
      return 0;
    case Expr::Kind::kOp:
      return OpCycles(expr.op);
    default:
      return 0.5;
  }
}

double BodyCycles(const Stage& stage) {
  double cycles = static_cast<double>(stage.stores.size());
  for (const Expr& expr : stage.exprs) cycles += ExprCycles(expr);
  return cycles;
}

int NativeLanes(const Stage& stage, const Target& target) {
  if (stage.contraction.narrow != nullptr) return target.Lanes(DType::kInt32);
  if (stage.is_contraction())
    return target.Lanes(ComputeDType(stage.exprs[stage.contraction.left].dtype));
  int widest = 1;
  for (const Expr& expr : stage.exprs) {
    if (expr.dtype == DType::kComplex128) return 1;
    if (!expr.is_size) widest = std::max(widest, SizeOf(ComputeDType(expr.dtype)));
  }
  return target.vector_bytes / widest;
}

double StageCycles(const Stage& stage, const Target& target) {
  const int lanes = NativeLanes(stage, target);
  if (stage.is_slow_path()) return 0;
  if (stage.kind == Stage::Kind::kSort) return Points(stage);
  if (!stage.is_contraction()) {
    // Each operand is taken to stream through L2 or L3.
    const double traffic = 1.0 * BuffersOf(stage).size() * target.vector_bytes / kL2Bandwidth;
    return Points(stage) / lanes * (BodyCycles(stage) + traffic);
  }
  const Contraction& c = stage.contraction;
  if (stage.kind == Stage::Kind::kDepthwise) {
    return Outputs(stage) / lanes * (Depth(stage) + BodyCycles(stage));
  }
  const int64_t rows = stage.extent(c.row);
  return stage.extent(c.batch) * ChooseMicroTile(stage, rows, rows, target).cycles;
}

int64_t StageFlops(const Stage& stage) {
  if (stage.is_slow_path()) return 0;
  const auto ops = std::ranges::count_if(stage.exprs, [](const Expr& expr) {
    return IsFloat(expr.dtype) && !expr.operands.empty() && expr.kind != Expr::Kind::kLoad;
  });
  return static_cast<int64_t>(stage.is_contraction() ? Outputs(stage) * (2 * Depth(stage) + ops)
                                                     : Points(stage) * ops);
}

int64_t TouchedBytes(const Program& program, const Kernel& kernel, BufferId buffer) {
  double elements = 0;
  for (const Stage& stage : kernel.stages) {
    ForEachAccess(stage, [&](BufferId accessed, bool /*writes*/) {
      if (accessed == buffer && !stage.is_slow_path())
        elements += stage.is_contraction() ? Outputs(stage) * Depth(stage) : Points(stage);
    });
  }
  const Buffer& whole = program.buffers[buffer];
  return static_cast<int64_t>(std::min<double>(elements, whole.size)) * SizeOf(whole.dtype);
}

int64_t StepBytes(const Stage& stage, const Target& target) {
  const MicroKernel* narrow = stage.contraction.narrow;
  return narrow == nullptr ? target.vector_bytes
                           : NativeLanes(stage, target) * narrow->levels * narrow->right_bits / 8;
}

int64_t Steps(const Stage& stage) { return Depth(stage) / stage.contraction.levels_per_step(); }

int64_t RereadBytes(const Stage& stage) {
  if (stage.kind != Stage::Kind::kProduct || stage.is_slow_path()) return 0;
  const Contraction& c = stage.contraction;
  const int64_t batches = stage.loops.size() == 1 ? stage.extent(c.batch) : 1;
  const int bits =
      c.narrow != nullptr ? c.narrow->right_bits : 8 * SizeOf(stage.exprs[c.right].dtype);
  return batches * Depth(stage) * stage.extent(c.column) * bits / 8;
}

MicroTile ChooseMicroTile(const Stage& stage, int64_t rows, int64_t fewest, const Target& target) {
  if (stage.kind == Stage::Kind::kDepthwise) return ChooseDepthwiseTile(stage, target);
  const Contraction& c = stage.contraction;
  const Expr& left = stage.exprs[c.left];
  const MicroKernel plain{.levels = 1, .multiplies = 1, .instructions = 1};
  const MicroKernel& kernel = c.narrow != nullptr ? *c.narrow : plain;
  const bool sums_floats = IsFloat(left.dtype) || c.narrow == nullptr;
  const int64_t all_vectors = CeilDiv(stage.extent(c.column), NativeLanes(stage, target));
  const std::optional<int64_t> stride = left.index.Stride(c.row);
  const bool scattered =
      !stride || HasHoles(stage, c.row) || *stride * SizeOf(left.dtype) % kL1WayBytes == 0;
  // One for the left operand, one for a product that is not fused, and any for cutting words up.
  const bool fuses = sums_floats ? target.has_fma : kernel.instructions == kernel.multiplies;
  const int spare_registers =
      (fuses ? 1 : 2) + (kernel.right_bits == 4 ? 2 : 0) + (c.saturates != kNone ? 1 : 0);
  const double epilogue = BodyCycles(stage);

  const auto tile_cycles = [&](int r, int64_t v) {
    if (v == 0) return 0.0;
    const double unfused = sums_floats && !fuses ? 2 : 1;
    const double multiplies = unfused * kernel.multiplies * r * v;
    const double arithmetic = unfused * kernel.instructions * r * v + kernel.widening * v;
    // Floats are loaded one by one, and narrower numbers a word or two at a time.
    const double rows_loaded = r * (left.dtype == DType::kFloat32 ? kernel.levels : 1.0);
    const double streamed =
        1.0 * v * StepBytes(stage, target) + 1.0 * r * kernel.levels * SizeOf(left.dtype);
    const double step =
        std::max({multiplies / kPorts, (rows_loaded + v) / kPorts,
                  fuses || sums_floats ? kFmaLatency * kernel.multiplies : 0,
                  (arithmetic + rows_loaded + v + 2) / kIssueWidth, streamed / kL2Bandwidth});
    return Steps(stage) * (step + (rows_loaded + 2.0 * v) * kExposedLoadCycles) + r * v * epilogue +
           kMicroTileCycles;
  };

  const bool has_all_rows =
      fewest == stage.rows() && fewest == stage.extent(c.row) && stage.limits.empty();
  MicroTile best{.cycles = std::numeric_limits<double>::infinity()};
  const int most_vectors = c.has_wide_panels
                               ? std::min(kMostVectors, kWidePanelBytes / target.vector_bytes)
                               : kMostVectors;
  for (int v = 1; v <= std::min<int64_t>(most_vectors, all_vectors); ++v) {
    const int64_t bytes = int64_t{v} * target.vector_bytes;
    if (v < all_vectors && kCacheLineBytes % bytes != 0 && bytes % kCacheLineBytes != 0) continue;
    const int per_row = v * kernel.registers_per_sum();
    const int fitting = (target.vector_registers - per_row - spare_registers) / per_row;
    // One row reads each vector of weights once, and so need not hold them.
    if (fitting < 1 && per_row * (c.block_term != kNone ? 2 : 1) > kMostVectors) continue;
    const int most = static_cast<int>(std::min<int64_t>(
        {fewest, std::max(fitting, 1), scattered ? kMostScatteredRows : kMostRows}));
    for (int r = most; r > most / 2; --r) {
      const auto across = [&](int height) {
        return FloorDiv(all_vectors, v) * tile_cycles(height, v) +
               tile_cycles(height, all_vectors % v);
      };
      const int64_t tiles = CeilDiv(rows, r);
      if (tiles * across(r) < best.cycles) best = {r, v, tiles * across(r)};
      const auto spare = static_cast<int>(tiles * r - rows);
      if (!has_all_rows || spare == 0 || spare >= tiles) continue;
      const double mixed =
          kSecondTileMargin * ((tiles - spare) * across(r) + spare * across(r - 1));
      if (mixed < best.cycles) best = {r, v, mixed, spare};
    }
  }
  return best;
}

bool PrefersInnerProducts(int64_t columns, int64_t run, int64_t depth, int lanes) {
  const double vectors = 1.0 * depth / run * CeilDiv(run, lanes);
  return columns * (vectors + kHorizontalSumCycles) < depth * CeilDiv(columns, lanes) / 1.5;
}

bool PrefersWidePanels(int64_t depth, int64_t line_bytes) {
  const int64_t bytes = depth * line_bytes;
  // Narrow panels that begin in the same set of L1 are slowest to read side by side. A wide panel
  // that is partly empty wastes what the hardware prefetches.
  return depth * kCacheLineBytes % kL1WayBytes == 0 && line_bytes % kWidePanelBytes == 0 &&
         bytes >= kLeastWidelyPackedBytes && bytes <= kMostWidelyPackedBytes;
}

bool PrefersWidenedWeights(int64_t depth, int64_t columns) {
  return depth <= kMostWidenedDepth && depth * columns <= kMostWidenedWeights;
}

bool PrefersPackedLeft(int64_t stride_bytes, int64_t depth, const Target& target) {
  // Each level takes a line, and in effect all those in the sets that the stride passes over.
  const int64_t level_bytes = std::max(std::gcd(stride_bytes, kL1WayBytes), kCacheLineBytes);
  return stride_bytes >= kLeastFarStrideBytes && depth * level_bytes >= 2 * target.l1_bytes;
}

int64_t ChoosePackingBand(int64_t depth, int64_t line_bytes, const Target& target) {
  if (line_bytes < kLeastFarStrideBytes || depth * line_bytes <= target.l2_bytes / 2) return depth;
  int64_t band = kMostPackedLines;
  while (depth % band != 0) --band;
  return band;
}

int64_t ChooseReductionParts(int64_t points, int64_t terms) {
  if (points > kMostUndividedPoints) return 1;
  return std::min({points * terms / kLeastPartElements, terms / kLeastPartTerms, kMostParts});
}

int ChooseWinogradTile(DimsView output, int64_t channels, const Target& target) {
  const int64_t filters = output[3];
  if (std::min(channels, filters) < kLeastWinogradChannels) return 0;
  const int lanes = target.Lanes(DType::kFloat32);
  // The cycles for `rows` products with each of `matrices` weight matrices, which come from memory.
  // Prefetching hides only part of the shorter behind the longer.
  const auto products = [&](int64_t matrices, int64_t rows) {
    const double weights = 1.0 * matrices * channels * filters;
    const double arithmetic = weights * rows / lanes / (target.has_fma ? kPorts : 1);
    const double memory = weights * sizeof(float) / kMemoryBandwidth;
    return std::max(arithmetic, memory) + std::min(arithmetic, memory) / 2;
  };
  double best = products(9, output[0] * output[1] * output[2]) / kWinogradMargin;
  int choice = 0;
  for (int tile : {2, 4}) {
    const int64_t tiles = output[0] * CeilDiv(output[1], tile) * CeilDiv(output[2], tile);
    const int64_t points = int64_t{tile + 2} * (tile + 2);
    const double cycles = products(points, tiles) +
                          kWinogradTransformCycles * tiles * points * (channels + filters) / lanes;
    if (cycles < best) std::tie(best, choice) = std::pair(cycles, tile);
  }
  return choice;
}

}  // namespace tracefuse::plan
