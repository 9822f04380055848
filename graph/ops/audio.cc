// The front end of a speech model. Like TensorFlow's, it computes in float64, since a logarithm of
// the quietest bins follows.
#include <bit>
#include <cmath>
#include <numbers>

#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

using enum DType;
using std::numbers::pi;

int64_t TransformLength(Op op) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(op.attrs.Int("window_size")));
}

Shape SpectrogramShape(Op op) {
  const Dims input = WithRank(op[0], 2);
  const int64_t window = op.attrs.Int("window_size");
  const int64_t stride = op.attrs.Int("stride");
  Require(window > 1 && window <= INT32_MAX && stride > 0 && stride <= INT32_MAX,
          "the window needs two samples, and the stride one");
  const int64_t frames = input[0] == kUnknownDim ? kUnknownDim
                         : input[0] < window     ? 0
                                                 : (input[0] - window) / stride + 1;
  return Dims{input[1], frames, TransformLength(op) / 2 + 1};
}

Value LowerSpectrogram(Op op) {
  const int64_t window = op.attrs.Int("window_size");
  const Dims frames = {op.dims()[1], window};
  const Value samples =
      prim::Gather(Cast(MoveAxis(op[0], 0, 1), kFloat64),
                   Positions(frames, 0) * op.attrs.Int("stride") + Positions(frames, 1), 1);
  const Value hann =
      0.5 - Cos(Positions({window}, 0, kFloat64) * (2 * pi / static_cast<double>(window))) * 0.5;
  const Value spectrum =
      Call("RFFT", {samples * hann, {TransformLength(op)}}, {{"Tcomplex", kComplex128}});
  const Value power = Square(Real(spectrum)) + Square(Imag(spectrum));
  return Cast(op.attrs.Bool("magnitude_squared") ? power : Sqrt(power), kFloat32);
}

Value Mel(const Input& hertz) { return Log1p(Cast(hertz, kFloat64) / 700) * 1127; }

// Triangles of equal width on the mel scale sum the magnitudes, and a cosine transform of the sums'
// logarithms gives the coefficients.
Value LowerCepstrum(Op op) {
  constexpr double kLeastEnergy = 1e-12;
  const int64_t bins = op[0].dim(2);
  const int64_t bands = op.attrs.Int("filterbank_channel_count");
  const double low = op.attrs.Float("lower_frequency_limit");
  const double high = op.attrs.Float("upper_frequency_limit");
  Require(bins > 1 && low >= 0 && high > low,
          "it needs two bins, and frequencies that ascend from 0 or more");
  const Value step = Cast(op[1], kFloat64) * 0.5 / (bins - 1);
  AssertThat((step > 0) & (Floor(high / step) < bins),
             "the upper frequency must not exceed half the sample rate");
  const Value bin = Positions({bins}, 0, kFloat64);
  const Value is_read = (bin >= Floor(low / step + 1.5)) & (bin <= Floor(high / step));
  const Value place =
      ExpandDims((Mel(bin * step) - Mel(low)) / (Mel(high) - Mel(low)) * (bands + 1), 1);
  const Value triangles = Maximum(1 - Abs(place - 1 - Positions({bands}, 0, kFloat64)), 0);
  const Value energies = MatMul(Sqrt(Select(is_read, Cast(op[0], kFloat64), 1)),
                                Select(ExpandDims(is_read, 1), triangles, 0));
  const Dims table = {bands, op.dims()[2]};
  const Value angles = (Positions(table, 0, kFloat64) + 0.5) * Positions(table, 1, kFloat64) *
                       (pi / static_cast<double>(bands));
  return Cast(MatMul(Log(Maximum(energies, kLeastEnergy)),
                     Cos(angles) * std::sqrt(2 / static_cast<double>(bands))),
              kFloat32);
}

}  // namespace

void RegisterAudioOps(OpLibrary& ops) {
  ops.Define(
         "AudioSpectrogram(input: float32) -> spectrogram: float32; window_size: int, stride: int, "
         "magnitude_squared = false")
      .Shape(SpectrogramShape)
      .Lower(LowerSpectrogram)
      .Gradient(ByDecomposition);
  ops.Define(
         "Mfcc(spectrogram: float32, sample_rate: int32) -> output: float32; upper_frequency_limit "
         "= 4000.0, "
         "lower_frequency_limit = 20.0, filterbank_channel_count = 40, dct_coefficient_count = 13")
      .Shape([](Op op) -> Shape {
        const int64_t count = op.attrs.Int("dct_coefficient_count");
        WithRank(op[1], 0);
        Require(count > 0 && count <= op.attrs.Int("filterbank_channel_count"),
                "it needs from 1 to filterbank_channel_count coefficients");
        return With(WithRank(op[0], 3), 2, count);
      })
      .Lower(LowerCepstrum)
      .Gradient(ByDecomposition);
}

}  // namespace tracefuse
