import numpy as np
import pytest

import tracefuse


@pytest.fixture
def random(request):
    """Seeded by the test's name."""
    return np.random.default_rng(list(request.node.name.encode()))


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def _assert_same(found, expected, tolerance=None):
    def compare(got, want):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want)
            return
        roundings = 2 if want.dtype == np.float16 else 64
        allowed = tolerance or roundings * np.finfo(want.dtype).eps
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=allowed, atol=allowed * scale)

    tracefuse.tree_map(compare, found, expected)


@pytest.fixture
def same():
    """Asserts equal structures, dtypes and shapes, and elements that differ only by rounding."""
    return _assert_same
