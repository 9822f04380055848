"""Loops, branches and slices under JAX's names, printing, and JAX's rules for dtypes."""

import inspect

import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import Type, debug, function, grad, lax, vmap

X = np.arange(12, dtype=np.float32).reshape(3, 4)
either_way = pytest.mark.parametrize("wrap", [lambda f: f, function], ids=["at once", "compiled"])


@either_way
def test_fori_loop_counts_between_fixed_or_traced_bounds(wrap, same):
    def body(i, total):
        return total + X[0] * i

    same(wrap(lambda: lax.fori_loop(2, 5, body, 0 * X[0]))(), 9 * X[0])
    same(wrap(lambda: lax.fori_loop(5, 2, body, X[1]))(), X[1])
    for stop, factor in [(5, 9), (1, 0)]:
        same(wrap(lambda n: lax.fori_loop(2, n, body, 0 * X[0]))(stop), factor * X[0])


@either_way
def test_switch_takes_the_nearest_branch(wrap):
    pick = wrap(lambda i, x: lax.switch(i, [lambda x: x, lambda x: 2 * x, lambda x: 3 * x], x))
    assert [pick(i, 1.0) for i in range(-1, 4)] == [1, 1, 2, 3, 3]
    assert vmap(pick, (0, None))(np.arange(4), 1.0).tolist() == [1, 2, 3, 3]


@either_way
def test_a_dynamic_slice_wraps_and_then_moves_to_fit(wrap, same):
    read = wrap(lambda x, i, j: lax.dynamic_slice(x, (i, j), (2, 2)))
    write = wrap(lambda x, i, j: lax.dynamic_update_slice(x, -X[:2, :2], (i, j)))
    for start, (i, j) in [
        ((0, 1), (0, 1)),
        ((2, 9), (1, 2)),
        ((-3, -3), (0, 1)),
        ((-9, -1), (0, 2)),
    ]:
        same(read(X, *start), X[i : i + 2, j : j + 2])
        expected = X.copy()
        expected[i : i + 2, j : j + 2] = -X[:2, :2]
        same(write(X, *start), expected)


def test_the_gradient_of_dynamic_slices_compiles_to_a_library(tmp_path):
    def f(x, i):
        return lax.dynamic_update_slice_in_dim(
            x, lax.dynamic_slice_in_dim(x, i, 2, 1) ** 2, i + 1, 1
        )

    function(grad(f)).trace(X, Type((), np.int32)).compile(tmp_path)
    assert (tmp_path / "libmodel.a").exists()


@pytest.mark.parametrize("count", range(7))
def test_an_associative_scan_keeps_the_order_of_operands(count, random, same):
    matrices = random.normal(size=(count, 2, 2))
    products = np.array(
        [np.linalg.multi_dot([np.eye(2), *matrices[: i + 1]]) for i in range(count)]
    )
    products = products.reshape(matrices.shape)
    same(lax.associative_scan(tnp.matmul, matrices), products)
    same(lax.associative_scan(tnp.matmul, matrices[::-1], reverse=True), products[::-1])
    sums = lax.associative_scan(lambda a, b: {"x": a["x"] + b["x"]}, {"x": matrices.T}, axis=-1)
    same(sums, {"x": matrices.T.cumsum(-1)})


def test_compiled_code_prints_each_time_that_it_runs(capfd):
    def step(i, x):
        debug.print("{} is {x}, 100% of {name}", i, x=x, name="it")
        return x * x

    run = function(tracefuse.value_and_grad(lambda x: lax.fori_loop(0, 2, step, x)))
    for _ in range(2):
        run(np.float32(3))
        assert capfd.readouterr().out == "0 is 3, 100% of it\n1 is 9, 100% of it\n"
    function(vmap(lambda x: (debug.print("{}", x), x)[1]))(np.arange(3))
    debug.print("{:.1f}", tnp.asarray(0.25))
    assert capfd.readouterr().out == "[0 1 2]\n0.2\n"


@pytest.mark.parametrize(
    ("f", "advice"),
    [
        (lambda x, i: x[i : i + 2], "dynamic_slice"),
        (lambda x, i: tnp.arange(i), r"start \+ arange"),
    ],
)
def test_a_size_that_is_traced_says_what_to_write(f, advice):
    with pytest.raises(tracefuse.TracedValueError, match=advice):
        function(f)(X, 1)


