"""Every differentiable function, in both modes and at second order, against finite differences."""

import inspect
import itertools

import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import jvp, lax, nn, scipy, tree_leaves, tree_map, vjp, vmap
from tracefuse.numpy import fft, linalg

MODULES = {"": tnp, "fft.": fft, "linalg.": linalg, "lax.": lax, "nn.": nn}
MODULES |= {"scipy.linalg.": scipy.linalg, "scipy.special.": scipy.special, "ops.": tracefuse.ops}
V, M, S, T = (4,), (2, 3), (3, 3), (3, 2)
IMAGE, FILTER = (1, 4, 4, 2), (2, 2, 2, 1)


def positive_definite(x):
    return x @ x.T + np.eye(len(x))


def projector(columns):
    """It does not depend on the columns' signs."""
    return columns[:, :1] @ columns[:, :1].conj().T


# Each row has names, the shapes of the arguments, and how to call each function with those. All
# elements are distinct, and between 0.1 and 0.9.
TABLE = [
    ("""abs acos asin asinh atan atanh cbrt cos cosh deg2rad exp exp2 expm1 fabs log log10 log1p
        log2 nan_to_num negative positive rad2deg reciprocal sin sinc sinh sqrt square tan tanh
        ceil floor rint round sign trunc argsort
        nn.elu nn.erf nn.gelu nn.leaky_relu nn.log_sigmoid nn.log_softmax nn.logsumexp nn.relu
        nn.relu6 nn.selu nn.sigmoid nn.silu nn.softmax nn.softplus nn.layer_norm nn.rms_norm
        array asarray atleast_1d atleast_2d atleast_3d average cov corrcoef cumprod cumsum diag
        diagonal diff expand_dims flip fliplr flipud from_dlpack gradient matrix_transpose max mean
        median min nanmax nanmean nanmin nanprod nanstd nansum nanvar prod ptp ravel rot90 sort
        squeeze std sum trace transpose trapezoid tril triu unstack var
        fft.fft fft.fft2 fft.fftn fft.fftshift fft.hfft fft.ifft fft.ifft2 fft.ifftn fft.ifftshift
        fft.ihfft fft.irfft fft.irfft2 fft.irfftn fft.rfft fft.rfft2 fft.rfftn
        linalg.cond linalg.diagonal linalg.matrix_norm linalg.norm linalg.pinv linalg.qr
        linalg.svdvals linalg.trace linalg.vector_norm""", [M], None),
    ("acosh", [M], lambda f, x: f(x + 1)),
    ("abs angle conj exp imag log real sign sqrt tanh", [V, V], lambda f, x, y: f(x + 1j * y)),
    ("""add append atan2 broadcast_arrays copysign divide divmod floor_divide fmax fmin fmod
        heaviside hypot inner kron logaddexp logaddexp2 maximum minimum multiply nextafter outer pow
        remainder subtract vdot vecdot cross
        nn.huber_loss nn.sigmoid_cross_entropy nn.softmax_cross_entropy nn.squared_error""",
     [M, M], None),
    ("dot matmul", [M, T], None),
    ("convolve correlate meshgrid polyval", [V, (3,)], None),
    ("cumulative_prod cumulative_sum vander", [V], None),
    ("block column_stack concat dstack hstack stack vstack", [M, M], lambda f, *xs: f(list(xs))),
    ("array_split hsplit repeat roll split tile vsplit delete pad", [(4, 2)], lambda f, x: f(x, 2)),
    ("broadcast_to reshape", [(3,)], lambda f, x: f(x, (1, 3))),
    ("full", [()], lambda f, x: f(2, x)),
    ("full_like", [V, ()], None),
    ("astype", [V], lambda f, x: f(x, complex)),
    ("moveaxis swapaxes", [M], lambda f, x: f(x, 0, 1)),
    ("clip", [V, V, V], lambda f, x, low, high: f(x, low, high + 0.2)),
    ("where", [V, V], lambda f, x, y: f(x > y, x * y, y)),
    ("select", [V, V], lambda f, x, y: f([x > y], [x * y], y)),
    ("geomspace linspace logspace", [(), ()], lambda f, a, b: f(a, b, 4)),
    ("take", [M], lambda f, x: f(x, [2, 0, 2], 1)),
    ("take_along_axis", [M], lambda f, x: f(x, np.array([[2, 2], [0, 1]]))),
    ("tensordot", [M, T], lambda f, x, y: f(x, y, 1)),
    ("einsum", [M, T, (2,)], lambda f, *xs: f("ij,jk,k->ik", *xs)),
    ("quantile percentile", [M, (2,)], lambda f, x, q: f(x, q, 1)),
    ("interp", [V, (3,), (3,)], lambda f, x, xp, fp: f(x, tnp.sort(xp), fp)),
    ("bincount", [V], lambda f, w: f(np.array([0, 2, 0, 1]), w)),
    ("histogram", [V, V], lambda f, x, w: f(x, 2, (0, 1), weights=w)),
    ("linalg.det linalg.inv linalg.slogdet linalg.cholesky linalg.eigvalsh linalg.eigvals", [S],
     lambda f, x: f(positive_definite(x))),
    ("linalg.eigh linalg.eig", [S], lambda f, x: projector(f(positive_definite(x))[1])),
    ("linalg.svd", [T], lambda f, x: (projector(f(x, False).U), projector(f(x, False).Vh.T))),
    ("linalg.solve linalg.solve_triangular", [S, T], lambda f, a, b: f(a + np.eye(3), b)),
    ("scipy.linalg.cholesky", [S], lambda f, x: f(positive_definite(x))),
    ("scipy.linalg.cho_factor", [S], lambda f, x: f(positive_definite(x))[0]),
    ("scipy.linalg.cho_solve", [S, T], lambda f, a, b: f((a + np.eye(3), True), b)),
    ("scipy.special.xlogy", [V, V], None),
    ("""scipy.special.digamma scipy.special.erfc scipy.special.erfinv scipy.special.gammaln
        scipy.special.logit""", [V], None),
    ("""nn.celu nn.glu nn.hard_sigmoid nn.hard_silu nn.hard_tanh nn.mish nn.soft_sign
        nn.standardize lax.rsqrt""", [V], None),
    ("ops.segment_max ops.segment_min ops.segment_prod ops.segment_sum", [T],
     lambda f, x: f(x, np.array([1, 0, 1]), 2)),
    ("polyfit", [V, V], lambda f, x, y: f(x, y, 1)),
    ("apply_along_axis", [M], lambda f, x: f(tnp.cumprod, 0, x)),
    ("vectorize", [M, (3,)], lambda f, x, y: f(tnp.atan2)(x, y)),
    ("lax.conv_general_dilated", [(1, 2, 3), (1, 2, 2)], lambda f, *xs: f(*xs, [1], [(1, 0)], [2])),
    ("lax.reduce_window", [M], lambda f, x: f(x, 9, lax.min, (1, 2), None, "SAME")),
    ("""lax.cumlogsumexp lax.cummax lax.cummin lax.cumprod lax.cumsum lax.round lax.sort diagflat
        scipy.linalg.block_diag scipy.special.entr scipy.special.gamma scipy.special.ndtr
        scipy.special.ndtri""", [M], None),
    ("scipy.special.log_ndtr", [(9,)], lambda f, x: f(25 * x - 18)),
    ("""lax.div lax.sort_key_val scipy.linalg.toeplitz scipy.special.betaln scipy.special.rel_entr
        scipy.special.xlog1py""", [V, V], None),
    ("scipy.linalg.expm", [(2, 2)], lambda f, x: f(20 * (x - x.T) + x, max_squarings=3)),
    ("lax.clamp", [V, V], lambda f, low, x: f(low, x, low + 0.2)),
    ("lax.select_n", [V, V], lambda f, x, y: f(x > y, x * y, y)),
    ("lax.concatenate", [M, M], lambda f, *xs: f(xs, 1)),
    ("lax.broadcast", [V], lambda f, x: f(x, [2])),
    ("lax.broadcast_in_dim", [V], lambda f, x: f(x, (4, 2), [0])),
    ("lax.dot_general", [M, T], lambda f, x, y: f(x, y, (([1], [0]), ([0], [1])))),
    ("lax.slice", [V], lambda f, x: f(x, [1], [3])),
    ("lax.slice_in_dim lax.index_in_dim", [(4, 3)], lambda f, x: f(x, 0, 1)),
    ("lax.pad", [V, ()], lambda f, x, y: f(x, y, [(-1, 2, 1)])),
    ("lax.dynamic_update_index_in_dim", [M, (3,)], lambda f, x, y: f(x, y, y.argmax() % 2, 0)),
    ("insert", [V, (2,)], lambda f, x, y: f(x, 1, y)),
    ("put_along_axis", [V, (2,)], lambda f, x, y: f(x, np.array([3, 0]), y, 0, inplace=False)),
    ("piecewise", [V], lambda f, x: f(x - 0.5, [x > 0.5], [tnp.sqrt, tnp.sin])),
    ("nn.dot_product_attention", [(2, 2, 2), (3, 1, 2), (3, 1, 2), M], None),
    ("linalg.lstsq", [T, (3,)], None),
    ("linalg.matrix_power", [S], lambda f, x: f(x, 3)),
    ("linalg.multi_dot", [(2,), M, T], lambda f, *xs: f(xs)),
    ("nn.conv", [IMAGE, FILTER], None),
    ("nn.conv_transpose", [IMAGE, FILTER], lambda f, x, w: f(x, w.reshape(2, 2, 1, 2))),
    ("nn.avg_pool nn.max_pool nn.group_norm", [IMAGE], lambda f, x: f(x, 2)),
    ("nn.batch_norm", [M, (3,), (3,)], None),
    ("nn.attention", [(1, 3, 2)] * 3, None),
    ("lax.dynamic_slice", [M], lambda f, x: f(x, [1, (x[0, 0] > 0.5).astype(int)], [1, 2])),
    ("lax.dynamic_slice_in_dim", [V], lambda f, x: f(x, x.argmax(), 2)),
    ("lax.dynamic_index_in_dim", [V], lambda f, x: f(x, x.argmax())),
    ("lax.dynamic_update_slice", [S, (2, 1)], lambda f, x, y: f(x, y, [y.argmax(), 1])),
    ("lax.dynamic_update_slice_in_dim", [V, (2,)], lambda f, x, y: f(x, y, x.argmax(), 0)),
    ("lax.top_k", [M], lambda f, x: f(x, 2)),
    ("lax.associative_scan", [(5,)], lambda f, x: f(tnp.multiply, x)),
    ("lax.map", [M], lambda f, x: f(tnp.sin, x)),
    ("lax.scan", [(3,), M], lambda f, c, xs: f(lambda c, x: (tnp.sin(c * x), c / x), c, xs)),
    ("lax.cond", [V], lambda f, x: f(x[0] > x[1], tnp.sin, tnp.exp, x)),
    ("lax.switch", [(3,)], lambda f, x: f(x.argmax(), [tnp.sin, tnp.exp, tnp.square], x)),
    ("lax.fori_loop", [V], lambda f, x: f(0, 3, lambda i, y: tnp.sin(y * x) + i, x)),
    ("lax.while_loop", [()], lambda f, x: f(lambda y: y < 3, lambda y: y * (1.5 + x), x + 1, 9)),
]  # fmt: skip

