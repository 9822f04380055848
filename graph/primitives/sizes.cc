#include "graph/primitives/sizes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "graph/ir/op_def.h"
#include "graph/primitives/evaluator.h"
#include "graph/primitives/primitive_ops.h"

namespace tracefuse::prim {
namespace {

using enum Primitive;

constexpr int64_t kMostElements = 64;
// A float32 holds whole numbers up to this, and so multiples of a power of two as far.
constexpr int64_t kLargestExactFloat = 1 << 24;
constexpr int64_t kLargestDenominator = 1 << 10;
constexpr int64_t kLargestInteger = int64_t{1} << 48;

bool IsSizes(const Value& x) { return x.node() != nullptr && x.node()->primitive() == kSizes; }

struct Fractions {
  Dims numerators;
  int64_t denominator = 1;

  // Whether a float holds them as they are, and not rounded.
  bool is_exact() const { return std::has_single_bit(static_cast<uint64_t>(denominator)); }
};

std::optional<Fractions> FractionsOf(const Value& x) {
  if (IsSizes(x))
    return Fractions{x.node()->attrs().Ints("sizes"), x.node()->attrs().Int("denominator")};
  const Tensor* known = x.constant();
  if (known == nullptr || known->size() > kMostElements || IsComplex(x.dtype()) ||
      x.dtype() == DType::kUInt64)
    return std::nullopt;
  if (!IsFloat(x.dtype())) {
    return tracefuse::Varies(known->ToInts()) ? std::nullopt
                                              : std::optional(Fractions{known->ToInts()});
  }
  for (int64_t denominator = 1; denominator <= kLargestDenominator; denominator *= 2) {
    Fractions fractions{.denominator = denominator};
    for (int64_t i = 0; i < known->size(); ++i) {
      const double scaled = known->DoubleAt(i) * static_cast<double>(denominator);
      if (std::abs(scaled) <= kLargestExactFloat && scaled == std::floor(scaled))
        fractions.numerators.push_back(std::llround(scaled));
    }
    if (fractions.numerators.size() == known->size()) return fractions;
  }
  return std::nullopt;
}

// Nothing for sizes that the dtype might round or wrap.
std::optional<Value> Result(const Type& type, Dims sizes, int64_t denominator) {
  int64_t largest = IsFloat(type.dtype) ? kLargestExactFloat : kLargestInteger;
  if (type.dtype == DType::kInt32) largest = INT32_MAX;
  const bool is_wide = SizeOf(type.dtype) >= 4 && !IsUnsigned(type.dtype) && !IsComplex(type.dtype);
  const auto fits = [&](int64_t size) {
    if (!tracefuse::Varies(size) && type.dtype == DType::kInt64) return true;
    return Least(size) >= -largest - 1 && Most(size) <= largest;
  };
  if ((!is_wide && type.dtype != DType::kBool) || !std::ranges::all_of(sizes, fits))
    return std::nullopt;
  return Sizes(type.dtype, type.shape.dims(), std::move(sizes), denominator);
}

Dim Differs(Dim a, Dim b) { return IsBelow(a, b) + IsBelow(b, a); }

Dim Truncated(Dim a, Dim b) { return Larger(a, 0) / b - Larger(0 - a, 0) / b; }

// One element's numerator, from those of the operands over `unit`.
std::optional<Dim> Element(const NodeSpec& spec, const Dims& x, int64_t unit) {
  const Dim a = x[0];
  const Dim b = x.back();
  const DType from = spec.inputs[0].dtype();
  const DType to = spec.types[0].dtype;
  const auto when = [](bool holds, Dim result) {
    return holds ? std::optional(result) : std::nullopt;
  };
  const auto is_small = [](int64_t n) {
    return Least(n) >= -kLargestInteger && Most(n) <= kLargestInteger;
  };
  const bool are_small = is_small(a) && is_small(b);
  switch (spec.def->primitive) {
    case kNeg:
      return when(are_small, 0 - a);
    case kAbs:
      return when(are_small, Larger(a, 0 - a));
    case kNot:
      return when(from == DType::kBool, 1 - a);
    case kFloor:
      return a / unit;
    case kCeil:
      return (a + unit - 1) / unit;
    case kConvert:
      return to == DType::kBool ? Differs(a, 0) : IsFloat(to) || unit == 1 ? a : Truncated(a, unit);
    case kAdd:
      return when(are_small, a + b);
    case kSub:
      return when(are_small, a - b);
    case kMul:
      return when(are_small && is_small(a * b), a * b);
    case kDiv:
      return when(are_small && Least(b) >= 0 && Most(b) > 0, Truncated(a, b));
    case kRem:
      return when(are_small && Least(b) >= 0 && Most(b) > 0 && unit == 1, a - Truncated(a, b) * b);
    case kMax:
      return Larger(a, b);
    case kMin:
      return Smaller(a, b);
    case kAnd:
      return when(from == DType::kBool, Smaller(a, b));
    case kOr:
      return when(from == DType::kBool, Larger(a, b));
    case kXor:
      return when(from == DType::kBool, Differs(a, b));
    case kEqual:
      return 1 - Differs(a, b);
    case kNotEqual:
      return Differs(a, b);
    case kLess:
      return IsBelow(a, b);
    case kLessEqual:
      return 1 - IsBelow(b, a);
    case kSelect:
      if (!tracefuse::Varies(a)) return a != 0 ? x[1] : x[2];
      return when(is_small(x[1]) && is_small(b), b + a * (x[1] - b));
    default:
      return std::nullopt;
  }
}

std::optional<Value> FoldElementwise(const NodeSpec& spec, const std::vector<Fractions>& operands,
                                     int64_t unit) {
  const Primitive primitive = spec.def->primitive;
  const Type& type = spec.types[0];
  if (primitive == kDiv && IsFloat(type.dtype)) {
    const Dims& divisors = operands[1].numerators;
    const bool is_uniform = std::ranges::count(divisors, divisors[0]) == std::ssize(divisors);
    if (!is_uniform || divisors[0] <= 0 || divisors[0] > kLargestExactFloat) return std::nullopt;
    return Result(type, operands[0].numerators, divisors[0]);
  }
  Dims sizes;
  for (size_t i = 0; i < operands[0].numerators.size(); ++i) {
    Dims x;
    for (const Fractions& operand : operands) x.push_back(operand.numerators[i]);
    const std::optional<Dim> size = Element(spec, x, unit);
    if (!size) return std::nullopt;
    sizes.push_back(*size);
  }
  const bool is_whole = !IsFloat(type.dtype) || primitive == kFloor || primitive == kCeil;
  return Result(type, std::move(sizes), is_whole ? 1 : primitive == kMul ? unit * unit : unit);
}

std::optional<Value> FoldReduction(const NodeSpec& spec, const Dims& terms) {
  const auto combiner = static_cast<Combiner>(spec.attrs.Int("combiner"));
  if (ElementCount(spec.types[0].shape.dims()) != 1 || IsFloat(spec.types[0].dtype))
    return std::nullopt;
  Dim total = terms[0];
  for (const int64_t term : DimsView(terms).subspan(1)) {
    if (combiner == Combiner::kAdd) total = total + term;
    if (combiner == Combiner::kMul) total = total * term;
    if (combiner == Combiner::kMax) total = Larger(total, term);
    if (combiner == Combiner::kMin) total = Smaller(total, term);
  }
  return Result(spec.types[0], {total}, 1);
}

void CheckSizes(Dim holds, Dim shown, const std::string& message) {
  Require(holds != 0, "for every size, ", message.substr(0, message.find(" (it is {})")));
  Check(Sizes(DType::kBool, {}, {holds}), Size(shown), message);
}

}  // namespace

Value Sizes(DType dtype, Dims dims, Dims sizes, int64_t denominator) {
  if (tracefuse::Varies(sizes)) {
    return Apply("prim.sizes", {},
                 {{"dtype", dtype},
                  {"dims", std::move(dims)},
                  {"sizes", std::move(sizes)},
                  {"denominator", denominator}});
  }
  const Value numerators = Constant(Tensor::FromInts(dtype, dims, sizes));
  if (denominator == 1) return numerators;
  return Elementwise(kDiv, {numerators, Constant(Tensor::FromInts(dtype, {}, {denominator}))});
}

bool IsKnown(const Value& x) { return x.constant() != nullptr || IsSizes(x); }

void SetSize(int64_t variable, const Value& size) {
  const Value value = Reshape(Convert(size, DType::kInt64), {});
  const Value fits = Elementwise(kAnd, {Elementwise(kLessEqual, {Size(Least(variable)), value}),
                                        Elementwise(kLessEqual, {value, Size(Most(variable))})});
  Check(fits, value,
        Cat("the dim ", Dim(variable), " is {}, but must be from ", Least(variable), " to ",
            Most(variable)));
  ApplyMulti("prim.set_size", {value}, {{"size", Dims{variable}}});
}

void CheckAtMost(Dim a, Dim b, const std::string& what) {
  if (IsBelow(b, a) == 0) return;
  if (!tracefuse::Varies(a))
    return CheckSizes(1 - IsBelow(b, a), b, Cat(what, ": ", b, " is less than ", a, " (it is {})"));
  CheckSizes(1 - IsBelow(b, a), a, Cat(what, ": ", a, " exceeds ", b, " (it is {})"));
}

void CheckEqual(Dim a, Dim b, const std::string& what) {
  if (a != b)
    CheckSizes(1 - Differs(a, b), a, Cat(what, ": ", a, " differs from ", b, " (it is {})"));
}

Value Conform(const Value& x, const Dims& dims) {
  if (x.dims() == dims || !std::ranges::equal(x.dims(), dims, MayEqual)) return x;
  for (int axis = 0; axis < x.rank(); ++axis)
    CheckEqual(x.dim(axis), dims[axis], "two dims must be equal");
  return Apply(
      "prim.slice", {x},
      {{"starts", Dims(dims.size(), 0)}, {"strides", Dims(dims.size(), 1)}, {"dims", dims}});
}

bool Varies(const AttrMap& attrs) {
  return std::ranges::any_of(attrs, [](const AttrMap::Entry& entry) {
    const auto* list = std::get_if<Dims>(&entry.second);
    return list != nullptr && tracefuse::Varies(*list);
  });
}

std::optional<Value> FoldSizes(const NodeSpec& spec) {
  const Primitive primitive = spec.def->primitive;
  if (primitive > kReduce || primitive == kScatter || std::ranges::none_of(spec.inputs, IsSizes) ||
      Varies(spec.attrs))
    return std::nullopt;
  const Type& type = spec.types[0];
  if (const int64_t count = ElementCount(type.shape.dims()); count == 0 || count > kMostElements)
    return std::nullopt;
  std::vector<Fractions> operands;
  int64_t unit = 1;
  // Rounding a quotient to a float never moves it past a whole number.
  const bool rounds =
      primitive == kFloor || primitive == kCeil || (primitive == kConvert && !IsFloat(type.dtype));
  for (const Value& input : spec.inputs) {
    const std::optional<Fractions> fractions = FractionsOf(input);
    if (!fractions || (!fractions->is_exact() && !rounds && IsElementwise(primitive)))
      return std::nullopt;
    unit = std::lcm(unit, operands.emplace_back(*fractions).denominator);
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!IsFloat(spec.inputs[i].dtype())) continue;
    for (int64_t& numerator : operands[i].numerators)
      numerator = Dim(numerator) * (unit / operands[i].denominator);
  }
  if (IsElementwise(primitive)) return FoldElementwise(spec, operands, unit);
  if (primitive == kReduce) return FoldReduction(spec, operands[0].numerators);

  // The others only move elements, which the evaluator can do with handles.
  if (primitive == kGather && IsSizes(spec.inputs[1])) return std::nullopt;
  std::vector<Tensor> handles;
  for (size_t i = 0; i < operands.size(); ++i)
    handles.push_back(
        Tensor::FromInts(DType::kInt64, spec.inputs[i].dims(), operands[i].numerators));
  AttrMap attrs = spec.attrs;
  for (const char* dtype : {"T", "I"}) attrs.Erase(dtype);
  const auto moved = EvaluateOp({.op = spec.op, .attrs = std::move(attrs)}, handles);
  return moved.ok() ? Result(type, (*moved)[0].ToInts(), unit) : std::nullopt;
}

}  // namespace tracefuse::prim
