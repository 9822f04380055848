#include "graph/io/tensorflow/export.h"

#include <google/protobuf/text_format.h>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "graph/base/limits.h"
#include "graph/base/status.h"
#include "graph/io/file.h"
#include "graph/io/staged_files.h"
#include "graph/io/tensorflow/importer.h"
#include "graph/io/tensorflow/model_file.h"
#include "graph/io/tensorflow/proto_values.h"
#include "graph/ir/op_def.h"

namespace tracefuse {
namespace {

// The GraphDef version of TensorFlow 2.18, whose definitions of the ops we follow.
constexpr int kProducer = 1994;

// `name`, changed as little as it takes for TensorFlow to accept it.
std::string ValidName(std::string name) {
  for (size_t i = 0; i < name.size(); ++i) {
    // What follows a '>' must start as a name does.
    const bool joins = name[i] == '>' && (absl::ascii_isalnum(name[i + 1]) || name[i + 1] == '.');
    if (!absl::ascii_isalnum(name[i]) && !absl::StrContains("_./-", name[i]) && !joins)
      name[i] = '_';
  }
  if (name.empty() || !(absl::ascii_isalnum(name[0]) || name[0] == '.')) name.insert(0, "n");
  return name;
}

class NameSet {
 public:
  // A valid name that is new, and as close to `wanted` as can be.
  std::string Claim(std::string wanted) {
    wanted = ValidName(std::move(wanted));
    std::string name = wanted;
    while (!taken_.insert(name).second) name = Cat(wanted, "_", ++suffixes_[wanted]);
    return name;
  }

 private:
  absl::flat_hash_set<std::string> taken_;
  absl::flat_hash_map<std::string, int> suffixes_;
};

// "result:index", as a function spells a node's output.
std::string ResultName(Value value) {
  const Node& node = *value.node();
  int index = value.index();
  if (node.def() != nullptr) {
    for (const ArgDef& result : node.def()->outputs) {
      const int64_t count = ArgCount(result, node.attrs());
      if (index < count) return Cat(result.name, ":", index);
      index -= static_cast<int>(count);
    }
  }
  return Cat("output:", value.index());
}

class Exporter {
 public:
  proto::GraphDef Export(const Graph& graph) && {
    const std::vector<std::string> names = ExportedNames(graph);
    const auto spell = [&](Value value) {
      const std::string& name = names[value.node()->id()];
      return value.index() == 0 ? name : Cat(name, ":", value.index());
    };
    for (const Node* node : graph.nodes()) WriteNode(*node, names, spell, *out_.add_node());
    out_.mutable_versions()->set_producer(kProducer);
    return std::move(out_);
  }

 private:
  void WriteNode(const Node& node, const std::vector<std::string>& names,
                 absl::FunctionRef<std::string(Value)> spell, proto::NodeDef& out) {
    out.set_name(names[node.id()]);
    out.set_op(node.op());
    for (Value input : node.inputs()) out.add_input(spell(input));
    for (const Node* input : node.control_inputs()) out.add_input("^" + names[input->id()]);
    for (const auto& [name, attr] : node.attrs()) {
      // An unset option is left out, so that a TensorFlow from before that option takes the node.
      const Attr* usual = node.def() != nullptr ? node.def()->defaults.Find(name) : nullptr;
      if (usual != nullptr && *usual == attr && attr == Attr(std::string())) continue;
      proto::AttrEntry& entry = *out.add_attr();
      entry.set_key(name);
      AttrToProto(
          attr, [&](const FunctionAttr& f) { return WriteFunction(f); }, *entry.mutable_value());
    }
  }

