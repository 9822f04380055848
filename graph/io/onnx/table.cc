#include "graph/io/onnx/table.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "graph/io/onnx/element_type.h"

namespace tracefuse::onnx {
namespace {

template <typename T>
T Read(const AttrMap& attrs, const char* name, const char* kind, std::optional<T> fallback) {
  const Attr* attr = attrs.Find(name);
  Require(attr != nullptr || fallback.has_value(), "it lacks the attribute '", name, "'");
  if (attr == nullptr) return *std::move(fallback);
  Require(std::holds_alternative<T>(*attr), "the attribute '", name, "' must be ", kind,
          ", but is ", ToString(*attr));
  return std::get<T>(*attr);
}

}  // namespace

int64_t Operator::Int(const char* name, std::optional<int64_t> fallback) const {
  return Read(attrs, name, "an integer", fallback);
}

float Operator::Float(const char* name, std::optional<float> fallback) const {
  return Read(attrs, name, "a float", fallback);
}

std::string Operator::String(const char* name, const char* fallback) const {
  return Read(attrs, name, "a string",
              fallback != nullptr ? std::optional<std::string>(fallback) : std::nullopt);
}

std::string Operator::Choice(const char* name, std::initializer_list<const char*> choices) const {
  std::string chosen = String(name, *choices.begin());
  Require(std::ranges::count(choices, chosen) > 0, "the attribute '", name, "' is '", chosen,
          "', which is not supported; it may be ", absl::StrJoin(choices, ", "));
  return chosen;
}

DType Operator::Type(const char* name, DType fallback) const {
  if (fallback != DType::kInvalid && Int(name, 0) == 0) return fallback;
  const ElementType type = ElementType::Of(Int(name));
  Require(type.dtype != DType::kInvalid && type.bits == 0, "the type ", type.name,
          " is not supported as its '", name, "'");
  return type.dtype;
}

Dims Operator::Ints(const char* name) const { return Read<Dims>(attrs, name, "integers", Dims()); }

std::vector<float> Operator::Floats(const char* name) const {
  return Read(attrs, name, "floats", std::optional(std::vector<float>()));
}

std::vector<std::string> Operator::Strings(const char* name) const {
  return Read(attrs, name, "strings", std::optional(std::vector<std::string>()));
}

Value Operator::IntsOrInput(const char* name, size_t input) const {
  Require(!Has(name) || !(*this)[input], "it has '", name, "' as an attribute and as an input");
  return Has(name) ? Input(Ints(name)).As(DType::kInt64) : (*this)[input];
}

const OpTable& OpTable::Get() {
  static const OpTable* const kTable = [] {
    auto* table = new OpTable;
    AddFamilies(*table);
    return table;
  }();
  return *kTable;
}

Translation& OpTable::Add(absl::string_view signature, Value (*rule)(Operator&)) {
  return AddClosure(signature, [rule](Operator& op) { return Values{rule(op)}; });
}

Translation& OpTable::Add(absl::string_view signature, Values (*rule)(Operator&)) {
  return AddClosure(signature, rule);
}

Translation& OpTable::AddClosure(absl::string_view signature,
                                 std::function<Values(Operator&)> rule) {
  const std::vector<std::string> parts = absl::StrSplit(signature, absl::ByAnyChar("()"));
  return ops_[parts.at(0)] = {absl::StrSplit(parts.at(1), ' ', absl::SkipEmpty()),
                              absl::StrSplit(parts.at(2), ' ', absl::SkipEmpty()), std::move(rule)};
}

const Translation* OpTable::Find(const std::string& name) const {
  const auto found = ops_.find(name);
  return found != ops_.end() ? &found->second : nullptr;
}

Values PerAxis(const Value& values, const Value& axes, int rank, const Input& fill) {
  const Values given = ElementsOf(values);
  const Value filler = fill.As(values.dtype());
  const std::optional<Dims> known = axes ? KnownInts(axes) : Sequence(0, std::ssize(given));
  if (!known) {
    return ElementsOf(Call("TensorScatterUpdate",
                           {Filled({rank}, filler), ExpandDims(Wrapped(axes, rank), 1), values}));
  }
  Require(known->size() == given.size(), "it has ", given.size(), " numbers for the axes ", *known);
  Values all(rank, filler);
  for (size_t i = 0; i < given.size(); ++i) all[Axis((*known)[i], rank)] = given[i];
  return all;
}

}  // namespace tracefuse::onnx
