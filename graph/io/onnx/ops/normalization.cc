// ONNX's normalisations, and ONNX Runtime's that have a sum or an embedding before them.
#include "graph/io/foreign/windows.h"
#include "graph/io/onnx/ops/shared.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

struct Normalized {
  Value y;
  Value mean;
  Value inverse_deviation;
};

Normalized Normalize(const Value& x, const Dims& axes, float epsilon, bool centres = true) {
  const Value mean = centres ? Mean(x, axes, true) : Value();
  const Value centred = centres ? x - mean : x;
  const Value inverse = Rsqrt(Mean(Square(centred), axes, true) + epsilon);
  return {centred * inverse, mean, inverse};
}

float Epsilon(const Operator& op, float fallback = 1e-5F) { return op.Float("epsilon", fallback); }

// The statistics are computed in at least float32, whatever `stash_type` allows, and are given in
// that type.
Values LayerNormalization(const Operator& op, bool centres) {
  const int64_t axis = op.Int("axis", -1);
  const DType stash = op.Type("stash_type", kFloat32);
  const Value x = stash == kFloat64 ? Cast(op[0], stash) : Widened(op[0]);
  const Dims axes = axis == -1 ? Dims{-1} : Sequence(AxisIn(x, axis), x.rank());
  const auto [y, mean, inverse] = Normalize(x, axes, Epsilon(op), centres);
  const Value scaled =
      PlusAny(y * Cast(op[1], x.dtype()), op[2] ? Cast(op[2], x.dtype()) : Value());
  if (!centres) return {Cast(scaled, op[1].dtype()), Cast(inverse, stash)};
  return {Cast(scaled, op[0].dtype()), Cast(mean, stash), Cast(inverse, stash)};
}

Value PerChannel(const Value& vector, const Value& x) {
  return x.rank() < 2 ? vector : Along(vector, 0, x.rank() - 1);
}

// PyTorch exports training mode for inference too, where a layer standardises its weights.
Values BatchNormalization(Operator& op) {
  const Value x = op[0];
  const auto statistic = [&](int i) { return Cast(op[i], x.dtype()); };
  // Without `spatial`, each element of an image has statistics of its own.
  const auto spread = [&](const Value& v) {
    return RankOf(x) > 2 && op.Flag("spatial", true) ? PerChannel(v, x) : v;
  };
  if (!op.Flag("training_mode")) {
    const Value scale = statistic(1) / Sqrt(statistic(4) + Epsilon(op));
    return {x * spread(scale) + spread(statistic(2) - statistic(3) * scale)};
  }
  const Dims axes = Joined({0}, Sequence(2, RankOf(x)));
  const Value mean = Mean(x, axes);
  const Value centred = x - spread(mean);
  const Value variance = Mean(Square(centred), axes);
  const double momentum = op.Float("momentum", 0.9F);
  const auto running = [&](int i, const Value& now) {
    return Cast(statistic(i) * momentum + now * (1 - momentum), op[i].dtype());
  };
  return {centred * spread(statistic(1) * Rsqrt(variance + Epsilon(op))) + spread(statistic(2)),
          running(3, mean), running(4, variance)};
}

// With channels last.
Value GroupNormalized(const Value& x, int64_t groups, float epsilon) {
  Require(groups > 0, "it needs a positive number of groups");
  const Value split =
      Reshaped(x, Chained(DimsOf(x, 0, -1), {groups, FloorDiv(Dim(x, -1), groups)}));
  return Reshaped(Normalize(split, Joined(Sequence(1, x.rank() - 1), {x.rank()}), epsilon).y,
                  DimsOf(x));
}

// Before opset 21, the scale and the bias have one number for each group.
Value GroupNormalization(Operator& op) {
  const int64_t groups = op.Int("num_groups");
  const Value y = GroupNormalized(ToChannelsLast(op[0]), groups, Epsilon(op));
  const Value times = op.opset < 21 ? FloorDiv(Dim(y, -1), groups) : AsSize(1);
  return ToChannelsFirst(y * Repeated(op[1], 0, times) + Repeated(op[2], 0, times));
}

Value LocalResponse(Operator& op) {
  const int64_t size = op.Int("size");
  Require(size > 0 && size <= INT32_MAX, "the size must be positive, but is ", size);
  const float alpha = op.Float("alpha", 1e-4F);
  const float beta = op.Float("beta", 0.75F);
  const float bias = op.Float("bias", 1);
  const Value x = ToChannelsLast(op[0]);
  if (x.rank() == 4 && size % 2 == 1) {
    return ToChannelsFirst(Call("LRN", {x},
                                {{"depth_radius", size / 2},
                                 {"alpha", alpha / static_cast<float>(size)},
                                 {"beta", beta},
                                 {"bias", bias}}));
  }
  Window window({size});
  window.low = {(size - 1) / 2};
  window.high = {size / 2};
  const Value lines = Reshaped(Square(x), {Product(DimsOf(x, 0, -1)), Dim(x, -1), 1});
  return ToChannelsFirst(x /
                         Pow(Reshaped(MeanPooled(lines, window), DimsOf(x)) * alpha + bias, beta));
}

