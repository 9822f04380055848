"""Gradients against finite differences, and mapping and control flow against Python's loops."""

import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import cond, grad, nn, scan, value_and_grad, vmap, while_loop

NAMES = {"tnp": tnp, "nn": nn, "cond": cond, "scan": scan, "vmap": vmap, "grad": grad}
FORMULAS = """
tnp.tanh(x @ x.T) / (2 + tnp.sin(x[:, :3])) ** 2
tnp.logaddexp(x, x[0]) + tnp.logaddexp(x, x) + tnp.hypot(x, 2) + tnp.log2(abs(x)) + tnp.exp2(x)
tnp.clip(x, -0.5, 0.5) + tnp.where(x > 0, x * x, x) + tnp.copysign(x, x[0]) + x % 0.7
x.std(0) + x.prod(0) + x.max(0) + tnp.cumsum(x, 1)[0] + tnp.linalg.norm(x, axis=0)
tnp.sign(x + 1j).real + tnp.nextafter(x, 9)
tnp.sort(x, 0)[::-1] * tnp.roll(x, 1) + tnp.pad(x, 1, "reflect")[2:, :-2]
x[[0, 0, 2], [1, 1, 3]] * tnp.take_along_axis(x, tnp.argsort(x), 1)[:, 0] * tnp.diagonal(x)
x.at[1:, ::2].set(x[0, 0]).at[[0, 0]].add(x[1]) ** 2
tnp.einsum("ij,kj,kl->il", x, x, x)
tnp.linalg.solve(x @ x.T + tnp.eye(3), x)
abs(tnp.fft.fft(x))
nn.attention(x, x, nn.gelu(nn.layer_norm(x, x[0])), causal=True)
nn.max_pool(nn.conv(x[None, :, :, None], x[:2, :2, None, None]), 2)
nn.softmax_cross_entropy(x, [0, 3, 1]) + nn.logsumexp(x, 1)
cond(x[0, 0] > 0, lambda: tnp.sin(x), lambda: x * x)
scan(lambda h, row: (tnp.tanh(h * row + x[0]), h), x[1], x)[1]
vmap(lambda row: tnp.outer(row, x[0]) @ row)(x)
grad(lambda y: tnp.sin(y * x[0]).sum())(x)
""".strip().splitlines()


@pytest.mark.parametrize("formula", FORMULAS)
def test_gradients_match_finite_differences(random, same, formula):
    f, x = eval(f"lambda x: {formula}", dict(NAMES)), random.normal(size=(3, 4))
    weights = random.normal(size=f(tnp.asarray(x)).shape)

    def loss(x):
        return (f(tnp.asarray(x)) * weights).sum()

    steps = np.eye(x.size).reshape(-1, *x.shape) * 1e-6
    expected = np.reshape([float(loss(x + h) - loss(x - h)) / 2e-6 for h in steps], x.shape)
    same(grad(loss)(x), expected, 1e-6)
    same(grad(tracefuse.function(loss))(x), expected, 1e-6)


def test_a_gradient_has_the_structure_of_its_argument(same):
    def f(parameters, x):
        return parameters["w"][0] * x * x + tracefuse.stop_gradient(x), {"x": x}

    for g in (f, tracefuse.function(f)):
        found = value_and_grad(g, (0, 1), has_aux=True)({"w": [2.0], "unused": 1.0}, 3.0)
        same(found, ((21.0, {"x": 3.0}), ({"w": [9.0], "unused": 0.0}, 12.0)))


def test_integers_have_no_gradient():
    with pytest.raises(TypeError, match=r"argument 0\['n'\] is of int64"):
        grad(lambda p: p["n"] * 1.0)({"n": 3})


@pytest.mark.parametrize("wrap", [lambda f: f, tracefuse.function], ids=["at once", "compiled"])
class TestEitherWay:
    def test_vmap_takes_nested_axes(self, random, same, wrap):
        w, x = random.normal(size=(3, 2)), random.normal(size=(3, 5))
        mapped = vmap(wrap(lambda p: {"y": p["x"] @ p["w"]}), ({"w": None, "x": 1},), -1)
        same(mapped({"w": w, "x": x}), {"y": w.T @ x})

    def test_a_python_number_in_a_branch_or_a_carry_takes_the_arrays_dtype(self, same, wrap):
        x = np.float32([1, 2, 3])
        doubled = wrap(lambda x: cond(x[0] < 0, lambda: 0, lambda: x[0]) * x[1])
        same([doubled(x), doubled(-x)], [np.float32(2), np.float32(0)])
        running = wrap(lambda x: scan(lambda total, row: (total + row, row), 0, x, reverse=True))
        same(running(x), (np.float32(6), x))

    def test_each_trip_runs_once_while_a_python_number_takes_its_dtype(self, same, wrap):
        trips, x = tracefuse.Variable(0), np.float32([1, 2, 3])

        def add(total, row):
            trips.assign_add(1)
            return total + row, total

        same(wrap(lambda x: scan(add, 0, x))(x), (np.float32(6), np.float32([0, 1, 3])))
        wrap(lambda x: while_loop(lambda n: n < 2, lambda n: add(n, x[0])[0], 0))(x)
        assert trips == 5

    def test_a_loop_runs_until_its_condition_fails(self, same, wrap):
        def collatz(n):
            def step(state):
                n = state["n"]
                return {"steps": state["steps"] + 1, "n": tnp.where(n % 2 == 0, n // 2, 3 * n + 1)}

            return while_loop(lambda state: state["n"] > 1, step, {"n": n, "steps": 0})["steps"]

        assert wrap(collatz)(27) == 111

    def test_a_bounded_loop_has_a_gradient(self, same, wrap):
        def power(x):
            return while_loop(lambda y: y < 20, lambda y: y * x, x, max_iterations=8)

        same(grad(wrap(power))(3.0), 27.0)

    def test_a_carry_cannot_change_its_type(self, wrap):
        with pytest.raises(
            TypeError, match=r"carry\[0\] must stay float64\[2\], but is float64\[\]"
        ):
            wrap(lambda x: scan(lambda c, _: ([c[0].sum()], None), [x], length=2))(np.ones(2))


def test_a_scan_stacks_a_dict_by_its_keys():
    def step(carry, row):
        return carry, {"a": row, "b": -row} if row > 1 else {"b": -row, "a": row}

    stacks = scan(step, 0, np.array([1, 2]))[1]
    assert (stacks["a"].tolist(), stacks["b"].tolist()) == ([1, 2], [-1, -2])
