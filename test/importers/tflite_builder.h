// TensorFlow Lite models, for tests. The numbers of ops and of their options are LiteRT's.
#pragma once

#include <variant>

#include "proto/tflite_generated.h"
#include "test/importers/model_file.h"

namespace tracefuse::testing {

// An op's table of options: its number in the union, and its first fields in their order.
struct LiteOptions {
  uint8_t kind = 0;
  std::vector<std::variant<int8_t, int32_t, float, std::string>> fields;
};

struct LiteTensor {
  std::vector<int32_t> shape;
  DType dtype = DType::kFloat32;
  std::vector<float> scales;  // Along the first axis.
  std::vector<int64_t> zeros;
  bool is_variable = false;
  std::string data;
  flatbuffers::Offset<proto::tflite::Sparsity> sparsity;
};

// Builds one subgraph after another. Tensors are named "t0", "t1" and so on.
class LiteBuilder {
 public:
  using Indices = std::vector<int32_t>;

  flatbuffers::FlatBufferBuilder& flat() { return flat_; }

  int Add(const LiteTensor& tensor) {
    const std::map<DType, int8_t> types = {{DType::kFloat32, 0},
                                           {DType::kInt32, 2},
                                           {DType::kBool, 6},
                                           {DType::kInt8, 9},
                                           {DType::kResource, 13}};
    const std::vector<uint8_t> data(tensor.data.begin(), tensor.data.end());
    buffers_.push_back(proto::tflite::CreateBufferDirect(flat_, &data));
    tensors_.push_back(proto::tflite::CreateTensorDirect(
        flat_, &tensor.shape, types.at(tensor.dtype), buffers_.size() - 1,
        Cat("t", buffers_.size() - 2).c_str(),
        proto::tflite::CreateQuantizationDirect(flat_, &tensor.scales, &tensor.zeros),
        tensor.is_variable, tensor.sparsity));
    return static_cast<int>(tensors_.size()) - 1;
  }
  int Input(const LiteTensor& tensor) { return inputs_.emplace_back(Add(tensor)); }
  int Constant(const Tensor& value, std::vector<float> scales = {}) {
    return Add({{value.dims().begin(), value.dims().end()},
                value.dtype(),
                std::move(scales),
                {},
                false,
                BytesOf(value)});
  }

  // Returns the first output. A custom op has a name and a FlexBuffer.
  int Op(int code, const Indices& inputs, const std::vector<LiteTensor>& results,
         const LiteOptions& options = {}, const char* name = nullptr,
         const std::vector<uint8_t>& custom = {}) {
    Indices outputs;
    for (const LiteTensor& result : results) outputs.push_back(Add(result));
    codes_.push_back(proto::tflite::CreateOperatorCodeDirect(flat_, 0, name, code));
    operators_.push_back(proto::tflite::CreateOperatorDirect(
        flat_, codes_.size() - 1, &inputs, &outputs, options.kind, Table(options), &custom));
    return outputs.empty() ? -1 : outputs[0];
  }

  void EndSubgraph(const Indices& outputs) {
    subgraphs_.push_back(
        proto::tflite::CreateSubgraphDirect(flat_, &tensors_, &inputs_, &outputs, &operators_));
    tensors_.clear();
    inputs_.clear();
    operators_.clear();
  }

  // Ends the last subgraph too.
  std::string Bytes(const Indices& outputs) {
    EndSubgraph(outputs);
    proto::tflite::FinishModelBuffer(
        flat_, proto::tflite::CreateModelDirect(flat_, 3, &codes_, &subgraphs_, &buffers_));
    return {reinterpret_cast<const char*>(flat_.GetBufferPointer()), flat_.GetSize()};
  }
  ModelFile File(const Indices& outputs) { return {"tflite", Bytes(outputs)}; }

 private:
  template <typename T>
  using Tables = std::vector<flatbuffers::Offset<T>>;

  flatbuffers::Offset<proto::tflite::Options> Table(const LiteOptions& options) {
    Tables<flatbuffers::String> strings;
    for (const auto& field : options.fields) {
      const auto* text = std::get_if<std::string>(&field);
      strings.push_back(text != nullptr ? flat_.CreateString(*text) : 0);
    }
    const flatbuffers::uoffset_t start = flat_.StartTable();
    for (size_t i = 0; i < options.fields.size(); ++i) {
      const flatbuffers::voffset_t place = flatbuffers::FieldIndexToOffset(i);
      flat_.AddOffset(place, strings[i]);
      std::visit(
          [&]<typename T>(const T& value) {
            if constexpr (std::is_arithmetic_v<T>) flat_.AddElement<T>(place, value);
          },
          options.fields[i]);
    }
    return flat_.EndTable(start);
  }

  flatbuffers::FlatBufferBuilder flat_;
  Tables<proto::tflite::Buffer> buffers_ = {proto::tflite::CreateBuffer(flat_)};
  Tables<proto::tflite::OperatorCode> codes_;
  Tables<proto::tflite::Subgraph> subgraphs_;
  Tables<proto::tflite::Tensor> tensors_;
  Tables<proto::tflite::Operator> operators_;
  Indices inputs_;
};

}  // namespace tracefuse::testing
