// The standard's attention ops. They are spelt as a model would, for grouping to fuse.
#include "graph/io/onnx/ops/attention.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

// Multiplies each head of `a` by its head of `b`. The heads that share one become one tall matrix,
// so that `b` is neither copied nor read again.
Value GroupedProduct(const Value& a, const Value& b, bool transposes) {
  if (a.dim(1) != kUnknownDim && a.dim(1) == b.dim(1)) return MatMul(a, b, false, transposes);
  const Value rows = FloorDiv(Dim(a, 1), Dim(b, 1)) * Dim(a, 2);
  const Value y =
      MatMul(Reshaped(a, {Dim(a, 0), Dim(b, 1), rows, Dim(a, 3)}), b, false, transposes);
  return Reshaped(y, Chained(DimsOf(a, 0, 3), {Dim(y, 3)}));
}

// What the mask, the windows and the lengths add to the scores, or nothing.
Value BiasOf(const Operator& op, const Value& scores) {
  const Value lengths = op[6] ? Cast(Along(op[6], 0, 4), kInt32) : Value();
  const Value offset = op[4]     ? Dim(op[4], 2)
                       : lengths ? lengths - Cast(Dim(scores, 2), kInt32)
                                 : AsSize(0);
  Value allowed;
  const auto allow = [&](const Value& where) { allowed = allowed ? allowed & where : where; };
  const auto side = [&](const char* name) {
    return std::min<int64_t>(op.Int(name, -1), INT32_MAX);
  };
  if (op.Flag("is_causal")) allow(Leads(scores, offset) <= 0);
  if (side("left_window_size") >= 0) allow(Leads(scores, offset) >= -side("left_window_size"));
  if (side("right_window_size") >= 0) allow(Leads(scores, offset) <= side("right_window_size"));
  if (lengths) allow(Count(Dim(scores, 3)) < lengths);
  Value bias = Scalar(0, scores.dtype());
  if (const Value mask = op[3]) {
    const bool is_bool = mask.dtype() == kBool;
    const Value whole = Padded(mask, RankOf(mask) - 1, {0}, {Dim(scores, 3) - Dim(mask, -1)},
                               Scalar(is_bool ? 0 : -kInfinity, mask.dtype()));
    if (is_bool) allow(whole);
    if (!is_bool) bias = Cast(whole, scores.dtype());
  }
  return allowed ? Select(allowed, bias, -kInfinity) : op[3] ? bias : Value();
}

// The softmax is in at least float32, whatever `softmax_precision` allows.
Value Widest(const Operator& op, const Value& scores) {
  return op.Type("softmax_precision", kFloat32) == kFloat64 ? Cast(scores, kFloat64) : scores;
}

Values Attention(Operator& op) {
  const bool is_packed = op[0].shape().has_rank() ? op[0].rank() == 3 : op.Has("q_num_heads");
  const auto heads = [&](int i, const char* attr) {
    return is_packed ? SplitHeads(op[i], op.Int(attr)) : OfRank(op[i], 4);
  };
  Require(!op[4] == !op[5], "it needs both a past key and a past value, or neither");
  const auto present = [&](int i) {
    return op[4] ? Concat({op[i + 3], heads(i, "kv_num_heads")}, 2) : heads(i, "kv_num_heads");
  };
  const Value keys = present(1);
  const Value values = present(2);
  const Value scores =
      Scores(Widened(heads(0, "q_num_heads")), Widened(keys), op.Float("scale", 0));
  const Value capped = Capped(scores, op.Float("softcap", 0));
  const Value bias = BiasOf(op, scores);
  const Value biased = PlusAny(capped, bias);
  const Value weights = Cast(Softmax(Widest(op, biased)), scores.dtype());
  // A query that may see no key gives zeros. Causality alone leaves it at least one.
  const bool may_be_blind = op[3] || op[6] || op.Int("left_window_size", -1) >= 0;
  const auto unless_blind = [&](const Value& x) {
    return may_be_blind ? Select(Equal(Max(bias, -1, true), -kInfinity), 0, x) : x;
  };
  const DType dtype = op[0].dtype();
  const Value y = Cast(unless_blind(Mixed(weights, Cast(values, scores.dtype()))), dtype);
  const Values stages = {scores, capped, biased, unless_blind(weights)};
  const int64_t stage = op.Int("qk_matmul_output_mode", 0);
  Require(stage >= 0 && stage < stages.size(), "qk_matmul_output_mode must be from 0 to 3");
  return {is_packed ? JoinHeads(y) : y, keys, values, Cast(stages[stage], dtype)};
}

