// Execution contexts: where op functions run. The innermost context of a thread takes its ops.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/autodiff.h"

namespace tracefuse {

class GradientTape;

// A context is current on the thread that made it, for as long as it lives.
class Context : public Builder {
 public:
  // The innermost context, or this thread's own eager one. Null inside a plain Builder.
  static Context* Current();

  Values Emit(NodeSpec spec) final;
  virtual bool is_eager() const = 0;
  bool is_taping() const { return !tapes_.empty(); }

  // `values`, or as many failed ones if something has gone wrong since the last op. An eager
  // context is sound again afterwards.
  virtual Values Settle(Values values) { return values; }

 protected:
  Context() { RecordLocations(); }
  virtual Values Execute(NodeSpec spec) = 0;

 private:
  friend class GradientTape;
  std::vector<GradientTape*> tapes_;
};

// Runs each op. A failure surfaces when its result, or anything made from that, is read.
class EagerContext : public Context {
 public:
  // An asynchronous op returns at once, and runs on the context's own thread, in order.
  enum class Timing { kSynchronous, kAsynchronous };

  explicit EagerContext(Timing timing = Timing::kSynchronous);
  ~EagerContext() override;

  bool is_eager() const override { return true; }
  Values Settle(Values values) override;

 private:
  struct Worker;
  Values Execute(NodeSpec spec) override;
  Values Failures(const NodeSpec& spec);

  std::unique_ptr<Worker> worker_;
};

// Records each op as a node. Its values keep the graph alive, and no other trace takes them.
class TracingContext : public Context {
 public:
  TracingContext();

  bool is_eager() const override { return false; }
  // A parameter of the traced function. Its shape may be partly unknown.
  Value Argument(Type type, std::string name = "");

 private:
  Values Execute(NodeSpec spec) override;

  GraphPtr owner_;
};

// An eager value, whatever the context.
Value ToValue(absl::StatusOr<Tensor> tensor);
// Waits for an eager value, and gives its elements or the error that it carries.
absl::StatusOr<Tensor> Read(const Value& value);

namespace internal {
// Makes op functions run eagerly on a thread that has no context.
bool EnableEagerByDefault();
}  // namespace internal

}  // namespace tracefuse
