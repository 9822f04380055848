#include "codegen/plan/lower/fusion.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>

#include "codegen/plan/cost_model.h"

namespace tracefuse::plan {
namespace {

int64_t SizeOf(Value value) { return ElementCount(value.dims()); }

double BytesOf(Value value) { return 1.0 * SizeOf(value) * tracefuse::SizeOf(value.dtype()); }

bool IsView(Primitive primitive) {
  return primitive == Primitive::kReshape || primitive == Primitive::kTranspose ||
         primitive == Primitive::kSlice || primitive == Primitive::kBroadcast;
}

bool IsExpandable(Primitive primitive) {
  return IsElementwise(primitive) || IsView(primitive) || primitive == Primitive::kIota ||
         primitive == Primitive::kSizes || primitive == Primitive::kUnpack ||
         primitive == Primitive::kPad || primitive == Primitive::kGather ||
         primitive == Primitive::kReduce || primitive == Primitive::kReduceWindow;
}

// The operand's point that a view shows at `point`.
Point ViewedPoint(const Node& view, const Point& point) {
  const Dims& dims = view.input(0).dims();
  if (view.primitive() == Primitive::kReshape) {
    return ReshapePoint(point, view.output().dims(), dims);
  }
  const AttrMap& attrs = view.attrs();
  Point viewed(dims.size());
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (view.primitive() == Primitive::kTranspose) {
      viewed[attrs.Ints("permutation")[axis]] = point[axis];
    } else if (view.primitive() == Primitive::kSlice) {
      viewed[axis] = point[axis] * attrs.Ints("strides")[axis] + attrs.Ints("starts")[axis];
    } else if (dims[axis] != 1) {
      viewed[axis] = point[axis];
    }
  }
  return viewed;
}

// Whether two values have the same elements in the same order.
bool KeepsOrder(const Node& node) {
  if (node.primitive() == Primitive::kReshape) return true;
  if (node.primitive() != Primitive::kTranspose) return false;
  Dims moved = node.attrs().Ints("permutation");
  moved.erase(
      std::ranges::remove_if(moved, [&](int64_t a) { return node.input(0).dim(a) == 1; }).begin(),
      moved.end());
  return std::ranges::is_sorted(moved);
}

// The bits of a constant whose elements are all alike, if they fit a literal.
std::optional<uint64_t> SplatBits(const Tensor& tensor) {
  const size_t width = tracefuse::SizeOf(tensor.dtype());
  uint64_t bits = 0;
  if (width > sizeof bits ||
      std::memcmp(tensor.data(), tensor.data() + width, tensor.bytes() - width) != 0) {
    return std::nullopt;
  }
  std::memcpy(&bits, tensor.data(), width);
  return bits;
}

// Steps run round by round, and within a round in the graph's order. A scatter waits for the end of
// its round, so that whatever can read its table, or can fail, without its result has done so. It
// may then write in place.
std::vector<int> RoundsOf(const Graph& graph) {
  std::vector<int> rounds(graph.nodes().size());
  int of_effects = 0;
  int of_sizes = 0;
  for (const Node* node : graph.nodes()) {
    int round = of_sizes;
    for (const Value& input : node->inputs()) round = std::max(round, rounds[input.node()->id()]);
    round += round % 2;  // Scatters have the odd ones.
    const Primitive primitive = node->primitive();
    const bool is_control = primitive >= Primitive::kCheck && primitive <= Primitive::kCase;
    if (is_control || primitive == Primitive::kSetSize)
      round = of_effects = std::max(round, of_effects);
    if (primitive == Primitive::kSetSize) of_sizes = round;
    rounds[node->id()] = round + (primitive == Primitive::kScatter ? 1 : 0);
  }
  return rounds;
}

}  // namespace

