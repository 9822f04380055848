#include "runtime/flops.h"

namespace tracefuse {

double Flops(const Node& primitive) {
  const auto count = [](DimsView dims) { return static_cast<double>(ElementCount(dims)); };
  const double results = primitive.output_count() > 0 ? count(primitive.output().dims()) : 0;
  switch (primitive.primitive()) {
    case Primitive::kDot:
      return 2 * results * static_cast<double>(primitive.input(0).dim(-1));
    case Primitive::kConvolution:
      return 2 * results *
             count(DimsView(primitive.input(1).dims()).first(primitive.input(1).rank() - 1));
    case Primitive::kReduceWindow:
      return results * count(primitive.attrs().Ints("window"));
    case Primitive::kReduce:
    case Primitive::kScan:
      return count(primitive.input(0).dims());
    default:
      return IsElementwise(primitive.primitive()) ? results : 0;
  }
}

}  // namespace tracefuse
