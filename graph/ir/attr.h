// The attributes of a node.
#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/string_view.h"
#include "graph/base/tensor.h"

namespace tracefuse {

class Graph;

// A function that an op calls. `body` is null until the name is looked up in a library.
struct FunctionAttr {
  std::string name;
  std::shared_ptr<const Graph> body;
  bool operator==(const FunctionAttr&) const = default;
};

// A list without elements has no kind in a GraphDef. It is stored as empty Dims.
using Attr = std::variant<int64_t, float, bool, std::string, DType, Shape, Tensor, FunctionAttr,
                          Dims, std::vector<float>, std::vector<bool>, std::vector<std::string>,
                          std::vector<DType>, std::vector<Shape>, std::vector<Tensor>,
                          std::vector<FunctionAttr>>;

// Attrs by name, in the names' order.
class AttrMap {
 public:
  using Entry = std::pair<std::string, Attr>;

  AttrMap() = default;
  AttrMap(std::initializer_list<Entry> entries);

  void Set(absl::string_view name, Attr value);
  void Erase(absl::string_view name);
  const Attr* Find(absl::string_view name) const;

  // The attr if it is there and of this kind, and otherwise T's default. The builder checks kinds
  // against the op's signature, so a rule can read the attrs that its op declares without care.
  template <typename T>
  const T& Get(absl::string_view name) const {
    static const T kDefault{};
    const T* value = std::get_if<T>(Find(name));
    return value ? *value : kDefault;
  }
  int64_t Int(absl::string_view name) const { return Get<int64_t>(name); }
  float Float(absl::string_view name) const { return Get<float>(name); }
  bool Bool(absl::string_view name) const { return Get<bool>(name); }
  const std::string& String(absl::string_view name) const { return Get<std::string>(name); }
  const Dims& Ints(absl::string_view name) const { return Get<Dims>(name); }

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  bool empty() const { return entries_.empty(); }
  bool operator==(const AttrMap&) const = default;

 private:
  std::vector<Entry> entries_;
};

// A short form for messages and text dumps.
std::string ToString(const Attr& attr);

}  // namespace tracefuse
