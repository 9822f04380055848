// `tracefuse run`: one call of a model.
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "graph/io/npy.h"
#include "tools/cli/json.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/terminal.h"

namespace tracefuse::cli {
namespace {

struct RunFlags {
  std::string save;
  bool json = false;
};

// Of the finite elements. Complex numbers count by their real parts.
struct Summary {
  explicit Summary(const Tensor& tensor) {
    constexpr int64_t kShown = 6;
    const int64_t count = IsNumeric(tensor.dtype()) ? tensor.size() : 0;
    double sum = 0;
    for (int64_t i = 0; i < count; ++i) {
      const double value = tensor.DoubleAt(i);
      if (i < kShown) first.push_back(value);
      if (!std::isfinite(value)) {
        ++non_finite;
        continue;
      }
      min = std::fmin(min, value);
      max = std::fmax(max, value);
      sum += value;
    }
    if (count > non_finite) mean = sum / static_cast<double>(count - non_finite);
  }

  double min = NAN;
  double max = NAN;
  double mean = NAN;
  int64_t non_finite = 0;
  std::vector<double> first;
};

void PrintResults(const std::vector<NamedTensor>& results, bool as_json) {
  const auto number = [](double value) {
    return std::isnan(value) ? "-" : absl::StrFormat("%.6g", value);
  };
  Table table({"output", "type", ">min", ">mean", ">max", "values"});
  Json outputs = Json::Array();
  for (const auto& [name, tensor] : results) {
    const Type type{tensor.dtype(), tensor.dims()};
    const Summary summary(tensor);
    std::string values =
        absl::StrJoin(summary.first, " ") + (tensor.size() > summary.first.size() ? " ..." : "");
    if (summary.non_finite > 0) values += Cat(" (", summary.non_finite, " not finite)");
    table.Add(
        {name, Cat(type), number(summary.min), number(summary.mean), number(summary.max), values});
    Json output = Json::Described(name, type);
    output.Set("min", summary.min);
    output.Set("mean", summary.mean);
    output.Set("max", summary.max);
    output.Set("non_finite", summary.non_finite);
    output.Set("first", summary.first);
    outputs.Push(output);
  }
  as_json ? Json::Object({{"outputs", outputs}}).Print() : table.Print();
}

absl::Status Run(const ModelFlags& model_flags, const RunFlags& flags) {
  TRACEFUSE_ASSIGN_OR_RETURN(const OpenModel model, OpenModel::Open(model_flags));
  TRACEFUSE_ASSIGN_OR_RETURN(const auto callable, model.MakeCallable());
  TRACEFUSE_ASSIGN_OR_RETURN(const auto inputs, model.InputValues(/*make_up=*/false));
  TRACEFUSE_ASSIGN_OR_RETURN(const auto outputs, callable->Call(inputs));
  std::vector<NamedTensor> results;
  for (size_t i = 0; i < outputs.size(); ++i)
    results.push_back({model.binding().outputs[i].name, outputs[i]});
  if (!flags.save.empty()) TRACEFUSE_RETURN_IF_ERROR(WriteNpz(flags.save, results));
  PrintResults(results, flags.json);
  return absl::OkStatus();
}

}  // namespace

void AddRun(Program& program) {
  Command& command = program.Add("run", "Run a model once, and summarise or save its outputs");
  const ModelFlags& model = AddModelFlags(command);
  auto& flags = command.Keep<RunFlags>();
  command.Option("--save", flags.save, "OUT.npz", "Write the outputs, keyed by their names")
      .Flag("--json", flags.json, "Print JSON")
      .Examples({"run saved_model --input image=cat.npy",
                 "run model.pb --inputs batch.npz --output logits --save out.npz"})
      .Run([&] { return Run(model, flags); });
}

}  // namespace tracefuse::cli
