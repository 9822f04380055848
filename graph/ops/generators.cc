// tf.random.Generator, whose variable holds a 128-bit counter and a key, and shuffling.
#include "graph/ops/formulas.h"
#include "graph/ops/seeding.h"
#include "graph/ops/structured.h"

namespace tracefuse {
namespace {

using enum DType;

constexpr int64_t kPhilox = 1;
constexpr int64_t kAutoSelect = 3;

// The state after `count` more numbers.
Value Skipped(const Value& state, const Value& algorithm, const Value& count) {
  AssertThat(Equal(algorithm, kPhilox) | Equal(algorithm, kAutoSelect),
             "only the Philox algorithm is supported");
  const Value words = Cast(state, kUInt64);
  const Value low = Index(words, {0}) + Cast(count, kUInt64) * kRandomStreamSkip;
  const Value high = Index(words, {1}) + Cast(low < Index(words, {0}), kUInt64);
  return Concat({Cast(Stack({low, high}), kInt64), Index(state, {Span(2, {})})}, 0);
}

// The ops that generators used before they had RngReadAndSkip.
void DefineDraws(OpLibrary& ops) {
  for (const auto& [head, stateless] : {std::pair("StatefulUniform", "RandomUniform"),
                                        {"StatefulStandardNormalV2", "RandomNormal"},
                                        {"StatefulTruncatedNormal", "TruncatedNormal"},
                                        {"StatefulUniformFullInt", "RandomUniformFullInt"},
                                        {"StatefulUniformInt", "RandomUniformInt"}}) {
    const absl::string_view name = head;
    const bool has_bounds = name == "StatefulUniformInt";
    ops.Define(Cat(name, "(resource: resource, algorithm: int64, shape: shape_dtype",
                   has_bounds ? ", minval: dtype, maxval: dtype" : "", ") -> output: dtype",
                   has_bounds                         ? ""
                   : name == "StatefulUniformFullInt" ? "; dtype = uint64"
                                                      : "; dtype = float32"))
        .Shape([](Op op) { return HeldShape(op[2]); })
        .Update([stateless = Cat("Stateless", stateless, "V2")](Op op) {
          const Value words = Cast(op[0], kUInt64);
          Values operands = {op[2], Index(words, {Span(2, 3)}), Index(words, {Span(0, 2)}),
                             Scalar(kPhilox, kInt32)};
          operands.insert(operands.end(), op.inputs.begin() + 3, op.inputs.end());
          const AttrMap attrs =
              operands.size() > 4 ? AttrMap() : AttrMap{{"dtype", op.attrs.Get<DType>("dtype")}};
          return Values{Skipped(op[0], op[1], Prod(Cast(op[2], kInt64))),
                        Apply(stateless, operands, attrs)};
        });
  }
}

// Fisher and Yates's shuffle from the front, with one word of the stream for each step.
Value ShuffledOrder(Op op) {
  const int64_t count = op[0].dim(0);
  const Value words =
      Call("StatelessRandomUniformFullIntV2", {{count}, op[1], op[2], op[3]}, {{"dtype", kUInt32}});
  const Value steps = Call("Range", {0, count, 1});
  const Value partners = steps + Cast(Cast(words, kInt64) % Cast(count - steps, kInt64), kInt32);
  return CountedLoop(count - 1, {steps}, [&](const Value& i, const Values& now) {
    const Value pair = Stack({i, Gather(partners, i)});
    return Values{Call("TensorScatterUpdate",
                       {now[0], ExpandDims(pair, 1), Gather(now[0], Reverse(pair, {0}))})};
  })[0];
}

}  // namespace

void RegisterGeneratorOps(OpLibrary& ops) {
  ops.Define("RngReadAndSkip(resource: resource, alg: int32, delta: uint64) -> value: int64")
      .Shape([](Op) -> Shape { return Dims{3}; })
      .Update(
          [](Op op) { return Values{Skipped(op[0], op[1], op[2]), Index(op[0], {Span(0, 3)})}; });
  ops.Define("RngSkip(resource: resource, algorithm: int64, delta: int64)").Update([](Op op) {
    return Values{Skipped(op[0], op[1], op[2])};
  });
  DefineDraws(ops);
  ops.Define("RandomShuffle(value: T) -> output: T; seed = 0, seed2 = 0")
      .Shape(SameShape)
      .Stateful()
      .NoGradient();
  ByFormula(
      ops.Define("StatelessShuffle(value: T, key: uint64, counter: uint64, static alg: int32) -> "
                 "output: T; T: numeric"),
      [](Op op) { return Values{op[0].rank() == 0 ? op[0] : Gather(op[0], ShuffledOrder(op))}; })
      .Shape(SameShape);
}

}  // namespace tracefuse
