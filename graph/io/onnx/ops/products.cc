// ONNX's matrix products.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "graph/io/onnx/ops/shared.h"

namespace tracefuse::onnx {
namespace {

Value Scaled(const Value& x, float factor) { return factor == 1 ? x : x * factor; }

Value Gemm(Operator& op) {
  const Value y = Scaled(GemmProduct(op, op[0], op[1]), op.Float("alpha", 1));
  const float beta = op.Float("beta", 1);
  return op[2] && beta != 0 ? y + Scaled(op[2], beta) : y;
}

// Without an arrow, the result has the labels that occur once, in the order of the alphabet.
Value EinsumOf(Operator& op) {
  std::string equation = op.String("equation");
  std::erase(equation, ' ');
  if (!absl::StrContains(equation, "->")) {
    std::string result = absl::StrContains(equation, "...") ? "->..." : "->";
    for (char label = 'A'; label <= 'z'; ++label) {
      if (absl::ascii_isalpha(label) && std::ranges::count(equation, label) == 1) result += label;
    }
    equation += result;
  }
  return Apply("Einsum", op.inputs, {{"equation", equation}});
}

// Each row is multiplied by the matrices that its indices choose.
Value GroupedMatMul(Operator& op) {
  const Value rows = ExpandDims(ExpandDims(op[0], 1), 1);
  const Value y = Squeezed(MatMul(rows, Gather(op[1], op[2]), false, op.Flag("transB")), 2);
  return op[3] ? y + Gather(op[3], op[2]) : y;
}

Value FusedMatMul(Operator& op) {
  const auto operand = [&](int i, const char* batch_attr) {
    return op.Flag(batch_attr) ? Moved(op[i], 0, -2) : op[i];
  };
  const Value a = operand(0, "transBatchA");
  const Value b = operand(1, "transBatchB");
  const auto flipped = [&](const Value& x, const char* attr) {
    return op.Flag(attr) && x.rank() != 1 ? Moved(x, -1, -2) : x;
  };
  return Scaled(MatrixProduct(flipped(a, "transA"), flipped(b, "transB")), op.Float("alpha", 1));
}

Value FusedGemm(Operator& op) {
  std::vector<float> alphas;
  std::vector<float> betas;
  if (op.Has("activation_alpha")) alphas = {op.Float("activation_alpha")};
  if (op.Has("activation_beta")) betas = {op.Float("activation_beta")};
  return op.Has("activation") ? Activation(op.String("activation"), alphas, betas)(Gemm(op))
                              : Gemm(op);
}

}  // namespace

Value MatrixProduct(const Value& a, const Value& b) {
  if (a.rank() == 1) return Squeezed(MatrixProduct(ExpandDims(a, 0), b), b.rank() == 1 ? 0 : -2);
  return b.rank() == 1 ? Squeezed(MatMul(a, ExpandDims(b, 1)), -1) : MatMul(a, b);
}

Value GemmProduct(const Operator& op, const Value& a, const Value& b) {
  if (a.rank() == 1) return Squeezed(MatMul(ExpandDims(a, 0), b, false, op.Flag("transB")), 0);
  return MatMul(op.opset < 29 ? OfRank(a, 2) : a, OfRank(b, 2), op.Flag("transA"),
                op.Flag("transB"));
}

void AddProductOps(OpTable& ops) {
  ops.Add("MatMul(A B)", [](Operator& op) { return MatrixProduct(op[0], op[1]); }).InFloat32();
  ops.Add("Gemm(A B C?) alpha beta transA transB", Gemm).InFloat32();
  ops.Add("Einsum(Inputs*) equation", EinsumOf);
  ops.Add("GroupedMatMul(input weights group_indices bias?) transB", GroupedMatMul).InFloat32();
  ops.Add("Det(X)", [](Operator& op) { return Call("MatrixDeterminant", {op[0]}); }).InFloat32();

  ops.Add("com.microsoft.FusedMatMul(A B) alpha transA transB transBatchA transBatchB",
          FusedMatMul);
  ops.Add("com.microsoft.TransposeMatMul(A B) alpha transA transB", FusedMatMul);
  ops.Add(
      "com.microsoft.FusedGemm(A B C?) alpha beta transA transB activation activation_alpha "
      "activation_beta",
      FusedGemm);
  ops.Add("com.microsoft.GemmFastGelu(X W bias?)",
          [](Operator& op) {
            return Gelu(PlusAny(MatrixProduct(op[0], op[1]), op[2]), /*by_tanh=*/true);
          })
      .InFloat32();
  ops.Add("com.microsoft.Inverse(X)", [](Operator& op) { return Call("MatrixInverse", {op[0]}); })
      .InFloat32();
}

}  // namespace tracefuse::onnx
