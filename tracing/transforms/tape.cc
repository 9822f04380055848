#include "tracing/transforms/tape.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "graph/autodiff/autodiff.h"
#include "graph/autodiff/carried_gradient.h"
#include "tracing/eager/handles.h"
#include "tracing/functions/function.h"
#include "tracing/functions/traced_parts.h"

namespace tracefuse {
namespace {

using internal::Both;

// A custom gradient may call its own function, as exp's would, so tracing it must end somewhere.
constexpr int kMaxTracedCustomOrder = 4;

Values TraceCustomGradient(const Values& inputs, const Values& outputs,
                           const std::function<Values(const Values&)>& gradient) {
  thread_local int order = 0;
  if (order == kMaxTracedCustomOrder) {
    Values sealed;
    for (const Value& output : outputs) {
      sealed.push_back(Apply("PreventGradient", {output},
                             {{"message", Cat("custom gradients are traced to order ", order)}}));
    }
    return sealed;
  }
  ++order;
  const absl::Cleanup restore = [] { --order; };
  const TracedFunctionPtr rule = Function([&](const Values& dys) {
                                   return WithZeros(gradient(dys), inputs);
                                 }).Trace(internal::TypesOf(outputs));
  const internal::TracedParts& parts = rule->parts();
  absl::Status status = parts.status;
  if (!parts.written.empty()) status.Update(InvalidArgument("it cannot assign a variable"));
  if (!status.ok())
    return internal::Failures(outputs.size(), WithContext(status, "the custom gradient"));
  return CarryGradient(outputs, inputs, internal::OperandsOf(parts, {}), parts.graph);
}

// It runs the user's function, so unlike an op's rule it needs a context and a tape.
Values TransposeCustomGradient(const std::function<Values(const Values&)>& gradient,
                               const Values& outputs, const Values& tangents) {
  GradientTape tape;
  Values dys, targets, seeds;
  for (const Value& y : outputs) tape.Watch(dys.emplace_back(OnesLike(y)));
  const Values dxs = gradient(dys);
  for (size_t i = 0; i < std::min(dxs.size(), tangents.size()); ++i) {
    if (!dxs[i] || !tangents[i]) continue;
    targets.push_back(dxs[i]);
    seeds.push_back(tangents[i]);
  }
  const Values results = tape.Gradient(targets, dys, seeds);
  for (const Value& result : results) {
    if (result) Builder::Current().Propagate(internal::FirstFailure({result}));
  }
  return results;
}

}  // namespace

struct GradientTape::State {
  Use use;
  bool is_spent = false;
  absl::flat_hash_set<Value> watched;
  std::vector<RecordedOp> steps;
};

GradientTape::GradientTape(Use use)
    : context_(Context::Current()), state_(std::make_unique<State>(use)) {
  if (context_ != nullptr) context_->tapes_.push_back(this);
}

GradientTape::~GradientTape() {
  if (context_ != nullptr) std::erase(context_->tapes_, this);
}

void GradientTape::Watch(const Value& value) { state_->watched.insert(value); }
void GradientTape::Unwatch(const Value& value) { state_->watched.erase(value); }

bool GradientTape::Sees(const Value& value) const {
  return IsDifferentiable(value.dtype()) && state_->watched.contains(value);
}

void GradientTape::Record(const RecordedOp& step) {
  if (step.spec.def->stops_gradient && !step.gradient) return;
  if (std::ranges::none_of(step.spec.inputs, [&](const Value& x) { return Sees(x); })) return;
  state_->watched.insert(step.outputs.begin(), step.outputs.end());
  state_->steps.push_back(step);
}

void GradientTape::RecordEverywhere(const RecordedOp& step) {
  for (GradientTape* tape : Context::Current()->Tapes()) tape->Record(step);
}

std::vector<RecordedOp> GradientTape::TakeSteps() { return std::move(state_->steps); }

Values GradientTape::Gradient(const Values& targets, const Values& sources, const Values& seeds) {
  Builder& builder = Builder::Current();
  if (state_->is_spent)
    Fail("this tape has given a gradient already: make it persistent to ask again");
  if (&builder != context_) Fail("a tape only works in the context in which it was made");
  builder.Propagate(internal::FirstFailure(Both(targets, sources)));
  if (seeds.size() > targets.size())
    Fail("there are ", seeds.size(), " seeds for ", targets.size(), " targets");
  for (size_t i = 0; i < std::min(seeds.size(), targets.size()); ++i) {
    if (seeds[i] &&
        (seeds[i].dtype() != targets[i].dtype() || !Refine(seeds[i].shape(), targets[i].shape()))) {
      Fail("the seed ", seeds[i].type(), " does not fit its target ", targets[i].type());
    }
  }
  if (!builder.status().ok()) return internal::Failures(sources.size());

  // A persistent tape goes on recording meanwhile, so this works on a copy.
  const std::vector<RecordedOp> steps =
      state_->use == Use::kOnce ? std::move(state_->steps) : state_->steps;
  if (state_->use == Use::kOnce) {
    state_->is_spent = true;
    state_->watched.clear();
    // So that compiled functions run compiled again.
    std::erase(std::exchange(context_, nullptr)->tapes_, this);
  }
  Values gradients = internal::Settled(Backpropagate(steps, targets, seeds, sources));
  // An asynchronous target may fail though nothing on the way back reads it.
  for (const Value& target : targets) {
    if (target.handle() == nullptr || internal::ReplicatedHandle::Of(target) != nullptr) continue;
    if (const absl::Status status = Read(target).status(); !status.ok())
      return internal::Failures(sources.size(), status);
  }
  return gradients;
}

Values CustomGradient(const Values& inputs, const Values& outputs,
                      const std::function<Values(const Values&)>& gradient) {
  if (internal::CurrentEagerContext() == nullptr)
    return TraceCustomGradient(inputs, outputs, gradient);
  RecordedOp step{.spec = {.op = "IdentityN", .def = FindOp("IdentityN"), .inputs = inputs}};
  for (const Value& output : outputs) step.outputs.push_back(StopGradient(output));
  step.gradient = [gradient](const OpCall&, const Values&, const Values& dys) {
    const Values dxs = gradient(dys);
    for (const Value& dx : dxs) {
      if (dx) Builder::Current().Propagate(internal::FirstFailure({dx}));
    }
    return dxs;
  };
  step.tangent = [gradient](const OpCall&, const Values& ys, const Values& tangents) {
    return TransposeCustomGradient(gradient, ys, tangents);
  };
  GradientTape::RecordEverywhere(step);
  return step.outputs;
}

}  // namespace tracefuse
