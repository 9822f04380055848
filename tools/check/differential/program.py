"""A generated program: its steps, what each should give, and how far rounding may move that.

Every step is evaluated alone as it is added. So are two shadows of it, in which each earlier
rounding was exaggerated, in opposite directions. A step that the shadows disagree on, such as the
floor of a value that is nearly whole, is refused. For the others, the shadows give the tolerance.
A step that rounds nothing, or only as IEEE 754 prescribes, casts no shadow, and must be reproduced
exactly.
"""

import dataclasses
import pathlib
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import numpy as np

import tracefuse

ROUNDINGS = 16  # The noise of one step, in units of the last place.
SHORT_ROUNDINGS = 2  # The same for 16-bit floats, which are computed in 32 bits.
WIDEST_TOLERANCE = 0.03  # Relative to the typical element.
LARGEST = 2e4  # Beyond this, another order of arithmetic could overflow a float16.
SMALLEST = 1e-30  # Denormals may flush to zero.

# Ops that never round. Those of the second kind may give either sign of zero.
MOVES = set(
    """Abs BatchToSpaceND BroadcastTo Complex ConcatV2 Conj DepthToSpace ExpandDims
    EnsureShape GatherV2 Identity Imag MirrorPad Neg Pack Pad PadV2 Real Reshape ReverseV2 Roll
    Select SelectV2 Slice SpaceToBatchND SpaceToDepth Split
    Squeeze StridedSlice Tile Transpose Unpack""".split()
)
CHOICES = set("Ceil Floor Max MaxPool Maximum Min Minimum Relu Relu6 Rint Round Sign".split())
# Ops that have one right result for real operands.
CORRECTLY_ROUNDED = set("AddV2 BiasAdd Mul RealDiv Square Sub".split())
# Ops that do not round if their operands and results have few digits.
SIGNED_ARITHMETIC = set("AddV2 BiasAdd Cast Mul Square Sub".split())
SUMS = set("AddN BatchMatMulV2 Conv2D Conv3D Cumsum DepthwiseConv2dNative MatMul Sum".split())
# Ops whose error is relative to each element, and not to the largest.
POINTWISE = SIGNED_ARITHMETIC | set("Exp RealDiv Reciprocal Rsqrt Sqrt".split())


class Refused(Exception):
    """A step is not valid, or its result cannot be trusted."""


def is_inexact(dtype: np.dtype) -> bool:
    return dtype.kind not in "biu"


def numbers(x: np.ndarray) -> np.ndarray:
    """The elements as float64, with a last axis for the parts of a complex number."""
    return np.stack([x.real, x.imag], -1).astype(float) if x.dtype.kind == "c" else x.astype(float)


def largest(x: np.ndarray) -> float:
    return float(np.abs(x[np.isfinite(x)]).max(initial=0))


def has_few_digits(x: np.ndarray) -> bool:
    parts = numbers(x)
    finite = parts[np.isfinite(parts)]
    return bool((finite * 16 % 1 == 0).all()) and largest(finite) <= 256


@dataclasses.dataclass(eq=False)
class Value:
    array: np.ndarray
    shadows: tuple[np.ndarray, np.ndarray]
    is_constant: bool = False  # For a value that no step gives; otherwise it is fed.
    # A scale may be folded into a product's weights, and then its zeros can have either sign.
    follows_product: bool = False
    # If set, the error that each element may have, in the place of the shadows' tolerance.
    allowed: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def rank(self) -> int:
        return self.array.ndim

    def tolerance(self) -> tuple[np.ndarray, float]:
        """The size of each element, floored at the typical one, and the error allowed per size."""
        want = numbers(self.array)
        finite = np.isfinite(want)
        sizes = np.where(finite, np.abs(want), 0)
        sizes += (sizes[finite].mean() if finite.any() else 0) + SMALLEST
        errors = [np.abs(numbers(shadow) - want)[finite] / sizes[finite] for shadow in self.shadows]
        return sizes, 2 * max(error.max(initial=0) for error in errors)

    def differs_from(self, found: np.ndarray, zero_signs: bool = True) -> str | None:
        """Describes the first element of `found` that is wrong."""
        if (found.dtype, found.shape) != (self.dtype, self.shape):
            return f"{found.dtype}{list(found.shape)} instead of {self.dtype}{list(self.shape)}"
        if found.tobytes() == self.array.tobytes():
            return None
        got, want, wrong = found, self.array, found != self.array
        if is_inexact(self.dtype):
            got, want = numbers(found), numbers(self.array)
            sizes, share = self.tolerance()
            allowed = sizes * share + SMALLEST if self.allowed is None else self.allowed
            near = (got == want) | (np.abs(got - want) <= allowed) & np.isfinite(want)
            wrong = ~(near | (np.isnan(got) & np.isnan(want)))
            if zero_signs and share == 0 and self.allowed is None:
                flips = [np.signbit(numbers(x)) != np.signbit(want) for x in (found, *self.shadows)]
                wrong |= (want == 0) & flips[0] & ~flips[1] & ~flips[2]
        if not wrong.any():
            return None
        at = tuple(map(int, np.argwhere(wrong)[0]))
        return f"{got[at]} instead of {want[at]} at {at}, one of {wrong.sum()} in {wrong.size}"


