// A stage: one loop nest, with the scalar formula that it evaluates and where the results go.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "codegen/plan/index.h"
#include "codegen/plan/micro_kernels.h"
#include "graph/base/dtype.h"
#include "graph/ir/primitive.h"

namespace tracefuse::plan {

using BufferId = int;
using ExprId = int;
inline constexpr int kNone = -1;

struct Expr {
  enum class Kind : uint8_t {
    kLiteral,  // `bits`.
    kIndex,    // `index`, as a number.
    kInRange,  // low <= index < high. With an operand, a size: index < size * bits, at most `high`.
    kLoad,     // buffer[index]. With an operand that is false: zero, and memory is not read.
    kAlias,    // Its operand. Compact removes these.
    kOp,       // An elementwise primitive.
    kCombine,  // `combiner` on two operands.
    kReduce,   // `combiner` on its operand, over all values of `vars`.
    kAccumulator,  // The contraction's sum.
    kRunning,      // `combiner` on its operand, over the last inner loop up to the present point.
  };

  Kind kind = Kind::kLiteral;
  DType dtype = DType::kInvalid;
  absl::InlinedVector<ExprId, 3> operands;
  Primitive op = Primitive::kNone;
  Combiner combiner = Combiner::kAdd;
  // For a product: whether the sum that reads it may skip its rounding. This follows from the graph
  // alone, so a value that is computed in two stages has the same bits in both.
  bool contracts = false;
  // Whether it follows from the variable dims alone, and so is computed once.
  bool is_size = false;
  uint64_t bits = 0;
  BufferId buffer = kNone;
  Index index;
  int64_t low = 0;
  int64_t high = 0;
  std::vector<VarId> vars;
  // A reduction's own vector loop, in a stage that has none.
  VarId vector_var = kNone;
  int lanes = 1;
};

struct Variable {
  int64_t extent = 1;
  // If set, this is no loop: it is that integer, clamped into [0, extent).
  ExprId source = kNone;
  bool ordered = false;  // Whether an iteration may read what an earlier one stored.
};

// The points at which `index` is not below `size` need not be computed, since they lie outside a
// variable dim. Computing them all the same is harmless. Only a limit on a contraction's depth must
// be kept exactly, as must one on a reduction whose size differs from point to point.
struct Limit {
  Index index;
  ExprId size = kNone;
};

struct Store {
  BufferId buffer = kNone;
  Index address;
  ExprId value = kNone;
  ExprId guard = kNone;
};

// The part of a product that one block of a GPU computes, and its way through shared memory.
struct BlockTile {
  // Without tensor cores, the threads form a square of this side.
  static constexpr int kThreadGrid = 16;

  // How neighbouring threads read an operand, and how many elements each takes at once. It lies in
  // shared memory the same way round.
  struct Fetch {
    bool along_depth = false;
    int lanes = 1;
  };

  int rows = 0;
  int columns = 0;
  int depth = 0;
  int run = 1;  // The consecutive columns among a thread's sums.
  // On tensor cores, each warp takes a rectangle, and this many lie below each other. Otherwise 0.
  int warps_down = 0;
  Fetch left;
  Fetch right;

  bool on_tensor_cores() const { return warps_down > 0; }
};

// On a GPU: the threads that share one point's reductions, or one row's sort.
struct Teams {
  int size = 1;
  bool adjacent = true;  // Whether a team's threads are neighbours. If not, the teams are.
};

// The sum of left * right over `depth`, for each batch, row and column. The rest of the stage is
// its epilogue. Both operands are loads, in the accumulator's dtype unless it is `narrow`, and
// consecutive columns of `right` are neighbours within any vector. On a GPU they are any loads, in
// the dtype as stored.
struct Contraction {
  ExprId left = kNone;
  ExprId right = kNone;
  VarId batch = kNone;
  VarId row = kNone;
  VarId column = kNone;
  std::vector<VarId> depth;
  // If its steps take several levels, those are the last variable of the depth.
  const MicroKernel* narrow = nullptr;
  // For weights with a scale for each block of the depth. The innermost loop then sums one block,
  // and this is the float that the block adds to the total, with its sum as the accumulator.
  ExprId block_term = kNone;
  // For kGuardedQuads: whether the column's line of weights at this step might saturate.
  ExprId saturates = kNone;
  // If set, the levels outside these add nothing to the row's sums. The depth is then one loop.
  ExprId first_level = kNone;
  ExprId last_level = kNone;
  // If set, the epilogue has no use for the sum where this does not hold.
  ExprId uses_sum = kNone;
  bool right_is_packed = false;  // In panels, whose padding may be read.
  bool has_wide_panels = false;  // Each is read whole before the next, by one register tile.
  // The micro-kernel holds this many rows of this many vectors in registers.
  int tile_rows = 1;
  int tile_vectors = 1;
  // So many of the last tiles have a row less, if one task has all rows. Then none is done twice.
  int short_tiles = 0;
  // How much of the next columns' weights each step of each register tile fetches ahead.
  int64_t prefetch_bytes = 0;
  bool streams_right = false;  // Whether these columns' weights are too many to stay in L1.
  // Whether each register tile first asks for the lines that its epilogue will load and store.
  bool prefetches_epilogue = false;
  BlockTile block;

