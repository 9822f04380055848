// The primitives that become other stages on a GPU than on a CPU.
#pragma once

#include "codegen/plan/lower/fusion.h"

namespace tracefuse::plan {

// In gpu_attention.cc. False, with nothing added, unless `dot` is the last product of attention.
bool LowerAttention(Fusion& fusion, const Node& dot, BufferId result);

// In gpu_scans.cc. `folded` has the elements before, along and after the axis, and the totals have
// the dtype `wide`.
void LowerGpuScan(Fusion& fusion, const Node& scan, DimsView folded, DType wide, BufferId result);

// In gpu_sorts.cc. Stores the positions of the `count` smallest keys of each row of a matrix.
void AddGpuSort(Fusion& fusion, BufferId keys, DimsView sizes, int64_t count, BufferId result);
// False, with nothing added, if visiting the updates in order is as fast.
bool LowerSortedScatter(Fusion& fusion, const Node& scatter, DType wide, BufferId result);

// In gpu_loops.cc. The trips of a loop in which the host has nothing to decide, or else 0.
int64_t KnownTrips(const Node& loop);
void AddCountedLoop(Fusion& fusion, int64_t trips, Block body);

}  // namespace tracefuse::plan
