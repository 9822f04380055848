"""Random numbers as functions of a key, so that they repeat, map and compile.

A key is two uint32s, and the generator is Threefry. The numbers are JAX's for the same key, except
for those that are drawn by rejection: `gamma`, `poisson` and what builds on them.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracefuse import _nn
from tracefuse import numpy as tnp
from tracefuse._arguments import ArrayLike, DTypeLike, ShapeLike, numpy_dtype, shape_of
from tracefuse._array import Array
from tracefuse._control_flow import while_loop
from tracefuse._core import to_array
from tracefuse._ops import axis_of, cast, ints, is_float, op
from tracefuse._slicing import top_k

__all__ = [
    "PRNGKey",
    "bernoulli",
    "beta",
    "bits",
    "categorical",
    "cauchy",
    "chisquare",
    "choice",
    "dirichlet",
    "exponential",
    "fold_in",
    "gamma",
    "geometric",
    "gumbel",
    "key",
    "key_data",
    "laplace",
    "logistic",
    "lognormal",
    "multivariate_normal",
    "normal",
    "orthogonal",
    "pareto",
    "permutation",
    "poisson",
    "rademacher",
    "randint",
    "rayleigh",
    "split",
    "t",
    "truncated_normal",
    "uniform",
    "wrap_key_data",
]

Shape = ShapeLike | None
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def _threefry(key: ArrayLike, low: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds, on counters whose high word is zero."""
    key = to_array(key)
    if (key.dtype, key.shape) != (np.uint32, (2,)):
        advice = "map over several with vmap" if key.shape[-1:] == (2,) else "make one with `key`"
        raise TypeError(f"a key is uint32[2], not {key._type}: {advice}")
    k0, k1 = tnp.unstack(key)
    words = [k0, k1, k0 ^ k1 ^ _KEY_PARITY]
    a, b = k0, low + k1
    for group in range(1, 6):
        for count in _ROTATIONS[(group - 1) % 2]:
            a = op("AddV2", a, b)
            left = op("LeftShift", b, np.uint32(count))
            b = op(
                "BitwiseXor", a, op("BitwiseOr", left, op("RightShift", b, np.uint32(32 - count)))
            )
        a, b = a + words[group % 3], b + (words[(group + 1) % 3] + group)
    return a, b


def _stream(key: ArrayLike, shape: tuple[int, ...]) -> tuple[Array, Array]:
    if (count := math.prod(shape)) >= 2**31:
        raise ValueError(f"one key gives fewer than 2**31 numbers, not {count}")
    counters = op("Range", np.int32(0), np.int32(count), np.int32(1))
    return _threefry(key, cast(counters, np.uint32).reshape(shape))


def _integer(x: ArrayLike, what: str) -> Array:
    array = to_array(x)._with_weak(False)
    if array.ndim != 0 or array.dtype.kind not in "iu":
        raise TypeError(f"{what} must be one integer, not {array._type}")
    return array


def key(seed: ArrayLike) -> Array:
    """The key for an integer, which may be traced."""
    seed = _integer(seed, "a seed")
    high = op("RightShift", cast(seed, np.int64), np.int64(32))
    # A small negative seed is the same in 32 bits as in 64.
    return tnp.stack(
        [cast(op("SelectV2", high == -1, np.int64(0), high), np.uint32), cast(seed, np.uint32)]
    )


PRNGKey = key
key_data = wrap_key_data = tnp.asarray  # A key is its own data.


def split(key: ArrayLike, num: ShapeLike = 2) -> Array:
    """New keys, as an array of this many rows."""
    return tnp.stack(_stream(key, shape_of(num)), -1)


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key for each integer, such as a step's number."""
    return tnp.stack(_threefry(key, cast(_integer(data, "the data"), np.uint32)))


def bits(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = np.uint32) -> Array:
    """Unsigned integers, each of whose bits is random."""
    dtype = np.dtype(dtype)
    if dtype.kind != "u":
        raise TypeError(f"bits are unsigned integers, not {dtype}")
    a, b = _stream(key, shape_of(shape))
    if dtype.itemsize < 8:
        return cast(a ^ b, dtype)
    return op("BitwiseOr", op("LeftShift", cast(a, dtype), np.uint64(32)), cast(b, dtype))


