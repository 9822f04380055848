// Gives each temporary an offset in one block of memory, the arena, so that a call allocates
// nothing. Buffers whose lifetimes do not overlap share their bytes:
//
//   a = f(x);  b = g(a);  c = h(b);  y = k(c)    =>    a and c at offset 0, b after them
#include <algorithm>
#include <map>

#include "codegen/plan/transforms.h"
#include "runtime/core/gpu.h"

namespace tracefuse::plan {
namespace {

// The first and last steps that need a buffer, numbered in the order of the text.
struct Lifetime {
  int first = kNone;
  int last = kNone;
};

void MeasureLifetimes(const Program& program, const Block& block, int& clock,
                      std::vector<Lifetime>& lifetimes) {
  for (const Step& step : block) {
    const int start = ++clock;
    const auto touch = [&](BufferId buffer, bool /*writes*/) {
      if (lifetimes[buffer].first == kNone) lifetimes[buffer].first = start;
      lifetimes[buffer].last = clock;
    };
    // A native loop's buffers are taken not to overlap.
    if (step.blocks.empty() || step.is_native) {
      ForEachAccess(program, step, touch);
      continue;
    }
    touch(step.buffers[0], false);
    for (const Block& inner : step.blocks) MeasureLifetimes(program, inner, clock, lifetimes);
    // What is older than a loop must last for all its trips.
    ForEachAccess(program, step, [&](BufferId buffer, bool writes) {
      if (lifetimes[buffer].first <= start) touch(buffer, writes);
    });
  }
}

// First fit, from the low end, where memory is most likely still in the cache.
class Allocator {
 public:
  int64_t Allocate(int64_t bytes) {
    auto gap = std::ranges::find_if(gaps_, [&](const auto& known) {
      return known.second - known.first >= bytes || known.second == end_;
    });
    if (gap == gaps_.end()) gap = gaps_.emplace(end_, end_).first;
    const auto [begin, end] = *gap;
    gaps_.erase(gap);
    if (begin + bytes < end) gaps_.emplace(begin + bytes, end);
    end_ = std::max(end_, begin + bytes);
    return begin;
  }

  void Free(int64_t begin, int64_t bytes) {
    int64_t end = begin + bytes;
    if (const auto next = gaps_.extract(end)) end = next.mapped();
    auto before = gaps_.lower_bound(begin);
    if (before != gaps_.begin() && (--before)->second == begin) begin = before->first;
    gaps_[begin] = end;
  }

  int64_t end() const { return end_; }

 private:
  std::map<int64_t, int64_t> gaps_;  // From begin to end.
  int64_t end_ = 0;
};

int64_t PlacedBytes(const Buffer& buffer) {
  return RoundUp(std::max<int64_t>(buffer.bytes(), 1), kCacheLineBytes);
}

void PlaceScratch(Program& program, Kernel& kernel) {
  // A GPU moves the start of a window on, to keep its vectors aligned.
  const int64_t slack = kernel.staging_bytes > 0 ? TRACEFUSE_GPU_BUFFER_ALIGNMENT : 0;
  int64_t end = kernel.staging_bytes;
  for (size_t i = 0; i + 1 < kernel.stages.size(); ++i) {
    const Stage& stage = kernel.stages[i];
    Buffer& buffer = program.buffers[stage.stores[0].buffer];
    const int64_t rows = kernel.tile * stage.row_map.scale + stage.row_map.halo();
    const auto [elements, per_rows] = RowSize(program, stage);
    buffer.position = end;
    end +=
        RoundUp(CeilDiv(rows * elements, per_rows) * SizeOf(buffer.dtype) + slack, kCacheLineBytes);
  }
  kernel.scratch_bytes = end;
  program.scratch_bytes = std::max(program.scratch_bytes, end);
}

}  // namespace

void PlaceBuffers(Program& program) {
  for (Kernel& kernel : program.kernels) PlaceScratch(program, kernel);

  std::vector<Lifetime> lifetimes(program.buffers.size());
  int clock = 0;
  MeasureLifetimes(program, program.steps, clock, lifetimes);
  std::vector<std::vector<Buffer*>> born(clock + 1);
  std::vector<std::vector<Buffer*>> dying(clock + 1);
  for (BufferId id = 0; id < lifetimes.size(); ++id) {
    Buffer& buffer = program.buffers[id];
    if (buffer.space != Buffer::Space::kArena || lifetimes[id].first == kNone) continue;
    born[lifetimes[id].first].push_back(&buffer);
    dying[lifetimes[id].last].push_back(&buffer);
  }
  Allocator arena;
  for (int time = 0; time <= clock; ++time) {
    for (Buffer* buffer : born[time]) buffer->position = arena.Allocate(PlacedBytes(*buffer));
    for (const Buffer* buffer : dying[time]) arena.Free(buffer->position, PlacedBytes(*buffer));
  }
  program.arena_bytes = arena.end();
}

}  // namespace tracefuse::plan
