// The boundary between the runtime and a back end.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/ir/graph.h"

namespace tracefuse {

// One kernel of an executable.
struct KernelInfo {
  std::string name;                  // As in the plan's text.
  std::string kind;                  // Such as "convolution+map".
  std::vector<std::string> origins;  // The user's nodes that it computes.
  std::string boundary;              // Why its result is stored, and not fused into its readers.
  int64_t flops = 0;                 // Per launch.
  int64_t bytes = 0;                 // Read and written per launch.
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
