#include "graph/io/tensorflow/importer.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "graph/base/status.h"
#include "graph/io/tensorflow/import.h"
#include "graph/io/tensorflow/model_file.h"
#include "graph/io/tensorflow/proto_values.h"
#include "graph/io/tensorflow/restore.h"
#include "graph/ir/walk.h"
#include "graph/ops/tables.h"

namespace tracefuse {
namespace {

// There are three ways to name it, which TensorFlow's loader tries in this order.
std::vector<std::string> SetUpNames(const proto::MetaGraphDef& meta) {
  for (const auto& signature : meta.signature_def()) {
    if (signature.key() == "__saved_model_init_op" && !signature.value().outputs().empty())
      return {signature.value().outputs(0).value().name()};
  }
  for (const char* key : {"saved_model_main_op", "legacy_init_op"}) {
    for (const auto& collection : meta.collection_def()) {
      const auto& names = collection.value().node_list().value();
      if (collection.key() == key) return {names.begin(), names.end()};
    }
  }
  return {};
}

absl::Status FindSetUp(const proto::MetaGraphDef& meta, Model& model) {
  for (const std::string& name : SetUpNames(meta)) {
    if (model.set_up.emplace_back(NodeOfTensor(*model.graph, name)) == nullptr)
      return InvalidArgument("the model's set-up op '", name, "' does not exist");
  }
  return absl::OkStatus();
}

// Other files have no set-up op: whoever loads them runs the initializers of their tables.
void FindTableInitializers(Model& model) {
  for (const Node* node : model.graph->nodes()) {
    const auto is_restored = [](const Value& input) {
      return SkipIdentities(input).node()->op() == "RestoreV2";
    };
    if (FillsTable(*node) && node->def() != nullptr &&
        std::ranges::none_of(node->inputs(), is_restored))
      model.set_up.push_back(node);
  }
}

absl::Status ReadDefaults(proto::SignatureDef& definition, Signature& signature) {
  for (auto& entry : *definition.mutable_defaults()) {
    const auto input = std::ranges::find(signature.inputs, entry.key(), &SignatureTensor::key);
    if (input == signature.inputs.end()) continue;
    absl::StatusOr<Tensor> value = TakeTensor(*entry.mutable_value());
    TRACEFUSE_RETURN_IF_ERROR(
        WithContext(value.status(), "the default of input '", input->key, "'"));
    input->default_value = *std::move(value);
  }
  return absl::OkStatus();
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

absl::StatusOr<Model> Import(const ModelSource& source) {
  TRACEFUSE_ASSIGN_OR_RETURN(ModelFile file, ParseModelFile(source.bytes));
  file.path = source.path;
  proto::MetaGraphDef& meta = file.meta_graph;
  constexpr const char* kFormats[] = {"GraphDef", "MetaGraphDef", "SavedModel"};
  const int producer = meta.graph_def().versions().producer();
  const std::string& release = meta.meta_info_def().tensorflow_version();
  Model model{.format = kFormats[static_cast<int>(file.format)],
              .details = Cat(file.is_text ? " as text" : "", ", producer ", producer,
                             release.empty() ? "" : ", TensorFlow " + release),
              .version = producer};
  TRACEFUSE_ASSIGN_OR_RETURN(model.graph, ImportGraph(*meta.mutable_graph_def()));
  TRACEFUSE_RETURN_IF_ERROR(RefuseAmbiguousKeys(meta.signature_def(), "signature"));
  for (auto& entry : *meta.mutable_signature_def()) {
    if (absl::StartsWith(entry.key(), "__saved_model_")) continue;  // Set-up ops.
    TRACEFUSE_RETURN_IF_ERROR(RefuseAmbiguousKeys(entry.value().inputs(), "signature's input"));
    TRACEFUSE_RETURN_IF_ERROR(RefuseAmbiguousKeys(entry.value().outputs(), "signature's output"));
    model.signatures.push_back(
        {entry.key(), ReadTensors(entry.value().inputs()), ReadTensors(entry.value().outputs())});
    TRACEFUSE_RETURN_IF_ERROR(ReadDefaults(*entry.mutable_value(), model.signatures.back()));
  }
  std::ranges::sort(model.signatures, {}, &Signature::key);
  if (file.format == ModelFormat::kSavedModel) TRACEFUSE_RETURN_IF_ERROR(FindSetUp(meta, model));
  if (file.format != ModelFormat::kSavedModel) FindTableInitializers(model);
  model.read_variable = CheckpointReader(file, *model.graph);
  return model;
}

}  // namespace

Importer TensorFlowImporter() {
  return {[](absl::string_view) { return true; }, Import};
}

}  // namespace tracefuse
