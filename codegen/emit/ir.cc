#include "codegen/emit/ir.h"

#include <algorithm>
#include <numeric>

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace tracefuse::ir {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
namespace scf = mlir::scf;

struct Module::State {
  State() {
    context.loadDialect<arith::ArithDialect, LLVM::LLVMDialect, mlir::math::MathDialect,
                        scf::SCFDialect, mlir::vector::VectorDialect>();
  }

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  mlir::OpBuilder builder{&context};
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(builder.getUnknownLoc());
  mlir::Block* entry = nullptr;  // Of the function being written.
  plan::Target target{};
  const Module* owner = nullptr;
  State* outer = nullptr;
};

namespace {

thread_local Module::State* current = nullptr;

mlir::OpBuilder& Builder() { return current->builder; }

template <typename Op, typename... Arguments>
Op Create(Arguments&&... arguments) {
  return Op::create(Builder(), Builder().getUnknownLoc(), std::forward<Arguments>(arguments)...);
}

bool IsReal(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat64; }

mlir::Type TypeOf(DType dtype, int lanes = 1) {
  if (lanes > 1) return mlir::VectorType::get({lanes}, TypeOf(dtype));
  if (dtype == kPointer) return LLVM::LLVMPointerType::get(&current->context);
  if (dtype == DType::kFloat32) return Builder().getF32Type();
  if (dtype == DType::kFloat64) return Builder().getF64Type();
  return Builder().getIntegerType(dtype == DType::kBool ? 1 : 8 * SizeOf(dtype));
}

Value Wrap(mlir::Value value, DType dtype, int lanes) {
  return {value.getAsOpaquePointer(), dtype, lanes};
}

Value Like(Value model, mlir::Value value) { return Wrap(value, model.dtype(), model.lanes()); }

mlir::Value Raw(Value x) {
  return mlir::Value::getFromOpaquePointer(Constant(x.dtype(), x).handle());
}

llvm::SmallVector<mlir::Value> Raw(const Values& values) {
  return llvm::map_to_vector(values, [](Value x) { return Raw(x); });
}

Values Like(const Values& models, mlir::ValueRange values) {
  Values wrapped;
  for (auto [model, value] : llvm::zip(models, values)) wrapped.push_back(Like(model, value));
  return wrapped;
}

// Gives all operands one dtype and one number of lanes.
template <typename... Operands>
void Unify(Operands&... operands) {
  DType dtype = kIndex;
  ((dtype = operands.is_emitted() ? operands.dtype() : dtype), ...);
  const int lanes = std::max({operands.lanes()...});
  ((operands = Broadcast(Constant(dtype, operands), lanes)), ...);
}

template <typename ForFloats, typename ForSigned, typename ForUnsigned = ForSigned>
Value Binary(Value a, Value b) {
  Unify(a, b);
  if (IsReal(a.dtype())) return Like(a, Create<ForFloats>(Raw(a), Raw(b)));
  if (IsSigned(a.dtype())) return Like(a, Create<ForSigned>(Raw(a), Raw(b)));
  return Like(a, Create<ForUnsigned>(Raw(a), Raw(b)));
}

template <typename Op>
Value Unary(Value x) {
  return Like(x, Create<Op>(Raw(x)));
}

using FloatTest = arith::CmpFPredicate;
using IntegerTest = arith::CmpIPredicate;

Value Compare(Value a, Value b, FloatTest floats, IntegerTest if_signed, IntegerTest otherwise) {
  Unify(a, b);
  if (IsReal(a.dtype())) {
    return Wrap(Create<arith::CmpFOp>(floats, Raw(a), Raw(b)), DType::kBool, a.lanes());
  }
  const IntegerTest test = IsSigned(a.dtype()) ? if_signed : otherwise;
  return Wrap(Create<arith::CmpIOp>(test, Raw(a), Raw(b)), DType::kBool, a.lanes());
}

template <typename Op>
Value Conversion(Value x, DType dtype) {
  const mlir::Type type = TypeOf(dtype, x.lanes());
  const mlir::Value raw = Raw(x);
  return Wrap(raw.getType() == type ? raw : Create<Op>(type, raw), dtype, x.lanes());
}

uint32_t Alignment(DType dtype) { return dtype == kPointer ? 8 : SizeOf(RealDType(dtype)); }

uint32_t VectorAlignment(DType dtype, int lanes) {
  return std::min<uint32_t>(lanes * Alignment(dtype), CurrentTarget().vector_bytes);
}

mlir::Value MaskOrAll(Value mask, int lanes) {
  if (!mask.is_emitted()) return Raw(Broadcast(Constant(DType::kBool, 1), lanes));
  // For AVX2, LLVM 22 makes a plain load of a register whose mask it finds to be all false only
  // after splitting the vector. Zeros from memory keep it from finding anything.
  const plan::Target& target = CurrentTarget();
  if (target.IsX86() && !target.has_masks) mask = mask | (Load(Zeros(), DType::kInt32, lanes) < 0);
  return Raw(Broadcast(mask, lanes));
}

// Runs `create` with the builder at the start of `block`.
template <typename Function>
auto AtStartOf(mlir::Block* block, Function create) {
  const mlir::OpBuilder::InsertionGuard guard(Builder());
  Builder().setInsertionPointToStart(block);
  return create();
}

LLVM::LLVMFuncOp Declare(const std::string& name, mlir::Type result,
                         llvm::ArrayRef<mlir::Type> parameters, LLVM::Linkage linkage) {
  const mlir::OpBuilder::InsertionGuard guard(Builder());
  Builder().setInsertionPointToEnd(current->module->getBody());
  return Create<LLVM::LLVMFuncOp>(name, LLVM::LLVMFunctionType::get(result, parameters), linkage);
}

}  // namespace

Module::Module(const plan::Target& target) : state_(std::make_unique<State>()) {
  state_->target = target;
  state_->owner = this;
  state_->outer = std::exchange(current, state_.get());
}

Module::~Module() { current = state_->outer; }

const plan::Target& Module::target() const { return state_->target; }

mlir::ModuleOp Module::op() const { return *state_->module; }

mlir::OpBuilder& Module::builder() const { return state_->builder; }

std::string Module::Text() const {
  std::string text;
  llvm::raw_string_ostream(text) << op() << '\n';
  return text;
}

const Module& CurrentModule() { return *current->owner; }

void Define(const std::string& name, Linkage linkage, const std::vector<DType>& parameters,
            absl::FunctionRef<void(const Values&)> body) {
  const bool is_internal = linkage == Linkage::kInternal;
  LLVM::LLVMFuncOp function =
      Declare(name, LLVM::LLVMVoidType::get(&current->context),
              llvm::map_to_vector(parameters, [](DType dtype) { return TypeOf(dtype); }),
              is_internal ? LLVM::Linkage::Internal : LLVM::Linkage::External);
  function.setNoUnwind(true);
  if (is_internal) function.setNoInline(true);
  current->entry = function.addEntryBlock(Builder());
  Values arguments;
  for (auto [index, dtype] : llvm::enumerate(parameters)) {
    arguments.push_back(Wrap(current->entry->getArgument(index), dtype, 1));
    if (is_internal && dtype == kPointer) {
      function.setArgAttr(index, LLVM::LLVMDialect::getNoAliasAttrName(), Builder().getUnitAttr());
    }
  }
  Builder().setInsertionPointToStart(current->entry);
  body(arguments);
  Create<LLVM::ReturnOp>(mlir::ValueRange());
}

void Call(const std::string& name, const Values& arguments) {
  Create<LLVM::CallOp>(current->module->lookupSymbol<LLVM::LLVMFuncOp>(name), Raw(arguments));
}

Value CallLibrary(const std::string& name, const Values& arguments) {
  auto function = current->module->lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!function) {
    const mlir::Type type = TypeOf(arguments[0].dtype());
    function = Declare(name, type, llvm::SmallVector<mlir::Type>(arguments.size(), type),
                       LLVM::Linkage::External);
  }
  return Like(arguments[0], Create<LLVM::CallOp>(function, Raw(arguments)).getResult());
}

