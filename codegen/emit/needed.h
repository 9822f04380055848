// The values of a loop's variable that a call needs, when dims vary.
#pragma once

#include <vector>

#include "codegen/emit/body.h"
#include "codegen/plan/limits.h"

namespace tracefuse::ir {

class Needed {
 public:
  Needed(Body body, plan::VarId var);

  bool is_all() const { return digits_.empty(); }
  // One past the last needed value. It is a plain number if all are needed.
  Value End() const;
  // Runs `emit` if `value`, which is below End(), is needed.
  void IfHas(Value value, absl::FunctionRef<void()> emit) const;
  // How many needed values are below `value`.
  Value Rank(Value value) const;
  // The `count` needed values from rank `first` on. Those from rank `end` on repeat the one before.
  Values Run(Value first, int count, Value end) const;

 private:
  int64_t extent_;
  std::vector<plan::Digit> digits_;
  Values counts_;  // Of each digit's needed values.
};

}  // namespace tracefuse::ir
