#include "tools/cli/json.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "graph/base/size.h"
#include "graph/base/status.h"

namespace tracefuse::cli {
namespace {

using Stored = nlohmann::ordered_json;

// Only ASCII comes out, and bytes that are not UTF-8 become U+FFFD.
std::string Dump(const Stored& value, int indent) {
  return value.dump(indent, ' ', true, Stored::error_handler_t::replace);
}

}  // namespace

Json::Json() : value_(std::make_shared<Stored>()) {}
Json::Json(bool value) : Json() { *value_ = value; }
Json::Json(double value) : Json() { *value_ = value; }
Json::Json(int64_t value) : Json() { *value_ = value; }
Json::Json(uint64_t value) : Json() { *value_ = value; }
Json::Json(const std::string& text) : Json() { *value_ = text; }

Json Json::Array() {
  Json array;
  *array.value_ = Stored::array();
  return array;
}

Json Json::Object(std::initializer_list<std::pair<std::string, Json>> members) {
  Json object;
  *object.value_ = Stored::object();
  for (const auto& [key, value] : members) object.Set(key, value);
  return object;
}

Json Json::Described(const std::string& name, const Type& type) {
  Json shape = type.shape.has_rank() ? Array() : Json();
  for (int64_t dim : type.shape.dims())
    shape.Push(dim == kUnknownDim ? Json() : Varies(dim) ? Json(Cat(Dim(dim))) : Json(dim));
  const Json dtype = type.dtype == DType::kInvalid ? Json() : Json(std::string(Name(type.dtype)));
  return Object({{"name", name}, {"dtype", dtype}, {"shape", shape}});
}

void Json::Push(const Json& element) { value_->push_back(*element.value_); }
void Json::Set(const std::string& key, const Json& value) { (*value_)[key] = *value.value_; }

std::string Json::ToString() const { return Dump(*value_, -1); }
void Json::Print() const { std::cout << Dump(*value_, 2) << '\n'; }

}  // namespace tracefuse::cli
