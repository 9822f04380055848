#include "tracing/eager/context.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

#include "graph/autodiff/autodiff.h"
#include "tracing/eager/eager_op.h"
#include "tracing/eager/handles.h"
#include "tracing/transforms/tape.h"

namespace tracefuse {
namespace {

using Outputs = std::vector<absl::StatusOr<Tensor>>;
using Operands = absl::InlinedVector<Tensor, 4>;

class PendingHandle : public Handle {
 public:
  PendingHandle(Type type, std::shared_future<Outputs> outputs, size_t index)
      : type_(std::move(type)), outputs_(std::move(outputs)), index_(index) {}
  const Type& type() const override { return type_; }
  bool is_ready() const override {
    return outputs_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  const absl::StatusOr<Tensor>& Read() const override { return outputs_.get()[index_]; }

 private:
  Type type_;
  std::shared_future<Outputs> outputs_;
  size_t index_;
};

absl::Status ReadAll(absl::Span<const Value> values, Operands& tensors) {
  for (const Value& value : values) {
    if (const Tensor* tensor = value.constant()) {
      tensors.push_back(*tensor);
    } else {
      TRACEFUSE_ASSIGN_OR_RETURN(tensors.emplace_back(), Read(value));
    }
  }
  return absl::OkStatus();
}

Outputs RunWhenReady(const NodeSpec& spec) {
  Operands inputs;
  const absl::Status read = ReadAll(spec.inputs, inputs);
  const absl::StatusOr<std::vector<Tensor>> results =
      read.ok() ? internal::RunOp(spec, {}, inputs) : read;
  if (!results.ok()) return {spec.types.size(), results.status()};
  return {results->begin(), results->end()};
}

thread_local Context* innermost_context = nullptr;

EagerContext& ThreadContext() {
  thread_local EagerContext context;
  return context;
}

}  // namespace

bool internal::EnableEagerByDefault() {
  Builder::SetFallback([]() -> Builder& { return ThreadContext(); });
  return true;
}

Context::Context() : enclosing_(std::exchange(innermost_context, this)) { RecordLocations(); }

Context::~Context() {
  // Contexts that the C API owns may end in any order.
  Context** link = &innermost_context;
  while (*link != nullptr && *link != this) link = &(*link)->enclosing_;
  if (*link == this) *link = enclosing_;
  for (GradientTape* tape : tapes_) tape->context_ = nullptr;
}

Context* Context::Current() {
  const Builder* innermost = Innermost();
  if (innermost == nullptr) return &ThreadContext();
  return innermost == innermost_context ? innermost_context : nullptr;
}

std::vector<GradientTape*> Context::Tapes() const {
  if (enclosing_ == nullptr || !is_eager() || !enclosing_->is_eager()) return tapes_;
  std::vector<GradientTape*> tapes = enclosing_->Tapes();
  tapes.insert(tapes.end(), tapes_.begin(), tapes_.end());
  return tapes;
}

bool Context::IsWatched(const Value& value) const {
  return std::ranges::any_of(Tapes(), [&](const GradientTape* tape) { return tape->Sees(value); });
}

bool Context::IsWatchedAnywhere(const Value& value) const {
  return IsWatched(value) || (enclosing_ != nullptr && enclosing_->IsWatchedAnywhere(value));
}

Values Context::Emit(NodeSpec spec) {
  if (!spec.inputs.empty() && spec.inputs[0].handle() != nullptr &&
      spec.inputs[0].dtype() == DType::kResource) {
    return internal::ApplyToVariable(spec);
  }
  if (!is_taping() ||
      std::ranges::none_of(spec.inputs, [&](const Value& x) { return IsWatched(x); })) {
    return Execute(std::move(spec));
  }
  RecordedOp step{spec};
  step.outputs = Execute(std::move(spec));
  if (status().ok() && internal::FirstFailure(step.outputs).ok() && Infer(step.spec)) {
    for (GradientTape* tape : Tapes()) tape->Record(step);
  }
  return step.outputs;
}

// Runs tasks in order, and finishes them all before it ends.
class EagerContext::Worker {
 public:
  ~Worker() {
    Post({});
    thread_.join();
  }

  void Post(std::packaged_task<Outputs()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    posted_.notify_one();
  }

 private:
  void Serve() {
    while (true) {
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [&] { return !tasks_.empty(); });
      std::packaged_task<Outputs()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      if (!task.valid()) return;
      task();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::packaged_task<Outputs()>> tasks_;
  std::thread thread_{&Worker::Serve, this};
};

EagerContext::EagerContext(Timing timing)
    : worker_(timing == Timing::kAsynchronous ? std::make_unique<Worker>() : nullptr) {}
EagerContext::~EagerContext() = default;

Values EagerContext::Settle(Values values) {
  if (status().ok()) return values;
  values.assign(std::max<size_t>(values.size(), 1), ToValue(TakeStatus()));
  return values;
}

absl::StatusOr<Values> EagerContext::Compute(absl::Span<const Value> inputs, internal::Reach,
                                             internal::Work work) {
  Operands tensors;
  TRACEFUSE_RETURN_IF_ERROR(ReadAll(inputs, tensors));
  absl::StatusOr<std::vector<Tensor>> results = work({}, tensors);
  if (!results.ok()) return results.status();
  Values values;
  values.reserve(results->size());
  for (Tensor& result : *results) values.push_back(ToValue(std::move(result)));
  return values;
}

Values EagerContext::Execute(NodeSpec spec) {
  if (worker_ != nullptr) Propagate(internal::FirstFailure(spec.inputs));
  if (!status().ok()) return Settle(Failed(spec));
  if (spec.inputs.empty() && spec.op == "Const") {
    if (const Tensor* value = std::get_if<Tensor>(spec.attrs.Find("value")))
      return {ToValue(*value)};
  }
  if (worker_ != nullptr && !Infer(spec)) return Settle(Failed(spec));

  const auto is_static = [](const Type& type) { return type.shape.is_static(); };
  if (worker_ == nullptr || spec.types.empty() || !std::ranges::all_of(spec.types, is_static)) {
    absl::StatusOr<Values> values = Compute(
        spec.inputs, replicas_.device != 0 ? internal::ReachOf(spec) : internal::Reach::kInputs,
        [&](const internal::Site& site, absl::Span<const Tensor> inputs) {
          return internal::RunOp(spec, site, inputs);
        });
    if (values.ok()) return *std::move(values);
    Propagate(values.status());
    return Settle(Failed(spec));
  }
  std::packaged_task<Outputs()> task([spec]() mutable {
    Outputs outputs = RunWhenReady(spec);
    spec.inputs.clear();  // Or each result would keep its whole history alive.
    return outputs;
  });
  const std::shared_future<Outputs> outputs = task.get_future();
  worker_->Post(std::move(task));
  Values values;
  for (const Type& type : spec.types)
    values.emplace_back(std::make_shared<PendingHandle>(type, outputs, values.size()));
  return values;
}

}  // namespace tracefuse
