#include "graph/io/tflite/file.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "graph/base/limits.h"
#include "graph/io/foreign/constants.h"
#include "graph/io/tflite/sparse.h"
#include "graph/io/tflite/table.h"

namespace tracefuse::tflite {
namespace {

using enum DType;
using flatbuffers::VectorLength;

struct ElementType {
  DType dtype;
  int bits = 0;
  const char* name = nullptr;  // Of one that is not supported.
};

constexpr ElementType kTypes[] = {{kFloat32},
                                  {kFloat16},
                                  {kInt32},
                                  {kUInt8},
                                  {kInt64},
                                  {kInvalid, 0, "string"},
                                  {kBool},
                                  {kInt16},
                                  {kComplex64},
                                  {kInt8},
                                  {kFloat64},
                                  {kComplex128},
                                  {kUInt64},
                                  {kResource},
                                  {kInvalid, 0, "variant"},
                                  {kUInt32},
                                  {kUInt16},
                                  {kInt8, 4},
                                  {kBFloat16},
                                  {kInt8, 2},
                                  {kUInt8, 4},
                                  {kInvalid, 0, "float8e4m3fn"},
                                  {kInvalid, 0, "float8e5m2"}};

// Tables may share their vectors, so what is read could be far larger than the file. It may be this
// many times as large.
constexpr int64_t kMaxSharing = 8;

absl::string_view View(const flatbuffers::Vector<uint8_t>* bytes) {
  return bytes != nullptr
             ? absl::string_view(reinterpret_cast<const char*>(bytes->data()), bytes->size())
             : "";
}

class Reader {
 public:
  explicit Reader(const ModelSource& source)
      : source_(source),
        verifier_(reinterpret_cast<const uint8_t*>(source.bytes.data()),
                  std::min<size_t>(source.bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1),
                  kMaxNesting, 4 * kMaxNodes),
        budget_(kMaxSharing * std::ssize(source.bytes)) {}

  absl::StatusOr<File> Read() {
    if (!schema::VerifyModelBuffer(verifier_)) return Damaged();
    model_ = schema::GetModel(source_.bytes.data());
    File file{static_cast<int>(model_->version())};
    if (file.version != 3)
      return InvalidArgument("version ", file.version,
                             " of TensorFlow Lite's schema is not supported");
    for (size_t i = 0; i < VectorLength(model_->subgraphs()); ++i) {
      TRACEFUSE_ASSIGN_OR_RETURN(file.subgraphs.emplace_back(),
                                 ReadSubgraph(*model_->subgraphs()->Get(i)));
    }
    if (file.subgraphs.empty()) return Damaged();
    for (size_t i = 0; i < VectorLength(model_->signatures()); ++i) {
      TRACEFUSE_ASSIGN_OR_RETURN(file.signatures.emplace_back(),
                                 ReadSignature(*model_->signatures()->Get(i), file));
    }
    return file;
  }

 private:
  static absl::Status Damaged() {
    return InvalidArgument("this is a TensorFlow Lite model that is cut short or damaged");
  }

  template <typename Result, typename T>
  Result Copy(const flatbuffers::Vector<T>* list) {
    budget_ -= 1 + VectorLength(list);
    return list != nullptr && budget_ >= 0 ? Result(list->begin(), list->end()) : Result();
  }

  absl::StatusOr<std::vector<int>> Indices(const flatbuffers::Vector<int32_t>* list, int least,
                                           size_t count) {
    const auto indices = Copy<std::vector<int>>(list);
    const auto fits = [&](int i) { return i >= least && i < static_cast<int64_t>(count); };
    if (budget_ < 0 || indices.size() > kMaxOutputsPerNode || !std::ranges::all_of(indices, fits))
      return Damaged();
    return indices;
  }

  absl::StatusOr<absl::string_view> Outside(uint64_t offset, uint64_t size) const {
    if (offset > source_.bytes.size() || size > source_.bytes.size() - offset) return Damaged();
    return source_.bytes.substr(offset, size);
  }

  std::string UniqueName(std::string name) {
    if (name.empty()) name = "tensor";
    while (!names_.insert(name).second) name += Cat("_", names_.size());
    return name;
  }

