// Writing MLIR as formulas. Emitters use only this header, so they compile without MLIR's.
//
// Everything is added to the innermost Module of the calling thread, in the arith, math, vector and
// scf dialects, with the llvm dialect for pointers.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "codegen/plan/target.h"
#include "graph/base/dtype.h"

namespace mlir {
class ModuleOp;
class OpBuilder;
}  // namespace mlir

namespace tracefuse::ir {

inline constexpr DType kPointer = DType::kResource;
inline constexpr DType kIndex = DType::kInt64;

// A scalar, or a vector of `lanes`. Where the two meet, the scalar is broadcast. A plain number
// takes the dtype of what it meets, and is a kIndex by itself. The 16-bit floats and the complex
// numbers are only bits here: no arithmetic applies to them.
class Value {
 public:
  Value() = default;
  template <std::integral T>
  Value(T number) : integer_(number), real_(static_cast<double>(number)) {}
  Value(double number) : real_(number) {}
  Value(void* handle, DType dtype, int lanes) : handle_(handle), dtype_(dtype), lanes_(lanes) {}

  // False for a plain number, and for a default Value.
  bool is_emitted() const { return handle_ != nullptr; }
  void* handle() const { return handle_; }
  DType dtype() const { return dtype_; }
  int lanes() const { return lanes_; }
  bool is_vector() const { return lanes_ > 1; }
  int64_t integer() const { return integer_; }
  double real() const { return real_; }

 private:
  void* handle_ = nullptr;
  DType dtype_ = kIndex;
  int lanes_ = 1;
  int64_t integer_ = 0;
  double real_ = 0;
};

using Values = std::vector<Value>;

class Module {
 public:
  explicit Module(const plan::Target& target);
  ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  const plan::Target& target() const;
  mlir::ModuleOp op() const;
  mlir::OpBuilder& builder() const;
  std::string Text() const;

  struct State;

 private:
  std::unique_ptr<State> state_;
};

const Module& CurrentModule();
inline const plan::Target& CurrentTarget() { return CurrentModule().target(); }

// Functions return nothing. An internal one is never inlined, and its pointers do not alias.
enum class Linkage : uint8_t { kInternal, kExported };
void Define(const std::string& name, Linkage linkage, const std::vector<DType>& parameters,
            absl::FunctionRef<void(const Values&)> body);
void Call(const std::string& name, const Values& arguments);
// A function of the C library, or an LLVM intrinsic, that returns the type of its first argument.
Value CallLibrary(const std::string& name, const Values& arguments);
Value CallIntrinsic(const std::string& name, const Values& arguments);
// An intrinsic that returns a vector of `dtype`, as wide as its last argument.
Value CallIntrinsic(const std::string& name, DType dtype, const Values& arguments);

// Constants.
Value Constant(DType dtype, Value number);
Value FromBits(DType dtype, uint64_t bits);
// 0, 1, 2, ...
Value LaneNumbers(DType dtype, int lanes);

// Arithmetic, by the operands' dtype. Integer division is undefined where C's is.
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator%(Value a, Value b);  // Integers only.
Value operator-(Value x);
Value operator&(Value a, Value b);
Value operator|(Value a, Value b);
Value operator^(Value a, Value b);
Value operator~(Value x);
Value operator<<(Value a, Value b);
Value operator>>(Value a, Value b);
// a * b + c, fused where the target can.
Value MulAdd(Value a, Value b, Value c);
// These give `b` if either is NaN, as one x86 instruction does.
Value Max(Value a, Value b);
Value Min(Value a, Value b);
// Passes on a NaN in `x`.
inline Value Clamp(Value x, Value low, Value high) { return Min(high, Max(low, x)); }
Value Abs(Value x);
Value Sqrt(Value x);
Value Floor(Value x);
Value Ceil(Value x);
Value RoundEven(Value x);

// Comparisons give bool. Only != holds for a NaN.
Value operator==(Value a, Value b);
Value operator!=(Value a, Value b);
Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
inline Value operator>(Value a, Value b) { return b < a; }
inline Value operator>=(Value a, Value b) { return b <= a; }
Value IsNan(Value x);
Value Select(Value condition, Value if_true, Value if_false);

// As C converts. A float that the integer cannot hold gives a value that must not be used.
Value Cast(Value x, DType dtype);
// To a dtype of the same size.
Value Bitcast(Value x, DType dtype);

// The same bits, in more or fewer lanes of another dtype.
Value Reinterpret(Value x, DType dtype);
// Between float16 and float32, for a target that has instructions for it.
Value WidenHalf(Value x);
Value NarrowHalf(Value x);

// Lanes.
Value Broadcast(Value x, int lanes);
Value Extract(Value x, int lane);
Value Insert(Value vector, int lane, Value scalar);
// Lane i of the result is lane picks[i] of `a` followed by `b`.
Value Shuffle(Value a, Value b, absl::Span<const int64_t> picks);
Value SliceLanes(Value x, int first, int count);
// Vectors of one width, as many as a power of two, one after the other.
Value JoinLanes(absl::Span<const Value> parts);
// Combines the halves of a vector until one lane is left.
Value ReduceLanes(Value x, absl::FunctionRef<Value(Value, Value)> combine);
Value AnyLane(Value mask);
inline Value AllLanes(Value mask) { return ~AnyLane(~mask); }

// Memory needs only its element's alignment. A bool takes a byte. Masked lanes are not touched, and
// load as zero; a default Value masks nothing.
Value Offset(Value pointer, DType dtype, Value elements);  // A vector gives a vector of pointers.
Value Load(Value pointer, DType dtype, int lanes = 1, Value mask = {});
void Store(Value pointer, Value value, Value mask = {});
// For a pointer that is aligned to the whole vector, or to the target's widest if that is less.
Value LoadAligned(Value pointer, DType dtype, int lanes);
void StoreAligned(Value pointer, Value value);
// Into L1 if it is needed soon, and otherwise into L2.
void Prefetch(Value pointer, bool soon);
void MoveBytes(Value to, Value from, int64_t bytes);
Value StackArray(int64_t bytes);
inline constexpr int64_t kZeroBytes = 2048;
// kZeroBytes of zeros.
Value Zeros();

// Control flow. A body takes the carried values and returns their next ones.
Values For(Value begin, Value end, const Values& initial,
           absl::FunctionRef<Values(Value, const Values&)> body);
void For(Value begin, Value end, absl::FunctionRef<void(Value)> body);
// Runs `body` until the first value that it returns is false. The others are carried.
Values DoWhile(const Values& initial, absl::FunctionRef<Values(const Values&)> body);
void If(Value condition, absl::FunctionRef<void()> body);
Value IfElse(Value condition, absl::FunctionRef<Value()> if_true, Value if_false);
// What `body` makes of the values, told whether the condition holds, which it seldom does.
Values Either(Value condition, const Values& values,
              absl::FunctionRef<Values(bool holds, Values)> body);

}  // namespace tracefuse::ir
