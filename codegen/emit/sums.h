// Loops that add floats, cut into blocks. One running total stops taking in small terms as it
// grows, so its error is in proportion to the number of terms. Here each block starts from zero,
// and only its total joins those of the other blocks:
//
//   for i < n: s += x[i]    =>    for b < n/256: { t = 0;  for i in block b: t += x[i];  s += t }
#pragma once

#include "codegen/emit/ir.h"
#include "graph/base/shape.h"

namespace tracefuse::ir {

// For a nest of loops with these `trips`, outermost first, whose body adds `terms` to each total:
// the trips in one block of each loop, so that no total takes more than `longest_run` terms in a
// row. It is 0 for a loop that needs no blocks, as all loops over integers do.
Dims SumBlocks(DType dtype, DimsView trips, int64_t terms, int64_t longest_run);

// As For(0, trips, totals, body), for a body that only adds to the totals, and at most `most`
// trips.
Values ForSum(Value trips, int64_t most, int64_t block, const Values& totals,
              absl::FunctionRef<Values(Value, const Values&)> body);

}  // namespace tracefuse::ir
