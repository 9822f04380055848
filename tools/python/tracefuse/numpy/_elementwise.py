"""Functions of corresponding elements. NumPy's function of the same name decides the dtype."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import tracefuse
from tracefuse._arguments import ArrayLike
from tracefuse._array import Array
from tracefuse._core import owned, to_array
from tracefuse._ops import cast, inexact, is_float, is_number, kind_of, op, operand, promote

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "angle",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_or",
    "bitwise_xor",
    "ceil",
    "clip",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "floor_divide",
    "fmod",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log10",
    "log1p",
    "log2",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "nan_to_num",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "right_shift",
    "rint",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]

Elementwise = Callable[..., Array]


def _like(ufunc: np.ufunc) -> Callable[[Elementwise], Elementwise]:
    """Gives a formula its operands in the dtype in which `ufunc` computes."""

    def decorate(formula: Elementwise) -> Elementwise:
        @functools.wraps(formula)
        def function(*xs: ArrayLike) -> Array:
            if len(xs) != ufunc.nin:
                raise TypeError(f"{ufunc.__name__} takes {ufunc.nin} arrays, but gets {len(xs)}")
            operands = [operand(x) for x in xs]
            result = owned(formula(*promote(*operands, ufunc=ufunc)))
            weak = all(isinstance(kind_of(x), type) for x in operands)
            return result._with_weak(True) if weak and result.dtype != bool else result

        function.__name__ = function.__qualname__ = ufunc.__name__
        function.__doc__ = f"The same as `numpy.{ufunc.__name__}`, on whole arrays."
        names = ["x"] if ufunc.nin == 1 else ["x1", "x2"]
        operands = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
        function.__signature__ = inspect.Signature(operands)  # type: ignore[attr-defined]
        return function

    return decorate


def _op(ufunc: np.ufunc, name: str, for_bool: str | None = None) -> Elementwise:
    def formula(*xs: Array) -> Array:
        if xs[0].dtype != bool:
            return op(name, *xs)
        return op(for_bool, *xs) if for_bool else op(name, *(cast(x, np.uint8) for x in xs))

    return _like(ufunc)(formula)


def _is_integer(x: Any) -> bool:
    return type(x) is int or (isinstance(x, Array) and x.dtype.kind in "iu")


def _comparison(ufunc: np.ufunc, name: str) -> Elementwise:
    compare = _op(ufunc, name)

    def of_integers(x1: Any, x2: Any) -> Array:
        """They are compared by value, even if neither dtype can hold the other."""
        if is_number(x1) or is_number(x2):
            number, other = (x1, to_array(x2)) if is_number(x1) else (x2, x1)
            limits = np.iinfo(other.dtype)
            if limits.min <= number <= limits.max:
                return compare(x1, x2)
            beyond = np.float64(math.inf if number > 0 else -math.inf)
            return compare(beyond, x2) if is_number(x1) else compare(x1, beyond)
        x1, x2 = x1._with_weak(False), x2._with_weak(False)
        if np.result_type(x1.dtype, x2.dtype).kind != "f":
            return compare(x1, x2)
        # One is a uint64, and the other is signed. If that is negative, it is the lesser.
        signed, if_negative = (x1, ufunc(-1, 0)) if x1.dtype.kind == "i" else (x2, ufunc(0, -1))
        return where(less(signed, 0), if_negative, compare(*(cast(x, np.uint64) for x in (x1, x2))))

    @functools.wraps(compare)
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        x1, x2 = operand(x1), operand(x2)
        return (of_integers if _is_integer(x1) and _is_integer(x2) else compare)(x1, x2)

    return function


def _rounding(ufunc: np.ufunc, name: str) -> Elementwise:
    return _like(ufunc)(lambda x: op(name, x) if is_float(x.dtype) else x)


def _logical(ufunc: np.ufunc, name: str) -> Elementwise:
    on_booleans = _op(ufunc, name, name)
    return functools.wraps(on_booleans)(lambda *xs: on_booleans(*(cast(x, bool) for x in xs)))


acos, acosh = _op(np.arccos, "Acos"), _op(np.arccosh, "Acosh")
asin, asinh = _op(np.arcsin, "Asin"), _op(np.arcsinh, "Asinh")
atan, atanh, atan2 = _op(np.arctan, "Atan"), _op(np.arctanh, "Atanh"), _op(np.arctan2, "Atan2")
cos, sin, tan = _op(np.cos, "Cos"), _op(np.sin, "Sin"), _op(np.tan, "Tan")
cosh, sinh, tanh = _op(np.cosh, "Cosh"), _op(np.sinh, "Sinh"), _op(np.tanh, "Tanh")
exp, expm1 = _op(np.exp, "Exp"), _op(np.expm1, "Expm1")
log, log1p = _op(np.log, "Log"), _op(np.log1p, "Log1p")
sqrt, square, pow = _op(np.sqrt, "Sqrt"), _op(np.square, "Square"), _op(np.power, "Pow")
negative, positive = _op(np.negative, "Neg"), _op(np.positive, "Identity")
reciprocal = _op(np.reciprocal, "Reciprocal")
ceil, floor, rint = _rounding(np.ceil, "Ceil"), _rounding(np.floor, "Floor"), _op(np.rint, "Rint")

add, subtract = _op(np.add, "AddV2", "LogicalOr"), _op(np.subtract, "Sub")
multiply, divide = _op(np.multiply, "Mul", "LogicalAnd"), _op(np.divide, "RealDiv")
fmod = _op(np.fmod, "TruncateMod")
maximum, minimum = _op(np.maximum, "Maximum", "LogicalOr"), _op(np.minimum, "Minimum", "LogicalAnd")

equal, not_equal = _comparison(np.equal, "Equal"), _comparison(np.not_equal, "NotEqual")
less, less_equal = _comparison(np.less, "Less"), _comparison(np.less_equal, "LessEqual")
greater = _comparison(np.greater, "Greater")
greater_equal = _comparison(np.greater_equal, "GreaterEqual")

bitwise_and = _op(np.bitwise_and, "BitwiseAnd", "LogicalAnd")
bitwise_or = _op(np.bitwise_or, "BitwiseOr", "LogicalOr")
bitwise_xor = _op(np.bitwise_xor, "BitwiseXor", "NotEqual")
bitwise_invert = _op(np.invert, "Invert", "LogicalNot")
logical_and = _logical(np.logical_and, "LogicalAnd")
logical_or = _logical(np.logical_or, "LogicalOr")
logical_xor = _logical(np.logical_xor, "NotEqual")
logical_not = _logical(np.logical_not, "LogicalNot")


def where(condition: ArrayLike, x1: ArrayLike = None, x2: ArrayLike = None, /) -> Any:
    """`x1` where `condition` holds, and `x2` elsewhere. Without those, `nonzero(condition)`."""
    if x1 is None and x2 is None:
        return tracefuse.numpy.nonzero(condition)
    x1, x2 = operand(x1), operand(x2)
    result = op("SelectV2", cast(condition, bool), *promote(x1, x2))
    return result._with_weak(all(isinstance(kind_of(x), type) for x in (x1, x2)))


def real(x: ArrayLike, /) -> Array:
    """The real part."""
    x = to_array(x)
    return op("Real", x, Tout=np.finfo(x.dtype).dtype) if x.dtype.kind == "c" else owned(x)


def imag(x: ArrayLike, /) -> Array:
    """The imaginary part."""
    x = to_array(x)
    if x.dtype.kind != "c":
        return op("ZerosLike", x)
    return op("Imag", x, Tout=np.finfo(x.dtype).dtype)


def angle(x: ArrayLike, /) -> Array:
    """The argument of a complex number."""
    return atan2(imag(x), real(x))


@_like(np.conjugate)
def conj(x: Array) -> Array:
    return op("Conj", x) if x.dtype.kind == "c" else x


@_like(np.absolute)
def abs(x: Array) -> Array:
    if x.dtype.kind == "c":
        return op("ComplexAbs", x, Tout=np.finfo(x.dtype).dtype)
    return x if x.dtype.kind in "bu" else op("Abs", x)


def _with_gradient_of(source: Array, value: Array) -> Array:
    """`value`, less a +0 made from the finite `source`. That keeps even the sign of a zero."""
    return value - (op("StopGradient", source) - source)


@_like(np.sign)
def sign(x: Array) -> Array:
    result = op("Sign", x)
    if x.dtype.kind != "c":
        return where(result == 0, 0, result) if is_float(x.dtype) else result  # Never -0.
    # TensorFlow's op has no gradient, but a direction in the plane does.
    finite = where(isfinite(x), x, 0)
    return _with_gradient_of(op("DivNoNan", finite, cast(abs(finite), x.dtype)), result)


def _classify(name: str, x: Array) -> Array:
    if x.dtype.kind != "c":
        return op(name, inexact(x))
    return (logical_and if name == "IsFinite" else logical_or)(op(name, x.real), op(name, x.imag))


isfinite = _like(np.isfinite)(functools.partial(_classify, "IsFinite"))
isinf = _like(np.isinf)(functools.partial(_classify, "IsInf"))
isnan = _like(np.isnan)(functools.partial(_classify, "IsNan"))


def _bits(x: Array) -> Array:
    return op("Bitcast", x, type=np.dtype(f"i{x.dtype.itemsize}"))


@_like(np.signbit)
def signbit(x: Array) -> Array:
    return _bits(x) < 0


@_like(np.copysign)
def copysign(x1: Array, x2: Array) -> Array:
    return where(signbit(x1) == signbit(x2), x1, -x1)


@_like(np.nextafter)
def nextafter(x1: Array, x2: Array) -> Array:
    # Floats of one sign are in the order of their bits. Comparing floats would miss denormals.
    def position(x: Array) -> Array:
        return where(signbit(x), -_bits(abs(x)), _bits(x))

    start, goal = position(x1), position(x2)
    step = where(start < goal, start + 1, start - 1)
    magnitude = op("Bitcast", abs(step), type=x1.dtype)
    moved = where((step < 0) | ((step == 0) & (start < 0)), -magnitude, magnitude)
    moved = where(start == goal, op("StopGradient", x2), moved)
    # Arithmetic would flush the denormals that lie next to the smallest numbers.
    is_ordinary = isfinite(x1) & (abs(x1) > np.finfo(np.promote_types(x1.dtype, "f4")).tiny.item())
    moved = where(is_ordinary, _with_gradient_of(x1, moved), moved)
    return where(isnan(x1) | isnan(x2), math.nan, moved)


@_like(np.trunc)
def trunc(x: Array) -> Array:
    return where(x < 0, ceil(x), floor(x))


def round(x: ArrayLike, /, decimals: int = 0) -> Array:
    """Rounds to `decimals` places, with ties to even."""
    x = to_array(x)
    if x.dtype.kind == "c":
        return op("Complex", round(x.real, decimals), round(x.imag, decimals), Tout=x.dtype)
    if decimals < 0:
        return cast(rint(x / 10.0**-decimals) * 10.0**-decimals, x.dtype)
    if not is_float(x.dtype):
        return owned(x)
    return rint(x * 10.0**decimals) / 10.0**decimals if decimals else rint(x)


def _signed_zero(is_negative: Array, dtype: np.dtype) -> Array:
    return where(is_negative, cast(-0.0, dtype), cast(0.0, dtype))


@_like(np.remainder)
def remainder(x1: Array, x2: Array) -> Array:
    rest = op("FloorMod", x1, x2)
    if not is_float(x1.dtype):
        return rest
    # A zero has the divisor's sign too.
    return where(rest == 0, _with_gradient_of(rest, _signed_zero(x2 < 0, x1.dtype)), rest)


@_like(np.floor_divide)
def floor_divide(x1: Array, x2: Array) -> Array:
    if not is_float(x1.dtype):
        return op("FloorDiv", x1, x2)
    # The rounded quotient may be whole where the true one is just below, as in 1 // 0.1.
    rest = fmod(x1, x2)
    whole = rint((x1 - rest) / x2) - ((rest != 0) & ((rest < 0) != (x2 < 0)))
    whole = where(whole == 0, _signed_zero(signbit(x1) != signbit(x2), x1.dtype), whole)
    return where(x2 == 0, op("FloorDiv", x1, x2), whole)


def _shifts_all_out(count: Array) -> Array:
    return (count < 0) | (count >= 8 * count.dtype.itemsize)


@_like(np.left_shift)
def left_shift(x1: Array, x2: Array) -> Array:
    return where(_shifts_all_out(x2), 0, op("LeftShift", x1, x2))


@_like(np.right_shift)
def right_shift(x1: Array, x2: Array) -> Array:
    return where(_shifts_all_out(x2), -cast(x1 < 0, x1.dtype), op("RightShift", x1, x2))


@_like(np.log2)
def log2(x: Array) -> Array:
    return _logarithm(x, 2)


@_like(np.log10)
def log10(x: Array) -> Array:
    return _logarithm(x, 10)


def _logarithm(x: Array, base: int) -> Array:
    """Exact at the powers of the base, so that its floor counts digits."""
    if x.dtype.kind == "c":  # By parts, as a complex quotient would spread an infinity as NaN.
        z = log(x)
        return op("Complex", z.real / math.log(base), z.imag / math.log(base), Tout=z.dtype)
    y = log(x) / math.log(base)
    whole = rint(y)
    correction = where(isfinite(y) & (base**whole == x), whole - y, 0)
    return y + op("StopGradient", correction)


@_like(np.exp2)
def exp2(x: Array) -> Array:
    return 2**x


@_like(np.hypot)
def hypot(x1: Array, x2: Array) -> Array:
    wide = np.float64 if x1.dtype == np.float64 else np.float32
    z = op("Complex", cast(x1, wide), cast(x2, wide), Tout=np.result_type(wide, 1j))
    return cast(abs(z), x1.dtype)


@_like(np.logaddexp)
def logaddexp(x1: Array, x2: Array) -> Array:
    shift = op("StopGradient", maximum(x1, x2))
    near = shift + log1p(expm1(maximum(x1, x2) - shift) + exp(where(x1 >= x2, x2, x1) - shift))
    return where(isinf(shift), shift, near)


def _loosest(bound: ArrayLike, x: Array, upper: bool) -> ArrayLike:
    """A Python int that excludes no value of the dtype of `x` becomes that dtype's own limit."""
    bound = operand(bound)
    if x.dtype.kind not in "iu" or kind_of(bound) is not int:
        return bound
    limits = np.iinfo(x.dtype)
    if is_number(bound):
        return min(bound, limits.max) if upper else max(bound, limits.min)
    return minimum(bound, min(limits.max, 2**63 - 1)) if upper else maximum(bound, limits.min)


def clip(x: ArrayLike, /, min: ArrayLike = None, max: ArrayLike = None) -> Array:
    """`x`, kept within the bounds that are given."""
    x = to_array(x)
    x = x if min is None else maximum(x, _loosest(min, x, upper=False))
    return owned(x) if max is None else minimum(x, _loosest(max, x, upper=True))


def isclose(
    x1: ArrayLike, x2: ArrayLike, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `x1` is within `atol + rtol * abs(x2)` of `x2`."""
    x1, x2 = map(inexact, promote(x1, x2))
    close = (x1 == x2) | (isfinite(x2) & (abs(x1 - x2) <= atol + rtol * abs(x2)))
    return close | (isnan(x1) & isnan(x2)) if equal_nan else close


def nan_to_num(
    x: ArrayLike, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Array:
    """Real `x`, with numbers in place of NaN and the infinities."""
    x = to_array(x)
    if x.dtype.kind in "biu":
        return owned(x)
    largest = float(np.finfo(x.dtype).max)
    above, below = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return where(isnan(x), nan, where(isinf(x), where(x > 0, above, below), x))