def _float(dtype: DTypeLike) -> np.dtype:
    """Python's `float` stands for the default."""
    dtype = numpy_dtype(
        np.float32 if dtype in (None, float) and not isinstance(dtype, np.dtype) else dtype
    )
    if not is_float(dtype):
        raise TypeError(f"this distribution gives floats, not {dtype}")
    return dtype


def _digits(dtype: np.dtype) -> int:
    return 7 if dtype.name == "bfloat16" else np.finfo(dtype).nmant


def _shape(shape: Shape, *parameters: ArrayLike) -> tuple[int, ...]:
    common = np.broadcast_shapes(*(shape_of(to_array(x).shape) for x in parameters))
    if shape is not None and np.broadcast_shapes(common, shape_of(shape)) != shape_of(shape):
        raise ValueError(f"parameters of shape {common} do not broadcast to {shape}")
    return common if shape is None else shape_of(shape)


def uniform(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
) -> Array:
    """Floats from `minval` up to `maxval`, by default float32."""
    dtype = _float(dtype)
    word = np.dtype(f"u{dtype.itemsize}")
    source = np.dtype(np.uint8) if _digits(dtype) < 8 else word
    drawn = cast(bits(key, _shape(shape, minval, maxval), source), word)
    # They fill the fraction of a number between 1 and 2.
    fraction = op("RightShift", drawn, word.type(8 * source.itemsize - _digits(dtype)))
    unit = op("Bitcast", op("BitwiseOr", fraction, np.ones((), dtype).view(word)), type=dtype) - 1
    low, high = cast(minval, dtype), cast(maxval, dtype)
    scaled = unit * (high - low) + low
    return tnp.where(scaled < low, low, scaled)


def _open(key: ArrayLike, shape: ShapeLike, dtype: DTypeLike) -> Array:
    """Uniform between -1 and 1, and never either."""
    return uniform(key, shape, dtype, -1 + 2.0 ** -(_digits(_float(dtype)) + 1), 1.0)


def _positive(key: ArrayLike, shape: ShapeLike, dtype: DTypeLike) -> Array:
    dtype = _float(dtype)
    return uniform(
        key, shape, dtype, float(np.finfo("f4" if dtype.name == "bfloat16" else dtype).tiny)
    )


def normal(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = None) -> Array:
    """Mean 0 and variance 1."""
    return math.sqrt(2) * op("Erfinv", _open(key, shape, dtype))


def truncated_normal(
    key: ArrayLike, lower: ArrayLike, upper: ArrayLike, shape: Shape = None, dtype: DTypeLike = None
) -> Array:
    """Normal numbers between two bounds."""
    lower, upper = cast(lower, _float(dtype)), cast(upper, _float(dtype))
    ends = [_nn.erf(x / math.sqrt(2)) for x in (lower, upper)]
    drawn = math.sqrt(2) * op("Erfinv", uniform(key, _shape(shape, lower, upper), dtype, *ends))
    lower, upper = op("StopGradient", lower), op("StopGradient", upper)
    return tnp.clip(drawn, tnp.nextafter(lower, upper), tnp.nextafter(upper, lower))


def lognormal(
    key: ArrayLike, sigma: ArrayLike = 1.0, shape: Shape = None, dtype: DTypeLike = None
) -> Array:
    """The exponential of normal numbers with this deviation."""
    return tnp.exp(normal(key, _shape(shape, sigma), dtype) * cast(sigma, _float(dtype)))


def multivariate_normal(
    key: ArrayLike, mean: ArrayLike, cov: ArrayLike, shape: Shape = None, dtype: DTypeLike = None
) -> Array:
    """Vectors with this mean and this positive definite covariance."""
    mean, cov = cast(mean, _float(dtype)), cast(cov, _float(dtype))
    drawn = normal(key, (*_shape(shape, mean[..., 0], cov[..., 0, 0]), mean.shape[-1]), dtype)
    return mean + (tnp.linalg.cholesky(cov) @ drawn[..., None])[..., 0]


