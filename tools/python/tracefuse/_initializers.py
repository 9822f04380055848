"""First weights for layers. Each function gives an `init(key, shape, dtype)`, as in JAX."""

import functools
import math
from collections.abc import Callable

import numpy as np

from tracefuse import _random
from tracefuse import numpy as tnp
from tracefuse._arguments import ArrayLike, DTypeLike, ShapeLike, shape_of
from tracefuse._array import Array

__all__ = [
    "constant",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "ones",
    "orthogonal",
    "uniform",
    "variance_scaling",
    "zeros",
]

Initializer = Callable[..., Array]
_TRUNCATED_DEVIATION = 0.87962566103423978  # Of a standard normal within two deviations.


def constant(value: ArrayLike) -> Initializer:
    """Every weight is `value`."""
    return lambda key, shape, dtype=np.float32: tnp.full(shape, value, dtype)


zeros, ones = constant(0), constant(1)


def uniform(scale: float = 0.01) -> Initializer:
    """Between 0 and `scale`."""
    return lambda key, shape, dtype=None: _random.uniform(key, shape, dtype) * scale


def normal(stddev: float = 0.01) -> Initializer:
    """Normal, with this deviation."""
    return lambda key, shape, dtype=None: _random.normal(key, shape, dtype) * stddev


def variance_scaling(
    scale: float, mode: str, distribution: str, in_axis: int = -2, out_axis: int = -1
) -> Initializer:
    """With the variance `scale` over the "fan_in", the "fan_out" or their mean, "fan_avg".

    The distribution is "truncated_normal", "normal" or "uniform".
    """
    if mode not in ("fan_in", "fan_out", "fan_avg"):
        raise ValueError(f"there is no mode {mode!r}")
    if distribution not in ("truncated_normal", "normal", "uniform"):
        raise ValueError(f"there is no distribution {distribution!r}")

    def init(key: ArrayLike, shape: ShapeLike, dtype: DTypeLike = None) -> Array:
        sizes = shape_of(shape)
        if len(sizes) < 2:
            raise ValueError(f"weights of the shape {sizes} have no inputs and outputs")
        fan_in, fan_out = (math.prod(sizes) / sizes[other] for other in (out_axis, in_axis))
        fan = {"fan_in": fan_in, "fan_out": fan_out}.get(mode, (fan_in + fan_out) / 2)
        deviation = math.sqrt(scale / fan)
        if distribution == "normal":
            return _random.normal(key, sizes, dtype) * deviation
        if distribution == "uniform":
            return _random.uniform(key, sizes, dtype, -1, 1) * (math.sqrt(3) * deviation)
        return _random.truncated_normal(key, -2, 2, sizes, dtype) * (
            deviation / _TRUNCATED_DEVIATION
        )

    return init


glorot_normal = functools.partial(variance_scaling, 1, "fan_avg", "truncated_normal")
glorot_uniform = functools.partial(variance_scaling, 1, "fan_avg", "uniform")
he_normal = functools.partial(variance_scaling, 2, "fan_in", "truncated_normal")
he_uniform = functools.partial(variance_scaling, 2, "fan_in", "uniform")
lecun_normal = functools.partial(variance_scaling, 1, "fan_in", "truncated_normal")
lecun_uniform = functools.partial(variance_scaling, 1, "fan_in", "uniform")


def orthogonal(scale: float = 1.0) -> Initializer:
    """A matrix from all other axes to the last, with orthonormal rows or columns, times `scale`."""

    def init(key: ArrayLike, shape: ShapeLike, dtype: DTypeLike = None) -> Array:
        sizes = shape_of(shape)
        rows, columns = math.prod(sizes[:-1]), sizes[-1]
        q, r = tnp.linalg.qr(_random.normal(key, (max(rows, columns), min(rows, columns)), dtype))
        q = q * tnp.sign(tnp.diagonal(r))
        return scale * (q.T if rows < columns else q).reshape(sizes)

    return init
