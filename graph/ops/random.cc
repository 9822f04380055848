// Random ops, on TensorFlow's Philox4x32-10 streams.
#include <array>
#include <cmath>
#include <numbers>

#include "graph/base/size.h"
#include "graph/ops/batching.h"
#include "graph/ops/rules.h"
#include "graph/ops/seeding.h"

namespace tracefuse {
namespace {

using enum DType;

constexpr int64_t kPhilox = 1;
constexpr int64_t kAutoSelect = 3;

Value Low(const Value& x) { return Cast(x, kUInt32); }
Value High(const Value& x) { return Cast(x >> 32, kUInt32); }
Value Wide(const Value& low, const Value& high) {
  return Cast(high, kUInt64) << 32 | Cast(low, kUInt64);
}
Value Column(const Value& x, int i) { return SliceAxis(x, -1, i, 1); }

// Four words for each 128-bit counter, whose halves are given, as is the key, in uint64.
std::array<Value, 4> Philox(const Value& key, const Value& low, const Value& high) {
  std::array<Value, 4> x = {Low(low), High(low), Low(high), High(high)};
  for (int64_t round = 0; round < 10; ++round) {
    const Value a = Cast(x[0], kUInt64) * 0xD2511F53;
    const Value b = Cast(x[2], kUInt64) * 0xCD9E8D57;
    x = {High(b) ^ x[1] ^ (Low(key) + round * 0x9E3779B9), Low(b),
         High(a) ^ x[3] ^ (High(key) + round * 0xBB67AE85), Low(a)};
  }
  return x;
}

Values KeyAndCounter(const Value& seed) {
  MergeShapes(seed.shape(), Dims{2});
  const Value words = Cast(Cast(seed, kInt64), kUInt64);
  const std::array<Value, 4> mix =
      Philox(Input({0x02461E293EC8F720}).As(kUInt64), Column(words, 0), Column(words, 1));
  return {Wide(mix[0], mix[1]), PadAxis(Wide(mix[2], mix[3]), 0, 1, 0)};
}

// The blocks of the op's stream at these uint64 positions, as [blocks, 4] words.
Value BlocksAt(Op op, const Value& positions) {
  const bool seeded = op.def.inputs[1].name == "seed";
  if (!seeded) {
    Require(Int(op[3]) == kPhilox || Int(op[3]) == kAutoSelect,
            "only the Philox algorithm is supported");
  }
  const Values state = seeded ? KeyAndCounter(op[1]) : Values{op[1], op[2]};
  const Value low = Column(state[1], 0) + positions;
  const std::array<Value, 4> x = Philox(
      Column(state[0], 0), low, Column(state[1], 1) + Cast(low < Column(state[1], 0), kUInt64));
  return Stack({x.begin(), x.end()}, 1);
}

// A block has a word for each of four results, or two for each of two wide ones.
int64_t ResultsPerBlock(Op op) { return SizeOf(op.dtype()) == 8 ? 2 : 4; }
int64_t BlockCount(Op op) {
  return (Dim(ElementCount(op.dims())) + ResultsPerBlock(op) - 1) / ResultsPerBlock(op);
}

Value Words(Op op) { return BlocksAt(op, Positions({BlockCount(op)}, 0, kUInt64)); }

Value Shaped(Op op, const Value& x) {
  return Cast(prim::Reshape(SliceAxis(Reshape(x, {-1}), 0, 0, ElementCount(op.dims())), op.dims()),
              op.dtype());
}

Value Bits(Op op) {
  const Value pairs = Reshape(Words(op), {-1, 2});
  return SizeOf(op.dtype()) == 8 ? Wide(Column(pairs, 0), Column(pairs, 1)) : pairs;
}

// Fills the mantissa of a number in [1, 2), and takes 1 away.
Value Uniform(const Value& words, DType dtype) {
  if (dtype == kFloat64) {
    const Value pairs = Reshape(words, {-1, 2});
    return prim::Bitcast(Wide(Column(pairs, 1), (Column(pairs, 0) & 0xFFFFF) | 0x3FF00000), dtype) -
           1;
  }
  if (dtype == kFloat32) return prim::Bitcast((words & 0x7FFFFF) | 0x3F800000, dtype) - 1;
  return prim::Bitcast(
             Cast(dtype == kFloat16 ? (words & 0x3FF) | 0x3C00 : (words & 0x7F) | 0x3F80, kUInt16),
             dtype) -
         1;
}

// Box and Muller's method, which gives two numbers for two.
Value Normals(const Value& words, DType dtype) {
  const Value pairs = Reshape(Uniform(words, ComputeDType(dtype)), {-1, 2});
  const Value radius = Sqrt(Log(Maximum(Column(pairs, 0), 1e-7)) * -2);
  const Value angle =
      Cast(Cast(Column(pairs, 1), kFloat64) * (2 * std::numbers::pi), pairs.dtype());
  return Concat({Sin(angle) * radius, Cos(angle) * radius}, 1);
}

// TensorFlow gives each block's worth of results a stretch of the stream, and takes the first
// numbers there that are within two deviations.
Value TruncatedNormal(Op op) {
  // Too few of so many are within bounds in about one group of 10^15, whose other results are 0.
  constexpr int64_t kCandidates = 16;
  const int64_t group = ResultsPerBlock(op);
  const Dims blocks = {BlockCount(op), kCandidates / group};
  const Value positions = Positions(blocks, 0, kUInt64) * (group * kRandomStreamSkip / 4) +
                          Positions(blocks, 1, kUInt64);
  const Value candidates =
      Reshape(Normals(BlocksAt(op, Reshape(positions, {-1})), op.dtype()), {-1, 1, kCandidates});
  const Value is_kept = Abs(candidates) < 2;
  const Value place = Cumsum(Cast(is_kept, kInt32), 2, /*exclusive=*/true);
  return Shaped(op,
                Sum(Select(is_kept & Equal(place, Positions({1, group, 1}, 1)), candidates, 0), 2));
}

Value UniformInt(Op op) {
  const Value& low = op.inputs.end()[-2];
  const Value& high = op.inputs.back();
  prim::Check(low < high, high, "maxval {} must be greater than minval");
  const Value bits = Bits(op);
  return Shaped(op, prim::Elementwise(Primitive::kRem, {bits, Cast(high - low, bits.dtype())})) +
         low;
}

Shape SamplesShape(Op op) {
  const Dims logits = WithRank(op[0], 2);
  Require(logits[1] != 0, "it needs at least one class");
  return Dims{logits[0], KnownSize(op[1], "the number of samples")};
}

// Finds where uniform numbers fall among each row's running sums. As in TensorFlow, a logit that is
// not finite is never drawn.
Value Multinomial(Op op) {
  const Value wide = Cast(op[0], kFloat64);
  const Value logits = Select(IsFinite(wide), wide, -kInfinity);
  const Value sums = Cumsum(Select(IsFinite(wide), Exp(logits - Max(logits, 1, true)), 0), 1);
  const Value uniform = Call("StatelessRandomUniform", {op.dims(), op[2]}, {{"dtype", kFloat64}});
  return Call("UpperBound", {sums, uniform * SliceAxis(sums, 1, Dim(sums.dim(1)) - 1, 1)},
              {{"out_type", op.dtype()}});
}

// Every row gets numbers of its own.
batching::Result BatchDraw(batching::Rows op) {
  if (!op.WithRows({})) return std::nullopt;
  Values inputs = op.values();
  inputs[0] = op.ShapeFor(0);
  return op.Again(inputs);
}

// These have no decompositions: graph/ops/seeding.h turns them into the stateless ones.
void DefineStateful(OpLibrary& ops) {
  const auto define = [&](const char* name, const char* signature) {
    return ops.Define(Cat(name, signature, ", seed = 0, seed2 = 0"))
        .VariableDims()
        .Stateful()
        .NoGradient();
  };
  for (const char* name : {"RandomUniform", "RandomStandardNormal", "TruncatedNormal"})
    define(name, "(static shape: T) -> output: dtype; dtype: floating")
        .Shape(GivenShape)
        .Batch({BatchDraw});
  define("RandomUniformInt",
         "(static shape: T, minval: Tout, maxval: Tout) -> output: Tout; Tout: integer")
      .Shape(GivenShape)
      .Batch({BatchDraw});
  define("Multinomial",
         "(logits: T, static num_samples: int32) -> output: output_dtype; output_dtype = int64")
      .Shape(SamplesShape);
}

}  // namespace

void RegisterRandomOps(OpLibrary& ops) {
  DefineStateful(ops);
  const auto define = [&](const char* name, const char* bounds, const char* dtype,
                          Value (*lower)(Op)) {
    for (const char* head :
         {"(static shape: T, seed: Tseed",
          "V2(static shape: Tshape, key: uint64, counter: uint64, static alg: int32"}) {
      ops.Define(Cat("Stateless", name, head, bounds, ") -> output: dtype; dtype: ", dtype))
          .Shape(GivenShape)
          .VariableDims()
          .Lower(lower)
          .NoGradient();
    }
  };
  define("RandomUniform", "", "floating = float32",
         [](Op op) { return Shaped(op, Uniform(Words(op), op.dtype())); });
  define("RandomNormal", "", "floating = float32",
         [](Op op) { return Shaped(op, Normals(Words(op), op.dtype())); });
  define("TruncatedNormal", "", "floating = float32", TruncatedNormal);
  define("RandomUniformInt", ", minval: dtype, maxval: dtype", "index|uint32|uint64", UniformInt);
  define("RandomUniformFullInt", "", "index|uint32|uint64 = uint64",
         [](Op op) { return Shaped(op, Bits(op)); });
  ops.Define(
         "StatelessMultinomial(logits: T, static num_samples: int32, seed: Tseed) -> output: "
         "output_dtype; T: real, Tseed: index, output_dtype: index = int64")
      .Shape(SamplesShape)
      .VariableDims()
      .Lower(Multinomial)
      .NoGradient();

  const OpDefiner key_counter =
      ops.Define(
             "StatelessRandomGetKeyCounter(seed: Tseed) -> key: uint64, counter: uint64; Tseed: "
             "index")
          .Shape([](Op op) {
            Types types = {{.shape = Dims{1}},
                           {.shape = Dims{2}},
                           {.shape = Shape::Scalar(), .elements = {kPhilox}}};
            types.resize(op.def.outputs.size());
            return types;
          })
          .NoGradient()
          .Lower([](Op op) {
            Values results = KeyAndCounter(op[0]);
            results.resize(op.types.size(), Scalar(kPhilox, kInt32));
            return results;
          });
  ops.Define(
         "StatelessRandomGetKeyCounterAlg(seed: Tseed) -> key: uint64, counter: uint64, alg: "
         "int32; Tseed: index")
      .Like(key_counter);
  ops.Define("StatelessRandomGetAlg() -> alg: int32").Shape(ScalarShape).NoGradient().Lower([](Op) {
    return Scalar(kPhilox, kInt32);
  });
}

}  // namespace tracefuse
