// The list of ONNX's op families. Each function is defined in the file of its name.
#include "graph/io/onnx/table.h"

namespace tracefuse::onnx {

void AddElementwiseOps(OpTable& ops);
void AddShapeOps(OpTable& ops);
void AddLayoutOps(OpTable& ops);
void AddIndexingOps(OpTable& ops);
void AddReductionOps(OpTable& ops);
void AddNormalizationOps(OpTable& ops);
void AddProductOps(OpTable& ops);
void AddConvolutionOps(OpTable& ops);
void AddResizingOps(OpTable& ops);
void AddSamplingOps(OpTable& ops);
void AddRecurrentOps(OpTable& ops);
void AddAttentionOps(OpTable& ops);
void AddRuntimeAttentionOps(OpTable& ops);
void AddQuantizationOps(OpTable& ops);
void AddPackingOps(OpTable& ops);
void AddSignalOps(OpTable& ops);
void AddRandomOps(OpTable& ops);
void AddControlFlowOps(OpTable& ops);
void AddSequenceOps(OpTable& ops);

void AddFamilies(OpTable& ops) {
  AddElementwiseOps(ops);
  AddShapeOps(ops);
  AddLayoutOps(ops);
  AddIndexingOps(ops);
  AddReductionOps(ops);
  AddNormalizationOps(ops);
  AddProductOps(ops);
  AddConvolutionOps(ops);
  AddResizingOps(ops);
  AddSamplingOps(ops);
  AddRecurrentOps(ops);
  AddAttentionOps(ops);
  AddRuntimeAttentionOps(ops);
  AddQuantizationOps(ops);
  AddPackingOps(ops);
  AddSignalOps(ops);
  AddRandomOps(ops);
  AddControlFlowOps(ops);
  AddSequenceOps(ops);
}

}  // namespace tracefuse::onnx
