// `tracefuse compile`: a model as a library that needs only libc, libm and pthreads.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "codegen/library.h"
#include "graph/ir/builder.h"
#include "tools/cli/json.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/terminal.h"

namespace tracefuse::cli {
namespace {

struct CompileFlags {
  std::string name = "model";
  std::string folder;
  std::string target;
  std::vector<std::string> state;  // IN=OUT
  bool dynamic_batch = false;
  bool external_weights = false;
  bool self_test = false;
  bool json = false;
};

// An output that is fed back into an input.
struct Feedback {
  std::string input;
  std::string output;
};

size_t IndexOf(const std::vector<std::string>& names, absl::string_view name) {
  return std::ranges::find_if(names,
                              [&](absl::string_view known) {
                                return absl::StripSuffix(known, ":0") ==
                                       absl::StripSuffix(name, ":0");
                              }) -
         names.begin();
}

// Turns inputs into state that starts as zeros. Only the first `kept_outputs` stay outputs.
absl::Status FeedBack(const std::vector<Feedback>& loops, size_t kept_outputs,
                      LibraryModel& model) {
  const Graph& graph = *model.primitives;
  const std::vector<std::string> inputs = std::exchange(model.input_names, {});
  const std::vector<std::string> outputs = model.output_names;
  std::vector<size_t> state_inputs;
  std::vector<size_t> next_state;
  for (size_t i = 0; i < model.state.size(); ++i) {
    state_inputs.push_back(inputs.size() + i);
    next_state.push_back(outputs.size() + i);
  }
  for (const auto& [input, output] : loops) {
    const size_t from = IndexOf(inputs, input);
    if (from == inputs.size() || std::ranges::count(state_inputs, from) > 0) {
      return InvalidArgument("--state names '", input,
                             "', which is no input or is named twice; the inputs are ",
                             absl::StrJoin(inputs, ", "));
    }
    const Value before = graph.parameters[state_inputs.emplace_back(from)];
    const Value after = graph.results[next_state.emplace_back(IndexOf(outputs, output))];
    if (before.dtype() != after.dtype() || before.dims() != after.dims()) {
      return InvalidArgument("output '", output, "' is ", after.type(),
                             ", so it cannot be fed back into '", input, "', which is ",
                             before.type());
    }
    TRACEFUSE_ASSIGN_OR_RETURN(Tensor zeros, Tensor::Allocate(before.dtype(), before.dims()));
    model.state.push_back({inputs[from], std::move(zeros)});
  }

  Builder builder;
  Values arguments(graph.parameters.size());
  const auto declare = [&](size_t i) {
    arguments[i] = builder.Parameter(graph.parameters[i].type());
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (std::ranges::count(state_inputs, i) > 0) continue;
    declare(i);
    model.input_names.push_back(inputs[i]);
  }
  std::ranges::for_each(state_inputs, declare);
  const Values all = builder.Inline(graph, arguments);
  Values results(all.begin(), all.begin() + static_cast<ptrdiff_t>(kept_outputs));
  for (size_t i : next_state) results.push_back(all[i]);
  model.output_names.resize(kept_outputs);
  TRACEFUSE_ASSIGN_OR_RETURN(model.primitives, builder.Finish(results));
  return absl::OkStatus();
}

// The inputs whose first dim the model leaves open, with that dim set to `batch`.
absl::StatusOr<ShapeOverrides> ShapesForBatch(const OpenModel& model, int64_t batch) {
  ShapeOverrides shapes;
  const std::vector<Type> types = model.KnownInputTypes();
  for (size_t i = 0; i < types.size(); ++i) {
    const Endpoint& input = model.binding().inputs[i];
    Dims dims = types[i].shape.dims();
    if (dims.empty() || input.type.shape.dim(0) != kUnknownDim) continue;
    dims[0] = batch;
    shapes[input.name] = dims;
  }
  if (!shapes.empty()) return shapes;
  return InvalidArgument("--dynamic-batch needs an input that is no scalar");
}

// Values for the library's inputs, in a batch of one if that is dynamic.
absl::StatusOr<std::vector<Tensor>> SelfTestInputs(const OpenModel& opened,
                                                   const LibraryModel& model) {
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Tensor> values,
                             opened.InputValues(/*make_up=*/true));
  std::vector<Tensor> kept;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string& name = opened.binding().inputs[i].name;
    if (std::ranges::count(model.input_names, name) == 0) continue;
    const Dims& dims = model.primitives->parameters[kept.size()].dims();
    if (values[i].size() < ElementCount(dims))
      return InvalidArgument("the self-test needs a row of '", name, "'");
    kept.push_back(values[i].Reshaped(dims));
  }
  return kept;
}

void ShowProgress(const std::string& activity, double done) {
  std::cerr << "\r\033[K" << activity << (done > 0 ? Cat(" ", std::lround(100 * done), "%") : "")
            << std::flush;
}

void PrintSummary(const CompileFlags& flags, const LibrarySummary& summary) {
  const auto path = [&](const std::string& file) { return flags.folder + "/" + file; };
  if (flags.json) {
    Json files = Json::Array();
    for (const auto& [file, bytes] : summary.files)
      files.Push(Json::Object({{"path", path(file)}, {"bytes", bytes}}));
    Json::Object({{"files", files},
                  {"cpu", summary.levels},
                  {"weight_bytes", summary.weight_bytes},
                  {"arena_bytes", summary.arena_bytes}})
        .Print();
    return;
  }
  const auto size = [](int64_t bytes) { return Scaled(static_cast<double>(bytes), "B"); };
  Table table({"", ">"});
  for (const auto& [file, bytes] : summary.files) table.Add({path(file), size(bytes)});
  table.Print();
  const std::string& name = flags.name;
  std::cout << "\nFor " << absl::StrJoin(summary.levels, ", ") << ": weights "
            << size(summary.weight_bytes) << ", arena " << size(summary.arena_bytes) << ". Include "
            << name << ".h, and link with\n\n"
            << "  cc main.c -I" << Printable(ShellQuoted(flags.folder)) << ' '
            << Printable(ShellQuoted(path("lib" + name + ".a")))
            << " -lm -pthread\n\nor, in CMake, with " << name
            << "_DIR set to that folder,\n\n  find_package(" << name
            << " REQUIRED)\n  target_link_libraries(app PRIVATE " << name << "::" << name << ")\n";
}

