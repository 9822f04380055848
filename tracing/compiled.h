// Compiling traced graphs and large eager ops for this machine. Internal to tracing/.
#pragma once

#include <memory>

#include "tracing/call/callable.h"

namespace tracefuse {

absl::StatusOr<std::unique_ptr<Callable>> MakeCallable(const Graph& graph,
                                                       const PipelineOptions& options = {});

// Runs one op that the builder has checked, through a bounded cache of one-op functions.
TensorsOr RunCompiledOp(const NodeSpec& spec, absl::Span<const Tensor> inputs);

}  // namespace tracefuse
