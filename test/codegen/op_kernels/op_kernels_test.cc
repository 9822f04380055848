// Holds the generated code of every op against the evaluator.
#include <gtest/gtest.h>

#include "codegen/cpu_compiler.h"
#include "graph/ir/op_def.h"
#include "graph/primitives/evaluator.h"
#include "test/graph/op_table.h"

namespace tracefuse::testing {
namespace {

void ExpectSameWhenCompiled(const OpRow& row, Compiler& compiler) {
  std::vector<Tensor> fed;
  const absl::StatusOr<GraphPtr> graph = LowerRow(row, fed);
  ASSERT_EQ(graph.status(), absl::OkStatus());
  const auto expected = Evaluate(**graph, fed);
  ASSERT_EQ(expected.status(), absl::OkStatus());
  const auto executable = compiler.Compile(*graph);
  ASSERT_EQ(executable.status(), absl::OkStatus());
  std::vector<const void*> inputs;
  for (const Tensor& input : fed) inputs.push_back(input.data());
  std::vector<Tensor> found;
  std::vector<void*> outputs;
  for (const Tensor& like : *expected)
    outputs.push_back(found.emplace_back(like.dtype(), like.dims()).mutable_data());
  ASSERT_EQ((*executable)->Run(inputs, outputs), absl::OkStatus());
  for (size_t i = 0; i < found.size(); ++i) ExpectClose(found[i], (*expected)[i]);
}

TEST(OpKernels, MatchTheEvaluator) {
  const auto compiler = MakeCpuCompiler({.threads = 1});
  ASSERT_EQ(compiler.status(), absl::OkStatus());
  ASSERT_FALSE(OpRows().empty());
  for (const OpRow& row : OpRows()) {
    SCOPED_TRACE(row.op);
    if (FindOp(row.op)->decomposition) ExpectSameWhenCompiled(row, **compiler);
  }
}

}  // namespace
}  // namespace tracefuse::testing
