// Rewrites the operations that LLVM would turn into calls of libraries which a platform may lack:
// libm, libgcc and memmove. They become formulas, or calls of runtime/core's portable_ functions,
// of which each object gets its own copy. So a library defines no name that a program's might meet.
#include "codegen/emit/lower.h"
#include "graph/base/status.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/Linker/Linker.h"

// From runtime/core/bitcode.S.
extern "C" const struct TracefuseBitcode {
  const char* name;
  const char* start;
  size_t bytes;
} tracefuse_bitcode[];

namespace tracefuse::ir {
namespace {

using llvm::Instruction;
using llvm::IRBuilder;

constexpr llvm::StringLiteral kPrefix = "portable_";
// A move of no more than this is one load and one store.
constexpr uint64_t kMostRegisterMoveBytes = 64;

llvm::Value* CallPortable(IRBuilder<>& builder, const llvm::Twine& name, llvm::Type* result,
                          llvm::ArrayRef<llvm::Value*> arguments) {
  const auto parameters = llvm::map_to_vector(arguments, [](auto* x) { return x->getType(); });
  return builder.CreateCall(
      builder.GetInsertBlock()->getModule()->getOrInsertFunction(
          (kPrefix + name).str(), llvm::FunctionType::get(result, parameters, false)),
      arguments);
}

// The same for each lane of the arguments, if `result` is a vector.
llvm::Value* CallForLanes(IRBuilder<>& builder, const llvm::Twine& name, llvm::Type* result,
                          llvm::ArrayRef<llvm::Value*> arguments) {
  auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(result);
  if (vector == nullptr) return CallPortable(builder, name, result, arguments);
  llvm::Value* lanes = llvm::PoisonValue::get(result);
  for (uint64_t lane = 0; lane < vector->getNumElements(); ++lane) {
    const auto scalars = llvm::map_to_vector(
        arguments, [&](llvm::Value* x) { return builder.CreateExtractElement(x, lane); });
    lanes = builder.CreateInsertElement(
        lanes, CallPortable(builder, name, vector->getElementType(), scalars), lane);
  }
  return lanes;
}

// Null if LLVM needs no call for it.
llvm::Value* Division(IRBuilder<>& builder, Instruction& op) {
  namespace match = llvm::PatternMatch;
  llvm::Type* type = op.getType();
  llvm::Value* a = op.getOperand(0);
  llvm::Value* b = op.getOperand(1);
  if (match::match(b, match::m_Power2()) ||
      (llvm::isa<llvm::Constant>(b) && type->getScalarSizeInBits() <= 32)) {
    return nullptr;
  }
  const bool is_signed = op.getOpcode() == Instruction::SDiv || op.getOpcode() == Instruction::SRem;
  llvm::Type* wide = type->getWithNewBitWidth(64);
  llvm::Value* quotient = builder.CreateTrunc(
      CallForLanes(
          builder, is_signed ? "sdiv" : "udiv", wide,
          {builder.CreateIntCast(a, wide, is_signed), builder.CreateIntCast(b, wide, is_signed)}),
      type);
  const bool divides = op.getOpcode() == Instruction::SDiv || op.getOpcode() == Instruction::UDiv;
  return divides ? quotient : builder.CreateSub(a, builder.CreateMul(quotient, b));
}

// A number from which on floats are whole, when added to a smaller one, rounds that to nearest.
llvm::Value* Rounding(IRBuilder<>& builder, llvm::Intrinsic::ID kind, llvm::Value* x) {
  llvm::Type* type = x->getType();
  llvm::Value* whole =
      llvm::ConstantFP::get(type, type->getScalarType()->isFloatTy() ? 0x1p23 : 0x1p52);
  llvm::Value* one = llvm::ConstantFP::get(type, 1);
  llvm::Value* size = builder.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
  llvm::Value* near =
      builder.CreateCopySign(builder.CreateFSub(builder.CreateFAdd(size, whole), whole), x);
  if (kind == llvm::Intrinsic::floor)
    near =
        builder.CreateSelect(builder.CreateFCmpOGT(near, x), builder.CreateFSub(near, one), near);
  if (kind == llvm::Intrinsic::ceil)
    near =
        builder.CreateSelect(builder.CreateFCmpOLT(near, x), builder.CreateFAdd(near, one), near);
  return builder.CreateSelect(builder.CreateFCmpOLT(size, whole), builder.CreateCopySign(near, x),
                              x);
}

// ARMv7 cannot divide integers, convert 64-bit ones, or round a float. Null for any other
// operation.
llvm::Value* ForArm32(IRBuilder<>& builder, Instruction& op) {
  if (op.isIntDivRem()) return Division(builder, op);
  llvm::Type* type = op.getType();
  if (llvm::isa<llvm::SIToFPInst, llvm::UIToFPInst>(op) &&
      op.getOperand(0)->getType()->getScalarSizeInBits() == 64) {
    const char* suffix = type->getScalarType()->isFloatTy() ? "f" : "";
    return CallForLanes(builder, llvm::Twine(op.getOpcodeName()) + suffix, type, op.getOperand(0));
  }
  if (llvm::isa<llvm::FPToSIInst, llvm::FPToUIInst>(op) && type->getScalarSizeInBits() == 64) {
    return CallForLanes(
        builder, "fptoi", type,
        builder.CreateFPExt(op.getOperand(0), type->getWithNewType(builder.getDoubleTy())));
  }
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&op);
  if (call != nullptr && llvm::is_contained({llvm::Intrinsic::floor, llvm::Intrinsic::ceil,
                                             llvm::Intrinsic::roundeven},
                                            call->getIntrinsicID())) {
    return Rounding(builder, call->getIntrinsicID(), op.getOperand(0));
  }
  return nullptr;
}

llvm::Value* Move(IRBuilder<>& builder, llvm::MemMoveInst& move) {
  const auto* bytes = llvm::dyn_cast<llvm::ConstantInt>(move.getLength());
  if (bytes != nullptr && !bytes->isZero() && bytes->getZExtValue() <= kMostRegisterMoveBytes) {
    llvm::Type* type = llvm::FixedVectorType::get(builder.getInt8Ty(), bytes->getZExtValue());
    return builder.CreateAlignedStore(
        builder.CreateAlignedLoad(type, move.getSource(), llvm::Align(1)), move.getDest(),
        llvm::Align(1));
  }
  llvm::Value* length =
      builder.CreateZExtOrTrunc(move.getLength(), builder.getIntPtrTy(move.getDataLayout()));
  return CallPortable(builder, "memmove", builder.getVoidTy(),
                      {move.getDest(), move.getSource(), length});
}

void Rewrite(llvm::Function& function, const plan::Target& target) {
  for (Instruction& op : llvm::make_early_inc_range(llvm::instructions(function))) {
    IRBuilder<> builder(&op);
    llvm::Value* replacement = target.IsArm32() ? ForArm32(builder, op) : nullptr;
    auto* move = llvm::dyn_cast<llvm::MemMoveInst>(&op);
    if (move != nullptr && !target.has_libm && !target.IsWasm()) replacement = Move(builder, *move);
    if (replacement == nullptr) continue;
    op.replaceAllUsesWith(replacement);
    op.eraseFromParent();
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<llvm::Module>> LoadRuntime(const char* name,
                                                          llvm::LLVMContext& context) {
  for (const TracefuseBitcode* row = tracefuse_bitcode; row->name != nullptr; ++row) {
    if (llvm::StringRef(row->name) != name) continue;
    auto module = llvm::getLazyBitcodeModule({{row->start, row->bytes}, "runtime"}, context);
    if (!module) return absl::InternalError(llvm::toString(module.takeError()));
    return std::move(*module);
  }
  return absl::InternalError(Cat("there is no runtime named '", name, "'"));
}

absl::Status MakePortable(llvm::Module& module, const plan::Target& target) {
  if (target.has_libm && !target.IsArm32()) return absl::OkStatus();
  for (llvm::Function& function : module) Rewrite(function, target);

  TRACEFUSE_ASSIGN_OR_RETURN(auto runtime, LoadRuntime(target.runtime, module.getContext()));
  bool is_needed = false;
  for (llvm::Function& function : module) {
    llvm::StringRef plain = function.getName();
    plain.consume_front(kPrefix);
    const std::string name = (kPrefix + plain).str();
    if (!function.isDeclaration() || runtime->getFunction(name) == nullptr) continue;
    function.setName(name);
    is_needed = true;
  }
  if (!is_needed) return absl::OkStatus();
  runtime->setTargetTriple(module.getTargetTriple());
  runtime->setDataLayout(module.getDataLayout());
  const bool failed =
      llvm::Linker::linkModules(module, std::move(runtime), llvm::Linker::LinkOnlyNeeded,
                                [](llvm::Module& whole, const llvm::StringSet<>& added) {
                                  for (const auto& name : added) {
                                    llvm::GlobalValue* value = whole.getNamedValue(name.getKey());
                                    if (value != nullptr && !value->isDeclaration())
                                      value->setLinkage(llvm::GlobalValue::InternalLinkage);
                                  }
                                });
  return failed ? absl::InternalError("cannot link the portable functions") : absl::OkStatus();
}

}  // namespace tracefuse::ir
