// The recorded calls of each op, in op_results.txt.
#pragma once

#include <string>
#include <vector>

#include "graph/ir/graph.h"

namespace tracefuse::testing {

struct OpRow {
  std::string op;
  AttrMap attrs;
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;  // The leading outputs, as TensorFlow computes them.
};

const std::vector<OpRow>& OpRows();
// The ops that write variables. Their first inputs and their results are the variables' values.
std::vector<OpRow> UpdateRows();
// The words of each line of a file that was recorded from TensorFlow.
std::vector<std::vector<std::string>> RecordedLines(const char* name);

// The op in primitives. Its static inputs are constants, and the others, left in `fed`, parameters.
absl::StatusOr<GraphPtr> LowerRow(const OpRow& row, std::vector<Tensor>& fed);

// Every element, with complex numbers as two.
std::vector<double> Numbers(const Tensor& tensor);
Tensor FromNumbers(DType dtype, Dims dims, const std::vector<double>& numbers);

// Floats may differ by rounding; everything else must be equal.
void ExpectClose(const Tensor& found, const Tensor& expected);

}  // namespace tracefuse::testing
