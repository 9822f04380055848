// ONNX Runtime's attention ops, as its kernels for the CPU compute them.
#include "graph/io/foreign/quantized.h"
#include "graph/io/onnx/ops/attention.h"
#include "graph/io/onnx/ops/shared.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

// Which keys each query may see, from a mask of ones or from each row's end and perhaps its start.
Value Visible(const Value& mask, const Value& scores) {
  if (RankOf(mask) == 2) return ExpandDims(ExpandDims(mask > 0, 1), 1);
  if (mask.rank() == 3) return ExpandDims(mask > 0, 1);
  Require(mask.rank() == 1, "a mask of rank ", mask.rank(), " is not supported");
  const Value batch = Dim(scores, 0);
  const Value length = Dim(mask, 0);
  AssertThat(Equal(length, batch) | Equal(length, batch * 2),
             "the mask must have each row's end, and may then have each row's start");
  const Value bounds = Padded(Cast(mask, kInt32), 0, {0}, {batch * 2 - length});
  const Value keys = Count(Dim(scores, 3));
  return (keys < Along(Sliced(bounds, 0, 0, batch), 0, 4)) &
         (keys >= Along(Sliced(bounds, 0, batch, batch * 2), 0, 4));
}

// A masked key only has a large number taken from its score. The first query is at the place of
// the first key that is not from the `past`, but the last query sees every key.
Value Attended(const Operator& op, const Value& queries, const Value& keys, const Value& values,
               const Value& mask, const Value& bias, const Value& past) {
  Value scores = PlusAny(Scores(queries, keys, op.Float("scale", 0)), bias);
  if (mask)
    scores = Select(Visible(mask, scores), scores, scores + op.Float("mask_filter_value", -10000));
  if (op.Flag("unidirectional")) {
    const Value count = Dim(queries, 2);
    const Value is_last = ExpandDims(Equal(Count(count, kInt64), count - 1), 1);
    scores = Select((Leads(scores, past ? Dim(past, -2) : AsSize(0)) <= 0) | is_last, scores,
                    -kInfinity);
  }
  return JoinHeads(Mixed(Softmax(scores), values));
}

// `projected` has the queries, keys and values side by side.
Values SelfAttention(const Operator& op, const Value& projected, const Value& mask,
                     const Value& past, const Value& bias) {
  for (const char* name : {"do_rotary", "past_present_share_buffer"})
    Require(!op.Flag(name), "the attribute '", name, "' is not supported unless it is 0");
  Values parts =
      op.Has("qkv_hidden_sizes")
          ? CallMulti("SplitV", {projected, op.Ints("qkv_hidden_sizes"), 2}, {{"num_split", 3}})
          : Parts(projected, 2, 3);
  for (Value& part : parts) part = SplitHeads(part, op.Int("num_heads"));
  for (int64_t i = 0; i < 2 && past; ++i)
    parts[i + 1] = Concat({Index(past, {i}), parts[i + 1]}, 2);
  const Value y = Attended(op, parts[0], parts[1], parts[2], mask, bias, past);
  return op.Wants(1) ? Values{y, Stack({parts[1], parts[2]})} : Values{y};
}

Values MultiHeadAttention(Operator& op) {
  const int64_t heads = op.Int("num_heads");
  // A rank of 5 holds several of the three, and a rank of 4 is split already and has its bias.
  const auto packed = [](const Value& x, int64_t i) { return Moved(Gather(x, i, 3), 2, 1); };
  Values parts;
  for (int i = 0; i < 3; ++i) {
    const Value& x = op[i];
    parts.push_back(RankOf(op[0]) == 5            ? packed(op[0], i)
                    : i > 0 && RankOf(op[1]) == 5 ? packed(op[1], i - 1)
                    : RankOf(x) == 4              ? x
                                                  : SplitHeads(x, heads));
    if (!op[3] || x.rank() == 4) continue;
    const Value start = Dim(parts[0], 3) * heads * i;
    const Value bias = Sliced(op[3], 0, start, start + Dim(parts[i], 3) * heads);
    parts[i] = parts[i] + Reshaped(bias, {heads, 1, Dim(parts[i], 3)});
  }
  for (int i = 1; i < 3 && op[6]; ++i) parts[i] = Concat({op[5 + i], parts[i]}, 2);
  return {Attended(op, parts[0], parts[1], parts[2], op[4], op[5], op[6]), parts[1], parts[2]};
}

