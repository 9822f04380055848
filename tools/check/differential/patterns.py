"""Moves that add a pattern which a pass or the planner matches, or one that nearly is."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import moves
import numpy as np
from generator import FLOATS, INTEGERS, SPECIAL, Generator
from program import Refused, Value, source

import tracefuse
import tracefuse.numpy as tnp


def neutral_operand(g: Generator, x: Value) -> None:
    """x + 0, x * 1 and their like, which must stay if a sign, one element or the shape differs."""
    if x.dtype.kind == "f" and g.chance(0.8):
        x = source(np.resize(np.array([-0.0, 0.0, 1.5, np.inf], x.dtype), x.shape), False)
    for name in ["AddV2", "Sub", "Mul", "RealDiv"][: 4 if x.dtype.kind == "f" else 3]:
        numbers = [0.0, -0.0] if name in ("AddV2", "Sub") else [1, 1, 1, 0, -1]
        neutral = np.full(g.broadcasting(x), g.pick(numbers)).astype(x.dtype)
        if neutral.size and g.chance(0.3):
            neutral.flat[g.pick([0, -1])] = 2
        g.op(name, *[x, neutral][:: g.pick([1, -1])])


def undone(g: Generator, x: Value) -> None:
    """Two ops that cancel or combine, or look as if they did."""
    match g.between(0, 4):
        case 0:
            names = ["Neg", "Invert", "LogicalNot", "Abs"]
            g.op(g.pick(names), g.op(g.pick(names), x))
        case 1:
            x = x if g.chance(0.5) else g.shaped(x, [g.between(2, 3)] * g.between(2, 4))
            order = g.random.permutation(x.rank)
            second = g.pick([order, np.argsort(order), g.random.permutation(x.rank)])
            g.op("Transpose", g.op("Transpose", x, order), second)
        case 2:
            moves.reshape(g, x)
            g.op("Reshape", g.values[-1], g.pick([x.shape, x.shape[::-1]]))
        case 3:
            moves.cast(g, x)
            g.cast(g.values[-1], x.dtype)
        case _:
            g.op("SelectV2", np.full([1] * g.between(0, 2), g.chance(0.5)), x, g.partner(x))


def twins(g: Generator, x: Value) -> None:
    """Two nodes that are equal, or differ in an attr, their order or the end of a long constant."""
    if g.chance(0.5):
        axis = g.axis(x)
        pair = [g.op("Cumsum", x, axis, reverse=g.chance(0.5)) for _ in range(2)]
    else:
        x = g.shaped(x, [g.pick([3, 1100])])
        first = g.elements(x.shape, x.dtype, False)
        second = np.append(first[:-1], g.elements([1], x.dtype, False))
        pair = [g.op("Sub", x, first), g.op("Sub", *[x, second][:: g.pick([1, 1, -1])])]
    g.op("Pack", *pair)


def _affine_chain(g: Generator, y: Value) -> Value:
    for _ in range(g.between(1, 3)):
        channels = y.shape[-1]
        if y.rank == 4 and y.dtype == np.float32 and g.chance(0.3):
            moments = [g.weights([channels], y.dtype) for _ in range(3)]
            variance = g.random.uniform(0.5, 2, channels).astype(y.dtype)
            inference = functools.partial(
                moves.first_results, "FusedBatchNormV3", {"is_training": g.chance(0.2)}, 1
            )
            y = g.step("FusedBatchNormV3", inference, y, *moments, variance)[0]
        else:
            shape = g.pick([[channels], [channels], [], [y.shape[-2], 1], g.broadcasting(y)])
            operands = [y, g.weights(shape, y.dtype)][:: g.pick([1, -1])]
            y = g.op(g.pick(["Mul", "Mul", "AddV2", "Sub", "Sub", "Maximum"]), *operands)
    return y


def scaled_product(g: Generator, x: Value) -> None:
    """Scales and shifts after a product, which fold into its weights or become its epilogue."""
    x = g.floating(x)
    if not np.isfinite(x.array).all():  # A folded scale of zero meets an infinity sooner.
        raise Refused
    if g.chance(0.4):  # With equal sizes, only the axis tells a row's scale from a column's.
        size = g.pick([2, 8, 17])
        y = g.op("MatMul", g.shaped(x, [size, size]), g.weights([size, size], x.dtype, size))
        y = g.op("Mul", y, g.weights(g.pick([[size], [size, 1]]), x.dtype))
    else:
        y = moves.matmul(g, x) if g.chance(0.5) else moves.convolution(g, x)
    z = _affine_chain(g, y)
    if g.chance(0.4):
        g.op("ConcatV2", z, g.pick([y, z]), g.axis(z))


def padded_convolution(g: Generator, x: Value) -> None:
    x = moves.image(g, x)
    widths = g.random.integers(0, 3, (4, 2))
    widths[[axis for axis in (0, 3) if g.chance(0.85)]] = 0
    fill = np.array(g.pick([0, 0, -0.0, 1, 1]), x.dtype)
    own = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 2, 0, 0]}
    moves.convolution(g, g.op("PadV2", x, widths, fill), **(own if g.chance(0.3) else {}))


def dilated_convolution(g: Generator, x: Value) -> None:
    x = moves.image(g, x)
    block = g.random.integers(1, 4, 2)
    low = g.random.integers(0, 4, 2)
    high = -(low + x.shape[1:3]) % block + block * g.between(0, 3)
    spread = g.op("SpaceToBatchND", x, block, np.stack([low, high], 1))
    plain = {"strides": [1] * 4, "dilations": [1] * 4, "padding": "VALID"}
    y = moves.convolution(g, spread, **(plain if g.chance(0.8) else {}))
    g.op("BatchToSpaceND", y, block[:: g.pick([1, 1, 1, -1])], g.random.integers(0, 2, (2, 2)))


def row_by_row(g: Generator, x: Value) -> None:
    """Softmax and layer norm spelt out, or with a reduction along the wrong axis."""
    x = g.floating(x)
    if g.chance(0.3):
        x = g.shaped(x, [g.pick([4, 16, 33])] * 2)

    def total(name: str, y: Value) -> Value:
        return g.op(name, y, [-1 if g.chance(0.8) else g.axis(y)], keep_dims=g.chance(0.9))

    if g.chance(0.5):
        powers = g.op("Exp", g.op("Sub", x, total("Max", x)))
        g.op("RealDiv", powers, total("Sum", powers))
    else:
        centred = g.op("Sub", x, total("Mean", x))
        variance = g.op("AddV2", total("Mean", g.op("Square", centred)), np.array(0.1, x.dtype))
        g.op("Mul", centred, g.op("Rsqrt", variance))


def attention(g: Generator, x: Value) -> None:
    heads, rows, width = g.pick([1, 3, 12]), g.pick([5, 64, 67]), g.pick([4, 16])
    q, k, v = (g.weights([heads, rows, width], "float32", 4) for _ in range(3))
    q.is_constant, k.is_constant = False, False
    scores = g.op("BatchMatMulV2", q, k, adj_y=True)
    scores = g.op("Transpose", scores, [0, 2, 1]) if g.chance(0.2) else scores
    weights = g.op("Softmax", g.op("AddV2", scores, g.weights(g.broadcasting(scores), "float32")))
    g.op("Transpose", g.op("BatchMatMulV2", weights, v, adj_x=g.chance(0.2)), [1, 0, 2])


def large_block(g: Generator, x: Value) -> None:
    """Layers large enough for threads, Winograd or rolling rows. They are slow, so rare."""
    if not g.chance(0.08):
        raise Refused
    is_wide = g.chance(0.5)
    side, channels = (g.pick([47, 56]), 8) if is_wide else (g.pick([9, 14]), g.pick([32, 40]))
    y = source(g.elements([1, side, side + g.between(0, 3), channels], "float32", False), False)
    stride = g.pick([1, 1, 2])
    same = {"strides": [1] * 4, "padding": g.pick(["SAME", "SAME", "VALID"])}
    if is_wide:
        y = g.op("Relu6", g.op("Conv2D", y, g.weights([1, 1, 8, 72], y.dtype, 8), **same))
        strided = same | {"strides": [1, stride, stride, 1]}
        y = g.op("DepthwiseConv2dNative", y, g.weights([3, 3, 72, 1], y.dtype, 9), **strided)
        g.op("Conv2D", y, g.weights([1, 1, 72, 8], y.dtype, 72), **same)
    else:
        kernel = g.weights([3, 3, channels, g.pick([32, 35])], y.dtype, 9 * channels)
        _affine_chain(g, g.op("Conv2D", y, kernel, **same))


def partly_read(g: Generator, x: Value) -> None:
    """Ops whose result is only sliced, so that the slice can move up, unless they mix positions."""
    y = moves.image(g, x) if g.chance(0.5) else g.of_rank(g.floating(x), 3)
    before: list[Any] = [
        moves.matmul,
        moves.binary,
        moves.unary,
        moves.reduce,
        moves.transpose,
        row_by_row,
    ]
    for _ in range(g.between(1, 3)):
        g.pick([*before, moves.reshape, *[moves.convolution] * (y.rank - 3) * 3])(g, y)
        y = g.values[-1]
    for _ in range(g.pick([1, 1, 2])):
        if y.rank == 4 and g.chance(0.4):
            kernel = g.weights([1, 1, y.shape[-1], 3], y.dtype, y.shape[-1])
            g.op("Conv2D", y, kernel, strides=[1, g.between(1, 3), 2, 1], padding="VALID")
        else:
            moves.strided_slice(g, y)


def sibling_products(g: Generator, x: Value) -> None:
    """Products of one left operand, which join unless a right one is fed or follows another."""
    x = g.shaped(g.floating(x), [g.pick([1, 7, 64]), depth := g.pick([8, 16, 32])])
    for _ in range(g.between(2, 3)):
        y = g.op("MatMul", x, g.weights([depth, g.pick([depth, 16, 5])], x.dtype, depth))
        x = y if y.shape == x.shape and g.chance(0.2) else x


def moved_product(g: Generator, x: Value) -> None:
    """A product that is transposed or packed, in runs that are whole cache lines or nearly."""
    rows, parts, run = g.pick([3, 21, 130]), g.pick([1, 3, 5]), g.pick([8, 16, 20, 32])
    x = g.shaped(g.floating(x), [rows, 4])
    y = g.op("MatMul", x, g.weights([4, parts * run], x.dtype, 4))
    if g.chance(0.5):
        g.op("MatMul", g.weights([18, rows], x.dtype, rows), y)
    else:
        split = g.op("Reshape", y, g.pick([[rows, parts, run], [parts, rows, run]]))
        g.op("Transpose", split, g.pick([[1, 0, 2], [1, 0, 2], [0, 2, 1]]))


def long_reduction(g: Generator, x: Value) -> None:
    """A reduction with so few results that it is cut into parts, of sizes that leave a rest."""
    shape = [g.pick([1, 3]), g.pick([4099, 20011, 70001])][:: g.pick([1, -1])]
    y = source(g.random.integers(-1, 2, shape).astype(g.pick(["float32", "int32"])), False)
    y.array.flat[g.pick([0, -1])] = 5
    g.op(g.pick(["Sum", "Max"]), y, g.pick([[0, 1], [int(np.argmax(shape))]]))


def _formula(g: Generator) -> Any:
    """A function of two arrays of one type, for the body of a branch or a loop."""
    return g.pick(
        [
            lambda a, b: a,
            lambda a, b: b,
            lambda a, b: a + b,
            lambda a, b: tnp.maximum(a, b) - b * b,
            lambda a, b: tnp.flip(a) + b,
            lambda a, b: tnp.roll(a, 1),
            lambda a, b: a.T.reshape(a.shape),
            lambda a, b: a - tnp.astype(a.max(), a.dtype),
        ]
    )


def _real(g: Generator, x: Value) -> Value:
    if x.dtype.kind not in "if" or x.array.size == 0 or not np.isfinite(x.array).all():
        raise Refused
    # A loop's state needs a shape that does not depend on data.
    return g.op("EnsureShape", x, shape=x.shape) if g.has_dynamic_shapes() else x


def branch(g: Generator, x: Value) -> None:
    formulas = [_formula(g) for _ in range(4)]

    def run(predicate: Any, a: Any, b: Any) -> Sequence[Any]:
        a, b = tnp.asarray(a), tnp.asarray(b)
        return tracefuse.cond(
            predicate,
            lambda a: [formulas[0](a, b), formulas[1](b, a)],
            lambda a: [formulas[2](a, b), formulas[3](b, a)],
            a,
        )

    g.step("If", run, g.fresh((), bool), _real(g, x), g.weights(x.shape, x.dtype))


def loop(g: Generator, x: Value) -> None:
    """State that is swapped, updated in place or passed through, beside an invariant."""
    first, second, invariant = (_formula(g) for _ in range(3))
    swaps = g.chance(0.4)
    x = g.shaped(x, [5, 17]) if g.chance(0.5) else x  # More than one vector.

    def run(trips: Any, a: Any, b: Any, c: Any) -> Sequence[Any]:
        c = tnp.asarray(c)

        def body(state: Any) -> Any:
            i, a, b = state
            if not swaps:
                return i + 1, first(a, c), second(b, invariant(c, c))
            return i + 1, first(b, a), second(a, invariant(c, c))

        start = (tnp.zeros((), trips.dtype), a, b)
        return tracefuse.while_loop(lambda state: state[0] < trips, body, start)[1:]

    others = [g.weights(x.shape, x.dtype) for _ in range(2)]
    g.step("While", run, g.indices((), 0, 3), _real(g, x), *others)


def recurrence(g: Generator, x: Value) -> None:
    """A loop whose product of inputs can be hoisted, unless a weight changes or rows are chosen."""
    steps, rows, width = g.between(1, 5), g.pick([1, 3, 33]), g.pick([2, 8, 17])
    drifts, chooses = g.chance(0.3), g.chance(0.3)

    def run(xs: Any, w: Any, u: Any) -> Sequence[Any]:
        xs = tnp.asarray(xs)

        def body(state: Any, i: Any) -> Any:
            h, w = state
            h = tnp.tanh(xs[i * i % steps if chooses else i] @ w + h @ u)
            return (h, w * 0.5 if drifts else w), h

        def plain(h: Any, row: Any) -> Any:
            return (tnp.tanh(row @ w + h @ u),) * 2

        start = tnp.zeros((rows, width), xs.dtype)
        if not drifts and not chooses:
            return tracefuse.scan(plain, start, xs)
        (last, _), every = tracefuse.scan(body, (start, w), tnp.arange(steps))
        return last, every

    xs = _real(g, g.cast(g.shaped(x, [steps, rows, width]), "float32"))
    g.step("Scan", run, xs, *(g.weights([width, width], "float32", 4 * width) for _ in range(2)))


def edge_pairs(g: Generator, x: Value) -> None:
    """Every binary op on every pair of edge values, which seldom meet by chance."""
    limits = np.iinfo(g.pick(INTEGERS))
    integers = [limits.min, limits.max, max(limits.min, -3), 0, 1, limits.bits - 1, limits.bits]
    for numbers in (
        np.array([*SPECIAL, -1.5, 1, 2]).astype(g.pick(FLOATS)),
        np.array(integers, limits.dtype),
    ):
        column, row = source(numbers[:, None], False), source(numbers, False)
        for name in dict.fromkeys(moves.BINARY):
            with contextlib.suppress(Refused):  # The op may not take this dtype, or a zero.
                g.op(name, column, row)


PATTERNS: list[Any] = [
    *[neutral_operand, undone, scaled_product] * 2,
    *[twins, padded_convolution, dilated_convolution, row_by_row, attention, large_block],
    *[branch, loop, recurrence, partly_read, partly_read, sibling_products, long_reduction],
    *[moved_product, edge_pairs],
]
