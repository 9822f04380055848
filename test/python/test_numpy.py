"""tracefuse.numpy against NumPy, on seeded random shapes and dtypes, at once and compiled."""

import warnings

import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import raw

INTEGERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()
FLOATS = ["float32", "float64"]
REALS = ["bool", *INTEGERS, *FLOATS, *FLOATS]
NUMBERS = [*REALS, "complex64", "complex128"]
TRIALS = 12


def array(random, shape, dtypes):
    dtype = np.dtype(random.choice(dtypes))
    if dtype.kind in "fc":
        parts = random.uniform(-3, 3, (2, *shape))
        return np.asarray(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0], dtype)
    return np.asarray(
        random.integers(-5 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 6, shape), dtype
    )


def shape(random, least_rank=0, least_size=0):
    sizes = [*[0] * (least_size == 0), *[1, 2, 3, 4, 5, 9] * 3]
    return tuple(map(int, random.choice(sizes, random.integers(least_rank, 4))))


def broadcasting(random, sizes):
    return tuple(n if random.random() < 0.7 else 1 for n in sizes[random.integers(2) :])


@pytest.fixture
def agree(same):
    """Holds `formula(tnp, ...)` against `formula(np, ...)` on some sets of arguments."""

    def check(formula, trials):
        accepted, expected = [], []
        for arguments in trials:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    expected.append(formula(np, *arguments))
            except (TypeError, ValueError, IndexError):
                with pytest.raises((TypeError, ValueError, IndexError)):
                    formula(tnp, *map(tnp.asarray, arguments))
            else:
                accepted.append(arguments)
                same(formula(tnp, *map(tnp.asarray, arguments)), expected[-1])
        assert accepted
        # Every trial is traced. Only the first few become code, which takes far longer.
        for options, count in [({"device": "reference"}, len(accepted)), ({}, 2)]:
            every = tracefuse.function(lambda xs: [formula(tnp, *x) for x in xs], **options)
            same(every(accepted[:count]), expected[:count])

    return check


@pytest.mark.parametrize(
    ("names", "dtypes"),
    [
        (
            """abs acos acosh asin asinh atan atanh conj cos cosh exp expm1 imag isfinite isinf
            isnan log log1p log2 log10 logical_not negative positive real round sign sin sinh
            sqrt square tanh""",
            NUMBERS[1:],
        ),
        ("bitwise_invert ceil exp2 floor nan_to_num rint signbit tan trunc", REALS),
        ("reciprocal angle", ["float32", "float64", "complex128"]),
    ],
)
def test_functions_of_one_array(random, agree, names, dtypes):
    for name in names.split():
        trials = [(array(random, shape(random), dtypes),) for _ in range(TRIALS)]
        trials.append((np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, 2.5], "f4"),))
        agree(lambda xp, x, name=name: getattr(xp, name)(x), trials)


@pytest.mark.parametrize(
    ("names", "dtypes"),
    [
        ("add equal logical_and logical_or logical_xor multiply not_equal subtract", NUMBERS),
        (
            """atan2 bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
            copysign divide greater greater_equal hypot isclose less less_equal logaddexp maximum
            minimum nextafter pow""",
            REALS,
        ),
        ("floor_divide fmod remainder", REALS[1:]),
    ],
)
def test_functions_of_two_arrays_broadcast_and_promote(random, agree, names, dtypes):
    for name in names.split():
        trials = []
        for _ in range(TRIALS):
            x = array(random, shape(random), dtypes)
            y = array(random, broadcasting(random, x.shape), dtypes)
            trials.append((x, y + (y == 0) if "floor_divide" in names else y))
        agree(lambda xp, x, y, name=name: getattr(xp, name)(x, y), trials)


@pytest.mark.parametrize("name", "acos acosh asin asinh atan atanh log log1p log2 sqrt".split())
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_the_sign_of_a_zero_tells_the_side_of_a_branch_cut(agree, name, dtype):
    parts = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2]
    z = np.array([complex(real, imaginary) for real in parts for imaginary in parts], dtype)

    def by_parts(xp, z):
        y = getattr(xp, name)(z)
        return [xp.real(y), xp.imag(y)]

    agree(by_parts, [(z,)])


def test_a_complex_zero_divides_to_infinity(agree):
    z = np.array([1 - 2j, -1, 3j, 0])
    agree(lambda xp, x, y: [xp.real(x / y), xp.imag(x / y)], [(z, 0 * abs(z) + 0j)])
    agree(lambda xp, x, y: xp.isfinite(x**y), [(0 * z, z)])
    assert raw.Xdivy(z[::3], np.zeros(2, complex)).tolist() == [complex(np.inf, -np.inf), 0]


