#!/usr/bin/env python3
"""Record what TensorFlow computes for one or two small calls of each op, for the tests.

    record_op_results.py > test/graph/op_results.txt
    record_op_results.py NewOp >> test/graph/op_results.txt
    record_op_results.py --updates > test/graph/update_results.txt

Each line is `Op attr=kind:value... input... -> output...`, and a tensor is `dtype[dims]values`. For
an op that updates variables, those are given by their values before and after.
"""

import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

Row = tuple[str, list[Any], dict[str, Any]]
RNG = np.random.default_rng(1)


def x(*shape: int, low: float = -2, high: float = 2) -> Any:
    """Distinct values that keep clear of each other, of zero and of other kinks."""
    count = int(np.prod(shape))
    places = (RNG.permutation(count) + RNG.uniform(0.3, 0.45)) / count
    return np.round(low + (high - low) * places, 3).reshape(shape).astype(np.float32)


def positive(*shape: int) -> Any:
    return x(*shape, low=0.1, high=0.9)


def z(*shape: int) -> Any:
    return np.array(x(*shape) + 1j * x(*shape), np.complex64)


def i(*values: Any) -> Any:
    return np.array(values, np.int32)


def each(names: str, *inputs: Any, **attrs: Any) -> Iterator[Row]:
    for name in names.split():
        yield name, list(inputs), attrs


def elementwise() -> Iterator[Row]:
    truth, whole = np.array([True, False, True]), i(7, -7, 5)
    analytic = """Acos Asin Asinh Atan Atanh Cos Cosh Exp Expm1 Inv Log Log1p Neg Reciprocal Rsqrt
        Sigmoid Sin Sinh Sqrt Square Tan Tanh"""
    yield from each(analytic + " Erfinv Ndtri", positive(3))
    yield from each(analytic + " Acosh Angle ComplexAbs Conj Imag Real Sign", z(3))
    yield from each("Acosh", x(3, low=1.2, high=4))
    yield from each(
        """Abs Ceil Digamma Elu Erf Erfc Floor Identity LeakyRelu Lgamma OnesLike
        PreventGradient Relu Relu6 Rint Round Selu Sign Snapshot Softplus Softsign StopGradient
        ZerosLike DebugGradientIdentity""",
        x(3),
    )
    yield from each("IsFinite IsInf IsNan", np.array([1, np.inf, np.nan], np.float32))
    yield from each("CheckNumerics CheckNumericsV2", x(3), message="checked")
    yield from each("EnsureShape PlaceholderWithDefault", x(3), shape=tf.TensorShape([3]))
    yield from each(
        """Add AddV2 Atan2 Complex Div DivNoNan Equal FloorDiv FloorMod
        Greater GreaterEqual Less LessEqual Maximum Minimum Mod Mul MulNoNan NotEqual RealDiv
        SquaredDifference Sub TruncateDiv TruncateMod Xdivy""",
        x(2, 1),
        x(3),
    )
    yield from each("AddV2 Mul Pow RealDiv SquaredDifference", z(2, 1), z(3))
    yield from each("Pow Xlog1py Xlogy", positive(2, 1), positive(3))
    yield from each(
        """EluGrad InvGrad LeakyReluGrad ReciprocalGrad Relu6Grad ReluGrad RsqrtGrad
        SeluGrad SigmoidGrad SoftplusGrad SoftsignGrad SqrtGrad TanhGrad Cross ApproximateEqual""",
        x(3),
        x(3),
    )
    yield from each(
        """BitwiseAnd BitwiseOr BitwiseXor Div FloorDiv FloorMod LeftShift Mod Pow
        RightShift""",
        whole,
        i(2, 3, 4),
    )
    yield from each("Invert", whole)
    yield from each("LogicalNot Where", truth)
    yield from each("LogicalAnd LogicalOr", truth, truth.reshape(3, 1))
    yield from each("Select SelectV2", truth, x(3, 3), x(3, 3))
    yield from each("ClipByValue", x(5), np.float32(-0.8), np.float32(0.9))
    yield from each("AddN IdentityN Pack ShapeN", [x(2), x(2)])
    yield from each("Cast", x(3), DstT=tf.float64)
    yield from each("Bitcast", x(2), type=tf.int16)