Value CallIntrinsic(const std::string& name, const Values& arguments) {
  const auto operands = Raw(arguments);
  return Like(arguments[0], Create<LLVM::CallIntrinsicOp>(operands[0].getType(),
                                                          Builder().getStringAttr(name), operands)
                                .getResult(0));
}

Value CallIntrinsic(const std::string& name, DType dtype, const Values& arguments) {
  auto operands = Raw(arguments);
  for (auto [operand, argument] : llvm::zip(operands, arguments)) {
    if (argument.dtype() != DType::kBFloat16) continue;
    operand = Create<arith::BitcastOp>(
        mlir::VectorType::get({argument.lanes()}, Builder().getBF16Type()), operand);
  }
  const int lanes = arguments.back().lanes() * SizeOf(arguments.back().dtype()) / SizeOf(dtype);
  return Wrap(
      Create<LLVM::CallIntrinsicOp>(TypeOf(dtype, lanes), Builder().getStringAttr(name), operands)
          .getResult(0),
      dtype, lanes);
}

Value Constant(DType dtype, Value number) {
  if (number.is_emitted()) return number;
  if (!IsReal(dtype)) return FromBits(dtype, number.integer());
  const mlir::TypedAttr value = Builder().getFloatAttr(TypeOf(dtype), number.real());
  return Wrap(Create<arith::ConstantOp>(value), dtype, 1);
}

