#include "graph/io/tensorflow/restore.h"

#include <filesystem>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "graph/base/status.h"
#include "graph/io/tensorflow/checkpoint.h"
#include "graph/io/tensorflow/import.h"
#include "graph/ir/walk.h"
#include "graph/ops/tables.h"

namespace tracefuse {
namespace {

// What to ask of the checkpoint.
struct Source {
  std::string name;
  std::string slice;
  bool is_reshaped = false;  // To the variable's shape, as by Saver(reshape=True).
  std::string keys;          // Of a table, whose values `name` then is.
};

// By VariableKey. A variable whose saver computes its value, and does not only read it, has none.
using Sources = absl::flat_hash_map<std::string, std::optional<Source>>;

std::optional<Source> SourceOf(Value value) {
  value = SkipIdentities(value);
  const bool is_reshaped = value.node()->op() == "Reshape" && !value.node()->inputs().empty();
  if (is_reshaped) value = SkipIdentities(value.node()->input(0));
  const Node& restore = *value.node();
  if (restore.op() != "RestoreV2" || restore.inputs().size() != 3) return std::nullopt;
  std::vector<std::string> strings;
  for (const Value& list : {restore.input(1), restore.input(2)}) {
    const Tensor* tensor = SkipIdentities(list).constant();
    if (!tensor || tensor->dtype() != DType::kString || value.index() >= tensor->size()) {
      return std::nullopt;
    }
    strings.push_back(tensor->elements<std::string>()[value.index()]);
  }
  return Source{strings[0], strings[1], is_reshaped};
}

// Collects what `nodes`, and the functions that they call, assign to variables. `bound` holds the
// main graph's values for a function's parameters.
void FindAssignments(const std::vector<const Node*>& nodes,
                     const absl::flat_hash_map<Value, Value>& bound,
                     absl::flat_hash_set<const Graph*>& seen, Sources& sources) {
  const auto outermost = [&](Value value) {
    const auto found = bound.find(value = SkipIdentities(value));
    return found == bound.end() ? value : found->second;
  };
  for (const Node* node : nodes) {
    const GraphPtr& body = node->attrs().Get<FunctionAttr>("f").body;
    if ((node->op() == "Assign" || node->op() == "AssignVariableOp") &&
        node->inputs().size() == 2) {
      sources[VariableKey(*outermost(node->input(0)).node())] = SourceOf(outermost(node->input(1)));
    } else if (FillsTable(*node) && node->inputs().size() == 3) {
      const std::optional<Source> keys = SourceOf(outermost(node->input(1)));
      std::optional<Source>& table = sources[VariableKey(*outermost(node->input(0)).node())];
      table = keys ? SourceOf(outermost(node->input(2))) : std::nullopt;
      if (table) table->keys = keys->name;
    } else if (IsCall(*node) && body && body->parameters.size() == node->inputs().size() &&
               seen.insert(body.get()).second) {
      absl::flat_hash_map<Value, Value> arguments;
      for (int i = 0; i < body->parameters.size(); ++i)
        arguments[body->parameters[i]] = outermost(node->input(i));
      FindAssignments({body->nodes().begin(), body->nodes().end()}, arguments, seen, sources);
    }
  }
}

// tf.saved_model.save wraps each of a Keras 3 model's variables in a new one, which starts with its
// value. Only the new one is in the checkpoint, but the model's functions read the old.
void AddWrappedVariables(const Graph& graph, Sources& sources) {
  for (const Node* node : graph.nodes()) {
    if (node->op() != "AssignVariableOp" || node->inputs().size() != 2) continue;
    const Node& read = *node->input(1).node();
    const auto wrapper = sources.find(VariableKey(*node->input(0).node()));
    if (read.op() == "ReadVariableOp" && read.name().ends_with("/Initializer/ReadVariableOp") &&
        read.inputs().size() == 1 && wrapper != sources.end()) {
      sources.emplace(VariableKey(*read.input(0).node()), std::optional(wrapper->second));
    }
  }
}

Sources SourcesOfSaver(const Node& restore_op) {
  Sources sources;
  absl::flat_hash_set<const Graph*> seen;
  FindAssignments(Ancestry({&restore_op}), {}, seen, sources);
  AddWrappedVariables(restore_op.graph(), sources);
  return sources;
}

// A part of a partitioned variable is stored under the name of the whole, which the collection
// "variables" gives. The keys are nodes' names.
absl::flat_hash_map<std::string, Source> PartsOfVariables(const proto::MetaGraphDef& meta) {
  absl::flat_hash_map<std::string, Source> parts;
  for (const auto& collection : meta.collection_def()) {
    if (collection.key() != "variables") continue;
    for (const std::string& bytes : collection.value().bytes_list().value()) {
      proto::VariableDef variable;
      if (!variable.ParseFromString(bytes) || !variable.has_save_slice_info_def()) continue;
      const proto::VariableDef::SaveSliceInfoDef& part = variable.save_slice_info_def();
      std::vector<std::string> extents;
      for (int i = 0; i < std::min(part.var_offset_size(), part.var_shape_size()); ++i)
        extents.push_back(Cat(part.var_offset(i), ",", part.var_shape(i)));
      parts[absl::StripSuffix(variable.variable_name(), ":0")] = {
          part.full_name(),
          Cat(absl::StrJoin(part.full_shape(), " "), " ", absl::StrJoin(extents, ":"))};
    }
  }
  return parts;
}

// As a saver has them that is made once the graph is loaded.
Sources SourcesByName(const proto::MetaGraphDef& meta, const Graph& graph) {
  const auto parts = PartsOfVariables(meta);
  Sources sources;
  for (const Node* node : graph.nodes()) {
    if (!IsVariable(*node)) continue;
    const auto part = parts.find(node->name());
    sources.emplace(VariableKey(*node), part != parts.end() ? part->second : Source{node->name()});
  }
  return sources;
}

std::string CheckpointPrefix(const ModelFile& file) {
  if (file.format == ModelFormat::kSavedModel) {
    return std::filesystem::path(file.path).parent_path() / "variables" / "variables";
  }
  return std::string(absl::StripSuffix(file.path, ".meta"));
}

absl::StatusOr<Tensor> ReadVariable(const Checkpoint& checkpoint, const Sources& sources,
                                    const Node& variable) {
  const auto found = sources.find(VariableKey(variable));
  if (found == sources.end())
    return InvalidArgument("it has no value: the model's saver does not restore it");
  const std::optional<Source>& source = found->second;
  if (!source) {
    return InvalidArgument(
        "the model's saver computes its value from the checkpoint's, which is not supported; "
        "freeze the graph in TensorFlow");
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const Tensor value, checkpoint.Read(source->name, source->slice));
  if (!source->keys.empty()) {
    TRACEFUSE_ASSIGN_OR_RETURN(const Tensor keys, checkpoint.Read(source->keys, ""));
    return TableOf(keys, value);
  }
  const Type declared{variable.attrs().Get<DType>("dtype"), variable.attrs().Get<Shape>("shape")};
  const bool can_reshape =
      declared.shape.is_static() && ElementCount(declared.shape.dims()) == value.size();
  if (value.dtype() != declared.dtype || (source->is_reshaped && !can_reshape)) {
    return InvalidArgument("it is ", declared, ", but the checkpoint's '", source->name, "' is ",
                           Type{value.dtype(), value.dims()});
  }
  return source->is_reshaped ? value.Reshaped(declared.shape.dims()) : value;
}

}  // namespace

decltype(Model::read_variable) CheckpointReader(const ModelFile& file, const Graph& graph) {
  absl::StatusOr<Checkpoint> checkpoint = InvalidArgument(
      "a GraphDef holds no values for its variables; give the SavedModel, the checkpoint's .meta "
      "file or a frozen graph");
  Sources sources;
  if (file.format != ModelFormat::kGraphDef && !file.path.empty()) {
    checkpoint = Checkpoint::Open(CheckpointPrefix(file));
    const Node* restore_op = NodeOfTensor(graph, file.meta_graph.saver_def().restore_op_name());
    sources =
        restore_op != nullptr ? SourcesOfSaver(*restore_op) : SourcesByName(file.meta_graph, graph);
  }
  return [checkpoint = std::move(checkpoint),
          sources = std::move(sources)](const Node& variable) -> absl::StatusOr<Tensor> {
    TRACEFUSE_RETURN_IF_ERROR(checkpoint.status());
    return ReadVariable(*checkpoint, sources, variable);
  };
}

}  // namespace tracefuse