Values SkipLayerNormalization(const Operator& op, const Value& beta, const Value& bias,
                              bool centres) {
  const Value sum = PlusAny(op[0] + op[1], bias);
  const auto [y, mean, inverse] = Normalize(sum, {-1}, Epsilon(op, 1e-12F), centres);
  Require(!op.Wants(1) && !op.Wants(2),
          "its statistics, which are for training, are not supported");
  return {PlusAny(y * op[2], beta), {}, {}, sum};
}

Values EmbedLayerNormalization(Operator& op) {
  const Value ids = OfRank(op[0], 2);
  Value sum = Gather(op[2], ids) + Gather(op[3], op[8] ? op[8] : Count(Dim(ids, 1)));
  if (op[1] && op[4]) sum = sum + Gather(op[4], op[1]);
  const Value y =
      Normalize(Widened(sum), {-1}, Epsilon(op, 1e-12F)).y * Widened(op[5]) + Widened(op[6]);
  const Value lengths = Sum(op[7] ? Cast(Equal(op[7], 1), kInt32) : ZerosLike(ids), 1);
  return {Cast(y, sum.dtype()), lengths, sum};
}

}  // namespace

Value RmsNormalized(const Value& x, float epsilon) { return Normalize(x, {-1}, epsilon, false).y; }

void AddNormalizationOps(OpTable& ops) {
  // `momentum` only concerns training.
  ops.Add("BatchNormalization(X scale B mean var) epsilon momentum spatial training_mode",
          BatchNormalization)
      .InFloat32();
  ops.Add("InstanceNormalization(input scale B) epsilon",
          [](Operator& op) {
            const Value y = Normalize(op[0], SpatialAxes(op[0]), Epsilon(op)).y;
            return y * PerChannel(op[1], y) + PerChannel(op[2], y);
          })
      .InFloat32();
  ops.Add("GroupNormalization(X scale bias) epsilon num_groups stash_type", GroupNormalization)
      .InFloat32();
  ops.Add("LayerNormalization(X Scale B?) axis epsilon stash_type",
          [](Operator& op) { return LayerNormalization(op, true); });
  // ONNX Runtime had the second before the standard had the first, and put it in the same domain.
  for (const std::string name : {"RMSNormalization", "SimplifiedLayerNormalization"}) {
    ops.Add(name + "(X scale) axis epsilon stash_type",
            [](Operator& op) { return LayerNormalization(op, false); });
  }
  ops.Add("LpNormalization(input) axis p",
          [](Operator& op) {
            const int64_t p = op.Int("p", 2);
            Require(p == 1 || p == 2, "p must be 1 or 2, but is ", p);
            const Value sum = Sum(p == 1 ? Abs(op[0]) : Square(op[0]), op.Int("axis", -1), true);
            return DivNoNan(op[0], p == 1 ? sum : Sqrt(sum));
          })
      .InFloat32();
  ops.Add("MeanVarianceNormalization(X) axes epsilon",
          [](Operator& op) {
            Dims axes = op.Has("axes") ? op.Ints("axes") : Dims{0, 2, 3};
            if (axes.empty()) axes = Sequence(0, RankOf(op[0]));
            const Value centred = op[0] - Mean(op[0], axes, true);
            return centred / (Sqrt(Mean(Square(centred), axes, true)) + Epsilon(op, 1e-9F));
          })
      .InFloat32();
  ops.Add("LRN(X) alpha beta bias size", LocalResponse).InFloat32();

  ops.Add("com.microsoft.SkipLayerNormalization(input skip gamma beta? bias?) epsilon",
          [](Operator& op) { return SkipLayerNormalization(op, op[3], op[4], true); })
      .InFloat32();
  ops.Add("com.microsoft.SkipSimplifiedLayerNormalization(input skip gamma bias?) epsilon",
          [](Operator& op) { return SkipLayerNormalization(op, {}, op[3], false); })
      .InFloat32();
  // `mask_index_type` only says whether the second output is of any use.
  ops.Add(
      "com.microsoft.EmbedLayerNormalization(input_ids segment_ids? word_embedding "
      "position_embedding segment_embedding? gamma beta mask? position_ids?) epsilon "
      "mask_index_type",
      EmbedLayerNormalization);
  ops.Add("com.microsoft.GroupNorm(X gamma beta) activation channels_last epsilon groups",
          [](Operator& op) {
            const bool is_last = op.Flag("channels_last", true);
            const Value x = is_last ? op[0] : ToChannelsLast(op[0]);
            Value y = GroupNormalized(x, op.Int("groups"), Epsilon(op)) * op[1] + op[2];
            if (op.Flag("activation")) y = y * Sigmoid(y);
            return is_last ? y : ToChannelsFirst(y);
          })
      .InFloat32();
}

}  // namespace tracefuse::onnx
