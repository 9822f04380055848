#include "runtime/cluster_runner.h"

#include <algorithm>

#include "graph/base/status.h"
#include "runtime/buffers.h"
#include "runtime/flops.h"
#include "runtime/reference_compiler.h"

namespace tracefuse {
namespace {

// In elements computed. Below this, evaluating takes about as long as a host op beside it.
constexpr int64_t kMinWorkToCompileOnce = 2'000;
// Below this, evaluating takes less time than compiling, and the next call's shapes may differ.
constexpr int64_t kMinWorkToCompilePerShape = 2'000'000;
// Products and convolutions gain far more from being compiled than other ops do.
constexpr double kContractionWeight = 50;
// Any count of rows runs as batches of these sizes, so a cluster compiles at most four times.
constexpr int64_t kBatchSizes[] = {1024, 64, 16, 4};

int64_t Work(const Graph& primitives) {
  double work = 0;
  for (const Node* node : primitives.nodes()) {
    const Primitive primitive = node->primitive();
    if (primitive == Primitive::kWhile) return INT64_MAX;
    if (primitive == Primitive::kCase) work += kMinWorkToCompileOnce;
    if (primitive <= Primitive::kConstant || primitive >= Primitive::kCheck) continue;
    const bool contracts = primitive == Primitive::kDot || primitive == Primitive::kConvolution;
    work += std::max(Flops(*node) * (contracts ? kContractionWeight : 1),
                     static_cast<double>(ElementCount(node->output().dims())));
  }
  return static_cast<int64_t>(std::min(work, 1e18));
}

// The largest size of which at most a quarter would be padding.
int64_t BatchSize(int64_t rows) {
  for (int64_t size : kBatchSizes) {
    if (4 * rows >= 3 * size) return size;
  }
  return std::end(kBatchSizes)[-1];
}

Dims WithRows(Dims dims, int64_t rows) {
  dims[0] = rows;
  return dims;
}

// Padding repeats the last row, which can fail no check that the real rows pass.
Tensor Batch(const Tensor& all, int64_t first, int64_t size) {
  Tensor batch(all.dtype(), WithRows(all.dims(), size));
  const int64_t row_bytes = batch.bytes() / size;
  for (int64_t row = 0; row < size; ++row) {
    const int64_t source = std::min(first + row, all.dims()[0] - 1);
    std::copy_n(all.data() + source * row_bytes, row_bytes, batch.mutable_data() + row * row_bytes);
  }
  return batch;
}

}  // namespace

absl::Status RunTimed(const std::shared_ptr<Executable>& executable,
                      absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                      Timeline* timeline) {
  if (timeline == nullptr) return executable->Run(inputs, outputs);
  std::vector<KernelLaunch> launches;
  const int64_t start = timeline->Now();
  TRACEFUSE_RETURN_IF_ERROR(executable->Run(inputs, outputs, &launches));
  for (const KernelLaunch& launch : launches) {
    timeline->events.push_back({{executable, &executable->kernels()[launch.kernel]},
                                start + launch.start_ns,
                                start + launch.end_ns});
  }
  return absl::OkStatus();
}

ClusterRunner::ClusterRunner(const Node& cluster, const Backend& backend, bool is_alone)
    : body_(cluster.attrs().Get<FunctionAttr>("f").body),
      backend_(backend),
      kind_(static_cast<ClusterKind>(cluster.attrs().Int(kClusterKindAttr))),
      is_alone_(is_alone),
      by_value_(cluster.attrs().Ints(kClusterValuesAttr)),
      evaluated_(
          std::make_shared<KernelInfo>(KernelInfo{.name = cluster.name(), .kind = "evaluated"})) {
  for (const Value& result : body_->results) evaluated_->origins.push_back(result.node()->origin());
}

absl::StatusOr<std::shared_ptr<ClusterRunner::Compiled>> ClusterRunner::Specialize(
    absl::Span<const Argument> arguments, ClusterKind as) {
  return cache_.GetOrMake(arguments, [&]() -> absl::StatusOr<std::shared_ptr<Compiled>> {
    TRACEFUSE_ASSIGN_OR_RETURN(GraphPtr primitives, backend_.lower(body_, arguments));
    auto compiled = std::make_shared<Compiled>();
    for (const Value& result : primitives->results) {
      if (ElementCount(result.dims()) > kMaxTensorBytes / SizeOf(result.dtype())) {
        return InvalidArgument("node '", result.node()->origin(), "': its result ", result.type(),
                               " exceeds the limit of ", kMaxTensorBytes, " bytes");
      }
      compiled->results.push_back(result.type());
    }
    const int64_t least =
        as == ClusterKind::kDynamic ? kMinWorkToCompilePerShape : kMinWorkToCompileOnce;
    const bool compiles = as != ClusterKind::kSmall && (is_alone_ || Work(*primitives) >= least);
    TRACEFUSE_ASSIGN_OR_RETURN(compiled->executable,
                               compiles ? backend_.compiler->Compile(primitives)
                                        : MakeReferenceCompiler()->Compile(primitives));
    return compiled;
  });
}

absl::StatusOr<std::shared_ptr<Executable>> ClusterRunner::Prepare() {
  std::vector<Argument> arguments;
  for (const Value& parameter : body_->parameters)
    arguments.push_back({{parameter.dtype(), parameter.shape()}});
  TRACEFUSE_ASSIGN_OR_RETURN(prepared_, Specialize(arguments, kind_));
  return std::shared_ptr<Executable>(prepared_, prepared_->executable.get());
}

TensorsOr ClusterRunner::Run(absl::Span<const Tensor> inputs, Timeline* timeline) {
  std::optional<int64_t> rows;
  bool rows_agree = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& parameter = body_->parameters[i];
    // Compiled code trusts these, so a shape rule's mistake must not reach it.
    const Type& type = parameter.type();
    const bool is_exact = type.shape.has_rank() && type.shape.dims() == inputs[i].dims();
    if (inputs[i].dtype() != type.dtype || !(is_exact || Refine(type.shape, inputs[i].dims()))) {
      return InvalidArgument("'", parameter.name(), "' must be ", parameter.type(), ", but is ",
                             Type{inputs[i].dtype(), inputs[i].dims()});
    }
    if (kind_ != ClusterKind::kRows || parameter.shape().is_static()) continue;
    rows_agree = rows_agree && rows.value_or(inputs[i].dims()[0]) == inputs[i].dims()[0];
    rows = inputs[i].dims()[0];
  }
  if (prepared_ != nullptr) return Launch(prepared_, inputs, timeline);
  if (kind_ != ClusterKind::kRows) return RunWhole(inputs, kind_, timeline);
  if (!rows_agree || rows.value_or(0) == 0)
    return RunWhole(inputs, ClusterKind::kDynamic, timeline);
  return RunInBatches(inputs, rows.value_or(0), timeline);
}

