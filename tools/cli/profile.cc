// `tracefuse profile`: where a call's time goes.
#include <algorithm>
#include <iostream>
#include <map>

#include "absl/strings/str_format.h"
#include "codegen/peaks.h"
#include "graph/io/staged_files.h"
#include "tools/cli/json.h"
#include "tools/cli/layers/boxes.h"
#include "tools/cli/stages.h"
#include "tools/cli/subcommands.h"
#include "tools/cli/terminal.h"
#include "tools/cli/timing.h"
#include "tools/cli/viewer/page.h"

namespace tracefuse::cli {
namespace {

struct ProfileFlags {
  std::string trace;
  std::string html;
  std::string by = "kernel";
  int depth = 0;
  int top = 0;
  bool peaks = false;
};

struct KernelTime {
  std::shared_ptr<const KernelInfo> kernel;
  double launches = 0;  // Per call, as is the time.
  double seconds = 0;
  bool is_work_known = true;

  double PerSecond(int64_t per_launch) const {
    return seconds > 0 && is_work_known ? static_cast<double>(per_launch) * launches / seconds / 1e9
                                        : 0;
  }
};

struct LayerTime {
  std::string name;
  double seconds = 0;
  std::map<std::string, double> seconds_by_op;

  std::string MainOp() const {
    return std::ranges::max_element(seconds_by_op, {}, [](const auto& each) { return each.second; })
        ->first;
  }
};

// How the user knows an origin.
struct Named {
  std::string name;
  std::string op;
  std::string layer;
};

struct Profile {
  std::vector<KernelTime> kernels;  // The slowest first.
  double kernel_seconds = 0;
  double call_seconds = 0;
  size_t runs = 0;
  Timeline last_call;
  std::optional<Peaks> peaks;
  std::map<std::string, Named> names;

  Named NameOf(const std::string& origin) const {
    return names.contains(origin) ? names.at(origin) : Named{origin, "", origin};
  }
  Named MainNode(const KernelInfo& kernel) const {
    return NameOf(kernel.origins.empty() ? kernel.name : kernel.origins[0]);
  }
};

// Each cluster of a model that needs the host counts its kernels from 0. Here the second kernel of
// that name to be launched gets a "#2", and so on.
void TellApart(Profile& profile) {
  std::map<std::string, int> counts;
  std::map<const KernelInfo*, int> numbers;
  for (const Timeline::Event& event : profile.last_call.events) {
    if (!numbers.contains(event.kernel.get()))
      numbers[event.kernel.get()] = ++counts[event.kernel->name];
  }
  for (KernelTime& time : profile.kernels) {
    const int number = numbers[time.kernel.get()];
    if (number < 2) continue;
    KernelInfo renamed = *time.kernel;
    renamed.name += Cat("#", number);
    time.kernel = std::make_shared<const KernelInfo>(std::move(renamed));
  }
}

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
               total.seconds + static_cast<double>(event.end_ns - event.start_ns) / 1e9,
               model.is_at_bounds() || !event.kernel->follows_sizes};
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
  TellApart(profile);
  return profile;
}

double Share(const Profile& profile, double seconds) {
  return profile.kernel_seconds > 0 ? seconds / profile.kernel_seconds : 0;
}

std::string Percent(double share) { return absl::StrFormat("%.1f%%", 100 * share); }

// A kernel's time is divided among its nodes by their work. The slowest layer comes first.
std::vector<LayerTime> ByLayer(const Profile& profile) {
  std::map<std::string, LayerTime> by_name;
  for (const KernelTime& time : profile.kernels) {
    const auto add = [&](const Named& node, double share) {
      by_name[node.layer].seconds += share * time.seconds;
      by_name[node.layer].seconds_by_op[node.op] += share * time.seconds;
    };
    const std::vector<std::string>& origins = time.kernel->origins;
    if (origins.empty()) add(profile.MainNode(*time.kernel), 1);
    for (size_t i = 0; i < origins.size(); ++i)
      add(profile.NameOf(origins[i]), ShareOfOrigin(*time.kernel, i));
  }
  std::vector<LayerTime> layers;
  for (const auto& [name, layer] : by_name) layers.emplace_back(layer).name = name;
  std::ranges::sort(layers, {},
                    [](const LayerTime& layer) { return std::pair(-layer.seconds, layer.name); });
  return layers;
}

