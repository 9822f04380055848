// What the micro-kernels share: the walk over a contraction's columns, and its epilogue.
#pragma once

#include "codegen/cpu/emit.h"

namespace tracefuse::cpu {

// The columns that a micro-kernel holds in registers.
struct ColumnTile {
  plan::Index first;
  int vectors = 1;
  int last_lanes = 1;  // How many of the last vector's lanes count.

  // `body` across one of the vectors.
  Body At(const Body& body, int vector) const;
};

// The rows of a register tile. They follow each other, unless variable dims leave holes.
class TileRows {
 public:
  TileRows(plan::Index first, int count) : first_(std::move(first)), count_(count) {}
  // Each is below `extent`.
  TileRows(Body& body, const ir::Values& rows, int64_t extent);

  int count() const { return count_; }
  // `body` at the tile's row `i`.
  Body At(Body body, const plan::Index& i) const;

 private:
  plan::Index first_;
  int count_;
  std::vector<plan::Index> listed_;
  ir::Value list_;  // The same on the stack, for a row that a loop picks.
};

// Opens a loop over whole tiles in `columns`, and follows it with the narrower last tile.
void ForEachColumnTile(const Body& body, Range columns,
                       absl::FunctionRef<void(const Body&, const ColumnTile&)> emit);

// Asks for the cache lines that EmitEpilogue will touch and that differ from row to row.
void PrefetchEpilogue(const Body& body, const TileRows& tile, const ColumnTile& columns);

// Finishes and stores the sums, which are in row-major order.
void EmitEpilogue(const Body& body, const TileRows& tile, const ColumnTile& columns,
                  const ir::Values& sums);

}  // namespace tracefuse::cpu
