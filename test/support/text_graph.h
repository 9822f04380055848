// Graphs as short text, for tests. Each line is a node, or opens or closes a function:
//
//   x = Placeholder() dtype=float32 shape=shape[?,2]
//   w = Const() value=float32[2]{1,2}
//   y = PartitionedCall(x, w, ^check) f=@scale Tout=types[float32]
//   function scale(a, b)
//     product = Mul(a, b)
//   return product
//
// Other attrs are true, false, 3, 0.5, 'text' and [1,2]. Attrs hold no spaces.
#pragma once

#include <gmock/gmock.h>

#include <map>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/base/status.h"
#include "graph/io/model.h"

namespace tracefuse::testing {

inline std::vector<std::string> Words(absl::string_view text, const char* separators) {
  return absl::StrSplit(text, absl::ByAnyChar(separators), absl::SkipEmpty());
}

inline std::string ShapeText(absl::string_view dims) {
  std::string text;
  for (const std::string& dim : Words(dims, "[],"))
    text += Cat("dim { size: ", dim == "?" ? "-1" : dim, " } ");
  return text;
}

inline std::string AttrText(absl::string_view value) {
  const auto number = [](absl::string_view name) {
    return static_cast<int>(DTypeFromName(name).value_or(DType::kInvalid));
  };
  if (value == "true" || value == "false") return Cat("b: ", value);
  if (value[0] == '\'') return Cat("s: ", value);
  if (value[0] == '[') return Cat("list { i: ", value, " }");
  if (absl::ConsumePrefix(&value, "@")) return Cat("func { name: '", value, "' }");
  if (absl::ConsumePrefix(&value, "shape")) return Cat("shape { ", ShapeText(value), "}");
  if (absl::ConsumePrefix(&value, "types")) {
    std::string list;
    for (const std::string& name : Words(value, "[],")) list += Cat("type: ", number(name), " ");
    return Cat("list { ", list, "}");
  }
  if (number(value) != 0) return Cat("type: ", number(value));
  const size_t dims = value.find('[');
  if (dims == value.npos) return Cat(absl::StrContains(value, ".") ? "f: " : "i: ", value);
  const std::map<absl::string_view, const char*> fields = {
      {"float32", "float"}, {"int8", "int"},  {"int32", "int"},
      {"int64", "int64"},   {"bool", "bool"}, {"string", "string"}};
  const size_t elements = value.find('{');
  return Cat("tensor { dtype: ", number(value.substr(0, dims)), " tensor_shape { ",
             ShapeText(value.substr(dims, elements - dims)), "} ", fields.at(value.substr(0, dims)),
             "_val: [", value.substr(elements + 1, value.size() - elements - 2), "] }");
}

inline std::string NodeText(absl::string_view line) {
  const size_t close = line.find(')');
  const std::vector<std::string> words = Words(line.substr(0, close), " =(,");
  std::string text = Cat("{ name: '", words[0], "' op: '", words[1], "'");
  for (size_t i = 2; i < words.size(); ++i) text += Cat(" input: '", words[i], "'");
  for (const std::string& attr : Words(line.substr(close + 1), " ")) {
    const size_t equals = attr.find('=');
    text += Cat(" attr { key: '", attr.substr(0, equals), "' value { ",
                AttrText(attr.substr(equals + 1)), " } }");
  }
  return text + " }\n";
}

// The same graph as a GraphDef in protobuf's text format.
inline std::string ToPbtxt(absl::string_view source) {
  std::string graph;
  std::string library;
  std::string signature;
  for (const std::string& line : Words(source, "\n")) {
    const std::vector<std::string> words = Words(line, " (),");
    if (words.empty()) continue;
    if (words[0] == "function") {
      library += "function {\n";
      signature = Cat("signature { name: '", words[1], "'");
      for (size_t i = 2; i < words.size(); ++i)
        signature += Cat(" input_arg { name: '", words[i], "' }");
    } else if (words[0] == "return") {
      for (size_t i = 1; i < words.size(); ++i) {
        signature += Cat(" output_arg { name: 'r", i, "' }");
        library += Cat("ret { key: 'r", i, "' value: '", words[i], "' }\n");
      }
      library += std::exchange(signature, "") + " } }\n";
    } else {
      signature.empty() ? graph += "node " + NodeText(line)
                        : library += "node_def " + NodeText(line);
    }
  }
  return Cat(graph, "library { ", library, " }\nversions { producer: 1994 }\n");
}

// Throws, and so fails the test, on an error.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

template <typename T>
std::string ErrorOf(const absl::StatusOr<T>& result) {
  return result.ok() ? "no error" : std::string(result.status().message());
}

inline Model Parse(absl::string_view source) { return Must(ParseModel(ToPbtxt(source))); }

inline Tensor Floats(Dims dims, const std::vector<float>& values) {
  return Tensor::Of(std::move(dims), values);
}

}  // namespace tracefuse::testing
