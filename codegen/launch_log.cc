#include "codegen/launch_log.h"

#include <algorithm>
#include <map>

#include "codegen/plan/cost_model.h"
#include "codegen/plan/print.h"
#include "graph/base/status.h"

namespace tracefuse {
namespace {

// A contraction's sums belong to its first origin, and a multiply-add is one operation.
void DivideWork(const plan::Kernel& kernel, KernelInfo& info) {
  std::map<std::string, double> work;
  for (const plan::Stage& stage : kernel.stages) {
    if (stage.is_slow_path() || stage.origins.empty()) continue;
    for (const auto& [origin, operations] : stage.work) work[origin] += operations;
    if (stage.is_contraction())
      work[stage.origins[0]] += static_cast<double>(StageFlops(stage)) / 2;
  }
  double total = 0;
  for (const std::string& origin : info.origins) total += work[origin];
  if (total == 0) return;
  std::ranges::sort(info.origins, {},
                    [&](const std::string& origin) { return std::pair(-work[origin], origin); });
  for (const std::string& origin : info.origins) info.shares.push_back(work[origin] / total);
}

}  // namespace

LaunchLog::LaunchLog(const plan::Program& program, const std::vector<const plan::Step*>& launched) {
  int count = 0;
  for (const plan::Step* step : launched) {
    kernel_of_step_.push_back(static_cast<int>(kernels_.size()));
    if (step == nullptr) continue;
    KernelInfo& info = kernels_.emplace_back(KernelInfo{Cat("k", count)});
    if (step->is_native) {
      plan::Kernel all;
      std::string text;
      plan::ForEachStep({*step}, [&](const plan::Step& inner) {
        if (inner.kind != plan::Step::Kind::kLaunch) return;
        text += Cat("k", count++, ":\n", ToString(program, program.kernels[inner.kernel]));
        std::ranges::copy(program.kernels[inner.kernel].stages, std::back_inserter(all.stages));
      });
      info = {Cat(info.name, "-k", count - 1), "loop", OriginsOf(all), "it is a whole loop"};
      info.plan = std::move(text);
      DivideWork(all, info);
      continue;
    }
    const plan::Kernel& kernel = program.kernels[step->kernel];
    info = {Cat("k", count++), Label(kernel), OriginsOf(kernel), kernel.stages.back().boundary};
    info.plan = ToString(program, kernel);
    DivideWork(kernel, info);
    for (const plan::Stage& stage : kernel.stages) {
      info.flops += StageFlops(stage);
      info.follows_sizes = info.follows_sizes || !stage.limits.empty();
    }
    if (const plan::Stage& stage = kernel.stages[0]; stage.is_attention()) {
      const plan::Contraction& c = stage.scores;
      info.flops += 2 * ElementCount(stage.Extents({c.batch, c.row, c.column, c.depth[0]}));
    }
    for (plan::BufferId buffer : OperandsOf(program, kernel))
      info.bytes += TouchedBytes(program, kernel, buffer);
  }
}

void LaunchLog::Recording::Observe(void* self, int64_t step, int64_t start, int64_t end) {
  const auto* recording = static_cast<const Recording*>(self);
  recording->launches_->push_back({recording->log_.kernel_of_step_[step], start, end});
}

}  // namespace tracefuse
