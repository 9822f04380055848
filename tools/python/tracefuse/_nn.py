"""Activations, normalisation, windows, attention and losses: `tracefuse.nn`."""

import math
from collections.abc import Sequence

import numpy as np

import tracefuse.numpy as tnp
from tracefuse._arguments import ArrayLike, Axes, DTypeLike
from tracefuse._array import Array
from tracefuse._core import to_array
from tracefuse._ops import cast, inexact, ints, op, promote

__all__ = [
    "attention",
    "avg_pool",
    "batch_norm",
    "celu",
    "conv",
    "conv_transpose",
    "dot_product_attention",
    "elu",
    "erf",
    "gelu",
    "glu",
    "group_norm",
    "hard_sigmoid",
    "hard_silu",
    "hard_tanh",
    "huber_loss",
    "layer_norm",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "max_pool",
    "mish",
    "one_hot",
    "relu",
    "relu6",
    "rms_norm",
    "selu",
    "sigmoid",
    "sigmoid_cross_entropy",
    "silu",
    "soft_sign",
    "softmax",
    "softmax_cross_entropy",
    "softplus",
    "squared_error",
    "standardize",
]

# One number for every spatial axis, or one for each.
Sizes = int | Sequence[int]
# "SAME", "VALID", or the zeros on both sides: one number, or a number or a pair for each axis.
Padding = str | int | Sequence[int | tuple[int, int]]


def relu(x: ArrayLike) -> Array:
    """`maximum(x, 0)`."""
    return op("Relu", x)


def relu6(x: ArrayLike) -> Array:
    """`clip(x, 0, 6)`."""
    return op("Relu6", x)


def leaky_relu(x: ArrayLike, negative_slope: float = 0.01) -> Array:
    """`x`, times the slope where it is negative."""
    x = inexact(x)
    return tnp.where(x > 0, x, x * negative_slope)


def elu(x: ArrayLike) -> Array:
    """`x`, or `exp(x) - 1` where it is negative."""
    return op("Elu", inexact(x))


def selu(x: ArrayLike) -> Array:
    """The scaled `elu` of self-normalising networks."""
    return op("Selu", inexact(x))


def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""
    return op("Sigmoid", inexact(x))


def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`."""
    return op("Softplus", inexact(x))


def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`."""
    return -softplus(-inexact(x))


def silu(x: ArrayLike) -> Array:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


def celu(x: ArrayLike, alpha: float = 1.0) -> Array:
    """`alpha * elu(x / alpha)`."""
    return alpha * elu(inexact(x) / alpha)


def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half along an axis, times the sigmoid of the second."""
    values, gates = tnp.split(x, 2, axis)
    return values * sigmoid(gates)


def hard_sigmoid(x: ArrayLike) -> Array:
    """`relu6(x + 3) / 6`."""
    return relu6(inexact(x) + 3) / 6


def hard_silu(x: ArrayLike) -> Array:
    """`x * hard_sigmoid(x)`."""
    return inexact(x) * hard_sigmoid(x)


def hard_tanh(x: ArrayLike) -> Array:
    """`x`, kept between -1 and 1."""
    return tnp.clip(x, -1, 1)


def mish(x: ArrayLike) -> Array:
    """`x * tanh(softplus(x))`."""
    return inexact(x) * tnp.tanh(softplus(x))


def soft_sign(x: ArrayLike) -> Array:
    """`x / (1 + abs(x))`."""
    return op("Softsign", inexact(x))


def standardize(x: ArrayLike, axis: Axes = -1, *, epsilon: float = 1e-5) -> Array:
    """`x` less its mean along some axes, over its deviation there."""
    x = inexact(x)
    return (x - x.mean(axis, keepdims=True)) * rsqrt(x.var(axis, keepdims=True) + epsilon)


def rsqrt(x: ArrayLike) -> Array:
    """`1 / sqrt(x)`."""
    return op("Rsqrt", inexact(x))


def erf(x: ArrayLike) -> Array:
    """The error function."""
    return op("Erf", inexact(x))


