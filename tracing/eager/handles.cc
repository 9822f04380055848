#include "tracing/eager/handles.h"

#include <algorithm>

#include "runtime/buffers.h"

namespace tracefuse {
namespace {

class ReadyHandle : public Handle {
 public:
  explicit ReadyHandle(absl::StatusOr<Tensor>&& tensor)
      : tensor_(std::move(tensor)),
        type_(tensor_.ok() ? Type{tensor_->dtype(), tensor_->dims()} : Type()) {}

  const Type& type() const override { return type_; }
  bool is_ready() const override { return true; }
  const absl::StatusOr<Tensor>& Read() const override { return tensor_; }

 private:
  absl::StatusOr<Tensor> tensor_;
  Type type_;
};

}  // namespace

Value ToValue(absl::StatusOr<Tensor> tensor) {
  if (tensor.ok() && tensor->dtype() == DType::kInvalid)
    tensor = InvalidArgument("the tensor has no dtype");
  return Value(std::make_shared<ReadyHandle>(std::move(tensor)));
}

absl::StatusOr<Tensor> Read(const Value& value) {
  if (value.handle() != nullptr) return value.handle()->Read();
  if (const Tensor* tensor = value.constant()) return *tensor;
  if (!value) return InvalidArgument("the value is the result of an op that failed");
  return InvalidArgument("the value '", value.name(),
                         "' belongs to a trace, and has no elements outside it");
}

bool IsReady(const Value& value) { return value.handle() == nullptr || value.handle()->is_ready(); }

namespace internal {

ReplicatedHandle::ReplicatedHandle(uint64_t device, std::vector<Tensor> components)
    : device_(device),
      components_(std::move(components)),
      type_{components_[0].dtype(), components_[0].dims()} {
  for (const Tensor& component : components_)
    type_.shape = Generalize(type_.shape, component.dims());
}

const absl::StatusOr<Tensor>& ReplicatedHandle::Read() const {
  std::call_once(compared_, [&] {
    common_ = components_[0];
    if (std::ranges::count(components_, components_[0]) == std::ssize(components_)) return;
    common_ = InvalidArgument(
        "the value differs between replicas: unpack it, or use it on its parallel device");
  });
  return common_;
}

EagerContext* CurrentEagerContext() {
  Context* context = Context::Current();
  return context != nullptr && context->is_eager() ? static_cast<EagerContext*>(context) : nullptr;
}

Values Settled(Values values) {
  Context* context = Context::Current();
  return context != nullptr ? context->Settle(std::move(values)) : values;
}

Values Failures(size_t count, const absl::Status& error) {
  Builder::Current().Propagate(error);
  return Settled(Values(std::max<size_t>(count, 1)));
}

absl::Status FirstFailure(absl::Span<const Value> values) {
  for (const Value& value : values) {
    if (value.dtype() == DType::kInvalid) return Read(value).status();
  }
  return absl::OkStatus();
}

void Unshare(std::vector<Tensor>& results, absl::Span<const Tensor> lenders) {
  // Sorted, since a training step has hundreds of each.
  absl::InlinedVector<std::pair<const std::byte*, Tensor*>, 8> starts;
  for (Tensor& result : results) {
    if (IsNumeric(result.dtype())) starts.emplace_back(result.data(), &result);
  }
  std::ranges::sort(starts);
  for (const Tensor& lender : lenders) {
    const auto from = [&](int64_t offset) {
      return std::ranges::lower_bound(starts, lender.data() + offset, {},
                                      [](const auto& start) { return start.first; });
    };
    for (const auto& [start, result] : std::ranges::subrange(from(0), from(lender.bytes()))) {
      if (result->data() == start) *result = CopyOf(*result);
    }
  }
}

bool CarriesGradient(const Value& value) {
  const Context* context = Context::Current();
  return context != nullptr && context->IsWatchedAnywhere(value);
}

std::vector<Type> TypesOf(absl::Span<const Value> values) {
  std::vector<Type> types;
  for (const Value& value : values) types.push_back({value.dtype(), value.shape()});
  return types;
}

}  // namespace internal
}  // namespace tracefuse