Program Fuse(const Graph& primitives, const absl::flat_hash_map<Value, Dims>& sizes,
             const Options& options) {
  Program program;
  const auto add_ports = [&](const Values& values, Buffer::Space space) {
    std::vector<BufferId> buffers;
    for (Value value : values) {
      const auto position = static_cast<int64_t>(buffers.size());
      buffers.push_back(program.AddBuffer({space, value.dtype(), SizeOf(value), position}));
    }
    return buffers;
  };
  const std::vector<BufferId> inputs = add_ports(primitives.parameters, Buffer::Space::kInput);
  const auto state = std::ssize(options.state);
  const std::vector<BufferId> outputs = add_ports(
      {primitives.results.begin(), primitives.results.end() - state}, Buffer::Space::kOutput);
  for (int64_t i = 0; i < state; ++i)
    program.buffers[inputs.end()[i - state]].must_survive_failure = options.state[i];
  Variables variables{sizes};
  auto [steps, results] = Fusion(program, variables, options, primitives, inputs).Run();
  CopyInto(program, {results.begin(), results.end() - state}, outputs, steps);
  CopyInto(program, {results.end() - state, results.end()}, {inputs.end() - state, inputs.end()},
           steps);
  program.steps = std::move(steps);
  for (Kernel& kernel : program.kernels) kernel.stages[0].Compact();
  return program;
}

Fusion::Fusion(Program& program, Variables& variables, const Options& options, const Graph& graph,
               const std::vector<BufferId>& parameters)
    : program_(program),
      variables_(variables),
      options_(options),
      graph_(graph),
      states_(graph.nodes().size()) {
  for (size_t i = 0; i < parameters.size(); ++i) buffers_[graph.parameters[i]] = parameters[i];
}

std::pair<Block, std::vector<BufferId>> Fusion::Run() {
  MeasureRecomputation();
  for (const Node* effect : graph_.effects) {
    if (effect->primitive() != Primitive::kSetSize) continue;
    const auto [value, point] = Unview(effect->input(0), {});
    variables_.places[effect->attrs().Ints("size")[0]] = {
        Stored(value), Linearize(point, value.dims()).constant()};
  }
  std::vector<BufferId> results;
  for (Value result : graph_.results) results.push_back(Stored(result));
  for (const Node* effect : graph_.effects) states_[effect->id()].stored = true;

  const std::vector<int> rounds = RoundsOf(graph_);
  std::map<std::pair<int, int>, Block> by_round;
  for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend(); ++node) {
    Visit(**node);
    if (!node_steps_.empty())
      by_round[{rounds[(*node)->id()], (*node)->id()}] = std::exchange(node_steps_, {});
  }
  Block steps;
  for (auto& [round, own] : by_round) std::ranges::move(own, std::back_inserter(steps));
  return {std::move(steps), std::move(results)};
}

void Fusion::MeasureRecomputation() {
  constexpr int kNever = kMostRecomputedMaskOps + 1;
  for (const Node* node : graph_.nodes()) {
    NodeState& state = states_[node->id()];
    const Primitive primitive = node->primitive();
    if (primitive == Primitive::kIota || primitive == Primitive::kSizes) continue;
    if (!IsView(primitive) && !IsElementwise(primitive)) {
      state.recomputed_ops =
          IsExpandable(primitive) && primitive != Primitive::kUnpack ? kNever : 0;
      for (Value output : node->outputs()) state.footprint += BytesOf(output);
      continue;
    }
    if (IsElementwise(primitive)) {
      state.recomputed_ops =
          ExprCycles({.kind = Expr::Kind::kOp, .op = primitive}) > 1 ? kNever : 1;
    }
    for (Value input : node->inputs()) {
      const NodeState& operand = states_[input.node()->id()];
      // What is too dear to recompute is stored as soon as it is broadcast or widened.
      const bool grows = (primitive == Primitive::kBroadcast || primitive == Primitive::kConvert) &&
                         BytesOf(node->output()) > BytesOf(input);
      const bool is_stored = grows && operand.recomputed_ops > kMostRecomputedOps;
      state.footprint += is_stored ? BytesOf(input) : operand.footprint;
      state.recomputed_ops += is_stored ? 0 : operand.recomputed_ops;
    }
    state.recomputed_ops = std::min(state.recomputed_ops, kNever);
  }
}

