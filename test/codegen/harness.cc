#include "test/codegen/harness.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "graph/primitives/evaluator.h"

namespace tracefuse::testing {
namespace {

Tensor BesideGuardPage(DType dtype, const Dims& dims, bool at_end) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t bytes = ElementCount(dims) * SizeOf(dtype);
  const size_t usable = (bytes + page - 1) / page * page;
  auto* start = static_cast<char*>(
      mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + page, usable, PROT_READ | PROT_WRITE);
  std::memset(start + page, 0xFF, usable);
  const std::shared_ptr<void> owner(start, [=](void* all) { munmap(all, usable + 2 * page); });
  return Tensor::Wrap(dtype, dims, {owner, start + page + (at_end ? usable - bytes : 0)});
}

// The first element that is too far off, or -1.
int64_t FirstMismatch(const Tensor& got, const Tensor& want, double tolerance) {
  if (got == want) return -1;
  if (!IsFloat(want.dtype())) {
    const auto differing = std::mismatch(got.data(), got.data() + got.bytes(), want.data());
    return (differing.first - got.data()) / SizeOf(got.dtype());
  }
  double largest = 0;
  for (int64_t i = 0; i < want.size(); ++i) {
    if (std::isfinite(want.DoubleAt(i))) largest = std::max(largest, std::abs(want.DoubleAt(i)));
  }
  for (int64_t i = 0; i < want.size(); ++i) {
    const double a = got.DoubleAt(i);
    const double b = want.DoubleAt(i);
    if (a != b && !(std::abs(a - b) <= tolerance * largest) && !(std::isnan(a) && std::isnan(b))) {
      return i;
    }
  }
  return -1;
}

void ExpectClose(const absl::StatusOr<std::vector<Tensor>>& got, const std::vector<Tensor>& want,
                 double tolerance, const Example& example, const JitOptions& options) {
  const auto plan = [&] { return *DumpCode(example.graph, options, CodeFormat::kPlan); };
  ASSERT_TRUE(got.ok()) << options.device << ": " << got.status() << '\n' << plan();
  for (size_t i = 0; i < want.size(); ++i) {
    const int64_t at = FirstMismatch((*got)[i], want[i], tolerance);
    ASSERT_EQ(at, -1) << options.device << ' ' << options.cpu << ", result " << i << ": got "
                      << (*got)[i].DoubleAt(at) << ", want " << want[i].DoubleAt(at) << " in "
                      << want[i] << '\n'
                      << plan();
  }
}

}  // namespace

int64_t Inputs::Between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random_() % (high - low + 1));
}

Tensor Inputs::Uniform(DType dtype, Dims dims, double low, double high) {
  Tensor tensor(dtype, std::move(dims));
  VisitNumeric(dtype, [&]<typename T>() {
    for (T& element : tensor.mutable_elements<T>()) {
      element = static_cast<T>(static_cast<float>(low + (high - low) * 0x1p-32 * random_()));
    }
  });
  return tensor;
}

Tensor Inputs::Whole(DType dtype, Dims dims, int64_t low, int64_t high) {
  std::vector<int64_t> values(ElementCount(dims));
  for (int64_t& value : values) value = Between(low, high);
  return Tensor::FromInts(dtype, std::move(dims), values);
}

Value Inputs::Feed(Tensor value) {
  fed_.push_back(value);
  return Builder::Current().Parameter({value.dtype(), value.dims()});
}

Example MakeExample(const std::function<Values(Inputs&)>& build, uint32_t seed) {
  Builder builder;
  Inputs inputs(seed);
  const Values results = build(inputs);
  absl::StatusOr<GraphPtr> graph = builder.Finish(results);
  if (!graph.ok()) throw std::logic_error(graph.status().ToString());
  return {*graph, inputs.fed()};
}