def bits(x: np.ndarray) -> bytes:
    """Its bytes, but for the sign and payload of a NaN, which nothing promises."""
    return (np.where(x != x, np.array(np.nan, x.dtype), x) if is_inexact(x.dtype) else x).tobytes()


def source(array: Any, is_constant: bool) -> Value:
    array = np.asarray(array)
    return Value(array, (array, array), is_constant)


@dataclasses.dataclass(eq=False)
class Step:
    op: str
    attrs: dict[str, Any]
    function: Callable[..., Sequence[Any]]
    inputs: list[Value]
    outputs: list[Value]


def _has_tiny(x: np.ndarray) -> bool:
    sizes = np.abs(numbers(x))
    return bool(((sizes > 0) & (sizes < SMALLEST)).any())


def _is_certain(x: Value) -> bool:
    return all(np.array_equal(numbers(s), numbers(x.array), equal_nan=True) for s in x.shadows)


def _with_noise(step: Step, y: np.ndarray, noise: np.ndarray) -> np.ndarray:
    arrays = [y, *(x.array for x in step.inputs if is_inexact(x.dtype))]
    if not is_inexact(y.dtype) or step.op in MOVES:
        return y
    may_fold = step.op == "Mul" and any(x.follows_product for x in step.inputs)
    if step.op in CORRECTLY_ROUNDED and y.dtype.kind != "c" and not may_fold:
        if all(map(_is_certain, step.inputs)) and not _has_tiny(y):
            return y
    parts = numbers(y)
    if step.op in SIGNED_ARITHMETIC | SUMS and y.itemsize > 2 and all(map(has_few_digits, arrays)):
        is_free = y.dtype.kind == "c" or any(x.follows_product for x in step.inputs)
        if step.op in SIGNED_ARITHMETIC and not is_free:
            return y
    elif step.op not in CHOICES or y.dtype.kind == "c":
        short = y.itemsize == 2
        unit = 2.0**-7 if y.dtype.name == "bfloat16" else float(np.finfo(y.dtype).eps)
        scale = np.abs(parts)
        if step.op not in POINTWISE or y.dtype.kind == "c":
            scale = scale + max(largest(numbers(x)) for x in arrays)
        moved = parts + noise * unit * (SHORT_ROUNDINGS if short else ROUNDINGS) * scale
        parts = np.where(np.isfinite(parts), np.where(np.abs(moved) < SMALLEST, 0, moved), parts)
    parts = np.where(parts == 0, np.copysign(0, noise), parts)
    if y.dtype.kind == "c":
        return parts.astype(y.real.dtype).view(y.dtype).reshape(y.shape)
    return parts.astype(y.dtype)


def _check_trustworthy(value: Value) -> None:
    if any(shadow.shape != value.shape for shadow in value.shadows):
        raise Refused
    if not is_inexact(value.dtype):
        if any((shadow != value.array).any() for shadow in value.shadows):
            raise Refused
        return
    want = numbers(value.array)
    for shadow in map(numbers, value.shadows):
        special = ~np.isfinite(want) | ~np.isfinite(shadow)
        if not np.array_equal(want[special], shadow[special], equal_nan=True):
            raise Refused
    if largest(want) > LARGEST or value.tolerance()[1] > WIDEST_TOLERANCE * (
        8 if value.array.itemsize == 2 else 1
    ):
        raise Refused


