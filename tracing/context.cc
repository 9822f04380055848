#include "tracing/context.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "graph/evaluator.h"
#include "tracing/compiled.h"
#include "tracing/tape.h"

namespace tracefuse {
namespace {

using Results = absl::StatusOr<std::vector<Tensor>>;

// Up to this many elements in and out, evaluating an op is quicker than ever compiling it.
constexpr int64_t kMaxEvaluatedElements = 1 << 14;

class ReadyHandle : public Handle {
 public:
  explicit ReadyHandle(absl::StatusOr<Tensor> tensor) : tensor_(std::move(tensor)) {
    if (tensor_.ok()) type_ = {tensor_->dtype(), tensor_->dims()};
  }
  const Type& type() const override { return type_; }
  bool is_ready() const override { return true; }
  const absl::StatusOr<Tensor>& Read() const override { return tensor_; }

 private:
  absl::StatusOr<Tensor> tensor_;
  Type type_;
};

using Outputs = std::vector<absl::StatusOr<Tensor>>;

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

bool IsSmallAndPure(const NodeSpec& spec, absl::Span<const Tensor> inputs) {
  const auto calls = [](const AttrDef& attr) { return attr.kind_name.starts_with("func"); };
  if (spec.def->is_stateful || std::ranges::any_of(spec.def->attrs, calls)) return false;
  const auto is_small = [](const Type& type) {
    return ElementCount(type.shape.dims()) <= kMaxEvaluatedElements;
  };
  return !spec.def->decomposition || (std::ranges::all_of(spec.types, is_small) &&
                                      std::ranges::all_of(inputs, [](const Tensor& x) {
                                        return x.size() <= kMaxEvaluatedElements;
                                      }));
}

// Evaluates an op without static inputs through this thread's cache of decompositions.
Results EvaluateCached(const NodeSpec& spec, absl::Span<const Tensor> inputs) {
  constexpr size_t kMaxVariantsPerOp = 16;
  thread_local absl::flat_hash_map<const OpDef*, std::deque<std::pair<AttrMap, GraphPtr>>> cache;
  auto& variants = cache[spec.def];
  const auto fits = [](const Value& parameter, const Tensor& input) {
    return parameter.dtype() == input.dtype() && parameter.dims() == input.dims();
  };
  for (const auto& [attrs, graph] : variants) {
    if (std::ranges::equal(graph->parameters, inputs, fits) && attrs == spec.attrs)
      return Evaluate(*graph, inputs);
  }
  Builder builder(Builder::Mode::kLower);
  Values parameters;
  for (const Tensor& input : inputs)
    parameters.push_back(builder.Parameter({input.dtype(), input.dims()}));
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph,
                             builder.Finish(ApplyMulti(spec.op, parameters, spec.attrs)));
  if (variants.size() == kMaxVariantsPerOp) variants.pop_back();
  variants.emplace_front(spec.attrs, graph);
  return Evaluate(*graph, inputs);
}

Results Run(const NodeSpec& spec) {
  std::vector<Tensor> inputs;
  for (const Value& input : spec.inputs) {
    TRACEFUSE_ASSIGN_OR_RETURN(inputs.emplace_back(), Read(input));
  }
  if (!IsSmallAndPure(spec, inputs)) return RunCompiledOp(spec, inputs);
  const bool is_cacheable = spec.def->decomposition && !spec.def->has_effect &&
                            std::ranges::none_of(spec.def->inputs, &ArgDef::is_static);
  if (is_cacheable) {
    // A cached graph does not know this call's source line, so a failure is repeated below.
    if (Results results = EvaluateCached(spec, inputs); results.ok()) return results;
  }
  return EvaluateOp(spec, inputs);
}

// An op without results still gives one entry, to carry its error.
Outputs Spread(const Results& results, size_t count) {
  if (!results.ok()) return {std::max<size_t>(count, 1), results.status()};
  return {results->begin(), results->end()};
}

Builder& ThreadContext() {
  thread_local EagerContext context;
  return context;
}

}  // namespace

bool internal::EnableEagerByDefault() {
  Builder::SetFallback(ThreadContext);
  return true;
}

Context* Context::Current() {
  Builder* innermost = Innermost();
  return dynamic_cast<Context*>(innermost != nullptr ? innermost : &ThreadContext());
}

