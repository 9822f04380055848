// What one family of ONNX's ops needs from another.
#pragma once

#include "graph/io/foreign/windows.h"
#include "graph/io/onnx/table.h"

namespace tracefuse::onnx {

// elementwise.cc: the activation that a fused or recurrent op names, in any letter case. It takes
// the numbers that it needs from the front of each list, and its defaults once those are empty.
std::function<Value(const Value&)> Activation(const std::string& name, std::vector<float>& alphas,
                                              std::vector<float>& betas);

// reductions.cc: as the op Softmax of this opset.
Value SoftmaxOf(const Value& x, int64_t axis, int64_t opset);

// normalization.cc: x / sqrt(mean(x * x) + epsilon) over the last axis.
Value RmsNormalized(const Value& x, float epsilon);

// products.cc: as NumPy's matmul, and as Gemm's product before it is scaled.
Value MatrixProduct(const Value& a, const Value& b);
Value GemmProduct(const Operator& op, const Value& a, const Value& b);

// convolutions.cc: with the node's attributes for the window. Channels are first, and the bias may
// be absent.
inline constexpr char kConvolutionAttrs[] = " auto_pad dilations group kernel_shape pads strides";
Value Convolution(const Operator& op, const Value& x, const Value& weights, const Value& bias);
inline constexpr char kPoolAttrs[] = " auto_pad ceil_mode dilations kernel_shape pads strides";
Value AveragePool(const Operator& op, const Value& x);
// With the attributes `strides`, `dilations` and `pads`.
Window WindowOf(const Operator& op, Dims sizes);
// The axes after the batch and the channels.
Dims SpatialAxes(const Value& x);

// resizing.cc: the weight of an element at this distance, in Keys' cubic kernel.
Value CubicWeight(const Value& distance, float a);

// recurrent.cc: the op LSTM.
inline constexpr char kRecurrentAttrs[] =
    " activation_alpha activation_beta activations clip direction hidden_size layout";
Values Lstm(Operator& op);

}  // namespace tracefuse::onnx
