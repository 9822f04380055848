// A function for each op on tensors, with TensorFlow's own order of inputs and names of attrs:
//
//   Values top = raw::TopKV2({scores, 5}, {{"sorted", true}});
#pragma once

#include "graph/ops/functions.h"

namespace tracefuse::raw {

struct OpFunction {
  Values operator()(absl::Span<const Input> inputs, AttrMap attrs = {}) const {
    return CallMulti(name, inputs, std::move(attrs));
  }
  const char* name;
};

// clang-format off
#define TRACEFUSE_FOR_EACH_RAW_OP(X) \
  X(Abs) X(Acos) X(Acosh) X(Add) X(AddN) X(AddV2) X(AdjustContrastv2) X(AdjustHue) \
  X(AdjustSaturation) X(All) X(Angle) X(Any) X(ApproximateEqual) X(ArgMax) X(ArgMin) X(Asin) \
  X(Asinh) X(Assert) X(Atan) X(Atan2) X(Atanh) X(AudioSpectrogram) X(AvgPool) X(AvgPool3D) \
  X(AvgPool3DGrad) X(AvgPoolGrad) X(BatchMatMul) X(BatchMatMulV2) X(BatchMatMulV3) X(BatchToSpace) \
  X(BatchToSpaceND) X(BiasAdd) X(BiasAddGrad) X(BiasAddV1) X(Bincount) X(Bitcast) X(BitwiseAnd) \
  X(BitwiseOr) X(BitwiseXor) X(BlockLSTM) X(BlockLSTMV2) X(BroadcastArgs) X(BroadcastGradientArgs) \
  X(BroadcastTo) X(Bucketize) X(CTCBeamSearchDecoder) X(CTCGreedyDecoder) X(Cast) X(Ceil) \
  X(CheckNumerics) X(CheckNumericsV2) X(Cholesky) X(ClipByValue) X(CombinedNonMaxSuppression) \
  X(Complex) X(ComplexAbs) X(Concat) X(ConcatOffset) X(ConcatV2) X(Conj) X(ConjugateTranspose) \
  X(Conv) X(Conv2D) X(Conv2DBackpropFilter) X(Conv2DBackpropInput) X(Conv3D) \
  X(Conv3DBackpropFilterV2) X(Conv3DBackpropInputV2) X(Cos) X(Cosh) X(CropAndResize) \
  X(CropAndResizeGradBoxes) X(CropAndResizeGradImage) X(Cross) X(CudnnRNN) \
  X(CudnnRNNCanonicalToParams) X(CudnnRNNCanonicalToParamsV2) X(CudnnRNNV2) X(CudnnRNNV3) \
  X(Cumprod) X(Cumsum) X(CumulativeLogsumexp) X(DebugGradientIdentity) X(DenseBincount) \
  X(DepthToSpace) X(DepthwiseConv2dNative) X(DepthwiseConv2dNativeBackpropFilter) \
  X(DepthwiseConv2dNativeBackpropInput) X(Diag) X(DiagPart) X(Digamma) X(Dilation2D) X(Div) \
  X(DivNoNan) X(DynamicPartition) X(DynamicStitch) X(Eig) X(Einsum) X(Elu) X(EluGrad) X(Empty) \
  X(EnsureShape) X(Equal) X(Erf) X(Erfc) X(Erfinv) X(EuclideanNorm) X(Exp) X(ExpandDims) X(Expm1) \
  X(ExtractImagePatches) X(FFT) X(FFT2D) X(FFT3D) X(FakeQuantWithMinMaxArgs) \
  X(FakeQuantWithMinMaxArgsGradient) X(FakeQuantWithMinMaxVars) X(FakeQuantWithMinMaxVarsGradient) \
  X(FakeQuantWithMinMaxVarsPerChannel) X(FakeQuantWithMinMaxVarsPerChannelGradient) X(Fill) \
  X(Floor) X(FloorDiv) X(FloorMod) X(FusedBatchNorm) X(FusedBatchNormGrad) X(FusedBatchNormGradV2) \
  X(FusedBatchNormGradV3) X(FusedBatchNormV2) X(FusedBatchNormV3) X(GRUBlockCell) X(Gather) \
  X(GatherNd) X(GatherV2) X(Greater) X(GreaterEqual) X(HSVToRGB) X(IFFT) X(IFFT2D) X(IFFT3D) \
  X(IRFFT) X(IRFFT2D) X(IRFFT3D) X(Identity) X(IdentityN) X(Imag) X(ImageProjectiveTransformV2) \
  X(ImageProjectiveTransformV3) X(InTopK) X(InTopKV2) X(Inv) X(InvGrad) X(Invert) \
  X(InvertPermutation) X(IsFinite) X(IsInf) X(IsNan) X(L2Loss) X(LRN) X(LSTMBlockCell) \
  X(LeakyRelu) X(LeakyReluGrad) X(LeftShift) X(Less) X(LessEqual) X(Lgamma) X(LinSpace) \
  X(ListDiff) X(Log) X(Log1p) X(LogMatrixDeterminant) X(LogSoftmax) X(LogicalAnd) X(LogicalNot) \
  X(LogicalOr) X(LowerBound) X(Lu) X(MatMul) X(MatrixBandPart) X(MatrixDeterminant) X(MatrixDiag) \
  X(MatrixDiagPart) X(MatrixDiagPartV2) X(MatrixDiagPartV3) X(MatrixDiagV2) X(MatrixDiagV3) \
  X(MatrixInverse) X(MatrixSetDiag) X(MatrixSetDiagV2) X(MatrixSetDiagV3) X(MatrixSolve) \
  X(MatrixSolveLs) X(MatrixTriangularSolve) X(Max) X(MaxPool) X(MaxPool3D) X(MaxPool3DGrad) \
  X(MaxPoolGrad) X(MaxPoolGradV2) X(MaxPoolV2) X(MaxPoolWithArgmax) X(Maximum) X(Mean) X(Mfcc) \
  X(Min) X(Minimum) X(MirrorPad) X(MirrorPadGrad) X(Mod) X(Mul) X(MulNoNan) X(Multinomial) \
  X(Ndtri) X(Neg) X(NonMaxSuppression) X(NonMaxSuppressionV2) X(NonMaxSuppressionV3) \
  X(NonMaxSuppressionV4) X(NonMaxSuppressionV5) X(NotEqual) X(OneHot) X(OnesLike) X(Pack) X(Pad) \
  X(PadV2) X(ParallelDynamicStitch) X(PlaceholderWithDefault) X(Pow) X(PreventGradient) X(Prod) \
  X(Qr) X(QuantizeAndDequantizeV2) X(QuantizeAndDequantizeV4) X(RFFT) X(RFFT2D) X(RFFT3D) \
  X(RGBToHSV) X(RaggedBincount) X(RaggedFillEmptyRows) X(RaggedFillEmptyRowsGrad) X(RaggedGather) \
  X(RaggedRange) X(RaggedTensorToSparse) X(RaggedTensorToTensor) X(RandomShuffle) \
  X(RandomStandardNormal) X(RandomUniform) X(RandomUniformInt) X(Range) X(Rank) X(Real) X(RealDiv) \
  X(Reciprocal) X(ReciprocalGrad) X(Relu) X(Relu6) X(Relu6Grad) X(ReluGrad) X(Reshape) \
  X(ResizeArea) X(ResizeBicubic) X(ResizeBicubicGrad) X(ResizeBilinear) X(ResizeBilinearGrad) \
  X(ResizeNearestNeighbor) X(ResizeNearestNeighborGrad) X(Reverse) X(ReverseSequence) X(ReverseV2) \
  X(RightShift) X(Rint) X(Roll) X(Round) X(Rsqrt) X(RsqrtGrad) X(ScaleAndTranslate) \
  X(ScaleAndTranslateGrad) X(ScatterNd) X(SegmentMax) X(SegmentMean) X(SegmentMin) X(SegmentProd) \
  X(SegmentSum) X(Select) X(SelectV2) X(SelfAdjointEigV2) X(Selu) X(SeluGrad) X(Shape) X(ShapeN) \
  X(Sigmoid) X(SigmoidGrad) X(Sign) X(Sin) X(Sinh) X(Size) X(Slice) X(Snapshot) X(Softmax) \
  X(SoftmaxCrossEntropyWithLogits) X(Softplus) X(SoftplusGrad) X(Softsign) X(SoftsignGrad) \
  X(SpaceToBatch) X(SpaceToBatchND) X(SpaceToDepth) X(SparseAdd) X(SparseAddGrad) \
  X(SparseBincount) X(SparseConcat) X(SparseDenseCwiseAdd) X(SparseDenseCwiseDiv) \
  X(SparseDenseCwiseMul) X(SparseFillEmptyRows) X(SparseFillEmptyRowsGrad) X(SparseReduceMax) \
  X(SparseReduceMaxSparse) X(SparseReduceSum) X(SparseReduceSumSparse) X(SparseReorder) \
  X(SparseReshape) X(SparseSegmentMean) X(SparseSegmentMeanGrad) X(SparseSegmentMeanGradV2) \
  X(SparseSegmentMeanWithNumSegments) X(SparseSegmentSqrtN) X(SparseSegmentSqrtNGrad) \
  X(SparseSegmentSqrtNGradV2) X(SparseSegmentSqrtNWithNumSegments) X(SparseSegmentSum) \
  X(SparseSegmentSumGrad) X(SparseSegmentSumGradV2) X(SparseSegmentSumWithNumSegments) \
  X(SparseSlice) X(SparseSliceGrad) X(SparseSoftmax) X(SparseSoftmaxCrossEntropyWithLogits) \
  X(SparseSparseMaximum) X(SparseSparseMinimum) X(SparseSplit) X(SparseTensorDenseAdd) \
  X(SparseTensorDenseMatMul) X(SparseToDense) X(Split) X(SplitV) X(Sqrt) X(SqrtGrad) X(Square) \
  X(SquaredDifference) X(Squeeze) X(StatelessMultinomial) X(StatelessRandomGetAlg) \
  X(StatelessRandomGetKeyCounter) X(StatelessRandomGetKeyCounterAlg) X(StatelessRandomNormal) \
  X(StatelessRandomNormalV2) X(StatelessRandomUniform) X(StatelessRandomUniformFullInt) \
  X(StatelessRandomUniformFullIntV2) X(StatelessRandomUniformInt) X(StatelessRandomUniformIntV2) \
  X(StatelessRandomUniformV2) X(StatelessShuffle) X(StatelessTruncatedNormal) \
  X(StatelessTruncatedNormalV2) X(StopGradient) X(StridedSlice) X(StridedSliceGrad) X(Sub) X(Sum) \
  X(Svd) X(Tan) X(Tanh) X(TanhGrad) X(TensorScatterAdd) X(TensorScatterMax) X(TensorScatterMin) \
  X(TensorScatterSub) X(TensorScatterUpdate) X(TensorStridedSliceUpdate) X(Tile) X(TopK) X(TopKV2) \
  X(Transpose) X(TridiagonalMatMul) X(TridiagonalSolve) X(TruncateDiv) X(TruncateMod) \
  X(TruncatedNormal) X(Unique) X(UniqueWithCounts) X(Unpack) X(UnsortedSegmentMax) \
  X(UnsortedSegmentMin) X(UnsortedSegmentProd) X(UnsortedSegmentSum) X(UpperBound) X(Where) \
  X(Xdivy) X(XlaDynamicUpdateSlice) X(Xlog1py) X(Xlogy) X(ZerosLike)
// clang-format on

#define TRACEFUSE_RAW_OP(name) inline constexpr OpFunction name{#name};
TRACEFUSE_FOR_EACH_RAW_OP(TRACEFUSE_RAW_OP)  // NOLINT(readability-identifier-naming)
#undef TRACEFUSE_RAW_OP

}  // namespace tracefuse::raw
