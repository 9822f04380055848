// TensorFlow Lite's convolutions, products, pools, resizes and normalisations.
#include <algorithm>

#include "graph/io/foreign/quantized.h"
#include "graph/io/foreign/windows.h"
#include "graph/io/tflite/table.h"

namespace tracefuse::tflite {
namespace {

// An option for each spatial axis, such as stride_h and stride_w. Without those, nothing.
Dims PerAxis(const Operator& op, const std::string& option) {
  Dims list;
  for (const char* axis : {"_d", "_h", "_w"}) {
    if (op.node->attrs.Find(option + axis)) list.push_back(op.node->attrs.Int(option + axis));
  }
  return list;
}

bool PadsToSame(const Operator& op) { return op.Int("padding") == 0; }

Window WindowOver(const Operator& op, const Value& x, Dims sizes) {
  Window window(std::move(sizes), PerAxis(op, "stride"), PerAxis(op, "dilation"));
  if (PadsToSame(op)) window.PadToSame(x);
  return window;
}

// A bias of integers is in the units of the sums, whatever scale the file gives it.
Value Finished(const Operator& op, const Value& sums, int input, int weights, int bias) {
  Value shift = op.Stored(bias);
  if (!shift || shift.dim(0) == 0) return op.Activated(sums);
  if (IsInteger(shift.dtype()) && IsFloat(sums.dtype())) {
    Scaling units{op.Info(weights).scaling.scales};
    const std::vector<float>& own = op.Info(input).scaling.scales;
    Require(own.size() == 1 && !units.scales.empty(),
            "a bias of integers needs quantised operands");
    for (float& scale : units.scales) scale *= own[0];
    units.zeros.resize(units.scales.size());
    shift = RealOf(Reshape(shift, {-1}), units);
  }
  return op.Activated(
      BiasAdd(sums, Cast(shift.rank() == 1 ? shift : Reshape(shift, {-1}), sums.dtype())));
}

// The weights in the dtype of the input, which may be wider.
Value WeightsFor(const Operator& op, const Value& x, int weights) {
  return Cast(op[weights], x.dtype());
}

// `order` makes the weights [window..., channels / groups, outputs].
Value Convolution(const Operator& op, const Dims& order) {
  const Value x = OfRank(op[0], static_cast<int>(order.size()));
  Value filter = WeightsFor(op, x, 1);
  if (!std::ranges::is_sorted(order)) filter = Transpose(filter, order);
  return Finished(op, Convolved(x, filter, WindowOver(op, x, Part(filter.dims(), 0, -2))), 0, 1, 2);
}

Value Deconvolution(const Operator& op, const char* name, const Value& filter) {
  AttrMap attrs = {{"strides", Joined({1}, PerAxis(op, "stride"), {1})},
                   {"padding", PadsToSame(op) ? "SAME" : "VALID"}};
  if (const Dims rates = PerAxis(op, "dilation"); !rates.empty())
    attrs.Set("dilations", Joined({1}, rates, {1}));
  return Finished(op, Call(name, {op[0], filter, op[2]}, attrs), 2, 1, 3);
}

Value FullyConnected(Operator& op) {
  Require(!op.Flag("weights_format"), "shuffled weights are not supported");
  const Value weights = WeightsFor(op, op[0], 1);
  const Value x = op.Flag("keep_num_dims") && op[0].rank() != 1
                      ? op[0]
                      : Reshaped(op[0], {-1, Dim(weights, 1)});
  const Value y = Finished(op, MatMul(x, weights, false, true), 0, 1, 2);
  return op.Flag("keep_num_dims") && op.Stored(0).rank() == 1 ? Squeezed(y, 0) : y;
}

Value Averaged(const Operator& op, const Value& x) {
  return MeanPooledWithin(x, WindowOver(op, x, PerAxis(op, "filter")), {0, 0}, {0, 0});
}

AttrMap ResizeModes(Operator& op) {
  return {{"align_corners", op.Flag("align_corners")},
          {"half_pixel_centers", op.Flag("half_pixel_centers")}};
}

}  // namespace

void AddLayerOps(OpTable& ops) {
  ops.Add("CONV_2D", 2, [](Operator& op) { return Convolution(op, {1, 2, 3, 0}); });
  ops.Add("DEPTHWISE_CONV_2D", 2, [](Operator& op) { return Convolution(op, {1, 2, 0, 3}); });
  ops.Add("CONV_3D", 2, [](Operator& op) { return Convolution(op, {0, 1, 2, 3, 4}); });
  ops.Add("TRANSPOSE_CONV", 3, [](Operator& op) {
    return Deconvolution(op, "Conv2DBackpropInput", Transpose(op[1], {1, 2, 0, 3}));
  });
  ops.Add("CONV_3D_TRANSPOSE", 3,
          [](Operator& op) { return Deconvolution(op, "Conv3DBackpropInputV2", op[1]); });
  ops.Add("FULLY_CONNECTED", 2, FullyConnected);
  ops.Add("BATCH_MATMUL", 2, [](Operator& op) {
    // Where the result is int32, it is the sums themselves.
    if (op.Result().dtype != DType::kInt32)
      return MatMul(op[0], op[1], op.Flag("adj_x"), op.Flag("adj_y"));
    const auto centered = [&](int i) {
      const Dims& zeros = op.Info(i).scaling.zeros;
      Require(zeros.size() <= 1, "its operands may have only one scale each");
      return Centered(op.Stored(i), zeros.empty() ? Value() : AsSize(zeros[0]), DType::kInt32);
    };
    return MatMul(centered(0), centered(1), op.Flag("adj_x"), op.Flag("adj_y"));
  });

  ops.Add("MAX_POOL_2D", 1, [](Operator& op) {
    const Value x = OfRank(op[0], 4);
    return op.Activated(MaxPooled(x, WindowOver(op, x, PerAxis(op, "filter"))));
  });
  ops.Add("AVERAGE_POOL_2D", 1,
          [](Operator& op) { return op.Activated(Averaged(op, OfRank(op[0], 4))); });
  ops.Add("L2_POOL_2D", 1,
          [](Operator& op) { return op.Activated(Sqrt(Averaged(op, Square(OfRank(op[0], 4))))); });
  ops.AddSame("RESIZE_BILINEAR", 2, "ResizeBilinear", ResizeModes);
  ops.AddSame("RESIZE_NEAREST_NEIGHBOR", 2, "ResizeNearestNeighbor", ResizeModes).Moves();

  ops.Add("L2_NORMALIZATION", 1, [](Operator& op) {
    const Value x = op[0];
    return op.Activated(x / Maximum(Sqrt(Sum(Square(x), -1, true)), 1e-6));
  });
  ops.AddSame("LOCAL_RESPONSE_NORMALIZATION", 1, "LRN", [](Operator& op) {
    return AttrMap{{"depth_radius", op.Int("radius")},
                   {"bias", op.Float("bias")},
                   {"alpha", op.Float("alpha")},
                   {"beta", op.Float("beta")}};
  });
}

}  // namespace tracefuse::tflite
