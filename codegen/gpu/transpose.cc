// A map whose loads run along another axis than its store. A block reads a square of each such load
// into shared memory by rows, and reads it back by columns.
#include "codegen/gpu/emit.h"

namespace tracefuse::gpu {

void EmitTranspose(const Body& body, ir::Value tile) {
  constexpr int kSide = plan::kGpuWarpThreads;
  constexpr int kWarps = plan::kGpuBlockThreads / kSide;
  const plan::Stage& stage = body.stage();
  const plan::VarId read = stage.loops[1];
  const plan::VarId written = stage.loops[2];
  const int64_t read_tiles = plan::CeilDiv(stage.extent(read), kSide);
  const int64_t written_tiles = plan::CeilDiv(stage.extent(written), kSide);
  const DType counter = CounterDType(stage.rows());
  tile = Cast(tile, counter);
  const ir::Value first_written = Remainder(tile, written_tiles) * kSide;
  const ir::Value first_read = Remainder(Quotient(tile, written_tiles), read_tiles) * kSide;
  const Body plane = At(body, stage.loops[0], Quotient(tile, written_tiles * read_tiles));

  // Visits this thread's points, with where each transposed load's value is kept.
  const auto for_each_point = [&](bool is_reading, const auto& visit) {
    const ir::Value thread = Cast(ir::ThreadId(), counter);
    for (int line = 0; line < kSide; line += kWarps) {
      ir::Value x = Remainder(thread, kSide);
      ir::Value y = Quotient(thread, kSide) + line;
      if (!is_reading) std::swap(x, y);
      const ir::Value is_read = first_read + x < stage.extent(read);
      If(is_read & (first_written + y < stage.extent(written)), [&] {
        ir::Values places;
        int64_t start = 0;
        for (plan::ExprId id : stage.transposed) {
          const DType dtype = stage.exprs[id].dtype;
          places.push_back(
              Offset(Offset(ir::SharedMemory(), DType::kUInt8, start), dtype, y * (kSide + 1) + x));
          start += plan::TransposeTileBytes(dtype);
        }
        visit(At(At(plane, read, first_read + x), written, first_written + y), places);
      });
    }
  };
  for_each_point(true, [&](Body point, const ir::Values& places) {
    for (size_t i = 0; i < places.size(); ++i)
      Store(places[i], point.Evaluate(stage.transposed[i]));
  });
  ir::Barrier();
  for_each_point(false, [&](Body point, const ir::Values& places) {
    for (size_t i = 0; i < places.size(); ++i) {
      const plan::ExprId id = stage.transposed[i];
      point = point.WithValue(id, Load(places[i], stage.exprs[id].dtype));
    }
    point.EmitStores();
  });
}

}  // namespace tracefuse::gpu