Value FromBits(DType dtype, uint64_t bits) {
  const mlir::Type type = TypeOf(dtype);
  const llvm::APInt pattern = llvm::APInt(64, bits).zextOrTrunc(type.getIntOrFloatBitWidth());
  mlir::TypedAttr value;
  if (auto real = mlir::dyn_cast<mlir::FloatType>(type)) {
    value = Builder().getFloatAttr(type, llvm::APFloat(real.getFloatSemantics(), pattern));
  } else {
    value = Builder().getIntegerAttr(type, pattern);
  }
  return Wrap(Create<arith::ConstantOp>(value), dtype, 1);
}

Value LaneNumbers(DType dtype, int lanes) {
  if (lanes == 1) return Constant(dtype, 0);
  llvm::SmallVector<llvm::APInt> numbers;
  for (int lane = 0; lane < lanes; ++lane) numbers.emplace_back(8 * SizeOf(dtype), lane);
  const auto type = mlir::cast<mlir::VectorType>(TypeOf(dtype, lanes));
  return Wrap(Create<arith::ConstantOp>(mlir::DenseElementsAttr::get(type, numbers)), dtype, lanes);
}

Value operator+(Value a, Value b) { return Binary<arith::AddFOp, arith::AddIOp>(a, b); }
Value operator-(Value a, Value b) { return Binary<arith::SubFOp, arith::SubIOp>(a, b); }
Value operator*(Value a, Value b) { return Binary<arith::MulFOp, arith::MulIOp>(a, b); }
Value operator/(Value a, Value b) {
  return Binary<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>(a, b);
}
Value operator%(Value a, Value b) {
  return Binary<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(a, b);
}
Value operator-(Value x) { return IsReal(x.dtype()) ? Unary<arith::NegFOp>(x) : 0 - x; }
Value operator&(Value a, Value b) { return Binary<arith::AndIOp, arith::AndIOp>(a, b); }
Value operator|(Value a, Value b) { return Binary<arith::OrIOp, arith::OrIOp>(a, b); }
Value operator^(Value a, Value b) { return Binary<arith::XOrIOp, arith::XOrIOp>(a, b); }
Value operator~(Value x) { return x ^ -1; }
Value operator<<(Value a, Value b) { return Binary<arith::ShLIOp, arith::ShLIOp>(a, b); }
Value operator>>(Value a, Value b) {
  return Binary<arith::ShRSIOp, arith::ShRSIOp, arith::ShRUIOp>(a, b);
}

Value MulAdd(Value a, Value b, Value c) {
  Unify(a, b, c);
  if (!IsReal(a.dtype())) return a * b + c;
  return Like(a, Create<LLVM::FMulAddOp>(Raw(a), Raw(b), Raw(c)));
}

Value Max(Value a, Value b) {
  Unify(a, b);
  return Select(a > b, a, b);
}

Value Min(Value a, Value b) {
  Unify(a, b);
  return Select(a < b, a, b);
}

Value Abs(Value x) {
  return IsReal(x.dtype()) ? Unary<mlir::math::AbsFOp>(x) : Select(x < 0, -x, x);
}
Value Sqrt(Value x) { return Unary<mlir::math::SqrtOp>(x); }
Value Floor(Value x) { return Unary<mlir::math::FloorOp>(x); }
Value Ceil(Value x) { return Unary<mlir::math::CeilOp>(x); }
Value RoundEven(Value x) { return Unary<mlir::math::RoundEvenOp>(x); }

