#include "passes/normalize/variables.h"

#include "graph/ops/seeding.h"

namespace tracefuse {
namespace {

// The shared name with which a VarHandleOp asks for a variable of its own.
constexpr char kAnonymous[] = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
constexpr char kDefaultContainer[] = "localhost";

bool IsAnonymous(const Node& node) { return node.attrs().String("shared_name") == kAnonymous; }

}  // namespace

int VariableTable::Find(const Node& node) {
  const AttrMap& attrs = node.attrs();
  const bool is_random = IsRandom(node.spec());
  if (is_random && !HasSeed(node.spec())) return kRandomCounter;
  const bool counts =
      is_random || (node.op() == "Print" && attrs.Find("first_n") && attrs.Int("first_n") >= 0);
  if (!counts && !IsVariable(node)) return -1;

  decltype(ids_)::key_type key = {"", "", &node};
  if (counts && attrs.Find(kCopyOfAttr)) {
    key = {"", attrs.String(kCopyOfAttr), nullptr};
  } else if (!counts && !IsAnonymous(node)) {
    const std::string& container = attrs.String("container");
    const std::string& shared = attrs.String("shared_name");
    // Only a reference variable takes its node's name in the place of an empty one.
    const bool takes_name = shared.empty() && node.op() != "VarHandleOp";
    key = {container.empty() ? kDefaultContainer : container, takes_name ? node.name() : shared,
           nullptr};
  }
  const auto [entry, is_new] = ids_.emplace(key, all_.size());
  if (is_new && counts) {
    all_.push_back({node.name() + "/counter", nullptr, Tensor::Scalar<int64_t>(0)});
  } else if (is_new) {
    const auto& [container, name, own] = key;
    all_.push_back({node.name(), &node, std::nullopt,
                    own != nullptr ? Cat("node ", node.name())
                                   : Cat("variable ", container.size(), ' ', container, name)});
  }
  return entry->second;
}

absl::Status VariableTable::Load(int id) {
  Variable& variable = all_[id];
  if (variable.initial) return absl::OkStatus();
  absl::StatusOr<Tensor> initial = InvalidArgument("it has no value");
  if (read_) initial = read_(*variable.node);
  TRACEFUSE_RETURN_IF_ERROR(WithContext(initial.status(), "variable '", variable.name, "'"));
  variable.initial = *std::move(initial);
  return absl::OkStatus();
}

}  // namespace tracefuse
