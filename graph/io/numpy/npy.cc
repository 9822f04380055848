#include "graph/io/numpy/npy.h"

#include <zip.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/base/limits.h"
#include "graph/base/status.h"
#include "graph/io/file.h"
#include "graph/io/staged_files.h"

namespace tracefuse {
namespace {

constexpr char kMagic[] = "\x93NUMPY";

// NumPy's type codes. A bfloat16 array is saved as two raw bytes per element.
constexpr std::pair<const char*, DType> kTypeCodes[] = {
    {"b1", DType::kBool},      {"i1", DType::kInt8},        {"i2", DType::kInt16},
    {"i4", DType::kInt32},     {"i8", DType::kInt64},       {"u1", DType::kUInt8},
    {"u2", DType::kUInt16},    {"u4", DType::kUInt32},      {"u8", DType::kUInt64},
    {"f2", DType::kFloat16},   {"f4", DType::kFloat32},     {"f8", DType::kFloat64},
    {"c8", DType::kComplex64}, {"c16", DType::kComplex128}, {"V2", DType::kBFloat16},
};

struct Header {
  DType dtype = DType::kInvalid;
  Dims dims;
  bool big_endian = false;
  bool column_major = false;
};

// The header is a Python dict. Returns the text from the value of `key` onwards.
absl::string_view ValueOf(absl::string_view dict, absl::string_view key) {
  const size_t colon = dict.find(':', dict.find(key));
  return colon == dict.npos ? "" : absl::StripLeadingAsciiWhitespace(dict.substr(colon + 1));
}

absl::StatusOr<Header> ParseHeader(absl::string_view dict) {
  Header header;
  absl::string_view code = ValueOf(dict, "descr");
  if (absl::StartsWith(code, "[")) return InvalidArgument("structured arrays are not supported");
  absl::string_view shape = ValueOf(dict, "shape");
  if (code.size() < 3 || !absl::ConsumePrefix(&shape, "(")) {
    return InvalidArgument("the array's header is damaged");
  }
  header.big_endian = code[1] == '>';
  code = code.substr(2, code.find(code[0], 2) - 2);
  for (const auto& [name, dtype] : kTypeCodes) {
    if (code == name) header.dtype = dtype;
  }
  if (code == "O") {
    return InvalidArgument(
        "it holds pickled Python objects, as when rows differ in length; save a numeric array");
  }
  if (header.dtype == DType::kInvalid) {
    return InvalidArgument("NumPy's type '", code, "' is not supported; save a numeric array");
  }
  header.column_major = absl::StartsWith(ValueOf(dict, "fortran_order"), "True");
  for (absl::string_view dim : absl::StrSplit(shape.substr(0, shape.find(')')),
                                              absl::ByAnyChar(", L"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(dim, &header.dims.emplace_back()) || header.dims.back() < 0) {
      return InvalidArgument("the array's header has the bad dim '", dim, "'");
    }
  }
  if (header.dims.size() > kMaxRankInFile)
    return InvalidArgument("its rank exceeds the limit of ", kMaxRankInFile);
  return header;
}

void CopyColumnMajor(const char* source, Tensor& tensor) {
  const int width = SizeOf(tensor.dtype());
  const Dims strides = RowMajorStrides(tensor.dims());
  for (int64_t from = 0; from < tensor.size(); ++from) {
    int64_t to = 0;
    for (int64_t axis = 0, rest = from; axis < tensor.rank(); rest /= tensor.dims()[axis++]) {
      to += rest % tensor.dims()[axis] * strides[axis];
    }
    std::memcpy(tensor.mutable_data() + to * width, source + from * width, width);
  }
}

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

absl::StatusOr<Archive> OpenArchive(const std::string& path, int flags) {
  int code = 0;
  Archive archive(zip_open(path.c_str(), flags, &code), zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  absl::Status status =
      InvalidArgument("cannot open '", path, "' as a .npz file: ", zip_error_strerror(&error));
  zip_error_fini(&error);
  return status;
}

absl::StatusOr<Tensor> ReadEntry(zip_t* archive, const zip_stat_t& entry) {
  if (entry.size > kMaxArrayBytes) {
    return InvalidArgument("its ", entry.size, " bytes exceed the limit of ", kMaxArrayBytes);
  }
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (!file) return InvalidArgument(zip_strerror(archive));
  const std::unique_ptr<char[]> bytes(new (std::nothrow) char[entry.size + 1]);
  if (bytes == nullptr)
    return absl::ResourceExhaustedError(Cat("not enough memory for its ", entry.size, " bytes"));
  // The checksum is only verified on reading past the end.
  if (zip_fread(file.get(), bytes.get(), entry.size) != entry.size ||
      zip_fread(file.get(), bytes.get() + entry.size, 1) != 0) {
    return InvalidArgument("it is damaged: ", zip_file_strerror(file.get()));
  }
  return ParseNpy({bytes.get(), entry.size});
}

absl::Status WriteArchive(const std::string& path, const std::vector<NamedTensor>& arrays) {
  TRACEFUSE_ASSIGN_OR_RETURN(Archive archive, OpenArchive(path, ZIP_CREATE | ZIP_TRUNCATE));
  std::deque<std::string> buffers;  // libzip reads them only when the archive is closed.
  for (const auto& [name, tensor] : arrays) {
    absl::StatusOr<std::string> bytes = SerializeNpy(tensor);
    TRACEFUSE_RETURN_IF_ERROR(WithContext(bytes.status(), "'", name, "'"));
    const std::string& buffer = buffers.emplace_back(*std::move(bytes));
    zip_source_t* source = zip_source_buffer(archive.get(), buffer.data(), buffer.size(), 0);
    const int64_t index =
        zip_file_add(archive.get(), (name + ".npy").c_str(), source, ZIP_FL_OVERWRITE);
    if (index < 0) {
      zip_source_free(source);
      return InvalidArgument(zip_strerror(archive.get()));
    }
    zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0);
  }
  if (zip_close(archive.get()) != 0) return InvalidArgument(zip_strerror(archive.get()));
  std::ignore = archive.release();  // Closing freed it.
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tensor> ParseNpy(absl::string_view bytes) {
  if (absl::StartsWith(bytes, "PK")) return InvalidArgument("this is a .npz file, not a .npy file");
  if (!absl::ConsumePrefix(&bytes, kMagic) || bytes.size() < 6) {
    return InvalidArgument("this is not a NumPy array");
  }
  const size_t length_bytes = bytes[0] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + 2, length_bytes);
  bytes.remove_prefix(2 + length_bytes);
  if (length > bytes.size()) return InvalidArgument("the array's header is truncated");
  TRACEFUSE_ASSIGN_OR_RETURN(const Header header, ParseHeader(bytes.substr(0, length)));
  bytes.remove_prefix(length);
  if (ElementCount(header.dims) > bytes.size() / SizeOf(header.dtype)) {
    return InvalidArgument("the array is truncated: ", header.dtype, Shape(header.dims),
                           " needs more than its ", bytes.size(), " bytes");
  }

  TRACEFUSE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(header.dtype, header.dims));
  std::byte* data = tensor.mutable_data();
  if (header.column_major) {
    CopyColumnMajor(bytes.data(), tensor);
  } else {
    std::copy_n(reinterpret_cast<const std::byte*>(bytes.data()), tensor.bytes(), data);
  }
  if (header.big_endian) {
    const int width = SizeOf(RealDType(header.dtype));
    for (int64_t at = 0; at < tensor.bytes(); at += width)
      std::reverse(data + at, data + at + width);
  }
  if (header.dtype == DType::kBool) {
    for (int64_t at = 0; at < tensor.size(); ++at) data[at] = std::min(data[at], std::byte{1});
  }
  return tensor;
}

absl::StatusOr<std::string> SerializeNpy(const Tensor& tensor) {
  if (tensor.dtype() == DType::kBFloat16) {
    Tensor wide(DType::kFloat32, tensor.dims());
    std::ranges::transform(tensor.elements<BFloat16>(), wide.mutable_elements<float>().begin(),
                           [](BFloat16 value) { return static_cast<float>(value); });
    return SerializeNpy(wide);
  }
  const auto* code =
      std::ranges::find(kTypeCodes, tensor.dtype(), [](auto& e) { return e.second; });
  if (code == std::end(kTypeCodes)) {
    return InvalidArgument("a ", tensor.dtype(), " tensor cannot be saved as a NumPy array");
  }
  std::string dict = Cat("{'descr': '<", code->first, "', 'fortran_order': False, 'shape': (");
  for (int64_t dim : tensor.dims()) dict += Cat(dim, ", ");
  dict += "), }";
  // The elements start at a multiple of 64 bytes, after a prefix of 10 and a newline.
  dict.append(63 - (dict.size() + 10) % 64, ' ').push_back('\n');
  std::string bytes = Cat(kMagic, '\1', '\0', static_cast<char>(dict.size() & 0xff),
                          static_cast<char>(dict.size() >> 8), dict);
  bytes.append(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
  return bytes;
}

absl::StatusOr<Tensor> ReadNpy(const std::string& path) {
  TRACEFUSE_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  absl::StatusOr<Tensor> tensor = ParseNpy(file.bytes());
  TRACEFUSE_RETURN_IF_ERROR(WithContext(tensor.status(), "'", path, "'"));
  return tensor;
}

absl::StatusOr<std::vector<NamedTensor>> ReadNpz(const std::string& path) {
  TRACEFUSE_ASSIGN_OR_RETURN(const Archive archive, OpenArchive(path, ZIP_RDONLY));
  std::vector<NamedTensor> arrays;
  std::set<std::string> names;
  for (int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), index, 0, &entry) != 0) {
      return InvalidArgument("'", path, "': ", zip_strerror(archive.get()));
    }
    std::string name(absl::StripSuffix(entry.name, ".npy"));
    if (!names.insert(name).second)
      return InvalidArgument("'", path, "' holds two arrays with the name '", name, "'");
    absl::StatusOr<Tensor> tensor = ReadEntry(archive.get(), entry);
    TRACEFUSE_RETURN_IF_ERROR(WithContext(tensor.status(), "array '", name, "' of '", path, "'"));
    arrays.push_back({std::move(name), *std::move(tensor)});
  }
  return arrays;
}

absl::Status WriteNpz(const std::string& path, const std::vector<NamedTensor>& arrays) {
  // libzip would delete an archive without entries, which is only its 22-byte end record.
  if (arrays.empty()) return WriteFile(path, "PK\5\6" + std::string(18, '\0'));
  return MakeFile(path, [&](const std::string& staged) {
    return WithContext(WriteArchive(staged, arrays), "cannot write '", path, "'");
  });
}

}  // namespace tracefuse
