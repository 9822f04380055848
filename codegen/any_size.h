// Calling code that was compiled for variable dims, with tensors.
#pragma once

#include <memory>

#include "passes/sizes/ports.h"
#include "runtime/cluster_runner.h"

namespace tracefuse {

// The inputs' types with the dims that `declared` leaves open made variable, in ranges that hold
// these sizes. A few such ranges cover all sizes, and which one is used follows from the sizes
// alone. Nothing if a size is outside its declared range.
std::optional<std::vector<Argument>> WithRanges(absl::Span<const Argument> declared,
                                                absl::Span<const Tensor> inputs);

class AnySizeProgram {
 public:
  // A GPU moves each buffer whole, and so `needs_bounds`: room for the largest sizes.
  AnySizeProgram(WholeGraph whole, std::shared_ptr<Executable> executable,
                 bool needs_bounds = false)
      : whole_(std::move(whole)), executable_(std::move(executable)), needs_bounds_(needs_bounds) {}

  // From the inputs and the state, to the outputs and the next state.
  TensorsOr Run(absl::Span<const Tensor> arguments, Timeline* timeline) const;
  // The size of each of the program's dims in these inputs.
  Dims SizesOf(absl::Span<const Tensor> inputs) const;
  const WholeGraph& whole() const { return whole_; }
  const std::shared_ptr<Executable>& executable() const { return executable_; }

 private:
  WholeGraph whole_;
  std::shared_ptr<Executable> executable_;
  bool needs_bounds_;
};

}  // namespace tracefuse