def exponential(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = None) -> Array:
    """Rate 1."""
    return -tnp.log1p(-uniform(key, shape, dtype))


def laplace(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = None) -> Array:
    """The density `exp(-abs(x)) / 2`."""
    u = _open(key, shape, dtype)
    return tnp.sign(u) * tnp.log1p(-abs(u))


def logistic(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = None) -> Array:
    """The distribution function is the sigmoid."""
    u = _positive(key, shape, dtype)
    return tnp.log(u) - tnp.log1p(-u)


def cauchy(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = None) -> Array:
    """The density `1 / (pi * (1 + x**2))`."""
    return tnp.tan(math.pi * (uniform(key, shape, dtype, 2.0 ** -_digits(_float(dtype))) - 0.5))


def gumbel(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = None) -> Array:
    """The distribution function `exp(-exp(-x))`."""
    return -tnp.log(-tnp.log(_positive(key, shape, dtype)))


def rayleigh(
    key: ArrayLike, scale: ArrayLike, shape: Shape = None, dtype: DTypeLike = None
) -> Array:
    """The length of a pair of normal numbers with this deviation."""
    u = _positive(key, _shape(shape, scale), dtype)
    return cast(scale, u.dtype) * tnp.sqrt(-2 * tnp.log(u))


def pareto(key: ArrayLike, b: ArrayLike, shape: Shape = None, dtype: DTypeLike = None) -> Array:
    """The density `b / x**(b + 1)`, from 1 on."""
    return tnp.exp(exponential(key, _shape(shape, b), dtype) / cast(b, _float(dtype)))


def orthogonal(key: ArrayLike, n: int, shape: ShapeLike = (), dtype: DTypeLike = None) -> Array:
    """Orthogonal matrices, all equally likely."""
    q, r = tnp.linalg.qr(normal(key, (*shape_of(shape), n, n), dtype))
    return q * tnp.sign(tnp.linalg.diagonal(r))[..., None, :]


def _own_float(x: ArrayLike) -> Array:
    array = to_array(x)
    return array if is_float(array.dtype) and not array._weak else cast(array, np.float32)


def bernoulli(key: ArrayLike, p: ArrayLike = 0.5, shape: Shape = None) -> Array:
    """True with the probability `p`."""
    p = _own_float(p)
    return uniform(key, _shape(shape, p), p.dtype) < p


def geometric(
    key: ArrayLike, p: ArrayLike, shape: Shape = None, dtype: DTypeLike = np.int32
) -> Array:
    """The number of trials up to the first success, if each has the probability `p`."""
    p = _own_float(p)
    return cast(tnp.log(_positive(key, _shape(shape, p), p.dtype)) / tnp.log1p(-p), dtype) + 1


def rademacher(key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = np.int32) -> Array:
    """-1 or 1."""
    return cast(tnp.where(bernoulli(key, shape=shape), 1, -1), dtype)


def categorical(key: ArrayLike, logits: ArrayLike, axis: int = -1, shape: Shape = None) -> Array:
    """Positions along an axis, with the probabilities `softmax(logits)`, as int32."""
    logits = _own_float(logits)
    axis = axis_of(axis, logits.ndim) - logits.ndim
    sizes = list(_shape(shape, logits.sum(axis)))
    sizes.insert(len(sizes) + 1 + axis, logits.shape[axis])
    return op("ArgMax", gumbel(key, sizes, logits.dtype) + logits, ints(axis), output_type=np.int32)


