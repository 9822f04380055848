// Execution contexts: where op functions run. The innermost context of a thread takes its ops.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "graph/ir/builder.h"

namespace tracefuse {

class GradientTape;

// Whatever is in `internal` serves the library itself, and may change.
namespace internal {

// The parallel device that a context computes on, or traces for.
struct Replicas {
  uint64_t device = 0;  // 0 for none.
  int count = 1;
  Value ids;
};

// Where one replica's share of some work runs.
struct Site {
  absl::string_view device;    // Empty for the one that the work's own options name.
  std::optional<int> replica;  // Among those of all processes. Nothing outside a parallel device.
};

// What besides its inputs the results of some work depend on.
enum class Reach : uint8_t { kInputs, kRandomState, kOtherReplicas };

using Work =
    absl::FunctionRef<absl::StatusOr<std::vector<Tensor>>(const Site&, absl::Span<const Tensor>)>;

// Makes op functions run eagerly on a thread that has no context.
bool EnableEagerByDefault();

}  // namespace internal

// A context is current on the thread that made it, for as long as it lives.
class Context : public Builder {
 public:
  ~Context() override;

  // The innermost context, or this thread's own eager one. Null inside a plain Builder.
  static Context* Current();

  virtual bool is_eager() const = 0;

  // The rest is internal, as is all that comes from Builder.
  Values Emit(NodeSpec spec) final;
  bool is_taping() const { return !Tapes().empty(); }
  // Whether a tape of this context, or of one that encloses it, follows `value`.
  bool IsWatchedAnywhere(const Value& value) const;

  // `values`, or as many failed ones if something has gone wrong since the last op. An eager
  // context is sound again afterwards.
  virtual Values Settle(Values values) { return values; }

  const internal::Replicas& replicas() const { return replicas_; }

 protected:
  Context();
  virtual Values Execute(NodeSpec spec) = 0;
  bool IsWatched(const Value& value) const;

  internal::Replicas replicas_;

 private:
  friend class GradientTape;
  friend class TracingContext;
  // Those that record its ops. Eager contexts share their values, so an eager context's ops also
  // reach the tapes of the eager contexts directly round it.
  std::vector<GradientTape*> Tapes() const;

  Context* enclosing_;
  std::vector<GradientTape*> tapes_;
};

// Runs each op. A failure surfaces when its result, or anything made from that, is read.
class EagerContext : public Context {
 public:
  // An asynchronous op returns at once, and runs on the context's own thread, in order.
  enum class Timing { kSynchronous, kAsynchronous };

  explicit EagerContext(Timing timing = Timing::kSynchronous);
  ~EagerContext() override;

  bool is_eager() const final { return true; }
  Values Settle(Values values) final;  // Internal.

  // Internal: runs `work` on the elements of `inputs`, wherever this context computes.
  virtual absl::StatusOr<Values> Compute(absl::Span<const Value> inputs, internal::Reach reach,
                                         internal::Work work);

 private:
  class Worker;
  Values Execute(NodeSpec spec) final;

  std::unique_ptr<Worker> worker_;
};

// An eager value, whatever the context.
Value ToValue(absl::StatusOr<Tensor> tensor);
// Waits for an eager value, and gives its elements or the error that it carries.
absl::StatusOr<Tensor> Read(const Value& value);
// False while an asynchronous op is still to compute it.
bool IsReady(const Value& value);

}  // namespace tracefuse
