// What `bench` and `profile` share: a model made ready, and the loop that times it.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tools/cli/model_flags.h"

namespace tracefuse::cli {

struct TimingFlags {
  double seconds = 1;
  int runs = 0;
  bool json = false;
};

TimingFlags& AddTimingFlags(Command& command);

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

class TimedModel {
 public:
  // Opens and compiles the model, and makes up any missing input.
  static absl::StatusOr<TimedModel> Create(const ModelFlags& flags);

  const OpenModel& model() const { return model_; }
  const Callable::Compiled& compiled() const { return *compiled_; }
  double compile_seconds() const { return compile_seconds_; }
  // Whether each dim that the flags let vary has its largest size.
  bool is_at_bounds() const { return is_at_bounds_; }

  // Computes everything from the inputs. Without the host, the outputs' buffers are reused.
  absl::Status Call(Timeline* timeline = nullptr);

 private:
  OpenModel model_;
  std::unique_ptr<Callable> callable_;
  std::shared_ptr<const Callable::Compiled> compiled_;
  double compile_seconds_ = 0;
  bool is_at_bounds_ = true;
  Executable* whole_ = nullptr;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<const void*> input_buffers_;
  std::vector<void*> output_buffers_;
  std::vector<KernelLaunch> launches_;
};

// Warms up, then calls as often as the flags say. Returns each timed call's seconds, ascending.
absl::StatusOr<std::vector<double>> Repeat(const TimingFlags& flags,
                                           absl::FunctionRef<absl::Status(bool is_timed)> call);

}  // namespace tracefuse::cli
