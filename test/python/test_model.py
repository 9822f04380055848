"""Saving, loading, drawing and compiling ahead of time."""

import ctypes
import re

import numpy as np
import pytest

import tracefuse
import tracefuse.numpy as tnp
from tracefuse import Type

W = np.float32([[1, 2], [3, 4], [5, 6]])
X = np.float32([[1, 0, -1], [2, 2, 2]])


@tracefuse.function
def layer(x, weights):
    return {"y": x @ weights["w"]}


@pytest.mark.parametrize("name", ["layer.pb", "layer.pbtxt", "saved_model"])
def test_a_saved_function_loads_with_its_names(tmp_path, same, name):
    traced = layer.trace(Type((None, 3)), {"w": W})
    (traced.save if "." in name else traced.save_model)(tmp_path / name)
    model = tracefuse.load(tmp_path / name)
    assert model.inputs == {"x": Type((None, 3)), "weights_w": Type((3, 2))}
    assert model.outputs == {"y": Type((None, 2))}
    same(model({"x": X.astype(float), "weights_w": W}), {"y": X @ W})
    same(tracefuse.grad(lambda w: model(x=X, weights_w=w)["y"])(W), X.T @ np.ones((2, 2), "f4"))


def test_a_type_is_the_same_however_it_is_spelt():
    types = {Type([None, 3], "int32"), Type((None, 3), np.int32)}
    assert [str(each) for each in types] == ["int32[?,3]"]


def test_wrong_inputs_are_named(tmp_path):
    model = layer.trace(X, {"w": W})
    for inputs, message in [
        ({"x": X}, r"'weights_w' \(float32\[3,2\]\) needs a value"),
        ({"x": X, "x:0": X}, "given twice"),
        ({"z": X}, "no input 'z'; the inputs are"),
        ({"x": W, "weights_w": W}, r"'x' must be float32\[2,3\]"),
    ]:
        with pytest.raises(tracefuse.Error, match=message):
            model(inputs)
    with pytest.raises(tracefuse.Error, match="missing.pb"):
        tracefuse.load(tmp_path / "missing.pb")


def test_a_library_takes_any_batch(tmp_path, same):
    tracefuse.function(lambda x: tnp.tanh(x @ W)).trace(Type((None, 3))).compile(tmp_path, "net")
    library, context = ctypes.CDLL(str(tmp_path / "libnet.so")), ctypes.c_void_p()
    y = np.empty((2, 2), np.float32)
    pointers = [ctypes.byref(ctypes.c_void_p(array.ctypes.data)) for array in (X, y)]
    assert library.net_create(1, ctypes.byref(context)) == 0
    assert library.net_run_batch(context, ctypes.c_size_t(2), *pointers) == 0
    library.net_destroy(context)
    same(y, np.tanh(X @ W))


def test_a_notebook_shows_a_picture():
    assert re.search("<svg.*MatMul", layer.trace(X, {"w": W})._repr_svg_(), re.DOTALL)
