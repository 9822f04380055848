#include "tracing/functions/gpu_tensor.h"

#include <dlpack/dlpack.h>

#include <atomic>
#include <map>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "codegen/gpu_compiler.h"
#include "graph/base/status.h"

namespace tracefuse {
namespace {

void* const kStream = TRACEFUSE_CUDA_LEGACY_STREAM;
constexpr uint8_t kDlpackBool = 6;  // Later headers than Debian's call it kDLBool.

// A device's primary context, which is kept for the rest of the process.
struct Device {
  GpuName name;
  tracefuse_cuda_driver cuda;
  void* context = nullptr;

  absl::Status Check(int result) const {
    if (result == 0) return absl::OkStatus();
    const char* error = "an unknown error";
    cuda.error_name(result, &error);
    return absl::UnavailableError(Cat("a CUDA call on ", name.text(), " failed with ",
                                      error != nullptr ? error : "an unknown error"));
  }

  // Makes driver calls in the context. `calls` gives the first result that is not 0.
  absl::Status Run(absl::FunctionRef<int()> calls) const {
    TRACEFUSE_RETURN_IF_ERROR(Check(cuda.push_context(context)));
    const int result = calls();
    void* popped = nullptr;
    cuda.pop_context(&popped);
    return Check(result);
  }
};

absl::StatusOr<const Device*> Open(GpuName name) {
  static std::mutex mutex;
  static auto* const devices = new std::map<GpuName, Device>;
  const std::lock_guard lock(mutex);
  if (const auto known = devices->find(name); known != devices->end()) return &known->second;
  // The compiler says best what is wrong with a driver or a device.
  TRACEFUSE_ASSIGN_OR_RETURN(const auto probe, MakeGpuCompiler({}, name));
  Device device{name};
  TRACEFUSE_ASSIGN_OR_RETURN(device.cuda, DriverOf(name));
  int handle = 0;
  TRACEFUSE_RETURN_IF_ERROR(device.Check(device.cuda.get_device(&handle, name.index)));
  TRACEFUSE_RETURN_IF_ERROR(device.Check(device.cuda.retain_context(&device.context, handle)));
  return &devices->emplace(name, device).first->second;
}

DLDataType DlpackType(DType dtype) {
  uint8_t code = IsFloat(dtype) ? kDLFloat : IsSigned(dtype) ? kDLInt : kDLUInt;
  if (IsComplex(dtype)) code = kDLComplex;
  if (dtype == DType::kBool) code = kDlpackBool;
  if (dtype == DType::kBFloat16) code = kDLBfloat;
  return {code, static_cast<uint8_t>(8 * SizeOf(dtype)), 1};
}

absl::StatusOr<DType> DTypeOf(DLDataType type) {
  using enum DType;
  for (const DType dtype : {kBool, kInt8, kInt16, kInt32, kInt64, kUInt8, kUInt16, kUInt32, kUInt64,
                            kFloat16, kBFloat16, kFloat32, kFloat64, kComplex64, kComplex128}) {
    const DLDataType own = DlpackType(dtype);
    if (own.code == type.code && own.bits == type.bits && type.lanes == 1) return dtype;
  }
  return InvalidArgument("DLPack's dtype with the code ", int{type.code}, " and ", int{type.bits},
                         " bits is not supported");
}

bool IsDense(const DLTensor& tensor, const Dims& dims) {
  const Dims strides = RowMajorStrides(dims);
  for (int axis = 0; tensor.strides != nullptr && axis < tensor.ndim; ++axis) {
    if (dims[axis] > 1 && tensor.strides[axis] != strides[axis]) return ElementCount(dims) == 0;
  }
  return true;
}

}  // namespace

struct GpuTensor::Memory {
  const Device* device = nullptr;
  char* data = nullptr;
  DLManagedTensor* lender = nullptr;
  std::atomic<bool> is_exported = false;