  absl::Status ReadScaling(const schema::Quantization& given, size_t tensors, TensorInfo& info) {
    Scaling& scaling = info.scaling;
    if (given.details_type() != schema::QuantizationDetails_NONE) {
      const schema::Blockwise* blocks = given.details_as_Blockwise();
      if (blocks == nullptr || VectorLength(blocks->block_shape()) > 0) {
        info.fault = "its kind of quantisation is not supported";
        return absl::OkStatus();
      }
      scaling = {.block_size = blocks->block_size(),
                 .block_scales = blocks->scales(),
                 .block_zeros = blocks->zero_points()};
      const bool fits = scaling.block_size > 0 && scaling.block_scales >= 0 &&
                        std::max(scaling.block_scales, scaling.block_zeros) < tensors;
      return fits ? absl::OkStatus() : Damaged();
    }
    const auto scales = Copy<std::vector<float>>(given.scale());
    if (!IsInteger(info.dtype) || std::ranges::count(scales, 0) == scales.size())
      return absl::OkStatus();
    scaling = {scales, Copy<Dims>(given.zero_point())};
    if (scaling.zeros.size() <= 1)
      scaling.zeros.resize(scales.size(), scaling.zeros.empty() ? 0 : int64_t{scaling.zeros[0]});
    if (scales.size() == 1) return scaling.zeros.size() == 1 ? absl::OkStatus() : Damaged();
    // Older files give a bias the axis of its weights.
    scaling.axis = info.dims.size() == 1 ? 0 : given.quantized_dimension();
    if (scaling.axis >= 0 && scaling.axis < info.dims.size() &&
        scaling.zeros.size() == scales.size() && info.usual_dims[scaling.axis] == scales.size()) {
      return absl::OkStatus();
    }
    return InvalidArgument("its scales do not suit its shape");
  }

  absl::Status ReadData(const schema::Tensor& tensor, TensorInfo& info) {
    if (tensor.buffer() >= VectorLength(model_->buffers()))
      return tensor.buffer() == 0 ? absl::OkStatus() : Damaged();
    const schema::Buffer& buffer = *model_->buffers()->Get(tensor.buffer());
    absl::string_view bytes = View(buffer.data());
    if (buffer.offset() > 1) {
      TRACEFUSE_ASSIGN_OR_RETURN(bytes, Outside(buffer.offset(), buffer.size()));
    }
    const Dims& dims = info.usual_dims;
    if (tensor.sparsity() != nullptr) {
      if (info.bits > 0 || info.dtype == kBool) return Damaged();
      TRACEFUSE_ASSIGN_OR_RETURN(info.data, RoomForSparse(info.dtype, dims, densified_bytes_));
      return Densify(*tensor.sparsity(), bytes, *info.data);
    }
    if (bytes.empty()) return absl::OkStatus();
    const Dims packed = {(ElementCount(dims) * info.bits + 7) / 8};
    TRACEFUSE_ASSIGN_OR_RETURN(
        info.data, TensorOfBytes(info.bits > 0 ? kUInt8 : info.dtype, info.bits > 0 ? packed : dims,
                                 bytes, source_.owner));
    return absl::OkStatus();
  }

  absl::Status ReadTensor(const schema::Tensor& tensor, size_t tensors, TensorInfo& info) {
    info.usual_dims = info.dims = Copy<Dims>(tensor.shape());
    TRACEFUSE_RETURN_IF_ERROR(CheckStoredDims(info.dims));
    const Dims signature = Copy<Dims>(tensor.shape_signature());
    for (size_t i = 0; i < signature.size() && signature.size() == info.dims.size(); ++i) {
      if (signature[i] < 0) info.dims[i] = kUnknownDim;
    }
    const bool is_known = tensor.type() >= 0 && tensor.type() < std::ssize(kTypes);
    const ElementType type = is_known ? kTypes[tensor.type()] : ElementType{kInvalid, 0, "unknown"};
    info.dtype = type.dtype;
    info.bits = type.bits;
    info.is_variable = tensor.is_variable();
    if (type.name != nullptr) info.fault = Cat("tensors of type ", type.name, " are not supported");
    if (tensor.external_buffer() != 0) info.fault = "data in another file is not supported";
    if (!IsNumeric(info.dtype) || !info.fault.empty()) return absl::OkStatus();
    if (tensor.quantization() != nullptr)
      TRACEFUSE_RETURN_IF_ERROR(ReadScaling(*tensor.quantization(), tensors, info));
    return ReadData(tensor, info);
  }

