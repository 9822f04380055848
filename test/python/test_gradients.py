"""Gradients that could silently be lost or wrong."""

import concurrent.futures
import copy
import math
import pickle

import ml_dtypes
import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import grad, parallel, raw, stop_gradient, vmap

X = np.array([1.0, 2.0])


def on_another_thread(x):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(tnp.sin, x).result()


@pytest.mark.parametrize(
    "escape",
    [
        np.sin,
        np.array,
        np.from_dlpack,
        on_another_thread,
        lambda x: math.sin(x[0]),
        lambda x: complex(x[0]).real,
        lambda x: x[0].item(),
        lambda x: x.tolist(),
        lambda x: np.array([x, x]),
        lambda x: np.float64(x[0]),
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: np.asarray(x.astype(ml_dtypes.bfloat16)).astype(float),
        lambda x: raw.Const(value=x),
        lambda x: tnp.arange(x[0], 5),
        lambda x: vmap(lambda row: row * np.asarray(x))(X),
        lambda x: grad(lambda y: y * float(x[0]))(1.0),
    ],
)
def test_a_value_leaves_the_gradient_only_as_a_declared_constant(escape):
    with pytest.raises(tracefuse.TracedValueError, match="stop_gradient"):
        grad(lambda x: tnp.sum(escape(x * 1)))(X)
    assert grad(lambda x: tnp.sum(escape(stop_gradient(x))) + x)(X).tolist() == [1, 1]


def test_a_differentiated_array_is_no_buffer():
    with pytest.raises(BufferError):
        grad(memoryview)(X)


def test_python_can_print_and_branch_on_a_differentiated_array():
    def f(x):
        assert (str(x), f"{x[0]:.1f}") == ("[1. 2.]", "1.0") and "[1., 2.]" in repr(x)
        return x[tnp.nonzero(x)] * int(x[1]) * float(tnp.floor(x[1])) if x[0] else x, x

    gradient, aux = grad(f, has_aux=True)(X)
    assert (gradient.tolist(), np.asarray(aux).tolist()) == ([4, 4], [1, 2])


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        lambda x: copy.deepcopy({"x": x})["x"],
        lambda x: x.copy(),
        lambda x: x.astype(float),
        lambda x: tnp.array([x[0], x[1]]),
        lambda x: tnp.reshape(x, 2, copy=True),
        lambda x: tnp.reshape(x, 2, copy=False),
        tnp.from_dlpack,
    ],
)
def test_a_copy_carries_the_gradient(duplicate):
    def f(x):
        return duplicate(x) ** 2

    assert grad(f)(X).tolist() == grad(tracefuse.function(f))(X).tolist() == [2, 4]


def test_a_variable_carries_the_gradient():
    def f(x):
        total = tracefuse.Variable(x)
        total *= x
        total.assign_add(x)
        return total

    assert grad(f)(X).tolist() == [3, 5]


def test_a_converted_input_carries_the_gradient(same):
    model = tracefuse.function(lambda x: {"y": x * x}).trace(np.ones(2, np.float32))
    same(grad(lambda x: model(x=x)["y"])(X), 2 * X)
    with pytest.raises(tracefuse.Error, match="converting would change"):
        grad(lambda x: model(x=x)["y"])(X * 1e100)


def test_moving_a_value_between_replicas_is_refused():
    device = parallel.ParallelDevice(2)
    for move in (device.broadcast, device.shard, device.unpack, lambda x: device.pack([x, x])):
        with pytest.raises(tracefuse.Error, match="has no gradient"):
            grad(move)(X)


@pytest.mark.parametrize("wrap", [lambda x: x, tnp.asarray])
def test_a_gradient_sees_an_operand_as_it_was(wrap):
    def f(x):
        scratch = np.array([3.0, 4.0])
        y = x * wrap(scratch)
        scratch[:] = 0
        return y

    assert grad(f)(X).tolist() == [3, 4]


