#include "runtime/kernels.h"

#include <map>
#include <mutex>

#include "graph/base/status.h"

namespace tracefuse {
namespace {

std::mutex mutex;

std::map<std::string, KernelFactory>& Factories() {
  static auto* const factories = new std::map<std::string, KernelFactory>;
  return *factories;
}

}  // namespace

void RegisterKernelFactory(const std::string& op, KernelFactory factory) {
  const std::lock_guard lock(mutex);
  Factories()[op] = std::move(factory);
}

absl::StatusOr<BoundKernel> CreateKernel(const NodeSpec& node) {
  std::unique_lock lock(mutex);
  const auto found = Factories().find(node.op);
  if (found == Factories().end()) return BoundKernel();
  const KernelFactory& factory = found->second;
  lock.unlock();

  std::string subject = node.name.empty() ? node.op : Cat("node '", node.name, "' (", node.op, ")");
  if (!node.location.empty()) subject += " at " + node.location;
  absl::StatusOr<BoundKernel> kernel = factory(node.attrs);
  if (!kernel.ok()) return WithContext(kernel.status(), subject);
  return [subject, kernel = *std::move(kernel)](absl::Span<const Tensor> inputs) {
    absl::StatusOr<std::vector<Tensor>> results = kernel(inputs);
    return results.ok() ? results : WithContext(results.status(), subject);
  };
}

}  // namespace tracefuse
