// `tracefuse diff`: how two models differ, and where two runs first disagree.
#include <algorithm>
#include <iostream>
#include <map>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tools/cli/json.h"
#include "tools/cli/layers/errors.h"
#include "tools/cli/narrowing.h"
#include "tools/cli/stages.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/terminal.h"

namespace tracefuse::cli {
namespace {

struct DiffFlags {
  std::string other_path;
  std::string other_device;
  Tolerance tolerance{.relative = 1e-4, .absolute = 1e-5};
  bool layers = false;
  bool json = false;
};

struct Difference {
  std::string node;
  std::string what;
  std::string detail;
};

// Empty if the tensors agree.
std::string Mismatch(const Tensor& a, const Tensor& b, Tolerance tolerance = {}) {
  if (a == b) return "";
  if (a.dtype() != b.dtype() || a.dims() != b.dims() || !IsNumeric(a.dtype()))
    return Cat(a, " vs ", b);
  const Gap gap = GapBetween(a, b, tolerance);
  if (gap.outside == 0) return "";
  return Cat(gap.outside, " of ", a.size(), " elements differ, most of all element ", gap.worst,
             ": ", ElementText(a, gap.worst), " vs ", ElementText(b, gap.worst));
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

struct Side {
  OpenModel model;
  ModelFlags flags;

  std::vector<std::string> OutputNames() const {
    std::vector<std::string> names;
    for (const Endpoint& output : model.binding().outputs) names.push_back(output.name);
    return names;
  }
};

struct Findings {
  std::vector<Difference> differences;
  std::vector<LayerError> layers;
};

// The flags name the first model's inputs. Another format may have its own names and layouts.
absl::StatusOr<OpenModel> OpenSecond(ModelFlags flags) {
  const absl::StatusOr<OpenModel> model = OpenForViewing(flags);
  if (model.ok()) return model;
  flags.inputs_file.clear();
  flags.inputs.clear();
  flags.library = {};
  return OpenForViewing(flags);
}

// Whether matching their nodes by name would say anything.
bool AreOfOneKind(const Model& a, const Model& b) {
  if (a.format == b.format) return true;
  if (!a.file_nodes.empty() || !b.file_nodes.empty()) return false;
  std::set<std::string> names;
  for (const Node* node : a.graph->nodes()) names.insert(node->name());
  const auto shared = std::ranges::count_if(
      b.graph->nodes(), [&](const Node* node) { return names.contains(node->name()); });
  return 2 * shared >= std::min(a.graph->nodes().size(), b.graph->nodes().size());
}

std::string Number(double x) { return absl::StrFormat("%.2g", x); }

std::optional<Difference> FirstToDisagree(const LayerErrors& errors, bool outputs_differ) {
  constexpr const char* kWhat = "first to disagree";
  if (!errors.first) {
    if (!outputs_differ || errors.suspect.empty()) return std::nullopt;
    return Difference{errors.suspect, kWhat, "B has no values like these"};
  }
  const LayerError& first = errors.layers[*errors.first];
  const std::string gap = Cat(first.b != first.a ? Cat("from B's '", first.b, "' ") : "",
                              "by up to ", Number(first.largest));
  if (errors.suspect.empty()) return Difference{first.a, kWhat, gap};
  return Difference{errors.suspect, kWhat,
                    Cat("here or up to '", first.a, "', which differs ", gap)};
}

// The outputs are compared first and alone, because fetching more changes what is fused. Without
// `all_layers`, the layers are compared only if that finds a difference.
absl::StatusOr<Findings> CompareRuns(const Side& a, const Side& b, Tolerance tolerance,
                                     bool all_layers) {
  const std::vector<std::string> names = a.OutputNames();
  if (names.size() != b.OutputNames().size())
    return InvalidArgument("the models' outputs differ; name them with --output");
  TRACEFUSE_ASSIGN_OR_RETURN(const Probe first, Probe::Create(a.model, a.flags));
  TRACEFUSE_ASSIGN_OR_RETURN(const Probe second, Probe::Create(b.model, b.flags, &first));
  TRACEFUSE_ASSIGN_OR_RETURN(const auto xs, first.Fetch(first.results()));
  TRACEFUSE_ASSIGN_OR_RETURN(const auto ys, second.Fetch(second.results()));
  const bool is_one_format = a.model.model().format == b.model.model().format;
  const std::vector<size_t> places = Counterparts(names, b.OutputNames());
  Findings found;
  for (size_t i = 0; i < names.size(); ++i) {
    Tensor x = xs[i];
    Tensor y = is_one_format ? ys[places[i]] : InLayout(ys[places[i]], x.dims());
    if (x.dtype() != y.dtype()) {
      x = Dequantized(x, first.results()[i]);
      y = Dequantized(y, second.results()[places[i]]);
    }
    const std::string detail = Mismatch(x, y, tolerance);
    if (!detail.empty()) found.differences.push_back({names[i], "output", detail});
  }
  if (found.differences.empty() && !all_layers) return found;
  TRACEFUSE_ASSIGN_OR_RETURN(LayerErrors errors,
                             CompareLayers(first, second, is_one_format, tolerance));
  if (const auto where = FirstToDisagree(errors, !found.differences.empty()))
    found.differences.push_back(*where);
  if (all_layers) found.layers = std::move(errors.layers);
  return found;
}

absl::StatusOr<Findings> Compare(const Side& a, const Side& b, const DiffFlags& flags) {
  if (flags.layers || flags.other_path.empty())
    return CompareRuns(a, b, flags.tolerance, flags.layers);
  const bool must_run =
      !flags.other_device.empty() || !a.flags.inputs_file.empty() || !a.flags.inputs.empty();
  if (!AreOfOneKind(a.model.model(), b.model.model())) {
    absl::StatusOr<Findings> found = CompareRuns(a, b, flags.tolerance, /*all_layers=*/true);
    if (found.ok() || must_run) return found;
    PrintNote(Cat("comparing the nodes by name, since the models do not run on one input: ",
                  found.status().message()));
  }
  Comparer comparer(a.model.model(), b.model.model());
  comparer.Graphs(*ShownGraph(a.model), *ShownGraph(b.model), "");
  Findings found;
  if (must_run) {
    TRACEFUSE_ASSIGN_OR_RETURN(found, CompareRuns(a, b, flags.tolerance, /*all_layers=*/false));
  }
  found.differences.insert(found.differences.begin(), comparer.differences.begin(),
                           comparer.differences.end());
  return found;
}

void PrintJson(const Findings& found, const std::vector<OutputError>& errors) {
  Json differences = Json::Array();
  for (const auto& [node, what, detail] : found.differences)
    differences.Push(Json::Object({{"node", node}, {"what", what}, {"detail", detail}}));
  Json layers = Json::Array();
  for (const auto& [a, b, relative, largest, differs] : found.layers)
    layers.Push(Json::Object(
        {{"a", a}, {"b", b}, {"relative", relative}, {"largest", largest}, {"differs", differs}}));
  Json::Object({{"same", found.differences.empty()},
                {"differences", differences},
                {"layers", layers},
                {"errors", ToJson(errors)}})
      .Print();
}

void PrintText(const Findings& found, const std::vector<OutputError>& errors) {
  Table layers({">relative error", ">largest", "", "A", "B"});
  for (const auto& [a, b, relative, largest, differs] : found.layers)
    layers.Add({Number(relative), Number(largest), differs ? "differs" : "", a, b == a ? "" : b});
  if (!found.layers.empty()) {
    layers.Print();
    std::cout << '\n';
  }
  Table table({"node", "difference", "A vs B"});
  for (const auto& [node, what, detail] : found.differences) table.Add({node, what, detail});
  if (found.differences.empty()) {
    std::cout << "no differences\n";
  } else {
    table.Print();
  }
  if (errors.empty()) return;
  std::cout << '\n';
  PrintErrors(errors);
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
  TRACEFUSE_ASSIGN_OR_RETURN(const OpenModel b, flags.other_path.empty() ? a : OpenSecond(b_flags));
  TRACEFUSE_ASSIGN_OR_RETURN(const Findings found, Compare({a, a_flags}, {b, b_flags}, flags));
  std::vector<OutputError> errors;
  if (is_alone) {
    TRACEFUSE_ASSIGN_OR_RETURN(errors, ErrorsAgainstFloat32(given, a.shared_model()));
  }
  if (!found.differences.empty()) command.set_exit_status(kExitDifferent);
  (flags.json ? PrintJson : PrintText)(found, errors);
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
              "Run the second model, or the only one again, on this device", IsGpu)
      .Option("--rtol", flags.tolerance.relative, "X",
              "Relative tolerance for results. Default: 1e-4")
      .Option("--atol", flags.tolerance.absolute, "X",
              "Absolute tolerance for results. Default: 1e-5")
      .Flag("--layers", flags.layers, "Give each layer's error, instead of comparing the nodes")
      .Flag("--json", flags.json, "Print JSON")
      .Examples({"diff old.pb new.pb", "diff old.pb new.pb --inputs batch.npz",
                 "diff saved_model model.onnx",
                 "diff float.tflite int8.tflite --layers --inputs batch.npz",
                 "diff model.pb --other-device reference",
                 "diff model.onnx --weights int4 --inputs batch.npz"})
      .Run([&] { return Diff(command, model, flags); });
}

}  // namespace tracefuse::cli
