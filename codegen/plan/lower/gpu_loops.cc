// A loop whose trips are known needs no test, so the host can put them all on the GPU at once.
// Its checks would overwrite each other's flags, so the first that fails is kept until the end:
//
//   while i < 9: { ...; check ok }    =>    9 times: { ...; kept &= ok };  check kept
#include <algorithm>
#include <optional>

#include "codegen/plan/lower/gpu.h"

namespace tracefuse::plan {
namespace {

using enum Primitive;
using Known = std::optional<int64_t>;

// The trips are counted by running the counters' arithmetic, so these bound the time that it takes.
constexpr int64_t kMostCountedTrips = 1 << 16;
constexpr int kMostNestedOps = 4;

// The value of a scalar that follows from constants and from the known ones among `parameters`.
Known Evaluate(Value x, const std::vector<Known>& parameters, int most_ops = kMostNestedOps) {
  const DType dtype = x.dtype();
  if (ElementCount(x.dims()) != 1 ||
      (dtype != DType::kBool && dtype != DType::kInt32 && dtype != DType::kInt64))
    return std::nullopt;
  if (const Tensor* tensor = x.constant()) return tensor->IntAt(0);
  const Node& node = *x.node();
  if (node.primitive() == kParameter) {
    const Values& all = node.graph().parameters;
    const size_t position = std::ranges::find(all, x) - all.begin();
    return position < parameters.size() ? parameters[position] : std::nullopt;
  }
  if (most_ops == 0 || node.inputs().empty()) return std::nullopt;
  const Known a = Evaluate(node.input(0), parameters, most_ops - 1);
  if (node.primitive() == kReshape) return a;
  const Known b =
      a && node.inputs().size() == 2 ? Evaluate(node.input(1), parameters, most_ops - 1) : Known();
  if (!a || !b) return std::nullopt;
  // Sums of small numbers cannot wrap.
  const bool are_small = std::max(*a, *b) < 1 << 30 && std::min(*a, *b) > -(1 << 30);
  switch (node.primitive()) {
      // clang-format off
    case kAdd: return are_small ? Known(*a + *b) : std::nullopt;
    case kSub: return are_small ? Known(*a - *b) : std::nullopt;
    case kAnd: return *a & *b;
    case kLess: return *a < *b;
    case kLessEqual: return *a <= *b;
    case kNotEqual: return *a != *b;
    default: return std::nullopt;
      // clang-format on
  }
}

bool NeedsHost(const Node* node) {
  return node->primitive() == kCase || node->primitive() == kPrint ||
         (node->primitive() == kWhile && KnownTrips(*node) == 0);
}

}  // namespace

int64_t KnownTrips(const Node& loop) {
  const std::vector<const Graph*> graphs = InnerGraphs(loop);
  if (!graphs[0]->effects.empty() || std::ranges::any_of(graphs[1]->nodes(), NeedsHost)) return 0;
  std::vector<Known> state;
  for (const Value& input : loop.inputs()) state.push_back(Evaluate(input, {}));
  for (int64_t trips = 0; trips <= kMostCountedTrips; ++trips) {
    const Known goes_on = Evaluate(graphs[0]->results[0], state);
    if (goes_on != 1) return goes_on ? trips : 0;
    const std::vector<Known> before = state;
    for (size_t i = 0; i < graphs[1]->results.size(); ++i) {
      if (state[i]) state[i] = Evaluate(graphs[1]->results[i], before);
    }
  }
  return 0;
}

void AddCountedLoop(Fusion& fusion, int64_t trips, Block body) {
  const auto add_scalar = [&](DType dtype, double value) {
    const BufferId buffer = fusion.AddTemporary(dtype, 1);
    fusion.AddMap("check", buffer, {1},
                  [&](const Site& site) { return site.stage->Literal(dtype, value); });
    return buffer;
  };
  Block checks;
  BufferId all_passed = plan::kNone;
  for (Step& step : body) {
    if (step.kind != Step::Kind::kCheck) continue;
    if (all_passed == plan::kNone) all_passed = add_scalar(DType::kBool, 1);
    Step& kept = checks.emplace_back(step);
    kept.buffers = {add_scalar(DType::kBool, 1), add_scalar(DType::kInt64, 0)};

    std::vector<Kernel>& kernels = fusion.program().kernels;
    Stage stage{.label = "check", .origins = kernels.back().stages[0].origins};
    stage.loops = {stage.AddVar(1)};
    const ExprId passes = stage.Load(DType::kBool, step.buffers[0], 0);
    const ExprId fails_first =
        stage.Op(kAnd, DType::kBool,
                 {stage.Load(DType::kBool, all_passed, 0), stage.Op(kNot, DType::kBool, {passes})});
    stage.stores = {
        {all_passed, 0, passes, fails_first},
        {kept.buffers[0], 0, passes, fails_first},
        {kept.buffers[1], 0, stage.Load(DType::kInt64, step.buffers[1], 0), fails_first}};
    step = {.kernel = static_cast<int>(kernels.size())};
    kernels.push_back({.stages = {std::move(stage)}});
  }
  fusion.AddStep({.kind = Step::Kind::kLoop,
                  .buffers = {fusion.AddTemporary(DType::kBool, 0)},
                  .blocks = {{}, std::move(body)},
                  .trips = trips});
  for (Step& check : checks) fusion.AddStep(std::move(check));
}

}  // namespace tracefuse::plan
