// What can be told of an ONNX model's nodes without translating them.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/io/onnx/tensors.h"

namespace tracefuse::onnx {

using Nodes = google::protobuf::RepeatedPtrField<schema::Node>;

// "Conv", or "com.microsoft.FusedConv".
std::string QualifiedName(const std::string& domain, const std::string& op);
std::string OpOf(const schema::Node& node);
// Its own name or, without one, its first output's.
std::string NameOf(const schema::Node& node);

// The tensors that a node reads, also from inside its graphs.
std::vector<std::string> NamesRead(const schema::Node& node);
// Each node after those whose outputs it reads.
absl::StatusOr<std::vector<const schema::Node*>> InOrder(const Nodes& nodes);
// Adds how often each op occurs in the graphs of these nodes' attributes.
void CountNestedOps(const Nodes& nodes, std::map<std::string, int64_t>& counts);

// Something that is not supported, such as "Conv with the attribute 'tilt'".
struct Obstacle {
  std::string what;
  std::string node;
};

// A model's own functions.
class Functions {
 public:
  explicit Functions(const schema::Model& model);

  // The function that the node calls, or null.
  const schema::Function* Called(const schema::Node& node) const;
  // Refuses functions that call themselves, and calls that would give too many nodes.
  absl::Status CheckInlinedSize(const Nodes& nodes) const;

  std::vector<Obstacle> OwnObstacles(const schema::Node& node) const;
  // Those in the node's graphs, and in the functions that it calls.
  std::vector<Obstacle> InnerObstacles(const schema::Node& node) const;

 private:
  using Sizes = std::map<const schema::Function*, int64_t>;
  absl::StatusOr<int64_t> InlinedSize(const Nodes& nodes, int depth, Sizes& sizes) const;

  std::map<std::pair<std::string, std::string>, const schema::Function*> by_name_and_overload_;
};

}  // namespace tracefuse::onnx
