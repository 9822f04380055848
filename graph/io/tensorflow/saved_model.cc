#include "graph/io/tensorflow/saved_model.h"

#include <fnmatch.h>

#include <filesystem>

#include "graph/io/staged_files.h"
#include "graph/io/tensorflow/checkpoint.h"
#include "graph/io/tensorflow/export.h"
#include "graph/io/tensorflow/proto_values.h"
#include "graph/ir/builder.h"
#include "proto/saved_model.pb.h"

namespace tracefuse {
namespace {

namespace fs = std::filesystem;

constexpr char kShardFile[] = "variables/variables.data-00000-of-00001";

Tensor Strings(const std::vector<std::string>& strings, Dims dims) {
  Tensor tensor(DType::kString, std::move(dims));
  std::ranges::copy(strings, tensor.mutable_elements<std::string>().begin());
  return tensor;
}

// The nodes that the MetaGraphDef refers to.
struct Landmarks {
  Values inputs;
  Values outputs;
  Values handles;
  Values reads;
  std::vector<Node*> restores;
  Value file_name;
  Value saved;
  Node* restore_all = nullptr;
};

// The function with variables for parameters, and the nodes that save and restore those. They are
// added unchecked, with exactly the attrs that TensorFlow wants.
class ServingGraph {
 public:
  explicit ServingGraph(const ModelToSave& model) : model_(model) {}

  absl::StatusOr<GraphPtr> Build() {
    const Graph& function = *model_.graph;
    for (size_t i = 0; i < model_.input_keys.size(); ++i)
      marks.inputs.push_back(
          builder_.Parameter(function.parameters[i].type(), model_.input_keys[i]));
    Values operands = marks.inputs;
    std::vector<Node*> all_reads;
    for (const auto& [name, value] : model_.variables) {
      const AttrMap attrs = {
          {"dtype", value.dtype()}, {"shape", Shape(value.dims())}, {"shared_name", "v/" + name}};
      marks.handles.push_back(Add(name, "VarHandleOp", {}, attrs, {{DType::kResource}})->output());
      all_reads.push_back(ReadVariable(name + "/Read", marks.handles.back(), value));
      operands.push_back(marks.reads.emplace_back(all_reads.back()->output()));
    }
    const Values results = builder_.Inline(function, operands);
    TRACEFUSE_RETURN_IF_ERROR(builder_.status());

    // A write waits for every read, and for the checks that could fail the call.
    std::vector<Node*> before = builder_.graph().effects;
    before.insert(before.end(), all_reads.begin(), all_reads.end());
    for (const Value& result : results) before.push_back(result.node());
    std::vector<Node*> writes;
    if (!model_.written.empty()) before = {Add("computed", "NoOp", {}, {}, {}, before)};
    for (size_t i = 0; i < model_.written.size(); ++i)
      writes.push_back(
          Assign(model_.written[i], "/Assign", results[model_.output_keys.size() + i], before));
    for (size_t i = 0; i < model_.output_keys.size(); ++i) {
      marks.outputs.push_back(Add("serving/" + model_.output_keys[i], "Identity", {results[i]},
                                  {{"T", results[i].dtype()}}, {results[i].type()}, writes)
                                  ->output());
    }
    if (!model_.variables.empty()) AddSaver();
    return builder_.Finish(marks.outputs);
  }

  Landmarks marks;

 private:
  Node* Add(std::string name, std::string op, Values inputs, AttrMap attrs, std::vector<Type> types,
            std::vector<Node*> after = {}) {
    return builder_.graph().Add({.name = std::move(name),
                                 .op = std::move(op),
                                 .inputs = std::move(inputs),
                                 .control_inputs = std::move(after),
                                 .attrs = std::move(attrs),
                                 .types = std::move(types)});
  }

  Node* ReadVariable(std::string name, const Value& handle, const Tensor& like) {
    return Add(std::move(name), "ReadVariableOp", {handle}, {{"dtype", like.dtype()}},
               {{like.dtype(), like.dims()}});
  }

  Node* Assign(size_t variable, const char* suffix, const Value& value, std::vector<Node*> after) {
    return Add(model_.variables[variable].name + suffix, "AssignVariableOp",
               {marks.handles[variable], value}, {{"dtype", value.dtype()}}, {}, std::move(after));
  }

  void AddSaver() {
    std::vector<std::string> names;
    std::vector<DType> dtypes;
    std::vector<Type> types;
    for (const auto& [name, value] : model_.variables) {
      names.push_back(name);
      types.push_back({dtypes.emplace_back(value.dtype())});
    }
    const Type text{DType::kString};
    marks.file_name =
        Add("save/filename", "PlaceholderWithDefault", {Constant(Strings({"model"}, {}))},
            {{"dtype", DType::kString}, {"shape", Shape::Scalar()}}, {text})
            ->output();
    Values operands = {marks.file_name, Constant(Strings(names, {std::ssize(names)})),
                       Constant(Strings({}, {std::ssize(names)}))};
    const Node* restore = Add("save/RestoreV2", "RestoreV2", operands, {{"dtypes", dtypes}}, types);
    for (int i = 0; i < names.size(); ++i)
      marks.restores.push_back(Assign(i, "/Restore", restore->output(i), {}));
    marks.restore_all = Add("save/restore_all", "NoOp", {}, {}, {}, marks.restores);
    operands.insert(operands.end(), marks.reads.begin(), marks.reads.end());
    Node* save = Add("save/SaveV2", "SaveV2", operands, {{"dtypes", dtypes}}, {});
    marks.saved = Add("save/control_dependency", "Identity", {marks.file_name},
                      {{"T", DType::kString}}, {text}, {save})
                      ->output();
  }

