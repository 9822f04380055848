#include "runtime/buffers.h"

#include <algorithm>
#include <deque>
#include <mutex>

namespace tracefuse {
namespace {

// Below this, malloc is quicker than a lock, and clearing costs nothing.
constexpr int64_t kMinRecycledBytes = 4096;
// What may lie idle: enough for the weights and gradients of a mid-sized network.
constexpr int64_t kMaxIdleBytes = int64_t{256} << 20;
constexpr size_t kMaxIdleBuffers = 1024;

class IdleBuffers {
 public:
  static IdleBuffers& Get() {
    static auto* const idle = new IdleBuffers;
    return *idle;
  }

  absl::StatusOr<Tensor> Take(int64_t bytes) {
    std::unique_lock lock(mutex_);
    const auto found = std::ranges::find(buffers_, bytes, &Tensor::size);
    if (found == buffers_.end()) {
      lock.unlock();
      return Tensor::Allocate(DType::kUInt8, {bytes});
    }
    Tensor buffer = std::move(*found);
    buffers_.erase(found);
    bytes_ -= bytes;
    return buffer;
  }

  void Give(Tensor buffer) {
    if (buffer.size() > kMaxIdleBytes) return;
    const std::lock_guard lock(mutex_);
    bytes_ += buffer.size();
    buffers_.push_front(std::move(buffer));
    for (; bytes_ > kMaxIdleBytes || buffers_.size() > kMaxIdleBuffers; buffers_.pop_back())
      bytes_ -= buffers_.back().size();
  }

 private:
  std::mutex mutex_;
  std::deque<Tensor> buffers_;  // The newest, which is likeliest to be in a cache, comes first.
  int64_t bytes_ = 0;
};

struct Lease {
  explicit Lease(Tensor buffer) : buffer(std::move(buffer)) {}
  ~Lease() { IdleBuffers::Get().Give(std::move(buffer)); }
  Tensor buffer;
};

}  // namespace

absl::StatusOr<Tensor> AllocateResult(DType dtype, const Dims& dims) {
  const int64_t count = ElementCount(dims);
  if (count > kMaxIdleBytes || count * SizeOf(dtype) < kMinRecycledBytes)
    return Tensor::Allocate(dtype, dims);
  absl::StatusOr<Tensor> buffer = IdleBuffers::Get().Take(count * SizeOf(dtype));
  if (!buffer.ok()) return buffer;
  const auto lease = std::make_shared<Lease>(*std::move(buffer));
  return Tensor::Wrap(dtype, dims, {lease, lease->buffer.mutable_data()});
}

Tensor CopyOf(const Tensor& tensor) {
  Tensor copy(tensor.dtype(), tensor.dims());
  std::copy_n(tensor.data(), tensor.bytes(), copy.mutable_data());
  return copy;
}

}  // namespace tracefuse
