// Optimises LLVM IR and generates machine code.
#include <mutex>

#include "codegen/emit/lower.h"
#include "graph/base/status.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

namespace tracefuse::ir {
namespace {

// The oldest that has sm_80, so that any driver for such a GPU reads it.
constexpr const char* kPtxVersion = "+ptx70";
// libdevice chooses its code by asking about the target.
constexpr const char* kLibdevicePasses =
    "nvvm-reflect,always-inline,function(sroa,simplifycfg),globaldce";

absl::Status RunPasses(llvm::Module& module, llvm::TargetMachine& machine, const char* pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graphs);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graphs, modules);
  llvm::ModulePassManager passes;
  if (llvm::Error error = builder.parsePassPipeline(passes, pipeline)) {
    return absl::InternalError(llvm::toString(std::move(error)));
  }
  passes.run(module, modules);
  return absl::OkStatus();
}

}  // namespace

void InitializeLlvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeAArch64AsmParser();
    LLVMInitializeARMTargetInfo();
    LLVMInitializeARMTarget();
    LLVMInitializeARMTargetMC();
    LLVMInitializeARMAsmPrinter();
    LLVMInitializeARMAsmParser();
    LLVMInitializeWebAssemblyTargetInfo();
    LLVMInitializeWebAssemblyTarget();
    LLVMInitializeWebAssemblyTargetMC();
    LLVMInitializeWebAssemblyAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
}

absl::StatusOr<std::string> Compile(llvm::Module& module, const plan::Target& target,
                                    const char* passes, Output output) {
  InitializeLlvm();
  const llvm::Triple triple(llvm::Triple::normalize(target.triple));
  std::string error;
  const llvm::Target* back_end = llvm::TargetRegistry::lookupTarget(triple, error);
  if (back_end == nullptr) return absl::InternalError(error);
  llvm::TargetOptions options;
  options.EABIVersion = llvm::EABI::GNU;  // It calls memcpy, where Arm's own has __aeabi_memcpy.
  const std::unique_ptr<llvm::TargetMachine> machine(back_end->createTargetMachine(
      triple, target.llvm_cpu, target.IsGpu() ? kPtxVersion : target.llvm_features, options,
      target.IsWasm() ? llvm::Reloc::Static : llvm::Reloc::PIC_));
  module.setTargetTriple(triple);
  module.setDataLayout(machine->createDataLayout());
  TRACEFUSE_RETURN_IF_ERROR(RunPasses(module, *machine, passes));
  if (output == Output::kSimulation) {
    RetargetToSimulator(module);
    TRACEFUSE_ASSIGN_OR_RETURN(const plan::Target host, plan::FindTarget("", ""));
    return Compile(module, host, "verify", Output::kObject);
  }
  if (target.IsGpu() && output == Output::kAssembly) {
    TRACEFUSE_RETURN_IF_ERROR(LinkLibdevice(module));
    TRACEFUSE_RETURN_IF_ERROR(RunPasses(module, *machine, kLibdevicePasses));
  }

  TRACEFUSE_RETURN_IF_ERROR(MakePortable(module, target));
  if (target.IsWasm()) UseWasmOffsets(module);
  for (llvm::Function& function : module) {
    // Windows unwinds every stack by tables, and firmware takes interrupts on the same stack.
    if (triple.isOSWindows()) function.setUWTableKind(llvm::UWTableKind::Default);
    if (triple.getOS() == llvm::Triple::UnknownOS) function.addFnAttr(llvm::Attribute::NoRedZone);
  }

  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream out(bytes);
  llvm::legacy::PassManager emitter;
  if (output == Output::kLlvm) {
    out << module;
  } else if (machine->addPassesToEmitFile(emitter, out, nullptr,
                                          output == Output::kObject
                                              ? llvm::CodeGenFileType::ObjectFile
                                              : llvm::CodeGenFileType::AssemblyFile)) {
    return absl::InternalError("LLVM cannot write code for " + triple.str());
  }
  emitter.run(module);
  return std::string(bytes);
}

}  // namespace tracefuse::ir
