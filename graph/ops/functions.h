// Ops as functions and operators, for users, decompositions and gradients alike.
//
// Each applies one of TensorFlow's ops in the current builder, and broadcasts as NumPy does.
// graph/ops/raw.h has a function for every other op.
#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>
#include <source_location>

#include "graph/ir/builder.h"

namespace tracefuse {

// An argument of an op function: a Value, a Tensor, a list of integers or a number. A literal
// takes the dtype that the op's other arguments imply, and otherwise int32, float32 or bool.
class Input {
 public:
  using Location = std::source_location;

  Input(Value value, Location at = Location::current()) : value_(std::move(value)), at_(at) {}
  Input(const Tensor& tensor, Location at = Location::current());
  Input(const Dims& list, Location at = Location::current());
  Input(std::initializer_list<int64_t> list, Location at = Location::current());
  template <std::integral T>
  Input(T number, Location at = Location::current())
      : kind_(std::same_as<T, bool> ? Kind::kBool : Kind::kInteger), integer_(number), at_(at) {}
  template <std::floating_point T>
  Input(T number, Location at = Location::current()) : kind_(Kind::kReal), real_(number), at_(at) {}

  // Failed for a literal.
  const Value& value() const { return value_; }
  const Location& location() const { return at_; }
  // The value, or a literal as a constant of `dtype`, or of its own dtype if that is invalid.
  Value As(DType dtype = DType::kInvalid) const;
  bool is_literal() const { return kind_ != Kind::kValue; }

 private:
  enum class Kind : uint8_t { kValue, kBool, kInteger, kReal, kList };