struct Limit {
  std::string name;
  double reached = 0;  // The kernel's rate, over that limit.
};

// Its name is empty where nothing is known of the machine, or of the kernel's work.
Limit NearestLimit(const Profile& profile, const KernelTime& time) {
  // A launch that takes about as long as waking the workers, or a rate that explains little.
  constexpr double kBriefSeconds = 2e-6;
  constexpr double kLeastNear = 0.2;
  if (!profile.peaks || time.kernel->bytes == 0 || !time.is_work_known) return {};
  const double compute = 1e9 * time.PerSecond(time.kernel->flops) / profile.peaks->flops;
  const double memory = 1e9 * time.PerSecond(time.kernel->bytes) / profile.peaks->memory_bytes;
  if (std::max(compute, memory) < kLeastNear)
    return {time.seconds < kBriefSeconds * time.launches ? "launch" : "neither"};
  // What moves faster than memory can has come from a cache.
  if (memory > 1 && compute < 0.5) return {"cache"};
  return compute >= memory || memory > 1 ? Limit{"compute", compute} : Limit{"memory", memory};
}

std::string Rate(double value) { return value > 0 ? absl::StrFormat("%.1f", value) : ""; }

void PrintKernels(const Profile& profile, size_t count) {
  Table table({"kernel", "mostly", "op", ">time", ">share", ">launches", ">GFLOP/s", ">GB/s",
               "limit", "kind", "fusion ends because"});
  for (const KernelTime& time : absl::MakeSpan(profile.kernels).subspan(0, count)) {
    const KernelInfo& kernel = *time.kernel;
    const Named main = profile.MainNode(kernel);
    const auto [limit, reached] = NearestLimit(profile, time);
    table.Add({kernel.name, main.name,
               kernel.origins.size() > 1 ? Cat(main.op, " +", kernel.origins.size() - 1) : main.op,
               Duration(time.seconds), Percent(Share(profile, time.seconds)), Cat(time.launches),
               Rate(time.PerSecond(kernel.flops)), Rate(time.PerSecond(kernel.bytes)),
               reached > 0 ? absl::StrFormat("%s %.0f%%", limit, 100 * reached) : limit,
               kernel.kind, kernel.boundary});
  }
  table.Print();
}

void PrintLayers(const Profile& profile, size_t count) {
  Table table({"layer", "mostly", ">time", ">share"});
  std::vector<LayerTime> layers = ByLayer(profile);
  for (const LayerTime& layer : absl::MakeSpan(layers).subspan(0, count))
    table.Add({layer.name, layer.MainOp(), Duration(layer.seconds),
               Percent(Share(profile, layer.seconds))});
  table.Print();
}

void PrintTotals(const Profile& profile, bool with_peaks) {
  std::cout << '\n'
            << profile.kernels.size() << " kernels take " << Duration(profile.kernel_seconds)
            << " of a call's " << Duration(profile.call_seconds) << " (medians of " << profile.runs
            << " calls).\n";
  if (!std::ranges::all_of(profile.kernels, &KernelTime::is_work_known))
    std::cout
        << "A kernel that follows a variable dim has rates only at its bound, or without --dim.\n";
  if (!with_peaks || !profile.peaks) return;
  std::cout << "This machine's peaks are " << Rate(profile.peaks->flops / 1e9)
            << " GFLOP/s and, from memory, " << Rate(profile.peaks->memory_bytes / 1e9)
            << " GB/s.\n";
}