def test_a_carry_that_widens_names_the_line():
    def body(i, x):
        scale = x / (x > 1).sum()
        return tnp.sin(scale)

    line = inspect.getsourcelines(body)[1] + 1
    with pytest.raises(TypeError, match=rf"promoted at .*test_lax.py:{line}:.*use_32_bits"):
        function(lambda x: lax.fori_loop(0, 2, body, x))(X)


@pytest.fixture
def narrow():
    tracefuse.use_32_bits()
    yield
    tracefuse.use_32_bits(False)


@either_way
def test_jaxs_rules_keep_a_program_in_32_bits(narrow, wrap):
    def f(x, wide, step):
        x = tnp.asarray(x)
        count = (x > 1).sum()
        carried = lax.fori_loop(0, 2, lambda i, y: y / count + i, wide)
        floats = [
            x * tnp.ones(4),
            x / count,
            x * step,
            x / np.sqrt(2),
            tnp.sqrt(count),
            tnp.divide(step, 3),
        ]
        floats += [carried, tnp.linspace(0, 1, 3), tnp.eye(2), tnp.array([1.5]), tnp.mean(wide)]
        floats += [grad(lambda w: w.sum())(wide), tnp.fft.fft(wide).real, tnp.median(x)]
        return (
            floats,
            [count, tnp.arange(3), x.argmax(), x.argsort(), tnp.add(step, 1), *tnp.nonzero(x)],
            x.astype("f2") * count,
        )

    floats, integers, half = wrap(f)(X, np.ones(2), np.int64(3))
    assert {str(x.dtype) for x in floats} == {"float32"}
    assert {str(x.dtype) for x in integers} == {"int32"}
    assert half.dtype == np.float16


def test_a_python_int_indexes_in_32_bits(narrow):
    assert function(lambda x, i: lax.dynamic_slice(x, (i, 0), (1, 1)) + x[i, 1])(X, 1) == 9


def test_a_general_convolution_follows_its_layouts_and_dilations(random, same):
    x, kernel = random.normal(size=(1, 1, 4)), random.normal(size=(1, 1, 3))
    spread = np.insert(x[0, 0], [1, 2, 3], 0)
    expected = np.correlate(np.pad(spread, (2, 0))[:-1], kernel[0, 0])[::2]
    same(lax.conv_general_dilated(x, kernel, [2], [(2, -1)], [2])[0, 0], expected)
    found = lax.conv_general_dilated(x.mT, kernel.T, [1], "SAME", None, [2], ("NWC", "WIO", "CNW"))
    same(found[0, 0], np.correlate(np.pad(x[0, 0], 2), np.insert(kernel[0, 0], [1, 2], 0)))