def test_numpy_takes_an_imaginary_number_as_true_and_tensorflows_cast_does_not(agree):
    z = np.array([0, 1j, 1])
    agree(lambda xp, z: [z.astype(bool), xp.logical_not(z), xp.any(z[:2])], [(z,)])
    assert raw.Cast(x=z, DstT=np.dtype(bool)).tolist() == [False, False, True]


def test_awkward_elements_are_exact():
    x = np.array([0.0, -0.0, 1, -1, 0.1, 5e-324, np.inf, np.nan])
    np.testing.assert_array_equal(tnp.nextafter(x[:, None], x), np.nextafter(x[:, None], x))
    assert tnp.sqrt([complex(-4, 0.0), complex(-4, -0.0)]).tolist() == [2j, -2j]
    assert tnp.log1p([-1 + 0j]).tolist() == [complex(-np.inf, 0)]
    assert tnp.floor_divide(1.0, 0.1) == 9
    np.testing.assert_array_equal(tnp.log10(10.0 ** np.arange(16)), np.arange(16))
    np.testing.assert_array_equal(tnp.log2(2.0 ** np.arange(64)), np.arange(64))
    assert (tnp.asarray(np.uint8([0, 255])) > -1).all()
    assert tnp.argmin(x) == tnp.argmax(x) == 7


@pytest.mark.parametrize("dtype", [*NUMBERS, "float16"])
def test_a_python_number_takes_the_dtype_of_an_array(same, dtype):
    x = np.ones(2, dtype)
    for number in (True, 2, 0.5, 1j):
        same(number * tnp.asarray(x), number * x)
        scaled = tracefuse.function(lambda x, k: x * (k * k), device="reference")
        same(scaled(x, number), x * (np.True_ if number is True else number * number))


@pytest.mark.parametrize(
    "name", "all any argmax argmin count_nonzero max mean min prod std sum var".split()
)
def test_reductions(random, agree, name):
    for axis in (None, 0, -1, *([(0, 2), ()] if "arg" not in name else [])):
        trials = [(array(random, shape(random, 1), REALS),) for _ in range(TRIALS)]
        keepdims = axis in (-1, ())
        agree(lambda xp, x, a=axis, k=keepdims: getattr(xp, name)(x, axis=a, keepdims=k), trials)


FORMULAS = """
xp.cumulative_sum(x, axis=-1, include_initial=True)
xp.cumulative_prod(x, axis=0)
xp.cumsum(x)
xp.var(x, axis=0, correction=1)
xp.diff(x, n=2, axis=0, prepend=x[:1], append=x[-1:])
xp.sort(x, axis=0)
xp.argsort(x, stable=True)
xp.searchsorted(xp.sort(xp.ravel(x)), x, side="right")
xp.take_along_axis(x, xp.argsort(x, axis=0, stable=True), axis=0)
xp.take(x, [-1, 0], axis=1)
xp.take(x, [-7, 99], mode="wrap")
xp.where(x > 0, x, 2)
xp.clip(x, 1, 2)
xp.round(x.astype("f8"), 1)
xp.concat([x, x * 0.5], axis=-1)
xp.stack([x, x], axis=-1)
xp.hstack([x, x]), xp.vstack([x, x])
xp.unstack(x, axis=1)
xp.split(x, [1, 3], axis=-1)
xp.expand_dims(x, (0, -1))
xp.squeeze(x)
xp.flip(x), xp.flip(x, axis=1)
xp.roll(x, 3), xp.roll(x, (1, -2), axis=(0, 1))
xp.moveaxis(x, 0, -1), xp.swapaxes(x, 0, 1), x.T, x.mT
xp.tile(x, (2, 1, 1, 3))
xp.repeat(x, 2, axis=0), xp.repeat(x[0], range(x[0].size))
xp.pad(x, 2, constant_values=1), xp.pad(x, (1, 3), "reflect"), xp.pad(x, 1, "edge")
xp.tril(x), xp.triu(x, 1), xp.diagonal(x, -1), xp.trace(x), xp.diag(x.ravel()[:3], 1)
xp.broadcast_to(x, (2, *x.shape)), xp.full_like(x, 1), xp.zeros_like(x, dtype="f4")
tuple(xp.meshgrid(x.ravel()[:2], x.ravel()[:3]))
x @ x.mT, x.ravel() @ x.ravel(), x @ x.ravel()[: x.shape[-1]], x.ravel()[: x.shape[-2]] @ x
xp.tensordot(x, x, ([0], [0])), xp.dot(x, x.mT), xp.vecdot(x, x), xp.outer(x, x)
xp.einsum("...ij,...kj", x, x), xp.einsum("i...,i...,i...->...", x, x, x[:1])
xp.einsum("ii", xp.outer(x, x)), xp.einsum("ii->i", xp.outer(x, x)), xp.einsum("i...->...i", x)
x[0], x[-1, ::-1], x[None, ..., 1:], x[::2, None, -3:-1], x[5:1:-2], x[()], x[9:]
x[[0, -1]], x[:, [0, 0]], x[[0, -1], [-1, 0]], x[[[0], [-1]], ..., [0, -1]], x[0, ..., [0, 0]]
x[None, [0], None, 0], x[..., [0], 0], x[True], x[x.ravel()[0].astype(int) * 0 - 1]
x[x > 0], x[:, x[0] > 0], xp.nonzero(x)
tuple(xp.unique_all(x))
xp.linalg.norm(x), xp.linalg.vector_norm(x, axis=0, ord=1), xp.linalg.matrix_norm(x, ord=xp.inf)
xp.fft.fft(x, 6, 0), xp.fft.ifftn(x), xp.fft.rfft(x, norm="ortho"), xp.fft.irfft(x, 4)
xp.fft.fftshift(x), xp.linalg.diagonal(x, offset=1), xp.linalg.trace(x)
""".strip().splitlines()


