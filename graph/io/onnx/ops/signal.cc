// ONNX's Fourier transforms, windows and mel filters. A last axis of 2 holds complex numbers.
#include <numbers>

#include "graph/io/onnx/table.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

Value Numbers(const Value& x) {
  const Value real = Index(x, {kEllipsis, 0});
  return KnownDim(x, -1) == 1 ? real : Complex(real, Index(x, {kEllipsis, 1}));
}

Value Pairs(const Value& z) {
  return IsComplex(z.dtype()) ? Stack({Real(z), Imag(z)}, -1) : ExpandDims(z, -1);
}

// Along the last axis, which is first cut or padded to `length`.
Value Transformed(const Value& x, const Value& length, bool inverse, bool onesided) {
  const DType real = RealDType(x.dtype());
  const DType complex = real == kFloat64 ? kComplex128 : kComplex64;
  const Value lengths = Cast(Vector({length}), kInt32);
  if (onesided && inverse) return Call("IRFFT", {Cast(x, complex), lengths}, {{"Treal", real}});
  if (onesided && x.dtype() == real) return Call("RFFT", {x, lengths}, {{"Tcomplex", complex}});
  const Value fitted = PaddedOrCropped(x, RankOf(x) - 1, {0}, {length - Dim(x, -1)});
  const Value y = Call(inverse ? "IFFT" : "FFT", {Cast(fitted, complex)});
  return onesided ? Sliced(y, -1, 0, FloorDiv(length, 2) + 1) : y;
}

Value Dft(Operator& op) {
  const int last = RankOf(op[0]) - 2;
  const Value given = op[2] ? AsSize(op[2]) : AsSize(op.Int("axis", op.opset < 20 ? 1 : -2));
  const Value axis = Wrapped(given, op[0].rank());
  // Swapping that axis with the last one is its own inverse, and needs no constant axis.
  const Value axes = Count(last + 1, kInt64);
  const Value swap = Select(Equal(axes, axis), last, Select(Equal(axes, last), axis, axes));
  const Value x = Transpose(Numbers(op[0]), swap);
  const bool inverse = op.Flag("inverse");
  const bool onesided = op.Flag("onesided");
  const Value length = op[1]                 ? AsSize(op[1])
                       : inverse && onesided ? (Dim(x, -1) - 1) * 2
                                             : Dim(x, -1);
  return Pairs(Transpose(Transformed(x, length, inverse, onesided), swap));
}

// PyTorch's first exporter leaves out a real signal's last axis.
Value Stft(Operator& op) {
  const Value signal = RankOf(op[0]) == 2 ? op[0] : Numbers(op[0]);
  const Value step = AsSize(op[1]);
  const Value length = op[3] ? AsSize(op[3]) : op[2] ? Dim(op[2], 0) : Dim(signal, 1);
  const Value starts = Count(FloorDiv(Dim(signal, 1) - length, step) + 1) * Cast(step, kInt32);
  Value frames = Gather(signal, ExpandDims(starts, 1) + Count(length), 1);
  if (op[2]) frames = frames * Cast(op[2], frames.dtype());
  return Pairs(Transformed(frames, length, false, op.Flag("onesided", true)));
}

Value CosineWindow(const Operator& op, double a0, double a1, double a2) {
  const Value period = Cast(AsSize(op[0]) - (op.Flag("periodic", true) ? 0 : 1), kFloat64);
  const Value angle = Count(op[0], kFloat64) * (2 * std::numbers::pi) / period;
  return Cast(a0 - Cos(angle) * a1 + Cos(angle * 2) * a2, op.Type("output_datatype", kFloat32));
}

// Triangles between whole bins of the spectrum, whose corners are evenly spaced in mels.
Value MelWeightMatrix(Operator& op) {
  const auto number = [&](int i) { return Cast(AsScalar(op[i]), kFloat64); };
  const Value lowest = Log1p(number(3) / 700);
  const Value step = (Log1p(number(4) / 700) - lowest) / (number(0) + 2);
  const auto corners = [&](int first) {
    const Value hertz = Expm1((Count(op[0], kFloat64) + first) * step + lowest) * 700;
    return Floor((number(1) + 1) * hertz / number(2));
  };
  const Value left = corners(0);
  const Value peak = corners(1);
  const Value right = corners(2);
  const Value bin = ExpandDims(Count(FloorDiv(AsSize(op[1]), 2) + 1, kFloat64), 1);
  const Value slope =
      Select(bin < peak, DivNoNan(bin - left, peak - left), DivNoNan(right - bin, right - peak));
  return Cast(Select(Equal(bin, peak), 1, Maximum(slope, 0)), op.Type("output_datatype", kFloat32));
}

}  // namespace

void AddSignalOps(OpTable& ops) {
  ops.Add("DFT(input dft_length? axis?) axis inverse onesided", Dft).InFloat32();
  ops.Add("STFT(signal frame_step window? frame_length?) onesided", Stft).InFloat32();
  ops.Add("HannWindow(size) output_datatype periodic",
          [](Operator& op) { return CosineWindow(op, 0.5, 0.5, 0); });
  ops.Add("HammingWindow(size) alpha beta output_datatype periodic", [](Operator& op) {
    return CosineWindow(op, op.Float("alpha", op.opset < 29 ? 25.0F / 46 : 0.54F),
                        op.Float("beta", op.opset < 29 ? 21.0F / 46 : 0.46F), 0);
  });
  ops.Add("BlackmanWindow(size) output_datatype periodic",
          [](Operator& op) { return CosineWindow(op, 0.42, 0.5, 0.08); });
  ops.Add(
      "MelWeightMatrix(num_mel_bins dft_length sample_rate lower_edge_hertz upper_edge_hertz) "
      "output_datatype",
      MelWeightMatrix);
}

}  // namespace tracefuse::onnx
