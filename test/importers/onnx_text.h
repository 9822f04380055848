// ONNX models as short text, for tests:
//
//   input x float32[n,2]
//   w = float32[2]{1,2}
//   y = com.microsoft.Op(x, -, w) axis=1 alpha=0.5 mode='edge' pads=[1,2] body=@inner
//   output y
//   graph inner                          or:  function Name
//     ...
//
// An input that is `-` is left out, and `alpha=$a` takes the enclosing function's attribute.
#pragma once

#include <google/protobuf/text_format.h>

#include "absl/strings/ascii.h"
#include "proto/onnx.pb.h"
#include "test/support/text_graph.h"

namespace tracefuse::testing {

class OnnxText {
 public:
  explicit OnnxText(absl::string_view source) {
    std::string part;
    for (const std::string& line : Words(source, "\n")) {
      const std::vector<std::string> words = Words(line, " ");
      if (words.empty()) continue;
      if (words[0] == "graph" || words[0] == "function") {
        part = Cat(words[0], " ", words[1]);
      } else {
        parts_[part].push_back(line);
      }
    }
  }

  proto::onnx::Model ToModel(int opset) const {
    const std::string imports = Cat("opset_import { version: ", opset, " } ",
                                    "opset_import { domain: 'com.microsoft' version: 1 } ",
                                    "opset_import { domain: 'own' version: 1 } ");
    std::string text = Cat("ir_version: 10 ", imports, "graph { ", Body(""), " }");
    for (const auto& [part, lines] : parts_) {
      if (!part.starts_with("function ")) continue;
      text += Cat(" functions { domain: 'own' name: '", Words(part, " ")[1], "' ", imports,
                  Body(part), " }");
    }
    proto::onnx::Model model;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &model)) << text;
    return model;
  }

 private:
  struct Element {
    int number;
    const char* field;
  };

  static Element ElementOf(absl::string_view type) {
    const std::map<absl::string_view, Element> elements = {
        {"float32", {1, "float"}}, {"uint8", {2, "int32"}},    {"int8", {3, "int32"}},
        {"int32", {6, "int32"}},   {"int64", {7, "int64"}},    {"string", {8, ""}},
        {"bool", {9, "int32"}},    {"float16", {10, "int32"}}, {"int4", {22, "int32"}}};
    return elements.at(type.substr(0, type.find('[')));
  }

  static std::string Declared(const std::string& type) {
    std::string dims;
    for (const std::string& dim : Words(type.substr(type.find('[')), "[],")) {
      dims += absl::ascii_isdigit(dim[0]) ? Cat("dim { dim_value: ", dim, " } ")
                                          : Cat("dim { dim_param: '", dim, "' } ");
    }
    return Cat("type { tensor_type { elem_type: ", ElementOf(type).number, " shape { ", dims,
               "} } }");
  }

  static std::string Stored(const std::string& value) {
    const size_t dims = value.find('[');
    const size_t elements = value.find('{');
    return Cat("data_type: ", ElementOf(value).number,
               " dims: ", value.substr(dims, elements - dims), " ", ElementOf(value).field,
               "_data: [", value.substr(elements + 1, value.size() - elements - 2), "]");
  }

  std::string Attribute(const std::string& value) const {
    if (value[0] == '@') return Cat("type: 5 g { ", Body("graph " + value.substr(1)), " }");
    if (value[0] == '$') return Cat("ref_attr_name: '", value.substr(1), "'");
    if (value[0] == '\'') return "type: 3 s: " + value;
    if (value[0] == '[') return "type: 7 ints: " + value;
    return (absl::StrContains(value, ".") ? "type: 1 f: " : "type: 2 i: ") + value;
  }

  // A node is named for its first output.
  std::string Node(const std::string& line) const {
    const size_t equals = line.find('=');
    const size_t close = line.find(')');
    const std::vector<std::string> outputs = Words(line.substr(0, equals), " ,");
    const std::vector<std::string> call = Words(line.substr(equals, close - equals), " =(,");
    const size_t dot = call[0].rfind('.');
    std::string text =
        Cat("node { name: 'to_", outputs[0], "' op_type: '", call[0].substr(dot + 1), "' domain: '",
            dot == std::string::npos ? "" : call[0].substr(0, dot), "'");
    for (const std::string& output : outputs) text += Cat(" output: '", output, "'");
    for (size_t i = 1; i < call.size(); ++i)
      text += Cat(" input: '", call[i] == "-" ? "" : call[i], "'");
    for (const std::string& attr : Words(line.substr(close + 1), " ")) {
      const std::vector<std::string> sides = Words(attr, "=");
      text += Cat(" attribute { name: '", sides[0], "' ", Attribute(sides[1]), " }");
    }
    return text + " } ";
  }

  std::string Body(const std::string& part) const {
    std::string text;
    for (const std::string& line : parts_.at(part)) {
      const std::vector<std::string> words = Words(line, " ");
      if (absl::StrContains(line, "(")) {
        text += Node(line);
      } else if (words[1] == "=") {
        text += Cat("initializer { name: '", words[0], "' ", Stored(words[2]), " } ");
      } else if (part.starts_with("function ")) {
        text += Cat(words[0], ": '", words[1], "' ");
      } else {
        text += Cat(words[0], " { name: '", words[1], "' ",
                    words.size() > 2 ? Declared(words[2]) : "", " } ");
      }
    }
    return text;
  }

  std::map<std::string, std::vector<std::string>> parts_;
};

}  // namespace tracefuse::testing