@pytest.mark.parametrize("dtype", ["f4", "i4"])
@pytest.mark.parametrize(
    ("ours", "numpy", "start"),
    [(lax.add, np.sum, 0), (lax.max, np.max, -99), (lax.min, np.min, 99)],
)
def test_a_window_moves_along_any_axes(ours, numpy, start, dtype, random, same):
    x = random.integers(-9, 9, (3, 2, 5)).astype(dtype)
    for window in [(2, 1, 3), (2, 1, 1), (1, 1, 1)]:
        margins = [((n - 1) // 2, n // 2) for n in window]
        views = np.lib.stride_tricks.sliding_window_view(
            np.pad(x, margins, constant_values=start), window
        )
        same(
            lax.reduce_window(x, start, ours, window, None, "SAME"),
            numpy(views, (3, 4, 5)).astype(dtype),
        )


def test_segments_leave_out_other_ids_and_may_be_empty():
    x, ids = np.array([1.0, -np.inf, 3, 4, 5]), np.array([0, 2, 0, 9, -1])
    assert tracefuse.ops.segment_sum(x, ids, 3).tolist() == [4, 0, -np.inf]
    assert tracefuse.ops.segment_prod(x[:3], ids[:3]).tolist() == [3, 1, -np.inf]
    assert tracefuse.ops.segment_max(x, ids, 3).tolist() == [3, -np.inf, -np.inf]
    assert tracefuse.ops.segment_min(x, ids, 3).tolist() == [1, np.inf, -np.inf]


def test_further_activations(same):
    x, nn = np.array([-4.0, -0.5, 0.5, 4]), tracefuse.nn
    same(nn.celu(x, 2), np.where(x > 0, x, 2 * np.expm1(x / 2)))
    same(nn.glu(x), x[:2] / (1 + np.exp(-x[2:])))
    same((nn.hard_swish(x), nn.hard_tanh(x)), (x * np.clip(x / 6 + 0.5, 0, 1), x.clip(-1, 1)))
    same((nn.mish(x), nn.soft_sign(x)), (x * np.tanh(np.logaddexp(0, x)), x / (1 + abs(x))))
    same(nn.standardize(x + 1, epsilon=0), x / x.std())


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: lax.div(np.int32([7, -7]), 2), [3, -3]),
        (lambda: lax.round(np.float32([-2.5, 0.49999997, 0.5, 1.5])), [-3, 0, 1, 2]),
        (lambda: lax.clamp(1, X[0], 2), [1, 1, 2, 2]),
        (lambda: lax.select_n(np.int32([2, 0, 1, 0]), *X), [8, 1, 6, 3]),
        (lambda: lax.bitcast_convert_type(np.float32(1), np.int32), 0x3F800000),
        (lambda: lax.broadcasted_iota(np.int32, (2, 2), 0), [[0, 0], [1, 1]]),
        (lambda: lax.broadcast(X[0, :2], [1]), [[0, 1]]),
        (lambda: lax.cumsum(np.int8([100, 100, 1]), reverse=True), [-55, 101, 1]),
        (lambda: lax.cummax(np.int32([1, 3, 2])), [1, 3, 3]),
        (lambda: lax.cummin(np.int32([1, 3, 2]), reverse=True), [1, 2, 2]),
        (lambda: lax.dot_general(X, X.T, (([0], [1]), ([1], [0]))), [80, 107, 140, 179]),
        (lambda: lax.slice(X, (1, 0), (2, 4), (1, 3)), [[4, 7]]),
        (lambda: lax.slice_in_dim(X[:1], -2, None, axis=1), [[2, 3]]),
        (lambda: lax.index_in_dim(X, -1, 1), [[3], [7], [11]]),
        (lambda: lax.dynamic_update_index_in_dim(X[:2, :2], X[2, :2], 5, 1), [[0, 8], [4, 9]]),
        (lambda: lax.pad(X[0], 9, [(-1, 1, 1)]), [9, 1, 9, 2, 9, 3, 9]),
        (lambda: lax.pad(X[0], 9, [(3, -5, 0)]), [9, 9]),
        (lambda: lax.sort((X[0] % 2, -X[0]), num_keys=2)[1], [-2, 0, -3, -1]),
        (lambda: lax.sort_key_val(X[0] % 2, -X[0])[1], [0, -2, -1, -3]),
    ],
)
def test_array_functions_mean_what_they_do_in_jax(call, expected):
    assert call().tolist() == expected


def test_blocks_and_axes_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="is no block of"):
        lax.slice(X, (0, 0), (4, 4))
    with pytest.raises(ValueError, match="removes more than there is"):
        lax.pad(X[0], 0, [(-3, -2, 0)])
    with pytest.raises(ValueError, match="does not fit"):
        lax.dot_general(X, X[:1], (([0], [0]), ([], [])))


def test_heads_of_queries_share_keys(random, same):
    query, (key, value) = random.normal(size=(3, 4, 2)), random.normal(size=(2, 3, 2, 2))
    bias, mask = random.normal(size=(4, 3, 3)), np.tri(3, dtype=bool)
    scores = np.einsum("qhf,khf->hqk", query, key.repeat(2, 1)) / np.sqrt(2)
    weights = np.exp(scores + bias) * mask
    expected = np.einsum("hqk,khf->qhf", weights / weights.sum(2)[..., None], value.repeat(2, 1))
    same(tracefuse.nn.dot_product_attention(query, key, value, bias, mask), expected)
    same(tracefuse.nn.dot_product_attention(query, key, value, bias, is_causal=True), expected)
