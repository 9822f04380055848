// The codes are those of StableHLO's VhloBytecode.cpp and MLIR's BuiltinDialectBytecode.td.
#include "graph/io/stablehlo/attributes.h"

#include <algorithm>
#include <cstring>

#include "graph/base/limits.h"

namespace tracefuse::stablehlo {
namespace {

using enum DType;
using Kind = Attribute::Kind;

enum class Builtin : uint8_t {
  kDictionary = 1,
  kString = 2,
  kInteger = 8,
  kCallSite = 10,
  kFileLine = 11,
  kName = 14,
  kFileRange = 22,
};
constexpr uint64_t kBuiltinTensorType = 13;

enum class Vhlo : uint8_t {
  kArray = 1,
  kBoolean = 2,
  kComparisonDirection = 3,
  kComparisonType = 4,
  kDictionary = 6,
  kFftType = 7,
  kFloat = 8,
  kInteger = 9,
  kRngAlgorithm = 12,
  kRngDistribution = 13,
  kString = 14,
  kTensor = 15,
  kTranspose = 16,
  kAccuracyMode = 19,
  kAccuracy = 20,
};

enum class VhloType : uint8_t {
  kComplex = 1,
  kTensor = 20,
  kTensorWithEncoding = 21,
  kToken = 22,
  kTuple = 23,
};

struct ScalarType {
  uint64_t code;
  DType dtype;
  int bits = 8 * SizeOf(dtype);
  const char* obstacle = "";
};

ModuleType ScalarTypeOf(uint64_t code) {
  static const ScalarType kTypes[] = {
      {0, kBool},
      {2, kBFloat16},
      {3, kFloat16},
      {4, kFloat32},
      {5, kFloat64},
      {9, kInt64},  // "index"
      {11, kInt8},
      {12, kInt16},
      {13, kInt32},
      {14, kInt64},
      {16, kUInt8},
      {17, kUInt16},
      {18, kUInt32},
      {19, kUInt64},
      {6, kInvalid, 8, "f8E4M3FN"},
      {7, kInvalid, 8, "f8E5M2"},
      {10, kInvalid, 4, "i4"},
      {15, kInvalid, 4, "ui4"},
      {24, kInvalid, 8, "a quantized type"},
      {25, kInvalid, 8, "a tensor without a rank"},
      {27, kInvalid, 8, "f8E4M3FNUZ"},
      {28, kInvalid, 8, "f8E5M2FNUZ"},
      {29, kInvalid, 8, "f8E4M3B11FNUZ"},
      {30, kInvalid, 8, "a quantized type"},
      {31, kInvalid, 2, "i2"},
      {32, kInvalid, 2, "ui2"},
      {34, kInvalid, 19, "tf32"},
      {35, kInvalid, 8, "f8E4M3"},
      {36, kInvalid, 8, "f8E3M4"},
      {37, kInvalid, 4, "f4E2M1FN"},
      {38, kInvalid, 6, "f6E2M3FN"},
      {39, kInvalid, 6, "f6E3M2FN"},
      {40, kInvalid, 8, "f8E8M0FNU"},
      {41, kInvalid, 8, "a buffer"},
      {42, kInvalid, 8, "a future"},
  };
  const auto* found = std::ranges::find(kTypes, code, &ScalarType::code);
  if (found == std::end(kTypes)) return {.tensors = {{}}, .obstacle = Cat("the type ", code)};
  return {.tensors = {{found->dtype, Shape::Scalar()}},
          .obstacle = found->obstacle,
          .bits = found->bits};
}

// A code too large for the enumeration is none of its values.
template <typename Enum>
Enum CodeAs(uint64_t code) {
  return static_cast<Enum>(std::min<uint64_t>(code, UINT8_MAX));
}

Shape ReadShape(Cursor& cursor) {
  const size_t rank = cursor.Count();
  Require(rank <= kMaxRankInFile, "a rank of ", rank, " exceeds the limit of ", kMaxRankInFile);
  Dims dims(rank);
  for (int64_t& dim : dims) {
    dim = std::max(cursor.Signed(), kUnknownDim);
    Require(dim <= INT32_MAX, "a dim of ", dim, " exceeds the limit of ", INT32_MAX);
  }
  return dims;
}

Attribute Listing(Kind kind, Cursor& cursor) {
  Attribute list{kind};
  list.parts.resize(cursor.Count() * (kind == Kind::kDictionary ? 2 : 1));
  for (uint64_t& part : list.parts) part = cursor.Number();
  return list;
}

// Booleans are packed eight to a byte, and one byte of 0 or 0xFF stands for any number of them.
// For a time StableHLO wrote a byte for each, which the length tells apart.
Tensor Booleans(absl::string_view bytes, const Dims& dims) {
  const int64_t count = ElementCount(dims);
  const bool is_packed = std::ssize(bytes) == (count + 7) / 8 && std::ssize(bytes) != count;
  if (bytes.size() == 1 && (!is_packed || bytes[0] == '\xff')) return Tensor::Scalar(bytes[0] != 0);
  RequireSound(is_packed || std::ssize(bytes) == count);
  Tensor tensor(kBool, dims);
  for (int64_t i = 0; i < count; ++i)
    tensor.mutable_elements<bool>()[i] = (is_packed ? bytes[i / 8] >> i % 8 & 1 : bytes[i]) != 0;
  return tensor;
}

}  // namespace

AttributeTable::AttributeTable(std::vector<absl::string_view> strings,
                               std::vector<Entry> attributes, std::vector<Entry> types,
                               std::shared_ptr<const void> owner)
    : strings_(std::move(strings)),
      attribute_entries_(std::move(attributes)),
      type_entries_(std::move(types)),
      owner_(std::move(owner)),
      attributes_(attribute_entries_.size()),
      types_(type_entries_.size()) {}

const Attribute& AttributeTable::AttributeAt(uint64_t index) {
  if (At(attributes_, index) == nullptr) {
    RequireSound(++depth_ <= kMaxNesting);
    attributes_[index] = std::make_unique<Attribute>(ReadAttribute(attribute_entries_[index]));
    --depth_;
  }
  return *attributes_[index];
}

const ModuleType& AttributeTable::TypeAt(uint64_t index) {
  if (At(types_, index) == nullptr) {
    RequireSound(++depth_ <= kMaxNesting);
    types_[index] = std::make_unique<ModuleType>(ReadType(type_entries_[index]));
    --depth_;
  }
  return *types_[index];
}

Attribute AttributeTable::ReadAttribute(const Entry& entry) {
  Cursor cursor(entry.bytes);
  if (entry.is_text) return {};
  if (entry.dialect == "vhlo") return ReadVhloAttribute(cursor);
  if (entry.dialect != "builtin") return {};
  const auto code = CodeAs<Builtin>(cursor.Number());
  if (code == Builtin::kDictionary) return Listing(Kind::kDictionary, cursor);
  if (code == Builtin::kInteger) {  // Only counts of devices are read, which are 32 bits wide.
    cursor.Number();
    return {Kind::kNumber, cursor.Signed()};
  }
  if (code != Builtin::kString) return {};
  return {.kind = Kind::kString, .text = At(strings_, cursor.Number())};
}

Attribute AttributeTable::ReadVhloAttribute(Cursor cursor) {
  switch (CodeAs<Vhlo>(cursor.Number())) {
    case Vhlo::kArray:
      return Listing(Kind::kArray, cursor);
    case Vhlo::kDictionary:
      return Listing(Kind::kDictionary, cursor);
    case Vhlo::kBoolean:
    case Vhlo::kComparisonDirection:
    case Vhlo::kComparisonType:
    case Vhlo::kFftType:
    case Vhlo::kRngAlgorithm:
    case Vhlo::kRngDistribution:
    case Vhlo::kTranspose:
    case Vhlo::kAccuracyMode:
      return {Kind::kNumber, static_cast<int64_t>(cursor.Number())};
    case Vhlo::kAccuracy:
      for (int tolerance = 0; tolerance < 3; ++tolerance) cursor.Number();
      return AttributeAt(cursor.Number());
    case Vhlo::kFloat:
    case Vhlo::kInteger: {
      const ModuleType& type = TypeAt(cursor.Number());
      if (type.bits == 0 || !type.obstacle.empty()) return {};
      const int64_t bits = type.bits <= 8 ? cursor.Byte() : cursor.Signed();
      if (type.tensors[0].dtype == kBool) return {Kind::kNumber, bits != 0 ? 1 : 0};
      Tensor number(type.tensors[0].dtype, {});
      std::memcpy(number.mutable_data(), &bits, number.bytes());
      return {Kind::kNumber, number.IntAt(0), number.DoubleAt(0)};
    }
    case Vhlo::kString:
      return {.kind = Kind::kString, .text = At(strings_, cursor.Number())};
    case Vhlo::kTensor: {
      const ModuleType& type = TypeAt(cursor.Number());
      RequireSound(type.tensors.size() == 1 && type.tensors[0].shape.is_static());
      return {.kind = Kind::kTensor, .text = cursor.Blob(), .type = &type};
    }
  }
  return {};
}

ModuleType AttributeTable::ReadTensorType(Cursor& cursor) {
  const Shape shape = ReadShape(cursor);
  const ModuleType& element = TypeAt(cursor.Number());
  RequireSound(element.tensors.size() == 1);
  return {.tensors = {{element.tensors[0].dtype, shape}}, .obstacle = element.obstacle};
}

ModuleType AttributeTable::ReadType(const Entry& entry) {
  Cursor cursor(entry.bytes);
  if (entry.is_text || entry.dialect != "vhlo") {
    // Sharding ops take builtin tensors, between casts whose results have VHLO's types.
    const bool is_tensor =
        !entry.is_text && entry.dialect == "builtin" && cursor.Number() == kBuiltinTensorType;
    return {.tensors = {{.shape = is_tensor ? ReadShape(cursor) : Shape()}}};
  }
  const uint64_t code = cursor.Number();
  switch (CodeAs<VhloType>(code)) {
    case VhloType::kComplex: {
      const ModuleType& part = TypeAt(cursor.Number());
      RequireSound(part.bits >= 32 && IsFloat(part.tensors[0].dtype));
      return {.tensors = {{part.bits == 32 ? kComplex64 : kComplex128, Shape::Scalar()}}};
    }
    case VhloType::kTensorWithEncoding:
      cursor.Number();  // The bounds of its dims, which promise and change nothing.
      return ReadTensorType(cursor);
    case VhloType::kTensor:
      return ReadTensorType(cursor);
    case VhloType::kToken:
      return {.tensors = {{kBool, Shape::Scalar()}}, .is_token = true};
    case VhloType::kTuple: {
      ModuleType tuple;
      for (size_t left = cursor.Count(); left > 0; --left) {
        const ModuleType& member = *tuple.members.emplace_back(&TypeAt(cursor.Number()));
        tuple.tensors.insert(tuple.tensors.end(), member.tensors.begin(), member.tensors.end());
        if (tuple.obstacle.empty()) tuple.obstacle = member.obstacle;
        Require(tuple.tensors.size() <= kMaxOutputsPerNode, "a tuple exceeds the limit of ",
                kMaxOutputsPerNode, " tensors");
      }
      return tuple;
    }
  }
  return ScalarTypeOf(code);
}

// JAX writes the op's name round the frames of its call stack, the innermost first.
Place AttributeTable::PlaceAt(uint64_t index) {
  Place place;
  for (int depth = 0; depth < kMaxNesting; ++depth) {
    const Entry& entry = At(attribute_entries_, index);
    if (entry.is_text || entry.dialect != "builtin") break;
    Cursor cursor(entry.bytes);
    const auto code = CodeAs<Builtin>(cursor.Number());
    if (code == Builtin::kFileLine || code == Builtin::kFileRange) {
      const absl::string_view file = AttributeAt(cursor.Number()).text;
      if (code == Builtin::kFileLine || cursor.Number() > 0)
        place.line = Cat(file, ":", cursor.Number());
      break;
    }
    if (code != Builtin::kName && code != Builtin::kCallSite) break;
    if (code == Builtin::kName) {
      const absl::string_view name = AttributeAt(cursor.Number()).text;
      // A name that ends in a colon only says which kind of op follows.
      if (place.name.empty() && name.find(':') == name.npos) place.name = std::string(name);
    }
    index = cursor.Number();
  }
  return place;
}

const Attribute* AttributeTable::Find(const Attribute& dictionary, absl::string_view key) {
  for (size_t i = 0; dictionary.kind == Kind::kDictionary && i < dictionary.parts.size(); i += 2) {
    if (AttributeAt(dictionary.parts[i]).text == key) return &AttributeAt(dictionary.parts[i + 1]);
  }
  return nullptr;
}

Tensor AttributeTable::Elements(const Attribute& tensor) const {
  RequireSound(tensor.kind == Kind::kTensor && IsNumeric(tensor.type->tensors[0].dtype));
  const DType dtype = tensor.type->tensors[0].dtype;
  Dims dims = tensor.type->tensors[0].shape.dims();
  const absl::string_view bytes = tensor.text;
  const int size = SizeOf(dtype);
  Require(ElementCount(dims) <= kMaxTensorBytes / size, "a constant of ", dims, " is too large");
  if (ElementCount(dims) == 0) return {dtype, dims};
  if (dtype == kBool) return Booleans(bytes, dims);
  if (bytes.size() == size) dims.clear();
  RequireSound(std::ssize(bytes) == ElementCount(dims) * size);
  if (owner_ != nullptr && reinterpret_cast<uintptr_t>(bytes.data()) % size == 0) {
    return Tensor::Wrap(dtype, dims,
                        {std::const_pointer_cast<void>(owner_), const_cast<char*>(bytes.data())});
  }
  Tensor copy(dtype, dims);
  std::memcpy(copy.mutable_data(), bytes.data(), bytes.size());
  return copy;
}

}  // namespace tracefuse::stablehlo
