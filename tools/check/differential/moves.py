"""Moves that add one op, with random shapes, dtypes and attrs. Each takes a value to build on."""

import functools
import math
import pathlib
import re
from typing import Any

import numpy as np
from generator import DTYPES, FLOATS, MOST_ELEMENTS, Generator
from program import SMALLEST, Refused, Value, is_inexact, source

from tracefuse import _core

RECORDS = pathlib.Path(__file__).parents[3] / "test/graph"

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Invert
    IsFinite IsInf IsNan LeakyRelu Log Log1p LogSoftmax LogicalNot Neg OnesLike Reciprocal Relu
    Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Square Tan Tanh
    ZerosLike""".split()
BINARY = """AddV2 AddV2 AddV2 Mul Mul Mul Sub Sub Atan2 BitwiseAnd BitwiseOr BitwiseXor Div DivNoNan
    Equal FloorDiv FloorMod Greater GreaterEqual LeftShift Less LessEqual LogicalAnd LogicalOr
    Maximum Minimum MulNoNan NotEqual Pow RealDiv RightShift SquaredDifference TruncateDiv
    TruncateMod Xdivy Xlogy""".split()
# Their inputs must fit each other, or be well conditioned, so only the recorded ones are used.
FUSSY = re.compile(
    "Cholesky|Matrix(Det|Inv|Sol|Tri)|IRFFT|MaxPool.*Grad|NonMax|Crop|Quant|HSV|Bit|Adjust|Combined"
    "|CTC|Eig|ImageProj|LogMatrix|Lu|Mfcc|Qr|ScaleAnd|SelfAdjoint|SparseAdd|Svd|TridiagonalSolve"
)


def unary(g: Generator, x: Value) -> None:
    g.op(g.pick(UNARY), x)


def binary(g: Generator, x: Value) -> None:
    operands = [x, g.partner(x)]
    g.op(g.pick(BINARY), *(operands[::-1] if g.chance(0.3) else operands))


def select(g: Generator, x: Value) -> None:
    condition = g.op("Less", x, g.partner(x)) if g.chance(0.5) else g.fresh(g.broadcasting(x), bool)
    g.op("SelectV2", condition, g.partner(x), x)


def cast(g: Generator, x: Value) -> None:
    g.cast(x, g.pick(DTYPES))


def reduce(g: Generator, x: Value) -> None:
    names = ["All", "Any"] if x.dtype == bool else "Sum Sum Mean Max Min Prod".split()
    axes = [axis - x.rank * g.chance(0.3) for axis in range(x.rank) if g.chance(0.5)]
    name = g.pick(names)
    if name == "Prod" and is_inexact(x.dtype):
        # The result depends on the order if some factors overflow, or underflow before an infinity.
        sizes, along = np.abs(x.array.astype(complex)), tuple(axes)
        underflows = np.where((sizes > 0) & (sizes < 1), sizes, 1).prod(along) < SMALLEST
        overflows = np.where((sizes > 1) & (sizes < np.inf), sizes, 1).prod(along) > 1 / SMALLEST
        if (overflows | underflows & np.isinf(sizes).any(along)).any():
            raise Refused
    g.op(name, x, axes, keep_dims=g.chance(0.5))


def along_axis(g: Generator, x: Value) -> None:
    if g.chance(0.5):
        name = g.pick(["Cumsum", "Cumsum", "Cumprod"])
        g.op(name, x, g.axis(x), exclusive=g.chance(0.3), reverse=g.chance(0.3))
    elif np.isfinite(x.array).all():  # TensorFlow's order of NaNs is unspecified.
        if g.chance(0.6):
            g.op(g.pick(["ArgMax", "ArgMin"]), x, g.axis(x))
        elif x.rank:
            g.op("TopKV2", x, g.between(0, x.shape[-1]))


def reshape(g: Generator, x: Value) -> None:
    shape, rest = [], x.array.size
    for _ in range(g.between(0, 3)):
        shape.append(math.gcd(rest, g.size() * g.size()) or 1)
        rest //= shape[-1]
    shape.insert(g.between(0, len(shape)), -1 if rest and g.chance(0.3) else rest)
    g.op("Reshape", x, shape)


def transpose(g: Generator, x: Value) -> None:
    g.op("Transpose", x, g.random.permutation(x.rank).tolist())


def strided_slice(g: Generator, x: Value) -> None:
    steps = [g.pick([1, 1, 1, 2, 3, -1, -2]) for _ in x.shape]
    begins, ends = [], []
    for size, step in zip(x.shape, steps, strict=True):
        low, high = g.between(0, size // 3), g.between(size - size // 3, size + 1)
        begins.append(low if step > 0 else high - 1)
        ends.append(high if step > 0 else low - size - 1)
    masks = {f"{name}_mask": g.between(0, 2**x.rank - 1) for name in ("begin", "end")}
    shrunk = 1 << g.between(0, x.rank - 1) if g.chance(0.2) else 0
    g.op("StridedSlice", x, begins, ends, steps, shrink_axis_mask=shrunk, **masks)


def pad(g: Generator, x: Value) -> None:
    if g.chance(0.3):  # Rows that end within a vector of several registers.
        x = g.shaped(x, [g.between(5, 24), 8 * g.between(4, 15)])
        g.op(
            "PadV2",
            x,
            [[g.between(0, 2), 1], [g.pick([0, 8]), g.pick([4, 8, 16])]],
            g.fresh((), x.dtype),
        )
        return
    widths = g.random.choice([0, 0, 1, 2], (x.rank, 2))
    if g.chance(0.3):
        g.op("MirrorPad", x, widths, mode=g.pick(["REFLECT", "SYMMETRIC"]))
    else:
        g.op("PadV2", x, widths, g.fresh((), x.dtype))


def join(g: Generator, x: Value) -> None:
    others = [g.op("BroadcastTo", g.partner(x), x.shape) for _ in range(g.between(1, 3))]
    parts = [x, *others][:: g.pick([1, -1])]
    match g.between(0, 3):
        case 0:
            g.op("Pack", *parts, axis=g.between(-x.rank - 1, x.rank))
        case 1:
            g.op("AddN", *parts)
        case _:
            g.op("ConcatV2", *parts, g.axis(x))


def rearrange(g: Generator, x: Value) -> None:
    axis = g.axis(x)
    match g.between(0, 4):
        case 0:
            g.op("ReverseV2", x, [axis])
        case 1:
            g.op("Roll", x, g.indices([1], -9, 9), [axis])
        case 2:
            g.op("Tile", x, [g.pick([1, 1, 1, 2, 3]) for _ in x.shape])
        case 3:
            g.op("Split", axis, x, num_split=g.pick([2, 3]))
        case _:
            g.op("ExpandDims", x, axis)


def gather(g: Generator, x: Value) -> None:
    axis = g.axis(x)
    g.op("GatherV2", x, g.indices(g.shape(g.between(0, 1)), 0, x.shape[axis] - 1), axis)


def scatter(g: Generator, x: Value) -> None:
    x = g.of_rank(x, g.between(1, 3))
    rows, count = x.shape[0], g.size()
    if g.chance(0.4):
        g.op("UnsortedSegmentSum", x, g.indices([rows], -1, count - 1), count)
        return
    kind = g.pick(["Add", "Sub", "Update"])
    places = g.indices([count, 1], 0, rows - 1)
    if kind == "Update":  # With repeats, the order is unspecified.
        places = source(g.random.permutation(rows)[:count, None], g.chance(0.5))
    g.op(f"TensorScatter{kind}", x, places, g.fresh((places.shape[0], *x.shape[1:]), x.dtype))


def depends_on_data(g: Generator, x: Value) -> None:
    flat = g.op("Reshape", x, [-1])
    places = g.op("Where", g.op("Less", flat, g.partner(flat)))
    g.op("GatherV2", flat, g.op("Reshape", places, [-1]), 0)


def matmul(g: Generator, x: Value) -> Value:
    x = x if x.rank >= 2 else g.of_rank(x, 2)
    flip_x, flip_y = g.chance(0.2), g.chance(0.3)
    depth, columns = x.shape[-2 if flip_x else -1], g.size()
    if math.prod(filter(None, x.shape)) > 1000 * MOST_ELEMENTS:
        raise Refused  # An empty operand may have huge other dims, and the product is not empty.
    batch = [1 if g.chance(0.3) else size for size in x.shape[:-2]][g.pick([0, 0, 1]) :]
    y = g.weights((*batch, *[depth, columns][:: -1 if flip_y else 1]), x.dtype, depth)
    if x.rank == 2:
        return g.op("MatMul", x, y, transpose_a=flip_x, transpose_b=flip_y)
    return g.op("BatchMatMulV2", x, y, adj_x=flip_x, adj_y=flip_y)


def image(g: Generator, x: Value) -> Value:
    return g.of_rank(g.floating(x), 4)


def convolution(g: Generator, x: Value, **fixed: Any) -> Value:
    x = image(g, x)
    stride = g.pick([1, 1, 2, 3])
    dilation = g.pick([1, 1, 1, 2]) if stride == 1 else 1
    attrs = {
        "strides": [1, stride, stride, 1],
        "dilations": [1, dilation, dilation, 1],
        "padding": g.pick(["SAME", "VALID"]),
    } | fixed
    taps, channels = (g.pick([1, 2, 3, 3]), g.pick([1, 3, 3, 5])), x.shape[-1]
    if g.chance(0.3):
        kernel = g.weights((*taps, channels, g.pick([1, 1, 2])), x.dtype, 9)
        return g.op("DepthwiseConv2dNative", x, kernel, **attrs)
    return g.op("Conv2D", x, g.weights((*taps, channels, g.size()), x.dtype, 9 * channels), **attrs)


def pool(g: Generator, x: Value) -> None:
    size, stride = ([1, g.between(1, 3), g.between(1, 3), 1] for _ in range(2))
    padding = g.pick(["SAME", "VALID"])
    g.op(g.pick(["MaxPool", "AvgPool"]), image(g, x), ksize=size, strides=stride, padding=padding)


def _tensor(text: str) -> np.ndarray:
    dtype, dims, elements = re.split(r"[\[\]]", text)
    words = elements.split(",") if elements else []
    stored = {"complex64": "float32", "bool": "uint8"}.get(dtype, dtype)
    return np.array(words).astype(stored).view(dtype).reshape([*map(int, re.findall(r"\d+", dims))])


def _attr(kind: str, text: str) -> Any:
    if kind == "strs":
        return text.split(",")
    if kind in ("ints", "shape", "floats"):
        return [(float if kind == "floats" else int)(word) for word in text.split(",")]
    return int(text) if kind in ("int", "bool") else float(text) if kind == "float" else text


@functools.cache
def _recorded_calls() -> list[tuple[str, list[np.ndarray], dict[str, Any]]]:
    calls = []
    for line in (RECORDS / "op_results.txt").read_text().splitlines()[1:]:
        name, *words = line.split(" ->")[0].split()
        settings = [re.split("[=:]", word, maxsplit=2) for word in words if "=" in word]
        attrs = {key: _attr(kind, text) for key, kind, text in settings}
        calls.append((name, [_tensor(word) for word in words if "=" not in word], attrs))
    return calls


@functools.cache
def _definitions() -> dict[str, list[list[str]]]:
    """TensorFlow's attrs for each op, with their kinds, defaults and choices."""
    lines = map(str.split, (RECORDS / "op_definitions.txt").read_text().splitlines()[1:])
    return {name: [attr.split(":") for attr in attrs] for name, *attrs in lines}


