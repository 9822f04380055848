"""tracefuse.numpy against NumPy where a dtype ends, at once and compiled."""

import itertools

import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp

COMPARISONS = "equal not_equal less less_equal greater greater_equal".split()


@pytest.fixture(params=["at once", "compiled"])
def wrap(request):
    return tracefuse.function if request.param == "compiled" else lambda f: f


def ends(dtype):
    limits = np.iinfo(dtype)
    return np.array([limits.min, 0, 44, limits.max // 2, limits.max // 2 + 1, limits.max], dtype)


def compare_all(xp, a, b):
    return [getattr(xp, name)(*pair) for name in COMPARISONS for pair in ((a, b), (b, a))]


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint64"])
def test_a_python_int_is_compared_and_clips_by_value(same, wrap, dtype):
    compare = wrap(lambda x, n: compare_all(tnp, x, n))
    clip = wrap(lambda x, n: tnp.clip(x, -n, n))
    for n in (-1, 44, 300, 2**32, 2**63 - 1):
        same(compare(x := ends(dtype), n), compare_all(np, x, n))
        same(clip(x, abs(n)), np.array([max(min(int(y), abs(n)), -abs(n)) for y in x], dtype))


def test_signed_and_unsigned_integers_compare_exactly(same, wrap):
    a, b = ends("int64")[:, None], ends("uint64")
    same(wrap(lambda a, b: compare_all(tnp, a, b))(a, b), compare_all(np, a, b))


@pytest.mark.parametrize(
    "f", [tnp.add, tnp.maximum, lambda x, n: tnp.asarray(x).at[0].set(n)], ids=["+", "max", "set"]
)
def test_a_python_int_that_does_not_fit_is_refused(wrap, f):
    f, x = wrap(f), np.uint8([0])
    assert f(x, 255) == 255
    for n in (256, -1):
        with pytest.raises(
            (OverflowError, tracefuse.Error), match="out of (range|bounds) for uint8"
        ):
            f(x, n)


def test_an_explicit_cast_wraps_round(wrap):
    assert wrap(lambda m: tnp.where(m, -1, 0).astype(np.uint8))(True) == 255


def test_booleans_total_as_booleans(same, wrap):
    def totals(xp, x):
        names = ("sum", "prod", "cumsum", "cumprod")
        return [xp.trace(x, dtype=bool), *(getattr(xp, name)(x, 1, bool) for name in names)]

    x = np.array([[1, 1, 0], [0, 2, -2], [0, 0, 0]])
    same(wrap(lambda x: totals(tnp, x))(x), totals(np, x))


@pytest.mark.parametrize("name", ["remainder", "floor_divide", "fmod"])
def test_division_has_numpys_zeros_and_infinities(wrap, name):
    a, b = np.transpose(
        list(itertools.product([0.0, -0.0, 4, -4, 1, -1, np.inf, -np.inf], repeat=2))
    )
    found, expected = np.asarray(wrap(getattr(tnp, name))(a, b)), getattr(np, name)(a, b)
    assert repr(found.tolist()) == repr(expected.tolist())


@pytest.mark.parametrize("x", [np.float64([1e-310, 1e-320]), np.float32([1e-40, 1e-44])])
def test_a_denormal_is_itself_or_zero(wrap, x):
    def functions(xp, x):
        return xp.stack([xp.log(x), x**0.01, x**-0.01])

    found = np.asarray(wrap(lambda x: functions(tnp, x))(x))
    assert (np.isclose(found, functions(np, x), atol=0) | (found == functions(np, 0 * x))).all()


def test_an_upper_factor_comes_from_the_upper_triangle(same, wrap):
    x = np.array([[4, 2 + 1j], [0, 3]])
    same(wrap(lambda x: tnp.linalg.cholesky(x, upper=True))(x), np.linalg.cholesky(x, upper=True))


def test_unique_keeps_one_nan_and_unique_values_each(same, wrap):
    x = np.array([np.nan, 1, np.nan, 1])
    same(wrap(tnp.unique)(x), np.unique(x))
    same(wrap(tnp.unique_values)(x), np.array([1, np.nan, np.nan]))


def test_an_axis_past_int32_can_be_sliced():
    def slices(x):
        return [x[-1], x[:3], x[2**31 :: 2]]

    for size, shapes in [(2**31 + 8, [(), (3,), (4,)]), (None, [(), (None,), (None,)])]:
        model = tracefuse.function(slices).trace(tracefuse.Type((size,), np.uint8))
        assert [each.shape for each in model.outputs.values()] == shapes


def test_a_list_is_converted_before_its_parts_meet():
    assert tnp.asarray([tnp.ones((), "f2"), 0.1], "f8").tolist() == [1, 0.1]


@pytest.mark.parametrize(
    "formula",
    [
        "tnp.pad(x, 1.5)",
        "tnp.var(x, dtype=int)",
        "tnp.fft.rfft(x * 1j)",
        "tnp.linalg.matrix_power(x, 1)",
        "tnp.diag(x[None])",
    ],
)
def test_what_has_no_right_answer_is_refused(formula):
    with pytest.raises((TypeError, ValueError)):
        eval(formula, {"tnp": tnp, "x": tnp.ones((2, 3))})
