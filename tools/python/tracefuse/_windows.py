"""Convolutions and pools with the arguments of `jax.lax`, on those of `tracefuse.nn`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracefuse import _nn
from tracefuse import numpy as tnp
from tracefuse._arguments import ArrayLike
from tracefuse._array import Array
from tracefuse._ops import cast, promote

Padding = str | Sequence[tuple[int, int]]


def _margins(
    padding: Padding, sizes: Sequence[int], reaches: Sequence[int], strides: Sequence[int]
) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return [(low, high) for low, high in padding]
    if padding.upper() not in ("SAME", "VALID"):
        raise ValueError(
            f"padding must be 'SAME', 'VALID' or a pair for each axis, not {padding!r}"
        )
    totals = [
        max((-(-size // stride) - 1) * stride + reach - size, 0) * (padding.upper() == "SAME")
        for size, reach, stride in zip(sizes, reaches, strides, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _padded(x: Array, margins: Sequence[tuple[int, int]], fill: ArrayLike = 0) -> Array:
    """A negative margin crops."""
    x = tnp.pad(x, np.maximum(margins, 0), constant_values=fill)
    return x[tuple(slice(max(-low, 0), min(high, 0) or None) for low, high in margins)]


def _spread(x: Array, axis: int, step: int) -> Array:
    """With `step - 1` zeros between neighbours."""
    rows = tnp.moveaxis(x, axis, 0)
    gaps = tnp.pad(rows[:, None], [(0, 0), (0, step - 1), *[(0, 0)] * (x.ndim - 1)])
    return tnp.moveaxis(gaps.reshape(len(rows) * step, *rows.shape[1:])[: 1 - step], 0, axis)


def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: tuple[str, str, str] | None = None,
    feature_group_count: int = 1,
) -> Array:
    """A correlation over one to three axes.

    `dimension_numbers` spells the layouts of `lhs`, `rhs` and the result, by default as
    `("NCHW", "OIHW", "NCHW")`.
    """
    x, kernel = promote(lhs, rhs)
    letters = "DHW"[-(x.ndim - 2) :]
    given, weights, wanted = dimension_numbers or ("NC" + letters, "OI" + letters, "NC" + letters)
    spatial = "".join(letter for letter in weights if letter not in "IO")
    layout = f"N{spatial}C"
    x = tnp.transpose(x, [given.index(letter) for letter in layout])
    kernel = tnp.transpose(kernel, [weights.index(letter) for letter in spatial + "IO"])
    for axis, step in enumerate(lhs_dilation or (), 1):
        if step > 1 and isinstance(padding, str):
            raise ValueError("with lhs_dilation, the padding must be a pair for each axis")
        x = _spread(x, axis, step) if step > 1 else x
    dilations = rhs_dilation or [1] * len(spatial)
    reaches = [
        (taps - 1) * step + 1 for taps, step in zip(kernel.shape[:-2], dilations, strict=True)
    ]
    x = _padded(x, [(0, 0), *_margins(padding, x.shape[1:-1], reaches, window_strides), (0, 0)])
    y = _nn.conv(
        x,
        kernel,
        stride=window_strides,
        padding="VALID",
        dilation=dilations,
        groups=feature_group_count,
    )
    return tnp.transpose(y, [layout.index(letter) for letter in wanted])


def reduce_window(
    operand: ArrayLike,
    init_value: ArrayLike,
    computation: Any,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding = "VALID",
) -> Array:
    """`lax.add`, `lax.max` or `lax.min` over each window.

    The window moves along at most three axes. `init_value` should be the function's identity.
    """
    x = tnp.asarray(operand)
    if computation not in (tnp.add, tnp.maximum, tnp.minimum):
        raise TypeError("the computation must be lax.add, lax.max or lax.min")
    strides = window_strides or [1] * x.ndim
    start = cast(init_value, x.dtype)
    x = _padded(x, _margins(padding, x.shape, window_dimensions, strides), start)
    axes = [i for i in range(x.ndim) if (window_dimensions[i], strides[i]) != (1, 1)]
    if not axes:
        return computation(x, start)
    # The other axes are the batch, but for the last, which serves as the channels.
    has_channels = axes[-1] < x.ndim - 1
    x = x if has_channels else x[..., None]
    places = range(-len(axes) - 1, -1)
    x = tnp.moveaxis(x, axes, places)
    batch = x.shape[: -len(axes) - 1]
    images = x.reshape(math.prod(batch), *x.shape[len(batch) :])
    window, steps = [window_dimensions[i] for i in axes], [strides[i] for i in axes]
    if computation is tnp.add:
        y = _nn.avg_pool(images, window, stride=steps) * math.prod(window)
        y = cast(y if x.dtype.kind not in "iu" else tnp.rint(y), x.dtype)
    elif computation is tnp.maximum:
        y = _nn.max_pool(images, window, stride=steps)
    else:
        turn = tnp.bitwise_invert if x.dtype.kind in "iu" else tnp.negative
        y = turn(_nn.max_pool(turn(images), window, stride=steps))
    y = tnp.moveaxis(y.reshape(*batch, *y.shape[1:]), places, axes)
    return computation(y if has_channels else y[..., 0], start)