absl::StatusOr<std::vector<Tensor>> RunCompiled(const Example& example, JitOptions options,
                                                bool emulates_level) {
  options.verify = true;
  TRACEFUSE_ASSIGN_OR_RETURN(
      const auto compiler, emulates_level ? MakeCpuCompiler(options, true) : MakeCompiler(options));
  TRACEFUSE_ASSIGN_OR_RETURN(const auto executable, compiler->Compile(example.graph));
  const bool at_end = options.threads != 2;
  std::vector<Tensor> copies;
  std::vector<const void*> inputs;
  for (const Tensor& argument : example.arguments) {
    Tensor& copy = copies.emplace_back(BesideGuardPage(argument.dtype(), argument.dims(), at_end));
    inputs.push_back(std::memcpy(copy.mutable_data(), argument.data(), argument.bytes()));
  }
  std::vector<Tensor> results;
  std::vector<void*> outputs;
  for (Value result : example.graph->results) {
    results.push_back(BesideGuardPage(result.dtype(), result.dims(), at_end));
    outputs.push_back(results.back().mutable_data());
  }
  // The second call meets whatever the first left in the arena. The simulator makes both itself.
  for (int call = 0; call < (options.device == "cpu" ? 2 : 1); ++call) {
    TRACEFUSE_RETURN_IF_ERROR(executable->Run(inputs, outputs));
  }
  if (copies != example.arguments) return absl::InternalError("an input was changed");
  return results;
}

void ExpectMatchesEvaluator(const Example& example, double tolerance) {
  const auto want = Evaluate(*example.graph, example.arguments);
  ASSERT_TRUE(want.ok()) << want.status();
  for (const std::string& level : HostCpuLevels()) {
    const JitOptions options{.threads = 1, .cpu = level};
    const auto got = RunCompiled(example, options);
    ExpectClose(got, *want, tolerance, example, options);
    EXPECT_TRUE(RunCompiled(example, {.threads = 2, .cpu = level}) == got) << level;
  }
  if (HostCpuLevels().back() == "x86-64-v3") {
    const JitOptions wide{.threads = 2, .cpu = "x86-64-v4"};
    ExpectClose(RunCompiled(example, wide, /*emulates_level=*/true), *want, tolerance, example,
                wide);
  }
  const JitOptions simulator{.device = "cuda-sim"};
  ExpectClose(RunCompiled(example, simulator), *want, tolerance, example, simulator);
}

void ExpectEveryLevelMatchesEvaluator(const Example& example, double tolerance) {
  ExpectMatchesEvaluator(example, tolerance);
  if (HostCpuLevels()[0] != "x86-64-v2") return;
  const auto want = Evaluate(*example.graph, example.arguments).value();
  for (const char* level : {"x86-64-v3+vnni", "x86-64-v4+bf16"}) {
    const JitOptions options{.threads = 2, .cpu = level};
    ExpectClose(RunCompiled(example, options, /*emulates_level=*/true), want, tolerance, example,
                options);
  }
}

void ExpectSimulatorMatchesEvaluator(const Example& example, double tolerance, bool tf32) {
  const JitOptions options{.device = "cuda-sim", .tf32 = tf32};
  ExpectClose(RunCompiled(example, options), Evaluate(*example.graph, example.arguments).value(),
              tolerance, example, options);
}

std::string PlanOf(const Example& example, bool winograd) {
  return DumpCode(example.graph, {.winograd = winograd, .cpu = "x86-64-v4"}, CodeFormat::kPlan,
                  "x86_64-linux-gnu")
      .value();
}

std::vector<std::string> KernelsOf(const Example& example) {
  std::vector<std::string> labels;
  for (absl::string_view line : absl::StrSplit(PlanOf(example), '\n')) {
    if (absl::StartsWith(line, "kernel ")) labels.emplace_back(line.substr(line.find(':') + 2));
  }
  return labels;
}

Value Scalar(DType dtype, double value) { return Constant(Tensor::Full(dtype, {}, value)); }

Value BiasRelu(Inputs& inputs, Value x) {
  const Value biased = Op(Primitive::kAdd, {x, inputs.Weights({x.dim(-1)})});
  return Op(Primitive::kMax, {biased, Scalar(x.dtype(), 0)});
}

Value RowSoftmax(Value x) {
  Dims kept = x.dims();
  kept.back() = 1;
  const auto reduce = [&](Value terms, Combiner combiner) {
    return prim::Reshape(prim::Reduce(terms, combiner, {x.rank() - 1}), kept);
  };
  const Value powers = Op(Primitive::kExp, {Op(Primitive::kSub, {x, reduce(x, Combiner::kMax)})});
  return Op(Primitive::kDiv, {powers, reduce(powers, Combiner::kAdd)});
}

Value SameConvolution(Value x, Value filter, int64_t stride, int64_t groups) {
  const int64_t pad = filter.dim(0) / 2;
  return prim::Convolution(x, filter, {{stride, stride}, {1, 1}, {pad, pad}, {pad, pad}}, groups);
}

}  // namespace tracefuse::testing
