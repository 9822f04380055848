// What the C API's handles hold, and how its errors get from C++ to C. Internal.
//
// Inside one function of the API a failure is thrown, and Guarded() turns it into the status. It
// never passes through a caller's frames, or the library's.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "tracing/c_api.h"
#include "tracing/tracefuse.h"

struct tracefuse_status {
  absl::Status status;
  std::string message;  // With a final zero.
};
struct tracefuse_value {
  tracefuse::Value value;
};
struct tracefuse_list {
  tracefuse_list() = default;
  explicit tracefuse_list(const tracefuse::Values& values);
  tracefuse_list(const tracefuse_list&) = delete;
  tracefuse_list& operator=(const tracefuse_list&) = delete;
  ~tracefuse_list();

  std::vector<const tracefuse_value*> values;
};
struct tracefuse_context {
  std::unique_ptr<tracefuse::Context> context;
};
struct tracefuse_function {
  tracefuse::Function function;
  tracefuse::TracedFunctionPtr traced;  // Null unless the function is a graph.
};

namespace tracefuse::c {

struct Failure {
  absl::Status status;
  bool is_null_argument = false;
};

void Must(const absl::Status& status);
template <typename T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

template <typename T>
T& Need(T* pointer, const char* what) {
  if (pointer == nullptr) throw Failure{InvalidArgument(what, " is NULL"), true};
  return *pointer;
}

template <typename T>
absl::Span<const T> Array(const T* elements, size_t count) {
  return {count > 0 ? &Need(elements, "an array") : nullptr, count};
}

void RunGuarded(tracefuse_status* status, absl::FunctionRef<void()> work);

template <typename Work>
auto Guarded(tracefuse_status* status, Work work) {
  if constexpr (std::is_void_v<decltype(work())>) {
    RunGuarded(status, work);
  } else {
    decltype(work()) result{};
    RunGuarded(status, [&] { result = work(); });
    return result;
  }
}

// From C.

inline std::string Text(const char* text) { return &Need(text, "a string"); }
// NULL entries are empty.
std::vector<std::string> Texts(const char* const* texts, size_t count);
inline const Value& From(const tracefuse_value* value) { return Need(value, "a value").value; }
inline const Function& From(const tracefuse_function* function) {
  return Need(function, "a function").function;
}
Values From(tracefuse_values values, size_t count);
Shape ShapeFrom(int rank, const int64_t* dims);
Type From(const tracefuse_type& type);

// These three handles are the C++ objects themselves.
inline const AttrMap& From(const tracefuse_attrs* attrs) {
  return Need(reinterpret_cast<const AttrMap*>(attrs), "the attrs");
}
inline const Graph& From(const tracefuse_graph* graph) {
  return Need(reinterpret_cast<const Graph*>(graph), "the graph");
}
inline const Node& From(const tracefuse_node* node) {
  return Need(reinterpret_cast<const Node*>(node), "the node");
}

// To C. A failed value, or a failed trace, throws its error.

tracefuse_value* New(const Value& value);
tracefuse_list* New(const Values& values);
tracefuse_type Borrow(const Type& type);
inline const tracefuse_attrs* Borrow(const AttrMap& attrs) {
  return reinterpret_cast<const tracefuse_attrs*>(&attrs);
}
inline const tracefuse_graph* Borrow(const Graph& graph) {
  return reinterpret_cast<const tracefuse_graph*>(&graph);
}
inline const tracefuse_node* Borrow(const Node& node) {
  return reinterpret_cast<const tracefuse_node*>(&node);
}

// Calls back into C with these arguments, and gives the values that it lists.
absl::StatusOr<Values> CallBack(
    const Values& arguments,
    absl::FunctionRef<void(tracefuse_values, size_t, tracefuse_list*, tracefuse_status*)> callback);

// Reads options from attrs, which may be NULL.
class Options {
 public:
  explicit Options(const tracefuse_attrs* attrs)
      : left_(attrs != nullptr ? From(attrs) : AttrMap()) {}

  // Leaves `option` as it is, unless there is an attr of this name.
  template <typename T>
  Options& Take(const char* name, T& option) {
    if (left_.Find(name) != nullptr) option = Must(GetAttr<T>(left_, name));
    left_.Erase(name);
    return *this;
  }
  Options& Take(const char* name, int& option);
  Options& Take(const char* name, double& option);
  // Refuses the attrs that nothing took.
  void Finish() const;

 private:
  AttrMap left_;
};

}  // namespace tracefuse::c
