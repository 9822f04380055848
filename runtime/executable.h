// The boundary between the runtime and a back end.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/ir/graph.h"

namespace tracefuse {

// What the GPU simulator saw in some of a kernel's blocks. A request is one instruction of a warp.
struct GpuCounts {
  struct Traffic {
    int64_t requests = 0;
    int64_t sectors = 0;        // Of 32 bytes.
    int64_t least_sectors = 0;  // Those that would hold the same bytes, if they were together.
  };

  int64_t shared_requests = 0;
  int64_t bank_conflicts = 0;  // Passes over shared memory that a better layout would spare.
  Traffic loads;               // These two are of global memory.
  Traffic stores;
  // From ptxas for sm_80, and so 0 without the CUDA Toolkit.
  int registers = 0;
  int spilled_bytes = 0;
  double occupancy = 0;  // The share of a multiprocessor's threads that its blocks can fill.
};

// One kernel of an executable.
struct KernelInfo {
  std::string name;                  // As in the plan's text.
  std::string kind;                  // Such as "convolution+map".
  std::vector<std::string> origins;  // The user's nodes that it computes, the busiest first.
  std::string boundary;              // Why its result is stored, and not fused into its readers.
  int64_t flops = 0;                 // Per launch.
  int64_t bytes = 0;                 // Read and written per launch.
  std::optional<GpuCounts> counts;   // On the simulator, after a call that records launches.
  std::vector<double> shares;  // Of its work, by origin, if that is known. They are estimates.
  std::string plan;
  bool follows_sizes = false;  // If so, `flops` and `bytes` are for the bounds of variable dims.
};

// When one launch ran, in nanoseconds from the start of its call.
struct KernelLaunch {
  int kernel = 0;  // An index into Executable::kernels().
  int64_t start_ns = 0;
  int64_t end_ns = 0;
};

// A graph of primitives, ready to run. Calls from several threads are safe.
class Executable {
 public:
  virtual ~Executable() = default;

  // Takes one dense, row-major buffer per parameter and result. They need only their element's
  // alignment, and no output overlaps another buffer. If `launches` is given, each is added to it.
  virtual absl::Status Run(absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                           std::vector<KernelLaunch>* launches = nullptr) = 0;

  // On a GPU: Run, in order with the work on the caller's stream. If the outputs are on the device,
  // it may return before they are written.
  virtual absl::Status RunOnStream(absl::Span<const void* const> /*inputs*/,
                                   absl::Span<void* const> /*outputs*/, void* /*stream*/) {
    return absl::UnimplementedError("only a GPU has streams");
  }

  virtual absl::Span<const KernelInfo> kernels() const { return {}; }
  virtual int64_t arena_bytes() const { return 0; }
};

// A device's way of making executables. They may outlive it.
class Compiler {
 public:
  virtual ~Compiler() = default;
  virtual absl::StatusOr<std::unique_ptr<Executable>> Compile(GraphPtr primitives) = 0;
};

}  // namespace tracefuse