def reductions() -> Iterator[Row]:
    yield from each("EuclideanNorm Max Mean Min Prod Sum", x(2, 3, 2), i(0, -1))
    yield from each("All Any", x(2, 3) > 0, i(1))
    yield from each(
        "ArgMax ArgMin Cumprod Cumsum CumulativeLogsumexp ExpandDims TopKV2", x(2, 3), 1
    )
    yield from each("Cumprod Cumsum", x(2, 3), 1, exclusive=True, reverse=True)
    yield from each("BiasAddGrad L2Loss LogSoftmax Rank Shape Size Softmax", x(2, 3))
    yield from each(
        "SoftmaxCrossEntropyWithLogits", x(2, 2), np.array([[0.25, 0.75], [1, 0]], np.float32)
    )
    yield from each("SparseSoftmaxCrossEntropyWithLogits", x(2, 3), i(2, 0))
    yield from each("TopKV2", x(2, 3), 2)
    yield from each("InTopK", x(2, 3), i(2, 0), k=2)
    yield from each("InTopKV2", x(2, 3), i(2, 0), 2)
    yield from each("LowerBound UpperBound", i([1, 3, 3, 7]), i([0, 3, 9]))
    yield from each("Bucketize", x(5), boundaries=[-1.0, 0.0, 1.0])
    yield from each("Bincount DenseBincount", i(1, 1, 0, 5), 3, i(2, 3, 4, 5))
    for kind in ["Sum", "Prod", "Max", "Min"]:
        yield from each(f"Segment{kind}", x(3, 2), i(0, 0, 2))
        yield from each(f"UnsortedSegment{kind}", x(4, 2), i(1, -1, 1, 0), 2)
    yield from each("SegmentMean", x(3, 2), i(0, 0, 2))
    for kind in ["Sum", "Mean", "SqrtN"]:
        yield from each(f"SparseSegment{kind}", x(3, 2), i(2, 0, 1), i(0, 0, 2))
        yield from each(f"SparseSegment{kind}WithNumSegments", x(3, 2), i(2, 0, 1), i(0, 0, 2), 4)


def algebra() -> Iterator[Row]:
    square = x(3, 3) / 4 + np.eye(3, dtype=np.float32) * 2
    yield from each("MatMul", x(3, 2), x(3, 4), transpose_a=True)
    yield from each("MatMul", z(2, 3), z(2, 3), transpose_b=True)
    yield from each("BatchMatMul", x(2, 2, 3), x(2, 3, 1))
    yield from each("BatchMatMulV2", z(2, 2, 3), z(2, 3), adj_y=True)
    yield from each("BatchMatMulV3", x(2, 2, 3), x(3, 2), Tout=tf.float32)
    yield from each("Einsum", [x(2, 2, 3), x(3, 2)], equation="...ab,bc->c...")
    yield from each("Cholesky", square @ square.T)
    yield from each("MatrixDeterminant MatrixInverse", square[::-1])
    yield from each("MatrixSolve MatrixTriangularSolve", square, x(3, 2), adjoint=True)
    yield from each("FFT IFFT FFT2D IFFT2D FFT3D IFFT3D", z(2, 2, 3))
    yield from each("FFT", z(37))
    yield from each("FFT", z(36))
    for suffix, size in [("", [4]), ("2D", [2, 4]), ("3D", [2, 2, 4])]:
        yield from each(f"RFFT{suffix}", x(2, 2, 4), i(*size))
        spectrum = np.fft.rfftn(x(*size)).astype(np.complex64)
        yield from each(f"IRFFT{suffix}", spectrum, i(*size))
    yield from each("Diag MatrixDiag", x(2))
    yield from each("DiagPart MatrixDiagPart", x(2, 2))
    yield from each("MatrixSetDiag", x(2, 3), x(2))
    yield from each("MatrixDiagV2 MatrixDiagV3", x(2, 2), i(0, 1), -1, -1, np.float32(9))
    yield from each("MatrixDiagPartV2 MatrixDiagPartV3", x(3, 3), i(-1, 1), np.float32(9))
    yield from each("MatrixSetDiagV2 MatrixSetDiagV3", x(3, 3), x(2, 3), i(0, 1))
    yield from each("MatrixBandPart", x(3, 3), 1, 0)


