// `tracefuse diff`: how two models differ, and where two runs first disagree.
#include <algorithm>
#include <cmath>
#include <complex>
#include <iostream>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "passes/normalize/infer_types.h"
#include "passes/normalize/prune.h"
#include "tools/cli/json.h"
#include "tools/cli/narrowing.h"
#include "tools/cli/stages.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/terminal.h"

namespace tracefuse::cli {
namespace {

struct DiffFlags {
  std::string other_path;
  std::string other_device;
  double rtol = 1e-4;
  double atol = 1e-5;
  bool json = false;
};

struct Difference {
  std::string node;
  std::string what;
  std::string detail;
};

// Empty if the tensors agree. The tolerances apply to floats only.
std::string Mismatch(const Tensor& a, const Tensor& b, double rtol = 0, double atol = 0) {
  if (a == b) return "";
  if (a.dtype() != b.dtype() || a.dims() != b.dims() || !IsNumeric(a.dtype()))
    return Cat(a, " vs ", b);
  const bool is_exact = !IsFloat(RealDType(a.dtype()));
  int64_t count = 0;
  int64_t worst = 0;
  double largest = 0;
  for (int64_t i = 0; i < a.size(); ++i) {
    const std::complex<double> x = ElementAt(a, i);
    const std::complex<double> y = ElementAt(b, i);
    const double gap = std::abs(x - y);
    const bool both_nan = std::isnan(std::abs(x)) && std::isnan(std::abs(y));
    const bool is_close =
        x == y || both_nan || (std::isfinite(gap) && gap <= atol + rtol * std::abs(y));
    if (is_exact ? a.IntAt(i) == b.IntAt(i) : is_close) continue;
    if (count++ == 0 || !(gap <= largest)) std::tie(worst, largest) = std::pair(i, gap);
  }
  if (count == 0) return "";
  return Cat(count, " of ", a.size(), " elements differ, most of all element ", worst, ": ",
             ElementText(a, worst), " vs ", ElementText(b, worst));
}

// Compares graphs node by node, by name.
class Comparer {
 public:
  Comparer(const Model& a, const Model& b) : a_(a), b_(b) {}

  std::vector<Difference> differences;

  void Graphs(const Graph& a, const Graph& b, const std::string& prefix) {
    std::map<std::string, std::pair<const Node*, const Node*>> pairs;
    for (const Node* node : a.nodes()) pairs[node->name()].first = node;
    for (const Node* node : b.nodes()) pairs[node->name()].second = node;
    for (const auto& [name, nodes] : pairs) {
      const auto [first, second] = nodes;
      if (first != nullptr && second != nullptr) {
        Nodes(*first, *second, prefix + name);
      } else {
        differences.push_back({prefix + name, first != nullptr ? "only in A" : "only in B",
                               (first ? first : second)->op()});
      }
    }
    Texts(prefix, "results", Names(a.results), Names(b.results));
  }

 private:
  static std::string Names(const Values& values, const std::vector<Node*>& controls = {}) {
    std::vector<std::string> names;
    for (const Value& value : values) names.push_back(value.name());
    for (const Node* node : controls) names.push_back("^" + node->name());
    std::sort(names.begin() + std::ssize(values), names.end());
    return "(" + absl::StrJoin(names, ", ") + ")";
  }

  static std::string Types(const Node& node) {
    return absl::StrJoin(node.spec().types, ", ",
                         [](std::string* out, const Type& type) { *out += Cat(type); });
  }

  void Texts(const std::string& node, const std::string& what, const std::string& a,
             const std::string& b) {
    if (a != b) differences.push_back({node, what, a + " vs " + b});
  }

  void Tensors(const std::string& node, const Tensor& a, const Tensor& b) {
    if (std::string detail = Mismatch(a, b); !detail.empty())
      differences.push_back({node, "weights", detail});
  }

  void Nodes(const Node& a, const Node& b, const std::string& name) {
    Texts(name, "op", a.op(), b.op());
    Texts(name, "inputs", Names(a.inputs(), a.control_inputs()),
          Names(b.inputs(), b.control_inputs()));
    if (a.op() != b.op()) return;
    Texts(name, "shape", Types(a), Types(b));
    // An attr that is left out has its default.
    std::map<std::string, std::pair<const Attr*, const Attr*>> attrs;
    if (a.def() != nullptr) {
      for (const auto& [key, attr] : a.def()->defaults) attrs[key] = {&attr, &attr};
    }
    for (const auto& [key, attr] : a.attrs()) attrs[key].first = &attr;
    for (const auto& [key, attr] : b.attrs()) attrs[key].second = &attr;
    for (const auto& [key, pair] : attrs) Attrs(a, name, key, pair.first, pair.second);
    if (!IsVariable(a)) return;
    const absl::StatusOr<Tensor> first = a_.read_variable(a);
    const absl::StatusOr<Tensor> second = b_.read_variable(b);
    if (first.ok() && second.ok()) return Tensors(name, *first, *second);
    Texts(name, "weights", first.ok() ? "stored" : "unreadable",
          second.ok() ? "stored" : "unreadable");
  }