def randint(
    key: ArrayLike,
    shape: ShapeLike,
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike = np.int32,
) -> Array:
    """Integers from `minval` up to `maxval`. If there are none, `minval`."""
    dtype = np.dtype(np.int32 if dtype is int else dtype)
    if dtype.kind not in "iu":
        raise TypeError(f"randint gives integers, not {dtype}")
    word = np.dtype(np.uint64 if dtype.itemsize == 8 else np.uint32)
    shape = _shape(shape, minval, maxval)
    limits = np.iinfo(dtype)
    low, high = (
        op(
            "ClipByValue",
            cast(x, np.int64),
            np.int64(limits.min),
            np.int64(min(limits.max + end, 2**63 - 1)),
        )
        for x, end in ((minval, 0), (maxval, 1))
    )
    span = cast(op("SelectV2", op("Greater", high, low), op("Sub", high, low), np.int64(1)), word)
    is_whole = op("Equal", span, word.type(0))  # It has wrapped round.

    def reduced(x: ArrayLike) -> Array:
        return op("SelectV2", is_whole, x, op("TruncateMod", x, op("Maximum", span, word.type(1))))

    # Two words are one number of twice the bits, so that the remainder has next to no bias.
    upper, lower = (reduced(bits(part, shape, word)) for part in split(key))
    weight = reduced(op("Square", reduced(word.type(2 ** (4 * word.itemsize)))))
    offset = reduced(op("AddV2", op("Mul", upper, weight), lower))
    return cast(op("AddV2", cast(low, word), offset), dtype)


def _population(x: ArrayLike) -> Array:
    is_count = to_array(x).ndim == 0
    return tnp.arange(operator.index(x), dtype=np.int32) if is_count else to_array(x)


def permutation(key: ArrayLike, x: ArrayLike, axis: int = 0, independent: bool = False) -> Array:
    """`x` shuffled along an axis, or `arange(x)` for a number.

    With `independent`, each line along that axis has an order of its own.
    """
    x = _population(x)
    if x.ndim > 1 and not independent:
        return tnp.take(x, permutation(key, x.shape[axis]), axis)
    # It sorts by random words, as often as it takes to make ties in all of them unlikely.
    for _ in range(math.ceil(3 * math.log(max(x.size, 1)) / math.log(2**32 - 1))):
        key, own = split(key)
        x = tnp.take_along_axis(x, tnp.argsort(bits(own, x.shape), axis), axis)
    return x


def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: ShapeLike = (),
    replace: bool = True,
    p: ArrayLike = None,
    axis: int = 0,
) -> Array:
    """Slices of `a` along an axis, or numbers below it, equally likely or as `p` says."""
    a, shape = _population(a), shape_of(shape)
    size, count = a.shape[axis], math.prod(shape)
    if count > size and (not replace or size == 0):
        raise ValueError(
            f"cannot draw {count} of {size}{'' if replace else ' without replacement'}"
        )
    if p is not None and (p := _own_float(p)).shape != (size,):
        raise ValueError(f"p must have the shape {(size,)}, not {p.shape}")
    if p is None:
        places = randint(key, shape, 0, size) if replace else permutation(key, size)[:count]
    elif replace:
        totals = tnp.cumsum(p)
        places = tnp.searchsorted(totals, totals[-1] * (1 - uniform(key, shape, p.dtype)))
    else:
        places = top_k(gumbel(key, size, p.dtype) + tnp.log(p), count)[1]
    return tnp.take(a, places.reshape(shape), axis)


def _by_rejection(
    key: ArrayLike, like: Array, propose: Callable[[Array], tuple[Array, Array]]
) -> Array:
    """For each element, the first of its candidates that `propose` does not reject."""

    def attempt(state: Any) -> Any:
        trip, kept, is_open = state
        candidates, is_rejected = propose(fold_in(key, trip))
        return trip + 1, tnp.where(is_open, candidates, kept), is_open & is_rejected

    start = np.int32(0), tnp.zeros_like(like), tnp.ones_like(like, bool)
    return while_loop(lambda state: state[2].any(), attempt, start)[1]


def _log_gamma(key: ArrayLike, a: ArrayLike, shape: Shape, dtype: DTypeLike) -> Array:
    """By Marsaglia and Tsang's method. The logarithm stays finite where small `a` would give 0."""
    dtype, shape = np.promote_types(_float(dtype), np.float32), _shape(shape, a)
    given = tnp.broadcast_to(cast(a, dtype), shape)
    a = op("StopGradient", given)
    d = tnp.where(a < 1, a + 1, a) - 1 / 3

    def propose(key: Array) -> tuple[Array, Array]:
        first, second = split(key)
        x = normal(first, shape, dtype)
        root = 1 + x / tnp.sqrt(9 * d)
        log_cube = 3 * tnp.log(root)
        bound = x * x / 2 + d * (log_cube - tnp.expm1(log_cube))
        return log_cube, (root <= 0) | (tnp.log(_positive(second, shape, dtype)) >= bound)

    own, other = split(key)
    logs = tnp.log(d) + _by_rejection(own, d, propose)
    logs = logs - tnp.where(a < 1, exponential(other, shape, dtype) / a, 0)
    # Rejection has no gradient, and a silent zero would be wrong.
    refusal = op("PreventGradient", given, message="gamma samples have no gradient in `a`")
    return tnp.where(a >= 0, logs, refusal * math.nan)