// `x` is [batch, heads, length, width], and the positions are [batch or 1, length].
Value RotatedAt(const Value& x, const Value& positions, const Value& cos, const Value& sin,
                bool interleaved) {
  return Rotated(x, ExpandDims(Gather(cos, positions), 1), ExpandDims(Gather(sin, positions), 1),
                 interleaved);
}

// Positions of one element are only the first.
Value RotaryEmbedding(Operator& op) {
  Require(op.Float("scale", 1) == 1 && !op.Flag("is_packed_batching"),
          "a scale and packed batches are not supported");
  const bool is_packed = RankOf(op[0]) == 3;
  const int64_t heads = op.Int("num_heads", 0);
  const Value x = !is_packed
                      ? op[0]
                      : SplitHeads(op[0], heads > 0 ? AsSize(heads)
                                                    : FloorDiv(Dim(op[0], 2), Dim(op[2], 1) * 2));
  const Value positions =
      RankOf(op[1]) == 2 ? op[1] : ExpandDims(AsSize(op[1]) + Count(Dim(x, 2), kInt64), 0);
  const int64_t width = op.Int("rotary_embedding_dim", 0);
  const auto table = [&](int i) { return width > 0 ? Sliced(op[i], 1, 0, width / 2) : op[i]; };
  const Value y = RotatedAt(x, positions, table(2), table(3), op.Flag("interleaved"));
  return is_packed ? JoinHeads(y) : y;
}

// A cache of `length` slots: each row's `kept` old entries, then the new ones, and then zeros. The
// old cache may be longer than what it holds.
Value Updated(const Value& past, const Value& fresh, const Value& kept, const Value& length) {
  const Value count = Cast(Dim(fresh, 2), kInt32);
  const Value old = past ? Cast(Dim(past, 2), kInt32) : Scalar(0, kInt32);
  const Value slots = Count(length);
  const Value sources = Select(slots < kept, slots, Minimum(slots - kept, count - 1) + old);
  const Value all = Gather(past ? Concat({past, fresh}, 2) : fresh, sources, 2, 1);
  return Select(ExpandDims(ExpandDims(slots < kept + count, 1), 3), all, 0);
}