Value operator==(Value a, Value b) {
  return Compare(a, b, FloatTest::OEQ, IntegerTest::eq, IntegerTest::eq);
}
Value operator!=(Value a, Value b) {
  return Compare(a, b, FloatTest::UNE, IntegerTest::ne, IntegerTest::ne);
}
Value operator<(Value a, Value b) {
  return Compare(a, b, FloatTest::OLT, IntegerTest::slt, IntegerTest::ult);
}
Value operator<=(Value a, Value b) {
  return Compare(a, b, FloatTest::OLE, IntegerTest::sle, IntegerTest::ule);
}
Value IsNan(Value x) { return Compare(x, x, FloatTest::UNO, IntegerTest::ne, IntegerTest::ne); }

Value Select(Value condition, Value if_true, Value if_false) {
  Unify(if_true, if_false);
  const int lanes = std::max(condition.lanes(), if_true.lanes());
  return Wrap(Create<arith::SelectOp>(Raw(condition), Raw(Broadcast(if_true, lanes)),
                                      Raw(Broadcast(if_false, lanes))),
              if_true.dtype(), lanes);
}

Value Cast(Value x, DType dtype) {
  const DType from = x.dtype();
  if (from == dtype) return x;
  if (dtype == DType::kBool) return x != 0;
  const bool narrows = SizeOf(dtype) < SizeOf(from);
  if (IsReal(from) && IsReal(dtype)) {
    return narrows ? Conversion<arith::TruncFOp>(x, dtype) : Conversion<arith::ExtFOp>(x, dtype);
  }
  if (IsReal(from)) {
    return IsSigned(dtype) ? Conversion<arith::FPToSIOp>(x, dtype)
                           : Conversion<arith::FPToUIOp>(x, dtype);
  }
  if (IsReal(dtype)) {
    return IsSigned(from) ? Conversion<arith::SIToFPOp>(x, dtype)
                          : Conversion<arith::UIToFPOp>(x, dtype);
  }
  if (narrows) return Conversion<arith::TruncIOp>(x, dtype);
  return IsSigned(from) ? Conversion<arith::ExtSIOp>(x, dtype)
                        : Conversion<arith::ExtUIOp>(x, dtype);
}

Value Bitcast(Value x, DType dtype) { return Conversion<arith::BitcastOp>(x, dtype); }

Value Reinterpret(Value x, DType dtype) {
  const int lanes = x.lanes() * SizeOf(x.dtype()) / SizeOf(dtype);
  return Wrap(Create<LLVM::BitcastOp>(TypeOf(dtype, lanes), Raw(x)), dtype, lanes);
}

Value WidenHalf(Value x) {
  mlir::Type half = Builder().getF16Type();
  if (x.is_vector()) half = mlir::VectorType::get({x.lanes()}, half);
  return Wrap(Create<arith::ExtFOp>(TypeOf(DType::kFloat32, x.lanes()),
                                    Create<arith::BitcastOp>(half, Raw(x)).getResult()),
              DType::kFloat32, x.lanes());
}

Value NarrowHalf(Value x) {
  mlir::Type half = Builder().getF16Type();
  if (x.is_vector()) half = mlir::VectorType::get({x.lanes()}, half);
  return Wrap(Create<arith::BitcastOp>(TypeOf(DType::kFloat16, x.lanes()),
                                       Create<arith::TruncFOp>(half, Raw(x)).getResult()),
              DType::kFloat16, x.lanes());
}

Value Broadcast(Value x, int lanes) {
  if (x.lanes() == lanes) return x;
  return Wrap(Create<mlir::vector::BroadcastOp>(TypeOf(x.dtype(), lanes), Raw(x)), x.dtype(),
              lanes);
}

Value Extract(Value x, int lane) {
  if (!x.is_vector()) return x;
  return Wrap(Create<mlir::vector::ExtractOp>(Raw(x), int64_t{lane}), x.dtype(), 1);
}

Value Insert(Value vector, int lane, Value scalar) {
  if (!vector.is_vector()) return scalar;
  return Like(vector, Create<mlir::vector::InsertOp>(Raw(scalar), Raw(vector), int64_t{lane}));
}

Value Shuffle(Value a, Value b, absl::Span<const int64_t> picks) {
  Unify(a, b);
  const llvm::ArrayRef<int64_t> mask(picks.data(), picks.size());
  return Wrap(Create<mlir::vector::ShuffleOp>(Raw(a), Raw(b), mask), a.dtype(),
              static_cast<int>(picks.size()));
}