  void Attrs(const Node& node, const std::string& name, const std::string& key, const Attr* a,
             const Attr* b) {
    if (a == nullptr || b == nullptr) {
      // An attr that the op's definition ignores, and whose default we therefore don't know.
      if (node.def() != nullptr && std::ranges::count(node.def()->attrs, key, &AttrDef::name) == 0)
        return;
      return Texts(name, "attr " + key, a ? ToString(*a) : "none", b ? ToString(*b) : "none");
    }
    if (std::holds_alternative<Tensor>(*a) && std::holds_alternative<Tensor>(*b)) {
      return Tensors(name, std::get<Tensor>(*a), std::get<Tensor>(*b));
    }
    // Functions get new names with each export, so their bodies are compared.
    const std::vector<GraphPtr> first = Bodies({{key, *a}});
    const std::vector<GraphPtr> second = Bodies({{key, *b}});
    if (!first.empty() && first.size() == second.size()) {
      for (size_t i = 0; i < first.size(); ++i) {
        if (compared_.emplace(first[i].get(), second[i].get()).second)
          Graphs(*first[i], *second[i], Cat(name, "/", key, "/"));
      }
    } else if (*a != *b) {
      differences.push_back({name, "attr " + key, ToString(*a) + " vs " + ToString(*b)});
    }
  }

  const Model& a_;
  const Model& b_;
  std::set<std::pair<const Graph*, const Graph*>> compared_;
};

// A model with its calls inlined, so that any value outside its loops and branches can be fetched.
class Probe {
 public:
  static absl::StatusOr<Probe> Create(const OpenModel& model, const ModelFlags& flags) {
    Probe probe;
    probe.flags_ = flags;
    TRACEFUSE_ASSIGN_OR_RETURN(const Module loaded, model.ToModule({}));
    TRACEFUSE_ASSIGN_OR_RETURN(const Module pure,
                               CompileTo(Stage::kNormalized, loaded, {flags.jit}));
    TRACEFUSE_ASSIGN_OR_RETURN(probe.inputs_, model.InputValues(/*make_up=*/true));
    for (const StateValue& state : pure.state) probe.inputs_.push_back(state.initial);
    probe.graph_ = InferTypes(*pure.graph);
    return probe;
  }

  const Graph& graph() const { return *graph_; }

  TensorsOr Fetch(const Values& values) const {
    std::vector<Feed> feeds;
    for (const Value& each : graph_->parameters) feeds.push_back({each, each.type(), each.name()});
    TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr cut, Prune(*graph_, feeds, values));
    TRACEFUSE_ASSIGN_OR_RETURN(auto compiler, MakeCompiler(flags_.jit));
    TRACEFUSE_ASSIGN_OR_RETURN(const auto callable,
                               Callable::Create({.graph = cut}, std::move(compiler), {flags_.jit}));
    return callable->Call(inputs_);
  }

 private:
  ModelFlags flags_;
  GraphPtr graph_;
  std::vector<Tensor> inputs_;
};

// The values that both graphs have under one name, in the first's order. A node's later outputs are
// left out unless they are read, as some are scratch space.
std::pair<Values, Values> CommonValues(const Graph& a, const Graph& b) {
  std::map<std::string, Value> others;
  for (const Node* node : b.nodes()) {
    for (const Value& output : node->outputs()) others.emplace(output.name(), output);
  }
  std::pair<Values, Values> common;
  for (const Node* node : a.nodes()) {
    for (const Value& output : node->inputs().empty() ? Values() : node->outputs()) {
      const auto is_read = [&](const Use& use) { return use.user->input(use.operand) == output; };
      const auto other = others.find(output.name());
      if (other == others.end() || !IsNumeric(output.dtype()) ||
          !IsNumeric(other->second.dtype()) ||
          (output.index() > 0 && std::ranges::none_of(node->uses(), is_read))) {
        continue;
      }
      common.first.push_back(output);
      common.second.push_back(other->second);
    }
  }
  return common;
}

// The outputs are compared first and alone, because fetching more changes what is fused.
absl::Status CompareRuns(const OpenModel& a, const ModelFlags& a_flags, const OpenModel& b,
                         const ModelFlags& b_flags, const DiffFlags& flags,
                         std::vector<Difference>& differences) {
  const std::vector<Endpoint>& outputs = a.binding().outputs;
  if (outputs.size() != b.binding().outputs.size())
    return InvalidArgument("the models' outputs differ; name them with --output");
  TRACEFUSE_ASSIGN_OR_RETURN(const Probe first, Probe::Create(a, a_flags));
  TRACEFUSE_ASSIGN_OR_RETURN(const Probe second, Probe::Create(b, b_flags));
  TRACEFUSE_ASSIGN_OR_RETURN(auto xs, first.Fetch(first.graph().results));
  TRACEFUSE_ASSIGN_OR_RETURN(auto ys, second.Fetch(second.graph().results));
  const size_t before = differences.size();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string detail = Mismatch(xs[i], ys[i], flags.rtol, flags.atol);
    if (!detail.empty()) differences.push_back({outputs[i].name, "output", detail});
  }
  if (differences.size() == before) return absl::OkStatus();

