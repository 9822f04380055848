#include "graph/io/tflite/table.h"

#include <algorithm>

#include "graph/io/foreign/quantized.h"

namespace tracefuse::tflite {
namespace {

Quantization QuantizationOf(const Scaling& scaling, const Value& x) {
  const Dims dims = scaling.scales.size() == 1
                        ? Dims()
                        : With(Dims(RankOf(x), 1), scaling.axis, std::ssize(scaling.scales));
  return {Constant(Tensor::Of(dims, scaling.scales)),
          Constant(Tensor::FromInts(DType::kInt32, dims, scaling.zeros))};
}

Value HandleOf(const std::string& name, const Type& type) {
  Builder& builder = Builder::Current();
  return builder.Emit(
      {.name = name,
       .op = "VarHandleOp",
       .control_inputs = builder.graph().effects,
       .attrs = {{"dtype", type.dtype}, {"shape", type.shape}, {"shared_name", name}}})[0];
}

}  // namespace

Value RealOf(const Value& stored, const Scaling& scaling) {
  return scaling.scales.empty() ? stored : Dequantized(stored, QuantizationOf(scaling, stored));
}

Value StoredOf(const Value& real, const TensorInfo& tensor) {
  if (tensor.scaling.scales.empty() || !IsFloat(real.dtype())) return real;
  return Quantized(real, QuantizationOf(tensor.scaling, real), {tensor.dtype, tensor.bits},
                   Ties::kAwayFromZero);
}

Value ReadVariable(const std::string& name, const Type& type) {
  return Call("ReadVariableOp", {HandleOf(name, type)}, {{"dtype", type.dtype}});
}

void AssignVariable(const std::string& name, const Value& value) {
  CallMulti("AssignVariableOp", {HandleOf(name, {value.dtype(), value.shape()}), value});
}

Value Operator::operator[](size_t i) const {
  return sees_stored || SizeOf(Stored(i).dtype()) > 2 ? Stored(i) : Real(i);
}

Value Operator::Real(size_t i) const {
  const Value q = Stored(i);
  if (!q) return q;
  const Scaling& scaling = Info(i).scaling;
  if (scaling.block_size == 0) return RealOf(q, scaling);
  const auto spread = [&](int tensor) {
    if (tensor < 0) return Value();
    const Value blocks = Reshaped(ConstantAt(tensor), Chained(DimsOf(q, 0, -1), {-1}));
    return PerBlock(blocks, -1, scaling.block_size, Dim(q, -1));
  };
  return Dequantized(q, {spread(scaling.block_scales), spread(scaling.block_zeros)});
}

Values Operator::All() const {
  Values all;
  for (size_t i = 0; i < stored.size(); ++i) all.push_back((*this)[i]);
  return all;
}

const TensorInfo& Operator::Info(size_t i) const {
  Require(static_cast<bool>(Stored(i)), "it lacks input ", i);
  return graph->tensors[node->inputs[i]];
}

const TensorInfo& Operator::Result(size_t i) const {
  Require(i < node->outputs.size(), "it lacks output ", i);
  return graph->tensors[node->outputs[i]];
}

Value Operator::Activated(const Value& x) const {
  enum Kind : uint8_t { kNone, kRelu, kReluMinus1To1, kRelu6, kTanh };
  const int64_t kind = Int("activation");
  Require(kind >= kNone && kind <= kTanh, "activation number ", kind, " is not supported");
  if (kind == kNone) return x;
  if (kind == kReluMinus1To1) return Clip(x, -1, 1);
  return kind == kRelu ? Relu(x) : kind == kRelu6 ? Relu6(x) : Tanh(x);
}

const OpTable& OpTable::Get() {
  static const OpTable* const kTable = [] {
    auto* ops = new OpTable;
    AddArithmeticOps(*ops);
    AddArrayOps(*ops);
    AddLayerOps(*ops);
    AddRecurrentOps(*ops);
    AddControlFlowOps(*ops);
    AddDetectionOps(*ops);
    return ops;
  }();
  return *kTable;
}

Translation& OpTable::Add(const std::string& name, int inputs, Value (*rule)(Operator&)) {
  return ops_[name] = {inputs, [rule](Operator& op) { return Values{rule(op)}; }};
}

Translation& OpTable::Add(const std::string& name, int inputs, Values (*rule)(Operator&)) {
  return ops_[name] = {inputs, rule};
}

Translation& OpTable::AddSame(const std::string& name, int inputs, const char* own,
                              AttrMap (*attrs)(Operator&)) {
  return ops_[name] = {inputs, [=](Operator& op) {
                         return ApplyMulti(own, op.All(), attrs != nullptr ? attrs(op) : AttrMap());
                       }};
}

const Translation* FindTranslation(const std::string& op) {
  const auto found = OpTable::Get().all().find(op);
  return found != OpTable::Get().all().end() ? &found->second : nullptr;
}

}  // namespace tracefuse::tflite
