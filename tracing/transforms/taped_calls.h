// Compiled functions under an eager tape. The tape records a call as one step, whose derivatives
// are compiled functions too. They compute the function's inner values again.
#pragma once

#include <memory>

#include "runtime/cache.h"
#include "tracing/functions/traced_parts.h"

namespace tracefuse::internal {

// One function's derivatives, for each kind of operands and each choice of those that are watched.
class TapedCalls {
 public:
  class Derivatives;

  // Null if the call must be recorded op by op, because the function has no gradient as a graph.
  // It must neither write variables nor draw random numbers.
  std::shared_ptr<Derivatives> Find(const TracedParts& function, const Values& operands);

  static void Record(std::shared_ptr<Derivatives> derivatives, const Values& operands,
                     const Values& results);

 private:
  SpecializationCache<Derivatives> cache_;
};

}  // namespace tracefuse::internal
