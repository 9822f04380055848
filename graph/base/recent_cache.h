// A short list of what was made before.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

namespace tracefuse {

// It is searched in order, most recently used first. When it is full, the last entry goes. The
// caller does any locking.
template <typename Entry, size_t kCapacity>
class RecentCache {
 public:
  // The first entry that `fits`, or null. The test may run code that changes the cache.
  template <typename Predicate>
  std::shared_ptr<const Entry> Find(const Predicate& fits) {
    for (size_t i = 0; i < entries_.size(); ++i) {
      std::shared_ptr<const Entry> entry = entries_[i];
      if (!fits(*entry)) continue;
      if (const auto place = std::ranges::find(entries_, entry); place != entries_.end())
        std::rotate(entries_.begin(), place, place + 1);
      return entry;
    }
    return nullptr;
  }

  std::shared_ptr<const Entry> Add(Entry entry) {
    auto added = std::make_shared<const Entry>(std::move(entry));
    entries_.insert(entries_.begin(), added);
    if (entries_.size() > kCapacity) entries_.pop_back();
    return added;
  }

 private:
  std::vector<std::shared_ptr<const Entry>> entries_;
};

}  // namespace tracefuse