Value SliceLanes(Value x, int first, int count) {
  if (count == x.lanes()) return x;
  if (count == 1) return Extract(x, first);
  std::vector<int64_t> picks(count);
  std::iota(picks.begin(), picks.end(), first);
  return Shuffle(x, x, picks);
}

Value JoinLanes(absl::Span<const Value> parts) {
  if (parts.size() == 1) return parts[0];
  const Value low = JoinLanes(parts.first(parts.size() / 2));
  std::vector<int64_t> picks(2 * static_cast<size_t>(low.lanes()));
  std::iota(picks.begin(), picks.end(), 0);
  return Shuffle(low, JoinLanes(parts.subspan(parts.size() / 2)), picks);
}

Value ReduceLanes(Value x, absl::FunctionRef<Value(Value, Value)> combine) {
  for (int half = x.lanes() / 2; half > 0; half /= 2) {
    const Value low = SliceLanes(x, 0, half);
    x = combine(low, SliceLanes(x, half, half));
  }
  return x;
}

Value AnyLane(Value mask) {
  if (!mask.is_vector()) return mask;
  return Wrap(Create<mlir::vector::ReductionOp>(mlir::vector::CombiningKind::OR, Raw(mask)),
              DType::kBool, 1);
}

Value Offset(Value pointer, DType dtype, Value elements) {
  if (!elements.is_emitted() && elements.integer() == 0) return pointer;
  const mlir::Type element = TypeOf(dtype == DType::kBool ? DType::kUInt8 : dtype);
  return Wrap(Create<LLVM::GEPOp>(TypeOf(kPointer, elements.lanes()), element, Raw(pointer),
                                  mlir::ValueRange{Raw(elements)}),
              kPointer, elements.lanes());
}

Value Load(Value pointer, DType dtype, int lanes, Value mask) {
  if (dtype == DType::kBool) return Load(pointer, DType::kUInt8, lanes, mask) != 0;
  const mlir::Type type = TypeOf(dtype, lanes);
  if (!pointer.is_vector() && !mask.is_emitted()) {
    return Wrap(Create<LLVM::LoadOp>(type, Raw(pointer), Alignment(dtype)), dtype, lanes);
  }
  const mlir::Value zero = Raw(Broadcast(Constant(dtype, 0), lanes));
  const mlir::Value enabled = MaskOrAll(mask, lanes);
  if (pointer.is_vector()) {
    return Wrap(Create<LLVM::masked_gather>(type, Raw(pointer), enabled, mlir::ValueRange{zero},
                                            Alignment(dtype)),
                dtype, lanes);
  }
  return Wrap(Create<LLVM::MaskedLoadOp>(type, Raw(pointer), enabled, zero, Alignment(dtype)),
              dtype, lanes);
}

void Store(Value pointer, Value value, Value mask) {
  if (value.dtype() == DType::kBool) value = Cast(value, DType::kUInt8);
  const uint32_t alignment = Alignment(value.dtype());
  if (pointer.is_vector()) {
    Create<LLVM::masked_scatter>(Raw(value), Raw(pointer), MaskOrAll(mask, value.lanes()),
                                 alignment);
  } else if (mask.is_emitted()) {
    Create<LLVM::MaskedStoreOp>(Raw(value), Raw(pointer), MaskOrAll(mask, value.lanes()),
                                alignment);
  } else {
    Create<LLVM::StoreOp>(Raw(value), Raw(pointer), alignment);
  }
}

Value LoadAligned(Value pointer, DType dtype, int lanes) {
  if (dtype == DType::kBool) return LoadAligned(pointer, DType::kUInt8, lanes) != 0;
  return Wrap(
      Create<LLVM::LoadOp>(TypeOf(dtype, lanes), Raw(pointer), VectorAlignment(dtype, lanes)),
      dtype, lanes);
}

void StoreAligned(Value pointer, Value value) {
  if (value.dtype() == DType::kBool) value = Cast(value, DType::kUInt8);
  Create<LLVM::StoreOp>(Raw(value), Raw(pointer), VectorAlignment(value.dtype(), value.lanes()));
}

void Prefetch(Value pointer, bool soon) {
  Create<LLVM::Prefetch>(Raw(pointer), /*rw=*/0U, /*hint=*/soon ? 3U : 2U, /*cache=*/1U);
}