Value FlexAttention(Operator& op) {
  const DType dtype = op.Type("softmax_precision", ComputeDType(op[0].dtype()));
  const auto modified = [&](const char* name, const Value& x) {
    const Values results = op.Has(name) ? op.Run(name, {x}) : Values{x};
    Require(results.size() == 1, "its '", name, "' must give one result");
    return results[0];
  };
  const auto operand = [&](int i) { return Widened(OfRank(op[i], 4)); };
  const Value scores = Cast(Scores(operand(0), operand(1), op.Float("scale", 0)), dtype);
  const Value weights = modified("prob_mod", Softmax(modified("score_mod", scores)));
  return Cast(Mixed(Cast(weights, operand(2).dtype()), operand(2)), op[0].dtype());
}

Value RotaryEmbedding(Operator& op) {
  const bool is_packed = RankOf(op[0]) == 3;
  const Value x = is_packed ? SplitHeads(op[0], op.Int("num_heads")) : op[0];
  const int64_t width = op.Int("rotary_embedding_dim", 0);
  const auto table = [&](int i) {
    const Value rows = ExpandDims(op[3] ? Gather(op[i], op[3]) : op[i], 1);
    return Sliced(rows, -1, 0, FloorDiv(width > 0 ? AsSize(width) : Dim(x, 3), 2));
  };
  const Value y = Rotated(x, table(1), table(2), op.Flag("interleaved"));
  return is_packed ? JoinHeads(y) : y;
}

}  // namespace

Value SplitHeads(const Value& x, const Input& heads) {
  const Value rows = OfRank(x, 3);
  const Value width = FloorDiv(Dim(rows, 2), AsSize(heads));
  return Moved(Reshaped(rows, Chained(DimsOf(rows, 0, 2), {heads, width})), 2, 1);
}

Value JoinHeads(const Value& x) {
  return Reshaped(Moved(x, 1, 2), {Dim(x, 0), Dim(x, 2), Dim(x, 1) * Dim(x, 3)});
}

Value Scores(const Value& queries, const Value& keys, float scale) {
  const DType dtype = queries.dtype();
  return GroupedProduct(queries, keys, true) *
         (scale != 0 ? Scalar(scale, dtype) : Rsqrt(Cast(Dim(queries, 3), dtype)));
}

Value Capped(const Value& scores, float cap) { return cap > 0 ? Tanh(scores / cap) * cap : scores; }

Value Mixed(const Value& weights, const Value& values) {
  return GroupedProduct(weights, values, false);
}

Value Leads(const Value& scores, const Value& offset) {
  return Count(Dim(scores, 3)) - (ExpandDims(Count(Dim(scores, 2)), 1) + Cast(offset, kInt32));
}

Value Rotated(const Value& x, const Value& cos, const Value& sin, bool interleaved) {
  const Value half = Dim(cos, -1);
  const Value turning = Sliced(x, -1, 0, half * 2);
  const Value a =
      interleaved ? Index(turning, {kEllipsis, Span(0, {}, 2)}) : Sliced(x, -1, 0, half);
  const Value b =
      interleaved ? Index(turning, {kEllipsis, Span(1, {}, 2)}) : Sliced(x, -1, half, half * 2);
  const Values pair = {a * cos - b * sin, a * sin + b * cos};
  const Value turned = interleaved ? Reshaped(Stack(pair, -1), DimsOf(turning)) : Concat(pair, -1);
  if (KnownInt(Dim(x, -1) - half * 2) == 0) return turned;
  return Concat({turned, Sliced(x, -1, half * 2, INT64_MAX)}, -1);
}

void AddAttentionOps(OpTable& ops) {
  ops.Add(
      "Attention(Q K V attn_mask? past_key? past_value? nonpad_kv_seqlen?) is_causal kv_num_heads "
      "q_num_heads left_window_size right_window_size qk_matmul_output_mode scale softcap "
      "softmax_precision",
      Attention);
  ops.Add("ai.onnx.preview.FlexAttention(Q K V) prob_mod score_mod scale softmax_precision",
          FlexAttention);
  ops.Add(
         "RotaryEmbedding(X cos_cache sin_cache position_ids?) interleaved num_heads "
         "rotary_embedding_dim",
         RotaryEmbedding)
      .InFloat32();
}

}  // namespace tracefuse::onnx
