#include "tools/cli/narrowing.h"

#include <cmath>
#include <iostream>

#include "absl/strings/str_format.h"
#include "tools/cli/gap.h"
#include "tools/cli/terminal.h"

namespace tracefuse::cli {
namespace {

TensorsOr RunOnce(const OpenModel& model) {
  TRACEFUSE_ASSIGN_OR_RETURN(const auto inputs, model.InputValues(/*make_up=*/true));
  TRACEFUSE_ASSIGN_OR_RETURN(const auto callable, model.MakeCallable());
  return callable->Call(inputs);
}

OutputError ErrorOf(const std::string& output, const Tensor& narrow, const Tensor& wide) {
  // Such as a detector that now finds another number of things.
  if (narrow.dims() != wide.dims()) return {output, INFINITY, INFINITY, wide.size(), wide.size()};
  const Gap gap = GapBetween(narrow, wide);
  return {output, gap.relative, gap.largest, gap.outside, wide.size()};
}

}  // namespace

ModelFlags InFloat32(ModelFlags flags) {
  flags.jit.weights = flags.jit.precision = "";
  return flags;
}

absl::StatusOr<std::vector<OutputError>> ErrorsAgainstFloat32(
    const ModelFlags& flags, const std::shared_ptr<const Model>& model) {
  TRACEFUSE_ASSIGN_OR_RETURN(const OpenModel wide, OpenModel::Open(InFloat32(flags), model));
  TRACEFUSE_ASSIGN_OR_RETURN(const OpenModel narrow, OpenModel::Open(flags, model));
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Tensor> expected, RunOnce(wide));
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<Tensor> found, RunOnce(narrow));
  std::vector<OutputError> errors;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (IsNumeric(expected[i].dtype()))
      errors.push_back(ErrorOf(wide.binding().outputs[i].name, found[i], expected[i]));
  }
  return errors;
}

Json ToJson(const std::vector<OutputError>& errors) {
  Json list = Json::Array();
  for (const OutputError& error : errors) {
    list.Push(Json::Object({{"output", error.output},
                            {"relative", error.relative},
                            {"largest", error.largest},
                            {"changed", error.changed}}));
  }
  return list;
}

void PrintErrors(const std::vector<OutputError>& errors) {
  std::cout << Heading("Against float32") << '\n';
  Table table({"output", ">relative error", ">largest error", ">elements changed"});
  for (const OutputError& error : errors) {
    table.Add({error.output, absl::StrFormat("%.2g", error.relative),
               absl::StrFormat("%.2g", error.largest), Cat(error.changed, " of ", error.size)});
  }
  table.Print("  ");
}

}  // namespace tracefuse::cli
