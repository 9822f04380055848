// Adds a pass that rewrites log(1 + x) as log1p(x), which keeps the digits of a small x.
#include <tracefuse/tracefuse.h>

#include <cmath>
#include <iostream>

using namespace tracefuse;

bool IsOne(const Value& x) {
  return x.constant() != nullptr && x.rank() == 0 && x.constant()->DoubleAt(0) == 1;
}

std::optional<Values> UseLog1p(const Node& node, const Values& inputs) {
  if (node.op() != "Log") return std::nullopt;
  const Node& sum = *inputs[0].node();
  if (sum.op() != "AddV2" || !IsOne(sum.input(0))) return std::nullopt;
  return Values{Log1p(sum.input(1))};
}

int main() {
  const absl::Status registered = RegisterPass({
      .name = "use-log1p",
      .phase = Phase::kSpecialized,
      .run = [](const GraphPtr& graph) { return RewriteGraph(graph, UseLog1p); },
  });
  const Function f = [](const Value& x) { return Log(1 + x); };
  const absl::StatusOr<Tensor> with = Read(Jit(f)(1e-10F));
  const absl::StatusOr<Tensor> without = Read(Jit(f, {.disabled_passes = {"use-log1p"}})(1e-10F));
  if (!with.ok() || !without.ok()) {
    std::cerr << registered << ", " << with.status() << ", " << without.status() << '\n';
    return 1;
  }
  std::cout << "with the pass: " << *with << "\nwithout it: " << *without << '\n';
  return std::abs(with->DoubleAt(0) - 1e-10) < 1e-16 && without->DoubleAt(0) == 0 ? 0 : 1;
}