  const ModelToSave& model_;
  Builder builder_;
};

absl::StatusOr<std::string> Serialize(const ModelToSave& model) {
  ServingGraph serving(model);
  TRACEFUSE_ASSIGN_OR_RETURN(const GraphPtr graph, serving.Build());
  const Landmarks& marks = serving.marks;
  proto::SavedModel saved;
  saved.set_saved_model_schema_version(1);
  proto::MetaGraphDef& meta = *saved.add_meta_graphs();
  meta.mutable_meta_info_def()->add_tags("serve");
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string bytes, SerializeGraph(*graph, Encoding::kBinary));
  if (!meta.mutable_graph_def()->ParseFromString(bytes))
    return absl::InternalError("the graph does not read back");
  // Nodes are written in order, but may have been renamed.
  const auto name = [&](const Node* node) { return meta.graph_def().node(node->id()).name(); };
  const auto tensor = [&](const Value& value) { return name(value.node()) + ":0"; };

  proto::MetaGraphDef::SignatureEntry& signature = *meta.add_signature_def();
  signature.set_key("serving_default");
  signature.mutable_value()->set_method_name("tensorflow/serving/predict");
  const auto describe = [&](const std::string& key, const Value& value,
                            proto::SignatureDef::Entry& entry) {
    entry.set_key(key);
    proto::TensorInfo& info = *entry.mutable_value();
    info.set_name(tensor(value));
    info.set_dtype(static_cast<proto::DataType>(value.dtype()));
    ShapeToProto(value.shape(), *info.mutable_tensor_shape());
  };
  for (size_t i = 0; i < marks.inputs.size(); ++i)
    describe(model.input_keys[i], marks.inputs[i], *signature.mutable_value()->add_inputs());
  for (size_t i = 0; i < marks.outputs.size(); ++i)
    describe(model.output_keys[i], marks.outputs[i], *signature.mutable_value()->add_outputs());
  if (model.variables.empty()) return saved.SerializeAsString();

  proto::MetaGraphDef::SaverDef& saver = *meta.mutable_saver_def();
  saver.set_filename_tensor_name(tensor(marks.file_name));
  saver.set_save_tensor_name(tensor(marks.saved));
  saver.set_restore_op_name(name(marks.restore_all));
  saver.set_version(proto::MetaGraphDef::SaverDef::V2);
  // TensorFlow 2 makes a tf.Variable of each variable in these collections.
  for (const char* key : {"variables", "trainable_variables"}) {
    proto::MetaGraphDef::CollectionEntry& entry = *meta.add_collection_def();
    entry.set_key(key);
    for (size_t i = 0; i < marks.handles.size(); ++i) {
      proto::VariableDef variable;
      variable.set_variable_name(tensor(marks.handles[i]));
      variable.set_initializer_name(name(marks.restores[i]));
      variable.set_snapshot_name(tensor(marks.reads[i]));
      variable.set_is_resource(true);
      variable.set_trainable(IsFloat(marks.reads[i].dtype()));
      if (variable.trainable() || entry.key() == "variables")
        entry.mutable_value()->mutable_bytes_list()->add_value(variable.SerializeAsString());
    }
  }
  return saved.SerializeAsString();
}

// Removes what describes an older model in the folder, and would be taken for this one's. Assets
// stay: they are the user's own files, and a model reads only those that its graph names.
void RemoveOlderFiles(const fs::path& folder, StagedFiles& files) {
  for (const char* file : {"fingerprint.pb", "keras_metadata.pb", "saved_model.pbtxt",
                           "saved_model.cpb", "debug/saved_model_debug_info.pb"}) {
    files.Remove(file);
  }
  std::error_code ignored;
  for (const fs::path& path : fs::directory_iterator(folder / "variables", ignored)) {
    const std::string file = "variables" / path.filename();
    if (file != kShardFile &&
        fnmatch("variables/variables.data-[0-9]*-of-*[0-9]", file.c_str(), 0) == 0)
      files.Remove(file);
  }
}

}  // namespace

absl::Status WriteSavedModel(const ModelToSave& model, const std::string& folder) {
  if (model.output_keys.empty())
    return InvalidArgument("a signature needs an output, or nothing would make it run");
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, value] : model.variables) {
    if (!IsNumeric(value.dtype()))
      return InvalidArgument("the variable '", name, "' is ", value.dtype(),
                             ", which cannot be saved");
    tensors[name] = value;
  }
  const CheckpointFiles checkpoint = SerializeCheckpoint(tensors);
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string graph, Serialize(model));

  std::error_code error;
  fs::create_directories(fs::path(folder) / "variables", error);
  if (error) return InvalidArgument("cannot write into '", folder, "': ", error.message());
  return StagedFiles::Replace(folder, "saved_model.pb", [&](StagedFiles& files) -> absl::Status {
    RemoveOlderFiles(folder, files);
    TRACEFUSE_RETURN_IF_ERROR(files.Write(kShardFile, checkpoint.shard));
    TRACEFUSE_RETURN_IF_ERROR(files.Write("variables/variables.index", checkpoint.index));
    return files.Write("saved_model.pb", graph);
  });
}

}  // namespace tracefuse
