"""Arrays that stay on a GPU. The simulator runs nothing until someone waits, so a missing wait
shows as NaNs."""

import gc

import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import cuda

X = np.arange(12, dtype="float32").reshape(3, 4)


def on_gpu(x):
    return cuda.asarray(x, device="cuda-sim")


class Foreign:
    """Another library's array, which notes the streams that it is asked for."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "complex64"])
def test_an_array_comes_back_as_it_went_also_through_dlpack(dtype):
    for x in (X.astype(dtype), np.zeros((0, 2), dtype), np.ones((), dtype)):
        back = cuda.from_dlpack(Foreign(on_gpu(x))).numpy()
        assert back.dtype == x.dtype and back.shape == x.shape and (back == x).all()


def test_results_stay_there_and_feed_the_next_call():
    traces = []

    @tracefuse.function
    def step(state, rate):
        traces.append(1)
        return {"x": state["x"] * rate + 1}

    assert np.asarray(step({"x": X}, 2.0)["x"]).tolist() == (X * 2 + 1).tolist()
    state = {"x": on_gpu(X)}
    for _ in range(3):
        state = step(state, 2.0)
    gc.collect()
    assert repr(state["x"]) == "GpuArray(float32[3,4] on cuda-sim)"
    assert state["x"].numpy().tolist() == (X * 8 + 7).tolist()
    assert len(traces) == 2


def test_a_model_takes_another_librarys_array_on_the_default_stream_beside_a_hosts():
    kind = tracefuse.Type((None, 4))
    model = tracefuse.function(lambda x, y: {"sum": x + y}).trace(kind, kind)
    foreign = Foreign(on_gpu(X))
    result = model(x=foreign, y=X.astype("float64"))["sum"]
    assert foreign.streams == [1]
    del foreign
    assert result.numpy().tolist() == (2 * X).tolist()


def test_a_call_reads_variables_and_reports_a_failed_check_at_once():
    scale = tracefuse.Variable(np.float32(3))
    assert tracefuse.function(lambda x: x * scale)(on_gpu(X)).numpy().tolist() == (3 * X).tolist()
    gather = tracefuse.function(lambda x, i: tracefuse.raw.GatherV2(x, i, 0))
    with pytest.raises(tracefuse.Error, match="index 5 is out of range"):
        gather(on_gpu(X), on_gpu(np.array([5])))


def test_what_cannot_stay_there_is_refused():
    x = on_gpu(X)
    with pytest.raises(TypeError, match="call its `numpy`"):
        tnp.sin(x)
    with pytest.raises(TypeError, match="not on a GPU"):
        cuda.from_dlpack(X)
    with pytest.raises(ValueError, match="no CUDA stream"):
        x.__dlpack__(stream=0)
    with pytest.raises(tracefuse.Error, match="is no GPU"):
        cuda.asarray(X, device="cpu")
    with pytest.raises(tracefuse.Error, match="host"):
        tracefuse.function(lambda x: tracefuse.raw.Where(x > 3))(x)
    total = tracefuse.Variable(X)
    with pytest.raises(tracefuse.Error, match="writes variables"):
        tracefuse.function(lambda x: (total.assign(x), x)[1])(x)