// On the simulator, where times mean nothing.
void PrintCounts(const Profile& profile, size_t count) {
  Table table({"kernel", "kind", ">shared requests", ">bank conflicts", ">sectors/load", ">least",
               ">sectors/store", ">least", ">registers", ">spilt", ">occupancy", "mostly"});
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
               profile.MainNode(*time.kernel).name});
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
                               {"share", Share(profile, time.seconds)},
                               {"launches", static_cast<int64_t>(time.launches)},
                               {"gflops", time.PerSecond(kernel.flops)},
                               {"gb_per_s", time.PerSecond(kernel.bytes)},
                               {"nodes", kernel.origins},
                               {"boundary", kernel.boundary}});
    if (const std::string limit = NearestLimit(profile, time).name; !limit.empty())
      entry.Set("limit", limit);
    if (kernel.counts) entry.Set("counts", ToJson(*kernel.counts));
    kernels.Push(entry);
  }
  Json layers = Json::Array();
  std::vector<LayerTime> times = ByLayer(profile);
  for (const LayerTime& layer : absl::MakeSpan(times).subspan(0, count)) {
    layers.Push(Json::Object({{"name", layer.name},
                              {"op", layer.MainOp()},
                              {"us", layer.seconds * 1e6},
                              {"share", Share(profile, layer.seconds)}}));
  }
  Json report = Json::Object({{"call_us", profile.call_seconds * 1e6},
                              {"kernels_us", profile.kernel_seconds * 1e6},
                              {"runs", profile.runs},
                              {"kernels", kernels},
                              {"layers", layers}});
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
  Page page = ModelPage(model, flags);
  page.note.clear();
  page.kernels.clear();
  for (const KernelTime& time : profile.kernels)
    page.kernels.push_back({*time.kernel, Share(profile, time.seconds)});
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string html, ToHtml(page));
  return WriteFile(path, html);
}

absl::Status RunProfile(const ModelFlags& model_flags, const TimingFlags& timing,
                        const ProfileFlags& flags) {
  TRACEFUSE_ASSIGN_OR_RETURN(TimedModel model, TimedModel::Create(model_flags));
  const bool is_simulated = model_flags.jit.device == "cuda-sim";
  TRACEFUSE_ASSIGN_OR_RETURN(Profile profile, Measure(model, timing, is_simulated));
  TRACEFUSE_ASSIGN_OR_RETURN(const Outline outline, Layers(model.model(), model_flags));
  const std::vector<std::string> layers = LayerNames(outline, flags.depth);
  for (size_t i = 0; i < layers.size(); ++i)
    profile.names.emplace(outline.ops[i].origin,
                          Named{outline.ops[i].Title(), outline.ops[i].type, layers[i]});
  if (flags.peaks || (model_flags.jit.device == "cpu" && flags.by == "kernel")) {
    // Unless they are asked for, a machine with no memory to spare goes without them.
    const absl::StatusOr<Peaks> peaks = MeasurePeaks(model_flags.jit);
    if (peaks.ok()) profile.peaks = *peaks;
    if (flags.peaks) TRACEFUSE_RETURN_IF_ERROR(peaks.status());
  }
  if (!flags.trace.empty())
    TRACEFUSE_RETURN_IF_ERROR(WriteFile(flags.trace, TraceJson(profile.last_call)));
  if (!flags.html.empty())
    TRACEFUSE_RETURN_IF_ERROR(WriteHeatMap(profile, model.model(), model_flags, flags.html));
  const size_t count = flags.top > 0 ? flags.top : SIZE_MAX;
  if (timing.json) {
    PrintJson(profile, count);
  } else if (is_simulated) {
    PrintCounts(profile, count);
  } else {
    (flags.by == "layer" ? PrintLayers : PrintKernels)(profile, count);
    PrintTotals(profile, flags.peaks);
  }
  return absl::OkStatus();
}

}  // namespace

void AddProfile(CommandLine& cli) {
  Command& command = cli.Add("profile", "Time each kernel, and say which nodes it computes");
  const ModelFlags& model = AddModelFlags(command);
  const TimingFlags& timing = AddTimingFlags(command);
  auto& flags = command.Keep<ProfileFlags>();
  command
      .Choice("--by", flags.by, {"kernel", "layer"}, "What a row is: kernel (the default) or layer")
      .Option("--depth", flags.depth, "N", "Join the layers that are more than N scopes deep")
      .Option("--top", flags.top, "N", "Show only the slowest rows")
      .Flag("--peaks", flags.peaks, "Also show this machine's GFLOP/s and GB/s")
      .Option("--trace", flags.trace, "FILE.json", "Write one call as a trace for Perfetto")
      .Option("--html", flags.html, "FILE.html", "Write the viewer, coloured by time")
      .Examples({"profile model.pb --top 10", "profile model.onnx --by layer --depth 2",
                 "profile saved_model --trace call.json --html heat.html"})
      .Run([&] { return RunProfile(model, timing, flags); });
}

}  // namespace tracefuse::cli
