// Proves that a model treats each row of its batch alone, and each in the same way. Only then may a
// library cut a batch into pieces of the sizes that it was compiled for.
#pragma once

#include "codegen/library.h"

namespace tracefuse::aot {

// Returns which of the parameters are batched. Every result must be. A refusal names the node.
absl::StatusOr<std::vector<bool>> ProveRowsIndependent(const LibraryModel& model);

}  // namespace tracefuse::aot
