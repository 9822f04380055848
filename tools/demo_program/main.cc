// The demo: traces a small network, saves and loads it, compiles it, and checks and times it.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <iostream>
#include <random>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "codegen/cpu_compiler.h"
#include "graph/io/model.h"
#include "runtime/reference_compiler.h"
#include "tracing/driver/binding.h"
#include "tracing/driver/callable.h"
#include "tracing/tracefuse.h"

namespace tracefuse {
namespace {

constexpr double kTolerance = 1e-5;

Tensor Random(Dims dims, float spread) {
  static std::mt19937 generator(1);
  Tensor tensor(DType::kFloat32, std::move(dims));
  std::normal_distribution<float> normal(0, spread);
  for (float& element : tensor.mutable_elements<float>()) element = normal(generator);
  return tensor;
}

Value Network(const Value& images) {
  Value x = images;
  for (const int64_t channels : {16, 32}) {
    x = Conv2D(x, Random({3, 3, x.dim(3), channels}, 0.1F), 1, "SAME");
    x = MaxPool(Relu(BiasAdd(x, Random({channels}, 0.1F))), 2, 2, "VALID");
  }
  x = Reshape(x, {x.dim(0), -1});
  return Softmax(MatMul(x, Random({x.dim(1), 10}, 0.02F)) + Random({10}, 0.1F));
}

// The least time that `work` takes, in microseconds.
double Fastest(int runs, absl::FunctionRef<void()> work) {
  double best = INFINITY;
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min(
        best, std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
                  .count());
  }
  return best;
}

absl::StatusOr<GraphPtr> SaveAndLoad(const TracedFunction& traced, const std::string& path) {
  TRACEFUSE_RETURN_IF_ERROR(traced.Save(path));
  TRACEFUSE_ASSIGN_OR_RETURN(const Model model, LoadModel(path));
  TRACEFUSE_ASSIGN_OR_RETURN(const Binding binding,
                             Bind(model, {.inputs = {"arg0"}, .outputs = {"result0"}}));
  return Cut(model, binding);
}

absl::Status Demonstrate(const std::string& path) {
  const std::vector<Tensor> inputs = {Random({4, 32, 32, 3}, 1)};
  const TracedFunctionPtr traced = Function(Network).Trace(inputs[0]);
  TRACEFUSE_RETURN_IF_ERROR(traced->status());
  std::cout << "Traced ops:\n";
  for (const Node* node : traced->graph().nodes()) {
    if (node->op() != "Const")
      std::cout << absl::StrFormat("  %-14s %s\n", node->name(), Cat(node->output().type()));
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph, SaveAndLoad(*traced, path));
  std::cout << "\nSaved as " << path << " and loaded again.\n\nKernels:\n";

  TRACEFUSE_ASSIGN_OR_RETURN(const std::shared_ptr<Compiler> compiler, MakeCpuCompiler({}));
  TRACEFUSE_ASSIGN_OR_RETURN(const auto compiled, Callable::Create({.graph = graph}, compiler));
  TRACEFUSE_ASSIGN_OR_RETURN(
      const auto reference,
      Callable::Create({.graph = {traced, &traced->graph()}}, MakeReferenceCompiler()));
  absl::StatusOr<std::shared_ptr<const Callable::Compiled>> executor;
  const double compile_us = Fastest(1, [&] { executor = compiled->Prepare(inputs); });
  TRACEFUSE_RETURN_IF_ERROR(executor.status());
  for (const auto& executable : (*executor)->executables()) {
    for (const KernelInfo& kernel : executable->kernels()) {
      std::cout << absl::StrFormat("  %-26s %s\n", kernel.kind,
                                   absl::StrJoin(kernel.origins, ", "));
    }
  }

  TensorsOr found;
  TensorsOr expected;
  const double compiled_us = Fastest(200, [&] { found = compiled->Call(inputs); });
  const double reference_us = Fastest(3, [&] { expected = reference->Call(inputs); });
  TRACEFUSE_RETURN_IF_ERROR(found.status());
  TRACEFUSE_RETURN_IF_ERROR(expected.status());
  double worst = 0;
  for (int64_t i = 0; i < (*found)[0].size(); ++i) {
    const double error = std::abs((*found)[0].DoubleAt(i) - (*expected)[0].DoubleAt(i));
    if (std::isnan(error) || error > kTolerance)
      return absl::InternalError(Cat("element ", i, " is off by ", error));
    worst = std::max(worst, error);
  }
  std::cout << absl::StrFormat(
      "\nCompiling        %9.1f ms\nCompiled call    %9.1f us\nEvaluator's call %9.1f us\n"
      "The results agree to within %.1e.\n",
      compile_us / 1000, compiled_us, reference_us, worst);
  return absl::OkStatus();
}

}  // namespace
}  // namespace tracefuse

int main(int argc, char** argv) {
  const absl::Status status = tracefuse::Demonstrate(argc > 1 ? argv[1] : TRACEFUSE_DEMO_FILE);
  if (!status.ok()) std::cerr << "tracefuse_demo: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
