// The values that variables have outside every trace: sharing them between threads, and keeping
// them in files. Internal.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "tracing/eager/variable.h"

namespace tracefuse::internal {

// Both are one step, so that no reader sees half of a call's writes.
Values StoredValues(absl::Span<const Variable> variables);
void StoreValues(absl::Span<const Variable> variables, Values values);

// While it lives, no other thread writes these variables.
class WriteTurn {
 public:
  explicit WriteTurn(absl::Span<const Variable> variables);

 private:
  absl::InlinedVector<std::unique_lock<std::recursive_mutex>, 4> locks_;
};

// One name for each of some variables.
using VariableNames = std::vector<std::string>;

// The names that saved files give these variables. One without a name takes its entry in `keys`
// or, without those, "variable_N" by its place. Refuses a name that is there twice.
absl::StatusOr<VariableNames> NamesOf(const std::vector<Variable>& variables,
                                      const VariableNames& keys = {});

// SaveVariables and RestoreVariables, with the `keys` of NamesOf. A file that has the variables by
// their places, and not by those keys, is read by places.
absl::Status SaveByKeys(const std::vector<Variable>& variables, const VariableNames& keys,
                        const std::string& path);
absl::Status RestoreByKeys(const std::vector<Variable>& variables, const VariableNames& keys,
                           const std::string& path);

}  // namespace tracefuse::internal
