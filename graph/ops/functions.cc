#include "graph/ops/functions.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "graph/ir/op_def.h"
#include "graph/primitives/sizes.h"

namespace tracefuse {
namespace {

// The dtype that the signature and the other inputs give input `position`, if any.
DType ImpliedDType(const NodeSpec& spec, absl::Span<const Input> inputs, size_t position) {
  const OpDef* def = FindOp(spec.op);
  if (def == nullptr || def->inputs.size() != inputs.size()) return DType::kInvalid;
  const ArgDef& arg = def->inputs[position];
  if (arg.type_attr.empty()) return arg.dtype;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (def->inputs[i].type_attr != arg.type_attr) continue;
    if (!inputs[i].is_literal()) return inputs[i].value().dtype();
  }
  for (size_t i = 0; i < position; ++i) {
    if (def->inputs[i].type_attr == arg.type_attr) return spec.inputs[i].dtype();
  }
  return spec.attrs.Get<DType>(arg.type_attr);
}

DType DTypeOf(const Input& x, const Input& y) { return (x.is_literal() ? y : x).value().dtype(); }

Value Reduce(absl::string_view op, const Input& x) {
  if (!x.value().shape().has_rank()) return Call(op, {Reshape(x, {-1}), 0});
  Dims axes(x.value().rank());
  std::iota(axes.begin(), axes.end(), 0);
  return Call(op, {x, axes});
}

Value Pool(absl::string_view op, const Input& images, int64_t size, int64_t stride,
           const std::string& padding) {
  return Call(op, {images},
              {{"ksize", Dims{1, size, size, 1}},
               {"strides", Dims{1, stride, stride, 1}},
               {"padding", padding}});
}

}  // namespace

Input::Input(const Tensor& tensor, Location at) : value_(Constant(tensor)), at_(at) {}
Input::Input(const Dims& list, Location at)
    : kind_(Kind::kList), list_(std::make_shared<Dims>(list)), at_(at) {}
Input::Input(std::initializer_list<int64_t> list, Location at) : Input(Dims(list), at) {}

Value Input::As(DType dtype) const {
  if (kind_ == Kind::kValue) return value_;
  if (kind_ == Kind::kReal) {
    if (!IsNumeric(dtype)) dtype = DType::kFloat32;
    if (!IsFloat(RealDType(dtype)) && std::trunc(real_) != real_) {
      return Fail("the literal ", real_, " at ", at_.file_name(), ":", at_.line(),
                  " meets a tensor of ", dtype, ": cast that first");
    }
    return Scalar(real_, dtype);
  }
  const DimsView numbers = kind_ == Kind::kList ? DimsView(*list_) : DimsView(&integer_, 1);
  if (!IsNumeric(dtype)) {
    const bool fits = std::ranges::all_of(
        numbers, [](int64_t n) { return Least(n) >= INT32_MIN && Most(n) <= INT32_MAX; });
    dtype = kind_ == Kind::kBool ? DType::kBool : fits ? DType::kInt32 : DType::kInt64;
  }
  const Dims dims = kind_ == Kind::kList ? Dims{std::ssize(numbers)} : Dims{};
  if (IsComplex(dtype) && Varies(numbers)) return Cast(As(RealDType(dtype)), dtype);
  return prim::Sizes(dtype, dims, {numbers.begin(), numbers.end()});
}

Values CallMulti(absl::string_view op, absl::Span<const Input> inputs, AttrMap attrs) {
  Builder& builder = Builder::Current();
  NodeSpec spec{.op = std::string(op), .attrs = std::move(attrs)};
  spec.inputs.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = inputs[i];
    spec.inputs.push_back(input.is_literal() ? input.As(ImpliedDType(spec, inputs, i))
                                             : input.value());
  }
  if (builder.wants_locations()) {
    // The functions in this file make inputs too, but the caller's are the ones to quote.
    const auto outside = std::ranges::find_if(inputs, [](const Input& input) {
      return absl::string_view(input.location().file_name()) != __FILE__;
    });
    if (outside != inputs.end()) {
      spec.location =
          absl::StrCat(outside->location().file_name(), ":", outside->location().line());
    }
  }
  return builder.Emit(std::move(spec));
}

