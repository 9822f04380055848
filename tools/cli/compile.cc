// `tracefuse compile`: a model as a library for any platform.
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tools/cli/json.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/narrowing.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/terminal.h"
#include "tracing/driver/option_text.h"
#include "tracing/driver/set_up.h"

namespace tracefuse::cli {
namespace {

struct CompileFlags {
  bool dynamic_batch = false;
  bool self_test = false;
  bool json = false;
};

// Opens the model with the outputs that are only fed back after the chosen ones.
absl::StatusOr<OpenModel> OpenWithState(const ModelFlags& flags,
                                        const std::shared_ptr<const Model>& model,
                                        std::vector<Feedback>& loops) {
  TRACEFUSE_ASSIGN_OR_RETURN(OpenModel opened, OpenModel::Open(flags, model));
  if (flags.library.state.empty()) return opened;
  TRACEFUSE_ASSIGN_OR_RETURN(const Module chosen, opened.ToModule({}));
  ModelFlags more = flags;
  more.outputs = chosen.output_names;
  const auto is_input = [&](const Assignment& each) {
    return IndexOfName(chosen.input_names, each.name) < chosen.input_names.size();
  };
  for (const std::string& text : flags.library.state) {
    const std::string output = SplitAssignment(text, is_input).value_or(Assignment()).value;
    if (IndexOfName(more.outputs, output) == more.outputs.size()) more.outputs.push_back(output);
  }
  TRACEFUSE_ASSIGN_OR_RETURN(opened, OpenModel::Open(more, model));
  TRACEFUSE_ASSIGN_OR_RETURN(const Module all, opened.ToModule({}));
  TRACEFUSE_ASSIGN_OR_RETURN(loops, FindFeedback(all, flags.library));
  for (Feedback& loop : loops) {
    if (!flags.outputs.empty()) loop.keep = Feedback::Keep::kAlways;
    if (loop.output >= chosen.output_names.size()) loop.keep = Feedback::Keep::kNever;
  }
  return opened;
}

// The flags for one of several signatures, without those that name only another one's inputs.
ModelFlags ForSignature(const Model& model, ModelFlags flags, const std::string& key) {
  const auto is_for_others = [&](const std::string& text) {
    bool names_any = false;
    for (const Signature& signature : model.signatures) {
      const bool names = std::ranges::any_of(signature.inputs, [&](const SignatureTensor& input) {
        return text.starts_with(input.key + "=");
      });
      if (names && signature.key == key) return false;
      names_any |= names && std::ranges::count(flags.signatures, signature.key) > 0;
    }
    return names_any;
  };
  for (auto* texts : {&flags.library.shapes, &flags.library.state, &flags.inputs})
    std::erase_if(*texts, is_for_others);
  flags.signatures = {key};
  return flags;
}

// Values for the library's inputs, in a batch of one if that is dynamic.
absl::StatusOr<std::vector<Tensor>> SelfTestInputs(const OpenModel& opened, const Module& module,
                                                   absl::Span<const Feedback> loops) {
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Tensor> values,
                             opened.InputValues(/*make_up=*/true));
  std::vector<Tensor> kept;
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::ranges::count(loops, i, &Feedback::input) > 0) continue;
    Dims dims = values[i].dims();
    if (!module.inputs[i].type.shape.is_static() && std::exchange(dims[0], 1) == 0)
      return InvalidArgument("the self-test needs a row of '", module.input_names[i], "'");
    kept.push_back(values[i].Reshaped(dims));
  }
  return kept;
}

void ShowProgress(const std::string& activity, double done) {
  std::cerr << "\r\033[K" << activity << (done > 0 ? Cat(" ", std::lround(100 * done), "%") : "")
            << std::flush;
}

// The library's own code may not run here, so this machine's CPU stands in for it.
absl::StatusOr<std::vector<OutputError>> Errors(ModelFlags flags,
                                                const std::shared_ptr<const Model>& model) {
  if (!Narrows(flags.jit)) return std::vector<OutputError>();
  if (flags.signatures.size() > 1 || (flags.inputs_file.empty() && flags.inputs.empty())) {
    PrintNote("give one signature and its --inputs to see the error against float32");
    return std::vector<OutputError>();
  }
  flags.jit.device = "cpu";
  flags.jit.cpu = "";
  return ErrorsAgainstFloat32(flags, model);
}