def _other_attrs(g: Generator, name: str, attrs: dict[str, Any]) -> dict[str, Any]:
    """Some of the op's attrs, each with another value of its kind. Many such calls are refused."""
    other: dict[str, Any] = {}
    for key, kind, default, choices in _definitions()[name]:
        if not g.chance(0.4):
            continue
        if kind == "bool":
            other[key] = g.chance(0.5)
        elif kind == "int" and (key in attrs or default):
            other[key] = int(attrs.get(key, default)) + g.pick([-1, 1, 2])
        elif kind == "float":
            other[key] = float(attrs.get(key, default)) * g.pick([0.5, 1.5]) + g.pick([0, 0.125])
        elif kind == "list(int)" and attrs.get(key):
            other[key] = [*attrs[key]]
            other[key][g.between(0, len(attrs[key]) - 1)] += g.pick([-1, 1])
        elif choices and (kind == "string" or default.startswith("int")):
            other[key] = g.pick(choices.split("|")).strip("'")
    return other


def any_op(g: Generator, x: Value) -> None:
    """One of the recorded calls of every op, with other floats, dtype and attrs."""
    name, arrays, attrs = g.pick(_recorded_calls())
    if g.chance(0.6):
        attrs = attrs | _other_attrs(g, name, attrs)
    dtype = g.pick(FLOATS)
    inputs = []
    for array in arrays:
        if array.dtype != np.float32 or array.ndim == 0 or FUSSY.match(name):
            inputs.append(source(array, array.dtype != np.float32 or g.chance(0.3)))
        elif (array > 0).all() or not np.isfinite(x.array).all():  # It may be meant to be so.
            inputs.append(source(array.astype(dtype), g.chance(0.3)))
        else:
            inputs.append(g.cast(g.shaped(x, array.shape), dtype))
            x = g.weights(g.shape(), dtype)
    count = 1 if name.startswith("FusedBatchNorm") else None  # The others are scratch space.
    from_table = functools.partial(first_results, name, attrs, count)
    g.step(name, from_table, *inputs, **attrs)


def first_results(name: str, attrs: dict[str, Any], count: int | None, *xs: Any) -> list[Any]:
    return _core.apply(name, xs, attrs)[:count]


def shorten(g: Generator, x: Value) -> Value:
    return g.shaped(x, g.shape()) if x.array.size > 4 * MOST_ELEMENTS else x


MOVES: list[Any] = [
    *[unary, binary, any_op] * 4,
    *[reduce, reshape, transpose, matmul] * 2,
    *[select, cast, along_axis, strided_slice, pad, join, rearrange, gather, scatter],
    *[convolution, pool, depends_on_data],
]