TensorsOr ClusterRunner::RunWhole(absl::Span<const Tensor> inputs, ClusterKind as,
                                  Timeline* timeline) {
  std::vector<Argument> arguments;
  for (const Tensor& input : inputs) {
    const Type& known = body_->parameters[arguments.size()].type();
    arguments.push_back({{input.dtype(), input.dims(), known.elements}});
  }
  // The cache outlives the call.
  for (int64_t position : by_value_) arguments[position].value = CopyOf(inputs[position]);
  TRACEFUSE_ASSIGN_OR_RETURN(const std::shared_ptr<Compiled> compiled, Specialize(arguments, as));
  return Launch(compiled, inputs, timeline);
}

TensorsOr ClusterRunner::Launch(const std::shared_ptr<Compiled>& compiled,
                                absl::Span<const Tensor> inputs, Timeline* timeline) {
  absl::InlinedVector<const void*, 16> input_buffers;
  for (const Tensor& input : inputs) input_buffers.push_back(input.data());
  std::vector<Tensor> results;
  results.reserve(compiled->results.size());
  absl::InlinedVector<void*, 16> output_buffers;
  for (const Type& type : compiled->results) {
    TRACEFUSE_ASSIGN_OR_RETURN(results.emplace_back(),
                               AllocateResult(type.dtype, type.shape.dims()));
    output_buffers.push_back(results.back().mutable_data());
  }
  const int64_t start = timeline != nullptr ? timeline->Now() : 0;
  const size_t events = timeline != nullptr ? timeline->events.size() : 0;
  TRACEFUSE_RETURN_IF_ERROR(
      RunTimed({compiled, compiled->executable.get()}, input_buffers, output_buffers, timeline));
  if (timeline != nullptr && timeline->events.size() == events)
    timeline->events.push_back({evaluated_, start, timeline->Now()});
  return results;
}

TensorsOr ClusterRunner::RunInBatches(absl::Span<const Tensor> inputs, int64_t rows,
                                      Timeline* timeline) {
  std::vector<Tensor> results;
  std::vector<Tensor> batch(inputs.begin(), inputs.end());
  for (int64_t first = 0; first < rows;) {
    const int64_t size = BatchSize(rows - first);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!body_->parameters[i].shape().is_static()) batch[i] = Batch(inputs[i], first, size);
    }
    TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Tensor> parts,
                               RunWhole(batch, ClusterKind::kRows, timeline));
    for (size_t i = 0; i < parts.size(); ++i) {
      if (first == 0) {
        TRACEFUSE_ASSIGN_OR_RETURN(
            results.emplace_back(),
            Tensor::Allocate(parts[i].dtype(), WithRows(parts[i].dims(), rows)));
      }
      const int64_t row_bytes = parts[i].bytes() / size;
      std::copy_n(parts[i].data(), std::min(size, rows - first) * row_bytes,
                  results[i].mutable_data() + first * row_bytes);
    }
    first += size;
  }
  return results;
}

}  // namespace tracefuse