def gelu(x: ArrayLike, approximate: bool = False) -> Array:
    """`x` times the normal distribution function of `x`, or its approximation with `tanh`."""
    x = inexact(x)
    if approximate:
        return 0.5 * x * (1 + tnp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def softmax(x: ArrayLike, axis: int = -1) -> Array:
    """`exp(x)`, scaled to add up to 1 along an axis."""
    return tnp.moveaxis(op("Softmax", tnp.moveaxis(inexact(x), axis, -1)), -1, axis)


def log_softmax(x: ArrayLike, axis: int = -1) -> Array:
    """`log(softmax(x))`."""
    return tnp.moveaxis(op("LogSoftmax", tnp.moveaxis(inexact(x), axis, -1)), -1, axis)


def logsumexp(x: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))`, without overflow."""
    x = inexact(x)
    top = op("StopGradient", x.max(axis, keepdims=True))
    top = tnp.where(tnp.isfinite(top), top, 0)
    result = tnp.log(tnp.exp(x - top).sum(axis, keepdims=True)) + top
    return result if keepdims else result.squeeze(axis)


def one_hot(labels: ArrayLike, classes: int, dtype: DTypeLike = np.float32) -> Array:
    """A new last axis, with 1 at each label. A label out of range gives zeros."""
    return op("OneHot", labels, ints(classes), cast(1, dtype), cast(0, dtype))


def _affine(x: Array, scale: ArrayLike, offset: ArrayLike) -> Array:
    x = x if scale is None else x * scale
    return x if offset is None else x + offset


def layer_norm(
    x: ArrayLike,
    scale: ArrayLike = None,
    offset: ArrayLike = None,
    *,
    axis: Axes = -1,
    epsilon: float = 1e-5,
) -> Array:
    """Gives `x` a mean of 0 and a variance of 1 along some axes, then scales and shifts it."""
    x = inexact(x)
    centred = x - x.mean(axis, keepdims=True)
    return _affine(rms_norm(centred, axis=axis, epsilon=epsilon), scale, offset)


def rms_norm(
    x: ArrayLike, scale: ArrayLike = None, *, axis: Axes = -1, epsilon: float = 1e-6
) -> Array:
    """Gives `x` a mean square of 1 along some axes, then scales it."""
    x = inexact(x)
    return _affine(x * op("Rsqrt", tnp.square(x).mean(axis, keepdims=True) + epsilon), scale, None)


def group_norm(
    x: ArrayLike,
    groups: int,
    scale: ArrayLike = None,
    offset: ArrayLike = None,
    *,
    epsilon: float = 1e-5,
) -> Array:
    """Normalises each group of channels of each example."""
    x = to_array(x)
    grouped = x.reshape(len(x), math.prod(x.shape[1:-1]), groups, -1)
    return _affine(
        layer_norm(grouped, axis=(1, 3), epsilon=epsilon).reshape(x.shape), scale, offset
    )


def batch_norm(
    x: ArrayLike,
    scale: ArrayLike = None,
    offset: ArrayLike = None,
    mean: ArrayLike = None,
    variance: ArrayLike = None,
    *,
    epsilon: float = 1e-5,
) -> Array:
    """Normalises each channel, by the statistics given or else by the batch's own."""
    x = inexact(x)
    if (mean is None) != (variance is None):
        raise ValueError("give both the mean and the variance, or neither")
    if mean is None:
        return layer_norm(x, scale, offset, axis=range(x.ndim - 1), epsilon=epsilon)
    return _affine((x - mean) * op("Rsqrt", inexact(variance) + epsilon), scale, offset)


def _spatial_rank(x: Array) -> int:
    if x.ndim not in (3, 4, 5):
        raise ValueError(f"expected [batch, 1 to 3 spatial axes, channels], but got {x._type}")
    return x.ndim - 2


def _window(sizes: Sizes, rank: int) -> list[int]:
    """An attr for every axis. A sequence runs as an image of one row."""
    return [1] * (2 if rank == 1 else 1) + np.broadcast_to(sizes, rank).tolist() + [1]


def _padded(x: Array, padding: Padding, value: float = 0) -> tuple[Array, str]:
    if isinstance(padding, str):
        return x, padding.upper()
    each = [padding] * (x.ndim - 2) if isinstance(padding, int) else padding
    widths = [np.broadcast_to(width, 2) for width in (0, *each, 0)]
    return tnp.pad(x, widths, constant_values=value), "VALID"


def _as_image(x: Array, axis: int, rank: int) -> Array:
    return tnp.expand_dims(x, axis) if rank == 1 else x


def conv(
    x: ArrayLike,
    kernel: ArrayLike,
    *,
    stride: Sizes = 1,
    padding: Padding = "SAME",
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Correlates `x` with a kernel of [1 to 3 spatial axes, channels / groups, out channels]."""
    x, kernel = promote(x, kernel)
    rank = _spatial_rank(x)
    if kernel.ndim != x.ndim or kernel.shape[-2] * groups != x.shape[-1]:
        raise ValueError(f"the kernel {kernel._type} does not fit {x._type} in {groups} groups")
    x, padding = _padded(x, padding)
    x, kernel = _as_image(x, 1, rank), _as_image(kernel, 0, rank)
    name = "Conv3D" if rank == 3 else "Conv2D"
    if rank < 3 and groups == x.shape[-1] > 1:
        name, kernel = "DepthwiseConv2dNative", kernel.reshape(*kernel.shape[:2], groups, -1)
    strides, dilations = _window(stride, rank), _window(dilation, rank)
    y = op(name, x, kernel, strides=strides, dilations=dilations, padding=padding)
    return y.squeeze(1) if rank == 1 else y


def conv_transpose(
    x: ArrayLike, kernel: ArrayLike, *, stride: Sizes = 1, padding: str = "SAME"
) -> Array:
    """The transpose of `conv` with the same kernel: [spatial axes, out channels, channels]."""
    x, kernel = promote(x, kernel)
    rank, padding = _spatial_rank(x), padding.upper()
    x, kernel, strides = _as_image(x, 1, rank), _as_image(kernel, 0, rank), _window(stride, rank)
    sizes = [
        size * step + (max(taps - step, 0) if padding == "VALID" else 0)
        for size, step, taps in zip(x.shape[1:-1], strides[1:-1], kernel.shape[:-2], strict=True)
    ]
    name = "Conv3DBackpropInputV2" if rank == 3 else "Conv2DBackpropInput"
    shape = ints([len(x), *sizes, kernel.shape[-2]])
    y = op(name, shape, kernel, x, strides=strides, padding=padding)
    return y.squeeze(1) if rank == 1 else y


def _pool(name: str, x: Array, window: Sizes, stride: Sizes | None, padding: str) -> Array:
    rank = _spatial_rank(x)
    y = op(
        f"{name}3D" if rank == 3 else name,
        _as_image(x, 1, rank),
        ksize=_window(window, rank),
        strides=_window(window if stride is None else stride, rank),
        padding=padding.upper(),
    )
    return y.squeeze(1) if rank == 1 else y


def max_pool(
    x: ArrayLike, window: Sizes, *, stride: Sizes | None = None, padding: Padding = "VALID"
) -> Array:
    """The greatest element of each window. By default the windows do not overlap."""
    x = to_array(x)
    x, padding = _padded(x, padding, np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -math.inf)
    return _pool("MaxPool", x, window, stride, padding)


def avg_pool(
    x: ArrayLike, window: Sizes, *, stride: Sizes | None = None, padding: str = "VALID"
) -> Array:
    """The mean of each window, in which the padding of "SAME" does not count."""
    return _pool("AvgPool", inexact(x), window, stride, padding)


def _hidden(dtype: np.dtype) -> float:
    """A masked score. It is finite, so that a query that may look nowhere gives no NaN."""
    return -6e4 if dtype == np.float16 else -1e30


def attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    mask: ArrayLike = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Array:
    """Scaled dot-product attention over arrays of [..., positions, features].

    `mask` broadcasts to [..., queries, keys]. A boolean one is true where a query may look, and
    another is added to the scores. With `causal`, query `i` sees the keys up to `i`.
    """
    query, key, value = promote(query, key, value)
    scores = (query @ key.mT) * (query.shape[-1] ** -0.5 if scale is None else scale)
    hidden = _hidden(scores.dtype)
    if mask is not None:
        mask = to_array(mask)
        is_bool = mask.dtype == bool
        scores = tnp.where(mask, scores, hidden) if is_bool else scores + cast(mask, scores.dtype)
    if causal:
        scores = tnp.where(tnp.tril(tnp.ones(scores.shape[-2:], bool)), scores, hidden)
    return softmax(scores) @ value


def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike = None,
    mask: ArrayLike = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
) -> Array:
    """`attention` over arrays of [..., positions, heads, features], as JAX has it.

    Neighbouring heads of `query` share one of `key` and `value` if those have fewer. `bias` and the
    boolean `mask` broadcast to [..., heads, queries, keys].
    """
    query, key, value = (tnp.swapaxes(x, -3, -2) for x in promote(query, key, value))
    group, rest = divmod(query.shape[-3], key.shape[-3])
    if rest:
        raise ValueError(f"{query.shape[-3]} heads of queries cannot share {key.shape[-3]} of keys")
    if group > 1:
        key, value = tnp.repeat(key, group, -3), tnp.repeat(value, group, -3)
    mask = None if mask is None else cast(mask, bool)
    if bias is not None:
        bias = cast(bias, query.dtype)
        mask = bias if mask is None else tnp.where(mask, bias, _hidden(query.dtype))
    return tnp.swapaxes(attention(query, key, value, mask, causal=is_causal, scale=scale), -3, -2)


def softmax_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """The loss of each row of logits, for a class number or a row of probabilities."""
    logits, labels = inexact(logits), to_array(labels)
    if labels.ndim == logits.ndim:
        labels = cast(labels, logits.dtype)
        return -op("MulNoNan", log_softmax(logits), labels).sum(-1)
    if labels.shape != logits.shape[:-1] or labels.dtype.kind not in "iu":
        raise ValueError(f"the labels {labels._type} do not fit the logits {logits._type}")
    rows, classes = logits.reshape(labels.size, logits.shape[-1]), cast(labels.ravel(), np.int64)
    return op("SparseSoftmaxCrossEntropyWithLogits", rows, classes).reshape(labels.shape)


def sigmoid_cross_entropy(logits: ArrayLike, labels: ArrayLike) -> Array:
    """The loss of each logit, for a label between 0 and 1."""
    logits = inexact(logits)
    labels = cast(labels, logits.dtype)
    return labels * softplus(-logits) + (1 - labels) * softplus(logits)


def squared_error(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """The square of each difference."""
    return tnp.square(tnp.subtract(predictions, targets))


def huber_loss(predictions: ArrayLike, targets: ArrayLike, delta: float = 1.0) -> Array:
    """Half the square of each difference up to `delta`, and linear beyond."""
    error = abs(tnp.subtract(predictions, targets))
    return tnp.where(error <= delta, 0.5 * error * error, delta * (error - 0.5 * delta))
