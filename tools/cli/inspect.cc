// `tracefuse inspect`: what goes in, what comes out, and what is inside.
#include <algorithm>
#include <iostream>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "graph/base/size.h"
#include "passes/normalize/prune.h"
#include "runtime/flops.h"
#include "tools/cli/json.h"
#include "tools/cli/stages.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/suggestions.h"
#include "tools/cli/terminal.h"

namespace tracefuse::cli {
namespace {

struct InspectFlags {
  std::string node;
  bool json = false;
};

using Described = std::vector<std::pair<std::string, Type>>;
using OpCounts = std::map<std::string, int64_t>;

struct Amount {
  int64_t count = 0;
  int64_t bytes = 0;
};

struct Report {
  Described inputs;
  Described outputs;
  int64_t nodes = 0;
  OpCounts ops;
  OpCounts function_ops;
  // Of what the outputs need:
  Amount parameters;
  std::map<DType, Amount> weights;
  std::vector<UnsupportedOp> unsupported;
  std::optional<double> flops;
  absl::Status ahead_of_time;
  // Of the library that this command writes, with any dims at their largest:
  std::string compile_command;
  std::optional<int64_t> arena_bytes;
};

void CountParameters(const Graph& graph, Report& report) {
  ForEachNestedNode(graph, [&](const Node& node) {
    const Type type = IsWeight(node) ? WeightType(node) : Type();
    if (!type.shape.is_static()) return;
    const int64_t count = std::min(ElementCount(type.shape.dims()), kMaxTensorBytes);
    for (Amount* amount : {&report.parameters, &report.weights[type.dtype]}) {
      amount->count += count;
      amount->bytes += count * SizeOf(type.dtype);
    }
  });
}

// They are the file's own, and not those that an importer has made of them.
void CountOps(const Model& model, Report& report) {
  report.function_ops = model.nested_ops;
  for (const FileNode& node : model.file_nodes) ++report.ops[node.op];
  if (model.file_nodes.empty()) {
    ForEachNestedNode(*model.graph, [&](const Node& node) {
      ++(&node.graph() == model.graph.get() ? report.ops : report.function_ops)[node.op()];
    });
  }
  for (const auto& [op, count] : report.ops) report.nodes += count;
}

absl::Status TryCompiling(const OpenModel& model, const ModelFlags& flags, Report& report) {
  PipelineOptions options{flags.jit};
  options.jit.disabled_passes.insert(options.jit.disabled_passes.end(),
                                     {"fold-batch-norm", "merge-common"});
  options.observer = [&](const PassInfo& pass, const GraphPtr& graph, double) {
    if (pass.name == absl::string_view("trim-control-flow"))
      report.unsupported = UnsupportedOps(*graph);
  };
  if (const absl::Status sized = model.InputTypes().status(); !sized.ok()) {
    TRACEFUSE_ASSIGN_OR_RETURN(const Module loaded, model.ToModule(model.KnownInputTypes()));
    TRACEFUSE_RETURN_IF_ERROR(CompileTo(Stage::kOptimized, loaded, options).status());
    return sized;
  }
  options.jit.disabled_passes.insert(options.jit.disabled_passes.end(),
                                     {"simplify-primitives", "hoist-products", "merge-primitives",
                                      "narrow-to-slices", "merge-products"});
  TRACEFUSE_ASSIGN_OR_RETURN(const WholeGraph whole, model.Whole(options));
  if (!whole.dims.empty() || !whole.output_sizes.empty()) {
    for (size_t i = 0; i < report.outputs.size() && !flags.library.dims.empty(); ++i)
      report.outputs[i].second.shape = whole.graph->results[i].shape();
    return absl::OkStatus();
  }
  double flops = 0;
  ForEachNestedNode(*whole.graph, [&](const Node& node) { flops += Flops(node); });
  report.flops = flops;
  return absl::OkStatus();
}

std::string CommandStart(const char* subcommand, const OpenModel& model, const ModelFlags& flags) {
  const Signature* signature = model.binding().signature;
  std::string command = Cat("tracefuse ", subcommand, " ", ShellQuoted(flags.path));
  if (signature != nullptr && model.model().signatures.size() > 1)
    command += " --signature " + ShellQuoted(signature->key);
  return command;
}

void SuggestCompiling(const OpenModel& model, const ModelFlags& given, Report& report) {
  // Planning a larger graph would take most of the time.
  constexpr size_t kMostPlannedNodes = 50000;
  const std::optional<Suggestion> found =
      SuggestFlags(model, given, {{.has_state = true}, {}, {.varies = false}});
  if (!found) return;
  const auto& [flags, whole] = *found;
  report.compile_command =
      Cat(CommandStart("compile", model, flags), " --name net -o out",
          flags.inputs_file.empty() ? "" : FlagsFor("--inputs", {flags.inputs_file}),
          FlagsFor("--input", flags.inputs), FlagsFor("--output", flags.outputs),
          SizeFlags(flags.library));
  if (whole.graph->nodes().size() > kMostPlannedNodes) return;
  const absl::StatusOr<PlanSummary> plan = SummarizePlan(*whole.graph, flags.jit);
  if (!plan.ok()) return;
  report.arena_bytes = plan->arena_bytes;
  double flops = 0;
  for (const KernelInfo& kernel : plan->kernels) flops += static_cast<double>(kernel.flops);
  report.flops = report.flops.value_or(flops);
}

Report MakeReport(const OpenModel& model, const ModelFlags& flags) {
  Report report;
  const Binding& binding = model.binding();
  const std::vector<Type> input_types = model.KnownInputTypes();
  for (size_t i = 0; i < input_types.size(); ++i)
    report.inputs.emplace_back(binding.inputs[i].name, input_types[i]);
  for (const Type& type : OutputTypes(model))
    report.outputs.emplace_back(binding.outputs[report.outputs.size()].name, type);
  CountOps(model.model(), report);
  const GraphPtr needed = Cut(model.model(), binding).value_or(model.model().graph);
  CountParameters(*needed, report);
  report.unsupported = UnsupportedOps(*needed);
  report.ahead_of_time = TryCompiling(model, flags, report);
  if (report.unsupported.empty()) SuggestCompiling(model, flags, report);
  return report;
}

std::string RunCommand(const OpenModel& model, const ModelFlags& flags) {
  const Binding& binding = model.binding();
  std::string command = CommandStart("run", model, flags);
  std::set<std::string> files;
  for (const Endpoint& input : binding.inputs) {
    std::string stem = input.name;
    std::ranges::replace_if(stem, [](char c) { return c == '/' || c == ':' || c == '='; }, '_');
    std::string file = stem + ".npy";
    for (int n = 2; !files.insert(file).second; ++n) file = Cat(stem, "_", n, ".npy");
    command += " --input " + ShellQuoted(input.name + "=" + file);
  }
  for (const Endpoint& output : binding.outputs) command += " --output " + ShellQuoted(output.name);
  return command;
}

// The file's names for the dims of an input or output, if it gives any.
std::vector<std::string> DimNames(const std::vector<Endpoint>& endpoints, size_t i) {
  const bool has_any =
      i < endpoints.size() && !std::ranges::all_of(endpoints[i].dim_names, &std::string::empty);
  return has_any ? endpoints[i].dim_names : std::vector<std::string>();
}

Json ToJson(const Described& values, const std::vector<Endpoint>& endpoints = {}) {
  Json list = Json::Array();
  for (size_t i = 0; i < values.size(); ++i) {
    Json value = Json::Described(values[i].first, values[i].second);
    if (const auto names = DimNames(endpoints, i); !names.empty()) value.Set("dim_names", names);
    list.Push(value);
  }
  return list;
}

Json ToJson(const OpCounts& counts) {
  Json object = Json::Object();
  for (const auto& [op, count] : counts) object.Set(op, count);
  return object;
}

std::vector<std::string> SignatureKeys(const Model& model) {
  std::vector<std::string> keys;
  for (const Signature& signature : model.signatures) keys.push_back(signature.key);
  return keys;
}

void PrintJson(const OpenModel& model, const ModelFlags& flags, const Report& report) {
  std::vector<std::string> unsupported;
  for (const UnsupportedOp& each : report.unsupported) unsupported.push_back(each.op);
  const Signature* signature = model.binding().signature;
  Json weights = Json::Array();
  for (const auto& [dtype, amount] : report.weights)
    weights.Push(
        Json::Object({{"dtype", Cat(dtype)}, {"count", amount.count}, {"bytes", amount.bytes}}));
  Json::Object(
      {{"format", model.model().format},
       {"producer", model.model().version},
       {"signatures", SignatureKeys(model.model())},
       {"signature", signature != nullptr ? Json(signature->key) : Json()},
       {"inputs", ToJson(report.inputs, model.binding().inputs)},
       {"outputs", ToJson(report.outputs, model.binding().outputs)},
       {"nodes", report.nodes},
       {"ops", ToJson(report.ops)},
       {"function_ops", ToJson(report.function_ops)},
       {"parameters", report.parameters.count},
       {"parameter_bytes", report.parameters.bytes},
       {"weights", weights},
       {"arena_bytes", report.arena_bytes ? Json(*report.arena_bytes) : Json()},
       {"flops", report.flops ? Json(*report.flops) : Json()},
       {"unsupported_ops", unsupported},
       {"ahead_of_time", report.ahead_of_time.ok()},
       {"obstacle",
        report.ahead_of_time.ok() ? Json() : Json(std::string(report.ahead_of_time.message()))},
       {"command", RunCommand(model, flags)},
       {"compile_command", report.compile_command.empty() ? Json() : Json(report.compile_command)}})
      .Print();
}

void PrintSection(const char* heading,
                  const std::vector<std::pair<std::string, std::string>>& rows) {
  if (rows.empty()) return;
  std::cout << '\n' << Heading(heading) << '\n';
  Table table({"", ""});
  for (const auto& [name, detail] : rows) table.Add({name, detail});
  table.Print("  ");
}

void PrintSection(const char* heading, const Described& values,
                  const std::vector<Endpoint>& endpoints = {}) {
  std::vector<std::pair<std::string, std::string>> rows;
  for (const auto& [name, type] : values)
    rows.emplace_back(name, WithDimNames(type, DimNames(endpoints, rows.size())));
  PrintSection(heading, rows);
}

void PrintOps(const Report& report) {
  OpCounts all = report.ops;
  for (const auto& [op, count] : report.function_ops) all[op] += count;
  std::vector<std::pair<std::string, int64_t>> sorted(all.begin(), all.end());
  std::ranges::sort(sorted, {},
                    [](const auto& entry) { return std::pair(-entry.second, entry.first); });
  std::cout << '\n' << Heading("Ops") << '\n';
  Table table({">", "", ">", "", ">", ""});
  const size_t rows = (sorted.size() + 2) / 3;
  for (size_t row = 0; row < rows; ++row) {
    std::vector<std::string> cells;
    for (size_t i = row; i < sorted.size(); i += rows)
      cells.insert(cells.end(), {Cat(sorted[i].second), sorted[i].first});
    table.Add(cells);
  }
  table.Print("  ");
}

void PrintText(const OpenModel& open, const ModelFlags& flags, const Report& report) {
  const Model& model = open.model();
  int64_t in_functions = 0;
  for (const auto& [op, count] : report.function_ops) in_functions += count;
  Table table({"", ""});
  table.Add({"format", model.format + model.details});
  if (!model.signatures.empty())
    table.Add({"signatures", absl::StrJoin(SignatureKeys(model), ", ")});
  table.Add({"nodes", Cat(report.nodes,
                          in_functions > 0 ? Cat(", and ", in_functions, " in functions") : "")});
  const auto size = [](int64_t bytes) { return Scaled(static_cast<double>(bytes), "B"); };
  const auto add = [&](const std::string& what, Amount amount) {
    table.Add({what, Cat(amount.count, " (", size(amount.bytes), ")")});
  };
  add("parameters", report.parameters);
  for (const auto& [dtype, amount] : report.weights) add(Cat("  ", dtype), amount);
  if (report.flops) table.Add({"FLOPs", Scaled(*report.flops)});
  if (report.arena_bytes) table.Add({"temporaries", size(*report.arena_bytes)});
  table.Print();

  PrintSection("Inputs", report.inputs, open.binding().inputs);
  PrintSection("Outputs", report.outputs, open.binding().outputs);
  PrintOps(report);
  std::vector<std::pair<std::string, std::string>> unsupported;
  for (const auto& [op, node] : report.unsupported)
    unsupported.emplace_back(op, "as in '" + node + "'");
  PrintSection("Unsupported ops that the outputs need", unsupported);
  std::string verdict = report.ahead_of_time.ok() ? "yes" : "no, because of the unsupported ops";
  if (!report.ahead_of_time.ok() && unsupported.empty())
    verdict = Cat("no: ", report.ahead_of_time.message());
  if (!report.compile_command.empty()) {
    verdict =
        Cat(report.ahead_of_time.ok()
                ? "yes"
                : "yes, given sizes. These are guesses, and the figures above are for the largest",
            ":\n", report.compile_command);
  }
  std::cout << '\n' << Heading("Compiles ahead of time") << '\n';
  std::istringstream lines(verdict);
  for (std::string line; std::getline(lines, line);) std::cout << "  " << Printable(line) << '\n';
  std::cout << '\n' << Heading("Run it") << "\n  " << RunCommand(open, flags) << '\n';
}

void PrintNode(const Node& node, bool as_json) {
  Described inputs;
  Described outputs;
  std::vector<std::pair<std::string, std::string>> attrs;
  std::vector<std::pair<std::string, std::string>> readers;
  for (const Value& input : node.inputs()) inputs.emplace_back(input.name(), input.type());
  for (const Value& output : node.outputs()) outputs.emplace_back(output.name(), output.type());
  for (const auto& [name, attr] : node.attrs()) attrs.emplace_back(name, ToString(attr));
  for (const Use& use : node.uses()) readers.emplace_back(use.user->name(), use.user->op());
  std::vector<std::string> controls;
  for (const Node* input : node.control_inputs()) controls.push_back(input->name());
  if (!as_json) {
    std::cout << Heading(Printable(node.name())) << "  " << Printable(node.op()) << '\n';
    PrintSection("Attrs", attrs);
    PrintSection("Inputs", inputs);
    if (!controls.empty())
      PrintSection("Runs after", {{absl::StrJoin(controls, ", "), std::string()}});
    PrintSection("Outputs", outputs);
    PrintSection("Read by", readers);
    return;
  }
  Json attr_object = Json::Object();
  Json consumers = Json::Array();
  for (const auto& [name, value] : attrs) attr_object.Set(name, value);
  for (const auto& [name, op] : readers) consumers.Push(name);
  Json::Object({{"name", node.name()},
                {"op", node.op()},
                {"attrs", attr_object},
                {"inputs", ToJson(inputs)},
                {"control_inputs", controls},
                {"outputs", ToJson(outputs)},
                {"consumers", consumers}})
      .Print();
}

absl::Status Inspect(const ModelFlags& model_flags, const InspectFlags& flags) {
  TRACEFUSE_ASSIGN_OR_RETURN(const OpenModel model, OpenForViewing(model_flags));
  if (flags.node.empty()) {
    (flags.json ? PrintJson : PrintText)(model, model_flags, MakeReport(model, model_flags));
    return absl::OkStatus();
  }
  const GraphPtr graph = ShownGraph(model);
  TRACEFUSE_ASSIGN_OR_RETURN(const Node* node, FindNode(*graph, flags.node));
  PrintNode(*node, flags.json);
  return absl::OkStatus();
}

}  // namespace

void AddInspect(CommandLine& cli) {
  Command& command = cli.Add("inspect", "Show a model's inputs, outputs, ops and size");
  const ModelFlags& model = AddModelFlags(command);
  auto& flags = command.Keep<InspectFlags>();
  command
      .Option("--node", flags.node, "NAME",
              "Show one node's attrs, shapes, producers and consumers")
      .Flag("--json", flags.json, "Print JSON")
      .Examples({"inspect saved_model", "inspect model.pb --node dense/MatMul"})
      .Run([&] { return Inspect(model, flags); });
}

}  // namespace tracefuse::cli
