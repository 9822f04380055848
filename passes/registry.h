// The list of passes, built-in and custom. Internal to passes/.
#pragma once

#include "passes/custom_passes.h"
#include "passes/pipeline.h"

namespace tracefuse {

// The built-in passes of pipeline.cc, in order. `add_custom` appends those of each phase.
std::vector<PassInfo> ListPasses(absl::FunctionRef<void(Phase, std::vector<PassInfo>&)> add_custom);

// Null if there is none.
const PassInfo* FindPass(absl::string_view name);

std::vector<CustomPass> CustomPassesOf(Phase phase);

// Runs it, and checks what it gives. An error names the pass.
GraphOr RunCustomPass(const CustomPass& pass, const GraphPtr& graph);

}  // namespace tracefuse