  Kind kind_ = Kind::kValue;
  Value value_;  // For a list, nothing.
  int64_t integer_ = 0;
  double real_ = 0;
  std::shared_ptr<const Dims> list_;
  Location at_;
};

// Applies an op by name.
Values CallMulti(absl::string_view op, absl::Span<const Input> inputs, AttrMap attrs = {});
Value Call(absl::string_view op, absl::Span<const Input> inputs, AttrMap attrs = {});

#define TRACEFUSE_UNARY(name) \
  inline Value name(const Input& x) { return Call(#name, {&x, 1}); }
#define TRACEFUSE_BINARY(name) Value name(const Input& x, const Input& y);
#define TRACEFUSE_REDUCTION(name) \
  Value name(const Input& x);     \
  Value name(const Input& x, const Input& axes, bool keep_dims = false);

// clang-format off
#define TRACEFUSE_FOR_EACH_UNARY_OP(X)                                                            \
  X(Abs) X(Acos) X(Acosh) X(Asin) X(Asinh) X(Atan) X(Atanh) X(Ceil) X(Cos) X(Cosh) X(Digamma)     \
  X(Elu) X(Erf) X(Erfc) X(Erfinv) X(Exp) X(Expm1) X(Floor) X(Identity) X(IsFinite) X(IsInf)       \
  X(IsNan) X(Lgamma) X(Log) X(Log1p) X(LogSoftmax) X(LogicalNot) X(Neg) X(OnesLike) X(Reciprocal) \
  X(Relu) X(Relu6) X(Round) X(Rsqrt) X(Selu) X(Sigmoid) X(Sign) X(Sin) X(Sinh) X(Softmax)         \
  X(Softplus) X(Softsign) X(Sqrt) X(Square) X(StopGradient) X(Tan) X(Tanh) X(ZerosLike)
#define TRACEFUSE_FOR_EACH_BINARY_OP(X)                                                           \
  X(Atan2) X(BiasAdd) X(BroadcastTo) X(DivNoNan) X(Equal) X(ExpandDims) X(FloorDiv) X(FloorMod)   \
  X(GatherNd) X(Maximum) X(Minimum) X(NotEqual) X(Pow) X(Reshape) X(SquaredDifference) X(Tile)    \
  X(Transpose)
// Without axes, they reduce them all.
#define TRACEFUSE_FOR_EACH_REDUCTION(X) X(All) X(Any) X(Max) X(Mean) X(Min) X(Prod) X(Sum)
// clang-format on

TRACEFUSE_FOR_EACH_UNARY_OP(TRACEFUSE_UNARY)
TRACEFUSE_FOR_EACH_BINARY_OP(TRACEFUSE_BINARY)
TRACEFUSE_FOR_EACH_REDUCTION(TRACEFUSE_REDUCTION)
#undef TRACEFUSE_UNARY
#undef TRACEFUSE_BINARY
#undef TRACEFUSE_REDUCTION

Value operator-(const Input& x);
Value operator+(const Input& x, const Input& y);
Value operator-(const Input& x, const Input& y);
Value operator*(const Input& x, const Input& y);
// Integers round towards zero, as in C++.
Value operator/(const Input& x, const Input& y);
Value operator%(const Input& x, const Input& y);
// `==` asks whether two Values are the same one. Equal() compares elements.
Value operator<(const Input& x, const Input& y);
Value operator<=(const Input& x, const Input& y);
Value operator>(const Input& x, const Input& y);
Value operator>=(const Input& x, const Input& y);
// Logical for bool, and bit by bit for integers.
Value operator~(const Input& x);
Value operator&(const Input& x, const Input& y);
Value operator|(const Input& x, const Input& y);
Value operator^(const Input& x, const Input& y);
Value operator<<(const Input& x, const Input& y);
Value operator>>(const Input& x, const Input& y);

Value Select(const Input& condition, const Input& if_true, const Input& if_false);
Value Clip(const Input& x, const Input& low, const Input& high);
Value Cast(const Input& x, DType dtype);

// These take real numbers too.
Value Real(const Input& z);
Value Imag(const Input& z);
Value Conj(const Input& z);
Value Complex(const Input& real, const Input& imaginary);

// Multiplies the matrices in the last two axes. `adjoint` transposes and conjugates an operand.
Value MatMul(const Input& a, const Input& b, bool adjoint_a = false, bool adjoint_b = false);
Value Einsum(const std::string& equation, const std::vector<Input>& operands);
// Images are [batch, height, width, channels], and padding is "SAME" or "VALID".
Value Conv2D(const Input& images, const Input& filter, int64_t stride, const std::string& padding);
Value MaxPool(const Input& images, int64_t size, int64_t stride, const std::string& padding);
Value AvgPool(const Input& images, int64_t size, int64_t stride, const std::string& padding);

Value ArgMax(const Input& x, const Input& axis, DType dtype = DType::kInt32);
Value Cumsum(const Input& x, const Input& axis, bool exclusive = false, bool reverse = false);
Value Gather(const Input& x, const Input& indices, const Input& axis = 0, int64_t batch_dims = 0);
Value Reverse(const Input& x, const Input& axes);
Value Concat(const Values& parts, const Input& axis);
Value Stack(const Values& parts, int64_t axis = 0);
Value Zeros(DType dtype, const Input& dims);
Value Scalar(double value, DType dtype);
// An int32 vector, which is a constant if the shape is known.
Value ShapeOf(const Input& x);

// What Index() takes along one axis. As in Python: 2, Span(1, -1), Span({}, {}, -1) or kNewAxis.
struct Subscript {
  enum class Kind : uint8_t { kElement, kSpan, kNewAxis, kEllipsis };
  constexpr Subscript(int64_t element) : begin(element) {}
  constexpr Subscript(Kind kind) : kind(kind) {}

  Kind kind = Kind::kElement;
  std::optional<int64_t> begin;
  std::optional<int64_t> end;
  int64_t step = 1;
};
Subscript Span(std::optional<int64_t> begin, std::optional<int64_t> end, int64_t step = 1);
inline constexpr Subscript kAll = Subscript::Kind::kSpan;
inline constexpr Subscript kNewAxis = Subscript::Kind::kNewAxis;
inline constexpr Subscript kEllipsis = Subscript::Kind::kEllipsis;

// Index(x, {kAll, Span(1, 3), 0}) is x[:, 1:3, 0].
Value Index(const Input& x, const std::vector<Subscript>& subscripts);

}  // namespace tracefuse
