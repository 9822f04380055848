// The kinds of eager values, and what the files of tracing/ share about values. Internal.
#pragma once

#include <mutex>
#include <vector>

#include "tracing/eager/context.h"

namespace tracefuse::internal {

// One tensor for each of this process's replicas of a parallel device. It reads as an ordinary
// tensor if they are all the same.
class ReplicatedHandle : public Handle {
 public:
  // The components have one dtype.
  ReplicatedHandle(uint64_t device, std::vector<Tensor> components);

  // Null for any other value.
  static const ReplicatedHandle* Of(const Value& value) {
    return dynamic_cast<const ReplicatedHandle*>(value.handle());
  }

  uint64_t device() const { return device_; }
  const std::vector<Tensor>& components() const { return components_; }

  const Type& type() const override { return type_; }
  bool is_ready() const override { return true; }
  const absl::StatusOr<Tensor>& Read() const override;

 private:
  uint64_t device_;
  std::vector<Tensor> components_;
  Type type_;
  mutable std::once_flag compared_;
  mutable absl::StatusOr<Tensor> common_;
};

// Null unless the current context is eager.
EagerContext* CurrentEagerContext();

// Context::Settle, in the current context if there is one.
Values Settled(Values values);

// Fails the current context with `error`, if that is one, and gives at least one failed value.
Values Failures(size_t count, const absl::Status& error = absl::OkStatus());

// The error of the first of `values` that is known to have failed.
absl::Status FirstFailure(absl::Span<const Value> values);

// Without what a Type knows of the elements.
std::vector<Type> TypesOf(absl::Span<const Value> values);

// Replaces each of `results` that lies in the memory of one of `lenders` by a copy.
void Unshare(std::vector<Tensor>& results, absl::Span<const Tensor> lenders);

// Whether a gradient that this thread is recording, in any enclosing context, depends on `value`.
bool CarriesGradient(const Value& value);

inline Values Both(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Values Some(const Values& values, size_t begin, size_t end) {
  return {values.begin() + static_cast<ptrdiff_t>(begin),
          values.begin() + static_cast<ptrdiff_t>(end)};
}

// Applies an op whose first input is a Variable's handle.
Values ApplyToVariable(const NodeSpec& spec);

}  // namespace tracefuse::internal
