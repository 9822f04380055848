// A plan: buffers, kernels, and the steps that launch them. Plain data, with no MLIR.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "codegen/plan/stage.h"
#include "graph/base/tensor.h"

namespace tracefuse::plan {

// The layout of a product's constant right operand: [batch][column / panel][depth][column % panel],
// with the last panel filled up with zeros. Narrow weights have words of several levels in the
// place of numbers, as micro_kernels.h says.
struct Packing {
  int64_t batches = 1;
  int64_t depth = 1;
  int64_t columns = 1;
  int64_t panel = 1;
  // Where an element is in the tensor.
  int64_t offset = 0;
  int64_t batch_stride = 0;
  int64_t depth_stride = 0;
  int64_t column_stride = 0;
  // If set, the tensor is a 3x3 filter, and the batches are its Winograd transform for output tiles
  // of this width.
  int winograd_tile = 0;

  int word_levels = 1;  // With eight, byte i of a word has level i below level i + 4.
  // If not 0, the buffer is [batch][column], and holds each column's sum times this.
  int sum_factor = 0;
  // If set, it has a bool for each line of the panels: whether that has neighbouring bytes whose
  // products with unsigned ones might not sum in 16 bits.
  bool flags_lines = false;

  int word_elements() const { return std::min(word_levels, 4); }
  int64_t size() const {
    return batches * RoundUp(columns, panel) * depth / word_levels * word_elements();
  }
  Index Address(const Index& batch, const Index& level, const Index& column) const {
    const Index line = (batch * CeilDiv(columns, panel) + column / panel) * (depth / word_levels) +
                       level / word_levels;
    return (line * panel + column % panel) * word_elements() + level % word_elements();
  }
  bool operator==(const Packing&) const = default;
};

// A flat array.
struct Buffer {
  enum class Space : uint8_t { kArena, kConstant, kInput, kOutput, kScratch };

  Space space = Space::kArena;
  DType dtype = DType::kInvalid;
  int64_t size = 0;  // In elements. A scratch buffer holds only a window of them at a time.
  // A byte offset into the arena or a thread's scratch, or which input or output it is.
  int64_t position = 0;
  Tensor contents;  // A constant's, before packing.
  std::optional<Packing> packing;
  // For an input that is state, and is updated where it lies: whether a call that fails must leave
  // all of it as it was.
  bool must_survive_failure = false;

  int64_t bytes() const { return size * SizeOf(dtype); }
};

// Stages that run one after the other on a tile, for each of a grid of tiles. Every stage but the
// last stores into scratch memory.
struct Kernel {
  std::vector<Stage> stages;
  // Task row r takes `tile` units from r * tile; the last takes all that are left.
  int64_t units = 1;
  int64_t tile = 1;
  int64_t row_tasks = 1;
  // A lone stage's columns are divided in the same way.
  int64_t column_tile = 0;
  int64_t column_tasks = 1;
  bool column_major = false;  // Whether consecutive tasks share columns rather than rows.
  bool parallel = false;
  // If not 0, variable dims limit the units. Each call then has only the tasks that it needs, and
  // evens out their tiles in multiples of this.
  int64_t tile_multiple = 0;
  // Of a task's scratch memory: what a GPU's stages use for themselves, at its start, and all of
  // it.
  int64_t staging_bytes = 0;
  int64_t scratch_bytes = 0;

  int64_t tasks() const { return row_tasks * column_tasks; }
  int64_t last_tile() const { return units - (row_tasks - 1) * tile; }
};

struct Step;
using Block = std::vector<Step>;

struct Step {
  enum class Kind : uint8_t {
    kLaunch,
    kCopy,    // From buffers[0] to buffers[1].
    kCheck,   // As Primitive::kCheck, on buffers[0] and buffers[1].
    kPrint,   // As Primitive::kPrint, on the same, with the format as its message.
    kLoop,    // Runs blocks[0], and while that leaves buffers[0] true, blocks[1] and again.
    kBranch,  // Runs the block that buffers[0] names, or the last.
  };

  Kind kind = Kind::kLaunch;
  int kernel = kNone;
  std::vector<BufferId> buffers;
  std::vector<Block> blocks;
  std::string message;
  int stream = 0;
  // Whether a loop is one piece of machine code, with no launches. It then has two more buffers:
  // the number of its check that failed, from 1, and that check's detail.
  bool is_native = false;
  // If not 0, a loop on a GPU runs blocks[1] this often. It has no test, so the host need not wait.
  int64_t trips = 0;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;  // Each has one step that launches it; a merged one is left empty.
  Block steps;
  int64_t arena_bytes = 0;
  int64_t scratch_bytes = 0;

  BufferId AddBuffer(Buffer buffer);
};

using AccessVisitor = absl::FunctionRef<void(BufferId buffer, bool writes)>;

// These visit each load and store, reads first, also in the blocks of a step.
void ForEachAccess(const Stage& stage, AccessVisitor visit);
void ForEachAccess(const Program& program, const Step& step, AccessVisitor visit);

// Visits `block` and those inside it, inner ones first.
void ForEachBlock(Block& block, absl::FunctionRef<void(Block&)> visit);
// Visits the steps of `block` and of those inside it, in order.
void ForEachStep(const Block& block, absl::FunctionRef<void(const Step&)> visit);

// How often a buffer is loaded from and stored to, counting places in the program.
struct AccessCount {
  int reads = 0;
  int writes = 0;
  bool operator==(const AccessCount&) const = default;
};
std::vector<AccessCount> CountAccesses(const Program& program);

// The buffers that a stage touches, in a fixed order.
std::vector<BufferId> BuffersOf(const Stage& stage);
// Those that a launch hands to the kernel: all but scratch.
std::vector<BufferId> OperandsOf(const Program& program, const Kernel& kernel);
std::vector<BufferId> OperandsOf(const Program& program, const Step& native_loop);

// The user's nodes that a kernel computes.
std::vector<std::string> OriginsOf(const Kernel& kernel);

// For a stage that stores into scratch memory: so many elements for so many rows, in lowest terms.
std::pair<int64_t, int64_t> RowSize(const Program& program, const Stage& stage);

// Removes the steps that launch an empty kernel.
void DropEmptyLaunches(const Program& program, Block& block);

}  // namespace tracefuse::plan