def evaluate(step: Step, random: np.random.Generator) -> list[Value]:
    """The step's results, with their shadows."""

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        try:
            return [np.asarray(y) for y in step.function(*arrays)]
        except tracefuse.Error as error:
            raise Refused from error

    plain = run([x.array for x in step.inputs])
    is_exact = all(x.shadows[0] is x.array for x in step.inputs)
    shadows = [plain if is_exact else run([x.shadows[i] for x in step.inputs]) for i in range(2)]
    values = []
    for y, above, below in zip(plain, *shadows, strict=True):
        if not y.shape == above.shape == below.shape:
            raise Refused
        shape = numbers(y).shape
        # It adds to the error that the operands bring. Against that, it could cancel it exactly.
        brought = np.nan_to_num(numbers(above) - numbers(y))
        signs = np.where(brought == 0, random.choice([-1, 1], shape), np.sign(brought))
        noise = random.uniform(0.5, 1, shape) * signs
        values.append(Value(y, (_with_noise(step, above, noise), _with_noise(step, below, -noise))))
        values[-1].follows_product = step.op in SUMS or any(x.follows_product for x in step.inputs)
        _check_trustworthy(values[-1])
    return values


@dataclasses.dataclass
class Program:
    steps: list[Step]
    outputs: list[Value]

    def sources(self) -> list[Value]:
        made = {y for step in self.steps for y in step.outputs}
        read = [x for step in self.steps for x in step.inputs] + self.outputs
        return [x for x in dict.fromkeys(read) if x not in made]

    def feeds(self) -> dict[str, Value]:
        return {f"x{i}": x for i, x in enumerate(self.sources()) if not x.is_constant}

    def pruned(self) -> "Program":
        needed, kept = set(self.outputs), []
        for step in reversed(self.steps):
            if needed.intersection(step.outputs):
                needed.update(step.inputs)
                kept.append(step)
        return Program(kept[::-1], self.outputs)

    def ops(self) -> set[str]:
        return {step.op for step in self.steps}

    def smaller(self) -> Iterator["Program"]:
        """Programs with an output or a step less."""
        for y in (y for step in self.steps for y in step.outputs):
            if self.outputs != [y]:
                smaller = Program(self.steps, [y]).pruned()
                if len(smaller.steps) < len(self.steps) or len(self.outputs) > 1:
                    yield smaller
        for y in self.outputs if len(self.outputs) > 2 else []:
            yield Program(self.steps, [other for other in self.outputs if other is not y]).pruned()
        for step in self.steps:  # Its results are fed instead.
            if not set(step.outputs) & set(self.outputs):
                rest = [other for other in self.steps if other is not step]
                yield Program(rest, self.outputs).pruned()

    def save(
        self, stem: pathlib.Path, as_text: bool = False, unknown: Container[int] = ()
    ) -> pathlib.Path:
        path = stem.with_suffix(".pbtxt" if as_text else ".pb")
        feeds = self.feeds()

        def run(**arrays: Any) -> dict[str, Any]:
            known = {x: x.array for x in self.sources()} | {feeds[k]: arrays[k] for k in feeds}
            for step in self.steps:
                results = step.function(*(known[x] for x in step.inputs))
                known.update(zip(step.outputs, results, strict=True))
            return {f"y{i}": known[y] for i, y in enumerate(self.outputs)}

        types = {
            name: tracefuse.Type([None if n in unknown else n for n in x.shape], x.dtype)
            for name, x in feeds.items()
        }
        tracefuse.function(run).trace(**types).save(path)
        return path

    def __str__(self) -> str:
        names: dict[Value, str] = {}

        def declare(x: Value) -> str:
            return f"{names.setdefault(x, f'v{len(names)}')}: {x.dtype}{list(x.shape)}"

        lines = []
        for x in self.sources():
            elements = x.array.ravel().tolist() if x.array.size <= 12 else "..."
            lines.append(f"{declare(x)} = {'constant' if x.is_constant else 'fed'} {elements}")
        for step in self.steps:
            parts = [names[x] for x in step.inputs] + [f"{k}={v}" for k, v in step.attrs.items()]
            lines.append(f"{', '.join(map(declare, step.outputs))} = {step.op}({', '.join(parts)})")
        return "\n".join([*lines, "return " + ", ".join(names[y] for y in self.outputs)])
