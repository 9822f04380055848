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

// Opens a loop over whole tiles in `columns`, and follows it with the narrower last tile.
void ForEachColumnTile(const Body& body, Range columns,
                       absl::FunctionRef<void(const Body&, const ColumnTile&)> emit);

// Asks for the cache lines that EmitEpilogue will touch and that differ from row to row.
void PrefetchEpilogue(const Body& body, const plan::Index& first_row, const ColumnTile& columns);

// Finishes and stores the sums, which are in row-major order.
void EmitEpilogue(const Body& body, const plan::Index& first_row, const ColumnTile& columns,
                  const ir::Values& sums);

}  // namespace tracefuse::cpu
