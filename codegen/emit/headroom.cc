#include "codegen/emit/headroom.h"

#include <sys/mman.h>

namespace tracefuse {

absl::Status CheckHeadroom(size_t bytes) {
  // The mapping counts against the limits that make allocations fail, and takes no page.
  void* probe = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (probe == MAP_FAILED) return absl::ResourceExhaustedError("there is not enough memory");
  munmap(probe, bytes);
  return absl::OkStatus();
}

}  // namespace tracefuse