@pytest.mark.parametrize("wrap", [lambda f: f, tracefuse.function], ids=["at once", "compiled"])
class TestEitherWay:
    def test_only_the_last_write_to_a_place_counts(self, wrap):
        def f(rows):
            return tnp.zeros((2, 2)).at[np.array([0, 1, 0])].set(rows) * np.array([[1, 2], [3, 4]])

        expected = [[0, 0], [3, 4], [1, 2]]
        assert grad(wrap(f))(np.ones((3, 2))).tolist() == expected
        assert vmap(grad(wrap(f)))(np.ones((2, 3, 2))).tolist() == [expected] * 2

    @pytest.mark.parametrize(("n", "dtype"), [(1, "f8"), (2, "c16"), (3, "f4"), (6, "f8")])
    def test_the_gradient_of_a_determinant_is_the_cofactors(self, random, same, wrap, n, dtype):
        def of_rank(rank):
            left = random.integers(-2, 3, (n, rank)) * (1 + 1j if dtype == "c16" else 1)
            return left @ random.integers(-2, 3, (rank, n))

        def cofactor(a, i, j):
            return (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))

        batch = np.array([of_rank(rank) for rank in (n + 2, n - 1, n - 1, max(n - 2, 0), 0)])
        cofactors = [[cofactor(a, i, j) for i, j in np.ndindex(n, n)] for a in batch]
        expected = np.reshape(cofactors, batch.shape).conj().astype(dtype)
        same(grad(wrap(tnp.linalg.det))(batch.astype(dtype)), expected)
        same(vmap(grad(wrap(tnp.linalg.det)))(batch.astype(dtype)), expected)

    def test_a_determinant_has_higher_derivatives(self, same, wrap):
        a = np.array([[2, 1j, 0], [1, 3, 1], [0, 2, 4]])
        cubic = np.poly1d(np.poly(-a).real)
        f = wrap(lambda t: tnp.linalg.det(a + t * np.eye(3)).real)
        for order in (1, 2, 3):
            same((f := grad(f))(0.5), cubic.deriv(order)(0.5))

    def test_the_gradient_of_tile_can_be_mapped(self, same, wrap):
        x = np.arange(6.0).reshape(2, 3)
        same(vmap(grad(wrap(lambda x: tnp.sin(tnp.tile(x, (2, 2))))))(x), 4 * np.cos(x))

    def test_a_remainder_of_zero_has_its_gradient(self, wrap):
        assert grad(wrap(lambda x: x % np.array([1.0, -1.0])))(X).tolist() == [1, 1]

    def test_a_guarded_product_has_its_slope_at_zero(self, same, wrap):
        def slopes(op, pole):
            return grad(wrap(lambda x: op(x, np.array([3.0, pole]))))(np.zeros(2))

        same(slopes(tracefuse.raw.Xlogy, 0), np.array([np.log(3), 0]))
        same(slopes(tracefuse.raw.Xlog1py, -1), np.array([np.log(4), 0]))
        same(slopes(tracefuse.raw.Xdivy, 0), np.array([1 / 3, 0]))

    def test_a_running_product_has_third_derivatives_at_three_zeros(self, wrap):
        slopes = grad(wrap(lambda x: tnp.cumprod(x)[-1]))
        curvatures = grad(lambda x: slopes(x)[2])
        assert grad(lambda x: curvatures(x)[0])(np.array([0.0, 0, 0, 2])).tolist() == [0, 2, 0, 0]

    def test_a_running_product_has_fourth_derivatives_at_four_zeros(self, wrap):
        f = wrap(lambda x: tnp.cumprod(x)[-1])
        for i in (3, 2, 0):
            f = (lambda slopes, i: lambda x: slopes(x)[i])(grad(f), i)
        assert grad(f)(np.array([0.0, 0, 0, 0, 2])).tolist() == [0, 2, 0, 0, 0]

    def test_a_running_products_slope_outlives_an_underflow(self, wrap):
        x = np.float32([2.0**-100, 2.0**-100, 3])
        slopes = grad(wrap(lambda x: tnp.cumprod(x)[-1]))(x)
        assert slopes.tolist() == [3 * 2.0**-100, 3 * 2.0**-100, 0]

    def test_a_running_product_is_curved_at_two_zeros(self, wrap):
        # The sum is a + ab + abc, whose slope along c is ab, and along b is a + ac.
        slopes = grad(wrap(tnp.cumprod))
        assert grad(lambda x: slopes(x)[1])(np.array([0.0, 0, 3])).tolist() == [4, 0, 0]
