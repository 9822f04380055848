// The passes, in the order in which they run.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "graph/base/options.h"
#include "graph/ir/clustered_graph.h"
#include "passes/normalize/resolve_state.h"
#include "passes/sizes/data_sizes.h"

namespace tracefuse {

struct PassInfo {
  const char* name;
  const char* summary;
  bool is_optional;  // Whether it may be disabled.
};

// The registry, in the pipeline's order.
absl::Span<const PassInfo> AllPasses();

// Whether the graphs that this pass gives have been checked and have their types.
bool GivesTypes(const PassInfo& pass);

// The user's options, and what the caller means to do with the graph.
struct PipelineOptions {
  JitOptions jit;
  // For a graph that TensorFlow is to run, which keeps the state of these ops itself.
  bool keep_random_ops = false;
  // For a graph that is only normalised, and may yet be differentiated: custom gradients stay.
  bool keep_gradients = false;
  // For one of several graphs that share their variables.
  WrittenVariables* shared_variables = nullptr;
  // If set, sizes that depend on data become variable dims, with these ranges where nothing else
  // bounds them.
  std::optional<DataSizes::Ranges> ranges;
  // Whether the passes of passes/custom_passes.h run.
  bool custom_passes = true;
  // Sees the graph after each pass that runs.
  std::function<void(const PassInfo& pass, const GraphPtr& graph, double seconds)> observer;
};

// Refuses to disable a pass that does not exist, or that is not optional.
absl::Status CheckOptions(const PipelineOptions& options);

// Step 1, which needs no shapes: a pure graph with only functional control flow and known ops.
absl::StatusOr<PureGraph> Normalize(const Graph& graph, const VariableReader& read_variable,
                                    const PipelineOptions& options);

// Steps 2 and 3: a normalised graph, specialised and simplified. It holds only TensorFlow's ops.
GraphOr Optimize(const GraphPtr& graph, absl::Span<const Argument> arguments,
                 const PipelineOptions& options);

// Step 4: an optimised graph, divided between the compiler and the host.
GraphOr Partition(const GraphPtr& graph, const PipelineOptions& options);

// Step 5: an optimised graph that needs no host, as simplified primitives.
GraphOr ToPrimitives(const GraphPtr& graph, const PipelineOptions& options);

}  // namespace tracefuse