  absl::Status ReadOptions(const schema::Operator& stored, NodeInfo& node) {
    if (FindTranslation(node.op) == nullptr) {
      node.obstacle = node.op;
      return absl::OkStatus();
    }
    if (node.op.starts_with("custom.")) {
      absl::string_view bytes = View(stored.custom_options());
      if (stored.large_custom_options_offset() > 1) {
        TRACEFUSE_ASSIGN_OR_RETURN(bytes, Outside(stored.large_custom_options_offset(),
                                                  stored.large_custom_options_size()));
      }
      if ((budget_ -= std::ssize(bytes)) < 0) return Damaged();
      TRACEFUSE_ASSIGN_OR_RETURN(node.attrs, CustomOptions(bytes));
      return absl::OkStatus();
    }
    TRACEFUSE_ASSIGN_OR_RETURN(Options options, BuiltinOptions(stored, verifier_));
    if (options.unknown_field >= 0)
      node.obstacle = Cat(node.op, " with option number ", options.unknown_field);
    node.attrs = std::move(options.attrs);
    for (const auto& [name, attr] : node.attrs) {
      if (!name.ends_with("_subgraph")) continue;
      const int64_t index = node.attrs.Int(name);
      if (index < 0 || index >= VectorLength(model_->subgraphs())) return Damaged();
      node.subgraphs.push_back(static_cast<int>(index));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Subgraph> ReadSubgraph(const schema::Subgraph& stored) {
    Subgraph graph;
    const size_t count = VectorLength(stored.tensors());
    for (size_t i = 0; i < count; ++i) {
      const schema::Tensor& tensor = *stored.tensors()->Get(i);
      TensorInfo& info =
          graph.tensors.emplace_back(TensorInfo{UniqueName(Copy<std::string>(tensor.name()))});
      TRACEFUSE_RETURN_IF_ERROR(
          WithContext(ReadTensor(tensor, count, info), "tensor '", info.name, "'"));
      if (budget_ < 0) return Damaged();
    }
    TRACEFUSE_ASSIGN_OR_RETURN(graph.inputs, Indices(stored.inputs(), 0, count));
    TRACEFUSE_ASSIGN_OR_RETURN(graph.outputs, Indices(stored.outputs(), 0, count));
    for (size_t i = 0; i < VectorLength(stored.operators()); ++i) {
      const schema::Operator& given = *stored.operators()->Get(i);
      if (given.opcode_index() >= VectorLength(model_->operator_codes())) return Damaged();
      NodeInfo& node = graph.nodes.emplace_back();
      node.op = OpName(*model_->operator_codes()->Get(given.opcode_index()));
      TRACEFUSE_ASSIGN_OR_RETURN(node.inputs, Indices(given.inputs(), -1, count));
      TRACEFUSE_ASSIGN_OR_RETURN(node.outputs, Indices(given.outputs(), 0, count));
      node.name = node.outputs.empty() ? UniqueName(node.op) : graph.tensors[node.outputs[0]].name;
      budget_ -= std::ssize(node.name) / kMaxSharing + std::ssize(node.op) / kMaxSharing;
      TRACEFUSE_RETURN_IF_ERROR(
          WithContext(ReadOptions(given, node), "node '", node.name, "' (", node.op, ")"));
    }
    return graph;
  }

  absl::StatusOr<SignatureInfo> ReadSignature(const schema::Signature& stored, const File& file) {
    if (stored.subgraph_index() >= file.subgraphs.size()) return Damaged();
    SignatureInfo signature{Copy<std::string>(stored.key()),
                            static_cast<int>(stored.subgraph_index())};
    for (const auto& [from, to] :
         {std::pair(stored.inputs(), &signature.inputs), {stored.outputs(), &signature.outputs}}) {
      for (size_t i = 0; i < VectorLength(from); ++i) {
        const schema::SignatureEntry& entry = *from->Get(i);
        if (entry.tensor_index() >= file.subgraphs[signature.subgraph].tensors.size() ||
            budget_ < 0)
          return Damaged();
        to->emplace_back(Copy<std::string>(entry.name()), entry.tensor_index());
      }
    }
    return signature;
  }

  const ModelSource& source_;
  flatbuffers::Verifier verifier_;
  const schema::Model* model_ = nullptr;
  int64_t budget_;  // How many more elements may be copied.
  int64_t densified_bytes_ = 0;
  absl::flat_hash_set<std::string> names_;
};

// `sizes` holds those that are known, by subgraph, and otherwise -1.
absl::Status CheckInlinedSize(const File& file, int index, int depth, Dims& sizes) {
  if (sizes[index] >= 0) return absl::OkStatus();
  if (depth > kMaxNesting)
    return InvalidArgument("subgraphs are recursive, or nest more than ", kMaxNesting, " deep");
  int64_t size = 0;
  for (const NodeInfo& node : file.subgraphs[index].nodes) {
    ++size;
    for (const int inner : node.subgraphs) {
      TRACEFUSE_RETURN_IF_ERROR(CheckInlinedSize(file, inner, depth + 1, sizes));
      size += sizes[inner];
    }
  }
  sizes[index] = size;
  if (size <= kMaxNodes) return absl::OkStatus();
  return InvalidArgument("with its calls inlined, the graph exceeds the limit of ", kMaxNodes,
                         " nodes");
}

}  // namespace

absl::StatusOr<File> File::Read(const ModelSource& given) {
  ModelSource source = given;
  if (source.owner == nullptr) {
    const auto copy = std::make_shared<const std::string>(given.bytes);
    source = {given.path, *copy, copy};
  }
  TRACEFUSE_ASSIGN_OR_RETURN(File file, Reader(source).Read());
  Dims sizes(file.subgraphs.size(), -1);
  for (int i = 0; i < sizes.size(); ++i)
    TRACEFUSE_RETURN_IF_ERROR(CheckInlinedSize(file, i, 0, sizes));
  if (!file.signatures.empty()) return file;
  const Subgraph& main = file.subgraphs[0];
  SignatureInfo& signature = file.signatures.emplace_back(SignatureInfo{"serving_default"});
  for (const int i : main.inputs) signature.inputs.emplace_back(main.tensors[i].name, i);
  for (const int i : main.outputs) signature.outputs.emplace_back(main.tensors[i].name, i);
  return file;
}

}  // namespace tracefuse::tflite
