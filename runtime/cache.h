// A bounded cache of what was compiled for some arguments.
#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/ir/clustered_graph.h"

namespace tracefuse {

// Safe to call from several threads. When it is full, the entry unused for longest goes.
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
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (!fits(entry->first)) continue;
      entries_.splice(entries_.begin(), entries_, entry);
      return entry->second;
    }
    return nullptr;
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
    if (!made.ok()) return made;
    if (entries_.size() == kCapacity) entries_.pop_back();
    entries_.emplace_front(std::vector(key.begin(), key.end()), *made);
    return made;
  }

 private:
  std::recursive_mutex mutex_;  // `make` may run the user's code, which may come back here.
  std::list<std::pair<std::vector<Argument>, std::shared_ptr<T>>> entries_;
};

}  // namespace tracefuse