# These give no floats, take none, or give a number of them that depends on the values.
WITHOUT_DERIVATIVE = """
    all allclose any arange argmax argmin argwhere array_equal bitwise_and bitwise_invert bitwise_or
    bitwise_xor can_cast count_nonzero digitize equal eye finfo flatnonzero greater greater_equal
    identity iinfo isclose iscomplex iscomplexobj isfinite isin isinf isnan isneginf isposinf isreal
    ix_ left_shift less less_equal lexsort logical_and logical_not logical_or logical_xor nanargmax
    nanargmin ndim nonzero not_equal ones ones_like ravel_multi_index result_type right_shift
    searchsorted shape signbit size tri unique unique_all unique_counts unique_inverse unique_values
    unravel_index zeros zeros_like fft.fftfreq fft.rfftfreq linalg.matrix_rank lax.stop_gradient
    nn.one_hot blackman hamming hanning lax.bitcast_convert_type lax.broadcasted_iota lax.iota"""

CASES = [
    pytest.param(name, shapes, call, id=name)
    for names, shapes, call in TABLE
    for name in names.split()
]


def named(name):
    prefix, dot, last = name.rpartition(".")
    return getattr(MODULES[prefix + dot], last)


def test_the_table_has_every_function():
    listed = [named(name) for name in WITHOUT_DERIVATIVE.split() + [case.id for case in CASES]]
    missing = [
        prefix + name
        for prefix, module in MODULES.items()
        for name, member in inspect.getmembers(module, inspect.isfunction)
        if name[0] != "_" and member.__module__.startswith("tracefuse") and member not in listed
    ]
    assert missing == []