const char* Fusion::ReasonToStore(const Node& node) const {
  const NodeState& state = states_[node.id()];
  if (state.stored) return "it is a result, or its reader needs it in memory";
  if (!IsExpandable(node.primitive())) return "its op is not computed element by element";
  if (node.inputs().empty() || node.primitive() == Primitive::kUnpack) return nullptr;
  double count = 0;
  for (const auto& [site, expr] : state.requests) {
    if (node.primitive() == Primitive::kGather && site.guard != kNone && !site.point.empty() &&
        site.point.back().weight() > 2)
      return "its padded reader would gather it lane by lane";
    if (site.stage->exprs.size() > kMostStageExprs) return "its reader's kernel is full";
    if (site.in_reduction && ExpandsToLoop(node)) return "it is a reduction inside a reduction";
    count += site.count;
  }
  // Padding only tests an index, and leaves the choice to its operand.
  if (node.primitive() == Primitive::kPad && state.requests.size() <= kMostUnrolledWindow)
    return nullptr;
  const auto size = static_cast<double>(SizeOf(node.output()));
  // The margin is for rounding in the counts.
  if (count <= size * 1.001) return nullptr;
  if (state.recomputed_ops <= kMostRecomputedOps && 2 * state.footprint <= BytesOf(node.output()))
    return nullptr;
  // Such as attention's mask, which would take memory in proportion to the length's square.
  if (state.recomputed_ops <= kMostRecomputedMaskOps && size >= kLeastRecomputedMask &&
      kLeastMaskGrowth * state.footprint <= size)
    return nullptr;
  return state.requests.size() > 1 ? "it has several readers"
                                   : "its reader would compute each element several times";
}

void Fusion::Visit(const Node& node) {
  NodeState& state = states_[node.id()];
  const Primitive primitive = node.primitive();
  if (primitive == Primitive::kParameter || primitive == Primitive::kConstant ||
      primitive == Primitive::kSetSize)
    return;
  if (!state.stored && state.requests.empty()) return;
  node_ = &node;
  boundary_ = ReasonToStore(node);

  for (const auto& [site, expr] : std::exchange(state.requests, {})) {
    if (boundary_ == nullptr)
      site.stage->AddOrigin(node.origin(), IsView(primitive) ? 0 : site.count);
    const ExprId value = boundary_ ? Load(node.output(), site) : Expand(*this, node, site);
    site.stage->exprs[expr].operands = {value};
  }
  if (boundary_ == nullptr) return;

  std::vector<BufferId> results;
  for (Value output : node.outputs()) results.push_back(BufferOf(output));
  if (primitive >= Primitive::kCheck && primitive <= Primitive::kCase) {
    LowerControlFlow(*this, node, results);
  } else if (SizeOf(node.output()) == 0) {
    return;
  } else if (primitive == Primitive::kDot || primitive == Primitive::kConvolution) {
    LowerContraction(*this, node, results[0]);
  } else if (IsExpandable(primitive)) {
    AddMap("map", results[0], SizesOf(node.output()), [&](const Site& site) {
      return IsView(primitive) ? Read(node.input(0), site.At(ViewedPoint(node, site.point)))
                               : Expand(*this, node, site);
    });
  } else {
    LowerWhole(*this, node, results[0]);
  }
}

std::pair<Value, Point> Fusion::Unview(Value value, Point point) {
  while (IsView(value.node()->primitive())) {
    Point viewed = ViewedPoint(*value.node(), point);
    int64_t weight = 0;
    for (const Index& index : viewed) weight += index.weight();
    if (weight > kMostIndexWeight) break;
    point = std::move(viewed);
    value = value.node()->input(0);
  }
  return {value, std::move(point)};
}

