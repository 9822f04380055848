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

// Words on the stack, through which a warp's fragments pass.
class Words {
 public:
  Words(Builder& builder, unsigned count)
      : builder_(builder),
        start_(Builder(&builder.GetInsertBlock()->getParent()->getEntryBlock().front())
                   .CreateAlloca(builder.getInt32Ty(), builder.getInt32(count))) {}

  llvm::Value* At(unsigned i) const {
    return builder_.CreateConstGEP1_32(builder_.getInt32Ty(), start_, i);
  }
  // Those from `first` on, as a struct.
  llvm::Value* Read(llvm::Type* type, unsigned first) const {
    return builder_.CreateLoad(type, At(first));
  }

 private:
  Builder& builder_;
  llvm::Value* start_;
};

// The sums, which are the last arguments, come back in their place.
llvm::Value* SimulateMultiply(Builder& builder, llvm::CallInst& call, DType dtype) {
  const Words words(builder, call.arg_size());
  for (unsigned i = 0; i < call.arg_size(); ++i)
    builder.CreateStore(call.getArgOperand(i), words.At(i));
  CallSimulator(builder, kSimulatedMultiply,
                {builder.getInt32(static_cast<int>(dtype)), words.At(0)});
  return words.Read(call.getType(), call.arg_size() - call.getType()->getStructNumElements());
}

// The host has only one address space.
llvm::Value* Generic(Builder& builder, llvm::Value* pointer) {
  return builder.CreateAddrSpaceCast(pointer, builder.getPtrTy());
}

llvm::Value* SimulateLoadMatrices(Builder& builder, llvm::CallInst& call, bool transposed) {
  const Words words(builder, call.getType()->getStructNumElements());
  CallSimulator(
      builder, kSimulatedLoadMatrices,
      {Generic(builder, call.getArgOperand(0)), builder.getInt32(transposed ? 1 : 0), words.At(0)});
  return words.Read(call.getType(), 0);
}

llvm::Value* SimulateCopy(Builder& builder, llvm::CallInst& call, int bytes) {
  return CallSimulator(
      builder, kSimulatedStartCopy,
      {Generic(builder, call.getArgOperand(0)), Generic(builder, call.getArgOperand(1)),
       builder.getInt32(bytes), call.getArgOperand(2)});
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
    case llvm::Intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_b16:
      return SimulateLoadMatrices(builder, call, false);
    case llvm::Intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_trans_b16:
      return SimulateLoadMatrices(builder, call, true);
    case llvm::Intrinsic::nvvm_f2tf32_rna:
      return CallSimulator(builder, kSimulatedRoundToTf32, {call.getArgOperand(0)});
    case llvm::Intrinsic::nvvm_cp_async_ca_shared_global_4_s:
      return SimulateCopy(builder, call, 4);
    case llvm::Intrinsic::nvvm_cp_async_ca_shared_global_8_s:
      return SimulateCopy(builder, call, 8);
    case llvm::Intrinsic::nvvm_cp_async_cg_shared_global_16_s:
      return SimulateCopy(builder, call, 16);
    case llvm::Intrinsic::nvvm_cp_async_commit_group:
      return CallSimulator(builder, kSimulatedEndCopyGroup, {});
    case llvm::Intrinsic::nvvm_cp_async_wait_group:
      return CallSimulator(builder, kSimulatedWaitForCopies, {call.getArgOperand(0)});
    default:
      return nullptr;
  }
}

// The simulator counts each access, and checks it: a GPU faults where one is less aligned than its
// instruction says, which the host seldom does.
void ReportAccess(llvm::Instruction& access) {
  Builder builder(&access);
  const uint64_t bytes = access.getDataLayout().getTypeStoreSize(llvm::getLoadStoreType(&access));
  CallSimulator(
      builder, kSimulatedAccess,
      {Generic(builder, llvm::getLoadStorePointerOperand(&access)), builder.getInt32(bytes),
       builder.getInt32(llvm::getLoadStoreAlignment(&access).value()),
       builder.getInt32(llvm::isa<llvm::StoreInst>(access) ? 1 : 0)});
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

std::string CudaToolkitFile(const char* name) {
  const char* home = std::getenv("CUDA_HOME");
  return Cat(home != nullptr ? home : "/usr/local/cuda", "/", name);
}

absl::Status LinkLibdevice(llvm::Module& module) {
  std::string needed;
  for (llvm::Function& function : module) {
    if (!function.isDeclaration() || function.isIntrinsic()) continue;
    needed = function.getName();
    function.setName("__nv_" + needed);
  }
  if (needed.empty()) return absl::OkStatus();

  // Without this, libdevice would keep the denormals that the kernels' own arithmetic flushes.
  module.addModuleFlag(llvm::Module::Override, "nvvm-reflect-ftz", 1);
  const std::string path = CudaToolkitFile("nvvm/libdevice/libdevice.10.bc");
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
    function.addFnAttr("denormal-fp-math-f32", "preserve-sign");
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
        if (llvm::isa<llvm::LoadInst, llvm::StoreInst>(instruction)) ReportAccess(instruction);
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
