#include "graph/ir/signature.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/base/status.h"

namespace tracefuse {
namespace {

template <typename T>
const size_t& KindOf() {
  static const size_t kKind = Attr(std::in_place_type<T>).index();
  return kKind;
}

uint32_t Bit(DType dtype) {
  const auto number = static_cast<unsigned>(dtype);
  return number < 32 ? 1U << number : 0;
}

// The dtypes of a named set, or of a dtype's name; 0 for any other word.
uint32_t DTypeSet(absl::string_view name) {
  using enum DType;
  const uint32_t floating = Bit(kFloat16) | Bit(kBFloat16) | Bit(kFloat32) | Bit(kFloat64);
  const uint32_t complex = Bit(kComplex64) | Bit(kComplex128);
  const uint32_t index = Bit(kInt32) | Bit(kInt64);
  const uint32_t integer =
      index | Bit(kInt8) | Bit(kInt16) | Bit(kUInt8) | Bit(kUInt16) | Bit(kUInt32) | Bit(kUInt64);
  if (name == "floating") return floating;
  if (name == "complex") return complex;
  if (name == "index") return index;
  if (name == "integer") return integer;
  if (name == "inexact") return floating | complex;
  if (name == "real") return floating | integer;
  if (name == "number") return floating | integer | complex;
  if (name == "numeric") return floating | integer | complex | Bit(kBool);
  const std::optional<DType> dtype = DTypeFromName(name);
  return dtype ? Bit(*dtype) : 0;
}

std::string DTypeNames(uint32_t set) {
  std::vector<absl::string_view> names;
  for (int number = 1; number < 32; ++number) {
    if ((set >> number & 1) != 0) names.push_back(Name(static_cast<DType>(number)));
  }
  std::sort(names.begin(), names.end());
  return absl::StrJoin(names, ", ");
}

std::optional<size_t> KindNamed(absl::string_view name) {
  static const std::pair<absl::string_view, size_t> kKinds[] = {
      {"int", KindOf<int64_t>()},
      {"float", KindOf<float>()},
      {"bool", KindOf<bool>()},
      {"string", KindOf<std::string>()},
      {"type", KindOf<DType>()},
      {"shape", KindOf<Shape>()},
      {"tensor", KindOf<Tensor>()},
      {"func", KindOf<FunctionAttr>()},
      {"ints", KindOf<Dims>()},
      {"floats", KindOf<std::vector<float>>()},
      {"strings", KindOf<std::vector<std::string>>()},
      {"types", KindOf<std::vector<DType>>()},
      {"shapes", KindOf<std::vector<Shape>>()},
      {"funcs", KindOf<std::vector<FunctionAttr>>()}};
  for (const auto& [kind_name, kind] : kKinds) {
    if (kind_name == name) return kind;
  }
  return std::nullopt;
}

// The text before and after the first separator, trimmed.
std::pair<absl::string_view, absl::string_view> Cut(absl::string_view text,
                                                    absl::string_view separator) {
  const size_t at = text.find(separator);
  if (at == absl::string_view::npos) return {absl::StripAsciiWhitespace(text), ""};
  return {absl::StripAsciiWhitespace(text.substr(0, at)),
          absl::StripAsciiWhitespace(text.substr(at + separator.size()))};
}

// Splits at the commas outside brackets.
std::vector<absl::string_view> Items(absl::string_view text) {
  std::vector<absl::string_view> items;
  size_t start = 0;
  bool in_list = false;
  for (size_t i = 0; i <= text.size(); ++i) {
    if (i < text.size() && (text[i] == '[' || text[i] == ']')) in_list = text[i] == '[';
    if (i < text.size() && (text[i] != ',' || in_list)) continue;
    const absl::string_view item = absl::StripAsciiWhitespace(text.substr(start, i - start));
    if (!item.empty()) items.push_back(item);
    start = i + 1;
  }
  return items;
}

// A literal, with the name of its kind.
std::optional<std::pair<Attr, const char*>> ParseLiteral(absl::string_view text) {
  using Literal = std::pair<Attr, const char*>;
  int64_t integer = 0;
  float real = 0;
  if (text == "true" || text == "false") return Literal(text == "true", "bool");
  if (text == "*") return Literal(Shape(), "shape");
  if (text == "invalid") return Literal(DType::kInvalid, "type");
  if (const std::optional<DType> dtype = DTypeFromName(text)) return Literal(*dtype, "type");
  if (absl::SimpleAtoi(text, &integer)) return Literal(integer, "int");
  if (absl::SimpleAtof(text, &real)) return Literal(real, "float");
  if (absl::ConsumePrefix(&text, "'") && absl::ConsumeSuffix(&text, "'")) {
    return Literal(std::string(text), "string");
  }
  if (!absl::ConsumePrefix(&text, "[") || !absl::ConsumeSuffix(&text, "]")) return std::nullopt;
  Dims list;
  for (const absl::string_view item : Items(text)) {
    if (!absl::SimpleAtoi(item, &list.emplace_back())) return std::nullopt;
  }
  return Literal(list, "ints");
}

AttrDef& Declare(OpDef& def, absl::string_view name, absl::string_view kind) {
  for (AttrDef& attr : def.attrs) {
    if (attr.name == name) return attr;
  }
  return def.attrs.emplace_back(
      AttrDef{std::string(name), KindNamed(kind).value_or(0), std::string(kind)});
}

bool ParseAttr(absl::string_view text, OpDef& def) {
  const auto [declaration, default_text] = Cut(text, "=");
  auto [name, kind] = Cut(declaration, ":");
  if (!default_text.empty()) {
    const auto literal = ParseLiteral(default_text);
    if (!literal) return false;
    def.defaults.Set(name, literal->first);
    if (kind.empty()) kind = literal->second;
  }
  if (kind.empty()) return false;
  if (KindNamed(kind)) {
    Declare(def, name, kind);
    return true;
  }
  AttrDef& attr = Declare(def, name, kind[0] == '\'' ? "string" : "type");
  for (absl::string_view choice : absl::StrSplit(kind, '|')) {
    if (absl::ConsumePrefix(&choice, "'") && absl::ConsumeSuffix(&choice, "'")) {
      attr.choices.emplace_back(choice);
    } else if (const uint32_t set = DTypeSet(choice)) {
      attr.dtypes |= set;
    } else {
      return false;
    }
  }
  return true;
}

bool ParseArgs(absl::string_view text, OpDef& def, std::vector<ArgDef>& args) {
  for (const absl::string_view item : Items(text)) {
    auto [name, type] = Cut(item, ":");
    if (type.empty()) return false;
    ArgDef& arg = args.emplace_back();
    arg.is_static = absl::ConsumePrefix(&name, "static ");
    arg.name = std::string(name);
    if (absl::ConsumePrefix(&type, "list(") && absl::ConsumeSuffix(&type, ")")) {
      arg.type_list_attr = Declare(def, type, "types").name;
      continue;
    }
    if (const auto [count, element] = Cut(type, "*"); !element.empty()) {
      arg.count_attr = Declare(def, count, "int").name;
      type = element;
    }
    if (const std::optional<DType> dtype = DTypeFromName(type)) {
      arg.dtype = *dtype;
    } else {
      arg.type_attr = Declare(def, type, "type").name;
    }
  }
  return true;
}

const std::string& ListAttr(const ArgDef& arg) {
  return arg.count_attr.empty() ? arg.type_list_attr : arg.count_attr;
}

// The length of the input lists that no attr gives: they share the inputs that are left.
int64_t ImpliedListLength(const OpDef& def, int64_t inputs, const AttrMap& attrs) {
  int64_t lists = 0;
  for (const ArgDef& arg : def.inputs) {
    if (!ListAttr(arg).empty() && attrs.Find(ListAttr(arg)) == nullptr) {
      ++lists;
    } else {
      inputs -= std::clamp<int64_t>(ArgCount(arg, attrs), 0, INT32_MAX);
    }
  }
  return lists == 0 ? 0 : std::max<int64_t>(inputs / lists, 0);
}

absl::Status BindInputs(const OpDef& def, const Values& inputs, AttrMap& attrs) {
  const int64_t given = std::ssize(inputs);
  const int64_t implied = ImpliedListLength(def, given, attrs);
  int64_t position = 0;
  for (const ArgDef& arg : def.inputs) {
    if (!ListAttr(arg).empty() && attrs.Find(ListAttr(arg)) == nullptr) {
      std::vector<DType> dtypes;
      for (int64_t i = position; i < std::min(position + implied, given); ++i) {
        dtypes.push_back(inputs[i].dtype());
      }
      attrs.Set(ListAttr(arg), arg.count_attr.empty() ? Attr(dtypes) : Attr(implied));
    }
    const int64_t count = std::min<int64_t>(ArgCount(arg, attrs), INT32_MAX);
    if (!arg.count_attr.empty() && count < 1) {
      return InvalidArgument("input '", arg.name, "' must be a list of at least one tensor");
    }
    for (int64_t i = position; i < std::min(position + count, given); ++i) {
      const DType found = inputs[i].dtype();
      if (found == DType::kInvalid) continue;
      DType expected = arg.dtype;
      if (!arg.type_list_attr.empty()) {
        expected = attrs.Get<std::vector<DType>>(arg.type_list_attr)[i - position];
      } else if (!arg.type_attr.empty()) {
        if (attrs.Find(arg.type_attr) == nullptr) attrs.Set(arg.type_attr, found);
        expected = attrs.Get<DType>(arg.type_attr);
      }
      if (found != expected && expected != DType::kInvalid) {
        return InvalidArgument("input '", arg.name, "' must be ", expected, ", but is ",
                               inputs[i].type());
      }
    }
    position += count;
  }
  if (position != given) return InvalidArgument("takes ", position, " inputs, but has ", given);
  return absl::OkStatus();
}

absl::Status CheckAttr(const AttrDef& attr, const Attr& value) {
  const Dims* list = std::get_if<Dims>(&value);
  if (list != nullptr && list->empty() && attr.kind >= KindOf<Dims>()) return absl::OkStatus();
  if (value.index() != attr.kind) {
    return InvalidArgument("attr '", attr.name, "' must be of kind ", attr.kind_name, ", but is ",
                           ToString(value));
  }
  if (const DType* dtype = std::get_if<DType>(&value)) {
    if (attr.dtypes != 0 && (attr.dtypes & Bit(*dtype)) == 0) {
      return InvalidArgument("'", attr.name, "' must be one of ", DTypeNames(attr.dtypes),
                             ", but is ", *dtype);
    }
  } else if (const std::string* text = std::get_if<std::string>(&value)) {
    if (!attr.choices.empty() && std::ranges::count(attr.choices, *text) == 0) {
      return InvalidArgument("attr '", attr.name, "' must be one of ",
                             absl::StrJoin(attr.choices, ", "), ", but is ", ToString(value));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<OpDef> ParseSignature(absl::string_view signature) {
  const auto [arguments, attrs] = Cut(signature, ";");
  const auto [call, outputs] = Cut(arguments, "->");
  auto [name, inputs] = Cut(call, "(");
  OpDef def;
  def.name = std::string(name);
  const bool sound = !name.empty() && absl::ConsumeSuffix(&inputs, ")") &&
                     ParseArgs(inputs, def, def.inputs) && ParseArgs(outputs, def, def.outputs) &&
                     std::ranges::all_of(Items(attrs), [&](absl::string_view attr) {
                       return ParseAttr(attr, def);
                     });
  if (!sound) {
    return InvalidArgument("cannot read the signature \"", signature,
                           "\": expected the form \"Name(x: T) -> y: T; T: floating, k = 1\"");
  }
  return def;
}

absl::Status CheckAttrNames(const OpDef& def, const AttrMap& attrs) {
  for (const auto& [name, value] : attrs) {
    if (std::ranges::find(def.attrs, name, &AttrDef::name) != def.attrs.end() ||
        name.starts_with('_') || std::ranges::count(def.inert_attrs, name) > 0) {
      continue;
    }
    const std::string known = absl::StrJoin(
        def.attrs, ", ", [](std::string* text, const AttrDef& attr) { *text += attr.name; });
    return InvalidArgument("the attr '", name, "' is not supported; the op has ",
                           known.empty() ? "none" : known);
  }
  return absl::OkStatus();
}

absl::Status BindSignature(const OpDef& def, const Values& inputs, AttrMap& attrs) {
  TRACEFUSE_RETURN_IF_ERROR(CheckAttrNames(def, attrs));
  TRACEFUSE_RETURN_IF_ERROR(BindInputs(def, inputs, attrs));
  for (const AttrDef& attr : def.attrs) {
    if (const Attr* value = attrs.Find(attr.name)) {
      TRACEFUSE_RETURN_IF_ERROR(CheckAttr(attr, *value));
    } else if (const Attr* fallback = def.defaults.Find(attr.name)) {
      attrs.Set(attr.name, *fallback);
    } else if (std::ranges::count(def.inputs, attr.name, &ArgDef::type_attr) == 0) {
      return InvalidArgument("lacks the attr '", attr.name, "' (", attr.kind_name, ")");
    }
  }
  return absl::OkStatus();
}

void FillOutputDTypes(const OpDef& def, const AttrMap& attrs, std::vector<Type>& types) {
  size_t position = 0;
  for (const ArgDef& arg : def.outputs) {
    const int64_t count = ArgCount(arg, attrs);
    for (int64_t i = 0; i < count && position < types.size(); ++i) {
      DType& dtype = types[position++].dtype;
      if (dtype != DType::kInvalid) continue;
      if (!arg.type_list_attr.empty()) {
        dtype = attrs.Get<std::vector<DType>>(arg.type_list_attr)[i];
      } else {
        dtype = arg.type_attr.empty() ? arg.dtype : attrs.Get<DType>(arg.type_attr);
      }
    }
  }
}

}  // namespace tracefuse