void PrintSummary(const CompileOptions& flags, bool as_json, const LibrarySummary& summary,
                  const std::vector<OutputError>& errors) {
  const auto path = [&](const std::string& file) { return flags.folder + "/" + file; };
  if (as_json) {
    Json files = Json::Array();
    for (const auto& [file, bytes] : summary.files)
      files.Push(Json::Object({{"path", path(file)}, {"bytes", bytes}}));
    Json::Object({{"files", files},
                  {"cpu", summary.levels},
                  {"weight_bytes", summary.weight_bytes},
                  {"arena_bytes", summary.arena_bytes},
                  {"errors", ToJson(errors)}})
        .Print();
    return;
  }
  const auto size = [](int64_t bytes) { return Scaled(static_cast<double>(bytes), "B"); };
  Table table({"", ">"});
  for (const auto& [file, bytes] : summary.files) table.Add({path(file), size(bytes)});
  table.Print();
  if (!errors.empty()) {
    std::cout << '\n';
    PrintErrors(errors);
  }
  const std::string& name = flags.name;
  std::cout << "\nFor " << absl::StrJoin(summary.levels, ", ") << ": weights "
            << size(summary.weight_bytes) << ", arena " << size(summary.arena_bytes) << ". Include "
            << name << ".h, and link with\n\n"
            << "  cc main.c -I" << Printable(ShellQuoted(flags.folder)) << ' '
            << Printable(ShellQuoted(path(summary.static_library))) << summary.link_flags
            << "\n\nor, in CMake, with " << name << "_DIR set to that folder,\n\n  find_package("
            << name << " REQUIRED)\n  target_link_libraries(app PRIVATE " << name << "::" << name
            << ")\n";
  if (!summary.script.empty())
    std::cout << "\nIn JavaScript, import load from " << Printable(path(summary.script)) << ".\n";
}

absl::Status Compile(Command& command, ModelFlags model_flags, const CompileFlags& flags) {
  if (model_flags.jit.device != "cpu" && model_flags.jit.device != "cuda") {
    return command.UsageError("compile writes libraries for --device cpu or cuda");
  }
  for (const std::string& text : model_flags.library.state) {
    if (text.find('=', 1) == std::string::npos)
      return command.UsageError(Cat("--state takes IN=OUT, not '", text, "'"));
  }
  CompileOptions& library = model_flags.library;
  library.cpu = absl::StrSplit(model_flags.jit.cpu, ',', absl::SkipEmpty());
  const std::vector<std::string>& keys = model_flags.signatures;
  if (keys.size() > 1 && (flags.dynamic_batch || flags.self_test || !model_flags.outputs.empty() ||
                          !model_flags.inputs_file.empty()))
    return command.UsageError(
        "--dynamic-batch, --self-test, --output and --inputs take one signature");
  TRACEFUSE_ASSIGN_OR_RETURN(Model loaded, LoadAndSetUpModel(model_flags.path));
  const auto model = std::make_shared<const Model>(std::move(loaded));

  std::vector<EntryPoint> entries;
  LibraryExtras extras;
  for (const std::string& key : keys.empty() ? std::vector<std::string>(1) : keys) {
    EntryPoint& entry = entries.emplace_back(EntryPoint{.name = key});
    TRACEFUSE_ASSIGN_OR_RETURN(
        OpenModel opened,
        OpenWithState(ForSignature(*model, model_flags, key), model, entry.loops));
    if (flags.dynamic_batch) TRACEFUSE_RETURN_IF_ERROR(opened.OpenBatch());
    TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Type> types, opened.InputTypes());
    TRACEFUSE_ASSIGN_OR_RETURN(entry.module, opened.ToModule(types));
    if (flags.self_test) {
      TRACEFUSE_ASSIGN_OR_RETURN(extras.self_test_inputs,
                                 SelfTestInputs(opened, entry.module, entry.loops));
    }
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<OutputError> errors, Errors(model_flags, model));
  if (isatty(STDERR_FILENO) != 0) extras.progress = ShowProgress;
  const absl::StatusOr<LibrarySummary> summary =
      CompileLibrary(entries, model_flags.jit, library, extras);
  if (extras.progress) ShowProgress("", 0);
  if (summary.ok()) PrintSummary(library, flags.json, *summary, errors);
  return summary.status();
}

}  // namespace

void AddCompile(CommandLine& cli) {
  Command& command = cli.Add("compile", "Write a model as a C library");
  ModelFlags& model = AddModelFlags(command);
  auto& flags = command.Keep<CompileFlags>();
  command
      .Option("--name", model.library.name, "NAME",
              "Begins the names of files and functions (default: model)")
      .Option("-o", model.library.folder, "DIR", "The folder to write into")
      .Required()
      .Option("--target", model.library.target, "TRIPLE",
              "Such as aarch64-linux-gnu, x86_64-windows-msvc or wasm32-wasip1 (default: this "
              "machine's)")
      .Flag("--dynamic-batch", flags.dynamic_batch, "Take any batch size, through NAME_run_batch")
      .Option("--state", model.library.state, "IN=OUT",
              "Feed an output back into an input at the next call")
      .Flag("--external-weights", model.library.external_weights,
            "Put the weights in NAME.weights, which the library maps")
      .Flag("--self-test", flags.self_test,
            "Also write a C program that checks and times the library")
      .Flag("--json", flags.json, "Print the summary as JSON")
      .Examples({"compile saved_model --name net -o out",
                 "compile model.pb --name net -o out --dynamic-batch --cpu native",
                 "compile cell.pb --name net -o out --state h=next_h --target aarch64-linux-gnu"})
      .Run([&] { return Compile(command, model, flags); });
}

}  // namespace tracefuse::cli
