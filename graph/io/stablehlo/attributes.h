// The types and attributes of a module: VHLO's, and the few builtin ones that hold them.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/io/stablehlo/cursor.h"

namespace tracefuse::stablehlo {

struct ModuleType {
  // The tensors that a value of this type is made of: one, unless it is a tuple. A token, which
  // only orders effects, is a bool scalar.
  std::vector<Type> tensors;
  std::vector<const ModuleType*> members;  // Of a tuple.
  bool is_token = false;
  // The name of an element type that we cannot compute with, whose tensor has an invalid dtype.
  std::string obstacle;
  int bits = 0;  // Of a scalar type.
};

struct Attribute {
  enum class Kind : uint8_t { kOther, kNumber, kString, kTensor, kArray, kDictionary };

  Kind kind = Kind::kOther;
  // Booleans, enumerations and integers. For the accuracy of a result, its mode.
  int64_t integer = 0;
  double real = 0;
  absl::string_view text;  // A string, or the bytes of a tensor.
  const ModuleType* type = nullptr;
  // The indices of an array's elements, or of a dictionary's keys and values in turn.
  std::vector<uint64_t> parts;
};

// What a location says of an op. Either may be empty.
struct Place {
  std::string name;
  std::string line;  // "file:line"
};

// Decodes each entry when it is first asked for, so that those of other dialects, such as sharding
// annotations, do no harm. For use in a rule.
class AttributeTable {
 public:
  struct Entry {
    absl::string_view dialect;
    absl::string_view bytes;
    bool is_text = false;  // Its dialect has no binary encoding.
  };

  // Tensors are views of the entries' bytes where `owner` keeps those alive.
  AttributeTable(std::vector<absl::string_view> strings, std::vector<Entry> attributes,
                 std::vector<Entry> types, std::shared_ptr<const void> owner);

  const Attribute& AttributeAt(uint64_t index);
  const ModuleType& TypeAt(uint64_t index);
  Place PlaceAt(uint64_t index);

  // A dictionary's value, or null.
  const Attribute* Find(const Attribute& dictionary, absl::string_view key);
  // The elements of a tensor attribute. If they are all equal this may be a scalar.
  Tensor Elements(const Attribute& tensor) const;

 private:
  Attribute ReadAttribute(const Entry& entry);
  Attribute ReadVhloAttribute(Cursor cursor);
  ModuleType ReadType(const Entry& entry);
  ModuleType ReadTensorType(Cursor& cursor);

  std::vector<absl::string_view> strings_;
  std::vector<Entry> attribute_entries_;
  std::vector<Entry> type_entries_;
  std::shared_ptr<const void> owner_;
  std::vector<std::unique_ptr<Attribute>> attributes_;
  std::vector<std::unique_ptr<ModuleType>> types_;
  int depth_ = 0;
};

}  // namespace tracefuse::stablehlo