  std::string WriteFunction(const FunctionAttr& function) {
    if (!function.body) return function.name;
    const Graph& body = *function.body;
    if (const auto found = functions_.find(&body); found != functions_.end()) return found->second;

    proto::FunctionDef out;
    proto::OpDef& signature = *out.mutable_signature();
    // The prefix keeps a function from taking the name of an op.
    signature.set_name(function_names_.Claim(
        absl::StartsWith(function.name, "fn_") ? function.name : "fn_" + function.name));
    NameSet taken;
    std::vector<std::string> names(body.nodes().size());
    std::vector<bool> is_argument(body.nodes().size());
    for (Value parameter : body.parameters) {
      auto& argument = *signature.add_input_arg();
      argument.set_name(taken.Claim(Cat("arg", signature.input_arg_size() - 1)));
      argument.set_type(static_cast<proto::DataType>(parameter.dtype()));
      names[parameter.node()->id()] = argument.name();
      is_argument[parameter.node()->id()] = true;
    }
    const auto spell = [&](Value value) {
      const int id = value.node()->id();
      return is_argument[id] ? names[id] : Cat(names[id], ":", ResultName(value));
    };
    for (const Node* node : body.nodes()) {
      if (is_argument[node->id()]) continue;
      names[node->id()] = taken.Claim(node->name());
      WriteNode(*node, names, spell, *out.add_node_def());
    }
    for (Value result : body.results) {
      auto& argument = *signature.add_output_arg();
      argument.set_name(taken.Claim(Cat("result", signature.output_arg_size() - 1)));
      argument.set_type(static_cast<proto::DataType>(result.dtype()));
      proto::StringEntry& entry = *out.add_ret();
      entry.set_key(argument.name());
      entry.set_value(spell(result));
    }
    absl::flat_hash_set<const Node*> written;
    for (const Node* effect : body.effects) {
      if (!written.insert(effect).second) continue;
      proto::StringEntry& entry = *out.add_control_ret();
      entry.set_key(names[effect->id()]);
      entry.set_value(names[effect->id()]);
      signature.add_control_output(entry.key());
      signature.set_is_stateful(true);
    }
    std::string name = functions_[&body] = signature.name();
    *out_.mutable_library()->add_function() = std::move(out);
    return name;
  }

  proto::GraphDef out_;
  NameSet function_names_;
  absl::flat_hash_map<const Graph*, std::string> functions_;
};

absl::StatusOr<std::string> Encode(const proto::GraphDef& graph, Encoding encoding) {
  if (graph.ByteSizeLong() > kMaxModelFileBytes) {
    return InvalidArgument("the graph exceeds a GraphDef's limit of ", kMaxModelFileBytes,
                           " bytes");
  }
  if (encoding == Encoding::kBinary) return graph.SerializeAsString();
  google::protobuf::TextFormat::Printer printer;
  printer.SetHideUnknownFields(true);  // No parser reads them back.
  std::string text;
  printer.PrintToString(graph, &text);
  return text;
}

}  // namespace

std::vector<std::string> ExportedNames(const Graph& graph) {
  std::vector<const Node*> nodes;  // In the order in which they choose.
  // An input or output whose name must change may not take another's.
  for (const bool is_valid : {true, false}) {
    for (const Values* ports : {&graph.parameters, &graph.results}) {
      for (const Value& port : *ports) {
        const Node* node = port.node();
        if ((ValidName(node->name()) == node->name()) == is_valid) nodes.push_back(node);
      }
    }
  }
  nodes.insert(nodes.end(), graph.nodes().begin(), graph.nodes().end());
  NameSet taken;
  std::vector<std::string> names(graph.nodes().size());
  for (const Node* node : nodes) {
    if (names[node->id()].empty()) names[node->id()] = taken.Claim(node->name());
  }
  return names;
}

absl::StatusOr<std::string> SerializeGraph(const Graph& graph, Encoding encoding) {
  return Encode(Exporter().Export(graph), encoding);
}

absl::Status SaveGraph(const Graph& graph, const std::string& path) {
  const Encoding encoding = absl::EndsWith(path, ".pbtxt") ? Encoding::kText : Encoding::kBinary;
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string bytes, SerializeGraph(graph, encoding));
  return WriteFile(path, bytes);
}

absl::StatusOr<std::string> SerializeStoredGraph(const std::string& path, Encoding encoding) {
  TRACEFUSE_ASSIGN_OR_RETURN(const std::string found, FindModelFile(path));
  TRACEFUSE_ASSIGN_OR_RETURN(const MappedFile mapped, MappedFile::Open(found));
  const absl::StatusOr<ModelFile> file = ParseModelFile(mapped.bytes());
  TRACEFUSE_RETURN_IF_ERROR(WithContext(file.status(), "'", found, "'"));
  return Encode(file->meta_graph.graph_def(), encoding);
}

}  // namespace tracefuse
