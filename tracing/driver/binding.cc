#include "tracing/driver/binding.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "graph/base/status.h"
#include "graph/base/suggest.h"
#include "graph/ir/walk.h"
#include "graph/primitives/evaluator.h"
#include "passes/normalize/prune.h"
#include "tracing/driver/evident_outputs.h"

namespace tracefuse {
namespace {

absl::StatusOr<const Signature*> ChooseSignature(const Model& model, const Selection& selection) {
  const std::string key = selection.signature.empty() ? "serving_default" : selection.signature;
  std::vector<absl::string_view> keys;
  for (const Signature& signature : model.signatures) {
    if (signature.key == key) return &signature;
    keys.push_back(signature.key);
  }
  const std::string known =
      keys.empty() ? "it has none" : "it has '" + absl::StrJoin(keys, "', '") + "'";
  if (!selection.signature.empty())
    return InvalidArgument("the model has no signature '", key, "'; ", known);
  if (keys.size() == 1) return model.signatures.data();
  if (keys.empty() || !selection.outputs.empty()) return nullptr;
  return InvalidArgument("choose one of the model's signatures with --signature: ", known);
}

// For an op that we don't know, the dtype that its own attrs or its readers' suggest.
DType LikelyDType(const Value& value) {
  if (value.dtype() != DType::kInvalid) return value.dtype();
  const auto& listed = value.node()->attrs().Get<std::vector<DType>>("output_types");
  if (value.index() < listed.size()) return listed[value.index()];
  for (const Use& use : value.node()->uses()) {
    if (use.operand == 0 && use.user->input(0) == value && use.user->attrs().Find("T")) {
      return use.user->attrs().Get<DType>("T");
    }
  }
  return DType::kInvalid;
}

class Names {
 public:
  explicit Names(const Model& model) : model_(model) {
    for (const Node* node : model.graph->nodes()) nodes_.emplace(node->name(), node);
  }

  absl::StatusOr<Endpoint> Find(const std::string& name, const std::vector<SignatureTensor>& keys,
                                const char* role) const {
    const auto key = std::ranges::find(keys, name, &SignatureTensor::key);
    if (key != keys.end() && key->tensor.empty()) {
      return InvalidArgument("the ", role, " '", name,
                             "' is sparse or ragged; name the nodes of its parts instead");
    }
    absl::string_view node_name = key != keys.end() ? key->tensor : name;
    int port = 0;
    if (const size_t colon = node_name.rfind(':');
        colon != node_name.npos && !model_.tensors.contains(std::string(node_name)) &&
        absl::SimpleAtoi(node_name.substr(colon + 1), &port)) {
      node_name = node_name.substr(0, colon);
    }
    const auto dim_names = key != keys.end() ? key->dim_names : std::vector<std::string>();
    if (!model_.tensors.empty()) {
      TRACEFUSE_ASSIGN_OR_RETURN(const Value value,
                                 FindInFile(name, std::string(node_name), port, keys, role));
      return Endpoint{name, value, {value.dtype(), value.shape()}, dim_names};
    }
    const auto node = nodes_.find(node_name);
    if (node == nodes_.end()) return NotFound(name, node_name, keys, role);
    if (port < 0 || port >= node->second->output_count()) {
      return InvalidArgument("the ", role, " '", name, "' does not exist: ", *node->second, " has ",
                             node->second->output_count(), " outputs");
    }
    const Value value = node->second->output(port);
    // A fed constant may take another shape.
    Type type{LikelyDType(value), value.constant() != nullptr ? Shape() : value.shape()};
    if (key != keys.end() && type.dtype == DType::kInvalid) type.dtype = key->type.dtype;
    if (key != keys.end() && !type.shape.has_rank()) type.shape = key->type.shape;
    return Endpoint{name, value, type, dim_names,
                    key != keys.end() ? key->default_value : std::nullopt};
  }

 private:
  // In a format that names its tensors. A node's name stands for that node's outputs.
  absl::StatusOr<Value> FindInFile(const std::string& name, const std::string& stem, int port,
                                   const std::vector<SignatureTensor>& keys,
                                   absl::string_view role) const {
    auto tensor = port == 0 ? model_.tensors.find(stem) : model_.tensors.end();
    const auto node = std::ranges::find(model_.file_nodes, stem, &FileNode::name);
    if (tensor == model_.tensors.end() && node != model_.file_nodes.end() &&
        port < node->outputs.size()) {
      tensor = model_.tensors.find(node->outputs[port]);
    }
    if (tensor == model_.tensors.end()) return NotFound(name, stem, keys, role);
    const Value& value = tensor->second;
    if (role == "input" && (value.constant() != nullptr || !value.type().elements.empty())) {
      return InvalidArgument("the input '", name, "' cannot be fed: the file fixes its value");
    }
    return value;
  }

  absl::Status NotFound(const std::string& name, absl::string_view node_name,
                        const std::vector<SignatureTensor>& keys, absl::string_view role) const {
    std::vector<absl::string_view> names;
    for (const SignatureTensor& each : keys) names.push_back(each.key);
    std::string hint =
        names.empty() ? "" : "; the signature has '" + absl::StrJoin(names, "', '") + "'";
    if (model_.signatures.size() > 1) hint += "; --signature chooses another signature";
    for (const auto& [tensor, value] : model_.tensors) names.push_back(tensor);
    for (const Node* each : model_.graph->nodes()) {
      if (model_.tensors.empty()) names.push_back(each->name());
    }
    return InvalidArgument("the ", role, " '", name, "' is not in the model", hint,
                           DidYouMean(node_name, names));
  }

