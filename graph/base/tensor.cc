#include "graph/base/tensor.h"

#include <cstdlib>
#include <cstring>
#include <new>
#include <ostream>

#include "absl/strings/escaping.h"
#include "graph/base/convert_number.h"
#include "graph/base/status.h"

namespace tracefuse {
namespace {

constexpr size_t kAlignment = 64;
// Up to this, the elements and their reference count take one allocation.
constexpr size_t kMaxSmallBytes = 512;
constexpr int64_t kPrintedElements = 8;

template <typename To>
To ElementAs(const Tensor& tensor, int64_t index) {
  To result = 0;
  VisitNumeric(tensor.dtype(),
               [&]<typename T>() { result = ConvertNumber<To>(tensor.elements<T>()[index]); });
  return result;
}

// calloc leaves fresh pages untouched, so a tensor that is about to be filled is written once.
std::shared_ptr<void> AllocateZeros(size_t bytes) {
  size_t space = bytes + kAlignment;
  if (bytes <= kMaxSmallBytes) {
    std::shared_ptr<std::byte[]> owner = std::make_shared_for_overwrite<std::byte[]>(space);
    void* start = owner.get();
    return {std::move(owner), std::memset(std::align(kAlignment, bytes, start, space), 0, bytes)};
  }
  void* start = std::calloc(space, 1);
  if (start == nullptr) return nullptr;
  const std::shared_ptr<void> owner(start, &std::free);
  return {owner, std::align(kAlignment, bytes, start, space)};
}

void PrintElement(std::ostream& out, const Tensor& tensor, int64_t index) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::kString) {
    out << '"' << absl::CEscape(tensor.elements<std::string>()[index]) << '"';
  } else if (dtype == DType::kBool) {
    out << (tensor.IntAt(index) != 0 ? "true" : "false");
  } else if (dtype == DType::kComplex64) {
    out << tensor.elements<std::complex<float>>()[index];
  } else if (dtype == DType::kComplex128) {
    out << tensor.elements<std::complex<double>>()[index];
  } else if (dtype == DType::kUInt64) {
    out << tensor.elements<uint64_t>()[index];
  } else if (IsInteger(dtype)) {
    out << tensor.IntAt(index);
  } else if (IsFloat(dtype)) {
    out << tensor.DoubleAt(index);
  } else {
    out << '?';
  }
}

}  // namespace

Tensor::Tensor(DType dtype, Dims dims) {
  absl::StatusOr<Tensor> tensor = Allocate(dtype, std::move(dims));
  if (!tensor.ok()) throw std::bad_alloc();
  *this = *std::move(tensor);
}

absl::StatusOr<Tensor> Tensor::Allocate(DType dtype, Dims dims) {
  if (std::ranges::any_of(dims, [](int64_t dim) { return dim < 0; })) {
    return InvalidArgument("a tensor cannot have the negative dims ", ToString(dims));
  }
  const int64_t count = ElementCount(dims);
  const int64_t width = IsNumeric(dtype) ? SizeOf(dtype) : int64_t{sizeof(std::string)};
  if (count > kMaxTensorBytes / width) {
    return absl::ResourceExhaustedError(Cat("a tensor of ", dtype, ToString(dims),
                                            " is too large: the memory limit is ",
                                            kMaxTensorBytes >> 30, " GiB"));
  }
  std::shared_ptr<void> data;
  if (IsNumeric(dtype)) {
    data = AllocateZeros(count * width);
  } else if (dtype == DType::kString) {
    data = std::shared_ptr<std::string[]>(new (std::nothrow) std::string[count]);
  } else {
    data = std::shared_ptr<std::any[]>(new (std::nothrow) std::any[count]);
  }
  if (data == nullptr) {
    return absl::ResourceExhaustedError(
        Cat("not enough memory for a tensor of ", dtype, ToString(dims)));
  }
  return Wrap(dtype, std::move(dims), std::move(data));
}

Tensor Tensor::Wrap(DType dtype, Dims dims, std::shared_ptr<void> data) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.size_ = ElementCount(dims);
  tensor.dims_ = std::move(dims);
  tensor.data_ = std::move(data);
  return tensor;
}

Tensor Tensor::Full(DType dtype, Dims dims, double value) {
  Tensor tensor(dtype, std::move(dims));
  VisitNumeric(dtype, [&]<typename T>() {
    std::fill_n(tensor.mutable_elements<T>().data(), tensor.size(), ConvertNumber<T>(value));
  });
  return tensor;
}

Tensor Tensor::FromInts(DType dtype, Dims dims, absl::Span<const int64_t> values) {
  Tensor tensor(dtype, std::move(dims));
  values = values.subspan(0, tensor.size());
  VisitNumeric(dtype, [&]<typename T>() {
    std::transform(values.begin(), values.end(), tensor.mutable_elements<T>().begin(),
                   ConvertNumber<T, int64_t>);
  });
  return tensor;
}

double Tensor::DoubleAt(int64_t index) const { return ElementAs<double>(*this, index); }

int64_t Tensor::IntAt(int64_t index) const { return ElementAs<int64_t>(*this, index); }

Dims Tensor::ToInts() const {
  Dims values(size_);
  for (int64_t i = 0; i < size_; ++i) values[i] = IntAt(i);
  return values;
}

bool Tensor::operator==(const Tensor& other) const {
  if (dtype_ != other.dtype_ || dims_ != other.dims_) return false;
  if (data_ == other.data_ || size_ == 0) return true;
  if (dtype_ == DType::kString) return elements<std::string>() == other.elements<std::string>();
  return IsNumeric(dtype_) && std::memcmp(data(), other.data(), bytes()) == 0;
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  out << tensor.dtype() << ToString(tensor.dims());
  for (int64_t i = 0; i < std::min(tensor.size(), kPrintedElements); ++i) {
    PrintElement(out << ' ', tensor, i);
  }
  return out << (tensor.size() > kPrintedElements ? " ..." : "");
}

}  // namespace tracefuse