void MoveBytes(Value to, Value from, int64_t bytes) {
  Create<LLVM::MemmoveOp>(Raw(to), Raw(from), Raw(bytes), /*isVolatile=*/false);
}

Value StackArray(int64_t bytes) {
  return AtStartOf(current->entry, [&] {
    return Wrap(Create<LLVM::AllocaOp>(TypeOf(kPointer), TypeOf(DType::kUInt8), Raw(bytes), 64U),
                kPointer, 1);
  });
}

Value Zeros() {
  auto global = current->module->lookupSymbol<LLVM::GlobalOp>("zeros");
  if (!global) {
    global = AtStartOf(current->module->getBody(), [&] {
      // Not being constant, it takes no room in the file.
      return Create<LLVM::GlobalOp>(LLVM::LLVMArrayType::get(TypeOf(DType::kUInt8), kZeroBytes),
                                    /*isConstant=*/false, LLVM::Linkage::Internal, "zeros",
                                    Builder().getStringAttr(std::string(kZeroBytes, '\0')), 64U);
    });
  }
  return Wrap(Create<LLVM::AddressOfOp>(global), kPointer, 1);
}

Values For(Value begin, Value end, const Values& initial,
           absl::FunctionRef<Values(Value, const Values&)> body) {
  if (!begin.is_emitted() && !end.is_emitted() && end.integer() <= begin.integer() + 1) {
    return end.integer() <= begin.integer() ? initial : body(begin, initial);
  }
  const mlir::Value first = Raw(begin);
  const mlir::Value limit = Raw(end);
  const mlir::Value step = Raw(1);
  auto loop = Create<scf::ForOp>(
      first, limit, step, Raw(initial),
      [&](mlir::OpBuilder&, mlir::Location, mlir::Value counter, mlir::ValueRange carried) {
        Create<scf::YieldOp>(Raw(body(Wrap(counter, kIndex, 1), Like(initial, carried))));
      });
  return Like(initial, loop.getResults());
}

void For(Value begin, Value end, absl::FunctionRef<void(Value)> body) {
  For(begin, end, {}, [&](Value counter, const Values&) {
    body(counter);
    return Values();
  });
}

Values DoWhile(const Values& initial, absl::FunctionRef<Values(const Values&)> body) {
  const auto start = Raw(initial);
  auto loop = Create<scf::WhileOp>(
      mlir::ValueRange(start).getTypes(), start,
      [&](mlir::OpBuilder&, mlir::Location, mlir::ValueRange carried) {
        const auto next = Raw(body(Like(initial, carried)));
        Create<scf::ConditionOp>(next[0], mlir::ValueRange(next).drop_front());
      },
      [&](mlir::OpBuilder&, mlir::Location, mlir::ValueRange next) { Create<scf::YieldOp>(next); });
  return Like(initial, loop.getResults());
}

void If(Value condition, absl::FunctionRef<void()> body) {
  auto branch = Create<scf::IfOp>(Raw(condition), /*withElseRegion=*/false);
  AtStartOf(branch.thenBlock(), body);
}

Values Either(Value condition, const Values& values, absl::FunctionRef<Values(bool, Values)> body) {
  const auto types = Raw(values);
  const Value expected =
      Like(condition, Create<LLVM::ExpectOp>(Raw(condition), Raw(Constant(DType::kBool, 0))));
  auto branch =
      Create<scf::IfOp>(mlir::ValueRange(types).getTypes(), Raw(expected), /*withElseRegion=*/true);
  AtStartOf(branch.thenBlock(), [&] { Create<scf::YieldOp>(Raw(body(true, values))); });
  AtStartOf(branch.elseBlock(), [&] { Create<scf::YieldOp>(Raw(body(false, values))); });
  return Like(values, branch.getResults());
}

Value IfElse(Value condition, absl::FunctionRef<Value()> if_true, Value if_false) {
  const mlir::Value otherwise = Raw(if_false);
  auto branch = Create<scf::IfOp>(mlir::TypeRange{otherwise.getType()}, Raw(condition),
                                  /*withElseRegion=*/true);
  AtStartOf(branch.thenBlock(), [&] { Create<scf::YieldOp>(Raw(if_true())); });
  AtStartOf(branch.elseBlock(), [&] { Create<scf::YieldOp>(otherwise); });
  return Like(if_false, branch.getResult(0));
}

}  // namespace tracefuse::ir