@pytest.mark.parametrize("formula", FORMULAS)
def test_formulas(random, agree, formula):
    trials = [(array(random, shape(random, 2, 1), REALS),) for _ in range(TRIALS // 2)]
    agree(eval(f"lambda xp, x: ({formula})"), trials)


@pytest.mark.parametrize(
    "formula",
    [
        "xp.arange(5), xp.arange(7, 1, -2), xp.arange(0.0, 1, 0.3), xp.arange(3, 1, dtype='f4')",
        "xp.linspace(0, 1, 7), xp.linspace(1, [2, 3], 4, endpoint=False), xp.linspace(0, 1, 1)",
        "xp.eye(3, 4, k=1, dtype='i4'), xp.identity(2), xp.ones((2, 0)), xp.full(2, 7)",
        "xp.asarray([[1, 2.5]]), xp.array([True]), xp.asarray(3, dtype='u1')",
    ],
)
def test_creation(agree, formula):
    agree(eval(f"lambda xp: ({formula})"), [()])


def test_linear_algebra(random, agree):
    def formula(xp, a, b):
        la = xp.linalg
        powers = [la.matrix_power(a, n) for n in (0, 5, -1)]
        return la.inv(a), la.det(a), la.solve(a, b), la.cholesky(a @ a.mT), la.cross(a, b), powers

    agree(formula, [(random.uniform(-1, 1, (2, 3, 3)) + 4 * np.eye(3), random.random(3))])


@pytest.mark.parametrize(
    "index",
    ["1", "::-2, 1:", "..., None, 0", "[2, 0], :, [1, 1]", ":, [1, 1, 0]", "x > 0", "1:, [0], 2"],
)
def test_updated_copies(random, same, index):
    x = random.normal(size=(3, 4, 5))
    key = eval(f"np.s_[{index}]")
    values = random.normal(size=x[key].shape)
    added, replaced = x.copy(), x.copy()
    np.add.at(added, key, values)
    replaced[key] = 7

    def update(x, values):
        return x.at[key].add(values), x.at[key].set(7)

    same(update(tnp.asarray(x), values), (added, replaced))
    same(tracefuse.function(update)(x, values), (added, replaced))


def test_slices_need_no_known_sizes(same):
    def slices(x):
        return {"a": x[:, -1], "b": x[None, ::-1, ..., 1:], "c": x[-1], "d": x[1:0]}

    x = np.arange(6, dtype="f4").reshape(2, 3)
    same(tracefuse.function(slices).trace(tracefuse.Type((None, 3)))(x=x), slices(x))


def test_bad_indices_are_refused():
    x = tnp.zeros((2, 3))
    for index in (2, (0, 0, 0), [0, -3], 0.5, np.ones(3, bool)):
        with pytest.raises(IndexError):
            x[index]
    with pytest.raises(tracefuse.Error, match=r"test_numpy.py:\d+.* -3 "):
        tracefuse.function(lambda x, i: x[i])(x, -3)
