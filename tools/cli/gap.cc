#include "tools/cli/gap.h"

#include <algorithm>
#include <cmath>
#include <complex>

namespace tracefuse::cli {
namespace {

std::complex<double> ElementAt(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kComplex64) return tensor.elements<std::complex<float>>()[index];
  if (tensor.dtype() == DType::kComplex128) return tensor.elements<std::complex<double>>()[index];
  return tensor.DoubleAt(index);
}

double Distance(std::complex<double> x, std::complex<double> y) {
  if (x == y || (std::isnan(std::abs(x)) && std::isnan(std::abs(y)))) return 0;
  const double distance = std::abs(x - y);
  return std::isnan(distance) ? INFINITY : distance;
}

}  // namespace

Gap GapBetween(const Tensor& values, const Tensor& reference, Tolerance tolerance) {
  const bool is_exact =
      !IsFloat(RealDType(values.dtype())) && !IsFloat(RealDType(reference.dtype()));
  Gap gap;
  double squared_distances = 0;
  double squares = 0;
  double farthest_outside = 0;
  for (int64_t i = 0; i < reference.size(); ++i) {
    const std::complex<double> y = ElementAt(reference, i);
    const double magnitude = std::isfinite(std::abs(y)) ? std::abs(y) : 0;
    squares += magnitude * magnitude;
    gap.peak = std::max(gap.peak, magnitude);
    double distance = Distance(ElementAt(values, i), y);
    // Integers of 64 bits may differ though their doubles do not.
    if (is_exact && values.IntAt(i) != reference.IntAt(i)) distance = std::max(distance, 1.0);
    squared_distances += distance * distance;
    gap.largest = std::max(gap.largest, distance);
    if (distance <= (is_exact ? 0 : tolerance.absolute + tolerance.relative * magnitude)) continue;
    ++gap.outside;
    if (distance > farthest_outside) std::tie(gap.worst, farthest_outside) = std::pair(i, distance);
  }
  if (squared_distances > 0) gap.relative = std::sqrt(squared_distances / squares);
  return gap;
}

}  // namespace tracefuse::cli