def real_vector(tree):
    floats = [tnp.ravel(x) for x in tree_leaves(tree) if x.dtype.kind in "fc"]
    return tnp.concat([tnp.zeros(0), *(part for x in floats for part in (x.real, x.imag))])


def slope(f, xs, directions, step=1e-6):
    ends = [f(*(x + sign * step * d for x, d in zip(xs, directions))) for sign in (1, -1)]
    return (ends[0] - ends[1]) / (2 * step)


@pytest.mark.parametrize(("name", "shapes", "call"), CASES)
def test_derivatives_match_finite_differences(name, shapes, call, random, same):
    def f(*xs):
        xs = map(tnp.asarray, xs)
        return real_vector(call(named(name), *xs) if call else named(name)(*xs))

    def point():
        sizes = [int(np.prod(shape)) for shape in shapes]
        spread = (random.permutation(sum(sizes)) + random.uniform(0.2, 0.8, sum(sizes))) / sum(
            sizes
        )
        parts = np.split(0.1 + 0.8 * spread, list(itertools.accumulate(sizes))[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes)]

    xs, others = point(), point()
    directions = [random.normal(size=shape) for shape in shapes]
    weights = random.normal(size=f(*xs).shape)

    def forward(*xs):
        return jvp(f, xs, directions)[1]

    def reverse(*xs):
        # The square gives even a linear function a curvature.
        y, pull = vjp(f, *xs)
        return real_vector(pull(weights * (1 + y)))

    expected = slope(f, xs, directions)
    same(forward(*xs), expected, 1e-6)
    same(reverse(*xs) @ real_vector(directions), expected @ (weights * (1 + f(*xs))), 1e-6)
    curvature = slope(reverse, xs, directions)
    same(jvp(reverse, xs, directions)[1], curvature, 1e-5)
    same(real_vector(vjp(reverse, *xs)[1](real_vector(directions))), curvature, 1e-5)

    # A Vmap traces, so this also holds the graph's derivatives against those taken op by op.
    def everything(*xs):
        return f(*xs), forward(*xs), reverse(*xs)

    rows = tree_map(lambda *ys: tnp.stack(ys), everything(*xs), everything(*others))
    same(vmap(everything)(*map(np.stack, zip(xs, others))), rows, 1e-9)
    types = [tracefuse.Type((None, *shape), float) for shape in shapes]
    model = tracefuse.function(vmap(everything), device="reference").trace(*types)
    same((*model(dict(zip(model.inputs, map(np.stack, zip(xs, others))))).values(),), rows, 1e-9)


def test_the_pseudo_inverse_has_a_slope_where_singular_values_repeat(same):
    direction = np.arange(6.0).reshape(3, 2)
    x = np.eye(3, 2)
    same(
        tracefuse.jvp(linalg.pinv, [x], [direction])[1],
        slope(np.linalg.pinv, [x], [direction]),
        1e-6,
    )
