#include "graph/seeding.h"

#include <algorithm>

#include "graph/op_def.h"
#include "graph/walk.h"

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
                            {"Multinomial", "StatelessMultinomial", 2, "output_dtype"}};

const Forms* FormsOf(absl::string_view op) {
  return std::ranges::find(kForms, op, &Forms::stateful);
}

}  // namespace

bool IsRandom(const NodeSpec& node) { return FormsOf(node.op) != std::end(kForms); }

bool DrawsRandomNumbers(const Graph& graph) {
  bool draws = false;
  ForEachNestedNode(graph, [&](const Node& node) { draws = draws || IsRandom(node.spec()); });
  return draws;
}

NodeSpec Seeded(NodeSpec random, Value seed) {
  const Forms& forms = *FormsOf(random.op);
  random.op = forms.stateless;
  random.def = FindOp(random.op);
  random.inputs.insert(random.inputs.begin() + forms.seed_position, std::move(seed));
  random.attrs = {{forms.dtype_attr, random.types[0].dtype}};
  return random;
}

}  // namespace tracefuse
