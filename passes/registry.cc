#include "passes/registry.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "graph/base/suggest.h"
#include "passes/rewriting/verify.h"

namespace tracefuse {
namespace {

// By Phase.
constexpr absl::string_view kPhases[] = {"specialized", "optimized", "lowered"};

struct Registry {
  static Registry& Get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  Registry() { List(); }

  // Callers keep pointers into a list, so a change makes a new one and leaves the old ones whole.
  void List() {
    lists.push_back(ListPasses([&](Phase phase, std::vector<PassInfo>& list) {
      for (const CustomPass& pass : custom) {
        if (pass.phase == phase)
          list.push_back({names.emplace_back(pass.name).c_str(), "A custom pass", true});
      }
    }));
  }

  std::mutex mutex;
  std::vector<CustomPass> custom;
  std::deque<std::string> names;
  std::deque<std::vector<PassInfo>> lists;
};

absl::Status CheckSameTypes(const Values& before, const Values& after, const char* what) {
  if (before.size() != after.size())
    return InvalidArgument("it gives ", after.size(), " ", what, "s instead of ", before.size());
  for (size_t i = 0; i < before.size(); ++i) {
    const Shape& shape = before[i].shape();
    if (before[i].dtype() == after[i].dtype() && Generalize(shape, after[i].shape()) == shape)
      continue;
    return InvalidArgument(what, " ", i, " has become ", after[i].type(), " instead of ",
                           before[i].type());
  }
  return absl::OkStatus();
}

GraphOr RunChecked(const CustomPass& pass, const GraphPtr& graph) {
  GraphOr result;
  try {
    result = pass.run(graph);
  } catch (const std::exception& exception) {
    return absl::UnknownError(exception.what());
  }
  if (!result.ok() || *result == graph) return result;
  if (*result == nullptr) return InvalidArgument("it gives no graph");
  TRACEFUSE_RETURN_IF_ERROR(VerifyStructure(**result));
  TRACEFUSE_RETURN_IF_ERROR(VerifyTypes(**result));
  TRACEFUSE_RETURN_IF_ERROR(CheckSameTypes(graph->parameters, (*result)->parameters, "parameter"));
  TRACEFUSE_RETURN_IF_ERROR(CheckSameTypes(graph->results, (*result)->results, "result"));
  // Op functions add public ops, which a back end does not know.
  return pass.phase == Phase::kLowered ? Lower(**result) : result;
}

}  // namespace

absl::Span<const PassInfo> AllPasses() {
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  return registry.lists.back();
}

const PassInfo* FindPass(absl::string_view name) {
  const absl::Span<const PassInfo> passes = AllPasses();
  const auto* pass = std::ranges::find(passes, name, &PassInfo::name);
  return pass == passes.end() ? nullptr : pass;
}

absl::Status CheckOptions(const PipelineOptions& options) {
  if (const std::string& type = options.jit.precision; !type.empty() && type != "bf16")
    return InvalidArgument("unknown precision '", type, "': the only one is bf16");
  if (const std::string& type = options.jit.weights;
      !type.empty() && type != "int8" && type != "int4" && type != "f16" && type != "bf16")
    return InvalidArgument("unknown type of weights '", type, "': choose int8, int4, f16 or bf16");
  for (const std::string& name : options.jit.disabled_passes) {
    const PassInfo* pass = FindPass(name);
    if (pass != nullptr && pass->is_optional) continue;
    if (pass != nullptr) return InvalidArgument("the pass '", name, "' cannot be disabled");
    std::vector<absl::string_view> names;
    for (const PassInfo& each : AllPasses()) names.emplace_back(each.name);
    return InvalidArgument("there is no pass '", name, "'", DidYouMean(name, names));
  }
  return absl::OkStatus();
}

std::vector<CustomPass> CustomPassesOf(Phase phase) {
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  std::vector<CustomPass> passes = registry.custom;
  std::erase_if(passes, [&](const CustomPass& pass) { return pass.phase != phase; });
  return passes;
}

GraphOr RunCustomPass(const CustomPass& pass, const GraphPtr& graph) {
  GraphOr result = RunChecked(pass, graph);
  return result.ok() ? result : WithContext(result.status(), "the pass '", pass.name, "' failed");
}

absl::Status RegisterPass(CustomPass pass) {
  if (pass.name.empty() || !pass.run || static_cast<size_t>(pass.phase) >= std::size(kPhases))
    return InvalidArgument("a pass needs a name, a phase and a function");
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  if (std::ranges::count(registry.lists.back(), pass.name, &PassInfo::name) > 0)
    return absl::AlreadyExistsError(Cat("a pass named '", pass.name, "' is already registered"));
  registry.custom.push_back(std::move(pass));
  registry.List();
  return absl::OkStatus();
}

absl::Status UnregisterPass(const std::string& name) {
  Registry& registry = Registry::Get();
  const std::lock_guard lock(registry.mutex);
  if (std::erase_if(registry.custom, [&](const CustomPass& pass) { return pass.name == name; }) ==
      0)
    return absl::NotFoundError(Cat("there is no custom pass '", name, "'"));
  registry.List();
  return absl::OkStatus();
}

absl::StatusOr<Phase> PhaseFromName(absl::string_view name) {
  const auto* phase = std::ranges::find(kPhases, name);
  if (phase != std::end(kPhases)) return static_cast<Phase>(phase - kPhases);
  return InvalidArgument("there is no phase '", name,
                         "'; they are 'specialized', 'optimized' and 'lowered'");
}

}  // namespace tracefuse
