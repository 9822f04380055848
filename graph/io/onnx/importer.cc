// Reads the file, and builds its main graph. There a node that cannot be translated only becomes
// an error if an output needs it.
#include "graph/io/onnx/importer.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "graph/base/limits.h"
#include "graph/io/foreign/import_builder.h"
#include "graph/io/onnx/translator.h"

namespace tracefuse {
namespace onnx {
namespace {

// PyTorch's exporter lists the modules round a node, each by its full name, and then the op:
//
//   ['', 'body', 'body.layers.0', 'linear']    =>    body/layers.0/NAME
std::string ModulePath(const schema::Node& node) {
  const auto entry = std::ranges::find(node.metadata_props(), "pkg.torch.onnx.name_scopes",
                                       [](const auto& each) { return each.key(); });
  if (entry == node.metadata_props().end()) return "";
  const std::vector<std::string> modules =
      absl::StrSplit(entry->value(), absl::ByAnyChar("[]', "), absl::SkipEmpty());
  std::string path;
  for (size_t i = 0; i + 1 < modules.size(); ++i)
    path += Cat(absl::StripPrefix(modules[i], i > 0 ? modules[i - 1] + "." : ""), "/");
  return path + NameOf(node);
}

// From this version of the format on, an initializer that is also an input is its default value.
constexpr int64_t kFirstVersionWithDefaults = 4;

class MainGraph {
 public:
  MainGraph(const std::shared_ptr<const schema::Model>& file, const std::string& path)
      : file_(*file), graph_(file->graph()), functions_(*file), reader_(file, path) {
    for (const auto* infos : {&graph_.input(), &graph_.output(), &graph_.value_info()}) {
      for (const schema::ValueInfo& info : *infos) declared_.emplace(info.name(), &info.type());
    }
    for (const schema::ValueInfo& input : graph_.input()) inputs_.insert(input.name());
  }

  absl::Status Build(Model& model) {
    TRACEFUSE_RETURN_IF_ERROR(functions_.CheckInlinedSize(graph_.node()));
    for (const schema::Tensor& tensor : graph_.initializer())
      TRACEFUSE_RETURN_IF_ERROR(AddInitializer(tensor.name(), reader_.Read(tensor)));
    for (const schema::SparseTensor& tensor : graph_.sparse_initializer())
      TRACEFUSE_RETURN_IF_ERROR(AddInitializer(tensor.values().name(), reader_.Read(tensor)));
    Signature& signature = model.signatures.emplace_back(Signature{"serving_default"});
    for (const schema::ValueInfo& input : graph_.input()) {
      if (scope_.names.contains(input.name())) continue;
      const DeclaredType type(input.type());
      const Value fed = builder_.NamedInput(input.name(), {type.dtype, type.shape});
      model.tensors[input.name()] = fed;
      scope_.names[input.name()] = {AsRead(fed, type)};
      signature.inputs.push_back(Described(input));
    }
    TRACEFUSE_ASSIGN_OR_RETURN(const auto nodes, InOrder(graph_.node()));
    for (const schema::Node* node : nodes) {
      TRACEFUSE_RETURN_IF_ERROR(AddNode(*node));
      model.file_nodes.push_back({NameOf(*node),
                                  OpOf(*node),
                                  NamesRead(*node),
                                  {node->output().begin(), node->output().end()},
                                  PlainAttrs(*node),
                                  ModulePath(*node)});
    }
    for (const auto& [name, operand] : scope_.names) {
      if (operand.value) model.tensors.emplace(name, operand.value);
    }
    for (const schema::ValueInfo& output : graph_.output()) {
      if (!model.tensors.contains(output.name()))
        return InvalidArgument("no node gives the output '", output.name(), "'");
      signature.outputs.push_back(Described(output));
    }
    TRACEFUSE_ASSIGN_OR_RETURN(model.graph, builder_.FinishModel());
    return absl::OkStatus();
  }

 private:
  static SignatureTensor Described(const schema::ValueInfo& info) {
    const DeclaredType type(info.type());
    return {info.name(), info.name(), {type.dtype, type.shape}, type.dim_names};
  }

  Type TypeOf(const std::string& name) const {
    const auto found = declared_.find(name);
    if (found == declared_.end()) return {};
    const DeclaredType type(*found->second);
    return {type.dtype, type.shape};
  }

  // The fault comes after the input, since feeding that cuts off the input's own node.
  Value AsRead(const Value& input, const DeclaredType& type) {
    if (type.dtype != DType::kInvalid) return input;
    const absl::Status fault = InvalidArgument("it is ", type.kind, ", which is not supported");
    return builder_.Faulty(input.name(), "input", fault, {input}, {Type()})[0];
  }

  absl::Status AddInitializer(const std::string& name, const absl::StatusOr<StoredTensor>& stored) {
    Operand& operand = scope_.names[name];
    if (absl::IsUnimplemented(stored.status())) {
      operand = {builder_.Faulty(name, "initializer", stored.status(), {}, {Type()})[0]};
      return absl::OkStatus();
    }
    TRACEFUSE_RETURN_IF_ERROR(WithContext(stored.status(), "initializer '", name, "'"));
    const bool is_default = file_.ir_version() >= kFirstVersionWithDefaults &&
                            inputs_.contains(name) && stored->type.bits == 0;
    const auto add = [&] {
      operand = ConstantOperand(is_default ? name + "/default" : name, *stored);
      if (is_default) operand.value = builder_.InputWithDefault(name, operand.value);
      return Values();
    };
    return builder_.Translate(name, "initializer", add).status();
  }