ExprId Fusion::Read(Value value, Site site) {
  Stage& stage = *site.stage;
  if (SizeOf(value) == 0) return stage.Add({.dtype = value.dtype()});
  std::tie(value, site.point) = Unview(value, std::move(site.point));
  if (const Tensor* tensor = value.constant()) {
    if (const auto bits = SplatBits(*tensor)) {
      return stage.Add({.dtype = value.dtype(), .bits = *bits});
    }
  }
  const Primitive primitive = value.node()->primitive();
  if (IsView(primitive) || !IsExpandable(primitive)) return Load(value, site);

  // A stage asks for a value again soon or never, so looking a short way back keeps this linear.
  constexpr int kLookBack = 32;
  std::vector<Request>& requests = states_[value.node()->id()].requests;
  for (size_t i = requests.size(); i > 0 && i + kLookBack > requests.size(); --i) {
    Site& known = requests[i - 1].site;
    if (known.stage == site.stage && known.guard == site.guard && known.point == site.point) {
      known.count = std::max(known.count, site.count);
      known.in_reduction |= site.in_reduction;
      return requests[i - 1].expr;
    }
  }
  const ExprId expr = stage.Add({.kind = Expr::Kind::kAlias, .dtype = value.dtype()});
  requests.push_back({std::move(site), expr});
  return expr;
}

ExprId Fusion::Load(Value value, const Site& site) {
  const Index address = Linearize(site.point, value.dims());
  // A load without a guard promises that the reader needs no more points than the value has.
  const bool is_inside = address.IsWithin(SizeOf(value)) && !variables_.sizes.contains(value);
  return site.stage->Load(value.dtype(), Stored(value), address, is_inside ? kNone : site.guard);
}

BufferId Fusion::Stored(Value value) {
  while (KeepsOrder(*value.node())) value = value.node()->input(0);
  states_[value.node()->id()].stored = true;
  return BufferOf(value);
}

BufferId Fusion::BufferOf(Value value) {
  const auto [place, is_new] = buffers_.try_emplace(value);
  if (!is_new) return place->second;
  place->second = AddTemporary(value.dtype(), SizeOf(value));
  if (const Tensor* tensor = value.constant()) {
    program_.buffers.back().space = Buffer::Space::kConstant;
    program_.buffers.back().contents = *tensor;
  }
  return place->second;
}

BufferId Fusion::AddTemporary(DType dtype, int64_t size) {
  return program_.AddBuffer({.dtype = dtype, .size = size});
}

Stage& Fusion::AddStage(std::string label) {
  AddStep({.kernel = static_cast<int>(program_.kernels.size())});
  // The stage stays where it is when the list of kernels grows.
  Stage& stage = program_.kernels.emplace_back().stages.emplace_back();
  stage.label = std::move(label);
  stage.boundary = boundary_;
  stage.AddOrigin(node_->origin(),
                  node_->output_count() > 0 ? static_cast<double>(SizeOf(node_->output())) : 0);
  return stage;
}

void Fusion::AddCopy(BufferId from, BufferId to) {
  AddStep({.kind = Step::Kind::kCopy, .buffers = {from, to}});
}

Stage& Fusion::AddMap(std::string label, BufferId buffer, DimsView sizes,
                      const std::function<ExprId(const Site&)>& element) {
  const Dims dims = Bounds(sizes);
  Stage& stage = AddStage(std::move(label));
  stage.loops = stage.AddVars(dims);
  const Site site{&stage, stage.At(stage.loops), kNone, static_cast<double>(ElementCount(dims))};
  Limit(stage, site.point, sizes);
  const ExprId value = element(site);
  stage.stores.push_back({buffer, Linearize(site.point, dims), value});
  return stage;
}

}  // namespace tracefuse::plan