def windows() -> Iterator[Row]:
    for conv, suffix, image, weights in [
        ("Conv2D", "", x(1, 4, 3, 2), x(3, 2, 2, 2)),
        ("DepthwiseConv2dNative", "", x(1, 4, 3, 2), x(3, 2, 2, 1)),
        ("Conv3D", "V2", x(1, 2, 3, 2, 2), x(2, 2, 1, 2, 2)),
    ]:
        step = {"strides": [1, *[2] * (image.ndim - 2), 1], "padding": "SAME"}
        dy = x(1, *((n + 1) // 2 for n in image.shape[1:-1]), 2)
        yield from each(conv, image, weights, **step)
        yield from each(f"{conv}BackpropInput{suffix}", i(*image.shape), weights, dy, **step)
        yield from each(f"{conv}BackpropFilter{suffix}", image, i(*weights.shape), dy, **step)
    for suffix, image in [("", x(1, 4, 3, 2)), ("3D", x(1, 2, 3, 2, 1))]:
        size = [1, *[2] * (image.ndim - 2), 1]
        pool = {"ksize": size, "strides": size, "padding": "SAME"}
        y = tf.nn.max_pool(image, size, size, "SAME").numpy()
        yield from each(f"AvgPool{suffix} MaxPool{suffix}", image, **pool)
        yield from each(f"AvgPool{suffix}Grad", i(*image.shape), x(*y.shape), **pool)
        yield from each(f"MaxPool{suffix}Grad", image, y, x(*y.shape), **pool)
        if not suffix:
            yield from each("MaxPoolWithArgmax", image, **pool)
            yield from each("MaxPoolV2", image, i(*size), i(*size), padding="SAME")
            yield from each("MaxPoolGradV2", image, y, y, i(*size), i(*size), padding="SAME")
    image, ones = x(1, 3, 3, 2), [1] * 4
    rates = {"strides": ones, "rates": [1, 2, 1, 1], "padding": "SAME"}
    yield from each("Dilation2D", image, x(2, 2, 2), **rates)
    yield from each("ExtractImagePatches", image, ksizes=[1, 2, 1, 1], **rates)
    yield from each("LRN", x(1, 1, 2, 4), depth_radius=1, beta=0.75)
    yield from each("BiasAdd BiasAddV1", x(2, 3), x(3))
    moments = [x(2), x(2), x(2), positive(2)]
    for training in [False, True]:
        names = "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"
        yield from each(names, image, *moments, is_training=training)
    grad = [x(1, 3, 3, 2), image, *moments[1:]]
    yield from each("FusedBatchNormGrad FusedBatchNormGradV2", *grad, is_training=False)
    yield from each("FusedBatchNormGradV3", *grad, np.float32(0), is_training=False)


def images() -> Iterator[Row]:
    image = x(1, 2, 3, 1)
    yield from each("ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor", image, i(4, 2))
    yield from each("ResizeBicubicGrad ResizeBilinearGrad", x(1, 4, 2, 1), image)
    yield from each("ResizeNearestNeighborGrad", x(1, 4, 2, 1), i(2, 3))
    yield from each(
        "CropAndResize", image, np.array([[0.1, 0.2, 0.8, 0.9]], np.float32), i(0), i(2, 2)
    )
    yield from each("HSVToRGB RGBToHSV", positive(2, 3))
    limits = [np.float32(-1), np.float32(1.5)]
    yield from each("FakeQuantWithMinMaxArgs", x(4), min=-1.0, max=1.5)
    yield from each("FakeQuantWithMinMaxArgsGradient", x(4), x(4), min=-1.0, max=1.5)
    yield from each("FakeQuantWithMinMaxVars", x(4), *limits)
    yield from each("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", x(4), *limits)
    yield from each("FakeQuantWithMinMaxVarsGradient", x(4), x(4), *limits)
    per_channel = [x(2, 2), -positive(2), positive(2)]
    yield from each("FakeQuantWithMinMaxVarsPerChannel", *per_channel)
    yield from each("FakeQuantWithMinMaxVarsPerChannelGradient", x(2, 2), *per_channel)
    boxes = [np.array([[0, 0, 1, 1], [0, 0, 1, 0.9], [2, 2, 3, 3]], np.float32), positive(3), 3]
    for count, versions in enumerate([[""], ["V2"], ["V3", "V4"], ["V5"]]):
        for version in versions:
            yield from each(
                f"NonMaxSuppression{version}", *boxes, *np.array([0.5, 0, 1][:count], np.float32)
            )


def arrays() -> Iterator[Row]:
    matrix, margins, at = x(2, 3), i([1, 0], [1, 2]), i([1, 2], [0, 1])
    yield from each("Reshape", matrix, i(3, -1))
    yield from each("Squeeze", x(1, 2, 1))
    yield from each("XlaDynamicUpdateSlice", x(2, 5, 3), x(2, 2, 3), i(1, 4, 0))
    yield from each("BroadcastTo", matrix, i(2, 2, 3))
    yield from each("BroadcastArgs BroadcastGradientArgs", i(2, 1), i(3))
    yield from each("ConcatOffset", 1, [i(2, 1), i(2, 3)])
    yield from each("Fill", i(2, 2), np.float32(1.5))
    yield from each("Empty", i(2), dtype=tf.float32, init=True)
    yield from each("Range", 7, 1, -2)
    yield from each("LinSpace", np.float32(1), np.float32(2), 3)
    yield from each("ConjugateTranspose Transpose", z(2, 3), i(1, 0))
    yield from each("ReverseV2 Gather", matrix, i(1))
    yield from each("Reverse", matrix, np.array([False, True]))
    yield from each("ReverseSequence", matrix, i(2, 3), seq_dim=1)
    yield from each("Roll", matrix, i(-1), i(1))
    yield from each("Tile", matrix, i(2, 1))
    yield from each("Slice", matrix, i(1, 1), i(1, 2))
    cut = [i(1, -1), i(0, -9), i(1, -2)]
    yield from each("StridedSlice", matrix, *cut, shrink_axis_mask=1)
    yield from each("StridedSliceGrad", i(2, 3), *cut, x(2), shrink_axis_mask=1)
    yield from each("TensorStridedSliceUpdate", matrix, *cut, x(2), shrink_axis_mask=1)
    yield from each("Concat", 1, [matrix, x(2, 1)])
    yield from each("ConcatV2", [matrix, x(2, 1)], -1)
    yield from each("Split", 0, matrix, num_split=2)
    yield from each("SplitV", matrix, i(-1, 1), 1, num_split=2)
    yield from each("Unpack", matrix, num=3, axis=1)
    yield from each("Pad", matrix, margins)
    yield from each("PadV2", matrix, margins, np.float32(9))
    yield from each("MirrorPad", matrix, margins, mode="REFLECT")
    yield from each("MirrorPadGrad", x(3, 6), margins, mode="SYMMETRIC")
    yield from each("SpaceToBatchND", x(1, 3, 1, 1), i(2, 2), margins)
    yield from each("SpaceToBatch", x(1, 3, 1, 1), margins, block_size=2)
    yield from each("BatchToSpaceND", x(4, 2, 2, 1), i(2, 2), margins)
    yield from each("BatchToSpace", x(4, 2, 2, 1), margins, block_size=2)
    yield from each("DepthToSpace SpaceToDepth", x(1, 2, 2, 4), block_size=2)
    yield from each("GatherV2", matrix, at, 1, batch_dims=1)
    yield from each("GatherNd", matrix, at)
    yield from each("OneHot", i(1, -1), 3, np.float32(2), np.float32(1))
    for kind in ["Add", "Sub", "Max", "Min", "Update"]:
        yield from each(f"TensorScatter{kind}", matrix, at, x(2))
    yield from each("ScatterNd", at, x(2), i(2, 3))
    bad, ignore = i([1, 2], [0, 3], [-1, 1], [2, 0]), {"bad_indices_policy": "IGNORE"}
    yield from each("GatherNd", matrix, bad, **ignore)
    yield from each("ScatterNd", bad, x(4), i(2, 3), **ignore)
    for kind in ["Add", "Sub", "Max", "Min", "Update"]:
        yield from each(f"TensorScatter{kind}", matrix, bad, x(4), **ignore)
    yield from each("SparseToDense", at[::-1], i(2, 3), x(2), np.float32(9))
    yield from each("InvertPermutation", i(2, 0, 1))
    yield from each("DynamicStitch ParallelDynamicStitch", [i(2, 0), i(1)], [x(2), x(1)])
    yield from each("DynamicPartition", x(3), i(1, 0, 1), num_partitions=2)
    yield from each("Unique UniqueWithCounts", i(4, 2, 4))


def random() -> Iterator[Row]:
    state = [np.array([12345], np.uint64), np.array([6, 7], np.uint64), 1]
    for suffix, source in [("", [i(3, 4)]), ("V2", state)]:
        for kind in ["Uniform", "Normal"]:
            yield from each(f"StatelessRandom{kind}{suffix}", i(5), *source)
        for dtype in [tf.float32, tf.float64]:  # Enough numbers that some are rejected.
            yield from each(f"StatelessTruncatedNormal{suffix}", i(45), *source, dtype=dtype)
        yield from each(f"StatelessRandomUniformInt{suffix}", i(5), *source, -3, 9)
        yield from each(f"StatelessRandomUniformFullInt{suffix}", i(5), *source, dtype=tf.int32)
    yield from each("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg", i(3, 4))
    yield from each("StatelessRandomGetAlg")
    logits = np.array([[0.5, -np.inf, 1, -1], [900, 901, np.nan, 899]], np.float32)
    yield from each("StatelessMultinomial", logits, 8, i(3, 4))


def factorizations() -> Iterator[Row]:
    square = x(3, 3) / 4 + np.diag(np.array([3, 1, 2], np.float32))
    yield from each("Qr Svd", x(3, 2))
    yield from each("Qr Svd", z(2, 3))
    yield from each("SelfAdjointEigV2", square + square.T)
    yield from each("Eig", z(3, 3), Tout=tf.complex64)
    yield from each("LogMatrixDeterminant Lu", square[::-1])
    yield from each("MatrixSolveLs", square[:, :2], x(3, 2), np.float64(0.5))
    yield from each("MatrixSolveLs", square[:2], x(2, 2), np.float64(0.2))
    yield from each("TridiagonalSolve", x(3, 4), x(4, 2))
    yield from each("TridiagonalMatMul", x(1, 3), x(1, 3), x(1, 3), x(3, 2))


def long(*values: Any) -> Any:
    return np.array(values, np.int64)


def sparse() -> Iterator[Row]:
    at, other, dims = long([0, 1], [0, 2], [2, 0]), long([0, 2], [1, 1]), long(3, 3)
    a, b = [at, x(3), dims], [other, x(2), dims]
    yield from each("SparseTensorDenseMatMul", *a, x(2, 3), adjoint_a=True, adjoint_b=True)
    yield from each("SparseTensorDenseAdd", *a, x(3, 3))
    yield from each("SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul", *a, x(1, 3))
    yield from each("SparseReduceMax SparseReduceSum", *a, i(-1))
    yield from each("SparseReduceMaxSparse SparseReduceSumSparse", *a, i(-1))
    yield from each("SparseSoftmax", *a)
    yield from each("SparseReorder", at[::-1], x(3), dims)
    yield from each("SparseReshape", at, dims, long(-1, 1, 3))
    yield from each("SparseFillEmptyRows", *a, np.float32(9))
    yield from each("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad", long(0, 1, 3), x(4))
    yield from each("SparseAdd", *a, *b, np.float32(0))
    yield from each("SparseAddGrad", x(4), at, other, long([0, 1], [0, 2], [1, 1], [2, 0]))
    yield from each("SparseSparseMaximum SparseSparseMinimum", *a, *b)
    yield from each("SparseConcat", *map(list, zip(a, b, strict=True)), concat_dim=1)
    yield from each("SparseSlice", *a, long(0, 1), long(5, 2))
    yield from each("SparseSliceGrad", x(2), at, long(0, 1), long([0, 0], [0, 1]))
    yield from each("SparseSplit", np.int64(1), *a, num_split=2)
    yield from each("SparseBincount", at, i(1, 1, 0), dims, 2, x(3))
    for kind in ["Sum", "Mean", "SqrtN"]:
        names = f"SparseSegment{kind}Grad SparseSegment{kind}GradV2"
        yield from each(names, x(3, 2), i(3, 0, 3), i(0, 0, 2), 4)
    splits, rows = long(0, 2, 2, 3), long(0, 0, 2)
    for kinds, parts in [
        (["ROW_SPLITS"], [splits]),
        (["FIRST_DIM_SIZE", "VALUE_ROWIDS"], [np.int64(3), rows]),
    ]:
        for size in [long(-1, -1), long(4, 1)]:
            yield from each(
                "RaggedTensorToTensor", size, x(3), np.float32(9), parts, row_partition_types=kinds
            )
    yield from each("RaggedTensorToSparse", [long(0, 1, 3), splits], x(3))
    yield from each("RaggedRange", i(0, 5, 2), i(3, 1, 2), i(2, -3, 1))
    yield from each("RaggedGather", [splits], x(3), i(2, 0, 1, 0), OUTPUT_RAGGED_RANK=1)
    yield from each("RaggedBincount", splits, i(1, 1, 0), 2, x(3))
    yield from each("RaggedFillEmptyRows", rows, x(3), np.int64(4), np.float32(9))


def pictures() -> Iterator[Row]:
    image = x(1, 3, 4, 1)
    turn = np.array([[2, 1, -1.6, -1, 2, 0.4, 0.005, 0]], np.float32)  # It keeps between pixels.
    yield from each("ImageProjectiveTransformV2", image, turn, i(3, 3), interpolation="NEAREST")
    for mode in ["CONSTANT", "REFLECT", "WRAP", "NEAREST"]:
        settings = {"interpolation": "BILINEAR", "fill_mode": mode}
        yield from each(
            "ImageProjectiveTransformV3", image, turn, i(3, 3), np.float32(9), **settings
        )
    scale, shift = np.array([[1.4, 0.55], [0.3, -0.1]], np.float32)
    for kernel in "lanczos1 lanczos3 gaussian box triangle keyscubic mitchellcubic".split():
        yield from each("ScaleAndTranslate", image, i(4, 2), scale, shift, kernel_type=kernel)
    yield from each("ScaleAndTranslateGrad", x(1, 4, 2, 1), image, scale, shift, antialias=False)
    box = np.array([[0.1, 0.2, 0.8, 0.9]], np.float32)
    yield from each("CropAndResizeGradBoxes", x(1, 2, 2, 1), image, box, i(0))
    yield from each("CropAndResizeGradImage", x(1, 2, 2, 1), box, i(0), i(1, 3, 4, 1), T=tf.float32)
    yield from each(
        "AdjustContrastv2 AdjustHue AdjustSaturation", positive(2, 2, 3), np.float32(0.7)
    )
    boxes = np.array([[[[0, 0, 1, 1]], [[0, 0, 1, 0.9]], [[0.5, 0.5, 3, 3]]]], np.float32)
    for pads in [False, True]:
        limits = [2, 5, np.float32(0.5), np.float32(0.2)]
        yield from each(
            "CombinedNonMaxSuppression", boxes, positive(1, 3, 2), *limits, pad_per_class=pads
        )
    yield from each(
        "Conv", x(2, 1, 2, 4, 2), x(1, 2, 2, 2), strides=[1, 1, 2, 1], padding="SAME", batch_dims=2
    )


def sequences() -> Iterator[Row]:
    logits, lengths = x(5, 2, 3), i(5, 3)
    for merges in [False, True]:
        yield from each("CTCGreedyDecoder", logits, lengths, merge_repeated=merges)
        yield from each(
            "CTCBeamSearchDecoder",
            logits,
            lengths,
            beam_width=3,
            top_paths=2,
            merge_repeated=merges,
        )
    cell = [x(1, 2), x(1, 2), x(3, 8), x(2), x(2), x(2), x(8)]
    yield from each("LSTMBlockCell", x(1, 1), *cell, use_peephole=True, cell_clip=1.0)
    yield from each("BlockLSTM BlockLSTMV2", np.int64(3), x(3, 1, 1), *cell, use_peephole=True)
    yield from each("GRUBlockCell", x(1, 1), x(1, 2), x(3, 4), x(3, 2), x(4), x(2))
    yield from each("AudioSpectrogram", x(12, 2), window_size=6, stride=3)
    yield from each(
        "Mfcc", positive(1, 2, 17), 8000, filterbank_channel_count=5, dct_coefficient_count=3
    )
    state = [np.array([12345], np.uint64), np.array([6, 7], np.uint64), 1]
    yield from each("StatelessShuffle", x(9), *state)
    yield from each("ListDiff", i(4, 2, 7, 4), i(2, 9))


def updates() -> Iterator[Row]:
    """Each op on resource variables, with each of its options on and off."""
    given = {"indices": i(2, 0), "global_step": np.int64(3), "lr_power": np.float32(-0.4)}
    given |= {"l1": np.float32(0.3), "begin": i(2), "end": i(0), "strides": i(-1)}
    for name in dir(tf.raw_ops):
        if not re.match("Resource(Apply|SparseApply|Scatter|StridedSliceAssign)", name):
            continue
        definition = op_def_registry.get(name)
        inputs = []
        for arg in definition.input_arg:
            if arg.name == "indices" and "Scatter" in name:
                is_nd = "Nd" in name
                inputs.append(i([2], [0]) if is_nd else i(2, 0) if "Update" in name else i(2, 2))
            elif arg.name in given:
                inputs.append(given[arg.name])
            elif arg.type == tf.resource:
                inputs.append(x(3, 2, low=0.01, high=0.1) if arg.name == "mg" else positive(3, 2))
            elif arg.name in ("grad", "delta", "updates", "value"):
                inputs.append(x(3 if name.startswith("ResourceApply") else 2, 2))
            else:
                inputs.append(positive())
        yield name, inputs, {}
        for attr in definition.attr:
            if attr.type == "bool" and attr.name != "use_locking":
                yield name, inputs, {attr.name: not attr.default_value.b}


def update(name: str, inputs: list[Any], attrs: dict[str, Any]) -> list[Any]:
    args = op_def_registry.get(name).input_arg
    variables = [
        tf.Variable(v) for v, arg in zip(inputs, args, strict=True) if arg.type == tf.resource
    ]
    call(name, [v.handle for v in variables] + inputs[len(variables) :], attrs)
    return variables


def tensor_text(value: Any) -> str:
    array = np.asarray(tf.convert_to_tensor(value))
    flat = array.ravel()
    numbers = flat.view(flat.real.dtype) if array.dtype.kind == "c" else flat
    numbers = numbers.astype(int) if array.dtype.kind == "b" else numbers
    return f"{array.dtype}[{','.join(map(str, array.shape))}]{','.join(map(str, numbers))}"


def attr_text(value: Any) -> str:
    if isinstance(value, tf.DType):
        return f"type:{value.name}"
    if isinstance(value, tf.TensorShape):
        return f"shape:{','.join(map(str, value))}"
    if isinstance(value, list):
        return f"{type(value[0]).__name__}s:{','.join(map(str, value))}"
    return f"{type(value).__name__}:{int(value) if isinstance(value, bool) else value}"


def flattened(values: Any) -> list[Any]:
    return list(tf.nest.flatten(values))


def call(name: str, inputs: list[Any], attrs: dict[str, Any]) -> Any:
    if name.startswith("Xla"):  # Only XLA has kernels for these.
        from tensorflow.compiler.tf2xla.ops import gen_xla_ops

        op = getattr(gen_xla_ops, name).__wrapped__
        return tf.function(op, jit_compile=True)(*map(tf.convert_to_tensor, inputs), **attrs)
    op = getattr(tf.raw_ops, name)
    names = list(inspect.signature(op).parameters)[: len(inputs)]
    tensors = tf.nest.map_structure(tf.convert_to_tensor, inputs)
    return op(**dict(zip(names, tensors, strict=True)), **attrs)


def main() -> None:
    of_updates = sys.argv[1:] == ["--updates"]
    wanted = [] if of_updates else sys.argv[1:]
    plain = [elementwise, reductions, algebra, windows, images, arrays, random]
    plain += [factorizations, sparse, pictures, sequences]
    if not wanted:
        print("# Recorded from TensorFlow", tf.__version__, "by tools/check/record_op_results.py.")
    for family in [updates] if of_updates else plain:
        for name, inputs, attrs in family():
            if wanted and name not in wanted:
                continue
            outputs = flattened((update if of_updates else call)(name, inputs, attrs))
            if name.startswith("FusedBatchNorm"):  # The others are scratch space.
                outputs = outputs[: 3 if attrs["is_training"] or "Grad" in name else 1]
            if name in ("Eig", "SelfAdjointEigV2", "Svd"):  # A vector may have either sign.
                outputs = outputs[:1]
            settings = [f"{key}={attr_text(value)}" for key, value in attrs.items()]
            print(
                name,
                *settings,
                *map(tensor_text, flattened(inputs)),
                "->",
                *map(tensor_text, outputs),
            )


if __name__ == "__main__":
    main()
