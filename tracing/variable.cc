#include "tracing/variable.h"

namespace tracefuse {
namespace {

thread_local internal::VariableLifter* lifter = nullptr;

}  // namespace

namespace internal {

VariableLifter::VariableLifter(TracingContext& context)
    : context(context), outer(std::exchange(lifter, this)) {}
VariableLifter::~VariableLifter() { lifter = outer; }

VariableLifter::Lifted& VariableLifter::Lift(const std::shared_ptr<Value>& storage) {
  for (Lifted& variable : variables) {
    if (variable.storage == storage) return variable;
  }
  const Value parameter = context.Argument(storage->type());
  return variables.emplace_back(Lifted{storage, parameter, parameter});
}

}  // namespace internal

Value Variable::Get() const { return lifter != nullptr ? lifter->Lift(value_).latest : *value_; }

absl::Status Variable::Assign(const Value& value) const {
  Context* context = Context::Current();
  const bool is_eager = context != nullptr && context->is_eager();
  absl::Status status = is_eager ? Read(value).status() : absl::OkStatus();
  if (value.dtype() != value_->dtype() || value.shape() != value_->shape()) {
    status.Update(InvalidArgument("a variable of ", value_->type(), " cannot take ", value.type()));
  }
  if (!is_eager && (lifter == nullptr || &lifter->context != context)) {
    status.Update(
        InvalidArgument("a variable can only be assigned eagerly, or directly inside Jit"));
  }
  if (status.ok()) {
    (is_eager ? *value_ : lifter->Lift(value_).latest) = value;
  } else if (!is_eager) {
    Builder::Current().Fail(status);
  }
  return status;
}

}  // namespace tracefuse
