"""Forward mode, Jacobians, custom derivatives, and how they compose."""

import functools
import json
import subprocess

import numpy as np
import pytest
from library import Library

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import (
    _command,
    checkpoint,
    custom_jvp,
    custom_vjp,
    function,
    grad,
    hessian,
    jacfwd,
    jacrev,
    jvp,
    linearize,
    vjp,
    vmap,
)

X = np.array([0.5, -1.0, 2.0])
A = np.array([[1.0, 2, 3], [4, 5, 7]])
either_way = pytest.mark.parametrize("wrap", [lambda f: f, function], ids=["at once", "compiled"])


@either_way
@pytest.mark.parametrize("jacobian", [jacfwd, jacrev])
def test_a_jacobian_nests_the_arguments_in_the_results(wrap, jacobian, same):
    def f(p, x):
        return {"y": tnp.sin(p["a"] @ x), "z": (x * x).sum()}, x.argmax()

    slopes = np.cos(A @ X)
    found, aux = wrap(jacobian(f, (0, 1), has_aux=True))({"a": A}, X)
    by_a = np.einsum("i,ij,k->ijk", slopes, np.eye(2), X)
    same(found, {"y": ({"a": by_a}, slopes[:, None] * A), "z": ({"a": 0 * A}, 2 * X)})
    assert aux == 2


@either_way
def test_second_derivatives_agree_in_every_order_of_modes(wrap, same):
    def f(x):
        return tnp.exp(A @ x / 9).sum()

    expected = A.T @ np.diag(np.exp(A @ X / 9)) @ A / 81
    for outer in (jacfwd, jacrev):
        for inner in (jacfwd, jacrev, grad):
            same(wrap(outer(inner(f)))(X), expected)
    same(wrap(vmap(hessian(f)))(np.stack([X, X])), np.stack([expected, expected]))


def test_a_linearised_function_runs_once_and_serves_many_times(same):
    calls = []

    def f(x):
        calls.append(x)
        return x**2 if x[0] > 0 else x

    _, push = linearize(f, X)
    _, pull = vjp(f, X)
    same((push(np.ones(3)), vmap(push)(np.eye(3))), (2 * X, np.diag(2 * X)))
    same((pull(np.ones(3)), function(pull)(X)), ((2 * X,), (2 * X * X,)))
    assert len(calls) == 2


def test_an_inner_derivative_does_not_confuse_an_outer_one():
    def outer(x):
        return x * jvp(lambda y: x + y, (x,), (1.0,))[1]

    assert jvp(outer, (3.0,), (1.0,))[1] == grad(outer)(3.0) == 1


def test_a_loop_needs_no_bound_in_forward_mode(same):
    def root(a):
        return tracefuse.while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, a)

    same(function(jacfwd(root))(np.float64(4)), 0.25, 1e-9)
    same(function(jacfwd(jacfwd(root)))(np.float64(4)), -1 / 32, 1e-7)
    with pytest.raises(tracefuse.Error, match="max_iterations.*forward mode"):
        function(grad(root))(np.float64(4))


def test_complex_derivatives_are_adjoint_and_a_jacobian_asks_for_holomorphy(same):
    z, t = np.complex128(1 + 2j), np.complex128(0.5 - 1j)
    same(jvp(tnp.square, (z,), (t,))[1], 2 * z * t)
    same(vjp(tnp.square, z)[1](t), (np.conj(2 * z) * t,))
    same(grad(lambda z: abs(z) ** 2)(z), 2 * z)  # The way uphill. JAX gives its conjugate.
    for jacobian in (jacfwd, jacrev):
        same(jacobian(tnp.square, holomorphic=True)(z), 2 * z)
        with pytest.raises(TypeError, match="holomorphic"):
            jacobian(tnp.square)(z)


def test_a_tangent_must_fit_its_value():
    with pytest.raises(
        TypeError, match=r"tangents\[0\]\['w'\] must be float64\[3\], but is float64\[2\]"
    ):
        jvp(lambda p: p["w"], ({"w": X},), ({"w": X[:2]},))
    with pytest.raises(TypeError, match="must be a tuple of 1, but is a tuple of 2"):
        jvp(tnp.sin, (X,), (X, X))


@custom_jvp
def softplus(x):
    return tnp.log(1 + tnp.exp(x))


@softplus.defjvp
def softplus_jvp(primals, tangents):
    return softplus(*primals), tangents[0] / (1 + tnp.exp(-primals[0]))