  const Model& model_;
  absl::flat_hash_map<absl::string_view, const Node*> nodes_;
};

Values ValuesOf(const std::vector<Endpoint>& endpoints) {
  Values values;
  for (const Endpoint& endpoint : endpoints) values.push_back(endpoint.value);
  return values;
}

// Adds the signature's inputs and the placeholders that the outputs need, and that are not fed.
void AddNeededInputs(const Model& model, const Names& names,
                     const std::vector<SignatureTensor>& keys, Binding& binding) {
  absl::flat_hash_set<Value> given;
  for (const Endpoint& input : binding.inputs) given.insert(input.value);
  std::vector<Endpoint> candidates;
  absl::flat_hash_map<Value, bool> is_reached;
  const auto offer = [&](const absl::StatusOr<Endpoint>& input) {
    if (!input.ok() || given.contains(input->value) ||
        input->value.node()->op() == "PlaceholderWithDefault")
      return;
    if (is_reached.emplace(input->value, false).second) candidates.push_back(*input);
  };
  for (const SignatureTensor& key : keys) offer(names.Find(key.key, keys, "input"));
  for (const Node* node : model.graph->nodes()) {
    if (node->op() == "Placeholder")
      offer(Endpoint{node->name(), node->output(), node->output().type()});
  }
  NeededNodes(*model.graph, ValuesOf(binding.outputs), {}, [&](const Value& value) {
    const auto candidate = is_reached.find(value);
    if (candidate == is_reached.end()) return given.contains(value);
    candidate->second = true;
    return true;
  });
  std::ranges::copy_if(candidates, std::back_inserter(binding.inputs),
                       [&](const Endpoint& e) { return is_reached[e.value]; });
}

}  // namespace

absl::StatusOr<Binding> Bind(const Model& model, const Selection& selection) {
  Binding binding;
  TRACEFUSE_ASSIGN_OR_RETURN(binding.signature, ChooseSignature(model, selection));
  const Signature none;
  const Signature& signature = binding.signature != nullptr ? *binding.signature : none;
  const Names names(model);

  std::vector<std::string> outputs = selection.outputs;
  if (outputs.empty()) {
    for (const SignatureTensor& output : signature.outputs) outputs.push_back(output.key);
  }
  if (outputs.empty()) {
    for (const Value& output : EvidentOutputs(*model.graph)) outputs.push_back(output.name());
  }
  for (const std::string& name : outputs) {
    TRACEFUSE_ASSIGN_OR_RETURN(binding.outputs.emplace_back(),
                               names.Find(name, signature.outputs, "output"));
  }
  absl::flat_hash_map<Value, std::string> fed;
  for (const std::string& name : selection.inputs) {
    TRACEFUSE_ASSIGN_OR_RETURN(binding.inputs.emplace_back(),
                               names.Find(name, signature.inputs, "input"));
    if (const auto [other, is_new] = fed.emplace(binding.inputs.back().value, name); !is_new) {
      return InvalidArgument("one input is given twice, as '", other->second, "' and as '", name,
                             "'");
    }
  }
  AddNeededInputs(model, names, signature.inputs, binding);
  return binding;
}

absl::StatusOr<GraphPtr> Cut(const Model& model, const Binding& binding) {
  if (binding.outputs.empty())
    return InvalidArgument("no output is evident in the graph; name one with --output");
  std::vector<Feed> feeds;
  for (const Endpoint& input : binding.inputs)
    feeds.push_back({input.value, input.type, input.name});
  return Prune(*model.graph, feeds, ValuesOf(binding.outputs));
}

absl::Status CheckInputShape(const Endpoint& input, const Dims& dims) {
  const Shape& declared = input.type.shape;
  if (Refine(declared, dims)) return absl::OkStatus();
  return InvalidArgument(
      "input '", input.name, "' must have the shape ", declared, ", but has ", Shape(dims),
      declared.rank() == dims.size() + 1 ? "; is its batch dimension missing?" : "");
}

absl::StatusOr<Tensor> ConvertInput(const Endpoint& input, const Tensor& value) {
  TRACEFUSE_RETURN_IF_ERROR(CheckInputShape(input, value.dims()));
  const DType dtype = input.type.dtype;
  if (dtype == value.dtype() || dtype == DType::kInvalid) return value;
  const std::string mismatch =
      Cat("input '", input.name, "' must be ", dtype, ", but is ", value.dtype());
  if (!IsNumeric(dtype) || !IsNumeric(value.dtype()) ||
      (IsComplex(value.dtype()) && !IsComplex(dtype))) {
    return InvalidArgument(mismatch);
  }
  TRACEFUSE_ASSIGN_OR_RETURN(const auto converted,
                             EvaluateOp({.op = "Cast", .attrs = {{"DstT", dtype}}}, {value}));
  const bool rounds = IsFloat(RealDType(dtype));
  for (int64_t i = 0; i < value.size(); ++i) {
    const double before = value.DoubleAt(i);
    const double after = converted[0].DoubleAt(i);
    if (rounds ? std::isfinite(before) != std::isfinite(after) : before != after) {
      return InvalidArgument(mismatch, ", and converting would change its value ", before);
    }
  }
  return converted[0];
}

}  // namespace tracefuse
