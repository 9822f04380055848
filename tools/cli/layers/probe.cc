#include "tools/cli/layers/probe.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "graph/io/foreign/quantized.h"
#include "passes/normalize/infer_types.h"
#include "passes/normalize/prune.h"

namespace tracefuse::cli {
namespace {

// The numbers (q - zero) * scale, as graph/io/foreign/quantized.h spells them.
struct Scale {
  double scale = 1;
  double zero = 0;
};

// How many nodes lie at most between a quantised value and one that shows its scale.
constexpr int kMostSteps = 12;

std::optional<double> Number(Value x) {
  while (x.node()->op() == "Cast") x = x.node()->input(0);
  const Tensor* tensor = x.constant();
  return tensor != nullptr && tensor->size() == 1 ? std::optional(tensor->DoubleAt(0))
                                                  : std::nullopt;
}

bool IsMove(const Node& node) {
  return std::ranges::count(
             std::initializer_list<absl::string_view>{"Identity", "Reshape", "Transpose"},
             node.op()) > 0;
}

// From a reader that dequantises it.
std::optional<Scale> ScaleAfter(const Value& x, double zero = 0, int steps = kMostSteps) {
  for (const Use& use : x.node()->uses()) {
    const Node& user = *use.user;
    if (steps == 0 || use.operand != 0 || user.input(0) != x) continue;
    const auto number =
        user.inputs().size() == 2 && IsFloat(x.dtype()) ? Number(user.input(1)) : std::nullopt;
    if (user.op() == "Mul" && number) return Scale{*number, zero};
    const bool centres = user.op() == "Sub" && number;
    if (!centres && user.op() != "Cast" && !IsMove(user)) continue;
    if (const auto found = ScaleAfter(user.output(), centres ? *number : zero, steps - 1))
      return found;
  }
  return std::nullopt;
}

// From the rounding that made it. A clip, a rounding and a choice of sign all read it first.
std::optional<Scale> ScaleBefore(Value x) {
  double zero = 0;
  for (int step = 0; step < kMostSteps && !x.node()->inputs().empty(); ++step) {
    const Node& node = *x.node();
    const auto number = node.inputs().size() == 2 ? Number(node.input(1)) : std::nullopt;
    if (node.op() == "RealDiv") return number ? std::optional(Scale{*number, zero}) : std::nullopt;
    if (node.op() == "AddV2" && number) zero = *number;
    x = node.input(0);
  }
  return std::nullopt;
}

std::optional<Scale> ScaleOf(const Value& x) {
  if (!IsInteger(x.dtype()) || SizeOf(x.dtype()) > 2) return std::nullopt;
  const std::optional<Scale> found = ScaleBefore(x);
  return found ? found : ScaleAfter(x);
}

Tensor Quantized(const Tensor& tensor, const Value& value) {
  const std::optional<Scale> by = IsFloat(tensor.dtype()) ? ScaleOf(value) : std::nullopt;
  if (!by) return tensor;
  const Levels levels(value.dtype());
  Dims numbers;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double level = std::round(tensor.DoubleAt(i) / by->scale) + by->zero;
    numbers.push_back(static_cast<int64_t>(std::fmin(std::fmax(level, levels.low), levels.high)));
  }
  return Tensor::FromInts(value.dtype(), tensor.dims(), numbers);
}

}  // namespace

absl::StatusOr<Probe> Probe::Create(const OpenModel& model, const ModelFlags& flags,
                                    const Probe* twin) {
  Probe probe;
  probe.options_ = flags.jit;
  TRACEFUSE_ASSIGN_OR_RETURN(const Module loaded, model.ToModule({}));
  TRACEFUSE_ASSIGN_OR_RETURN(const Module pure, CompileTo(Stage::kNormalized, loaded, {flags.jit}));
  probe.outline_ = OutlineOfLayers(InferTypes(*pure.graph), model);
  probe.input_names_ = loaded.input_names;
  const bool has_twin = twin != nullptr && twin->input_names_.size() == probe.input_names_.size();
  TRACEFUSE_ASSIGN_OR_RETURN(probe.inputs_, has_twin ? twin->InputsFor(probe, model.binding())
                                                     : model.InputValues(/*make_up=*/true));
  for (const StateValue& state : pure.state) probe.inputs_.push_back(state.initial);
  return probe;
}

