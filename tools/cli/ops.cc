// `tracefuse ops`: the supported ops, from the registry.
#include <algorithm>
#include <iostream>

#include "absl/strings/str_join.h"
#include "graph/base/status.h"
#include "graph/io/model.h"
#include "graph/ir/op_def.h"
#include "tools/cli/json.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/terminal.h"

namespace tracefuse::cli {
namespace {

struct OpsFlags {
  bool json = false;
  bool markdown = false;
};

constexpr char kManualIntroduction[] = R"(# Supported ops

`tracefuse ops --markdown` writes this page from the registry and the importers' tables.

## TensorFlow

These are also the public ops, which the other formats' ops are made of.

- **compiled**: it decomposes into primitives, which fuse.
- **host**: its result's shape depends on data, so it runs between compiled clusters, or in a library
  [up to a bound](ahead-of-time.md#sizes-that-depend-on-data). A tensor list is compiled where its length
  and its elements' shape are known.
- **rewritten**: a pass turns it into other ops first.

The last column names the inputs whose values decide shapes. Where one of them is only known at run
time, the op needs the host or a bound.

| Op | Runs | Shape-deciding inputs |
|---|---|---|
)";

const char* HowItRuns(const OpDef& op) {
  if (op.decomposition || op.primitive != Primitive::kNone) return "compiled";
  return op.host_kernel ? "host" : "rewritten";
}

std::vector<std::string> ShapeDecidingInputs(const OpDef& op) {
  std::vector<std::string> names;
  for (const ArgDef& input : op.inputs) {
    if (input.is_static) names.push_back(input.name);
  }
  return names;
}

// The names with commas between them, in lines that fit the page.
std::string Wrapped(const std::vector<std::string>& names) {
  constexpr size_t kWidth = 100;
  std::string text;
  size_t line_start = 0;
  for (const std::string& name : names) {
    const bool fits = text.size() - line_start + name.size() + 3 <= kWidth;
    if (!text.empty()) text += fits ? ", " : ",\n";
    if (!fits) line_start = text.size();
    text += name;
  }
  return text + "\n";
}

void ListOps(const OpsFlags& flags) {
  Table table({"op", "runs", "shape-deciding inputs"});
  Json list = Json::Array();
  std::string page = kManualIntroduction;
  for (const OpDef* op : AllOps()) {
    const std::vector<std::string> inputs = ShapeDecidingInputs(*op);
    table.Add({op->name, HowItRuns(*op), absl::StrJoin(inputs, ", ")});
    list.Push(Json::Object(
        {{"name", op->name}, {"runs", HowItRuns(*op)}, {"shape_deciding_inputs", inputs}}));
    page += Cat("| ", op->name, " | ", HowItRuns(*op), " | ", absl::StrJoin(inputs, ", "), " |\n");
  }
  for (const auto& [format, ops] : ForeignOps()) page += Cat("\n## ", format, "\n\n", Wrapped(ops));
  if (flags.json) {
    list.Print();
  } else if (flags.markdown) {
    std::cout << page;
  } else {
    table.Print();
    for (const auto& [format, ops] : ForeignOps())
      std::cout << '\n' << Heading(format) << '\n' << Wrapped(ops);
  }
}

}  // namespace

void AddOps(CommandLine& cli) {
  Command& command = cli.Add("ops", "List the supported ops");
  auto& flags = command.Keep<OpsFlags>();
  command.Flag("--json", flags.json, "Print JSON")
      .Flag("--markdown", flags.markdown, "Print the manual's page")
      .Examples({"ops | grep Conv"})
      .Run([&] {
        ListOps(flags);
        return absl::OkStatus();
      });
}

}  // namespace tracefuse::cli