absl::Status Compile(Command& command, ModelFlags model_flags, const CompileFlags& flags) {
  if (model_flags.device != "cpu" && model_flags.device != "cuda") {
    return command.UsageError("compile writes libraries for --device cpu or cuda");
  }
  TRACEFUSE_ASSIGN_OR_RETURN(OpenModel opened, OpenModel::Open(model_flags));
  std::vector<std::string> inputs;
  for (const Endpoint& input : opened.binding().inputs) inputs.push_back(input.name);
  std::vector<Feedback> loops;
  for (const std::string& text : flags.state) {
    const std::optional<Assignment> loop = SplitAssignment(
        text, [&](const Assignment& each) { return IndexOf(inputs, each.name) < inputs.size(); });
    if (!loop) return command.UsageError(Cat("--state takes IN=OUT, not '", text, "'"));
    loops.push_back({loop->name, loop->value});
  }

  const size_t chosen_outputs = opened.binding().outputs.size();
  if (!loops.empty()) {
    model_flags.outputs.clear();
    for (const Endpoint& output : opened.binding().outputs)
      model_flags.outputs.push_back(output.name);
    for (const Feedback& loop : loops) {
      std::vector<std::string>& outputs = model_flags.outputs;
      if (IndexOf(outputs, loop.output) == outputs.size()) outputs.push_back(loop.output);
    }
    TRACEFUSE_ASSIGN_OR_RETURN(opened, OpenModel::Open(model_flags, opened.shared_model()));
  }

  if (flags.dynamic_batch) opened.OpenBatch();
  const auto whole_for = [&](int64_t batch) -> absl::StatusOr<WholeModel> {
    if (!flags.dynamic_batch) return opened.Whole();
    TRACEFUSE_ASSIGN_OR_RETURN(const ShapeOverrides shapes, ShapesForBatch(opened, batch));
    return opened.Whole(shapes);
  };
  TRACEFUSE_ASSIGN_OR_RETURN(const WholeModel whole, whole_for(1));
  LibraryModel model{whole.primitives, whole.input_names, whole.output_names};
  for (const StateValue& state : whole.state)
    model.state.push_back({state.name, state.initial, state.is_system_seed});
  if (!loops.empty()) TRACEFUSE_RETURN_IF_ERROR(FeedBack(loops, chosen_outputs, model));
  if (flags.dynamic_batch) {
    model.for_batch = [&](int64_t batch) -> absl::StatusOr<GraphPtr> {
      const absl::StatusOr<WholeModel> larger = whole_for(batch);
      if (!larger.ok()) return WithContext(larger.status(), "with a batch of ", batch);
      return larger->primitives;
    };
  }

  LibraryOptions options{.name = flags.name,
                         .folder = flags.folder,
                         .triple = flags.target,
                         .levels = absl::StrSplit(model_flags.cpu, ',', absl::SkipEmpty()),
                         .winograd = !model_flags.no_winograd,
                         .fma = model_flags.fma,
                         .gpu = model_flags.device == "cuda",
                         .tf32 = model_flags.tf32,
                         .external_weights = flags.external_weights};
  if (flags.self_test) {
    TRACEFUSE_ASSIGN_OR_RETURN(options.self_test_inputs, SelfTestInputs(opened, model));
  }
  if (isatty(STDERR_FILENO) != 0) options.progress = ShowProgress;
  const absl::StatusOr<LibrarySummary> summary = WriteLibrary(model, options);
  if (options.progress) ShowProgress("", 0);
  if (summary.ok()) PrintSummary(flags, *summary);
  return summary.status();
}

}  // namespace

void AddCompile(CommandLine& cli) {
  Command& command = cli.Add("compile", "Write a model as a C library");
  const ModelFlags& model = AddModelFlags(command);
  auto& flags = command.Keep<CompileFlags>();
  command
      .Option("--name", flags.name, "NAME",
              "Begins the names of files and functions (default: model)")
      .Option("-o", flags.folder, "DIR", "The folder to write into")
      .Required()
      .Option("--target", flags.target, "TRIPLE",
              "x86_64-linux-gnu or aarch64-linux-gnu (default: this machine's)")
      .Flag("--dynamic-batch", flags.dynamic_batch, "Take any batch size, through NAME_run_batch")
      .Option("--state", flags.state, "IN=OUT",
              "Feed an output back into an input at the next call")
      .Flag("--external-weights", flags.external_weights,
            "Put the weights in NAME.weights, which the library maps")
      .Flag("--self-test", flags.self_test,
            "Also write a C program that checks and times the library")
      .Flag("--json", flags.json, "Print the summary as JSON")
      .Examples(
          {"compile saved_model --name net -o out",
           "compile model.pb --name net -o out --dynamic-batch --cpu x86-64-v2,x86-64-v3,x86-64-v4",
           "compile cell.pb --name net -o out --state h=next_h --target aarch64-linux-gnu"})
      .Run([&] { return Compile(command, model, flags); });
}

}  // namespace tracefuse::cli
