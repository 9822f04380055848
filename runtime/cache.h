// A bounded cache of what was compiled for some arguments.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/base/recent_cache.h"
#include "graph/ir/clustered_graph.h"

namespace tracefuse {

// Safe to call from several threads.
template <typename T>
class SpecializationCache {
 public:
  // Enough for an image pyramid or a set of batch sizes, and short enough to search in order.
  static constexpr size_t kCapacity = 32;

  using Result = absl::StatusOr<std::shared_ptr<T>>;

  // What was made for the key that `fits`, or null. It spares the caller building a key.
  template <typename Predicate>
  std::shared_ptr<T> Find(Predicate fits) {
    const std::lock_guard lock(mutex_);
    const auto entry = entries_.Find([&](const Entry& each) { return fits(each.first); });
    return entry != nullptr ? entry->second : nullptr;
  }

  Result GetOrMake(absl::Span<const Argument> key, absl::FunctionRef<Result()> make) {
    const auto same = [](const Argument& a, const Argument& b) {
      return a.type.dtype == b.type.dtype && a.type.shape == b.type.shape && a.value == b.value;
    };
    const std::lock_guard lock(mutex_);
    const auto fits = [&](absl::Span<const Argument> known) {
      return std::ranges::equal(known, key, same);
    };
    if (std::shared_ptr<T> found = Find(fits)) return found;
    Result made = make();
    if (made.ok()) entries_.Add({{key.begin(), key.end()}, *made});
    return made;
  }

 private:
  using Entry = std::pair<std::vector<Argument>, std::shared_ptr<T>>;

  std::recursive_mutex mutex_;  // `make` may run the user's code, which may come back here.
  RecentCache<Entry, kCapacity> entries_;
};

}  // namespace tracefuse
