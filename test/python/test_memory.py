"""Who shares memory with whom: results, copies, DLPack and the buffer protocol."""

import copy
import ctypes

import ml_dtypes
import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp

# Each could give its argument's memory back.
PASSING = """
x.astype(x.dtype), x.copy(), x.flatten(), x.reshape(x.shape), x[...], x[None], x[0], x.real
copy.copy(x), copy.deepcopy(x), tracefuse.stop_gradient(x), +x, abs(x), x.conj(), x.round()
tnp.transpose(x, (0, 1)), tnp.moveaxis(x, 0, 0), tnp.expand_dims(x, ()), tnp.squeeze(x, ())
tnp.broadcast_to(x, x.shape), tnp.broadcast_arrays(x, x), tnp.concat([x]), tnp.vstack([x])
tnp.clip(x), tnp.floor(x), tnp.nan_to_num(x), tnp.diff(x, 0), tnp.pad(x, 0, "edge"), tnp.pad(x, 0)
tnp.einsum("ij->ij", x), tnp.linalg.matrix_power(x, 1), tnp.fft.fftn(x, axes=()), tnp.tile(x, 1)
tnp.sum(x, (), x.dtype), tnp.split(x, 1), tnp.unstack(x), tnp.full(x.shape, x), tnp.flip(x, ())
tnp.zeros_like(x).at[...].set(x), tracefuse.raw.Identity(x), tracefuse.raw.IdentityN([x, x])
tracefuse.function(lambda x: (x, x.ravel(), tnp.nonzero(x)))(x)
tracefuse.function(lambda x: x, device="reference")(x)
tracefuse.vmap(lambda row: row)(x)
tracefuse.while_loop(lambda _: False, lambda y: y, x), tracefuse.scan(lambda c, r: (c, r), x, x)
tracefuse.value_and_grad(lambda y: x)(1.0), tracefuse.parallel.all_reduce(x)
tracefuse.Variable(x).get()
""".strip().splitlines()


@pytest.mark.parametrize("formulas", PASSING)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_no_result_shares_the_callers_memory(formulas, dtype):
    buffer = np.ones((2, 2), dtype)
    results = eval(f"[{formulas}]", globals() | {"x": tnp.asarray(buffer), "copy": copy})
    shared = tracefuse.tree_map(lambda y: np.shares_memory(y, buffer), results)
    assert shared == tracefuse.tree_map(lambda _: False, results)


def test_a_trace_keeps_what_a_shared_array_held():
    buffer = np.ones(3)
    shared = tnp.asarray(buffer)
    f = tracefuse.function(lambda: (shared, shared + 1)).trace()
    buffer[:] = 5
    assert [y.tolist() for y in f().values()] == [[1, 1, 1], [2, 2, 2]]


def test_a_trace_keeps_one_copy_of_an_array_until_that_changes(tmp_path):
    weights = np.ones(10_000)

    @tracefuse.function
    def f(x):
        for _ in range(10):
            x = x + weights
        weights[0] = 5
        return x + weights

    model = f.trace(0.0)
    model.save(tmp_path / "f.pb")
    assert (tmp_path / "f.pb").stat().st_size < 3 * weights.nbytes
    assert model(x=0.0)["result0"][:2].tolist() == [15, 11]


@pytest.mark.parametrize("make", [np.ones, tnp.ones])
@pytest.mark.parametrize("copies", [True, False])
def test_the_copy_argument_is_obeyed(make, copies):
    x = make(4)
    for y in (
        tnp.asarray(x, copy=copies),
        tnp.array(x, copy=copies),
        tnp.astype(x, x.dtype, copy=copies),
        tnp.reshape(x, (2, 2), copy=copies),
        tnp.from_dlpack(x, copy=copies),
        np.from_dlpack(tnp.asarray(x), copy=copies),
    ):
        assert np.shares_memory(x, y) != copies


def test_what_needs_a_copy_is_refused_without_one():
    for x, dtype in [
        (tnp.ones(2), np.float32),
        ([tnp.ones(2)], None),
        (np.ones(2, ">f4"), None),
        (np.ones(4)[::2], None),
        (np.frombuffer(bytes(9), np.float32, offset=1), None),
    ]:
        with pytest.raises(ValueError, match="copy"):
            tnp.asarray(x, dtype, copy=False)


def test_dlpack_is_read_only_or_a_copy():
    class FirstVersion:
        def __dlpack__(self, **_):
            return x.__dlpack__()

    x = tnp.ones(2)
    assert not np.from_dlpack(x).flags.writeable
    assert np.from_dlpack(x, copy=True).flags.writeable
    old = np.from_dlpack(FirstVersion())
    assert old.tolist() == [1, 1] and not np.shares_memory(old, x)
    for options in ({"copy": False}, {"dl_device": (2, 0)}, {"stream": 1}):
        with pytest.raises(BufferError):
            x.__dlpack__(**options)


def test_a_buffer_is_in_fortran_order_only_if_that_is_c_order_too():
    api, view, fortran_order = ctypes.pythonapi, ctypes.create_string_buffer(256), 0x58
    with pytest.raises(BufferError, match="Fortran"):
        api.PyObject_GetBuffer(ctypes.py_object(tnp.ones((2, 3))), view, fortran_order)
    assert api.PyObject_GetBuffer(ctypes.py_object(tnp.ones((1, 3))), view, fortran_order) == 0
    api.PyBuffer_Release(view)


def test_an_object_that_means_more_than_its_buffer_is_refused():
    masked = np.ma.array([1.0, 1e9], mask=[False, True])
    for f in (tnp.sum, tnp.asarray, tracefuse.function(tnp.sum)):
        f(np.ones(2))
        for x in (masked, np.datetime64("2020-01-01"), np.timedelta64(1, "s")):
            with pytest.raises(TypeError):
                f(x)
    with pytest.raises(TypeError, match="filled"):
        tnp.sum([masked, masked])
    assert tnp.sum(np.ma.array([1.0, 2.0])) == 3


def test_any_byte_but_zero_is_true():
    x = np.uint8([2, 255, 0, 1]).view(bool)
    assert tnp.sum(x) == tracefuse.function(tnp.sum)(x) == 3


def test_a_bfloat16_result_is_its_own():
    x = np.ones(2, ml_dtypes.bfloat16)
    y = tnp.ravel(x)
    x[:] = 3
    assert y.tolist() == [1, 1]