  const auto [in_first, in_second] = CommonValues(first.graph(), second.graph());
  TRACEFUSE_ASSIGN_OR_RETURN(xs, first.Fetch(in_first));
  TRACEFUSE_ASSIGN_OR_RETURN(ys, second.Fetch(in_second));
  for (size_t i = 0; i < xs.size(); ++i) {
    const std::string detail = Mismatch(xs[i], ys[i], flags.rtol, flags.atol);
    if (detail.empty()) continue;
    differences.push_back({in_first[i].name(), "first to disagree", detail});
    break;
  }
  return absl::OkStatus();
}

absl::Status Diff(Command& command, const ModelFlags& given, const DiffFlags& flags) {
  const bool is_alone = flags.other_path.empty() && flags.other_device.empty();
  if (is_alone && !Narrows(given.jit)) {
    return command.UsageError(
        "give a second model, --other-device to compare two devices on one, or --weights or "
        "--precision to compare it with itself in float32");
  }
  const ModelFlags a_flags = is_alone ? InFloat32(given) : given;
  ModelFlags b_flags = given;
  if (!flags.other_path.empty()) b_flags.path = flags.other_path;
  if (!flags.other_device.empty()) b_flags.jit.device = flags.other_device;
  TRACEFUSE_ASSIGN_OR_RETURN(const OpenModel a, OpenForViewing(a_flags));
  TRACEFUSE_ASSIGN_OR_RETURN(const OpenModel b,
                             flags.other_path.empty() ? a : OpenForViewing(b_flags));
  Comparer comparer(a.model(), b.model());
  if (!flags.other_path.empty()) comparer.Graphs(*ShownGraph(a), *ShownGraph(b), "");
  const bool runs = flags.other_path.empty() || !flags.other_device.empty() ||
                    !a_flags.inputs_file.empty() || !a_flags.inputs.empty();
  if (runs)
    TRACEFUSE_RETURN_IF_ERROR(CompareRuns(a, a_flags, b, b_flags, flags, comparer.differences));

  std::vector<OutputError> errors;
  if (is_alone) {
    TRACEFUSE_ASSIGN_OR_RETURN(errors, ErrorsAgainstFloat32(given, a.shared_model()));
  }

  Table table({"node", "difference", "A vs B"});
  Json list = Json::Array();
  for (const auto& [node, what, detail] : comparer.differences) {
    table.Add({node, what, detail});
    list.Push(Json::Object({{"node", node}, {"what", what}, {"detail", detail}}));
  }
  const bool same = comparer.differences.empty();
  if (!same) command.set_exit_status(kExitDifferent);
  if (flags.json) {
    Json::Object({{"same", same}, {"differences", list}, {"errors", ToJson(errors)}}).Print();
  } else if (same) {
    std::cout << "no differences\n";
  } else {
    table.Print();
  }
  if (is_alone && !flags.json) {
    std::cout << '\n';
    PrintErrors(errors);
  }
  return absl::OkStatus();
}

}  // namespace

void AddDiff(CommandLine& cli) {
  Command& command =
      cli.Add("diff", "Compare two models, or two devices; exits with 3 if they differ");
  const ModelFlags& model = AddModelFlags(command);
  auto& flags = command.Keep<DiffFlags>();
  command.Option("OTHER", flags.other_path, "", "The second model")
      .Choice("--other-device", flags.other_device, DeviceNames(),
              "Run the second model, or the only one again, on this device")
      .Option("--rtol", flags.rtol, "X", "Relative tolerance for results. Default: 1e-4")
      .Option("--atol", flags.atol, "X", "Absolute tolerance for results. Default: 1e-5")
      .Flag("--json", flags.json, "Print JSON")
      .Examples({"diff old.pb new.pb", "diff old.pb new.pb --inputs batch.npz",
                 "diff model.pb --other-device reference",
                 "diff model.onnx --weights int4 --inputs batch.npz"})
      .Run([&] { return Diff(command, model, flags); });
}

}  // namespace tracefuse::cli
