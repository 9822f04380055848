#include "codegen/emit/gpu.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "runtime/core/gpu.h"

namespace tracefuse::ir {
namespace {

namespace LLVM = mlir::LLVM;
namespace NVVM = mlir::NVVM;

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;
constexpr DType kWord = DType::kUInt32;

template <typename Op, typename... Arguments>
Op Create(Arguments&&... arguments) {
  mlir::OpBuilder& builder = CurrentModule().builder();
  return Op::create(builder, builder.getUnknownLoc(), std::forward<Arguments>(arguments)...);
}

mlir::Value Raw(Value x) { return mlir::Value::getFromOpaquePointer(Constant(kWord, x).handle()); }

Value Wrap(mlir::Value value, DType dtype) { return {value.getAsOpaquePointer(), dtype, 1}; }

mlir::Type Int32() { return CurrentModule().builder().getI32Type(); }

mlir::Value InSpace(Value pointer, unsigned space) {
  return Create<LLVM::AddrSpaceCastOp>(LLVM::LLVMPointerType::get(Int32().getContext(), space),
                                       Raw(pointer));
}

// With no `result`, it gives nothing.
mlir::Value Intrinsic(const std::string& name, mlir::ValueRange operands, mlir::Type result = {}) {
  const mlir::StringAttr symbol = CurrentModule().builder().getStringAttr("llvm.nvvm." + name);
  if (result) return Create<LLVM::CallIntrinsicOp>(result, symbol, operands).getResult(0);
  Create<LLVM::CallIntrinsicOp>(symbol, operands);
  return {};
}

// NVPTX converts one lane at a time in any case.
template <typename Function>
Value EachLane(Value x, DType dtype, Function convert) {
  Value result = Broadcast(FromBits(dtype, 0), x.lanes());
  for (int lane = 0; lane < x.lanes(); ++lane)
    result = Insert(result, lane, Wrap(convert(Raw(Extract(x, lane))), dtype));
  return result;
}

}  // namespace

void DefineKernel(const std::string& name, int pointers,
                  absl::FunctionRef<void(const Values&)> body) {
  mlir::OpBuilder& builder = CurrentModule().builder();
  mlir::registerNVVMDialectTranslation(*builder.getContext());
  builder.getContext()->loadDialect<NVVM::NVVMDialect>();
  Define(name, Linkage::kExported, std::vector(pointers, kPointer), body);
  auto kernel = CurrentModule().op().lookupSymbol<LLVM::LLVMFuncOp>(name);
  kernel->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), builder.getUnitAttr());
  kernel->setAttr(NVVM::NVVMDialect::getMaxntidAttrName(),
                  builder.getDenseI32ArrayAttr({TRACEFUSE_GPU_BLOCK_THREADS}));
  for (int i = 0; i < pointers; ++i) {
    kernel.setArgAttr(i, LLVM::LLVMDialect::getNoAliasAttrName(), builder.getUnitAttr());
  }
}

Value ThreadId() {
  // The mask tells LLVM the range.
  return Wrap(Create<NVVM::ThreadIdXOp>(Int32()), DType::kInt32) &
         (TRACEFUSE_GPU_BLOCK_THREADS - 1);
}

Value BlockId() { return Wrap(Create<NVVM::BlockIdXOp>(Int32()), DType::kInt32); }

Value SharedMemory() {
  mlir::OpBuilder& builder = CurrentModule().builder();
  mlir::ModuleOp module = CurrentModule().op();
  auto global = module.lookupSymbol<LLVM::GlobalOp>(kSharedSymbol);
  if (!global) {
    const mlir::OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(module.getBody());
    global =
        Create<LLVM::GlobalOp>(LLVM::LLVMArrayType::get(builder.getI8Type(), 0),
                               /*isConstant=*/false, LLVM::Linkage::External, kSharedSymbol,
                               mlir::Attribute(), TRACEFUSE_GPU_BUFFER_ALIGNMENT, kSharedSpace);
  }
  const mlir::Value address = Create<LLVM::AddressOfOp>(global);
  return Wrap(
      Create<LLVM::AddrSpaceCastOp>(LLVM::LLVMPointerType::get(builder.getContext()), address),
      kPointer);
}

