// `tracefuse bench`: how long a call takes.
#include "tools/cli/json.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/terminal.h"
#include "tools/cli/timing.h"

namespace tracefuse::cli {
namespace {

absl::Status Bench(const ModelFlags& model_flags, const TimingFlags& flags) {
  TRACEFUSE_ASSIGN_OR_RETURN(TimedModel model, TimedModel::Create(model_flags));
  TRACEFUSE_ASSIGN_OR_RETURN(const std::vector<double> times,
                             Repeat(flags, [&](bool) { return model.Call(); }));
  const double median = times[times.size() / 2];
  size_t kernels = 0;
  int64_t arena_bytes = 0;
  for (const auto& executable : model.compiled().executables()) {
    kernels += executable->kernels().size();
    arena_bytes += executable->arena_bytes();
  }

  if (flags.json) {
    Json::Object({{"median_us", median * 1e6},
                  {"min_us", times[0] * 1e6},
                  {"runs", times.size()},
                  {"compile_ms", model.compile_seconds() * 1e3},
                  {"kernels", kernels},
                  {"arena_bytes", arena_bytes}})
        .Print();
    return absl::OkStatus();
  }
  Table table({"", ""});
  table.Add({"median", Duration(median)});
  table.Add({"fastest", Duration(times[0])});
  table.Add({"runs", Cat(times.size())});
  table.Add({"compile", Duration(model.compile_seconds())});
  table.Add({"kernels", Cat(kernels)});
  table.Add({"arena", Scaled(static_cast<double>(arena_bytes), "B")});
  table.Print();
  return absl::OkStatus();
}

}  // namespace

void AddBench(CommandLine& cli) {
  Command& command = cli.Add("bench", "Time a model's calls");
  const ModelFlags& model = AddModelFlags(command);
  const TimingFlags& flags = AddTimingFlags(command);
  command
      .Examples({"bench model.pb --shape image=1,224,224,3",
                 "bench saved_model --threads 1 --runs 100 --json"})
      .Run([&] { return Bench(model, flags); });
}

}  // namespace tracefuse::cli
