#include "passes/registry.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "passes/verify.h"

namespace tracefuse {
namespace {

// In the order of pipeline.cc.
constexpr PassInfo kPasses[] = {
    {"prune", "Keep what the outputs need", false},
    {"convert-arrays", "Turn TensorFlow 1's tensor arrays into lists", false},
    {"functionalize", "Turn Switch, Merge, Enter and Exit into If and While", false},
    {"inline-calls", "Replace calls by their functions' nodes", false},
    {"trim-control-flow", "Drop the unread results of loops and branches", true},
    {"resolve-state", "Make variables constants, and what changes explicit", false},
    {"specialize", "Infer shapes from the inputs', and fold constants", false},
    {"densify-lists", "Store lists of known shape as plain tensors", true},
    {"simplify-algebra", "Remove ops that change nothing", true},
    {"dilate-convolutions", "Turn SpaceToBatchND round a convolution into dilation", true},
    {"fold-padding", "Fold zero padding into convolutions", true},
    {"fold-batch-norm", "Fold constant scales and shifts into weights", true},
    {"merge-common", "Compute equal nodes once", true},
    {"cluster", "Divide the graph between the compiler and the host", false},
    {"lower", "Decompose ops into primitives", false},
    {"simplify-primitives", "Fold constants, join moves, hoist loop invariants", true},
    {"hoist-products", "Multiply a recurrent loop's inputs before the loop", true},
    {"merge-primitives", "Compute equal primitives once", true},
    {"narrow-to-slices", "Compute only the part of a value that is read", true},
    {"merge-products", "Join products that share their left operand", true},
};

// By Phase.
struct PhaseInfo {
  const char* name;
  const char* followed_by;  // A built-in pass, or nothing at the end.
};
constexpr PhaseInfo kPhases[] = {
    {"specialized", "densify-lists"}, {"optimized", "cluster"}, {"lowered", ""}};

struct Registry {
  static Registry& Get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  Registry() { List(); }

  // Callers keep pointers into a list, so a change makes a new one and leaves the old ones whole.
  void List() {
    std::vector<PassInfo>& list = lists.emplace_back(std::begin(kPasses), std::end(kPasses));
    for (const CustomPass& pass : custom) {
      const absl::string_view next = kPhases[static_cast<int>(pass.phase)].followed_by;
      list.insert(std::ranges::find(list, next, &PassInfo::name),
                  {names.emplace_back(pass.name).c_str(), "A custom pass", true});
    }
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

bool GivesTypes(const PassInfo& pass) {
  const auto place = [](absl::string_view name) {
    return std::ranges::find(kPasses, name, &PassInfo::name);
  };
  return place(pass.name) >= place("specialize");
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
  const auto* phase = std::ranges::find(kPhases, name, &PhaseInfo::name);
  if (phase != std::end(kPhases)) return static_cast<Phase>(phase - kPhases);
  return InvalidArgument("there is no phase '", name,
                         "'; they are 'specialized', 'optimized' and 'lowered'");
}

}  // namespace tracefuse
