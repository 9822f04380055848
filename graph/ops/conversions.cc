// Ops that change the dtype: casts, bit casts, and taking complex numbers apart.
#include "graph/ops/batching.h"
#include "graph/ops/rules.h"

namespace tracefuse {
namespace {

DType UnsignedOfSize(int bytes) {
  using enum DType;
  return bytes == 1 ? kUInt8 : bytes == 2 ? kUInt16 : bytes == 4 ? kUInt32 : kUInt64;
}

int MantissaBits(DType dtype) {
  using enum DType;
  return dtype == kBFloat16 ? 7 : dtype == kFloat16 ? 10 : dtype == kFloat32 ? 23 : 52;
}

Value LowerCast(Op op) {
  const DType to = op.dtype();
  Value x = op[0];
  if (IsComplex(to)) return Complex(Cast(Real(x), RealDType(to)), Cast(Imag(x), RealDType(to)));
  if (IsComplex(x.dtype())) return Cast(Real(x), to);
  const int lost = MantissaBits(x.dtype()) - MantissaBits(to);
  if (op.attrs.Bool("Truncate") && IsFloat(x.dtype()) && IsFloat(to) && lost > 0) {
    const Value bits = prim::Bitcast(x, UnsignedOfSize(SizeOf(x.dtype())));
    x = Select(IsNan(x), x, prim::Bitcast(bits >> lost << lost, x.dtype()));
  }
  return prim::Convert(x, to);
}

Shape BitcastShape(Op op) {
  const int from = SizeOf(op[0].dtype());
  const int to = SizeOf(op.attrs.Get<DType>("type"));
  if (from == 0 || !HasRankAtLeast(op[0], from < to ? 1 : 0)) return {};
  if (from >= to) return from == to ? op[0].dims() : Joined(op[0].dims(), {from / to});
  MergeDims(op[0].dim(-1), to / from, "the last dim and the ratio of the sizes");
  return Part(op[0].dims(), 0, -1);
}

// Lays the bytes out as a row of unsigned words, changes the words' size, and reads them back.
Value LowerBitcast(Op op) {
  const DType to = op.dtype();
  if (SizeOf(op[0].dtype()) == SizeOf(to) && !IsComplex(to) && !IsComplex(op[0].dtype())) {
    return prim::Bitcast(op[0], to);
  }
  Value words = IsComplex(op[0].dtype()) ? Stack({Real(op[0]), Imag(op[0])}, -1) : op[0];
  const int have = SizeOf(words.dtype());
  const int want = SizeOf(RealDType(to));
  const int ratio = have > want ? have / want : want / have;
  words = prim::Bitcast(words, UnsignedOfSize(have));
  if (have > want) {
    words = Reshape(words, {-1, 1}) >> Positions({1, ratio}, 1, words.dtype()) * (8 * want);
  } else if (have < want) {
    words = Cast(Reshape(words, {-1, ratio}), UnsignedOfSize(want));
    words = Sum(words << Positions({1, ratio}, 1, words.dtype()) * (8 * have), 1);
  }
  words = prim::Bitcast(Cast(words, UnsignedOfSize(want)), RealDType(to));
  if (IsComplex(to)) {
    words = Reshape(words, {-1, 2});
    words = Complex(SliceAxis(words, 1, 0, 1), SliceAxis(words, 1, 1, 1));
  }
  return prim::Reshape(words, op.dims());
}

// Scales by the larger part, so that the squares cannot overflow.
Value LowerModulus(Op op) {
  const Value a = Abs(Real(op[0]));
  const Value b = Abs(Imag(op[0]));
  const Value large = Maximum(a, b);
  const Value modulus = large * Sqrt(Square(DivNoNan(Minimum(a, b), large)) + 1);
  return Select(IsInf(a) | IsInf(b), kInfinity, modulus);
}

OpDefiner OfComplex(OpLibrary& ops, const char* signature) {
  return ops.Define(signature, "; T: complex, Tout: float32|float64 = float32")
      .Shape(SameShape)
      .Elementwise();
}

}  // namespace

void RegisterConversionOps(OpLibrary& ops) {
  ops.Define("Cast(x: SrcT) -> y: DstT; SrcT: numeric, DstT: numeric, Truncate = false")
      .Shape([](Op op) { return CastType(op[0], op.attrs.Get<DType>("DstT")); })
      .Elementwise()
      .Lower(LowerCast)
      .Gradient([](Op op, Value, Value dy) {
        return Cast(IsComplex(op[0].dtype()) ? dy : Real(dy), op[0].dtype());
      });
  ops.Define("Bitcast(input: T) -> output: type; T: number, type: number")
      .Shape(BitcastShape)
      .Lower(LowerBitcast)
      .NoGradient()
      .Batch(batching::Leading(1))
      .VariableDims();

  ops.Define(
         "Complex(real: T, imag: T) -> out: Tout; T: float32|float64, Tout: complex = complex64")
      .Shape(BroadcastShape)
      .Elementwise()
      .Lower(As(Primitive::kComplex))
      .Gradient([](Op, Value, Value dy) { return Values{Real(dy), Imag(dy)}; });
  OfComplex(ops, "Real(input: T) -> output: Tout")
      .Lower(As(Primitive::kReal))
      .Gradient([](Op, Value, Value dy) { return Complex(dy, 0); });
  OfComplex(ops, "Imag(input: T) -> output: Tout")
      .Lower(As(Primitive::kImag))
      .Gradient([](Op, Value, Value dy) { return Complex(0, dy); });
  OfComplex(ops, "ComplexAbs(x: T) -> y: Tout")
      .Lower(LowerModulus)
      .Gradient([](Op op, Value y, Value dy) { return op[0] * Complex(DivNoNan(dy, y), 0); });
  OfComplex(ops, "Angle(input: T) -> output: Tout")
      .Lower([](Op op) { return Atan2(Imag(op[0]), Real(op[0])); })
      .Gradient([](Op op, Value, Value dy) { return Complex(0, dy) / Conj(op[0]); });
  ops.Define("Conj(input: T) -> output: T; T: complex")
      .Shape(SameShape)
      .Elementwise()
      .Lower([](Op op) { return Complex(Real(op[0]), -Imag(op[0])); })
      .Gradient([](Op, Value, Value dy) { return Conj(dy); });
}

}  // namespace tracefuse
