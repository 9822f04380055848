// Variable dims: sizes that are expressions over named variables, each with a range.
//
// A list of dims holds such a size as a handle, which is an int64 far larger than any real size. So
// code that copies dims, or compares them for equality, needs no change, and to any other test the
// size looks large. Arithmetic must go through Dim. An op says that its rules do so with
// OpDef::takes_variable_dims, and no other op is shown a handle.
#pragma once

#include <concepts>
#include <iosfwd>
#include <string>

#include "absl/functional/function_ref.h"
#include "graph/base/shape.h"

namespace tracefuse {

bool Varies(int64_t dim);
bool Varies(DimsView dims);

// Equal arguments give the same variable. A range of one size gives that number.
int64_t VariableDim(const std::string& name, int64_t least, int64_t most);

// A number or a handle, with the arithmetic of sizes. Expressions that simplify to the same
// polynomial have the same handle.
class Dim {
 public:
  Dim(int64_t dim) : dim_(dim) {}
  operator int64_t() const { return dim_; }

  Dim Plus(Dim other) const;
  Dim Times(Dim other) const;
  Dim Minus(Dim other) const { return Plus(other.Times(-1)); }
  // Rounds down. The divisor must be positive.
  Dim Over(Dim divisor) const;
  Dim Modulo(Dim divisor) const { return Minus(Over(divisor).Times(divisor)); }

 private:
  int64_t dim_;
};

template <typename A, typename B>
concept DimOperands = (std::same_as<A, Dim> && (std::same_as<B, Dim> || std::integral<B>)) ||
                      (std::integral<A> && std::same_as<B, Dim>);

#define TRACEFUSE_DIM_OPERATOR(symbol, method) \
  template <typename A, typename B>            \
    requires DimOperands<A, B>                 \
  Dim operator symbol(A a, B b) {              \
    return Dim(a).method(b);                   \
  }
TRACEFUSE_DIM_OPERATOR(+, Plus)
TRACEFUSE_DIM_OPERATOR(-, Minus)
TRACEFUSE_DIM_OPERATOR(*, Times)
TRACEFUSE_DIM_OPERATOR(/, Over)
TRACEFUSE_DIM_OPERATOR(%, Modulo)
#undef TRACEFUSE_DIM_OPERATOR

Dim Smaller(Dim a, Dim b);
Dim Larger(Dim a, Dim b);
inline Dim Clamped(Dim x, Dim low, Dim high) { return Smaller(Larger(x, low), high); }
// 1 where a < b, and otherwise 0.
Dim IsBelow(Dim a, Dim b);

// No value of the size lies outside these.
int64_t Least(int64_t dim);
int64_t Most(int64_t dim);
Dims Bounds(DimsView dims);
// False only if that holds for no value of the variables.
bool MayBeAtMost(Dim a, Dim b);
inline bool MayEqual(Dim a, Dim b) { return MayBeAtMost(a, b) && MayBeAtMost(b, a); }

// The last step in computing a size that varies.
struct DimStep {
  enum class Kind : uint8_t { kVariable, kAdd, kMultiply, kDivide, kSmaller, kLarger };
  Kind kind = Kind::kVariable;
  int64_t a = 0;
  int64_t b = 0;
};
DimStep LastStep(int64_t dim);

// Replaces each variable by what `replacement` gives for it.
int64_t Substitute(int64_t dim, absl::FunctionRef<int64_t(int64_t variable)> replacement);
// Those that the sizes mention, each once.
Dims VariablesOf(DimsView dims);

// "7", "length" or "2*length+1".
std::ostream& operator<<(std::ostream& out, Dim dim);

}  // namespace tracefuse