  int levels_per_step() const { return narrow != nullptr ? narrow->levels : 1; }
};

// What makes a contraction a depthwise convolution. Its batch is then a line of an output image,
// its row a pixel of that line, and its depth the window's two axes. `left` varies with the column
// too, and its address is meaningful only inside the input image.
struct Window {
  int64_t output_height = 1;
  Dims input;  // These have the height, then the width.
  Dims strides;
  Dims dilations;
  Dims low;
  // Where the image varies: its height and width in a call.
  std::vector<ExprId> sizes;
};

// The rows that a stage computes for the kernel's units [a, b) are
// [a * scale + low, b * scale + high), as far as it has them. `low` and `high` make a halo.
struct RowMap {
  int64_t scale = 1;
  int64_t low = 0;
  int64_t high = 0;

  int64_t halo() const { return high - low; }
};

struct Stage {
  enum class Kind : uint8_t {
    kMap,        // Evaluates the stores at every point.
    kProduct,    // A contraction whose left operand is the same for all columns.
    kDepthwise,  // A contraction with a window.
    // Per row, stores the positions of the smallest keys. The keys are the store's value, over the
    // first inner loop; the second runs over the result.
    kSort,
  };

  Kind kind = Kind::kMap;
  std::vector<Variable> vars;
  std::vector<Expr> exprs;
  std::vector<Store> stores;
  std::vector<Limit> limits;
  // Outermost first. The points of `loops`, in order, are the rows that tasks divide.
  std::vector<VarId> loops;
  std::vector<VarId> inner_loops;
  Contraction contraction;
  Window window;
  // On a GPU, for attention: a product whose columns are the depth of `contraction`. That one's
  // `left` is then a formula of this one's sums, and its softmax along the depth is multiplied.
  Contraction scores;
  // If set, the stage is a slow path behind a fast one. It runs only if this holds, which is taken
  // to be so seldom that it costs nothing. A product's condition may depend on the batch.
  ExprId condition = kNone;

  // A map's vector loop. If it is an inner loop, tasks may divide it too, as a contraction's
  // column.
  VarId vector_var = kNone;
  int lanes = 1;
  // A loop along which some loads are contiguous that are not along the vector loop. It is taken
  // `block` at a time, and those loads are transposed in registers.
  VarId block_var = kNone;
  int block = 1;
  RowMap row_map;
  // Buffers that a map streams from memory, and so fetches ahead.
  std::vector<BufferId> streamed;
  // A later stage's result, which this one fetches at the addresses of its own.
  BufferId fetched_for_later = kNone;
  Teams teams;
  // On a GPU: loads that run along the last loop but one, and so are turned in shared memory.
  std::vector<ExprId> transposed;

  // Whether it changes a table, whose old contents the stages before it may still need.
  bool updates_table = false;
  bool takes_epilogue = false;       // Whether a sole elementwise reader should be merged into it.
  std::string label = "map";         // What it does, for people.
  std::vector<std::string> origins;  // The user's nodes.
  std::string boundary;              // Why its result is stored.
  // By origin: about how many operations it has here, besides those of a contraction's sums.
  std::map<std::string, double> work;

  bool is_contraction() const { return kind == Kind::kProduct || kind == Kind::kDepthwise; }
  bool is_attention() const { return scores.left != kNone; }
  bool is_slow_path() const { return condition != kNone; }
  int64_t extent(VarId var) const { return vars[var].extent; }
  Dims Extents(const std::vector<VarId>& list) const;
  int64_t rows() const { return ElementCount(Extents(loops)); }
  Index At(VarId var) const { return Index::Var(var, extent(var)); }
  Point At(const std::vector<VarId>& list) const;
  // The variable that tasks may divide besides the rows, or kNone.
  VarId column() const;
  // Its expression of the kind kRunning, or kNone.
  ExprId running() const;
  // For a load from a table of 256 bytes, the expression that picks one. Otherwise kNone.
  ExprId LookedUpBy(const Expr& load) const;
  // The loads that a block along `var` would transpose.
  std::vector<ExprId> LoadsAlong(VarId var) const;

  VarId AddVar(int64_t extent);
  std::vector<VarId> AddVars(DimsView extents);
  // A variable that stands for the integer `source`, clamped into [0, extent).
  Index Clamped(ExprId source, int64_t extent);
  void AddOrigin(const std::string& origin, double operations = 0);

  ExprId Add(Expr expr);
  ExprId Literal(DType dtype, double value);
  ExprId Identity(DType dtype, Combiner combiner);
  ExprId Load(DType dtype, BufferId buffer, Index address, ExprId guard = kNone);
  ExprId Op(Primitive op, DType dtype, absl::InlinedVector<ExprId, 3> operands);
  ExprId Convert(ExprId x, DType dtype);
  ExprId Combine(Combiner combiner, ExprId a, ExprId b);
  // `guard` and 0 <= index < size. kNone stands for true, here and in Select.
  ExprId Within(const Index& index, int64_t size, ExprId guard = kNone);
  ExprId Select(ExprId guard, ExprId if_true, ExprId if_false);

  // Visits the index of every expression, store and limit.
  void ForEachIndex(absl::FunctionRef<void(Index&)> visit);
  // Replaces `list` by the point at `position` of its extents.
  void Substitute(const std::vector<VarId>& list, const Index& position);
  // Replaces `list` by one variable, which covers the same points in the same order.
  VarId Flatten(const std::vector<VarId>& list);
  // Splits variables of `list` wherever that removes a division.
  void SplitAtDivisions(std::vector<VarId>& list);
  // Puts operands before their users, and drops aliases, repeats and what no store needs.
  void Compact();
};

// The bits of the combiner's identity.
uint64_t IdentityBits(DType dtype, Combiner combiner);

}  // namespace tracefuse::plan