Values Context::Emit(NodeSpec spec) {
  if (tapes_.empty() || spec.inputs.empty()) return Execute(std::move(spec));
  Step step{spec};
  step.outputs = Execute(std::move(spec));
  const bool sound = std::ranges::all_of(
      step.outputs, [](const Value& y) { return y.dtype() != DType::kInvalid; });
  if (sound && status().ok() && Infer(step.spec)) {
    for (GradientTape* tape : tapes_) tape->Record(step);
  }
  return step.outputs;
}

// Runs tasks in order, and finishes them all before it ends.
struct EagerContext::Worker {
  ~Worker() {
    Post({});
    thread.join();
  }
  void Post(std::packaged_task<Outputs()> task) {
    const std::lock_guard lock(mutex);
    tasks.push_back(std::move(task));
    posted.notify_one();
  }
  void Serve() {
    while (true) {
      std::unique_lock lock(mutex);
      posted.wait(lock, [&] { return !tasks.empty(); });
      std::packaged_task<Outputs()> task = std::move(tasks.front());
      tasks.pop_front();
      lock.unlock();
      if (!task.valid()) return;
      task();
    }
  }

  std::mutex mutex;
  std::condition_variable posted;
  std::deque<std::packaged_task<Outputs()>> tasks;
  std::thread thread{&Worker::Serve, this};
};

EagerContext::EagerContext(Timing timing)
    : worker_(timing == Timing::kAsynchronous ? std::make_unique<Worker>() : nullptr) {}
EagerContext::~EagerContext() = default;

Values EagerContext::Settle(Values values) {
  if (!status().ok()) std::ranges::fill(values, ToValue(TakeStatus()));
  return values;
}

Values EagerContext::Failures(const NodeSpec& spec) { return Settle(Failed(spec)); }

Values EagerContext::Execute(NodeSpec spec) {
  for (const Value& input : spec.inputs) {
    if (input.dtype() == DType::kInvalid || input.handle() == nullptr)
      Propagate(Read(input).status());
  }
  if (!status().ok()) return Failures(spec);
  if (const Tensor* value = std::get_if<Tensor>(spec.attrs.Find("value"));
      value != nullptr && spec.op == "Const") {
    return {ToValue(*value)};
  }
  if (!Infer(spec)) return Failures(spec);

  Values values;
  const auto is_static = [](const Type& type) { return type.shape.is_static(); };
  if (worker_ == nullptr || spec.types.empty() || !std::ranges::all_of(spec.types, is_static)) {
    const Results results = Run(spec);
    Propagate(results.status());
    if (!results.ok()) return Failures(spec);
    for (const Tensor& result : *results) values.push_back(ToValue(result));
    return values;
  }
  std::packaged_task<Outputs()> task([spec]() mutable {
    Outputs outputs = Spread(Run(spec), spec.types.size());
    spec.inputs.clear();  // Or each result would keep its whole history alive.
    return outputs;
  });
  const std::shared_future<Outputs> outputs = task.get_future();
  worker_->Post(std::move(task));
  for (const Type& type : spec.types)
    values.emplace_back(std::make_shared<PendingHandle>(type, outputs, values.size()));
  return values;
}

TracingContext::TracingContext() : owner_(*Finish({})) {}

Value TracingContext::Argument(Type type, std::string name) {
  return {Parameter(std::move(type), std::move(name)).node(), 0, owner_};
}

Values TracingContext::Execute(NodeSpec spec) {
  Values values = Builder::Emit(std::move(spec));
  for (Value& value : values) {
    if (value) value = {value.node(), value.index(), owner_};
  }
  return values;
}

Value ToValue(absl::StatusOr<Tensor> tensor) {
  return Value(std::make_shared<ReadyHandle>(std::move(tensor)));
}

absl::StatusOr<Tensor> Read(const Value& value) {
  if (value.handle() != nullptr) return value.handle()->Read();
  if (const Tensor* tensor = value.constant()) return *tensor;
  if (!value) return InvalidArgument("the value is the result of an op that failed");
  return InvalidArgument("the value '", value.name(),
                         "' belongs to a trace, and has no elements outside it");
}

}  // namespace tracefuse
