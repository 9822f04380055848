#include "graph/ops/seeding.h"

#include <algorithm>
#include <random>

#include "graph/ir/op_def.h"
#include "graph/ir/walk.h"
#include "graph/ops/functions.h"

namespace tracefuse {
namespace {

struct Forms {
  absl::string_view stateful;
  const char* stateless;
  int seed_position = 1;
  const char* dtype_attr = "dtype";
};

constexpr Forms kForms[] = {{"RandomUniform", "StatelessRandomUniform"},
                            {"RandomStandardNormal", "StatelessRandomNormal"},
                            {"TruncatedNormal", "StatelessTruncatedNormal"},
                            {"RandomUniformInt", "StatelessRandomUniformInt"},
                            {"RandomShuffle", "StatelessShuffle"},
                            {"Multinomial", "StatelessMultinomial", 2, "output_dtype"}};

const Forms* FormsOf(absl::string_view op) {
  return std::ranges::find(kForms, op, &Forms::stateful);
}

constexpr int32_t kPhilox = 1;

bool Shuffles(const NodeSpec& random) { return random.op == "RandomShuffle"; }

// It has no form that takes a seed.
NodeSpec StatelessShuffle(NodeSpec random, const Value& key, const Value& counter) {
  random.op = "StatelessShuffle";
  random.def = FindOp(random.op);
  random.inputs.insert(random.inputs.end(),
                       {Cast(key, DType::kUInt64), Cast(counter, DType::kUInt64),
                        Constant(Tensor::Scalar(kPhilox))});
  random.attrs = {};
  return random;
}

}  // namespace

bool IsRandom(const NodeSpec& node) { return FormsOf(node.op) != std::end(kForms); }

bool HasSeed(const NodeSpec& random) {
  return random.attrs.Int("seed") != 0 || random.attrs.Int("seed2") != 0;
}

bool DrawsRandomNumbers(const Graph& graph) {
  bool draws = false;
  ForEachNestedNode(graph, [&](const Node& node) { draws = draws || IsRandom(node.spec()); });
  return draws;
}

NodeSpec Seeded(NodeSpec random, Value seed) {
  if (Shuffles(random)) return StatelessShuffle(std::move(random), Index(seed, {Span(0, 1)}), seed);
  const Forms& forms = *FormsOf(random.op);
  random.op = forms.stateless;
  random.def = FindOp(random.op);
  random.inputs.insert(random.inputs.begin() + forms.seed_position, std::move(seed));
  random.attrs = {{forms.dtype_attr, random.types[0].dtype}};
  return random;
}

Dims OwnSeed(const NodeSpec& random) {
  // The odd factor keeps small seeds far apart, since callers count on from them.
  const auto spread = [&](const char* name) {
    return static_cast<int64_t>(static_cast<uint64_t>(random.attrs.Int(name)) * 0x9E3779B97F4A7C15);
  };
  return {spread("seed"), spread("seed2")};
}

NodeSpec Resumed(NodeSpec random, const Value& drawn) {
  const auto constant = [](DType dtype, const Dims& values) {
    return Constant(Tensor::FromInts(dtype, {std::ssize(values)}, values));
  };
  // Which numbers TensorFlow's own draws depends on how it divides the rows among threads.
  if (random.op == "Multinomial") {
    const Value seed = constant(DType::kInt64, OwnSeed(random)) + drawn;
    return Seeded(std::move(random), seed);
  }
  const Value key = constant(DType::kUInt64, {random.attrs.Int("seed")});
  const Value stream = Constant(Tensor::Scalar(random.attrs.Int("seed2")));
  if (Shuffles(random)) return StatelessShuffle(std::move(random), key, Stack({drawn, stream}));
  const Value counter = Cast(Stack({drawn * kRandomStreamSkip, stream}), DType::kUInt64);
  NodeSpec spec = Seeded(std::move(random), key);
  spec.op += "V2";
  spec.def = FindOp(spec.op);
  spec.inputs.insert(spec.inputs.begin() + 2, {counter, Constant(Tensor::Scalar(kPhilox))});
  return spec;
}

Value NumbersDrawn(const NodeSpec& random, const Value& result) {
  const AttrMap wide = {{"out_type", DType::kInt64}};
  if (!Shuffles(random)) return Call("Size", {result}, wide);
  // A shuffle takes one word for each slice but the last, in blocks of four.
  const Value slices = Prod(Index(Call("Shape", {result}, wide), {Span(0, 1)}));
  return Call("FloorDiv", {slices + 2, Scalar(4, DType::kInt64)});
}

int64_t SystemSeed() {
  std::random_device device;
  return std::uniform_int_distribution<int64_t>(INT64_MIN)(device);
}

}  // namespace tracefuse