  // The ranks that a file declares for inner tensors may be stale, so they are only a last resort,
  // and are checked once the shapes are known.
  absl::StatusOr<std::vector<Operand>> WithDeclaredRanks(const schema::Node& node,
                                                         const absl::Status& fault) {
    Scope ranked{frame_, &scope_};
    for (const std::string& name : node.input()) {
      const Operand* operand = scope_.Find(name);
      const Shape declared = TypeOf(name).shape;
      if (operand == nullptr || !IsNumeric(operand->value.dtype()) ||
          operand->value.shape().has_rank() || !declared.has_rank()) {
        continue;
      }
      const auto check = [&] { return Values{OfRank(operand->value, declared.rank())}; };
      TRACEFUSE_ASSIGN_OR_RETURN(const Values checked,
                                 builder_.Translate(NameOf(node), OpOf(node), check));
      ranked.names[name] = {checked[0], operand->bits};
    }
    return ranked.names.empty() ? fault : translator_.Translate(node, ranked);
  }

  // What stands for a node that cannot be translated. It reads a node for each obstacle.
  Values StandIn(const schema::Node& node, const absl::Status& fault) {
    Values inputs;
    for (const std::string& name : NamesRead(node)) {
      if (const Operand* operand = scope_.Find(name); operand != nullptr && operand->value)
        inputs.push_back(operand->value);
    }
    for (const auto& obstacles : {functions_.OwnObstacles(node), functions_.InnerObstacles(node)}) {
      for (const auto& [what, where] : obstacles)
        inputs.push_back(builder_.Unsupported(where, what, {}, {Type()})[0]);
    }
    std::vector<Type> types;
    for (const std::string& output : node.output()) types.push_back(TypeOf(output));
    return builder_.Faulty(NameOf(node), OpOf(node), fault, inputs, types);
  }

  absl::Status AddNode(const schema::Node& node) {
    if (node.output_size() > kMaxOutputsPerNode)
      return InvalidArgument("node '", NameOf(node), "' exceeds the limit on a node's outputs");
    absl::StatusOr<std::vector<Operand>> results = translator_.Translate(node, scope_);
    if (!results.ok()) results = WithDeclaredRanks(node, absl::Status(results.status()));
    if (translator_.is_exhausted()) return results.status();
    const Values stand_in = results.ok() ? Values() : StandIn(node, results.status());
    for (int i = 0; i < node.output_size(); ++i) {
      const Operand result = results.ok() ? (*results)[i] : Operand{stand_in[i]};
      if (!node.output(i).empty() && !scope_.names.emplace(node.output(i), result).second)
        return InvalidArgument("two tensors have the name '", node.output(i), "'");
    }
    return absl::OkStatus();
  }

  const schema::Model& file_;
  const schema::Graph& graph_;
  const Functions functions_;
  TensorReader reader_;
  Translator translator_{functions_, reader_};
  const Frame frame_{&file_.opset_import()};
  Scope scope_{frame_};
  absl::flat_hash_map<std::string, const schema::Type*> declared_;
  absl::flat_hash_set<std::string> inputs_;
  ImportBuilder builder_;
};

// A model starts with its version of the format. So does a SavedModel, but that is always 1.
bool Recognizes(absl::string_view bytes) {
  return bytes.size() >= 2 && bytes[0] == '\x08' && bytes[1] >= 2 && bytes[1] < 64;
}

absl::StatusOr<Model> Import(const ModelSource& source) {
  if (source.bytes.size() > kMaxModelFileBytes) {
    return InvalidArgument("the file exceeds the limit of ", kMaxModelFileBytes,
                           " bytes; save the model with external data");
  }
  const auto file = std::make_shared<schema::Model>();
  if (!file->ParseFromArray(source.bytes.data(), static_cast<int>(source.bytes.size())) ||
      !file->has_graph() || file->opset_import().empty()) {
    return InvalidArgument("this is an ONNX model that is cut short or damaged");
  }
  const absl::StatusOr<int64_t> opset = OpsetOf(file->opset_import(), "");
  if (absl::IsUnimplemented(opset.status())) return opset.status();
  Model model{.format = "ONNX", .version = static_cast<int>(opset.value_or(0))};
  model.details = Cat(", opset ", model.version);
  for (const std::string& word : {file->producer_name(), file->producer_version()}) {
    if (!word.empty()) model.details += (word == file->producer_name() ? ", " : " ") + word;
  }
  TRACEFUSE_RETURN_IF_ERROR(MainGraph(file, source.path).Build(model));
  CountNestedOps(file->graph().node(), model.nested_ops);
  for (const schema::Function& function : file->functions()) {
    for (const schema::Node& node : function.node()) ++model.nested_ops[OpOf(node)];
    CountNestedOps(function.node(), model.nested_ops);
  }
  return model;
}

FormatOps Ops() {
  FormatOps format{"ONNX"};
  for (const auto& [name, translation] : OpTable::Get().all()) format.ops.push_back(name);
  return format;
}

}  // namespace
}  // namespace onnx

Importer OnnxImporter() { return {onnx::Recognizes, onnx::Import, onnx::Ops}; }

}  // namespace tracefuse
