"""tracefuse.nn and tracefuse.raw against formulas in NumPy."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tracefuse
from tracefuse import nn, raw


def windows(x, sizes, stride, dilation=1):
    """[batch, places..., channels, taps...]."""
    rank = len(sizes)
    spans = [(size - 1) * dilation + 1 for size in sizes]
    every = sliding_window_view(x, spans, range(1, rank + 1))
    return every[
        (slice(None), *[slice(None, None, stride)] * rank, ..., *[np.s_[::dilation]] * rank)
    ]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 2, 1), (2, 1, 2), (1, 1, 4)])
def test_convolution(random, same, rank, stride, dilation, groups):
    x, kernel = (
        random.normal(size=(2, *[5] * rank, 4)),
        random.normal(size=(*[2] * rank, 4 // groups, 8)),
    )
    seen = windows(np.pad(x, [(0, 0), *[(1, 1)] * rank, (0, 0)]), [2] * rank, stride, dilation)
    parts = zip(np.split(seen, groups, rank + 1), np.split(kernel, groups, -1), strict=True)
    expected = np.concat([np.tensordot(a, np.moveaxis(b, -2, 0), rank + 1) for a, b in parts], -1)
    same(nn.conv(x, kernel, stride=stride, padding=1, dilation=dilation, groups=groups), expected)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_transposed_convolution_is_the_adjoint(random, same, rank, padding):
    y, kernel = random.normal(size=(1, *[3] * rank, 2)), random.normal(size=(*[3] * rank, 4, 2))
    back = np.asarray(nn.conv_transpose(y, kernel, stride=2, padding=padding))
    x = random.normal(size=back.shape)
    same((nn.conv(x, kernel, stride=2, padding=padding) * y).sum(), (back * x).sum(), 1e-12)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pooling(random, same, rank):
    x, taps = random.normal(size=(2, *[5] * rank, 3)), tuple(range(-rank, 0))
    same(nn.max_pool(x, 2), windows(x, [2] * rank, 2).max(taps))
    same(nn.avg_pool(x, 3, stride=1), windows(x, [3] * rank, 1).mean(taps))


def test_activations_and_normalisation(random, same):
    x, scale = random.normal(size=(3, 2, 4)), random.normal(size=4)

    def normal(x, axis):
        return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)

    same(nn.gelu(x), x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2)
    same(nn.gelu(x, approximate=True), nn.gelu(x), 1e-3)
    same(nn.silu(x), x / (1 + np.exp(-x)))
    same(nn.log_sigmoid(x), -np.log1p(np.exp(-x)))
    same(nn.leaky_relu(x, 0.1), np.maximum(x, 0.1 * x))
    same(nn.softmax(x, 0), softmax(x.T).T)
    same(nn.logsumexp(x + 1000, 1), np.log(np.exp(x).sum(1)) + 1000)
    same(nn.layer_norm(x, scale, 1), normal(x, -1) * scale + 1)
    same(nn.rms_norm(x), x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6))
    same(nn.batch_norm(x), normal(x, (0, 1)))
    same(nn.batch_norm(x, mean=scale, variance=4.0, epsilon=0), (x - scale) / 2)
    same(nn.group_norm(x, 2), normal(x.reshape(3, 2, 2, 2), (1, 3)).reshape(x.shape))


def test_attention_hides_masked_and_later_keys(random, same):
    q, k, v = random.normal(size=(3, 2, 5, 4))
    mask = np.array([True, True, False, True, True])
    scores = np.where(np.tri(5, dtype=bool) & mask, q @ k.mT / 2, -np.inf)
    same(
        tracefuse.function(nn.attention, static_argnames="causal")(q, k, v, mask, causal=True),
        softmax(scores) @ v,
    )


def test_losses(random, same):
    logits, labels = random.normal(size=(2, 3, 4)), random.integers(4, size=(2, 3))
    expected = -np.log(np.take_along_axis(softmax(logits), labels[..., None], -1)[..., 0])
    same(nn.softmax_cross_entropy(logits, labels), expected)
    same(nn.softmax_cross_entropy(logits, nn.one_hot(labels, 4)), expected)
    p = 1 / (1 + np.exp(-logits))
    same(nn.sigmoid_cross_entropy(logits, 0.25), -0.25 * np.log(p) - 0.75 * np.log(1 - p))
    same(nn.huber_loss(np.array([0.5, -3]), 0), np.array([0.125, 2.5]))


def test_local_response_normalisation_keeps_a_nan_within_its_radius():
    x = np.float32([1, 1, 1, 1, 1, np.nan]).reshape(1, 1, 1, 6)
    y = raw.LRN(x, depth_radius=1, beta=1.0)
    np.testing.assert_allclose(np.ravel(y), [1 / 3, 1 / 4, 1 / 4, 1 / 4, np.nan, np.nan], 1e-6)


def test_dilation_passes_over_nan_and_padding():
    def dilated(row, taps):
        options = {"strides": [1] * 4, "rates": [1] * 4, "padding": "SAME"}
        x, kernel = np.float32(row).reshape(1, 1, -1, 1), np.float32(taps).reshape(1, -1, 1)
        return np.ravel(raw.Dilation2D(x, kernel, **options)).tolist()

    assert dilated([1, 2], [0, np.inf]) == [np.inf, 2]
    assert dilated([np.nan, 2, -np.inf], [0, 1]) == [3, 2, np.finfo(np.float32).min]


def test_any_op_is_reached_by_tensorflows_names(same):
    x = np.float64([[-2, 5, 1]])
    same(raw.LeakyRelu(x, alpha=0.5), np.float64([[-1, 5, 1]]))
    same(raw.TopKV2(input=x, k=1), (np.float64([[5]]), np.int32([[1]])))
    same(raw.ConcatV2([x, [[7]]], 1), np.float64([[-2, 5, 1, 7]]))
    with pytest.raises(AttributeError, match="not supported"):
        _ = raw.ReadFile
    with pytest.raises(tracefuse.Error, match="no attr 'alfa'"):
        raw.LeakyRelu(x, alfa=0.5)


@pytest.mark.parametrize(
    "size, stride, pad", [(3, 2, 1), (3, 1, 1), (2, 3, 0), (7, 1, 0), (4, 2, 3)]
)
def test_overlapping_pools_send_each_gradient_to_their_first_greatest(random, size, stride, pad):
    x = random.integers(0, 4, (2, 7, 9, 5)).astype(np.float32)
    padded = np.pad(x, [(0, 0), (pad, 0), (0, pad), (0, 0)], constant_values=-np.inf)
    windows = sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
    dy = random.integers(1, 9, windows.shape[:4]).astype(np.float32)
    expected = np.zeros_like(padded)
    for n, i, j, c in np.ndindex(dy.shape):
        down, across = divmod(windows[n, i, j, c].argmax(), size)
        expected[n, i * stride + down, j * stride + across, c] += dy[n, i, j, c]
    attrs = {"ksize": [1, size, size, 1], "strides": [1, stride, stride, 1], "padding": "EXPLICIT"}
    attrs["explicit_paddings"] = [0, 0, pad, 0, 0, pad, 0, 0]
    gradient = tracefuse.grad(lambda x: (raw.MaxPool(input=x, **attrs) * dy).sum())
    np.testing.assert_array_equal(tracefuse.function(gradient)(x), expected[:, pad:, :9])


@pytest.mark.parametrize("stride, dilation", [(1, 1), (2, 1), (1, 2)])
def test_a_depthwise_filters_gradient_sums_its_windows(random, stride, dilation):
    x = random.integers(-4, 4, (2, 8, 11, 9)).astype(np.float32)
    padded = np.pad(x, [(0, 0), (1, 0), (2, 1), (0, 0)])
    windows = sliding_window_view(padded, (2 * dilation + 1, dilation + 1), (1, 2))
    windows = windows[:, ::stride, ::stride, :, ::dilation, ::dilation]
    dy = random.integers(-4, 4, windows.shape[:4]).astype(np.float32)
    attrs = {"strides": [1, stride, stride, 1], "dilations": [1, dilation, dilation, 1]}
    attrs |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 2, 1, 0, 0]}

    def loss(w):
        return (raw.DepthwiseConv2dNative(input=x, filter=w, **attrs) * dy).sum()

    found = tracefuse.function(tracefuse.grad(loss))(np.ones((3, 2, 9, 1), np.float32))
    np.testing.assert_array_equal(found[..., 0], np.einsum("nijcab,nijc->abc", windows, dy))
