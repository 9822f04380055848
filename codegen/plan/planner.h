// From a graph of primitives to a plan.
#pragma once

#include "absl/status/statusor.h"
#include "codegen/plan/program.h"
#include "codegen/plan/target.h"
#include "graph/ir/graph.h"

namespace tracefuse::plan {

struct Options {
  Target target;
  bool winograd = true;
  bool fma = false;  // Whether elementwise products may be fused into the sums that read them.
  // Lays weights out as for a batch of one, so that plans for several batch sizes can share them.
  bool batch_independent_weights = false;
  bool verify = false;
  bool tf32 = false;  // Whether a GPU's float32 products may use its tensor cores.
};

absl::StatusOr<Program> MakePlan(const Graph& primitives, const Options& options);

}  // namespace tracefuse::plan
