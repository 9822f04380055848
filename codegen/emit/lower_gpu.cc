// The last steps for a GPU kernel's LLVM IR: towards PTX, or towards the simulator.
#include <cstdlib>

#include "codegen/emit/gpu.h"
#include "codegen/emit/lower.h"
#include "graph/base/status.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/Module.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/MemoryBuffer.h"

namespace tracefuse::ir {
namespace {

using Builder = llvm::IRBuilder<>;

llvm::Value* CallSimulator(Builder& builder, const char* name,
                           llvm::ArrayRef<llvm::Value*> arguments) {
  const auto types = llvm::map_to_vector(arguments, [](llvm::Value* x) { return x->getType(); });
  llvm::Module& module = *builder.GetInsertBlock()->getModule();
  return builder.CreateCall(
      module.getOrInsertFunction(name, llvm::FunctionType::get(builder.getInt32Ty(), types, false)),
      arguments);
}

// The fragments pass through the stack, and the sums come back in their place.
llvm::Value* SimulateMultiply(Builder& builder, llvm::CallInst& call, DType dtype) {
  llvm::Value* words = Builder(&call.getFunction()->getEntryBlock().front())
                           .CreateAlloca(builder.getInt32Ty(), builder.getInt32(call.arg_size()));
  const auto word = [&](unsigned i) {
    return builder.CreateConstGEP1_32(builder.getInt32Ty(), words, i);
  };
  for (unsigned i = 0; i < call.arg_size(); ++i)
    builder.CreateStore(call.getArgOperand(i), word(i));
  CallSimulator(builder, kSimulatedMultiply, {builder.getInt32(static_cast<int>(dtype)), words});
  llvm::Value* sums = llvm::PoisonValue::get(call.getType());
  const unsigned count = call.getType()->getStructNumElements();
  for (unsigned i = 0; i < count; ++i) {
    sums = builder.CreateInsertValue(
        sums, builder.CreateLoad(builder.getFloatTy(), word(call.arg_size() - count + i)), i);
  }
  return sums;
}

// Null for an intrinsic that the host has too.
llvm::Value* Simulate(llvm::CallInst& call) {
  Builder builder(&call);
  switch (call.getIntrinsicID()) {
    case llvm::Intrinsic::nvvm_read_ptx_sreg_tid_x:
      return CallSimulator(builder, kSimulatedThreadId, {});
    case llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x:
      return CallSimulator(builder, kSimulatedBlockId, {});
    case llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all:
      return CallSimulator(builder, kSimulatedBarrier, {});
    case llvm::Intrinsic::nvvm_shfl_sync_bfly_i32:
      return CallSimulator(builder, kSimulatedShuffle,
                           {call.getArgOperand(1), call.getArgOperand(2)});
    case llvm::Intrinsic::nvvm_mma_m16n8k16_row_col_f32_f32:
      return SimulateMultiply(builder, call, DType::kFloat16);
    case llvm::Intrinsic::nvvm_mma_m16n8k16_row_col_bf16:
      return SimulateMultiply(builder, call, DType::kBFloat16);
    case llvm::Intrinsic::nvvm_mma_m16n8k8_row_col_tf32:
      return SimulateMultiply(builder, call, DType::kFloat32);
    default:
      return nullptr;
  }
}

// A GPU faults where a vector is less aligned than its instruction says. The host seldom does.
void CheckAlignment(llvm::Instruction& access) {
  if (!llvm::getLoadStoreType(&access)->isVectorTy()) return;
  Builder builder(&access);
  CallSimulator(
      builder, kSimulatedAlignment,
      {builder.CreatePtrToInt(llvm::getLoadStorePointerOperand(&access), builder.getInt32Ty()),
       builder.getInt32(llvm::getLoadStoreAlignment(&access).value())});
  llvm::setLoadStoreAlignment(&access, llvm::Align(1));
}

// Gives the kernel's name to a function that takes its arguments as cuLaunchKernel does.
void AddEntry(llvm::Function& kernel) {
  Builder builder(kernel.getContext());
  auto* entry = llvm::Function::Create(
      llvm::FunctionType::get(builder.getVoidTy(), {builder.getPtrTy()}, false),
      llvm::GlobalValue::ExternalLinkage, "", kernel.getParent());
  entry->takeName(&kernel);
  kernel.setLinkage(llvm::GlobalValue::InternalLinkage);
  kernel.setCallingConv(llvm::CallingConv::C);
  builder.SetInsertPoint(llvm::BasicBlock::Create(kernel.getContext(), "", entry));
  std::vector<llvm::Value*> arguments;
  for (unsigned i = 0; i < kernel.arg_size(); ++i) {
    llvm::Value* slot = builder.CreateConstGEP1_32(builder.getPtrTy(), entry->getArg(0), i);
    arguments.push_back(
        builder.CreateLoad(builder.getPtrTy(), builder.CreateLoad(builder.getPtrTy(), slot)));
  }
  builder.CreateCall(&kernel, arguments);
  builder.CreateRetVoid();
}

}  // namespace

absl::Status LinkLibdevice(llvm::Module& module) {
  std::string needed;
  for (llvm::Function& function : module) {
    if (!function.isDeclaration() || function.isIntrinsic()) continue;
    needed = function.getName();
    function.setName("__nv_" + needed);
  }
  if (needed.empty()) return absl::OkStatus();

  const char* home = std::getenv("CUDA_HOME");
  const std::string path =
      Cat(home != nullptr ? home : "/usr/local/cuda", "/nvvm/libdevice/libdevice.10.bc");
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file) {
    return absl::NotFoundError(Cat("the model needs ", needed,
                                   " from the CUDA Toolkit's libdevice, and there is no ", path,
                                   "; set CUDA_HOME to the Toolkit's folder"));
  }
  auto library = llvm::getOwningLazyBitcodeModule(std::move(*file), module.getContext());
  if (!library) return InvalidArgument(path, ": ", llvm::toString(library.takeError()));
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(*library), llvm::Linker::LinkOnlyNeeded)) {
    return InvalidArgument(path, " cannot be linked");
  }
  for (llvm::Function& function : module) {
    if (function.isDeclaration() || function.getCallingConv() == llvm::CallingConv::PTX_Kernel)
      continue;
    function.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
  return absl::OkStatus();
}

void RetargetToSimulator(llvm::Module& module) {
  std::vector<llvm::Function*> kernels;
  for (llvm::Function& function : module) {
    if (!function.isDeclaration()) kernels.push_back(&function);
  }
  for (llvm::Function* kernel : kernels) {
    for (llvm::BasicBlock& block : *kernel) {
      for (llvm::Instruction& instruction : llvm::make_early_inc_range(block)) {
        if (llvm::isa<llvm::LoadInst, llvm::StoreInst>(instruction)) CheckAlignment(instruction);
        auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
        llvm::Value* simulated = call != nullptr ? Simulate(*call) : nullptr;
        if (simulated == nullptr) continue;
        if (!call->use_empty()) call->replaceAllUsesWith(simulated);
        call->eraseFromParent();
      }
    }
    AddEntry(*kernel);
  }
}

}  // namespace tracefuse::ir
