// `tracefuse optimize`: a frozen, pruned and folded GraphDef that TensorFlow loads.
#include <algorithm>
#include <map>

#include "absl/strings/numbers.h"
#include "graph/base/size.h"
#include "graph/io/tensorflow/export.h"
#include "graph/ir/walk.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/terminal.h"

namespace tracefuse::cli {
namespace {

struct OptimizeFlags {
  std::string path;
  bool freeze_state = false;
};

std::pair<std::string, int> SplitPort(const std::string& name) {
  const size_t colon = name.rfind(':');
  int port = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(name.substr(colon + 1), &port))
    return {name, 0};
  return {name.substr(0, colon), port};
}

Value NamedInput(Rewriter& rewriter, const std::string& name, const Type& type) {
  auto [node, port] = SplitPort(name);
  if (port > 0) {
    node += Cat("_", port);
    PrintNote(Cat("the input '", name, "' becomes the placeholder '", node, "'"));
  }
  return rewriter.Parameter(type, node);
}

// A GraphDef has only names, so each input and output becomes a node with the name that the user
// gave.
GraphOr WithUsersNames(const Module& pure, const Binding& binding) {
  Rewriter rewriter;
  Values arguments;
  for (const Endpoint& input : binding.inputs) {
    arguments.push_back(
        NamedInput(rewriter, input.name, pure.graph->parameters[arguments.size()].type()));
  }
  for (const StateValue& state : pure.state) {
    PrintNote(Cat("the variable '", state.name,
                  "' is frozen at its first value, and writes to it are dropped"));
    arguments.push_back(Constant(state.initial));
  }
  std::vector<Node*> effects;
  const Values results =
      rewriter.Walk(*pure.graph, arguments, [&](const Node& node, const Values& inputs) {
        Values outputs = rewriter.Copy(node, inputs);
        if (HasEffect(node)) effects.push_back(rewriter.graph().nodes().back());
        return outputs;
      });

  std::map<std::string, Values> ports;
  for (size_t i = 0; i < binding.outputs.size(); ++i) {
    const auto [node, port] = SplitPort(binding.outputs[i].name);
    // A port that nobody asked for repeats another.
    if (port >= ports[node].size()) ports[node].resize(port + 1, results[i]);
    ports[node][port] = results[i];
  }
  Values named;
  for (const auto& [name, values] : ports) {
    if (values[0].node()->op() == "Placeholder" && values[0].name() == name) continue;
    named.push_back(rewriter.Emit({.name = name,
                                   .op = values.size() == 1 ? "Identity" : "IdentityN",
                                   .inputs = values,
                                   .control_inputs = effects})[0]);
  }
  return rewriter.Finish(named);
}

// A frozen graph gives what the first call would, which is wrong for every later one if an output
// reads a variable that the model changes.
absl::Status CheckOutputsReadNoState(const Module& pure) {
  const Graph& graph = *pure.graph;
  std::vector<const Node*> roots(graph.effects.begin(), graph.effects.end());
  for (size_t i = 0; i + pure.state.size() < graph.results.size(); ++i)
    roots.push_back(graph.results[i].node());
  const std::vector<const Node*> needed = Ancestry(roots);
  for (size_t back = pure.state.size(); back > 0; --back) {
    if (std::ranges::count(needed, graph.parameters.end()[-back].node()) == 0) continue;
    return InvalidArgument("the outputs depend on the variable '", pure.state.end()[-back].name,
                           "', which each call changes, and a frozen graph keeps no state; with "
                           "--freeze-state, every call gives what the first would");
  }
  return absl::OkStatus();
}

// TensorFlow allows fewer names than a signature does, and no two nodes may have the same.
void NoteChangedNames(const Graph& graph) {
  const std::vector<std::string> names = ExportedNames(graph);
  for (const auto& [role, ports] :
       {std::pair("input", &graph.parameters), {"output", &graph.results}}) {
    for (const Value& port : *ports) {
      const Node& node = *port.node();
      if (names[node.id()] != node.name())
        PrintNote(
            Cat("the ", role, " '", node.name(), "' becomes the node '", names[node.id()], "'"));
    }
  }
}

absl::Status WriteOptimized(const ModelFlags& flags, const OptimizeFlags& own) {
  TRACEFUSE_ASSIGN_OR_RETURN(const OpenModel model, OpenModel::Open(flags));
  PipelineOptions options{flags.jit};
  options.keep_random_ops = true;
  // On a CPU, TensorFlow's depthwise convolution does not dilate, and its lists update in place
  // where a scatter copies.
  options.jit.disabled_passes.insert(options.jit.disabled_passes.end(),
                                     {"dilate-convolutions", "densify-lists"});
  std::vector<Type> types = model.KnownInputTypes();
  for (Type& type : types) {
    Dims dims = type.shape.dims();
    std::ranges::replace_if(dims, [](int64_t dim) { return Varies(dim); }, kUnknownDim);
    if (type.shape.has_rank()) type.shape = dims;
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const Module loaded, model.ToModule(types));
  TRACEFUSE_ASSIGN_OR_RETURN(const Module pure, CompileTo(Stage::kOptimized, loaded, options));
  if (!own.freeze_state) TRACEFUSE_RETURN_IF_ERROR(CheckOutputsReadNoState(pure));
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr named, WithUsersNames(pure, model.binding()));
  NoteChangedNames(*named);
  return SaveGraph(*named, own.path);
}

}  // namespace

void AddOptimize(CommandLine& cli) {
  Command& command = cli.Add("optimize", "Write a frozen, pruned and folded GraphDef");
  const ModelFlags& model = AddModelFlags(command);
  auto& flags = command.Keep<OptimizeFlags>();
  command.Option("-o", flags.path, "FILE", "Text if it ends in .pbtxt, and otherwise binary")
      .Required()
      .Flag("--freeze-state", flags.freeze_state,
            "Fix the variables that calls change at their first values")
      .Examples({"optimize saved_model -o frozen.pb",
                 "optimize model.ckpt.meta --output logits -o frozen.pb"})
      .Run([&] { return WriteOptimized(model, flags); });
}

}  // namespace tracefuse::cli
