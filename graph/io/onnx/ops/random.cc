// ONNX's random ops. With a seed they repeat, though with numbers of their own.
#include <bit>

#include "graph/io/onnx/table.h"

namespace tracefuse::onnx {
namespace {

using enum DType;

AttrMap Seeded(const Operator& op, AttrMap attrs) {
  if (!op.Has("seed")) return attrs;
  attrs.Set("seed", int64_t{std::bit_cast<uint32_t>(op.Float("seed"))});
  attrs.Set("seed2", int64_t{1});  // Two zeros would mean that there is no seed.
  return attrs;
}

// With the input's shape and type, or else the attributes'.
Value Drawn(const Operator& op, const char* name, DType dtype) {
  return Call(name, {op[0] ? ShapeVector(op[0]) : Input(op.Ints("shape")).As(kInt64)},
              Seeded(op, {{"dtype", dtype}}));
}

DType ResultType(const Operator& op) { return op.Type("dtype", op[0] ? op[0].dtype() : kFloat32); }

Value Normal(Operator& op) {
  return Drawn(op, "RandomStandardNormal", ResultType(op)) * op.Float("scale", 1) +
         op.Float("mean", 0);
}

Value Uniform(Operator& op) {
  const float low = op.Float("low", 0);
  return Drawn(op, "RandomUniform", ResultType(op)) * (op.Float("high", 1) - low) + low;
}

}  // namespace

void AddRandomOps(OpTable& ops) {
  ops.Add("RandomNormal() dtype mean scale seed shape", Normal);
  ops.Add("RandomNormalLike(input) dtype mean scale seed", Normal);
  ops.Add("RandomUniform() dtype high low seed shape", Uniform);
  ops.Add("RandomUniformLike(input) dtype high low seed", Uniform);
  ops.Add("Bernoulli(input) dtype seed", [](Operator& op) {
    const Value p = Widened(op[0]);
    return Cast(Drawn(op, "RandomUniform", p.dtype()) < p, ResultType(op));
  });
  ops.Add("Multinomial(input) dtype sample_size seed", [](Operator& op) {
    return Call("Multinomial", {op[0], op.Int("sample_size", 1)},
                Seeded(op, {{"output_dtype", op.Type("dtype", kInt32)}}));
  });
}

}  // namespace tracefuse::onnx
