// MLIR's bytecode, in its versions 0 to 6, as a tree of operations. It knows no op's meaning.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/io/stablehlo/attributes.h"

namespace tracefuse::stablehlo {

inline constexpr absl::string_view kBytecodeMagic = "ML\xefR";

// An argument of a region, or a result of an operation.
struct Definition {
  size_t id;      // Distinct throughout the module.
  uint64_t type;  // Like every attribute below, an index into the module's table.
};

struct Region;

struct Operation {
  absl::string_view dialect;
  absl::string_view name;  // With its version, as in "gather_v2".
  uint64_t location = 0;
  std::optional<uint64_t> dictionary;
  // From version 5 on, the op's own attributes are here and not in the dictionary: an index for
  // each, in the order of their names, which the file does not give.
  absl::string_view properties;
  std::vector<Definition> operands;
  std::vector<Definition> results;
  std::vector<Region> regions;
};

// A region's only block.
struct Region {
  std::vector<Definition> arguments;
  std::vector<Operation> operations;
};

struct Module {
  std::string producer;  // Such as "StableHLO_v1.15.0".
  std::unique_ptr<AttributeTable> table;
  std::optional<uint64_t> dictionary;
  Region body;
};

// For use in a rule. The module refers to `bytes`, and its tensors do if `owner` keeps those alive.
Module ReadModule(absl::string_view bytes, std::shared_ptr<const void> owner);

}  // namespace tracefuse::stablehlo
