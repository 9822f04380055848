"""The functions of tracefuse.numpy that the array API's core lacks, against NumPy's."""

import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "v": RANDOM.normal(size=7),
    "w": RANDOM.normal(size=4),
    "m": RANDOM.normal(size=(3, 4)),
    "s": RANDOM.normal(size=(2, 3, 3)),
    "z": RANDOM.normal(size=(4, 3)) + 1j * RANDOM.normal(size=(4, 3)),
    "n": np.array([[1, np.nan, -np.inf, 0], [np.nan, np.nan, 2, 0], [3, np.nan, np.inf, -8]]),
    "i": np.array([3, 0, 3, 1, 5]),
}

# Each is evaluated with `xp` as NumPy, and as tracefuse.numpy both at once and in a trace.
EXPRESSIONS = """
xp.median(m), xp.median(m, 0), xp.median(s, (0, 2), keepdims=True), xp.median(i), xp.median(n, 1)
[xp.quantile(m, [0, 0.3, 1], 1, method=k) for k in "linear lower higher nearest midpoint".split()]
xp.percentile(s, [10, 50], (1, 2), keepdims=True), xp.ptp(m, 1), xp.average(m, 1, w), xp.average(m, None, m * m)
xp.cov(m), xp.cov(m, rowvar=False, bias=True), xp.cov(w, m[0]), xp.cov(v), xp.cov(z), xp.corrcoef(m)
xp.nansum(n[:2], 0), xp.nanprod(n, 1), xp.nanmax(n, 0), xp.nanmin(n, 1), xp.nanmean(n, 0), xp.nanmax(i)
xp.nanvar(n, 0), xp.nanstd(n[1], ddof=1), xp.nanargmax(n, 1), xp.nanargmin(n), xp.nanvar(z)
xp.digitize(v, xp.sort(w)), xp.digitize(i, xp.asarray([5, 3, 1]), right=True)
xp.histogram(v, 3), xp.histogram(i, xp.asarray([0.0, 3, 5])), xp.histogram(v, 2, (-1, 1), True, v * v)
xp.interp(v, xp.sort(w), m[0]), xp.interp(i, xp.asarray([1, 3]), w[:2], -1, 9), xp.interp(v, w[:1], w[1:2])
[f(a, b, k) for f in (xp.convolve, xp.correlate) for a, b in ((v, w), (w, v), (v[:3], w), (v[:2], w)) for k in ("full", "same", "valid")]
xp.convolve(i, i[:2]), xp.correlate(z[0], z[1, :2], "full")
xp.trapezoid(m), xp.trapezoid(m, w), xp.trapezoid(m, m * m, axis=0), xp.trapezoid(i, dx=2)
xp.gradient(v), xp.gradient(m, 0.5), xp.gradient(m, xp.sort(w), axis=1), xp.gradient(i)
xp.polyval(w, m), xp.vander(w), xp.vander(i, 2, True), xp.logspace(0, 2, 3), xp.geomspace(-1, -8, 4)
xp.append(m, w), xp.column_stack([w, m.T]), xp.dstack([w, w]), xp.block([[m, m[:, :1]], [w, v[0]]])
xp.atleast_1d(v[0]), xp.atleast_2d(v, m), xp.atleast_3d(v[0], v, m), xp.array_split(v, 3), xp.hsplit(m, 2), xp.vsplit(m, [1])
xp.delete(m, [0, -1], 1), xp.fliplr(m), xp.flipud(m), xp.rot90(m), xp.rot90(s, -1, (2, 1)), xp.tri(2, 3, 1)
xp.select([v > 1, v > 0], [v, -v], 9), xp.isin(i, xp.asarray([3, 5])), xp.array_equal(n, n, True), xp.array_equal(v, w)
m[xp.ix_(i[1:4:2], i[:2])], xp.lexsort([v[:5], i]), xp.unravel_index(i, (2, 3)), xp.ravel_multi_index((i, i), (6, 7))
xp.cbrt(n), xp.deg2rad(i), xp.degrees(v), xp.divmod(i, 2), xp.fabs(i), xp.fmax(n, m), xp.fmin(m, n), xp.heaviside(n, 0.5)
xp.iscomplex(z), xp.isreal(v), xp.isneginf(n), xp.isposinf(n), xp.logaddexp2(m, w), xp.sinc(v), xp.sinc(v / 50), xp.sinc(i)
xp.sum(m, 1, where=w > 0), xp.prod(v, where=v > 0), xp.mean(m, 0, where=m > -0.9), xp.polyfit(v, v**3, 2), xp.polyfit(w, m.T, 1)
xp.apply_along_axis(xp.diag, 1, s), xp.apply_along_axis(xp.sum, 0, m), xp.vectorize(lambda a, b: (a * b, a))(m, w)
xp.r_[v, 1, i], xp.r_[0:3, w], xp.c_[m, v[:3]], xp.mgrid[0:2, 0:1:3j], xp.ogrid[0:2, 1:3], xp.diagflat(m, 1), xp.hanning(5), xp.hamming(4), xp.blackman(3)
xp.insert(v, 2, 9), xp.insert(m, 1, v[:3], 1), xp.insert(m, [3, 1], m[:, :2], 1), xp.insert(m, -1, w), xp.insert(m, slice(0, 3, 2), w, 0)
xp.piecewise(v, [v < 0, v < -0.2], [abs, xp.exp, 7]), xp.piecewise(v, [v > 0], [xp.sqrt])
xp.inner(m, w), xp.vdot(z, z), xp.kron(m, w), xp.kron(s, m)
xp.fft.hfft(z), xp.fft.ihfft(m, norm="ortho"), xp.fft.hfft(z, 5, 0, "forward"), xp.fft.fft2(s), xp.fft.ifft2(z)
xp.fft.rfftn(s), xp.fft.irfftn(z), xp.fft.rfft2(m, (2, 5)), xp.fft.irfft2(z, (3, 5)), xp.fft.fftfreq(5, 0.1), xp.fft.rfftfreq(4)
xp.linalg.eigvalsh(s), xp.linalg.eigvalsh(z[:3], "U"), abs(xp.linalg.eigh(s)[1]), xp.sort(abs(xp.linalg.eigvals(s)))
[abs(x) for x in (*xp.linalg.qr(z), *xp.linalg.qr(m, "complete"), xp.linalg.qr(s, "r"))]
[abs(x) for x in (*xp.linalg.svd(z, False), *xp.linalg.svd(s))], xp.linalg.svdvals(m), [*xp.linalg.slogdet(s)]
xp.linalg.pinv(z), xp.linalg.pinv(xp.outer(w, v)), xp.linalg.matrix_rank(xp.outer(w, v)), xp.linalg.lstsq(m.T, w)[:2]
[xp.linalg.matrix_norm(s, ord=k) for k in ("nuc", 2, -2)], xp.linalg.cond(s), xp.linalg.cond(s, 1), xp.linalg.multi_dot([w, m.T, m, w])
""".strip().splitlines()  # noqa: E501


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("expression", EXPRESSIONS, ids=lambda text: text[:24])
def test_it_gives_what_numpy_gives(expression, same):
    def ours(arrays):
        return eval(expression, {"xp": tnp} | arrays)

    expected = eval(expression, {"xp": np} | ARRAYS)
    arrays = tracefuse.tree_map(tnp.asarray, ARRAYS)
    same(ours(arrays), expected, 1e-12)
    same(tracefuse.function(ours, device="reference")(arrays), expected, 1e-12)


