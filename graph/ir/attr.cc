#include "graph/ir/attr.h"

#include <algorithm>
#include <sstream>

#include "absl/strings/escaping.h"

namespace tracefuse {
namespace {

template <typename Entries>
auto LowerBound(Entries& entries, absl::string_view name) {
  return std::partition_point(entries.begin(), entries.end(),
                              [&](const AttrMap::Entry& entry) { return entry.first < name; });
}

template <typename T>
void Print(std::ostream& out, const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    out << '"' << absl::CEscape(value) << '"';
  } else if constexpr (std::is_same_v<T, FunctionAttr>) {
    out << '@' << absl::CEscape(value.name);
  } else if constexpr (requires { value.begin(); }) {
    const char* separator = "";
    out << '[';
    for (const auto& element : value) Print(out << std::exchange(separator, ","), element);
    out << ']';
  } else {
    out << std::boolalpha << value;
  }
}

}  // namespace

AttrMap::AttrMap(std::initializer_list<Entry> entries) {
  entries_.reserve(entries.size());
  for (const auto& [name, value] : entries) Set(name, value);
}

void AttrMap::Set(absl::string_view name, Attr value) {
  const auto place = LowerBound(entries_, name);
  if (place != entries_.end() && place->first == name) {
    place->second = std::move(value);
  } else {
    entries_.emplace(place, std::string(name), std::move(value));
  }
}

void AttrMap::Erase(absl::string_view name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name; });
}

const Attr* AttrMap::Find(absl::string_view name) const {
  for (const auto& [key, value] : entries_) {
    if (key == name) return &value;
  }
  return nullptr;
}

std::string ToString(const Attr& attr) {
  std::ostringstream out;
  std::visit([&](const auto& value) { Print(out, value); }, attr);
  return std::move(out).str();
}

}  // namespace tracefuse
