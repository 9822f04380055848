// The gradient tape, for eager and traced code alike.
#pragma once

#include <functional>
#include <memory>

#include "tracing/eager/context.h"

namespace tracefuse {

struct RecordedOp;  // Internal.

// While it lives, it records the ops of the current context that depend on a watched value. Tapes
// nest: an outer one records an inner one's gradient, which gives higher orders.
class GradientTape {
 public:
  enum class Use { kOnce, kPersistent };

  explicit GradientTape(Use use = Use::kOnce);
  GradientTape(const GradientTape&) = delete;
  GradientTape& operator=(const GradientTape&) = delete;
  ~GradientTape();

  void Watch(const Value& value);
  // Later ops on `value` are not recorded for its sake.
  void Unwatch(const Value& value);

  // The gradients of the sum of `targets`, each weighted by its seed (ones by default). A source
  // that no target depends on gets zeros.
  Values Gradient(const Values& targets, const Values& sources, const Values& seeds = {});

  // Internal: offers a step to each tape that records the current context's ops.
  static void RecordEverywhere(const RecordedOp& step);

 private:
  friend class Context;
  friend class Linearization;
  struct State;

  bool Sees(const Value& value) const;
  void Record(const RecordedOp& step);
  std::vector<RecordedOp> TakeSteps();

  Context* context_;
  std::unique_ptr<State> state_;
};

// Gives `outputs` again, but they depend on `inputs` only through `gradient`, which maps the
// outputs' gradients to the inputs'. In a trace `gradient` is traced at once, and stays in the
// graph.
Values CustomGradient(const Values& inputs, const Values& outputs,
                      const std::function<Values(const Values& dys)>& gradient);

}  // namespace tracefuse
