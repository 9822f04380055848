// The file that jax.export serialises: a module, and how its tensors nest in Python's values.
#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "graph/base/limits.h"
#include "graph/io/stablehlo/bytecode.h"
#include "graph/io/stablehlo/importer.h"
#include "graph/ir/op_def.h"
#include "graph/ir/walk.h"
#include "proto/jax_export_generated.h"

namespace tracefuse {
namespace {

using proto::jax::AbstractValue;
using proto::jax::Exported;
using proto::jax::Tree;
template <typename T>
using Tables = flatbuffers::Vector<flatbuffers::Offset<T>>;

// A list that the file leaves out is empty.
template <typename T>
uint32_t Length(const flatbuffers::Vector<T>* list) {
  return list != nullptr ? list->size() : 0;
}

absl::string_view BytesOf(const flatbuffers::Vector<uint8_t>* list) {
  return list != nullptr
             ? absl::string_view(reinterpret_cast<const char*>(list->data()), list->size())
             : "";
}

flatbuffers::Verifier VerifierOf(absl::string_view bytes) {
  return {reinterpret_cast<const uint8_t*>(bytes.data()),
          std::min<size_t>(bytes.size(), kMaxModelFileBytes - 1), kMaxNesting};
}

// The file has no identifier, but its first table leads to the start of a module.
bool Recognizes(absl::string_view bytes) {
  flatbuffers::Verifier verifier = VerifierOf(bytes);
  if (verifier.VerifyOffset(0) == 0) return false;
  const auto* table = flatbuffers::GetRoot<flatbuffers::Table>(bytes.data());
  if (!table->VerifyTableStart(verifier) ||
      !table->VerifyOffset(verifier, Exported::VT_MLIR_MODULE_SERIALIZED)) {
    return false;
  }
  const char* list = table->GetPointer<const char*>(Exported::VT_MLIR_MODULE_SERIALIZED);
  return list != nullptr &&
         absl::StartsWith(absl::ClippedSubstr(bytes, list - bytes.data() + sizeof(uint32_t)),
                          stablehlo::kBytecodeMagic);
}

// The keys of a dict, a named tuple or an ordered dict, or none. The last two have a JSON list.
std::vector<std::string> KeysOf(const Tree& tree) {
  std::vector<std::string> keys;
  for (uint32_t i = 0; i < Length(tree.children_names()); ++i)
    keys.push_back(tree.children_names()->Get(i)->str());
  if (const absl::string_view list = BytesOf(tree.custom_auxdata());
      absl::StartsWith(list, "[\"") && absl::EndsWith(list, "\"]") && list.size() > 4) {
    keys = absl::StrSplit(list.substr(2, list.size() - 4), "\", \"");
  }
  if (keys.size() != Length(tree.children())) keys.clear();
  return keys;
}

// Names each array by its path. At the top, a position follows `stem` and a key stands alone.
void AddLeaves(const Tree& tree, const std::string& path, const std::string& stem,
               std::vector<SignatureTensor>& leaves) {
  if (tree.kind() == proto::jax::TreeKind_leaf)
    leaves.push_back({path.empty() ? stem + "0" : path});
  const std::vector<std::string> keys = KeysOf(tree);
  for (uint32_t i = 0; i < Length(tree.children()); ++i) {
    const std::string key = keys.empty() ? Cat(path.empty() ? stem : "", i) : keys[i];
    AddLeaves(*tree.children()->Get(i), path.empty() ? key : Cat(path, "/", key), stem, leaves);
  }
}

void Describe(const AbstractValue& value, SignatureTensor& tensor) {
  using enum DType;
  constexpr DType kDTypes[] = {kBool,    kInt8,    kInt16,     kInt32,      kInt64,
                               kUInt8,   kUInt16,  kUInt32,    kUInt64,     kFloat16,
                               kFloat32, kFloat64, kComplex64, kComplex128, kBFloat16};
  const auto is_name = [](const std::string& text) {
    return std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
  };
  Dims dims;
  for (uint32_t axis = 0; axis < Length(value.shape()); ++axis) {
    const std::string text = value.shape()->Get(axis)->str();
    int32_t size = 0;
    const bool is_known = absl::SimpleAtoi(text, &size) && size >= 0;
    dims.push_back(is_known ? size : kUnknownDim);
    tensor.dim_names.push_back(!is_known && is_name(text) ? text : "");
  }
  // The module has the type of an argument that it takes, also if that is a key.
  if (const auto code = static_cast<uint8_t>(value.dtype()); code < std::size(kDTypes))
    tensor.type = {kDTypes[code], dims};
}

absl::Status DescribeAll(const Exported& file, const Tables<AbstractValue>* values,
                         const flatbuffers::Vector<uint32_t>* indices,
                         std::vector<SignatureTensor>& tensors) {
  if (Length(indices) > 0) values = file.unique_avals();
  absl::flat_hash_set<std::string> keys;
  for (uint32_t i = 0; i < tensors.size(); ++i) {
    const uint32_t index = i < Length(indices) ? indices->Get(i) : i;
    if (index >= Length(values)) return InvalidArgument("'", tensors[i].key, "' has no type");
    if (!keys.insert(tensors[i].key).second)
      return InvalidArgument("two arrays have the name '", tensors[i].key, "'");
    Describe(*values->Get(index), tensors[i]);
  }
  return absl::OkStatus();
}

absl::Status AddFunction(const Exported& file, const ModelSource& source, const std::string& key,
                         Graph& graph, Model& model) {
  if (file.calling_convention_version() > stablehlo::kNewestConvention) {
    return InvalidArgument("its calling convention is version ", file.calling_convention_version(),
                           ", and the newest that is supported is ", stablehlo::kNewestConvention);
  }
  if (file.in_tree() == nullptr || Length(file.in_tree()->children()) != 2 ||
      file.out_tree() == nullptr)
    return InvalidArgument("it does not describe its arguments and results");
  Signature signature{key};
  for (const Tree* arguments : *file.in_tree()->children())
    AddLeaves(*arguments, "", "input_", signature.inputs);
  AddLeaves(*file.out_tree(), "", "output_", signature.outputs);
  TRACEFUSE_RETURN_IF_ERROR(
      DescribeAll(file, file.in_avals(), file.in_avals_idxs(), signature.inputs));
  TRACEFUSE_RETURN_IF_ERROR(
      DescribeAll(file, file.out_avals(), file.out_avals_idxs(), signature.outputs));

  stablehlo::CallOptions options;
  for (uint32_t i = 0; i < Length(file.platforms()); ++i)
    options.platforms.push_back(file.platforms()->Get(i)->str());
  for (uint32_t i = 0; i < Length(file.disabled_checks()); ++i)
    options.checks_shapes &=
        file.disabled_checks()->Get(i)->kind() != proto::jax::CheckKind_shape_assertions;
  TRACEFUSE_ASSIGN_OR_RETURN(
      const stablehlo::Function function,
      stablehlo::ImportFunction(
          {.bytes = BytesOf(file.mlir_module_serialized()), .owner = source.owner}, options));
  std::vector<size_t> kept;
  for (uint32_t i = 0; i < Length(file.module_kept_var_idx()); ++i)
    kept.push_back(file.module_kept_var_idx()->Get(i));
  if (kept.size() != function.graph->parameters.size() ||
      std::ranges::any_of(kept, [&](size_t i) { return i >= signature.inputs.size(); }) ||
      signature.outputs.size() != function.graph->results.size()) {
    return InvalidArgument("its module does not match its arguments and results");
  }
  model.details = absl::StrReplaceAll(function.producer, {{"StableHLO_v", ", StableHLO "}});
  model.signatures.push_back(stablehlo::AddToModel(*function.graph, signature, kept, graph));
  return absl::OkStatus();
}

absl::StatusOr<Model> Import(const ModelSource& source) {
  flatbuffers::Verifier verifier = VerifierOf(source.bytes);
  if (!proto::jax::VerifyExportedBuffer(verifier))
    return InvalidArgument("the JAX export is truncated or damaged");
  const Exported& file = *proto::jax::GetExported(source.bytes.data());
  const auto graph = std::make_shared<Graph>();
  Model model{.format = "JAX export", .version = file.calling_convention_version(), .graph = graph};
  TRACEFUSE_RETURN_IF_ERROR(AddFunction(file, source, "serving_default", *graph, model));
  if (file.vjp() == nullptr) return model;
  // A fault in the gradient matters only to those who ask for it.
  if (const absl::Status fault = AddFunction(*file.vjp(), source, "vjp", *graph, model);
      !fault.ok()) {
    graph->Add({.name = "vjp/fault",
                .op = "Const",
                .def = FindOp("Const"),
                .attrs = {{kFaultAttr, std::string(fault.message())}},
                .types = {{}}});
    model.signatures.push_back({"vjp", {}, {{"output_0", "vjp/fault:0"}}});
  }
  return model;
}

}  // namespace

Importer JaxExportImporter() { return {Recognizes, Import}; }

}  // namespace tracefuse