Values GroupQueryAttention(Operator& op) {
  for (const char* name : {"sliding_window_cache", "qk_output", "kv_cache_bit_width"})
    Require(!op.Flag(name), "the attribute '", name, "' is not supported unless it is 0");
  for (const char* name : {"k_quant_type", "v_quant_type"}) op.Choice(name, {"NONE"});
  Require(!op[12] && !op[13], "a quantised cache is not supported");
  const int64_t heads = op.Int("num_heads");
  const int64_t key_heads = op.Int("kv_num_heads");
  Require(std::min(heads, key_heads) > 0 && std::max(heads, key_heads) <= INT32_MAX,
          "the numbers of heads must be positive");
  Values parts =
      op[1]
          ? Values{SplitHeads(op[0], heads), SplitHeads(op[1], key_heads),
                   SplitHeads(op[2], key_heads)}
          : CallMulti("SplitV",
                      {SplitHeads(op[0], heads + 2 * key_heads), {heads, key_heads, key_heads}, 1},
                      {{"num_split", 3}});
  // A first prompt may be padded at its end. Later, each row has a past of its own length.
  const Value count = Dim(parts[0], 2);
  const Value total = AsSize(op[6]);
  const Value ends = Reshape(op[5], {-1, 1}) + 1;
  const Value kept = Select(Equal(count, total), 0, ends - Cast(count, kInt32));
  const Value room = op[3] ? Dim(op[3], 2) : AsSize(0);
  AssertThat(All((kept >= 0) & (kept <= Cast(room, kInt32)) & (ends <= Cast(total, kInt32))),
             "seqlens_k does not suit the lengths of the past and of the whole sequence");
  for (int i = 0; i < 2; ++i) {
    const float epsilon =
        op.Float(i == 0 ? "q_norm_epsilon" : "k_norm_epsilon", op.Float("qk_norm_epsilon", 1e-6F));
    if (op[14 + i]) parts[i] = RmsNormalized(parts[i], epsilon) * op[14 + i];
    if (op.Flag("do_rotary")) {
      parts[i] = RotatedAt(parts[i], op[9] ? op[9] : kept + Count(count), op[7], op[8],
                           op.Flag("rotary_interleaved"));
    }
  }
  const Value length = Maximum(total, room);
  const Value keys = Updated(op[3], parts[1], kept, length);
  const Value values = Updated(op[4], parts[2], kept, length);

  Value scores = Capped(Scores(parts[0], keys, op.Float("scale", 0)), op.Float("softcap", 0));
  if (op[10]) scores = scores + PaddedOrCropped(op[10], 3, {0}, {length - Dim(op[10], 3)});
  const Value leads = Leads(scores, Reshape(kept, {-1, 1, 1, 1}));
  Value allowed =
      op.Flag("causal", true) ? leads <= 0 : Count(length) < Reshape(ends, {-1, 1, 1, 1});
  if (const int64_t window = op.Int("local_window_size", -1); window >= 0)
    allowed = allowed & (leads > -std::min<int64_t>(window, INT32_MAX));
  scores = Select(allowed, scores, -kInfinity);
  if (!op[11] && op.Int("smooth_softmax", 0) != 1)
    return {JoinHeads(Mixed(Softmax(scores), values)), keys, values};
  // A sink is one more score in the softmax, which has no value.
  const Value sink = op[11] ? Along(op[11], 0, 3) : Scalar(0, scores.dtype());
  const Value most = Maximum(Max(scores, -1, true), sink);
  const Value weights = Exp(scores - most);
  return {JoinHeads(Mixed(weights / (Sum(weights, -1, true) + Exp(sink - most)), values)), keys,
          values};
}

}  // namespace

void AddRuntimeAttentionOps(OpTable& ops) {
  const std::string common = " mask_filter_value num_heads scale unidirectional";
  const std::string of_self = common + " do_rotary past_present_share_buffer";
  ops.Add(
         "com.microsoft.Attention(input weights bias? mask_index? past? attention_bias?) "
         "qkv_hidden_sizes rotary_embedding_dim" +
             of_self,
         [](Operator& op) {
           return SelfAttention(op, PlusAny(MatMul(op[0], op[1]), op[2]), op[3], op[4], op[5]);
         })
      .InFloat32();
  ops.Add(
      "com.microsoft.QAttention(input weight bias input_scale weight_scale mask_index? "
      "input_zero_point? weight_zero_point? past?)" +
          of_self,
      [](Operator& op) {
        const Value sums = MatMul(Centered(op[0], op[6], kInt32), Centered(op[1], op[7], kInt32));
        return SelfAttention(op, Cast(sums, op[2].dtype()) * (op[3] * op[4]) + op[2], op[5], op[8],
                             {});
      });
  ops.Add(
         "com.microsoft.MultiHeadAttention(query key? value? bias? key_padding_mask? "
         "attention_bias? past_key? past_value?)" +
             common,
         MultiHeadAttention)
      .InFloat32();
  ops.Add(
         "com.microsoft.GroupQueryAttention(query key? value? past_key? past_value? seqlens_k "
         "total_sequence_length cos_cache? sin_cache? position_ids? attention_bias? head_sink? "
         "k_scale? v_scale? q_norm_weight? k_norm_weight?) causal do_rotary k_norm_epsilon "
         "k_quant_type kv_cache_bit_width kv_num_heads local_window_size num_heads q_norm_epsilon "
         "qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax "
         "softcap v_quant_type",
         GroupQueryAttention)
      .InFloat32();
  ops.Add(
         "com.microsoft.RotaryEmbedding(input position_ids cos_cache sin_cache) interleaved "
         "is_packed_batching num_heads rotary_embedding_dim scale",
         RotaryEmbedding)
      .InFloat32();
}

}  // namespace tracefuse::onnx