@functools.partial(custom_vjp, nondiff_argnums=[0])
def fixed_point(step, a, start, trips=50):
    return tracefuse.while_loop(
        lambda s: s[1] < trips, lambda s: (step(a, s[0]), s[1] + 1), (start, 0)
    )[0]


def fixed_point_fwd(step, a, start, trips):
    x = fixed_point(step, a, start, trips)
    return x, (a, x)


def fixed_point_bwd(step, residuals, dx):
    by_a, by_x = grad(step, (0, 1))(*residuals)
    return dx * by_a / (1 - by_x), None, None


fixed_point.defvjp(fixed_point_fwd, fixed_point_bwd)


@either_way
@pytest.mark.parametrize("derivative", [grad, jacfwd])
class TestCustomRules:
    def test_a_forward_rule_serves_both_modes(self, wrap, derivative, same):
        x = np.array([0.0, 1000.0])
        same(wrap(vmap(derivative(softplus)))(x), np.array([0.5, 1]))
        same(wrap(derivative(lambda x: vmap(softplus)(x).sum()))(x), np.array([0.5, 1]))
        same(wrap(derivative(derivative(softplus)))(x[0]), 0.25)

    def test_a_reverse_rule_serves_both_modes(self, wrap, derivative, same):
        def root(a):
            return fixed_point(lambda a, x: (x + a / x) / 2, a, start=a, trips=9)

        same(wrap(derivative(root))(np.float64(4)), 0.25)
        same(wrap(derivative(derivative(root)))(np.float64(4)), -1 / 32)

    def test_a_rule_holds_inside_a_loop(self, wrap, derivative, same):
        def f(x):
            return tracefuse.fori_loop(0, 2, lambda _, y: softplus(y * 2) - y * 1.5, x)

        same(wrap(derivative(f))(np.float64(300)), 0.25)

    def test_what_the_function_captures_keeps_its_derivative(self, wrap, derivative, same):
        def f(w):
            scaled = custom_vjp(lambda x: x * w)
            scaled.defvjp(lambda x: (x * w, None), lambda _, dy: (100 * dy,))
            return scaled(w + 1)

        same(wrap(derivative(f))(np.float64(2)), 103.0)


def test_a_rule_that_does_not_fit_is_refused():
    f = custom_vjp(lambda x: x)
    with pytest.raises(TypeError, match="defvjp"):
        f(X)
    f.defvjp(lambda x: (x, None), lambda _, dy: dy)
    with pytest.raises(TypeError, match="bwd must give a tuple of 1"):
        grad(f)(X)
    f.defvjp(lambda x: (x, None), lambda _, dy: (dy[:1],))
    with pytest.raises(TypeError, match=r"must be float64\[3\], but is float64\[1\]"):
        function(grad(f))(X)


def test_a_checkpoint_gives_the_same_gradient_in_less_memory(tmp_path, random, same):
    w, x = random.normal(size=(64, 64)) / 8, random.normal(size=(512, 64))

    def gradient(wrap):
        def loss(w, x):
            for _ in range(4):
                x = wrap(lambda x: functools.reduce(lambda x, _: tnp.tanh(x @ w), range(6), x))(x)
            return x.sum()

        return function(grad(loss))

    def arena_bytes(f):
        f.trace(w, x).save(tmp_path / "f.pb")
        command = [_command.PROGRAM, "bench", tmp_path / "f.pb", "--runs", "1", "--json"]
        return json.loads(subprocess.check_output(command))["arena_bytes"]

    plain, lean = gradient(lambda f: f), gradient(checkpoint)
    same(lean(w, x), plain(w, x), 1e-10)
    assert arena_bytes(lean) < 0.7 * arena_bytes(plain)


@either_way
def test_a_checkpoint_composes(wrap, same):
    f = checkpoint(lambda x, power: {"y": tnp.sin(x) ** power})
    second = vmap(hessian(lambda x: f(x, 1)["y"]))
    same(wrap(second)(X), -np.sin(X))


