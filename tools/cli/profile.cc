// `tracefuse profile`: where a call's time goes.
#include <algorithm>
#include <iostream>
#include <map>

#include "absl/strings/str_format.h"
#include "codegen/peaks.h"
#include "graph/io/staged_files.h"
#include "tools/cli/graph_html.h"
#include "tools/cli/json.h"
#include "tools/cli/stages.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/terminal.h"
#include "tools/cli/timing.h"

namespace tracefuse::cli {
namespace {

struct ProfileFlags {
  std::string trace;
  std::string html;
  int top = 0;
  bool peaks = false;
};

struct KernelTime {
  std::shared_ptr<const KernelInfo> kernel;
  double launches = 0;  // Per call, as is the time.
  double seconds = 0;

  double PerSecond(int64_t per_launch) const {
    return seconds > 0 ? static_cast<double>(per_launch) * launches / seconds / 1e9 : 0;
  }
};

struct Profile {
  std::vector<KernelTime> kernels;  // The slowest first.
  double kernel_seconds = 0;
  double call_seconds = 0;
  size_t runs = 0;
  Timeline last_call;
  std::optional<Peaks> peaks;
};

// A kernel's time is its median over the calls, as bench's is.
absl::StatusOr<Profile> Measure(TimedModel& model, const TimingFlags& flags, bool is_simulated) {
  // Bounds the memory that a very quick model's samples take.
  constexpr size_t kMaxSamples = 1000;
  Profile profile;
  std::map<const KernelInfo*, std::vector<KernelTime>> samples;
  size_t sampled = 0;
  const auto call = [&](bool is_timed) -> absl::Status {
    profile.last_call = {};
    const Stopwatch watch;
    TRACEFUSE_RETURN_IF_ERROR(model.Call(&profile.last_call));
    if (!is_timed || sampled++ >= kMaxSamples) return absl::OkStatus();
    samples[nullptr].push_back({.seconds = watch.seconds()});
    std::map<const KernelInfo*, KernelTime> totals;
    for (const Timeline::Event& event : profile.last_call.events) {
      KernelTime& total = totals[event.kernel.get()];
      total = {event.kernel, total.launches + 1,
               total.seconds + static_cast<double>(event.end_ns - event.start_ns) / 1e9};
    }
    for (const auto& [kernel, total] : totals) samples[kernel].push_back(total);
    return absl::OkStatus();
  };
  TRACEFUSE_RETURN_IF_ERROR(is_simulated ? call(true) : Repeat(flags, call).status());
  profile.runs = std::min(sampled, kMaxSamples);
  for (auto& [kernel, times] : samples) {
    std::ranges::sort(times, {}, &KernelTime::seconds);
    const KernelTime& median = times[times.size() / 2];
    (kernel == nullptr ? profile.call_seconds : profile.kernel_seconds) += median.seconds;
    if (kernel != nullptr) profile.kernels.push_back(median);
  }
  std::ranges::sort(profile.kernels, std::greater(), &KernelTime::seconds);
  return profile;
}

double Share(const Profile& profile, const KernelTime& time) {
  return profile.kernel_seconds > 0 ? time.seconds / profile.kernel_seconds : 0;
}

void PrintTable(const Profile& profile, size_t count) {
  Table table({"kernel", "kind", ">time", ">share", ">launches", ">GFLOP/s", ">GB/s", "nodes",
               "fusion ends because"});
  const auto rate = [](double value) { return value > 0 ? absl::StrFormat("%.1f", value) : ""; };
  for (const KernelTime& time : absl::MakeSpan(profile.kernels).subspan(0, count)) {
    const KernelInfo& kernel = *time.kernel;
    std::string nodes = kernel.origins.empty() ? "" : kernel.origins[0];
    if (kernel.origins.size() > 1) nodes += Cat(" +", kernel.origins.size() - 1);
    table.Add({kernel.name, kernel.kind, Duration(time.seconds),
               absl::StrFormat("%.1f%%", 100 * Share(profile, time)), Cat(time.launches),
               rate(time.PerSecond(kernel.flops)), rate(time.PerSecond(kernel.bytes)), nodes,
               kernel.boundary});
  }
  table.Print();
  std::cout << '\n'
            << profile.kernels.size() << " kernels take " << Duration(profile.kernel_seconds)
            << " of a call's " << Duration(profile.call_seconds) << " (medians of " << profile.runs
            << " calls).\n";
  if (!profile.peaks) return;
  std::cout << "This machine's peaks are " << rate(profile.peaks->flops / 1e9)
            << " GFLOP/s and, from memory, " << rate(profile.peaks->memory_bytes / 1e9)
            << " GB/s.\n";
}

// On the simulator, where times mean nothing.
void PrintCounts(const Profile& profile, size_t count) {
  Table table({"kernel", "kind", ">shared requests", ">bank conflicts", ">sectors/load", ">least",
               ">sectors/store", ">least", ">registers", ">spilt", ">occupancy", "nodes"});
  const auto ratio = [](int64_t sectors, int64_t requests) {
    return requests > 0 ? absl::StrFormat("%.1f", 1.0 * sectors / requests) : "";
  };
  for (const KernelTime& time : absl::MakeSpan(profile.kernels).subspan(0, count)) {
    if (!time.kernel->counts) continue;
    const auto& [shared, conflicts, loads, stores, registers, spilled, occupancy] =
        *time.kernel->counts;
    table.Add({time.kernel->name, time.kernel->kind, Cat(shared), Cat(conflicts),
               ratio(loads.sectors, loads.requests), ratio(loads.least_sectors, loads.requests),
               ratio(stores.sectors, stores.requests), ratio(stores.least_sectors, stores.requests),
               registers > 0 ? Cat(registers) : "", registers > 0 ? Cat(spilled) : "",
               registers > 0 ? absl::StrFormat("%.0f%%", 100 * occupancy) : "",
               time.kernel->origins[0]});
  }
  table.Print();
}

Json ToJson(const GpuCounts& counts) {
  const auto traffic = [](const GpuCounts::Traffic& of) {
    return Json::Object(
        {{"requests", of.requests}, {"sectors", of.sectors}, {"least_sectors", of.least_sectors}});
  };
  Json json = Json::Object({{"shared_requests", counts.shared_requests},
                            {"bank_conflicts", counts.bank_conflicts},
                            {"loads", traffic(counts.loads)},
                            {"stores", traffic(counts.stores)}});
  if (counts.registers == 0) return json;
  json.Set("registers", counts.registers);
  json.Set("spilled_bytes", counts.spilled_bytes);
  json.Set("occupancy", counts.occupancy);
  return json;
}

void PrintJson(const Profile& profile, size_t count) {
  Json kernels = Json::Array();
  for (const KernelTime& time : absl::MakeSpan(profile.kernels).subspan(0, count)) {
    const KernelInfo& kernel = *time.kernel;
    Json entry = Json::Object({{"name", kernel.name},
                               {"kind", kernel.kind},
                               {"us", time.seconds * 1e6},
                               {"share", Share(profile, time)},
                               {"launches", static_cast<int64_t>(time.launches)},
                               {"gflops", time.PerSecond(kernel.flops)},
                               {"gb_per_s", time.PerSecond(kernel.bytes)},
                               {"nodes", kernel.origins},
                               {"boundary", kernel.boundary}});
    if (kernel.counts) entry.Set("counts", ToJson(*kernel.counts));
    kernels.Push(entry);
  }
  Json report = Json::Object({{"call_us", profile.call_seconds * 1e6},
                              {"kernels_us", profile.kernel_seconds * 1e6},
                              {"runs", profile.runs},
                              {"kernels", kernels}});
  if (profile.peaks) {
    report.Set("peak_gflops", profile.peaks->flops / 1e9);
    report.Set("peak_gb_per_s", profile.peaks->memory_bytes / 1e9);
  }
  report.Print();
}

// In Chrome's trace event format, which Perfetto opens.
std::string TraceJson(const Timeline& timeline) {
  Json events = Json::Array();
  for (const auto& [kernel, start_ns, end_ns] : timeline.events) {
    events.Push(Json::Object({{"name", kernel->origins.empty() ? kernel->name : kernel->origins[0]},
                              {"cat", kernel->kind},
                              {"ph", "X"},
                              {"pid", 1},
                              {"tid", 1},
                              {"ts", static_cast<double>(start_ns) / 1e3},
                              {"dur", static_cast<double>(end_ns - start_ns) / 1e3},
                              {"args", Json::Object({{"kernel", kernel->name},
                                                     {"nodes", kernel->origins},
                                                     {"boundary", kernel->boundary}})}}));
  }
  return Json::Object({{"traceEvents", events}, {"displayTimeUnit", "ns"}}).ToString();
}

absl::Status WriteHeatMap(const Profile& profile, const OpenModel& model, const ModelFlags& flags,
                          const std::string& path) {
  Coloring coloring;
  for (const KernelTime& time : profile.kernels)
    PaintKernel(*time.kernel, Share(profile, time), coloring);
  TRACEFUSE_ASSIGN_OR_RETURN(
      const GraphPtr graph,
      GraphAfter(model, flags, model.model().file_nodes.empty() ? "specialize" : ""));
  TRACEFUSE_ASSIGN_OR_RETURN(
      const std::string page,
      GraphHtml(*graph, std::vector<bool>(graph->nodes().size(), true), coloring, flags.path));
  return WriteFile(path, page);
}

absl::Status RunProfile(const ModelFlags& model_flags, const TimingFlags& timing,
                        const ProfileFlags& flags) {
  TRACEFUSE_ASSIGN_OR_RETURN(TimedModel model, TimedModel::Create(model_flags));
  const bool is_simulated = model_flags.jit.device == "cuda-sim";
  TRACEFUSE_ASSIGN_OR_RETURN(Profile profile, Measure(model, timing, is_simulated));
  if (flags.peaks) {
    TRACEFUSE_ASSIGN_OR_RETURN(profile.peaks, MeasurePeaks(model_flags.jit));
  }
  if (!flags.trace.empty())
    TRACEFUSE_RETURN_IF_ERROR(WriteFile(flags.trace, TraceJson(profile.last_call)));
  if (!flags.html.empty())
    TRACEFUSE_RETURN_IF_ERROR(WriteHeatMap(profile, model.model(), model_flags, flags.html));
  (timing.json    ? PrintJson
   : is_simulated ? PrintCounts
                  : PrintTable)(profile, flags.top > 0 ? flags.top : profile.kernels.size());
  return absl::OkStatus();
}

}  // namespace

void AddProfile(CommandLine& cli) {
  Command& command = cli.Add("profile", "Time each kernel, and say which nodes it computes");
  const ModelFlags& model = AddModelFlags(command);
  const TimingFlags& timing = AddTimingFlags(command);
  auto& flags = command.Keep<ProfileFlags>();
  command.Option("--top", flags.top, "N", "Show only the slowest kernels")
      .Flag("--peaks", flags.peaks, "Also measure this machine's GFLOP/s and GB/s")
      .Option("--trace", flags.trace, "FILE.json", "Write one call as a trace for Perfetto")
      .Option("--html", flags.html, "FILE.html", "Write the viewer, coloured by time")
      .Examples(
          {"profile model.pb --top 10", "profile saved_model --trace call.json --html heat.html"})
      .Run([&] { return RunProfile(model, timing, flags); });
}

}  // namespace tracefuse::cli
