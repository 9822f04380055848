// `tracefuse run`: one call of a model.
#include <cmath>

#include "absl/strings/str_join.h"
#include "graph/io/numpy/npy.h"
#include "tools/cli/json.h"
#include "tools/cli/model_flags.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/terminal.h"

namespace tracefuse::cli {
namespace {

constexpr int64_t kShownElements = 6;

struct RunFlags {
  std::string save;
  bool json = false;
};

// Of the finite elements. Complex numbers count by their real parts.
struct Summary {
  explicit Summary(const Tensor& tensor) {
    const int64_t count = IsNumeric(tensor.dtype()) ? tensor.size() : 0;
    // A double cannot tell large integers apart.
    const auto is_less = [&](int64_t a, int64_t b) {
      if (tensor.dtype() == DType::kUInt64)
        return tensor.elements<uint64_t>()[a] < tensor.elements<uint64_t>()[b];
      if (tensor.dtype() == DType::kInt64) return tensor.IntAt(a) < tensor.IntAt(b);
      return tensor.DoubleAt(a) < tensor.DoubleAt(b);
    };
    double sum = 0;
    for (int64_t i = 0; i < count; ++i) {
      const double value = tensor.DoubleAt(i);
      if (!std::isfinite(value)) {
        ++non_finite;
        continue;
      }
      if (!least || is_less(i, *least)) least = i;
      if (!greatest || is_less(*greatest, i)) greatest = i;
      sum += value;
    }
    if (count > non_finite) mean = sum / static_cast<double>(count - non_finite);
    shown = std::min(count, kShownElements);
  }

  std::optional<int64_t> least;  // Positions in the tensor.
  std::optional<int64_t> greatest;
  double mean = NAN;
  int64_t non_finite = 0;
  int64_t shown = 0;
};

Json ElementJson(const Tensor& tensor, std::optional<int64_t> index) {
  if (!index) return {};
  if (tensor.dtype() == DType::kUInt64) return tensor.elements<uint64_t>()[*index];
  return IsInteger(tensor.dtype()) ? Json(tensor.IntAt(*index)) : Json(tensor.DoubleAt(*index));
}

Json SummaryJson(const std::string& name, const Tensor& tensor) {
  const Summary summary(tensor);
  Json first = Json::Array();
  for (int64_t i = 0; i < summary.shown; ++i) first.Push(ElementJson(tensor, i));
  Json output = Json::Described(name, {tensor.dtype(), tensor.dims()});
  output.Set("min", ElementJson(tensor, summary.least));
  output.Set("mean", summary.mean);
  output.Set("max", ElementJson(tensor, summary.greatest));
  output.Set("non_finite", summary.non_finite);
  output.Set("first", first);
  return output;
}

std::vector<std::string> SummaryRow(const std::string& name, const Tensor& tensor) {
  const Summary summary(tensor);
  const auto extreme = [&](std::optional<int64_t> index) {
    if (!index) return std::string("-");
    return IsComplex(tensor.dtype()) ? Cat(tensor.DoubleAt(*index)) : ElementText(tensor, *index);
  };
  std::vector<std::string> values;
  for (int64_t i = 0; i < summary.shown; ++i) values.push_back(ElementText(tensor, i));
  if (tensor.size() > summary.shown) values.emplace_back("...");
  if (summary.non_finite > 0) values.push_back(Cat("(", summary.non_finite, " not finite)"));
  return {name,
          Cat(Type{tensor.dtype(), tensor.dims()}),
          extreme(summary.least),
          std::isnan(summary.mean) ? "-" : Cat(summary.mean),
          extreme(summary.greatest),
          absl::StrJoin(values, " ")};
}

void PrintResults(const std::vector<NamedTensor>& results, bool as_json) {
  Table table({"output", "type", ">min", ">mean", ">max", "values"});
  Json outputs = Json::Array();
  for (const auto& [name, tensor] : results)
    as_json ? outputs.Push(SummaryJson(name, tensor)) : table.Add(SummaryRow(name, tensor));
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

void AddRun(CommandLine& cli) {
  Command& command = cli.Add("run", "Run a model once, and summarise or save its outputs");
  const ModelFlags& model = AddModelFlags(command);
  auto& flags = command.Keep<RunFlags>();
  command.Option("--save", flags.save, "OUT.npz", "Write the outputs, keyed by their names")
      .Flag("--json", flags.json, "Print JSON")
      .Examples({"run saved_model --input image=cat.npy",
                 "run model.pb --inputs batch.npz --output logits --save out.npz"})
      .Run([&] { return Run(model, flags); });
}

}  // namespace tracefuse::cli
