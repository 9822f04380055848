// Adds an op with a kernel in C++, and differentiates and compiles a function that uses it.
#include <tracefuse/tracefuse.h>

#include <iostream>

using namespace tracefuse;

absl::StatusOr<std::vector<Tensor>> CubeKernel(const AttrMap& attrs,
                                               absl::Span<const Tensor> inputs) {
  Tensor y(DType::kFloat32, inputs[0].dims());
  std::ranges::transform(inputs[0].elements<float>(), y.mutable_elements<float>().begin(),
                         [&](float x) { return attrs.Float("scale") * x * x * x; });
  return std::vector{y};
}

int main() {
  const absl::Status registered = RegisterCustomOp({
      .signature = "Cube(x: float32) -> y: float32; scale = 1.0",
      .shape = [](const OpCall& op) { return std::vector{op[0].type()}; },
      .kernel = CubeKernel,
      .gradient =
          [](const OpCall& op, const Values&, const Values& dy) {
            return Values{dy[0] * 3 * op.attrs.Float("scale") * Square(op[0])};
          },
  });
  const Function f = [](const Value& x) {
    return Square(Call("Cube", {x + 1}, {{"scale", 2.0F}}));
  };

  // The slope of 4 (x + 1)^6 at x = 1.
  const absl::StatusOr<Tensor> slope = Read(Jit(Grad(f))(Tensor::Scalar(1.0F)));
  std::cout << registered << ", " << slope.status() << '\n';
  return slope.ok() && *slope == Tensor::Scalar(24.0F * 32) ? 0 : 1;
}