def test_sizes_that_depend_on_values(same):
    i, m = ARRAYS["i"], ARRAYS["m"]
    same(
        (tnp.bincount(i), tnp.argwhere(m > 0), tnp.flatnonzero(i)),
        (np.bincount(i), np.argwhere(m > 0), np.flatnonzero(i)),
    )
    same(tracefuse.function(lambda i: tnp.bincount(i, length=4))(i), np.bincount(i)[:4])
    same(tnp.where(m > 0), np.where(m > 0))
    with pytest.raises(tracefuse.TracedValueError, match="length"):
        tracefuse.function(tnp.bincount)(i)


def test_updates_apply_once_for_each_mention(same):
    x, at = tnp.asarray([1.0, 2, 3]), np.array([0, 2, 0])
    same(
        (x.at[at].multiply(2), x.at[at].subtract(1), x.at[1:].multiply(0)),
        tuple(np.array([[4.0, 2, 6], [-1, 2, 2], [1, 0, 0]])),
    )


@pytest.mark.parametrize("trans", ["N", "T", "C"])
@pytest.mark.parametrize("lower", [False, True])
def test_a_triangular_solve_reads_one_triangle(trans, lower, same):
    a, b = ARRAYS["z"][:3], ARRAYS["z"][3]
    for unit in (False, True):
        triangle = np.tril(a) if lower else np.triu(a)
        triangle = np.where(np.eye(3) * unit, 1, triangle)
        matrix = {"N": triangle, "T": triangle.T, "C": triangle.T.conj()}[trans]
        same(
            tnp.linalg.solve_triangular(a, b, trans, lower, unit), np.linalg.solve(matrix, b), 1e-12
        )


def test_complex_numbers_can_be_told_apart(same):
    z = np.array([1 + 2j, 1 - 1j, -3j, 1 + 2j])
    same([*tnp.unique_all(z)], [*np.unique(z, True, True, True)])


def test_put_along_axis_gives_a_copy(same):
    m, expected = ARRAYS["m"], ARRAYS["m"].copy()
    np.put_along_axis(expected, m.argmax(1, keepdims=True), 9, 1)
    same(tnp.put_along_axis(m, m.argmax(1, keepdims=True), 9, 1, inplace=False), expected)
    with pytest.raises(ValueError, match="inplace=False"):
        tnp.put_along_axis(m, m.argmax(1, keepdims=True), 9, 1)


def test_zeros_that_the_array_api_prescribes():
    assert not tnp.signbit(tnp.sign(-0.0))
    assert tnp.tanh(np.array([complex(np.inf, y) for y in range(50)])).tolist() == [1] * 50