def gamma(key: ArrayLike, a: ArrayLike, shape: Shape = None, dtype: DTypeLike = None) -> Array:
    """Shape `a` and rate 1. It has no gradient with respect to `a`."""
    return cast(tnp.exp(_log_gamma(key, a, shape, dtype)), _float(dtype))


def beta(
    key: ArrayLike, a: ArrayLike, b: ArrayLike, shape: Shape = None, dtype: DTypeLike = None
) -> Array:
    """The density is proportional to `x**(a - 1) * (1 - x)**(b - 1)`."""
    x, y = (
        _log_gamma(own, each, _shape(shape, a, b), dtype) for own, each in zip(split(key), (a, b))
    )
    return cast(_nn.sigmoid(x - y), _float(dtype))


def dirichlet(
    key: ArrayLike, alpha: ArrayLike, shape: Shape = None, dtype: DTypeLike = None
) -> Array:
    """Vectors that sum to 1, with the concentrations along the last axis of `alpha`."""
    alpha = to_array(alpha)
    sizes = (*_shape(shape, alpha[..., 0]), alpha.shape[-1])
    return cast(_nn.softmax(_log_gamma(key, alpha, sizes, dtype)), _float(dtype))


def chisquare(key: ArrayLike, df: ArrayLike, shape: Shape = None, dtype: DTypeLike = None) -> Array:
    """The sum of `df` squares of normal numbers."""
    return 2 * gamma(key, cast(df, _float(dtype)) / 2, shape, dtype)


def t(key: ArrayLike, df: ArrayLike, shape: Shape = None, dtype: DTypeLike = None) -> Array:
    """Student's distribution with `df` degrees of freedom."""
    first, second = split(key)
    spread = chisquare(second, df, shape, dtype) / cast(df, _float(dtype))
    return normal(first, spread.shape, dtype) / tnp.sqrt(spread)


def poisson(
    key: ArrayLike, lam: ArrayLike, shape: Shape = None, dtype: DTypeLike = np.int32
) -> Array:
    """Counts with the mean `lam`."""
    small, most = 10, 48  # With a mean below the first, one count in 1e17 exceeds the second.
    shape = _shape(shape, lam)
    lam = op("StopGradient", tnp.broadcast_to(_own_float(lam), shape))
    own, other = split(key)
    arrivals = (tnp.cumsum(exponential(other, (*shape, most)), -1) < lam[..., None]).sum(-1)

    # Hörmann's transformed rejection, for the larger means.
    mean = tnp.maximum(lam, small)
    b = 0.931 + 2.53 * tnp.sqrt(mean)
    a = -0.059 + 0.02483 * b

    def propose(key: Array) -> tuple[Array, Array]:
        u, v = (_positive(part, shape, mean.dtype) for part in split(key))
        edge = 0.5 - abs(u - 0.5)
        k = tnp.floor((2 * a / edge + b) * (u - 0.5) + mean + 0.43)
        envelope = tnp.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b))
        # The terms are far larger than their sum, which float32 would lose.
        n, wide = cast(k, np.float64), cast(mean, np.float64)
        rise = op("Sub", op("Mul", n, op("Log", wide)), wide)
        density = op("Sub", rise, op("Lgamma", op("AddV2", n, np.float64(1))))
        return k, (k < 0) | ((edge < 0.013) & (v > edge)) | (envelope > density)

    return tnp.where(
        lam < small, cast(arrivals, dtype), cast(_by_rejection(own, mean, propose), dtype)
    )
