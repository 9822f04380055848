// Removes a copy by giving its source the target's memory from the start:
//
//   t = a + b;  copy t to y    =>    y = a + b
//
// Lowering passes results, loop state and scattered tables on by copies, which is always right.
// This step makes them updates in place wherever nothing still needs the target's old contents.
#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "codegen/plan/transforms.h"

namespace tracefuse::plan {
namespace {

bool MayFail(const Step& step) {
  return step.kind == Step::Kind::kCheck ||
         std::ranges::any_of(
             step.blocks, [](const Block& block) { return std::ranges::any_of(block, MayFail); });
}

class CopyEliminator {
 public:
  explicit CopyEliminator(Program& program)
      : program_(program), counts_(CountAccesses(program)), heirs_(program.buffers.size()) {
    std::iota(heirs_.begin(), heirs_.end(), 0);
  }

  void Run() {
    ForEachBlock(program_.steps, [&](Block& block) { ShareBuffers(block); });
    for (Kernel& kernel : program_.kernels) {
      for (Stage& stage : kernel.stages) {
        for (Expr& expr : stage.exprs) {
          if (expr.buffer != kNone) expr.buffer = Heir(expr.buffer);
        }
        for (Store& store : stage.stores) store.buffer = Heir(store.buffer);
      }
    }
    ForEachBlock(program_.steps, [&](Block& block) {
      for (Step& step : block) {
        for (BufferId& buffer : step.buffers) buffer = Heir(buffer);
      }
      std::erase_if(block, [&](const Step& step) {
        return step.kind == Step::Kind::kCopy &&
               (step.buffers[0] == step.buffers[1] || program_.buffers[step.buffers[0]].size == 0);
      });
    });
  }

 private:
  struct Access {
    size_t position;  // Of the step, in its block.
    bool writes;
  };
  using Accesses = std::vector<Access>;

  // The buffer that has taken this one's place.
  BufferId Heir(BufferId buffer) {
    while (heirs_[buffer] != buffer) buffer = heirs_[buffer] = heirs_[heirs_[buffer]];
    return buffer;
  }

  // Whether `step`, which writes `source`, would still be right if that were `target`.
  bool CanOverwrite(const Step& step, BufferId source, BufferId target) {
    if (step.kind == Step::Kind::kCopy) return Heir(step.buffers[1]) == source;
    if (step.kind != Step::Kind::kLaunch) return false;
    const std::vector<Stage>& stages = program_.kernels[step.kernel].stages;
    const Stage& stage = stages[0];
    if (stages.size() > 1 || stage.kind != Stage::Kind::kMap || stage.stores.size() > 1)
      return false;
    return std::ranges::all_of(stage.exprs, [&](const Expr& load) {
      return load.buffer == kNone || Heir(load.buffer) != target ||
             load.index == stage.stores[0].address;
    });
  }

  bool CanShare(const Block& block, size_t copy, BufferId source, const Accesses& of_source,
                BufferId target, const Accesses& of_target) {
    if (source == target || program_.buffers[source].space != Buffer::Space::kArena ||
        of_source.size() != counts_[source].reads + counts_[source].writes) {
      return false;
    }
    size_t first = copy;
    size_t last = copy;
    for (const Access& access : of_source) {
      if (access.writes && access.position > copy) return false;
      first = std::min(first, access.position);
      last = std::max(last, access.position);
    }
    if (program_.buffers[target].must_survive_failure &&
        std::any_of(block.begin() + static_cast<ptrdiff_t>(first), block.end(), MayFail))
      return false;
    return std::ranges::all_of(of_target, [&](const Access& access) {
      if (access.position < first || access.position > last || access.position == copy) return true;
      if (access.position > copy) return !access.writes;
      return access.position == first && CanOverwrite(block[first], source, target);
    });
  }

  void ShareBuffers(const Block& block) {
    absl::flat_hash_map<BufferId, Accesses> accesses;
    for (size_t position = 0; position < block.size(); ++position) {
      ForEachAccess(program_, block[position], [&](BufferId buffer, bool writes) {
        accesses[Heir(buffer)].push_back({position, writes});
      });
    }
    for (size_t position = 0; position < block.size(); ++position) {
      if (block[position].kind != Step::Kind::kCopy) continue;
      const BufferId source = Heir(block[position].buffers[0]);
      const BufferId target = Heir(block[position].buffers[1]);
      Accesses& of_source = accesses.at(source);
      Accesses& of_target = accesses.at(target);
      if (!CanShare(block, position, source, of_source, target, of_target)) continue;
      heirs_[source] = target;
      of_target.insert(of_target.end(), of_source.begin(), of_source.end());
      of_source = {};
      counts_[target].reads += counts_[source].reads;
      counts_[target].writes += counts_[source].writes;
    }
  }

  Program& program_;
  std::vector<AccessCount> counts_;
  std::vector<BufferId> heirs_;
};

}  // namespace

void ElideCopies(Program& program) { CopyEliminator(program).Run(); }

}  // namespace tracefuse::plan
