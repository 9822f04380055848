#include "passes/optimize/merge_common.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"

namespace tracefuse {
namespace {

// Enough of a weight to tell it from others, without reading it all.
constexpr int64_t kHashedBytes = 4096;

size_t HashOf(const Attr& attr) {
  if (const auto* number = std::get_if<int64_t>(&attr)) return absl::HashOf(*number);
  if (const auto* number = std::get_if<float>(&attr)) return absl::HashOf(*number);
  if (const auto* numbers = std::get_if<Dims>(&attr)) return absl::HashOf(*numbers);
  if (const auto* text = std::get_if<std::string>(&attr)) return absl::HashOf(*text);
  const auto* tensor = std::get_if<Tensor>(&attr);
  if (tensor == nullptr) return 0;
  if (tensor->dtype() == DType::kString) return absl::HashOf(tensor->elements<std::string>());
  const auto* bytes = reinterpret_cast<const char*>(tensor->data());
  return absl::HashOf(tensor->dims(),
                      absl::string_view(bytes, std::min(tensor->bytes(), kHashedBytes)));
}

}  // namespace

GraphOr MergeCommonNodes(const GraphPtr& graph) {
  Rewriter rewriter;
  absl::flat_hash_map<size_t, absl::InlinedVector<const Node*, 1>> by_hash;
  const auto visit = [&](const Node& node, const Values& inputs) -> Values {
    if (!Bodies(node.attrs()).empty()) {
      NodeSpec spec = WithInputs(node, inputs);
      spec.attrs = rewriter.Checked(MapBodies(spec.attrs, MergeCommonNodes));
      return rewriter.Append(std::move(spec));
    }
    if (node.def()->is_stateful) return rewriter.Copy(node, inputs);
    size_t hash = absl::HashOf(node.def(), inputs);
    for (const auto& [name, attr] : node.attrs()) hash = absl::HashOf(hash, HashOf(attr));
    auto& candidates = by_hash[hash];
    for (const Node* other : candidates) {
      if (other->def() == node.def() && other->inputs() == inputs &&
          other->attrs() == node.attrs()) {
        return other->outputs();
      }
    }
    Values outputs = rewriter.Copy(node, inputs);
    candidates.push_back(rewriter.graph().nodes().back());
    return outputs;
  };
  return rewriter.Finish(rewriter.Walk(*graph, rewriter.CopyParameters(*graph), visit));
}

}  // namespace tracefuse
