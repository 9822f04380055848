#include "graph/io/model.h"

#include <algorithm>
#include <filesystem>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "graph/io/checkpoint.h"
#include "graph/io/import.h"
#include "graph/io/model_file.h"
#include "graph/io/proto_values.h"
#include "graph/status.h"
#include "graph/walk.h"

namespace tracefuse {
namespace {

struct CheckpointKey {
  std::string name;
  std::string slice;
};
using CheckpointKeys = absl::flat_hash_map<std::string, CheckpointKey>;  // By the variable's node.

// The name and slice that a RestoreV2 node reads for one of its outputs.
std::optional<CheckpointKey> RestoredKey(Value value) {
  const Node& restore = *value.node();
  if (restore.op() != "RestoreV2" || restore.inputs().size() != 3) return std::nullopt;
  std::vector<std::string> strings;
  for (Value list : {restore.input(1), restore.input(2)}) {
    const Tensor* tensor = list.constant();
    if (!tensor || tensor->dtype() != DType::kString || value.index() >= tensor->size()) {
      return std::nullopt;
    }
    strings.push_back(tensor->elements<std::string>()[value.index()]);
  }
  return CheckpointKey{strings[0], strings[1]};
}

// Learns which tensor of the checkpoint belongs to which variable as TensorFlow's own loader does:
// from the saver's nodes, which assign what RestoreV2 reads. `arguments` holds the main graph's
// values for a function's parameters.
void FindRestoredVariables(const Graph& graph, const Values& arguments,
                           absl::flat_hash_set<const Graph*>& seen, CheckpointKeys& keys) {
  if (!seen.insert(&graph).second || arguments.size() != graph.parameters.size()) return;
  absl::flat_hash_map<Value, Value> bound;
  for (int i = 0; i < arguments.size(); ++i) bound[graph.parameters[i]] = arguments[i];
  const auto outermost = [&](Value value) {
    const auto found = bound.find(value = SkipIdentities(value));
    return found == bound.end() ? value : found->second;
  };
  for (const Node* node : graph.nodes()) {
    if ((node->op() == "Assign" || node->op() == "AssignVariableOp") &&
        node->inputs().size() == 2) {
      if (const auto key = RestoredKey(SkipIdentities(node->input(1)))) {
        keys.emplace(outermost(node->input(0)).node()->name(), *key);
      }
    } else if (const GraphPtr& body = node->attrs().Get<FunctionAttr>("f").body;
               body && IsCall(*node)) {
      Values operands;
      for (Value input : node->inputs()) operands.push_back(outermost(input));
      FindRestoredVariables(*body, operands, seen, keys);
    }
  }
}

std::string CheckpointPrefix(const ModelFile& file) {
  if (file.format == ModelFormat::kSavedModel) {
    return std::filesystem::path(file.path).parent_path() / "variables" / "variables";
  }
  return std::string(absl::StripSuffix(file.path, ".meta"));
}

void AttachCheckpoint(const ModelFile& file, Model& model) {
  absl::StatusOr<Checkpoint> checkpoint = InvalidArgument(
      "a GraphDef holds no values for its variables; give the SavedModel, the checkpoint's .meta "
      "file or a frozen graph");
  CheckpointKeys keys;
  if (file.format != ModelFormat::kGraphDef && !file.path.empty()) {
    checkpoint = Checkpoint::Open(CheckpointPrefix(file));
    absl::flat_hash_set<const Graph*> seen;
    FindRestoredVariables(*model.graph, {}, seen, keys);
  }
  model.read_variable = [checkpoint = std::move(checkpoint),
                         keys = std::move(keys)](const Node& variable) -> absl::StatusOr<Tensor> {
    TRACEFUSE_RETURN_IF_ERROR(checkpoint.status());
    const auto key = keys.find(variable.name());
    // A saver made after the graph was exported uses the nodes' names.
    if (key == keys.end()) return checkpoint->Read(variable.name());
    return checkpoint->Read(key->second.name, key->second.slice);
  };
}

std::vector<SignatureTensor> ReadTensors(
    const google::protobuf::RepeatedPtrField<proto::SignatureDef::Entry>& entries) {
  std::vector<SignatureTensor> tensors;
  for (const auto& entry : entries) {
    const proto::TensorInfo& info = entry.value();
    Shape shape = ShapeFromProto(info.tensor_shape()).value_or(Shape());
    if (shape.rank() == 0) shape = Shape();  // Old exporters left the shape out.
    tensors.push_back({entry.key(), info.name(), {DTypeFromProto(info.dtype()), shape}});
  }
  std::ranges::sort(tensors, {}, &SignatureTensor::key);
  return tensors;
}

absl::StatusOr<Model> ToModel(ModelFile file) {
  proto::MetaGraphDef& meta = file.meta_graph;
  Model model{.format = file.format,
              .is_text = file.is_text,
              .producer = meta.graph_def().versions().producer(),
              .tensorflow_version = meta.meta_info_def().tensorflow_version()};
  TRACEFUSE_ASSIGN_OR_RETURN(model.graph, ImportGraph(*meta.mutable_graph_def()));
  for (const auto& entry : meta.signature_def()) {
    if (absl::StartsWith(entry.key(), "__saved_model_")) continue;  // Set-up ops.
    model.signatures.push_back(
        {entry.key(), ReadTensors(entry.value().inputs()), ReadTensors(entry.value().outputs())});
  }
  std::ranges::sort(model.signatures, {}, &Signature::key);
  AttachCheckpoint(file, model);
  return model;
}

}  // namespace

absl::StatusOr<Model> LoadModel(const std::string& path) {
  TRACEFUSE_ASSIGN_OR_RETURN(ModelFile file, ReadModelFile(path));
  absl::StatusOr<Model> model = ToModel(std::move(file));
  TRACEFUSE_RETURN_IF_ERROR(WithContext(model.status(), "'", path, "'"));
  return model;
}

absl::StatusOr<Model> ParseModel(absl::string_view bytes) {
  TRACEFUSE_ASSIGN_OR_RETURN(ModelFile file, ParseModelFile(bytes));
  return ToModel(std::move(file));
}

}  // namespace tracefuse
