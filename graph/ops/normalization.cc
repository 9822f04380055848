// Ops with a parameter per channel: biases, batch norm and local response normalisation.
#include <algorithm>

#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/windows.h"

namespace tracefuse {
namespace {

int ChannelAxis(Op op) { return ChannelsFirst(op) && op[0].rank() > 2 ? 1 : op[0].rank() - 1; }
Value PerChannel(Op op, const Value& x) { return AlongAxis(x, ChannelAxis(op), op[0].rank()); }

Dims OtherAxes(Op op) {
  return Joined(Sequence(0, ChannelAxis(op)), Sequence(ChannelAxis(op) + 1, op[0].rank()));
}

// The number of channels, on which the first input and the vectors at these positions must agree.
Shape Channels(Op op, std::initializer_list<int> vectors) {
  int64_t channels = HasRankAtLeast(op[0], 1) ? op[0].dim(ChannelAxis(op)) : kUnknownDim;
  for (const int i : vectors)
    channels = MergeDims(channels, WithRank(op[i], 1)[0], "the numbers of channels");
  return Dims{channels};
}

bool IsPerRow(const Node& node) {
  return batching::RowsAre(node, {0}) && node.input(0).rank() > 1 &&
         !node.attrs().Bool("is_training");
}

Types BatchNormShape(Op op) {
  const bool reads_moments =
      !op.attrs.Bool("is_training") || op.attrs.Float("exponential_avg_factor") != 1;
  Types types(op.def.outputs.size(),
              {.shape = reads_moments ? Channels(op, {1, 2, 3, 4}) : Channels(op, {1, 2})});
  types[0].shape = op[0].shape();
  if (types.size() == 6) types[5].shape = Shape::Scalar();
  return types;
}

Values LowerBatchNorm(Op op) {
  const Value x = Cast(op[0], op[1].dtype());
  const bool training = op.attrs.Bool("is_training");
  const Value mean = training ? Mean(x, OtherAxes(op)) : op[3];
  const Value centred = x - PerChannel(op, mean);
  const Value variance = training ? Mean(Square(centred), OtherAxes(op)) : op[4];
  const Value scale = op[1] * Rsqrt(variance + op.attrs.Float("epsilon"));
  const Value y = Cast(centred * PerChannel(op, scale) + PerChannel(op, op[2]), op[0].dtype());
  Values results = {y, mean, variance, mean, variance, Scalar(0, mean.dtype())};
  if (training) {
    const Value count = Input(ElementCount(With(x.dims(), ChannelAxis(op), 1))).As(DType::kFloat64);
    results[2] = variance * Cast(count / Maximum(count - 1, 1), variance.dtype());
    const float factor = op.attrs.Float("exponential_avg_factor");
    for (int i = 1; i <= 2 && factor != 1; ++i)
      results[i] = op[i + 2] * (1 - factor) + results[i] * factor;
  }
  results.resize(op.types.size());
  return results;
}

Values LowerBatchNormGrad(Op op) {
  const Value dy = Cast(op[0], op[3].dtype());
  const Value inverse = Rsqrt(op[4] + op.attrs.Float("epsilon"));
  const Value normal = (Cast(op[1], dy.dtype()) - PerChannel(op, op[3])) * PerChannel(op, inverse);
  const Value doffset = Sum(dy, OtherAxes(op));
  const Value dscale = Sum(dy * normal, OtherAxes(op));
  const int64_t count = ElementCount(With(dy.dims(), ChannelAxis(op), 1));
  const Value dnormal = op.attrs.Bool("is_training") ? dy - PerChannel(op, doffset / count) -
                                                           normal * PerChannel(op, dscale / count)
                                                     : dy;
  const Value none = Full(dy.dtype(), {0}, 0);
  return {Cast(dnormal * PerChannel(op, Cast(op[2], dy.dtype()) * inverse), op[0].dtype()), dscale,
          doffset, none, none};
}

void DefineBatchNorm(OpLibrary& ops) {
  const std::string attrs =
      "; T: floating, epsilon = 1e-4, is_training = true, data_format: "
      "'NHWC'|'NCHW'|'NDHWC'|'NCDHW' = 'NHWC'";
  for (const std::string version : {"", "V2", "V3"}) {
    const char* u = version.empty() ? "T" : "U";
    const bool third = version == "V3";
    const int spare = third ? 4 : 3;
    ops.Define(Cat("FusedBatchNorm", version, "(x: T, scale: ", u, ", offset: ", u, ", mean: ", u,
                   ", variance: ", u, ") -> y: T, batch_mean: ", u, ", batch_variance: ", u,
                   ", reserve_space_1: ", u, ", reserve_space_2: ", u,
                   third ? ", reserve_space_3: U" : "", attrs, ", exponential_avg_factor = 1.0"))
        .Shape(BatchNormShape)
        .InFloat32()
        .Lower(LowerBatchNorm)
        .Gradient(ByDecomposition)
        .Batch(batching::Decomposed(IsPerRow))
        .VariableDims();
    ops.Define(Cat("FusedBatchNormGrad", version,
                   "(y_backprop: T, x: T, scale: ", version.empty() ? "T" : "float32",
                   ", reserve_space_1: ", u, ", reserve_space_2: ", u,
                   third ? ", reserve_space_3: U" : "", ") -> x_backprop: T, scale_backprop: ", u,
                   ", offset_backprop: ", u, ", reserve_space_", spare, ": ", u, ", reserve_space_",
                   spare + 1, ": ", u, attrs))
        .Shape([](Op op) {
          const Type channels{.shape = Channels(op, {2, 3, 4})};
          return Types{{.shape = MergeShapes(op[0].shape(), op[1].shape())},
                       channels,
                       channels,
                       {.shape = Dims{0}},
                       {.shape = Dims{0}}};
        })
        .InFloat32()
        .Lower(LowerBatchNormGrad)
        .Gradient(ByDecomposition);
  }
  ops.Define(
         "BatchNormWithGlobalNormalization(t: T, m: T, v: T, beta: T, gamma: T) -> result: T; T: "
         "floating, "
         "variance_epsilon: float, scale_after_normalization: bool")
      .Shape([](Op op) {
        Channels(op, {1, 2, 3, 4});
        return op[0].shape();
      })
      .VariableDims()
      .InFloat32()
      .Lower([](Op op) {
        const Value inverse = Rsqrt(op[2] + op.attrs.Float("variance_epsilon"));
        return (op[0] - op[1]) *
                   (op.attrs.Bool("scale_after_normalization") ? inverse * op[4] : inverse) +
               op[3];
      })
      .Gradient(ByDecomposition);
}

Value LowerLocalResponse(Op op) {
  const Value& x = op[0];
  const int64_t radius = std::min(op.attrs.Int("depth_radius"), x.dim(3));
  Require(radius >= 0, "the depth radius must not be negative");
  const Dims ones(4, 1);
  const Dims margin = {0, 0, 0, radius};
  const Value sums = prim::ReduceWindow(Square(x), Combiner::kAdd, {1, 1, 1, 2 * radius + 1},
                                        {ones, ones, margin, margin});
  const Value norm = sums * op.attrs.Float("alpha") + op.attrs.Float("bias");
  const float beta = op.attrs.Float("beta");
  return x * (beta == 0.75F ? Rsqrt(norm) * Rsqrt(Sqrt(norm)) : Pow(norm, -beta));
}

}  // namespace

void RegisterNormalizationOps(OpLibrary& ops) {
  const std::string format = "; T: number, data_format: 'NHWC'|'NCHW' = 'NHWC'";
  const OpDefiner bias_add = ops.Define("BiasAdd(value: T, bias: T) -> output: T" + format)
                                 .Shape([](Op op) {
                                   const int64_t channels = Channels(op, {1}).dim(0);
                                   return op[0].shape().has_rank()
                                              ? Shape(With(op[0].dims(), ChannelAxis(op), channels))
                                              : Shape();
                                 })
                                 .Lower([](Op op) { return op[0] + PerChannel(op, op[1]); })
                                 .Gradient([](Op op, Value, Value dy) {
                                   return Values{dy, CallWithAttrs("BiasAddGrad", {dy}, op)};
                                 })
                                 .Batch(batching::Decomposed(IsPerRow))
                                 .VariableDims();
  ops.Define("BiasAddV1(value: T, bias: T) -> output: T; T: number").Like(bias_add);
  ops.Define("BiasAddGrad(out_backprop: T) -> output: T" + format)
      .Shape([](Op op) { return Channels(op, {}); })
      .Lower([](Op op) { return Sum(op[0], OtherAxes(op)); })
      .Gradient([](Op op, Value, Value dy) {
        return CallWithAttrs("BiasAdd", {ZerosLike(op[0]), dy}, op);
      })
      .Batch(batching::Decomposed())
      .VariableDims();
  DefineBatchNorm(ops);
  ops.Define(
         "LRN(input: T) -> output: T; T: floating, depth_radius = 5, bias = 1.0, alpha = 1.0, beta "
         "= 0.5")
      .Shape([](Op op) -> Shape { return WithRank(op[0], 4); })
      .InFloat32()
      .Lower(LowerLocalResponse)
      .Gradient(ByDecomposition)
      .Batch(batching::Folded({0}))
      .VariableDims();
}

}  // namespace tracefuse
