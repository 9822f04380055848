"""Random numbers from keys."""

import ctypes
import math

import numpy as np
import pytest

import tracefuse
from tracefuse import Type, function, grad, random, vmap

KEY = np.uint32([0, 42])
COUNT = 20_000


def test_the_generator_is_threefry():
    # The known answer of Random123 for a key and a counter of zeros.
    assert random.fold_in(random.key(0), 0).tolist() == [0x6B200159, 0x99BA4EFE]


@pytest.mark.parametrize("wrap", [lambda f: f, function], ids=["at once", "compiled"])
def test_the_numbers_are_those_of_jax_0_10(wrap, same):
    def draw(seed):
        key = random.key(seed)
        p = np.float32([0.2, 0.3, 0.5])
        return [
            random.split(key, 3)[1],
            random.fold_in(key, 7),
            random.uniform(key, (2, 3), minval=-1, maxval=3)[0],
            random.normal(key, (500,))[:3],
            random.randint(key, (9,), -3, 100000)[:3],
            random.permutation(key, 2000)[:4],
            random.choice(key, 9, (4,), replace=False),
            random.choice(key, 3, (4,), p=p),
        ]

    expected = [
        np.uint32([64467757, 2916123636]),
        np.uint32([2547012911, 1371500959]),
        np.float32([0.95483828, 1.71918869, 1.46508598]),
        np.float32([-0.02830462, 0.46713185, 0.29570296]),
        np.int32([517, 63848, 47715]),
        np.int32([1474, 815, 539, 874]),
        np.int32([7, 4, 2, 5]),
        np.int32([2, 1, 1, 1]),
    ]
    same(wrap(draw)(42), expected)


@pytest.mark.parametrize(
    ("name", "parameters", "mean", "variance"),
    [
        ("uniform", {"dtype": np.float64}, 0.5, 1 / 12),
        ("normal", {}, 0, 1),
        ("truncated_normal", {"lower": -2, "upper": 2}, 0, 0.7737),
        ("lognormal", {"sigma": 0.25}, math.exp(1 / 32), math.expm1(1 / 16) * math.exp(1 / 16)),
        ("exponential", {}, 1, 1),
        ("laplace", {}, 0, 2),
        ("logistic", {}, 0, math.pi**2 / 3),
        ("gumbel", {}, np.euler_gamma, math.pi**2 / 6),
        ("rayleigh", {"scale": 2}, math.sqrt(math.tau), 8 - math.tau),
        ("pareto", {"b": 21}, 21 / 20, 21 / 400 / 19),
        ("geometric", {"p": 0.25}, 4, 12),
        ("bernoulli", {"p": 0.2}, 0.2, 0.16),
        ("rademacher", {}, 0, 1),
        ("categorical", {"logits": np.log([0.5, 0.25, 0.25])}, 0.75, 0.6875),
        ("randint", {"minval": 0, "maxval": 2**40, "dtype": np.int64}, 2**39, 2**80 / 12),
        ("gamma", {"a": 0.7}, 0.7, 0.7),
        ("gamma", {"a": 30.0}, 30, 30),
        ("beta", {"a": 2, "b": 3}, 0.4, 0.04),
        ("chisquare", {"df": 4}, 4, 8),
        ("t", {"df": 10}, 0, 1.25),
        ("poisson", {"lam": 3}, 3, 3),
        ("poisson", {"lam": 12}, 12, 12),
        ("poisson", {"lam": 1e6}, 1e6, 1e6),
    ],
)
def test_a_distribution_has_its_moments(name, parameters, mean, variance):
    draw = function(lambda key: getattr(random, name)(key, shape=(COUNT,), **parameters))
    samples = np.asarray(draw(KEY), float)
    assert abs(samples.mean() - mean) < 4 * math.sqrt(variance / COUNT)
    assert samples.var() == pytest.approx(variance, rel=0.08)


def test_vectors_have_their_moments(same):
    covariance = np.array([[2.0, 1], [1, 3]])
    same(np.cov(random.multivariate_normal(KEY, [1, 2], covariance, (COUNT,)).T), covariance, 0.03)
    same(random.dirichlet(KEY, [1, 3], (COUNT,)).mean(0), np.float32([0.25, 0.75]), 0.01)
    turns = np.asarray(random.orthogonal(KEY, 2, (2000,)))
    same(turns @ turns.mT, np.eye(2, dtype="f4") + 0 * turns)
    assert abs(turns.mean(0)).max() < 0.06
    assert float(np.mean(abs(random.cauchy(KEY, (COUNT,))) < 1)) == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize(
    "draw",
    [
        lambda key: random.normal(key, (3,)),
        lambda key: random.permutation(key, 5),
        lambda key: random.gamma(key, 2.0, (3,)),
    ],
)
def test_each_row_of_a_vmap_draws_from_its_own_key(draw, same):
    keys = random.split(KEY, 3)
    same(function(vmap(draw))(keys), np.stack([draw(key) for key in keys]))


def test_a_library_draws_the_same_numbers(tmp_path, same):
    function(lambda key: random.normal(key, (4,))).trace(Type((2,), np.uint32)).compile(tmp_path)
    library, context = ctypes.CDLL(tmp_path / "libmodel.so"), ctypes.c_void_p()
    drawn = np.zeros(4, np.float32)
    buffers = [(ctypes.c_void_p * 1)(x.ctypes.data) for x in (KEY, drawn)]
    assert (
        library.model_create(1, ctypes.byref(context)) == library.model_run(context, *buffers) == 0
    )
    library.model_destroy(context)
    same(drawn, random.normal(KEY, (4,)))


def test_a_sample_has_a_gradient_only_where_that_is_right(same):
    same(
        grad(lambda high: random.uniform(KEY, (), maxval=high))(np.float32(2)), random.uniform(KEY)
    )
    with pytest.raises(tracefuse.Error, match="no gradient in `a`"):
        grad(lambda a: random.gamma(KEY, a))(2.0)


def test_what_is_no_key_is_refused():
    with pytest.raises(TypeError, match="make one with `key`"):
        random.normal(0)
    with pytest.raises(TypeError, match="vmap"):
        random.normal(random.split(KEY))
    with pytest.raises(ValueError, match="cannot draw 4 of 3"):
        random.choice(KEY, 3, (4,), replace=False)


@pytest.mark.parametrize(
    ("name", "variance"),
    [
        ("he_normal", 2 / 200),
        ("lecun_uniform", 1 / 200),
        ("glorot_normal", 1 / 300),
        ("normal", 1e-4),
    ],
)
def test_first_weights_have_their_variance(name, variance):
    weights = getattr(tracefuse.nn.initializers, name)()(KEY, (4, 50, 100))
    assert float(weights.var()) == pytest.approx(variance, rel=0.05)


def test_orthogonal_weights(same):
    w = tracefuse.nn.initializers.orthogonal(2)(KEY, (3, 5))
    same(w @ w.T, 4 * np.eye(3, dtype=np.float32))
