// JSON values to print. Only json.cc sees the library's main header, which is slow to compile.
#pragma once

#include <concepts>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>
#include <vector>

#include "graph/ir/graph.h"

namespace tracefuse::cli {

class Json {
 public:
  Json();  // Null.
  Json(bool value);
  Json(double value);
  Json(int64_t value);
  Json(int value) : Json(int64_t{value}) {}
  Json(uint64_t value);
  Json(const std::string& text);
  Json(const char* text) : Json(std::string(text)) {}
  template <typename T>
  Json(const std::vector<T>& elements) : Json(Array()) {
    for (const T& element : elements) Push(element);
  }

  static Json Array();
  static Json Object(std::initializer_list<std::pair<std::string, Json>> members = {});
  // {name, dtype, shape}, with null for an unknown dtype, dim or rank.
  static Json Described(const std::string& name, const Type& type);

  // Copies share their value.
  void Push(const Json& element);
  void Set(const std::string& key, const Json& value);

  std::string ToString() const;
  // Indented, to standard output.
  void Print() const;

 private:
  std::shared_ptr<nlohmann::ordered_json> value_;
};

}  // namespace tracefuse::cli
