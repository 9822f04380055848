// Checks a finished plan, by other means than those that made it.
#pragma once

#include "absl/status/status.h"
#include "codegen/plan/program.h"

namespace tracefuse::plan {

// Fails if a step reads a temporary whose memory another has taken, or if an access is out of
// range. An index's range cannot always be proved, so each is tried at its corners and at seeded
// points.
absl::Status VerifyPlan(const Program& program);

}  // namespace tracefuse::plan
