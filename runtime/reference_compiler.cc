#include "runtime/reference_compiler.h"

#include <algorithm>

#include "graph/base/status.h"
#include "graph/primitives/evaluator.h"

namespace tracefuse {
namespace {

class ReferenceExecutable : public Executable {
 public:
  explicit ReferenceExecutable(GraphPtr primitives) : primitives_(std::move(primitives)) {}

  absl::Status Run(absl::Span<const void* const> inputs, absl::Span<void* const> outputs,
                   std::vector<KernelLaunch>*) override {
    std::vector<Tensor> arguments;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Value& parameter = primitives_->parameters[i];
      std::shared_ptr<void> borrowed(std::shared_ptr<void>(), const_cast<void*>(inputs[i]));
      arguments.push_back(Tensor::Wrap(parameter.dtype(), parameter.dims(), std::move(borrowed)));
    }
    TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                               Evaluate(*primitives_, arguments));
    for (size_t i = 0; i < outputs.size(); ++i) {
      std::copy_n(results[i].data(), results[i].bytes(), static_cast<std::byte*>(outputs[i]));
    }
    return absl::OkStatus();
  }

 private:
  GraphPtr primitives_;
};

class ReferenceCompiler : public Compiler {
 public:
  absl::StatusOr<std::unique_ptr<Executable>> Compile(GraphPtr primitives) override {
    return std::make_unique<ReferenceExecutable>(std::move(primitives));
  }
};

}  // namespace

std::unique_ptr<Compiler> MakeReferenceCompiler() { return std::make_unique<ReferenceCompiler>(); }

}  // namespace tracefuse
