#include "graph/io/tensorflow/xla_call.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "graph/base/status.h"
#include "graph/io/stablehlo/importer.h"

namespace tracefuse {
namespace {

// Before this version a module was not portable, and TensorFlow itself refuses it.
constexpr int kOldestVersion = 4;

constexpr absl::string_view kKnownAttrs[] = {
    "dim_args_spec", "disabled_checks", "module", "platforms", "version",
    // What the module's own signature says.
    "Sout", "Tin", "Tout", "has_token_input_output",
    // For custom calls back into TensorFlow, which are refused where they stand.
    "function_list",
    // For several devices.
    "use_shardy_partitioner"};

}  // namespace

absl::StatusOr<GraphPtr> ImportXlaCall(AttrMap attrs) {
  using Strings = std::vector<std::string>;
  for (const auto& [name, attr] : attrs) {
    if (!absl::StartsWith(name, "_") && std::ranges::count(kKnownAttrs, name) == 0)
      return InvalidArgument("XlaCallModule has no attr '", name, "'");
  }
  const int64_t version = attrs.Int("version");
  if (version < kOldestVersion || version > stablehlo::kNewestConvention) {
    return InvalidArgument("it is an XlaCallModule of version ", version, ", and only ",
                           kOldestVersion, " to ", stablehlo::kNewestConvention, " are supported");
  }
  if (!attrs.Get<Strings>("dim_args_spec").empty())
    return InvalidArgument("its dim_args_spec is not supported; export it with a newer JAX");
  const stablehlo::CallOptions options{
      .platforms = attrs.Get<Strings>("platforms"),
      .checks_shapes =
          std::ranges::count(attrs.Get<Strings>("disabled_checks"), "shape_assertions") == 0,
      .is_called = true};
  const auto owner = std::make_shared<const AttrMap>(std::move(attrs));
  TRACEFUSE_ASSIGN_OR_RETURN(
      const stablehlo::Function function,
      stablehlo::ImportFunction({.bytes = owner->String("module"), .owner = owner}, options));
  return function.graph;
}

}  // namespace tracefuse
