// The list of op families. Each function is defined in the file of its name.
#include "graph/ops/define.h"

namespace tracefuse {

void RegisterPrimitives(OpLibrary& ops);
void RegisterBasicOps(OpLibrary& ops);
void RegisterUnaryOps(OpLibrary& ops);
void RegisterSpecialOps(OpLibrary& ops);
void RegisterConversionOps(OpLibrary& ops);
void RegisterBinaryOps(OpLibrary& ops);
void RegisterReductionOps(OpLibrary& ops);
void RegisterProductOps(OpLibrary& ops);
void RegisterConvolutionOps(OpLibrary& ops);
void RegisterPoolingOps(OpLibrary& ops);
void RegisterNormalizationOps(OpLibrary& ops);
void RegisterShapeOps(OpLibrary& ops);
void RegisterSlicingOps(OpLibrary& ops);
void RegisterUpdateSlice(OpLibrary& ops);
void RegisterLayoutOps(OpLibrary& ops);
void RegisterIndexingOps(OpLibrary& ops);
void RegisterSortingOps(OpLibrary& ops);
void RegisterImageOps(OpLibrary& ops);
void RegisterDiagonalOps(OpLibrary& ops);
void RegisterFactorizationOps(OpLibrary& ops);
void RegisterEliminationOps(OpLibrary& ops);
void RegisterOrthogonalOps(OpLibrary& ops);
void RegisterSpectralOps(OpLibrary& ops);
void RegisterRandomOps(OpLibrary& ops);
void RegisterQuantizationOps(OpLibrary& ops);
void RegisterCheckOps(OpLibrary& ops);
void RegisterHostOps(OpLibrary& ops);
void RegisterControlFlowOps(OpLibrary& ops);
void RegisterListOps(OpLibrary& ops);
void RegisterVariableOps(OpLibrary& ops);
void RegisterOptimizerOps(OpLibrary& ops);
void RegisterPrintingOps(OpLibrary& ops);
void RegisterCollectiveOps(OpLibrary& ops);
void RegisterSparseOps(OpLibrary& ops);
void RegisterSegmentGradients(OpLibrary& ops);
void RegisterRaggedOps(OpLibrary& ops);
void RegisterCtcOps(OpLibrary& ops);
void RegisterDetectionOps(OpLibrary& ops);
void RegisterWarpOps(OpLibrary& ops);
void RegisterColourOps(OpLibrary& ops);
void RegisterAudioOps(OpLibrary& ops);
void RegisterRecurrentOps(OpLibrary& ops);
void RegisterTableOps(OpLibrary& ops);
void RegisterGeneratorOps(OpLibrary& ops);
void RegisterGeneralConvolution(OpLibrary& ops);
void RegisterOptionalOps(OpLibrary& ops);
void RegisterInertAttrs(OpLibrary& ops);

void RegisterBuiltinOps(OpLibrary& ops) {
  RegisterPrimitives(ops);
  RegisterBasicOps(ops);
  RegisterUnaryOps(ops);
  RegisterSpecialOps(ops);
  RegisterConversionOps(ops);
  RegisterBinaryOps(ops);
  RegisterReductionOps(ops);
  RegisterProductOps(ops);
  RegisterConvolutionOps(ops);
  RegisterPoolingOps(ops);
  RegisterNormalizationOps(ops);
  RegisterShapeOps(ops);
  RegisterSlicingOps(ops);
  RegisterUpdateSlice(ops);
  RegisterLayoutOps(ops);
  RegisterIndexingOps(ops);
  RegisterSortingOps(ops);
  RegisterImageOps(ops);
  RegisterDiagonalOps(ops);
  RegisterFactorizationOps(ops);
  RegisterEliminationOps(ops);
  RegisterOrthogonalOps(ops);
  RegisterSpectralOps(ops);
  RegisterRandomOps(ops);
  RegisterQuantizationOps(ops);
  RegisterCheckOps(ops);
  RegisterHostOps(ops);
  RegisterControlFlowOps(ops);
  RegisterListOps(ops);
  RegisterVariableOps(ops);
  RegisterOptimizerOps(ops);
  RegisterPrintingOps(ops);
  RegisterCollectiveOps(ops);
  RegisterSparseOps(ops);
  RegisterSegmentGradients(ops);
  RegisterRaggedOps(ops);
  RegisterCtcOps(ops);
  RegisterDetectionOps(ops);
  RegisterWarpOps(ops);
  RegisterColourOps(ops);
  RegisterAudioOps(ops);
  RegisterRecurrentOps(ops);
  RegisterTableOps(ops);
  RegisterGeneratorOps(ops);
  RegisterGeneralConvolution(ops);
  RegisterOptionalOps(ops);
  RegisterInertAttrs(ops);
}

}  // namespace tracefuse
