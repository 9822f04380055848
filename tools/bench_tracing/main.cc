// Times the front end itself: tracing an op, running a small one eagerly, and a cached Jit call.
#include <cstdio>
#include <ctime>
#include <limits>

#include "tracing/tracefuse.h"

namespace tracefuse {
namespace {

// Prints the least processor time per item over a few runs.
void Report(const char* what, int items, absl::FunctionRef<void()> work) {
  std::clock_t best = std::numeric_limits<std::clock_t>::max();
  for (int run = 0; run < 3; ++run) {
    const std::clock_t start = std::clock();
    work();
    best = std::min(best, std::clock() - start);
  }
  std::printf("%-28s %7d %8.2f us each\n", what, items,
              1e6 * static_cast<double>(best) / CLOCKS_PER_SEC / items);
}

bool Run() {
  const Value x = ToValue(Tensor::Full(DType::kFloat32, {16}, 0));
  bool sound = true;
  for (const int count : {1000, 100000}) {
    const Function chain = [count](Value y) {
      for (int i = 0; i < count; ++i) y = y + y;
      return y;
    };
    Report("traced ops", count, [&] { sound &= chain.Trace(x)->status().ok(); });
    Report("eager ops on 16 floats", count, [&] { sound &= Read(chain(x)).ok(); });
  }
  constexpr int kCalls = 100000;
  const Function compiled = Jit([](const Value& y) { return y + y; });
  Report("cached Jit calls", kCalls, [&] {
    for (int i = 0; i < kCalls; ++i) sound &= compiled(x).dtype() == DType::kFloat32;
  });
  return sound;
}

}  // namespace
}  // namespace tracefuse

int main() { return tracefuse::Run() ? 0 : 1; }
