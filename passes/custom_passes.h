// Passes that a program adds to every later compilation.
#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse {

enum class Phase : uint8_t {
  kSpecialized,  // TensorFlow's ops with their shapes, once calls are inlined and constants folded.
  kOptimized,    // The same after the built-in rewrites, before the graph is cut into clusters.
  kLowered,      // The primitives of one cluster, before kernels are planned.
};

struct CustomPass {
  std::string name;
  Phase phase = Phase::kOptimized;
  // Gives a graph with the same parameters and results, or an error, which fails that compilation.
  // A cluster whose shapes depend on data passes through each phase again when it runs.
  std::function<absl::StatusOr<GraphPtr>(const GraphPtr&)> run;
};

// The passes of a phase run in the order of their registration. Refuses a name that is taken.
absl::Status RegisterPass(CustomPass pass);
absl::Status UnregisterPass(const std::string& name);

// "specialized", "optimized" or "lowered".
absl::StatusOr<Phase> PhaseFromName(absl::string_view name);

}  // namespace tracefuse
