#include "test/graph/op_table.h"

#include <gtest/gtest.h>

#include <cmath>
#include <fstream>

#include "absl/strings/str_split.h"
#include "graph/autodiff/autodiff.h"

namespace tracefuse::testing {
namespace {

std::vector<std::string> Words(const std::string& text, const char* separators) {
  return absl::StrSplit(text, absl::ByAnyChar(separators), absl::SkipEmpty());
}

Dims Integers(const std::string& text) {
  Dims numbers;
  for (const std::string& word : Words(text, ","))
    numbers.push_back(static_cast<int64_t>(std::stoull(word)));
  return numbers;
}

std::vector<double> Reals(const std::string& text) {
  std::vector<double> numbers;
  for (const std::string& word : Words(text, ",")) numbers.push_back(std::stod(word));
  return numbers;
}

Tensor ParseTensor(const std::string& text) {
  const std::vector<std::string> parts = absl::StrSplit(text, absl::ByAnyChar("[]"));
  const DType dtype = DTypeFromName(parts[0]).value_or(DType::kInvalid);
  return IsDifferentiable(dtype) ? FromNumbers(dtype, Integers(parts[1]), Reals(parts[2]))
                                 : Tensor::FromInts(dtype, Integers(parts[1]), Integers(parts[2]));
}

Attr ParseAttr(const std::string& kind, const std::string& text) {
  if (kind == "int") return Integers(text)[0];
  if (kind == "ints") return Integers(text);
  if (kind == "shape") return Shape(Integers(text));
  if (kind == "bool") return text == "1";
  if (kind == "float") return std::stof(text);
  if (kind == "type") return DTypeFromName(text).value_or(DType::kInvalid);
  if (kind == "str") return text;
  if (kind == "strs") return Words(text, ",");
  const std::vector<double> reals = Reals(text);
  return std::vector<float>(reals.begin(), reals.end());
}

std::vector<OpRow> ReadRows(const char* name) {
  std::vector<OpRow> rows;
  for (const std::vector<std::string>& words : RecordedLines(name)) {
    OpRow& row = rows.emplace_back(OpRow{.op = words[0]});
    std::vector<Tensor>* tensors = &row.inputs;
    for (size_t i = 1; i < words.size(); ++i) {
      const std::vector<std::string> attr = Words(words[i], "=:");
      if (words[i] == "->") {
        tensors = &row.expected;
      } else if (attr.size() == 3) {
        row.attrs.Set(attr[0], ParseAttr(attr[1], attr[2]));
      } else {
        tensors->push_back(ParseTensor(words[i]));
      }
    }
  }
  return rows;
}

}  // namespace

std::vector<std::vector<std::string>> RecordedLines(const char* name) {
  std::vector<std::vector<std::string>> lines;
  std::ifstream file(Cat(TRACEFUSE_RECORDS_FOLDER, "/", name));
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with('#')) lines.push_back(Words(line, " "));
  }
  return lines;
}

const std::vector<OpRow>& OpRows() {
  static const std::vector<OpRow> kRows = ReadRows("op_results.txt");
  return kRows;
}

std::vector<OpRow> UpdateRows() { return ReadRows("update_results.txt"); }

absl::StatusOr<GraphPtr> LowerRow(const OpRow& row, std::vector<Tensor>& fed) {
  Builder builder;
  Values inputs;
  for (const Tensor& input : row.inputs)
    inputs.push_back(builder.Parameter({input.dtype(), input.dims()}));
  const Values outputs = ApplyMulti(row.op, inputs, row.attrs);
  TRACEFUSE_RETURN_IF_ERROR(builder.status());
  const std::vector<int> fixed = StaticInputs(*outputs[0].node());

  Builder lowering(Builder::Mode::kLower);
  for (int i = 0; i < inputs.size(); ++i) {
    const bool is_fixed = std::ranges::count(fixed, i) > 0;
    inputs[i] = is_fixed ? Constant(row.inputs[i]) : lowering.Parameter(inputs[i].type());
    if (!is_fixed) fed.push_back(row.inputs[i]);
  }
  return lowering.Finish(ApplyMulti(row.op, inputs, row.attrs));
}

std::vector<double> Numbers(const Tensor& tensor) {
  const int64_t count = tensor.size() * (IsComplex(tensor.dtype()) ? 2 : 1);
  Tensor parts(RealDType(tensor.dtype()), {count});
  std::copy_n(tensor.data(), tensor.bytes(), parts.mutable_data());
  std::vector<double> numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = parts.DoubleAt(i);
  return numbers;
}

Tensor FromNumbers(DType dtype, Dims dims, const std::vector<double>& numbers) {
  Tensor tensor(dtype, std::move(dims));
  if (RealDType(dtype) == DType::kFloat64) {
    std::ranges::copy(numbers, tensor.mutable_elements<double>().data());
  } else {
    std::ranges::copy(numbers, tensor.mutable_elements<float>().data());
  }
  return tensor;
}

void ExpectClose(const Tensor& found, const Tensor& expected) {
  ASSERT_EQ(Cat(Type{found.dtype(), found.dims()}), Cat(Type{expected.dtype(), expected.dims()}));
  if (!IsDifferentiable(expected.dtype())) {
    EXPECT_EQ(found, expected);
    return;
  }
  const std::vector<double> a = Numbers(found);
  const std::vector<double> b = Numbers(expected);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i]) continue;
    ASSERT_NEAR(a[i], b[i], 1e-5 * (1 + std::abs(b[i]))) << "at " << i;
  }
}

}  // namespace tracefuse::testing
