#include "tools/cli/timing.h"

#include <algorithm>

#include "graph/base/size.h"

namespace tracefuse::cli {

TimingFlags& AddTimingFlags(Command& command) {
  auto& flags = command.Keep<TimingFlags>();
  command.Option("--seconds", flags.seconds, "S", "How long to time for. Default: 1")
      .Option("--runs", flags.runs, "N", "How many calls to time, instead")
      .Flag("--json", flags.json, "Print JSON");
  return flags;
}

absl::StatusOr<TimedModel> TimedModel::Create(const ModelFlags& flags) {
  TimedModel timed;
  const Stopwatch compiling;
  TRACEFUSE_ASSIGN_OR_RETURN(timed.model_, OpenModel::Open(flags));
  TRACEFUSE_ASSIGN_OR_RETURN(timed.callable_, timed.model_.MakeCallable());
  const double before_inputs = compiling.seconds();
  TRACEFUSE_ASSIGN_OR_RETURN(timed.inputs_, timed.model_.InputValues(/*make_up=*/true));
  const std::vector<Type> types = timed.model_.KnownInputTypes();
  for (size_t i = 0; i < types.size(); ++i) {
    for (int axis = 0; axis < types[i].shape.rank(); ++axis) {
      const int64_t dim = types[i].shape.dim(axis);
      if (Varies(dim) && timed.inputs_[i].dims()[axis] < Most(dim)) timed.is_at_bounds_ = false;
    }
  }
  const Stopwatch specializing;
  TRACEFUSE_ASSIGN_OR_RETURN(timed.compiled_, timed.callable_->Prepare(timed.inputs_));
  const Executor* executor = timed.compiled_->executor.get();
  // Clusters after a host op are only compiled by the first call.
  if (executor != nullptr && executor->whole() == nullptr) TRACEFUSE_RETURN_IF_ERROR(timed.Call());
  timed.compile_seconds_ = before_inputs + specializing.seconds();

  if (executor == nullptr || executor->whole() == nullptr || timed.callable_->has_state())
    return timed;
  timed.whole_ = executor->whole();
  for (const Tensor& input : timed.inputs_) timed.input_buffers_.push_back(input.data());
  for (const Value& result : executor->graph().results) {
    TRACEFUSE_ASSIGN_OR_RETURN(timed.outputs_.emplace_back(),
                               Tensor::Allocate(result.dtype(), result.dims()));
    timed.output_buffers_.push_back(timed.outputs_.back().mutable_data());
  }
  return timed;
}

absl::Status TimedModel::Call(Timeline* timeline) {
  if (whole_ == nullptr || (timeline != nullptr && whole_->kernels().empty())) {
    return callable_->Call(inputs_, timeline).status();
  }
  if (timeline == nullptr) return whole_->Run(input_buffers_, output_buffers_);
  launches_.clear();
  TRACEFUSE_RETURN_IF_ERROR(whole_->Run(input_buffers_, output_buffers_, &launches_));
  for (const KernelLaunch& launch : launches_) {
    timeline->events.push_back(
        {{compiled_, &whole_->kernels()[launch.kernel]}, launch.start_ns, launch.end_ns});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> Repeat(const TimingFlags& flags,
                                           absl::FunctionRef<absl::Status(bool is_timed)> call) {
  // Long enough to fill the caches and wake the workers.
  const double warm_up_seconds = std::min(0.1, flags.seconds / 10);
  const Stopwatch warming;
  do {
    TRACEFUSE_RETURN_IF_ERROR(call(false));
  } while (warming.seconds() < warm_up_seconds);

  std::vector<double> times;
  const Stopwatch total;
  do {
    const Stopwatch one;
    TRACEFUSE_RETURN_IF_ERROR(call(true));
    times.push_back(one.seconds());
  } while (flags.runs > 0 ? times.size() < flags.runs : total.seconds() < flags.seconds);
  std::sort(times.begin(), times.end());
  return times;
}

}  // namespace tracefuse::cli