TensorsOr Probe::InputsFor(const Probe& other, const Binding& binding) const {
  std::vector<Tensor> values;
  for (const size_t own : Counterparts(other.input_names_, input_names_)) {
    const Endpoint& input = binding.inputs[values.size()];
    Tensor value = InLayout(inputs_[own], input.type.shape);
    if (value.dtype() != input.type.dtype) {
      value = Quantized(Dequantized(value, outline_.graph->parameters[own]),
                        other.outline_.graph->parameters[values.size()]);
    }
    TRACEFUSE_ASSIGN_OR_RETURN(values.emplace_back(), ConvertInput(input, value));
  }
  return values;
}

TensorsOr Probe::Fetch(const Values& values) const {
  const Graph& graph = *outline_.graph;
  std::vector<Feed> feeds;
  for (const Value& each : graph.parameters) feeds.push_back({each, each.type(), each.name()});
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr cut, Prune(graph, feeds, values));
  TRACEFUSE_ASSIGN_OR_RETURN(auto compiler, MakeCompiler(options_));
  TRACEFUSE_ASSIGN_OR_RETURN(const auto callable,
                             Callable::Create({.graph = cut}, std::move(compiler), {options_}));
  return callable->Call(inputs_);
}

Tensor Dequantized(const Tensor& tensor, const Value& value) {
  const std::optional<Scale> by = ScaleOf(value);
  if (!by) return tensor;
  Tensor real(DType::kFloat32, tensor.dims());
  for (int64_t i = 0; i < tensor.size(); ++i)
    real.mutable_elements<float>()[i] =
        static_cast<float>((tensor.DoubleAt(i) - by->zero) * by->scale);
  return real;
}

Dims MovedDims(Dims dims, Channels to) {
  if (to != Channels::kKept && dims.size() > 2)
    std::rotate(dims.begin() + 1, to == Channels::kLast ? dims.begin() + 2 : dims.end() - 1,
                dims.end());
  return dims;
}

// Either move transposes the matrix that each element of the batch is.
int64_t PlaceBeforeMove(const Dims& dims, Channels to, int64_t place) {
  if (to == Channels::kKept || dims.size() <= 2) return place;
  const int64_t size = ElementCount(dims) / dims[0];
  const int64_t rows = to == Channels::kLast ? dims[1] : size / dims.back();
  const int64_t within = place % size;
  return place - within + within % rows * (size / rows) + within / rows;
}

Tensor Moved(const Tensor& tensor, Channels to) {
  if (to == Channels::kKept) return tensor;
  Tensor moved(tensor.dtype(), MovedDims(tensor.dims(), to));
  const int64_t bytes = SizeOf(tensor.dtype());
  for (int64_t i = 0; i < moved.size(); ++i)
    std::memcpy(moved.mutable_data() + i * bytes,
                tensor.data() + PlaceBeforeMove(tensor.dims(), to, i) * bytes, bytes);
  return moved;
}

Tensor InLayout(const Tensor& tensor, const Shape& shape) {
  for (const Channels to : kChannelMoves) {
    if (IsNumeric(tensor.dtype()) && Refine(MovedDims(tensor.dims(), to), shape))
      return Moved(tensor, to);
  }
  return tensor;
}

std::vector<size_t> Counterparts(const std::vector<std::string>& wanted,
                                 const std::vector<std::string>& names) {
  std::vector<size_t> others;
  for (size_t i = names.size(); i-- > 0;) {
    if (std::ranges::count(wanted, names[i]) == 0) others.push_back(i);
  }
  std::vector<size_t> positions;
  for (const std::string& name : wanted) {
    positions.push_back(std::ranges::find(names, name) - names.begin());
    if (positions.back() < names.size()) continue;
    // A name that is given twice may have left no other place.
    positions.back() = others.empty() ? positions.size() - 1 : others.back();
    if (!others.empty()) others.pop_back();
  }
  return positions;
}

}  // namespace tracefuse::cli
