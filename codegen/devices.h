// The devices that a graph can be compiled for, by name.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "codegen/cpu_compiler.h"

namespace tracefuse {

// The default comes first.
std::vector<std::string> DeviceNames();

// Whether it is "cuda", "cuda-sim", or "cuda:" and an index.
bool IsGpu(const std::string& device);

// An unknown name lists the known ones. A device that this machine lacks says what is missing.
absl::StatusOr<std::unique_ptr<Compiler>> MakeCompiler(const JitOptions& options);

struct PlanSummary {
  std::vector<KernelInfo> kernels;
  int64_t arena_bytes = 0;
};

// What compiling would give, for the cost of planning only. It needs no such device.
absl::StatusOr<PlanSummary> SummarizePlan(const Graph& primitives, const JitOptions& options);

enum class CodeFormat { kPlan, kMlir, kLlvm, kAssembly };

// One stage of what a graph of primitives compiles to, as text. A GPU's assembly is PTX, in one or
// more modules. It needs no such device.
absl::StatusOr<std::string> DumpCode(GraphPtr primitives, const JitOptions& options,
                                     CodeFormat format, const std::string& triple = "");

}  // namespace tracefuse
