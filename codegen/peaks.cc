#include "codegen/peaks.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "codegen/emit/jit.h"
#include "codegen/emit/lower.h"
#include "graph/base/status.h"
#include "runtime/core/pool.h"

namespace tracefuse {
namespace {

constexpr int64_t kTasks = 256;
constexpr int64_t kTaskBytes = 1 << 20;
constexpr int64_t kTaskTrips = 10000;
// Enough independent sums to fill the pipelines, and few enough for any level's registers.
constexpr int kChains = 12;
constexpr int kRounds = 5;

// A kernel that takes `step` on each chain `trips` times, and leaves their sum in its own data.
void DefineProbe(const std::string& name, int lanes, int64_t trips,
                 absl::FunctionRef<ir::Value(ir::Value chain, ir::Value next_vector)> step) {
  const std::vector<DType> parameters = {ir::kPointer, ir::kIndex, ir::kIndex, ir::kPointer};
  ir::Define(name, ir::Linkage::kExported, parameters, [&](const ir::Values& arguments) {
    const ir::Value data =
        Offset(Load(arguments[0], ir::kPointer), DType::kUInt8, arguments[1] * kTaskBytes);
    const auto vector = [&](ir::Value i) {
      return Load(Offset(data, DType::kFloat32, i * lanes), DType::kFloat32, lanes);
    };
    ir::Values chains;
    for (int i = 0; i < kChains; ++i) chains.push_back(vector(i));
    chains = ir::For(0, trips, chains, [&](ir::Value trip, ir::Values now) {
      for (int i = 0; i < kChains; ++i) now[i] = step(now[i], vector(trip * kChains + i));
      return now;
    });
    Store(data, std::accumulate(chains.begin() + 1, chains.end(), chains[0]));
  });
}

}  // namespace

absl::StatusOr<Peaks> MeasurePeaks(const JitOptions& options) {
  TRACEFUSE_RETURN_IF_ERROR(MakeCpuCompiler(options).status());
  TRACEFUSE_ASSIGN_OR_RETURN(const plan::Target target, plan::FindTarget("", options.cpu));
  const int lanes = target.Lanes(DType::kFloat32);
  ir::Module module(target);
  DefineProbe("arithmetic", lanes, kTaskTrips,
              [](ir::Value x, ir::Value) { return MulAdd(x, 0.5, 1); });
  DefineProbe("memory", lanes, kTaskBytes / target.vector_bytes / kChains,
              [](ir::Value sum, ir::Value next) { return sum + next; });
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string object, Compile(module, ir::Output::kObject));
  TRACEFUSE_ASSIGN_OR_RETURN(const ir::LoadedCode code,
                             ir::LoadObjects({object}, {"arithmetic", "memory"}));

  // Untouched pages would all be one page of zeros.
  TRACEFUSE_ASSIGN_OR_RETURN(Tensor data,
                             Tensor::Allocate(DType::kFloat32, {kTasks * kTaskBytes / 4}));
  std::ranges::fill(data.mutable_elements<float>(), 1);
  void* const operand = data.mutable_data();
  const std::unique_ptr<tracefuse_pool, void (*)(tracefuse_pool*)> pool(
      tracefuse_pool_create(options.threads > 0 ? options.threads : tracefuse_usable_cores()),
      tracefuse_pool_destroy);
  const auto tasks_per_second = [&](void* kernel) {
    const tracefuse_launch launch = {reinterpret_cast<tracefuse_kernel>(kernel), &operand};
    double best = 0;
    for (int round = 0; round < kRounds; ++round) {
      const auto start = std::chrono::steady_clock::now();
      tracefuse_pool_run(pool.get(), &launch, kTasks);
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      best = std::max(best, kTasks / elapsed.count());
    }
    return best;
  };
  return Peaks{tasks_per_second(code.addresses[0]) * kTaskTrips * kChains * lanes * 2,
               tasks_per_second(code.addresses[1]) * kTaskBytes};
}

}  // namespace tracefuse
