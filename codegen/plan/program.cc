#include "codegen/plan/program.h"

#include <algorithm>
#include <numeric>

namespace tracefuse::plan {
namespace {

void AddOnce(std::vector<BufferId>& list, BufferId buffer) {
  if (std::ranges::count(list, buffer) == 0) list.push_back(buffer);
}

}  // namespace

BufferId Program::AddBuffer(Buffer buffer) {
  buffers.push_back(std::move(buffer));
  return static_cast<BufferId>(buffers.size()) - 1;
}

void ForEachAccess(const Stage& stage, AccessVisitor visit) {
  for (const Expr& expr : stage.exprs) {
    if (expr.kind == Expr::Kind::kLoad) visit(expr.buffer, false);
  }
  for (const Store& store : stage.stores) visit(store.buffer, true);
}

void ForEachAccess(const Program& program, const Step& step, AccessVisitor visit) {
  if (step.kind == Step::Kind::kLaunch) {
    for (const Stage& stage : program.kernels[step.kernel].stages) ForEachAccess(stage, visit);
  }
  for (size_t i = 0; i < step.buffers.size(); ++i) {
    visit(step.buffers[i], step.kind == Step::Kind::kCopy && i == 1);
  }
  for (const Block& block : step.blocks) {
    for (const Step& inner : block) ForEachAccess(program, inner, visit);
  }
}

void ForEachBlock(Block& block, absl::FunctionRef<void(Block&)> visit) {
  for (Step& step : block) {
    for (Block& inner : step.blocks) ForEachBlock(inner, visit);
  }
  visit(block);
}

void ForEachStep(const Block& block, absl::FunctionRef<void(const Step&)> visit) {
  for (const Step& step : block) {
    visit(step);
    for (const Block& inner : step.blocks) ForEachStep(inner, visit);
  }
}

std::vector<AccessCount> CountAccesses(const Program& program) {
  std::vector<AccessCount> counts(program.buffers.size());
  for (const Step& step : program.steps) {
    ForEachAccess(program, step, [&](BufferId buffer, bool writes) {
      ++(writes ? counts[buffer].writes : counts[buffer].reads);
    });
  }
  return counts;
}

std::vector<BufferId> BuffersOf(const Stage& stage) {
  std::vector<BufferId> buffers;
  ForEachAccess(stage, [&](BufferId buffer, bool) { AddOnce(buffers, buffer); });
  if (stage.fetched_for_later != kNone) AddOnce(buffers, stage.fetched_for_later);
  return buffers;
}

std::vector<BufferId> OperandsOf(const Program& program, const Kernel& kernel) {
  std::vector<BufferId> operands;
  for (const Stage& stage : kernel.stages) {
    ForEachAccess(stage, [&](BufferId buffer, bool) {
      if (program.buffers[buffer].space != Buffer::Space::kScratch) AddOnce(operands, buffer);
    });
  }
  return operands;
}

std::vector<BufferId> OperandsOf(const Program& program, const Step& native_loop) {
  std::vector<BufferId> operands;
  ForEachAccess(program, native_loop, [&](BufferId buffer, bool) {
    if (program.buffers[buffer].space != Buffer::Space::kScratch) AddOnce(operands, buffer);
  });
  return operands;
}

std::vector<std::string> OriginsOf(const Kernel& kernel) {
  Stage all;
  for (const Stage& stage : kernel.stages) {
    for (const std::string& origin : stage.origins) all.AddOrigin(origin);
  }
  return all.origins;
}

std::pair<int64_t, int64_t> RowSize(const Program& program, const Stage& stage) {
  const int64_t size = program.buffers[stage.stores[0].buffer].size;
  const int64_t common = std::gcd(size, stage.rows());
  return {size / common, stage.rows() / common};
}

void DropEmptyLaunches(const Program& program, Block& block) {
  std::erase_if(block, [&](const Step& step) {
    return step.kind == Step::Kind::kLaunch && program.kernels[step.kernel].stages.empty();
  });
}

}  // namespace tracefuse::plan
