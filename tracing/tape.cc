#include "tracing/tape.h"

#include <algorithm>

#include "graph/ops/functions.h"

namespace tracefuse {

GradientTape::GradientTape(Use use) : context_(Context::Current()), use_(use) {
  if (context_ != nullptr) context_->tapes_.push_back(this);
}

GradientTape::~GradientTape() {
  if (context_ != nullptr) std::erase(context_->tapes_, this);
}

void GradientTape::Record(const Step& step) {
  if (is_spent_ ||
      std::ranges::none_of(step.spec.inputs, [&](const Value& x) { return watched_.contains(x); }))
    return;
  watched_.insert(step.outputs.begin(), step.outputs.end());
  steps_.push_back(step);
}

Values GradientTape::Gradient(const Values& targets, const Values& sources, const Values& seeds) {
  Builder& builder = Builder::Current();
  if (&builder != context_) Fail("a tape only works in the context in which it was made");
  if (is_spent_) Fail("this tape has given a gradient already: make it persistent to ask again");
  for (const Value& target : targets) {
    if (target.dtype() == DType::kInvalid) builder.Propagate(Read(target).status());
  }
  for (size_t i = 0; i < std::min(seeds.size(), targets.size()); ++i) {
    if (seeds[i] &&
        (seeds[i].dtype() != targets[i].dtype() || !Refine(seeds[i].shape(), targets[i].shape()))) {
      Fail("the seed ", seeds[i].type(), " does not fit its target ", targets[i].type());
    }
  }
  Values gradients(sources.size());
  if (builder.status().ok()) {
    // A persistent tape goes on recording meanwhile, so this works on a copy.
    is_spent_ = use_ == Use::kOnce;
    const std::vector<Step> steps = is_spent_ ? std::move(steps_) : steps_;
    gradients = Backpropagate(steps, targets, seeds, sources);
  }
  Context* current = Context::Current();
  return current != nullptr ? current->Settle(std::move(gradients)) : gradients;
}

Values CustomGradient(const Values& inputs, const Values& outputs,
                      const std::function<Values(const Values&)>& gradient) {
  Step step{.spec = {.op = "IdentityN", .def = FindOp("IdentityN"), .inputs = inputs}};
  for (const Value& output : outputs) step.outputs.push_back(StopGradient(output));
  step.gradient = [gradient](const OpCall&, const Values&, const Values& dys) {
    return gradient(dys);
  };
  if (Context* context = Context::Current()) {
    for (GradientTape* tape : GradientTape::TapesOf(*context)) tape->Record(step);
  }
  return step.outputs;
}

}  // namespace tracefuse
