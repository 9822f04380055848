// Random bits, as XLA makes them on a CPU.
#include <algorithm>
#include <array>

#include "graph/io/stablehlo/translator.h"

namespace tracefuse::stablehlo {
namespace {

using enum DType;

constexpr int64_t kThreeFry =
    1;  // The other algorithms are Philox, and the default, which is that.
constexpr int64_t kUniformDistribution = 1;

using Words = std::array<Value, 2>;

Words Halves(const Value& x) { return {Cast(x, kUInt32), Cast(x >> 32, kUInt32)}; }

// Threefry-2x32 with 20 rounds.
Words Threefry(const Words& key, Words x) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const Value keys[] = {key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA};
  for (int round = 0; round <= 20; ++round) {
    if (const int n = round / 4; round % 4 == 0)
      x = {x[0] + keys[n % 3], x[1] + keys[(n + 1) % 3] + n};
    if (round == 20) break;
    const int turn = kRotations[round % 8];
    x[0] = x[0] + x[1];
    x[1] = x[0] ^ (x[1] << turn | x[1] >> (32 - turn));
  }
  return x;
}

// Each counter gives two 32-bit words. They become neighbours along the first even axis, or else
// along the longest.
Values ThreefryBits(const Value& state, const Dims& wanted, bool is_wide) {
  Dims dims = wanted.empty() ? Dims{1} : wanted;
  auto split = std::ranges::find_if(dims, [](int64_t dim) { return dim % 2 == 0; });
  if (split == dims.end()) split = std::ranges::max_element(dims);
  const int axis = static_cast<int>(split - dims.begin());
  const Dims counted = is_wide ? dims : With(dims, axis, (dims[axis] + 1) / 2);
  const Integer count = ElementCount(counted);
  const Value first = Index(state, {1});
  const Words words = Threefry(Halves(Index(state, {0})),
                               Halves(first + Cast(Reshape(Count(count), counted), kUInt64)));
  Value bits = Cast(words[1], kUInt64) << 32 | Cast(words[0], kUInt64);
  if (!is_wide) {
    bits = Reshape(Stack({words[0], words[1]}, axis + 1), With(dims, axis, 2 * counted[axis]));
    bits = Sliced(bits, axis, 0, dims[axis]);
  }
  const Value next = Stack({Index(state, {0}), first + Cast(count.value(), kUInt64)});
  return {Concat({next, Index(state, {Span(2, {})})}, 0), Reshape(bits, wanted)};
}

// A state of two words has no room for the counter's high half, and the key stands in for it.
Values PhiloxBits(const Value& state, const Integers& dims, bool is_wide) {
  const Value key = Index(state, {0});
  const Value low = Index(state, {1});
  const Value high = state.dim(0) > 2 ? Index(state, {2}) : key;
  const Value bits =
      Call("StatelessRandomUniformFullIntV2", {VectorOf(dims), Stack({key}), Stack({low, high}), 1},
           {{"dtype", is_wide ? kUInt64 : kUInt32}});
  const int64_t per_block = is_wide ? 2 : 4;
  const Value next =
      low + Cast(Quotient(Product(dims) + (per_block - 1), per_block).value(), kUInt64);
  Values words = {key, next, high + Cast(next < low, kUInt64)};
  words.resize(state.dim(0));
  return {Stack(words), bits};
}

Values RandomBits(const Site& op, const Integers& dims) {
  const Value& state = op[0];
  Require(state.dtype() == kUInt64 && state.rank() == 1 && (state.dim(0) == 2 || state.dim(0) == 3),
          "its state must be two or three uint64, but is ", state.type());
  const Type& type = op.type(1);
  const bool is_wide = SizeOf(type.dtype) == 8;
  const bool is_threefry = op.Int("rng_algorithm") == kThreeFry;
  Require(!is_threefry || type.shape.is_static(), "the ThreeFry algorithm needs a static shape");
  const Values made = is_threefry ? ThreefryBits(state, type.shape.dims(), is_wide)
                                  : PhiloxBits(state, dims, is_wide);
  return {made[0], Bitcast(Cast(made[1], IntegerDType(SizeOf(type.dtype), false)), type.dtype)};
}

// Its numbers are new in each call.
Value Draw(const Site& op) {
  const Value shape = VectorOf(ElementsOf(op[2]));
  const AttrMap attrs = {{"dtype", op.dtype()}};
  if (op.Int("rng_distribution") != kUniformDistribution)
    return op[0] + op[1] * Call("RandomStandardNormal", {shape}, attrs);
  if (IsFloat(op.dtype())) return op[0] + (op[1] - op[0]) * Call("RandomUniform", {shape}, attrs);
  return Cast(Call("RandomUniformInt", {shape, Cast(op[0], kInt64), Cast(op[1], kInt64)}),
              op.dtype());
}

}  // namespace

void AddRandomOps(OpTable& table) {
  table.Add("rng_v1", "rng_distribution", Draw);
  table.Add("rng_bit_generator_v1", "rng_algorithm", [](const Site& op) {
    Require(op.type(1).shape.is_static(), "its result must have a static shape");
    return RandomBits(op, IntegersOf(op.type(1).shape.dims()));
  });
  table.Add("@stablehlo.dynamic_rng_bit_generator", "",
            [](const Site& op) { return RandomBits(op, ElementsOf(op[1])); });
  // What JAX's own generator calls where it was lowered for a GPU.
  table.Add("@cu_threefry2x32_ffi @hip_threefry2x32_ffi", "", [](const Site& op) {
    const Words words = Threefry({op[0], op[1]}, {op[2], op[3]});
    return Values{words[0], words[1]};
  });
}

}  // namespace tracefuse::stablehlo