Value Call(absl::string_view op, absl::Span<const Input> inputs, AttrMap attrs) {
  Values outputs = CallMulti(op, inputs, std::move(attrs));
  return outputs.empty() ? Value() : std::move(outputs[0]);
}

#define TRACEFUSE_BINARY(name) \
  Value name(const Input& x, const Input& y) { return Call(#name, {x, y}); }
TRACEFUSE_FOR_EACH_BINARY_OP(TRACEFUSE_BINARY)

#define TRACEFUSE_REDUCTION(name)                                 \
  Value name(const Input& x) { return Reduce(#name, x); }         \
  Value name(const Input& x, const Input& axes, bool keep_dims) { \
    return Call(#name, {x, axes}, {{"keep_dims", keep_dims}});    \
  }
TRACEFUSE_FOR_EACH_REDUCTION(TRACEFUSE_REDUCTION)

Value operator-(const Input& x) { return Neg(x); }
Value operator+(const Input& x, const Input& y) { return Call("AddV2", {x, y}); }
Value operator-(const Input& x, const Input& y) { return Call("Sub", {x, y}); }
Value operator*(const Input& x, const Input& y) { return Call("Mul", {x, y}); }
Value operator/(const Input& x, const Input& y) {
  return Call(IsInteger(DTypeOf(x, y)) ? "Div" : "RealDiv", {x, y});
}
Value operator%(const Input& x, const Input& y) { return Call("Mod", {x, y}); }
Value operator<(const Input& x, const Input& y) { return Call("Less", {x, y}); }
Value operator<=(const Input& x, const Input& y) { return Call("LessEqual", {x, y}); }
Value operator>(const Input& x, const Input& y) { return Call("Greater", {x, y}); }
Value operator>=(const Input& x, const Input& y) { return Call("GreaterEqual", {x, y}); }
Value operator<<(const Input& x, const Input& y) { return Call("LeftShift", {x, y}); }
Value operator>>(const Input& x, const Input& y) { return Call("RightShift", {x, y}); }
Value operator~(const Input& x) {
  return Call(IsInteger(x.value().dtype()) ? "Invert" : "LogicalNot", {x});
}
Value operator&(const Input& x, const Input& y) {
  return Call(IsInteger(DTypeOf(x, y)) ? "BitwiseAnd" : "LogicalAnd", {x, y});
}
Value operator|(const Input& x, const Input& y) {
  return Call(IsInteger(DTypeOf(x, y)) ? "BitwiseOr" : "LogicalOr", {x, y});
}
Value operator^(const Input& x, const Input& y) {
  return Call(IsInteger(DTypeOf(x, y)) ? "BitwiseXor" : "NotEqual", {x, y});
}

Value Select(const Input& condition, const Input& if_true, const Input& if_false) {
  return Call("SelectV2", {condition, if_true, if_false});
}

Value Clip(const Input& x, const Input& low, const Input& high) {
  return Maximum(Minimum(x, high), low);
}

Value Cast(const Input& x, DType dtype) {
  if (x.is_literal() || x.value().dtype() == dtype) return x.As(dtype);
  return Call("Cast", {x}, {{"DstT", dtype}});
}

Value Real(const Input& z) {
  const DType dtype = z.value().dtype();
  return IsComplex(dtype) ? Call("Real", {z}, {{"Tout", RealDType(dtype)}}) : z.As();
}

Value Imag(const Input& z) {
  const DType dtype = z.value().dtype();
  return IsComplex(dtype) ? Call("Imag", {z}, {{"Tout", RealDType(dtype)}}) : ZerosLike(z);
}

Value Conj(const Input& z) { return IsComplex(z.value().dtype()) ? Call("Conj", {z}) : z.As(); }

Value Complex(const Input& real, const Input& imaginary) {
  const bool wide = DTypeOf(real, imaginary) == DType::kFloat64;
  return Call("Complex", {real, imaginary},
              {{"Tout", wide ? DType::kComplex128 : DType::kComplex64}});
}

Value MatMul(const Input& a, const Input& b, bool adjoint_a, bool adjoint_b) {
  if (a.value().rank() == 2 && b.value().rank() == 2 && !IsComplex(a.value().dtype())) {
    return Call("MatMul", {a, b}, {{"transpose_a", adjoint_a}, {"transpose_b", adjoint_b}});
  }
  return Call("BatchMatMulV2", {a, b}, {{"adj_x", adjoint_a}, {"adj_y", adjoint_b}});
}

Value Einsum(const std::string& equation, const std::vector<Input>& operands) {
  return Call("Einsum", operands, {{"equation", equation}});
}

Value Conv2D(const Input& images, const Input& filter, int64_t stride, const std::string& padding) {
  return Call("Conv2D", {images, filter},
              {{"strides", Dims{1, stride, stride, 1}}, {"padding", padding}});
}

Value MaxPool(const Input& images, int64_t size, int64_t stride, const std::string& padding) {
  return Pool("MaxPool", images, size, stride, padding);
}

Value AvgPool(const Input& images, int64_t size, int64_t stride, const std::string& padding) {
  return Pool("AvgPool", images, size, stride, padding);
}

Value ArgMax(const Input& x, const Input& axis, DType dtype) {
  return Call("ArgMax", {x, axis}, {{"output_type", dtype}});
}

Value Cumsum(const Input& x, const Input& axis, bool exclusive, bool reverse) {
  return Call("Cumsum", {x, axis}, {{"exclusive", exclusive}, {"reverse", reverse}});
}

Value Gather(const Input& x, const Input& indices, const Input& axis, int64_t batch_dims) {
  return Call("GatherV2", {x, indices, axis}, {{"batch_dims", batch_dims}});
}

Value Reverse(const Input& x, const Input& axes) { return Call("ReverseV2", {x, axes}); }

Value Concat(const Values& parts, const Input& axis) {
  if (parts.size() == 1) return parts[0];
  std::vector<Input> inputs;
  for (const Value& part : parts) inputs.emplace_back(part, axis.location());
  inputs.push_back(axis);
  return Call("ConcatV2", inputs);
}

Value Stack(const Values& parts, int64_t axis) { return Apply("Pack", parts, {{"axis", axis}}); }

Value Zeros(DType dtype, const Input& dims) { return Call("Fill", {dims, Scalar(0, dtype)}); }

Value Scalar(double value, DType dtype) { return Constant(Tensor::Full(dtype, {}, value)); }

Value ShapeOf(const Input& x) {
  return x.value().shape().is_static() ? Input(x.value().dims()).As() : Call("Shape", {x});
}

Subscript Span(std::optional<int64_t> begin, std::optional<int64_t> end, int64_t step) {
  Subscript span = kAll;
  span.begin = begin;
  span.end = end;
  span.step = step;
  return span;
}

Value Index(const Input& x, const std::vector<Subscript>& subscripts) {
  using Kind = Subscript::Kind;
  Dims begins;
  Dims ends;
  Dims steps;
  AttrMap masks;
  for (const Subscript& subscript : subscripts) {
    const auto mark = [&](const char* mask, bool set) {
      if (set && begins.size() < 63) masks.Set(mask, masks.Int(mask) | int64_t{1} << begins.size());
    };
    mark("begin_mask", subscript.kind == Kind::kSpan && !subscript.begin);
    mark("end_mask", subscript.kind == Kind::kSpan && !subscript.end);
    mark("shrink_axis_mask", subscript.kind == Kind::kElement);
    mark("new_axis_mask", subscript.kind == Kind::kNewAxis);
    mark("ellipsis_mask", subscript.kind == Kind::kEllipsis);
    const auto bounded = [](int64_t n) {
      return std::clamp<int64_t>(n, -INT32_MAX, INT32_MAX - 1);
    };
    begins.push_back(bounded(subscript.begin.value_or(0)));
    ends.push_back(bounded(subscript.end.value_or(begins.back() + 1)));
    steps.push_back(bounded(subscript.step));
  }
  return Call("StridedSlice", {x, begins, ends, steps}, std::move(masks));
}

}  // namespace tracefuse
