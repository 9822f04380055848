#include "codegen/gpu/occupancy.h"

#include <algorithm>
#include <array>
#include <regex>

#include "codegen/emit/lower.h"
#include "codegen/plan/gpu_model.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"

namespace tracefuse::gpu {
namespace {

// A multiprocessor of sm_80, and the units in which it hands its resources out.
constexpr int64_t kThreads = 2048;
constexpr int64_t kRegisters = 65536;
constexpr int64_t kRegistersAtOnce = 8;
constexpr int64_t kSharedBytes = 164 << 10;
constexpr int64_t kSharedBytesAtOnce = 128;
constexpr int64_t kReservedBytesPerBlock = 1 << 10;

}  // namespace

absl::StatusOr<std::map<std::string, Resources>> AssembleForResources(const std::string& ptx) {
  const std::string program = ir::CudaToolkitFile("bin/ptxas");
  if (!llvm::sys::fs::can_execute(program)) return absl::NotFoundError("there is no " + program);
  std::array<llvm::SmallString<128>, 3> paths;
  std::array<llvm::FileRemover, 3> removers;
  for (size_t i = 0; i < paths.size(); ++i) {
    if (const std::error_code error = llvm::sys::fs::createTemporaryFile("tracefuse", "", paths[i]))
      return absl::UnavailableError("cannot make a temporary file: " + error.message());
    removers[i].setFile(paths[i]);
  }
  const auto& [source, object, log] = paths;
  if (const std::error_code error = llvm::sys::writeFileWithEncoding(source, ptx))
    return absl::UnavailableError("cannot write a temporary file: " + error.message());
  const int status =
      llvm::sys::ExecuteAndWait(program, {program, "-arch=sm_80", "-v", source, "-o", object},
                                std::nullopt, {std::nullopt, log.str(), log.str()});
  const auto file = llvm::MemoryBuffer::getFile(log);
  const std::string text = file ? (*file)->getBuffer().str() : "";
  if (status != 0) return absl::InternalError("ptxas refuses the kernels: " + text);

  const std::regex entry(
      R"(properties for (\w+)\n.*?(\d+) bytes spill stores.*\n.*Used (\d+) registers)");
  std::map<std::string, Resources> kernels;
  for (std::sregex_iterator found(text.begin(), text.end(), entry), end; found != end; ++found)
    kernels[found->str(1)] = {std::stoi(found->str(3)), std::stoi(found->str(2))};
  return kernels;
}

double Occupancy(int registers, int64_t shared_bytes) {
  const int64_t blocks = std::min(
      {kThreads / plan::kGpuBlockThreads,
       kRegisters / (plan::RoundUp(registers, kRegistersAtOnce) * plan::kGpuBlockThreads),
       kSharedBytes / plan::RoundUp(shared_bytes + kReservedBytesPerBlock, kSharedBytesAtOnce)});
  return 1.0 * blocks * plan::kGpuBlockThreads / kThreads;
}

}  // namespace tracefuse::gpu
