// A block sorts one row in shared memory with a bitonic network. A row that is too short for
// that goes to one thread's heap.
#include <bit>

#include "codegen/emit/heap_sort.h"
#include "codegen/gpu/emit.h"

namespace tracefuse::gpu {
namespace {

// Shares the numbers below `count` among the block's threads, and waits for all of them.
void InParallel(int64_t count, absl::FunctionRef<void(ir::Value)> body) {
  ir::For(0, plan::CeilDiv(count, plan::kGpuBlockThreads), [&](ir::Value round) {
    const ir::Value first =
        Cast(ir::Constant(ir::kIndex, round), DType::kInt32) * plan::kGpuBlockThreads;
    const ir::Value i = first + ir::ThreadId();
    If(i < count, [&] { body(i); });
  });
  ir::Barrier();
}

void SortInBlock(const Body& row) {
  const plan::Stage& stage = row.stage();
  const plan::Store& store = stage.stores[0];
  const DType dtype = stage.exprs[store.value].dtype;
  const int64_t count = stage.extent(stage.inner_loops[0]);
  const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
  const auto key = [&](ir::Value i) { return Offset(ir::SharedMemory(), dtype, i); };
  const auto position = [&](ir::Value i) { return Offset(key(size), DType::kInt32, i); };

  // The filling has the largest key and the latest positions, so it ends up last.
  const ir::Value largest = ir::FromBits(dtype, plan::IdentityBits(dtype, Combiner::kMin));
  InParallel(size, [&](ir::Value i) {
    const auto load = [&] { return At(row, stage.inner_loops[0], i).Evaluate(store.value); };
    Store(key(i), IfElse(i < count, load, largest));
    Store(position(i), i);
  });
  // Runs of `run` are merged, alternately up and down, by exchanges over a shrinking `gap`.
  const ir::Values start = {ir::Constant(DType::kInt32, 2), ir::Constant(DType::kInt32, 1)};
  ir::DoWhile(start, [&](const ir::Values& carried) -> ir::Values {
    const ir::Value run = carried[0];
    const ir::Value gap = carried[1];
    InParallel(size / 2, [&](ir::Value pair) {
      const ir::Value low = pair + (pair & -gap);
      const ir::Value high = low + gap;
      const ir::Values keys = {Load(key(low), dtype), Load(key(high), dtype)};
      const ir::Values positions = {Load(position(low), DType::kInt32),
                                    Load(position(high), DType::kInt32)};
      const ir::Values tests = {keys[0] == keys[1], positions[0] < positions[1], keys[0] < keys[1]};
      const ir::Value ascends = Select(tests[0], tests[1], tests[2]);
      If(ascends ^ ((low & run) == 0), [&] {
        for (int side : {0, 1}) {
          Store(key(side == 0 ? high : low), keys[side]);
          Store(position(side == 0 ? high : low), positions[side]);
        }
      });
    });
    const ir::Value is_merged = gap == 1;
    const ir::Value next_run = Select(is_merged, run * 2, run);
    return {next_run <= size, next_run, Select(is_merged, run, gap >> 1)};
  });
  InParallel(stage.extent(stage.inner_loops[1]), [&](ir::Value i) {
    const ir::Value sorted = Load(position(i), DType::kInt32);
    Store(At(row, stage.inner_loops[1], i).Address(store.buffer, DType::kInt32, store.address),
          sorted);
  });
}

}  // namespace

void EmitSort(const Body& body, Range rows) {
  const plan::Stage& stage = body.stage();
  if (stage.teams.size > 1) return SortInBlock(At(body, stage.loops[0], rows.begin));
  const ir::Value row = rows.begin + Cast(ir::ThreadId(), rows.begin.dtype());
  If(row < rows.end, [&] { ir::EmitHeapSort(At(body, stage.loops[0], row)); });
}

}  // namespace tracefuse::gpu
