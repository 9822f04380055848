#include "graph/io/onnx/tensors.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "graph/base/limits.h"
#include "graph/base/status.h"
#include "graph/io/foreign/constants.h"

namespace tracefuse::onnx {
namespace {

namespace fs = std::filesystem;
using enum DType;

absl::StatusOr<Dims> ReadDims(const google::protobuf::RepeatedField<int64_t>& field) {
  const Dims dims(field.begin(), field.end());
  TRACEFUSE_RETURN_IF_ERROR(CheckStoredDims(dims));
  return dims;
}

// A number in a wider field holds its element in its lowest bytes.
template <typename Field>
std::string Narrowed(const Field& field, DType dtype) {
  const size_t size = SizeOf(RealDType(dtype));
  std::string bytes;
  bytes.reserve(field.size() * size);
  for (const auto number : field) bytes.append(reinterpret_cast<const char*>(&number), size);
  return bytes;
}

std::string ListedBytes(const schema::Tensor& tensor, DType dtype) {
  if (RealDType(dtype) == kFloat32) return Narrowed(tensor.float_data(), dtype);
  if (RealDType(dtype) == kFloat64) return Narrowed(tensor.double_data(), dtype);
  if (dtype == kInt64) return Narrowed(tensor.int64_data(), dtype);
  if (dtype == kUInt32 || dtype == kUInt64) return Narrowed(tensor.uint64_data(), dtype);
  return Narrowed(tensor.int32_data(), dtype);
}

bool IsBelow(const fs::path& file, const fs::path& folder) {
  const fs::path way = file.lexically_relative(folder);
  return !way.empty() && *way.begin() != "..";
}

}  // namespace

DeclaredType::DeclaredType(const schema::Type& given) {
  const schema::Type& type = given.has_optional_type() ? given.optional_type().elem_type() : given;
  const ElementType element = ElementType::Of(type.tensor_type().elem_type());
  dtype = element.dtype;
  kind = type.has_tensor_type() ? "a tensor of type " + element.name : "not a tensor";
  const auto& declared = type.tensor_type().shape().dim();
  if (!type.tensor_type().has_shape() || declared.size() > kMaxRankInFile) return;
  Dims dims;
  for (const schema::Type::Dim& dim : declared) {
    const bool is_known = dim.has_dim_value() && dim.dim_value() >= 0;
    dims.push_back(is_known ? dim.dim_value() : kUnknownDim);
    dim_names.push_back(is_known || dim.dim_param() == "?" ? "" : dim.dim_param());
  }
  shape = dims;
}

// A link may lead to where the model's own file really is, as those in a hub's cache do.
absl::StatusOr<std::shared_ptr<MappedFile>> TensorReader::Open(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  if (path_.empty())
    return InvalidArgument("its data is in the file '", location, "'; load the model by its path");
  std::error_code error;
  const fs::path folder = fs::weakly_canonical(fs::absolute(path_, error).parent_path(), error);
  const fs::path named = (folder / location).lexically_normal();
  const fs::path real = fs::weakly_canonical(named, error);
  if (!error && !fs::exists(real, error) && IsBelow(named, folder)) {
    return InvalidArgument("its data file '", location,
                           "' is missing; copy that too, into the model's folder");
  }
  if (location.find('\0') != std::string::npos || !IsBelow(named, folder) ||
      !(IsBelow(real, folder) || IsBelow(real, fs::canonical(path_, error).parent_path()))) {
    return InvalidArgument("its data file '", location,
                           "' is outside the model's folder, and a model may read nothing there");
  }
  TRACEFUSE_ASSIGN_OR_RETURN(MappedFile file, MappedFile::Open(real));
  return files_[location] = std::make_shared<MappedFile>(std::move(file));
}

absl::StatusOr<TensorReader::Bytes> TensorReader::ExternalBytes(const schema::Tensor& tensor,
                                                                int64_t needed) {
  std::string location;
  uint64_t offset = 0;
  uint64_t length = needed;
  for (const schema::Tensor::Entry& entry : tensor.external_data()) {
    if (entry.key() == "location") location = entry.value();
    uint64_t* number = entry.key() == "offset"   ? &offset
                       : entry.key() == "length" ? &length
                                                 : nullptr;
    if (number != nullptr && !absl::SimpleAtoi(entry.value(), number))
      return InvalidArgument("the ", entry.key(), " of its data is '", entry.value(), "'");
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const std::shared_ptr<MappedFile> file, Open(location));
  const size_t size = file->bytes().size();
  if (offset > size || length > size - offset) {
    return InvalidArgument("its data file '", location, "' is cut short: it has ", size,
                           " bytes, and the data is ", length, " bytes from ", offset, " on");
  }
  return Bytes{file->bytes().substr(offset, length), file};
}

absl::StatusOr<StoredTensor> TensorReader::Read(const schema::Tensor& tensor) {
  StoredTensor stored{ElementType::Of(tensor.data_type())};
  if (stored.type.dtype == kInvalid)
    return absl::UnimplementedError(
        Cat("tensors of type ", stored.type.name, " are not supported"));
  if (tensor.has_segment())
    return absl::UnimplementedError("tensors in segments are not supported");
  TRACEFUSE_ASSIGN_OR_RETURN(stored.dims, ReadDims(tensor.dims()));
  const int bits = stored.type.bits;
  const DType dtype = bits > 0 ? kUInt8 : stored.type.dtype;
  const Dims dims = bits > 0 ? Dims{(ElementCount(stored.dims) * bits + 7) / 8} : stored.dims;
  Bytes bytes{tensor.raw_data(), model_};
  if (tensor.data_location() == 1) {
    TRACEFUSE_ASSIGN_OR_RETURN(bytes, ExternalBytes(tensor, ElementCount(dims) * SizeOf(dtype)));
  } else if (tensor.raw_data().empty()) {
    const auto listed = std::make_shared<std::string>(ListedBytes(tensor, dtype));
    bytes = {*listed, listed};
  }
  TRACEFUSE_ASSIGN_OR_RETURN(stored.data, TensorOfBytes(dtype, dims, bytes.first, bytes.second));
  return stored;
}

absl::StatusOr<StoredTensor> TensorReader::Read(const schema::SparseTensor& tensor) {
  TRACEFUSE_ASSIGN_OR_RETURN(StoredTensor stored, Read(tensor.values()));
  TRACEFUSE_ASSIGN_OR_RETURN(const StoredTensor places, Read(tensor.indices()));
  TRACEFUSE_ASSIGN_OR_RETURN(stored.dims, ReadDims(tensor.dims()));
  const Tensor values = stored.data;
  const int64_t size = SizeOf(values.dtype());
  // An index is a row of coordinates, or one number that counts through all elements.
  const Dims extents = places.dims.size() == 2 ? stored.dims : Dims{ElementCount(stored.dims)};
  if (stored.type.bits > 0 || places.data.dtype() != kInt64 ||
      places.data.size() != values.size() * std::ssize(extents)) {
    return InvalidArgument("its indices do not suit its values");
  }
  TRACEFUSE_ASSIGN_OR_RETURN(stored.data,
                             RoomForSparse(values.dtype(), stored.dims, densified_bytes_));
  for (int64_t i = 0, next = 0; i < values.size(); ++i) {
    int64_t place = 0;
    for (const int64_t extent : extents) {
      const int64_t index = places.data.IntAt(next++);
      if (index < 0 || index >= extent) return InvalidArgument("index ", index, " is out of range");
      place = place * extent + index;
    }
    std::memcpy(stored.data.mutable_data() + place * size, values.data() + i * size, size);
  }
  return stored;
}

}  // namespace tracefuse::onnx
