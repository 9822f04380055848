// Marks the loops whose trips are so short that launching their steps would take most of the time.
// Such a loop is emitted as one function, in which values pass from step to step in registers:
//
//   loop:  launch k0;  while more:  launch k1;  check;  launch k2    =>    launch loop
#include "codegen/plan/cost_model.h"
#include "codegen/plan/transforms.h"

namespace tracefuse::plan {
namespace {

class TripCost {
 public:
  TripCost(const Program& program, const Target& target) : program_(program), target_(target) {}

  // False if the block has a step that only the runtime can take.
  bool Add(const Block& block, bool may_check) {
    return std::ranges::all_of(block, [&](const Step& step) {
      ++exprs_;
      switch (step.kind) {
        case Step::Kind::kLaunch:
          return Add(program_.kernels[step.kernel]);
        case Step::Kind::kCopy:
          cycles_ += 1.0 * program_.buffers[step.buffers[0]].bytes() / kL2Bandwidth;
          return true;
        case Step::Kind::kBranch:
          return std::ranges::all_of(step.blocks,
                                     [&](const Block& inner) { return Add(inner, false); });
        default:
          return step.kind == Step::Kind::kCheck && may_check;
      }
    });
  }

  bool is_small() const {
    return cycles_ <= kMostNativeTripCycles && exprs_ <= kMostNativeLoopExprs;
  }

 private:
  bool Add(const Kernel& kernel) {
    for (const Stage& stage : kernel.stages) {
      if (stage.row_map.halo() > 0) return false;
      cycles_ += StageCycles(stage, target_);
      exprs_ += stage.exprs.size();
    }
    return kernel.tasks() == 1;
  }

  const Program& program_;
  const Target& target_;
  double cycles_ = 0;
  size_t exprs_ = 0;
};

}  // namespace

void JoinSmallLoops(Program& program, const Target& target) {
  ForEachBlock(program.steps, [&](Block& block) {
    for (Step& loop : block) {
      if (loop.kind != Step::Kind::kLoop) continue;
      TripCost trip(program, target);
      loop.is_native =
          trip.Add(loop.blocks[0], false) && trip.Add(loop.blocks[1], true) && trip.is_small();
      if (!loop.is_native) continue;
      for (const DType dtype : {DType::kInt32, DType::kInt64})
        loop.buffers.push_back(program.AddBuffer({.dtype = dtype, .size = 1}));
    }
  });
}

}  // namespace tracefuse::plan