class TestACompiledFunctionUnderATape:
    def test_is_traced_once_and_has_all_derivatives(self, same):
        calls = []

        @function
        def f(x, k):
            calls.append(x)
            return tnp.sin(x) * k, tracefuse.stop_gradient(x)

        def g(x):
            y, constant = f(x, 2)
            return y if float(constant) > 0 else -y

        for x in (0.5, 1.5):
            same((grad(g)(x), jacfwd(g)(x)), (2 * np.cos(x),) * 2)
            same((grad(grad(g))(x), hessian(g)(x)), (-2 * np.sin(x),) * 2)
        assert len(calls) == 1

    def test_sees_an_operand_as_it_was(self):
        product = function(lambda x, y: x * y)

        def f(x):
            scratch = np.array([3.0, 4, 5])
            y = product(x, scratch)
            scratch[:] = 0
            return y

        assert [grad(f)(X).tolist() for _ in range(2)] == [[3, 4, 5]] * 2

    def test_follows_what_it_captures(self):
        box = {"w": 1.0}
        scaled = function(lambda x: x * box["w"])
        scaled(3.0)

        def f(w):
            box["w"] = w
            return scaled(3.0) * w

        assert [grad(f)(w) for w in (2.0, 5.0)] == [12, 30]

    def test_runs_op_by_op_where_a_graph_has_no_gradient(self):
        doubled = function(lambda x: tracefuse.while_loop(lambda y: y < 5, lambda y: 2 * y, x))
        branching = function(lambda x: 3 * x if x > 0 else x)
        assert [grad(lambda x: branching(doubled(x)))(1.0) for _ in range(2)] == [24, 24]


def test_vmap_maps_keyword_arguments(same):
    def f(x, *, y, scale, mode):
        return x * y * scale if mode == "product" else x

    same(vmap(f)(X, y=X, scale=2, mode="product"), 2 * X * X)


def test_a_forgotten_aux_value_is_named():
    with pytest.raises(
        TypeError, match=r"has_aux the function must give a pair, but it gives float64\[2\]"
    ):
        grad(lambda x: x[:2], has_aux=True)(X)


def test_gradients_for_each_row_compile_for_a_variable_batch(tmp_path, random, same):
    w = random.normal(size=(3, 4))

    def loss(w, x, label):
        return -tracefuse.nn.log_softmax(tnp.tanh(x @ w))[label]

    @function
    def per_row(x, label):
        return {"y": vmap(grad(loss), (None, 0, 0))(w, x, label)}

    model = per_row.trace(tracefuse.Type((None, 3), float), tracefuse.Type((None,), np.int32))
    model.compile(tmp_path, "net", shapes={"x": ("n", 3), "label": ("n",)}, dims={"n": (1, 40)})
    with Library(tmp_path) as library:
        for n in (1, 7, 40):
            inputs = {
                "x": random.normal(size=(n, 3)),
                "label": random.integers(4, size=n, dtype="i4"),
            }
            same(library(inputs), per_row(**inputs))


def test_gradients_for_each_row_take_any_batch(tmp_path):
    slopes = function(vmap(grad(lambda x: tnp.tanh(A @ x))))
    slopes.trace(tracefuse.Type((None, 3), float)).compile(tmp_path, "net")
    assert json.loads((tmp_path / "net.json").read_text())["dynamic_batch"]


def test_one_row_does_not_broadcast_against_a_variable_batch():
    model = function(vmap(lambda x, y: x + y)).trace(*[tracefuse.Type((None,), float)] * 2)
    with pytest.raises(tracefuse.Error, match="different numbers of rows"):
        model(x=X[:1], y=X)


def test_a_scan_takes_any_length(same):
    def running(xs):
        return tracefuse.scan(lambda total, x: (total + x,) * 2, 0.0, xs)[1]

    model = function(running).trace(tracefuse.Type((None,), float))
    for n in (0, 1, 3):
        same(model(xs=X[:n])["result0"], X[:n].cumsum())


def test_a_wide_recurrence_has_its_gradient_and_runs_forwards_once_after_saving(random, tmp_path):
    def loss(w, xs):
        return tracefuse.scan(lambda h, x: (tnp.tanh(h @ w + x),) * 2, xs[0] * 0, xs)[1].sum()

    w, xs = random.normal(0, 0.1, (96, 96)), random.normal(0, 1, (23, 2, 96))
    states = [np.zeros((2, 96))]
    for x in xs:
        states.append(np.tanh(states[-1] @ w + x))
    expected, carried = np.zeros_like(w), 0
    for before, after in zip(states[-2::-1], states[:0:-1], strict=True):
        delta = (1 + carried) * (1 - after**2)
        expected, carried = expected + before.T @ delta, delta @ w.T
    step = function(tracefuse.value_and_grad(loss))
    np.testing.assert_allclose(step(w, xs)[1], expected, rtol=1e-9, atol=1e-9)

    step.trace(w, xs).save(tmp_path / "step.pb")
    command = [_command.PROGRAM, "dump", tmp_path / "step.pb", "--format=text", "--after=lower"]
    assert subprocess.check_output(command, text=True).count("prim.tanh") == 1