  // A lender knows nothing of our work on the memory, nor we of a consumer's, so those are waited
  // for.
  ~Memory() {
    if (data != nullptr) {
      const auto release = [&] {
        if (is_exported) device->cuda.synchronize_context();
        return lender != nullptr ? device->cuda.synchronize(kStream)
                                 : device->cuda.deallocate_on_stream(data, kStream);
      };
      device->Run(release).IgnoreError();
    }
    if (lender != nullptr && lender->deleter != nullptr) lender->deleter(lender);
  }
};

std::string GpuTensor::device() const { return memory_->device->name.text(); }

void* GpuTensor::data() const { return memory_->data; }

absl::StatusOr<GpuTensor> GpuTensor::Allocate(DType dtype, Dims dims, const std::string& device) {
  const std::optional<GpuName> name = GpuName::Parse(device);
  if (!name) return InvalidArgument("'", device, "' is no GPU: use cuda, cuda:INDEX or cuda-sim");
  if (!IsNumeric(dtype)) return InvalidArgument("a GPU cannot hold a tensor of ", dtype);
  auto memory = std::make_shared<Memory>();
  TRACEFUSE_ASSIGN_OR_RETURN(memory->device, Open(*name));
  const int64_t bytes = ElementCount(dims) * SizeOf(dtype);
  TRACEFUSE_RETURN_IF_ERROR(memory->device->Run([&] {
    return bytes > 0 ? memory->device->cuda.allocate_on_stream(&memory->data, bytes, kStream) : 0;
  }));
  return GpuTensor(dtype, std::move(dims), std::move(memory));
}

absl::StatusOr<GpuTensor> GpuTensor::Upload(const Tensor& tensor, const std::string& device) {
  TRACEFUSE_ASSIGN_OR_RETURN(GpuTensor result, Allocate(tensor.dtype(), tensor.dims(), device));
  if (tensor.bytes() == 0) return result;
  const tracefuse_cuda_driver& cuda = result.memory_->device->cuda;
  TRACEFUSE_RETURN_IF_ERROR(result.memory_->device->Run([&] {
    const int error = cuda.upload(result.data(), tensor.data(), tensor.bytes(), kStream);
    return error != 0 ? error : cuda.synchronize(kStream);
  }));
  return result;
}

absl::StatusOr<Tensor> GpuTensor::Download() const {
  TRACEFUSE_ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(dtype_, dims_));
  if (result.bytes() == 0) return result;
  const tracefuse_cuda_driver& cuda = memory_->device->cuda;
  TRACEFUSE_RETURN_IF_ERROR(memory_->device->Run([&] {
    const int error = cuda.download(result.mutable_data(), data(), result.bytes(), kStream);
    return error != 0 ? error : cuda.synchronize(kStream);
  }));
  return result;
}

absl::StatusOr<GpuTensor> GpuTensor::FromDlpack(DLManagedTensor* tensor) {
  auto memory = std::make_shared<Memory>();
  memory->lender = tensor;
  const DLTensor& given = tensor->dl_tensor;
  const DLDeviceType kind = given.device.device_type;
  // The simulator's tensors say that they are of an extension, so that no real consumer takes them.
  if (kind != kDLCUDA && kind != kDLCUDAManaged && kind != kDLExtDev)
    return InvalidArgument("the tensor is not in a CUDA device's memory");
  TRACEFUSE_ASSIGN_OR_RETURN(const DType dtype, DTypeOf(given.dtype));
  Dims dims(given.shape, given.shape + given.ndim);
  if (!IsDense(given, dims))
    return InvalidArgument("the tensor is not dense and row-major: make a contiguous copy of it");
  TRACEFUSE_ASSIGN_OR_RETURN(memory->device, Open({kind == kDLExtDev, given.device.device_id}));
  if (ElementCount(dims) > 0) memory->data = static_cast<char*>(given.data) + given.byte_offset;
  if (kind == kDLExtDev && memory->data != nullptr) {
    int attribute = TRACEFUSE_CUDA_POINTER_MEMORY_TYPE;
    unsigned type = 0;
    void* value = &type;
    memory->device->cuda.pointer_attributes(1, &attribute, &value, memory->data);
    if (type == 0) return InvalidArgument("the tensor is not in a CUDA device's memory");
  }
  return GpuTensor(dtype, std::move(dims), std::move(memory));
}

absl::StatusOr<DLManagedTensor*> GpuTensor::ToDlpack(void* stream) const {
  const Device& device = *memory_->device;
  if (stream != nullptr && stream != kStream) {
    TRACEFUSE_RETURN_IF_ERROR(device.Run([&] {
      void* event = nullptr;
      int error = device.cuda.create_event(&event, TRACEFUSE_CUDA_EVENT_DISABLE_TIMING);
      if (error != 0) return error;
      const absl::Cleanup destroy = [&] { device.cuda.destroy_event(event); };
      error = device.cuda.record_event(event, kStream);
      return error != 0 ? error : device.cuda.wait_for_event(stream, event, 0);
    }));
  }
  memory_->is_exported = true;
  struct Loan {
    GpuTensor tensor;
    Dims strides;
    DLManagedTensor managed;
  };
  auto* loan = new Loan{*this, RowMajorStrides(dims_)};
  loan->managed = {
      .dl_tensor = {.data = data(),
                    .device = {device.name.is_simulated ? kDLExtDev : kDLCUDA, device.name.index},
                    .ndim = static_cast<int>(dims_.size()),
                    .dtype = DlpackType(dtype_),
                    .shape = loan->tensor.dims_.data(),
                    .strides = loan->strides.data()},
      .manager_ctx = loan,
      .deleter = [](DLManagedTensor* self) { delete static_cast<Loan*>(self->manager_ctx); }};
  return &loan->managed;
}

}  // namespace tracefuse
