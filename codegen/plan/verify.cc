#include "codegen/plan/verify.h"

#include <algorithm>
#include <map>
#include <random>

#include "graph/base/status.h"

namespace tracefuse::plan {
namespace {

constexpr int kPointsTried = 24;

template <typename... Parts>
absl::Status Fault(const Parts&... parts) {
  return absl::InternalError(Cat("the plan is wrong: ", parts...));
}

// Follows which temporaries the arena holds, through every path of the steps.
class ArenaContents {
 public:
  explicit ArenaContents(const Program& program) : program_(&program) {}

  absl::Status Run(const Block& block) {
    for (const Step& step : block) {
      if (step.kind == Step::Kind::kLoop) {
        TRACEFUSE_RETURN_IF_ERROR(RunLoop(step));
      } else if (step.kind == Step::Kind::kBranch) {
        TRACEFUSE_RETURN_IF_ERROR(RunBranch(step));
      } else {
        TRACEFUSE_RETURN_IF_ERROR(RunPlain(step));
      }
    }
    return absl::OkStatus();
  }

 private:
  bool IsTemporary(BufferId id) const {
    return program_->buffers[id].space == Buffer::Space::kArena && program_->buffers[id].size > 0;
  }

  absl::Status Read(BufferId id) const {
    const auto found = held_.find(program_->buffers[id].position);
    if (!IsTemporary(id) || (found != held_.end() && found->second == id)) return absl::OkStatus();
    return Fault("temp", id, " is needed where the arena does not hold it");
  }

  absl::Status Write(BufferId id) {
    if (!IsTemporary(id)) return absl::OkStatus();
    const auto end_of = [&](BufferId other) {
      return program_->buffers[other].position + program_->buffers[other].bytes();
    };
    if (end_of(id) > program_->arena_bytes) return Fault("temp", id, " ends past the arena");
    const int64_t begin = program_->buffers[id].position;
    auto first = held_.lower_bound(begin);
    if (first != held_.begin() && end_of(std::prev(first)->second) > begin) --first;
    held_.erase(first, held_.lower_bound(end_of(id)));
    held_[begin] = id;
    return absl::OkStatus();
  }

  // A step's tasks run in any order, so all that it touches must be there at once.
  absl::Status RunPlain(const Step& step) {
    absl::Status status;
    ForEachAccess(*program_, step, [&](BufferId id, bool writes) {
      if (writes) status.Update(Write(id));
    });
    ForEachAccess(*program_, step, [&](BufferId id, bool /*writes*/) { status.Update(Read(id)); });
    return status;
  }

  // Keeps what `other` holds too. Returns whether that lost anything.
  bool Meet(const ArenaContents& other) {
    return std::erase_if(held_, [&](const auto& entry) {
             const auto found = other.held_.find(entry.first);
             return found == other.held_.end() || found->second != entry.second;
           }) > 0;
  }

  absl::Status RunLoop(const Step& loop) {
    while (true) {
      ArenaContents tested = *this;
      TRACEFUSE_RETURN_IF_ERROR(tested.Run(loop.blocks[0]));
      TRACEFUSE_RETURN_IF_ERROR(tested.Read(loop.buffers[0]));
      ArenaContents repeated = tested;
      TRACEFUSE_RETURN_IF_ERROR(repeated.Run(loop.blocks[1]));
      if (Meet(repeated)) continue;
      *this = tested;
      return absl::OkStatus();
    }
  }

  absl::Status RunBranch(const Step& branch) {
    TRACEFUSE_RETURN_IF_ERROR(Read(branch.buffers[0]));
    std::vector<ArenaContents> after(branch.blocks.size(), *this);
    for (size_t i = 0; i < after.size(); ++i)
      TRACEFUSE_RETURN_IF_ERROR(after[i].Run(branch.blocks[i]));
    *this = after[0];
    for (const ArenaContents& other : after) Meet(other);
    return absl::OkStatus();
  }

  const Program* program_;
  std::map<int64_t, BufferId> held_;  // By position.
};

// A value for each of a stage's variables.
class TrialPoint {
 public:
  // The first trial is the lowest corner and the second the highest. Others mix ends and insides.
  TrialPoint(const Stage& stage, int trial) : stage_(stage) {
    std::mt19937_64 random(trial);
    for (const Variable& var : stage.vars) {
      const uint64_t choice = trial < 2 ? trial : random() % 3;
      values_.push_back(choice < 2 ? choice * (var.extent - 1)
                                   : random() % std::max<int64_t>(var.extent, 1));
    }
  }

  int64_t operator()(const Index& index) const {
    return index.Substitute([&](VarId var) { return Index(values_[var]); }).constant();
  }

  // A guard that depends on data may hold. One that depends on a size cannot be tried.
  bool MayHold(ExprId guard) const {
    if (guard == kNone) return true;
    const Expr& test = stage_.exprs[guard];
    if (test.kind == Expr::Kind::kInRange)
      return test.operands.empty() && test.low <= (*this)(test.index) &&
             (*this)(test.index) < test.high;
    return test.op != Primitive::kAnd || (MayHold(test.operands[0]) && MayHold(test.operands[1]));
  }

 private:
  const Stage& stage_;
  std::vector<int64_t> values_;
};

absl::Status CheckAccess(const Program& program, const Stage& stage,
                         const std::vector<TrialPoint>& points, BufferId buffer,
                         const Index& address, ExprId guard) {
  const int64_t size = program.buffers[buffer].size;
  if (address.IsWithin(size)) return absl::OkStatus();
  for (const TrialPoint& at : points) {
    if (!at.MayHold(guard) || (at(address) >= 0 && at(address) < size)) continue;
    return Fault("a ", stage.label, " stage reaches element ", at(address), " of ", size,
                 " through ", address);
  }
  return absl::OkStatus();
}

absl::Status CheckRanges(const Program& program, const Stage& stage) {
  std::vector<TrialPoint> points;
  for (int trial = 0; trial < kPointsTried; ++trial) points.emplace_back(stage, trial);
  for (ExprId id = 0; id < stage.exprs.size(); ++id) {
    const Expr& load = stage.exprs[id];
    // The emitter cuts a depthwise window down to the image.
    const bool is_window = stage.kind == Stage::Kind::kDepthwise && id == stage.contraction.left;
    if (load.kind != Expr::Kind::kLoad || is_window) continue;
    TRACEFUSE_RETURN_IF_ERROR(CheckAccess(program, stage, points, load.buffer, load.index,
                                          load.operands.empty() ? kNone : load.operands[0]));
  }
  for (const Store& store : stage.stores) {
    TRACEFUSE_RETURN_IF_ERROR(
        CheckAccess(program, stage, points, store.buffer, store.address, store.guard));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status VerifyPlan(const Program& program) {
  for (const Kernel& kernel : program.kernels) {
    for (const Stage& stage : kernel.stages) TRACEFUSE_RETURN_IF_ERROR(CheckRanges(program, stage));
  }
  return ArenaContents(program).Run(program.steps);
}

}  // namespace tracefuse::plan
