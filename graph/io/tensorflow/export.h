// Writing graphs as GraphDefs that TensorFlow loads.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/ir/graph.h"

namespace tracefuse {

enum class Encoding { kBinary, kText };

// Nodes keep their names where those are valid and unique, and parameters come first in that.
// Nested graphs become the function library. A GraphDef does not record results: the caller names
// them, and gives them control inputs from any effects that must run.
absl::StatusOr<std::string> SerializeGraph(const Graph& graph, Encoding encoding);

// By node id: the name that SerializeGraph gives each node of the main graph.
std::vector<std::string> ExportedNames(const Graph& graph);

// As text if the path ends in ".pbtxt", and otherwise in binary.
absl::Status SaveGraph(const Graph& graph, const std::string& path);

// The GraphDef of a model file as it is stored, with devices, annotations and unused functions.
// Fields that our schemas lack survive in binary.
absl::StatusOr<std::string> SerializeStoredGraph(const std::string& path, Encoding encoding);

}  // namespace tracefuse
