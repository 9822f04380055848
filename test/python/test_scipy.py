"""tracefuse.scipy, against closed forms."""

import math
import statistics

import numpy as np
import pytest

from tracefuse import function, grad
from tracefuse.scipy import linalg, special, stats


@pytest.mark.parametrize("lower", [False, True])
def test_a_cholesky_factor_solves(lower, random, same):
    z = random.normal(size=(4, 3)) + 1j * random.normal(size=(4, 3))
    a, b = z.T.conj() @ z, z[0]
    same(linalg.cho_solve(linalg.cho_factor(a, lower), b), np.linalg.solve(a, b), 1e-12)


def test_special_functions(same):
    x = np.float64(0.25)
    found = [special.erfc(x), special.gammaln(x), special.digamma(1), special.xlogy(0, 0)]
    same(found, [math.erfc(x), math.lgamma(x), -np.euler_gamma, 0.0], 1e-12)
    same([special.erf(special.erfinv(x)), special.expit(special.logit(x))], [x, x])


def test_gamma_has_its_sign_and_beta_its_digits(same):
    x = [-2.5, -1.5, -0.5, 0.5, 30]
    same(special.gamma(np.float32([*x, -1, 0])), np.float32([*map(math.gamma, x), np.nan, np.inf]))
    same(special.betaln(np.float32(1), np.float32(1e6)), np.float32(-math.log(1e6)))


def test_entropies_have_their_limits(same):
    same(special.entr(np.array([-1, 0, 0.5])), np.array([-np.inf, 0, math.log(2) / 2]))
    p, q = np.array([[0, 0, 1, 1, -1], [0, 1, 0, 0.5, 1]])
    same(special.rel_entr(p, q), np.array([0, 0, np.inf, math.log(2), np.inf]))


@pytest.mark.parametrize("x", [-30.0, -10.5, -9.5, -1.0, 0.0, 3.0])
def test_log_ndtr_keeps_its_digits_in_both_tails(x):
    expected = math.log(math.erfc(-x / math.sqrt(2)) / 2)
    assert float(special.log_ndtr(np.float64(x))) == pytest.approx(expected, rel=1e-12)
    assert float(special.log_ndtr(np.float32(x))) == pytest.approx(expected, rel=1e-5)
    slope = math.exp(-x * x / 2 - expected) / math.sqrt(math.tau)
    assert float(grad(special.log_ndtr)(np.float32(x))) == pytest.approx(slope, rel=1e-4)


def test_the_exponential_of_a_skew_matrix_turns(same):
    angles = np.array([0, 0.1, 5, 300])
    c, s = np.cos(angles), np.sin(angles)
    skew = np.multiply.outer(angles, [[0, -1], [1, 0]])
    same(function(linalg.expm)(skew), np.moveaxis([[c, -s], [s, c]], 2, 0), 1e-12)
    assert np.isnan(linalg.expm(skew, max_squarings=2)).all((1, 2)).tolist() == [0, 0, 0, 1]


def test_special_matrices():
    assert linalg.block_diag([1, 2], [[3], [4]]).tolist() == [[1, 2, 0], [0, 0, 3], [0, 0, 4]]
    assert linalg.toeplitz([1, 2], [0, 3, 4]).tolist() == [[1, 3, 4], [2, 1, 3]]
    assert linalg.toeplitz([1, 2j]).tolist() == [[1, -2j], [2j, 1]]


# Each is at 0.25 and at -1 before it is moved and scaled.
@pytest.mark.parametrize(
    ("name", "parameters", "densities"),
    [
        ("norm", [], [statistics.NormalDist().pdf(x) for x in (0.25, -1)]),
        ("cauchy", [], [16 / 17 / math.pi, 0.5 / math.pi]),
        ("t", [2], [(2 + 1 / 16) ** -1.5, 3**-1.5]),
        ("laplace", [], [math.exp(-0.25) / 2, math.exp(-1) / 2]),
        ("uniform", [], [1, 0]),
        ("expon", [], [math.exp(-0.25), 0]),
        ("gamma", [3], [math.exp(-0.25) / 32, 0]),
        ("beta", [2, 3], [12 * 0.25 * 0.75**2, 0]),
    ],
)
def test_densities(name, parameters, densities, same):
    def density(x):
        return getattr(stats, name).pdf(x, *parameters, loc=1, scale=2)

    x = np.float32([1.5, -1])
    same(function(density, device="reference")(x), np.float32(densities) / 2)
    assert np.isfinite(grad(lambda x: density(x)[0])(x)[0])


def test_probabilities(same):
    same(stats.bernoulli.pmf(np.arange(-1, 3), 0.25), np.array([0, 0.75, 0.25, 0]))
    same(stats.poisson.pmf(np.array([-1, 0, 0.5, 3]), 2), np.array([0, 1, 0, 8 / 6]) / math.e**2)


def test_the_normal_distribution(random, same):
    x, p = np.float64(0.5), statistics.NormalDist(1, 2).cdf(0.5)
    found = [f(x, 1, 2) for f in (stats.norm.cdf, stats.norm.sf, stats.norm.logcdf)]
    same([*found, stats.norm.ppf(p, 1, 2)], [p, 1 - p, math.log(p), x])
    points, mean = random.normal(size=(4, 3)), random.normal(size=3)
    cov = points.T @ points
    squares = ((points - mean) @ np.linalg.inv(cov) * (points - mean)).sum(1)
    expected = -(squares + np.linalg.slogdet(math.tau * cov)[1]) / 2
    same(stats.multivariate_normal.logpdf(points, mean, cov), expected, 1e-10)
