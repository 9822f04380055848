#include "graph/ir/op_def.h"

#include <algorithm>
#include <mutex>
#include <shared_mutex>

#include "absl/container/flat_hash_map.h"
#include "graph/ops/define.h"

namespace tracefuse {
namespace {

// The built-in ops never change, so looking one up takes no lock.
struct Registry {
  Registry() {
    RegisterBuiltinOps(library);
    for (const std::unique_ptr<OpDef>& def : library.defs()) builtin.emplace(def->name, def.get());
  }

  OpLibrary library;
  absl::flat_hash_map<absl::string_view, const OpDef*> builtin;
  std::shared_mutex mutex;
  absl::flat_hash_map<std::string, std::unique_ptr<OpDef>> custom;
};

Registry& TheRegistry() {
  static auto* const registry = new Registry;
  return *registry;
}

}  // namespace

const OpDef* FindOp(absl::string_view name) {
  Registry& registry = TheRegistry();
  if (const auto found = registry.builtin.find(name); found != registry.builtin.end()) {
    return found->second;
  }
  const std::shared_lock lock(registry.mutex);
  const auto found = registry.custom.find(name);
  return found == registry.custom.end() ? nullptr : found->second.get();
}

std::vector<const OpDef*> AllOps() {
  Registry& registry = TheRegistry();
  std::vector<const OpDef*> ops;
  for (const auto& [name, def] : registry.builtin) {
    if (!def->name.starts_with("prim.") && !def->name.starts_with('_')) ops.push_back(def);
  }
  const std::shared_lock lock(registry.mutex);
  for (const auto& [name, def] : registry.custom) ops.push_back(def.get());
  std::ranges::sort(ops, {}, &OpDef::name);
  return ops;
}

absl::Status RegisterOp(OpDef def) {
  Registry& registry = TheRegistry();
  const std::unique_lock lock(registry.mutex);
  const std::string name = def.name;
  if (registry.builtin.contains(name) || registry.custom.contains(name)) {
    return absl::AlreadyExistsError(Cat("an op named '", name, "' is already registered"));
  }
  registry.custom.emplace(name, std::make_unique<OpDef>(std::move(def)));
  return absl::OkStatus();
}

int64_t ArgCount(const ArgDef& arg, const AttrMap& attrs) {
  if (!arg.count_attr.empty()) return attrs.Int(arg.count_attr);
  if (arg.type_list_attr.empty()) return 1;
  return std::ssize(attrs.Get<std::vector<DType>>(arg.type_list_attr));
}

std::vector<int> StaticInputs(const NodeSpec& spec) {
  std::vector<int> positions;
  if (spec.def == nullptr) return positions;
  const OpDef& def = *spec.def;
  const OpCall call{def, spec.inputs, spec.attrs, spec.types};
  int position = 0;
  for (const ArgDef& arg : def.inputs) {
    for (int64_t i = ArgCount(arg, spec.attrs); i > 0 && position < spec.inputs.size();
         --i, ++position) {
      if (arg.is_static && (def.waives_static == nullptr || !def.waives_static(call, position))) {
        positions.push_back(position);
      }
    }
  }
  return positions;
}

std::vector<int> StaticInputs(const Node& node) { return StaticInputs(node.spec()); }

}  // namespace tracefuse
