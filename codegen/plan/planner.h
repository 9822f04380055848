// From a graph of primitives to a plan.
#pragma once

#include "absl/status/statusor.h"
#include "codegen/plan/program.h"
#include "codegen/plan/target.h"
#include "graph/base/options.h"
#include "graph/ir/graph.h"

namespace tracefuse::plan {

struct Options {
  Target target;
  JitOptions jit;
  // Lays weights out as for a batch of one, so that plans for several batch sizes can share them.
  bool batch_independent_weights = false;
  // The last so many results are the next values of the last parameters, and are written there.
  // Each is true if a failed call must leave all of it as it was.
  std::vector<bool> state;
};

absl::StatusOr<Program> MakePlan(const Graph& primitives, const Options& options);

// Whether the graph has products that the level's extension makes faster. A level without an
// extension always counts as a gain.
bool GainsFrom(const Graph& primitives, const Target& target, const JitOptions& options);

}  // namespace tracefuse::plan
