// Estimates of time, in cycles of one core, and every tuning constant of the planner.
#pragma once

#include "codegen/plan/program.h"
#include "codegen/plan/target.h"

namespace tracefuse::plan {

// Fusion.
// Expressions in a stage. LLVM's time grows faster than a basic block does.
inline constexpr int kMostStageExprs = 320;
// Terms in an index. Past this, a chain of reshapes and transposes is cheaper to store.
inline constexpr int kMostIndexWeight = 48;
// Elements of a reduction that is written out term by term, so that it fuses like any other sum.
inline constexpr int kMostUnrolledTerms = 4;
// The same for a pooling window, whose bounds tests then leave the channel loop.
inline constexpr int kMostUnrolledWindow = 9;
// Cheap operations that are recomputed by each reader rather than stored.
inline constexpr int kMostRecomputedOps = 4;
// More are worth it for a value of so many elements that comes from so many times fewer bytes.
inline constexpr int kMostRecomputedMaskOps = 24;
inline constexpr int64_t kLeastRecomputedMask = 4 << 20;
inline constexpr int64_t kLeastMaskGrowth = 32;
// Stages in a kernel. Longer chains gain little, and are seldom alike enough to share code.
inline constexpr int kMostStages = 10;

// Accuracy. The error of a running total grows with the terms that it takes in a row.
// The most that a reduction adds before it starts a new total (codegen/emit/sums.h).
inline constexpr int64_t kLongestReductionRun = 256;
// The same for a product, where a new total means storing a whole register tile.
inline constexpr int64_t kLongestProductRun = 1024;
// Scans and scatters must add in order. With more terms than this, float32 ones add in float64.
inline constexpr int64_t kLongestOrderedRun = 4096;

// Lines of weights that might saturate take twice as long. With a larger share of them than this,
// widening all to 16 bits is faster.
inline constexpr double kMostSaturatingShare = 0.25;

// The longest stride that is loaded as whole vectors and shuffled, rather than gathered.
inline constexpr int kMostShuffledStride = 4;
// Attention of at least this many keys and queries gains by finding what its mask hides.
inline constexpr int64_t kLeastMaskedLength = 512;
inline constexpr int64_t kLeastMaskedRows = 64;
// Fewer points than this are not worth arranging for vectors.
inline constexpr int64_t kLeastVectorisedPoints = 64;

// Loops that are one piece of machine code. A launch costs some tens of cycles, which hardly shows
// in a trip of more than this many.
inline constexpr double kMostNativeTripCycles = 4000;
// The trips between two looks for an interrupt: a few milliseconds at most.
inline constexpr int64_t kNativeTripsPerLaunch = 4096;
// The expressions and steps of such a loop, which are compiled as one function.
inline constexpr size_t kMostNativeLoopExprs = 600;

// A scatter's updates are stored before it if its table has so many times more elements. They may
// read the table, which is then free to be overwritten.
inline constexpr int64_t kLeastTablePerUpdate = 8;

// A heap is the fastest sort if no more than one key in so many is wanted.
inline constexpr int64_t kMostRadixKeysPerResult = 16;
// A radix sort has counters to clear and sum, so up to here it is faster to compare every two keys.
inline constexpr int64_t kMostRankedKeys = 192;
// From this many keys on, digits of 11 bits save a pass over digits of 8.
inline constexpr int64_t kLeastKeysForWideDigits = 4096;

// Where dims vary, a call touches only a part of each row, and is taken to touch so many times
// less.
inline constexpr int64_t kBoundOverUsualSize = 4;

// A temporary this large joins its readers even if their other operands then come from L3, as the
// scores of long attention do. A unit of it may take up to the second size.
inline constexpr int64_t kHugeTemporaryBytes = 32 << 20;
inline constexpr int64_t kMostHugeUnitBytes = 4 << 20;

// Threads.
// Handing a launch to a spinning worker and hearing back takes about 1,500 cycles.
inline constexpr double kLeastParallelKernelCycles = 5000;
// Waking a sleeping worker takes about 50,000.
inline constexpr double kLeastParallelProgramCycles = 60000;
// Claiming a task, and refilling the pipeline and the prefetchers at its start.
inline constexpr double kTaskCycles = 300;
// The work that a memory-bound task is given, so that kTaskCycles hardly shows.
inline constexpr double kMapTaskCycles = 20000;
// Units that a fused kernel must keep, for tasks to be shared out evenly.
inline constexpr int kLeastUnits = 7;
// The trips assumed of a loop.
inline constexpr double kLoopTrips = 32;

// The search for a kernel's tasks.
// A grid must serve any number of cores, so its cost is the sum of its times on these.
inline constexpr int kPlannedCores[] = {2, 8};
// Cores drift apart, so that at a kernel's end one idles for about this share of a task.
inline constexpr double kIdleShareOfTask = 1.0 / 16;
// Enough tasks to even out the load on many cores; any more only add kTaskCycles.
inline constexpr int64_t kMostMapTasks = 256;
inline constexpr int64_t kMostColumnTasks = 32;
// The search ends at tasks this short, of which an eighth is overhead.
inline constexpr double kLeastTaskCycles = 8 * kTaskCycles;
// A task's rows should be a multiple of its register tile's, and these are the usual heights.
inline constexpr int64_t kUsualTileRows[] = {1, 6, 7, 8};

// The shares of a cache that data may fill and still stay there. The rest goes to whatever streams
// through meanwhile.
// Of L1: the scratch rows of a kernel of maps, or the panel that a register tile reads.
inline constexpr double kResidentL1Share = 0.5;
// Of L2: a task's rows or its result, while panels of weights pass by.
inline constexpr double kRowsL2Share = 0.5;
// Of L2: the rows and the weights together.
inline constexpr double kOperandsL2Share = 7.0 / 8;
// The share of a read's time that prefetching does not hide, from L2 and from L3.
inline constexpr double kExposedL2Share = 0.25;
inline constexpr double kExposedL3Share = 0.5;
// How often rows that overflow L2 are taken to be fetched again, for further panels of columns.
inline constexpr double kOverflowFetches = 4;

// Memory, in bytes per cycle and core.
inline constexpr double kL2Bandwidth = 28;
inline constexpr double kL3Bandwidth = 8;
inline constexpr double kMemoryBandwidth = 8;
// The hardware prefetcher stops at the end of a page, so a map asks for the next one itself.
inline constexpr int kStreamAheadBytes = 4096;
// L2 delivers one stream of lines faster than several side by side. A panel this wide is one
// stream, and has sums enough to keep up with it.
inline constexpr int kWidePanelBytes = 256;

// Per vector, or per scalar.
double ExprCycles(const Expr& expr);
// Those of a stage's expressions, each counted once.
double BodyCycles(const Stage& stage);
// A stage's whole work, roughly.
double StageCycles(const Stage& stage, const Target& target);
int64_t StageFlops(const Stage& stage);

// The bytes of a buffer that one launch touches. A gather reads only a part of its table.
int64_t TouchedBytes(const Program& program, const Kernel& kernel, BufferId buffer);

// The lanes of one register, for a stage's widest dtype.
int NativeLanes(const Stage& stage, const Target& target);

// The bytes of a product's right operand that one vector of columns takes in one step.
int64_t StepBytes(const Stage& stage, const Target& target);
// The steps of a product's micro-kernel.
int64_t Steps(const Stage& stage);

// The bytes of a product's right operand that every tile of rows reads again.
int64_t RereadBytes(const Stage& stage);

// Whether weights of this size stay in L2 while a fused kernel's tiles pass through it.
inline bool FitsBesideScratch(int64_t bytes, const Target& target) {
  return bytes <= target.l2_bytes * 5 / 8;
}

struct MicroTile {
  int rows = 1;
  int vectors = 1;
  double cycles = 0;    // For all the rows and columns that it was chosen for.
  int short_tiles = 0;  // As in Contraction.
};

// The fastest register tile for a contraction that is given `rows` of its rows at a time, and never
// fewer than `fewest`.
MicroTile ChooseMicroTile(const Stage& stage, int64_t rows, int64_t fewest, const Target& target);

// Whether a product with few columns is faster as inner products, which run along the depth. The
// depth lies in contiguous runs of `run` elements.
bool PrefersInnerProducts(int64_t columns, int64_t run, int64_t depth, int lanes);

// Whether a single row's weights, in `depth` lines, should lie in wide panels. No target plays a
// part, so that a library's CPU levels share their weights.
bool PrefersWidePanels(int64_t depth, int64_t line_bytes);

// Whether bytes that a micro-kernel would widen in registers are rather stored as 16 bits.
bool PrefersWidenedWeights(int64_t depth, int64_t columns);

// Whether a left operand whose levels lie `stride_bytes` apart is worth copying into panels.
bool PrefersPackedLeft(int64_t stride_bytes, int64_t depth, const Target& target);

// How many of a matrix's `depth` lines are packed together, across all panels. It divides `depth`.
int64_t ChoosePackingBand(int64_t depth, int64_t line_bytes, const Target& target);

// The parts of a reduction of `terms` at each of `points`; fewer than two if it should stay whole.
int64_t ChooseReductionParts(int64_t points, int64_t terms);

// The output tile (2 or 4) with which Winograd beats a direct 3x3 convolution, or 0.
int ChooseWinogradTile(DimsView output, int64_t channels, const Target& target);

}  // namespace tracefuse::plan
