// Lowers the emitters' dialects to LLVM IR.
#include "codegen/emit/lower.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/DialectConversion.h"

namespace tracefuse::ir {
namespace {

// The emitters have already vectorised, unrolled and blocked. What is left is to share and hoist
// their address arithmetic, and -O3 takes five times as long to do no better.
constexpr const char* kKernelPasses =
    "function(early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),early-cse)";

// One conversion with all patterns walks the module once, where a pass for each would take seven.
mlir::LogicalResult ConvertToLlvmDialect(mlir::ModuleOp module) {
  mlir::MLIRContext* context = module.getContext();
  context->loadDialect<mlir::cf::ControlFlowDialect>();
  const mlir::LLVMTypeConverter types(context);
  mlir::RewritePatternSet patterns(context);
  mlir::populateSCFToControlFlowConversionPatterns(patterns);
  mlir::cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  mlir::arith::populateArithToLLVMConversionPatterns(types, patterns);
  mlir::populateMathToLLVMConversionPatterns(types, patterns);
  mlir::populateVectorToLLVMConversionPatterns(types, patterns);
  mlir::LLVMConversionTarget target(*context);
  target.addLegalOp<mlir::ModuleOp>();
  target.addLegalDialect("nvvm");
  mlir::ConversionConfig config;
  config.allowPatternRollback = false;
  config.foldingMode = mlir::DialectConversionFoldingMode::Never;
  return mlir::applyFullConversion(module, target, std::move(patterns), config);
}

}  // namespace

absl::StatusOr<std::string> Compile(Module& module, Output output) {
  const plan::Target& target = module.target();
  mlir::MLIRContext& context = *module.op().getContext();
  std::string errors;
  const mlir::ScopedDiagnosticHandler handler(
      &context, [&](mlir::Diagnostic& diagnostic) { errors += " " + diagnostic.str(); });
  mlir::registerBuiltinDialectTranslation(context);
  mlir::registerLLVMDialectTranslation(context);
  llvm::LLVMContext llvm_context;
  std::unique_ptr<llvm::Module> translated;
  if (mlir::succeeded(ConvertToLlvmDialect(module.op()))) {
    translated = mlir::translateModuleToLLVMIR(module.op(), llvm_context, "kernels");
  }
  if (translated == nullptr) return absl::InternalError("a kernel could not be lowered:" + errors);
  for (llvm::Function& function : *translated) {
    // LLVM would otherwise swap library calls for others, which a library may not import.
    function.addFnAttr("no-builtins");
    if (target.IsGpu()) {
      function.addFnAttr("denormal-fp-math-f32", "preserve-sign");
    } else {
      function.addFnAttr("prefer-vector-width", std::to_string(8 * target.vector_bytes));
    }
  }
  // Knowing that an operand is only read lets a GPU load it through its read-only cache. It has no
  // masked accesses, and the simulator is to count those that take their place.
  const std::string passes =
      kKernelPasses +
      std::string(target.IsGpu() ? ",function(scalarize-masked-mem-intrin),cgscc(function-attrs)"
                                 : "");
  return Compile(*translated, target, passes.c_str(), output);
}

}  // namespace tracefuse::ir