void Barrier() { Create<NVVM::Barrier0Op>(); }

Value ShuffleXor(Value x, int distance) {
  const DType dtype = x.dtype();
  if (SizeOf(dtype) < SizeOf(kWord)) return Cast(ShuffleXor(Cast(x, kWord), distance), dtype);
  if (SizeOf(dtype) > SizeOf(kWord)) {
    const Value bits = Bitcast(x, DType::kUInt64);
    const Value low = Cast(ShuffleXor(Cast(bits, kWord), distance), DType::kUInt64);
    const Value high = Cast(ShuffleXor(Cast(bits >> 32, kWord), distance), DType::kUInt64);
    return Bitcast(high << 32 | low, dtype);
  }
  constexpr int kAllLanes = -1;
  constexpr int kLastLane = 31;
  const Values operands = {Constant(kWord, kAllLanes), Bitcast(x, kWord), Constant(kWord, distance),
                           Constant(kWord, kLastLane)};
  return Bitcast(
      Wrap(Create<NVVM::ShflOp>(Int32(), Raw(operands[0]), Raw(operands[1]), Raw(operands[2]),
                                Raw(operands[3]), NVVM::ShflKind::bfly, mlir::UnitAttr()),
           kWord),
      dtype);
}

Values MultiplyFragments(DType dtype, const Values& a, const Values& b, const Values& sums) {
  mlir::OpBuilder& builder = CurrentModule().builder();
  const auto fragment = [&](const Values& words) {
    return llvm::map_to_vector(words, [&](Value word) -> mlir::Value {
      if (word.dtype() != kWord || dtype != DType::kFloat16) return Raw(word);
      return Create<LLVM::BitcastOp>(mlir::VectorType::get({2}, builder.getF16Type()), Raw(word));
    });
  };
  NVVM::MMATypes type = NVVM::MMATypes::tf32;
  if (dtype == DType::kFloat16) type = NVVM::MMATypes::f16;
  if (dtype == DType::kBFloat16) type = NVVM::MMATypes::bf16;
  const auto left = fragment(a);
  const auto right = fragment(b);
  const mlir::Value product = Create<NVVM::MmaOp>(
      LLVM::LLVMStructType::getLiteral(
          builder.getContext(), llvm::SmallVector<mlir::Type>(sums.size(), builder.getF32Type())),
      left, right, fragment(sums), llvm::ArrayRef<int64_t>{16, 8, 32 / SizeOf(dtype)}, std::nullopt,
      std::nullopt, std::array{type, type}, std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  Values results;
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    results.push_back(Wrap(Create<LLVM::ExtractValueOp>(product, i), DType::kFloat32));
  }
  return results;
}

Values LoadMatrices(Value row, bool transposed) {
  constexpr int kCount = 4;
  const mlir::Value words =
      Intrinsic(std::string("ldmatrix.sync.aligned.m8n8.x4") + (transposed ? ".trans.b16" : ".b16"),
                InSpace(row, kSharedSpace),
                LLVM::LLVMStructType::getLiteral(Int32().getContext(),
                                                 llvm::SmallVector<mlir::Type>(kCount, Int32())));
  Values results;
  for (int64_t i = 0; i < kCount; ++i)
    results.push_back(Wrap(Create<LLVM::ExtractValueOp>(words, i), kWord));
  return results;
}

Value RoundToTf32(Value word) {
  return Wrap(Intrinsic("f2tf32.rna", Raw(Bitcast(word, DType::kFloat32)), Int32()), kWord);
}

void StartCopy(Value to, Value from, int bytes, Value wanted) {
  // Only a whole 16 bytes may bypass the L1 cache.
  Intrinsic(std::string("cp.async.") + (bytes == 16 ? "cg" : "ca") + ".shared.global." +
                std::to_string(bytes) + ".s",
            {InSpace(to, kSharedSpace), InSpace(from, kGlobalSpace),
             Raw(Select(wanted, Constant(kWord, bytes), 0))});
}

void EndCopyGroup() { Intrinsic("cp.async.commit.group", {}); }

void WaitForCopies(int groups) { Intrinsic("cp.async.wait.group", Raw(groups)); }

}  // namespace tracefuse::ir
