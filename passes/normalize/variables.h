// The variables of one model, and which nodes mean the same one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "passes/normalize/resolve_state.h"

namespace tracefuse {

// They are numbered in the order in which they are met. Counters, which stand for what TensorFlow
// keeps inside its random and printing ops, are variables too.
class VariableTable {
 public:
  struct Variable {
    std::string name;
    const Node* node = nullptr;  // Null for a counter.
    std::optional<Tensor> initial;
    std::string key;  // As StateValue::key.

    bool is_reference() const { return node != nullptr && node->op() != "VarHandleOp"; }
  };

  // The counter that all random ops without a seed share.
  static constexpr int kRandomCounter = 0;

  explicit VariableTable(const VariableReader& read) : read_(read) {}

  const Variable& operator[](int id) const { return all_[id]; }

  // The variable that a node makes, or the counter that it keeps; -1 if it has neither.
  int Find(const Node& node);
  // Reads the variable's first value, unless that is known already.
  absl::Status Load(int id);

 private:
  const VariableReader& read_;
  std::vector<Variable> all_ = {{"random_counter", nullptr, Tensor::Scalar<int64_t>(0), "random"}};
  // By container and name, or else by node.
  absl::flat_hash_map<std::tuple<std::string, std::string, const Node*>, int> ids_;
};

}  // namespace tracefuse
