// Sizes that depend on data, as variable dims. Such a dim has a bound, and a kernel sets its value:
//
//   i = where(mask[n])    =>    k = sum(mask);  set_size(count, k);  i = compact(mask)[:count]
//
// The specialiser asks for this when a graph must compile as a whole. Everything here adds to the
// current builder, inside a rule.
#pragma once

#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "graph/ir/builder.h"

namespace tracefuse {

// The checked op's results as sizes, if its inputs are constants and sizes.
std::optional<Values> FoldWithSizes(const NodeSpec& spec);

// `x` padded to these dims, and cut down to them.
Value Widened(const Value& x, const Dims& dims);
Value Narrowed(const Value& x, const Dims& dims);

// The refusal that asks the user for the range of a size.
std::string AskForRange(const std::string& name);
// For such a refusal: the value of --dim that it proposes.
std::optional<std::string> RangeAskedFor(const absl::Status& refusal);

class DataSizes {
 public:
  // `ranges` are the user's, by the name of a node.
  using Ranges = absl::flat_hash_map<std::string, std::pair<int64_t, int64_t>>;
  explicit DataSizes(Ranges ranges) : ranges_(std::move(ranges)) {}

  // The results of an op that would run on the host, if they have a bound.
  std::optional<Values> Bounded(const NodeSpec& spec);
  // Replaces each input that decides the op's shapes, and that is computed from data, by sizes.
  // `infer` must then infer the op's types again. Refuses a dim that nothing bounds.
  void Resolve(NodeSpec& spec, absl::FunctionRef<void()> infer);

  // A variable that no other value has.
  int64_t NewDim(const std::string& name, int64_t least, int64_t most);
  // One with the range that the user gave for `name`. Without that, it refuses.
  int64_t UsersDim(const std::string& name);

 private:
  Value AsSizes(const Value& x);
  // The second input of an op that bounds it by its first, as sizes. Nothing for any other op.
  Value ImpliedSizes(const NodeSpec& spec, const Value& given);

  Ranges ranges_;
  absl::flat_hash_map<std::string, int> name_counts_;
  absl::flat_hash_map<int64_t, std::string> unbounded_;  // The names of their nodes.
};

}  // namespace tracefuse
