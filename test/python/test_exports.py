"""Files that TensorFlow and JAX wrote, through Python and the command line."""

import pathlib
import subprocess

import numpy as np
import pytest

import tracefuse
from tracefuse import _command

WRITTEN = pathlib.Path(__file__).parents[1] / "importers/written"


def test_an_input_with_a_default_may_be_left_out(same, tmp_path):
    path, x = WRITTEN / "defaults/model", np.float32([2, 4])
    model = tracefuse.load(path)
    same(model(x=x)["y"], x * np.float32(2.5))
    same(model(x=x, gain=np.float32(3))["y"], x * 3)
    with pytest.raises(tracefuse.Error, match="'x'.*needs a value"):
        model(gain=np.float32(3))

    np.save(tmp_path / "x.npy", x)
    command = [_command.PROGRAM, "run", path, "--input", "x=x.npy", "--save", "y.npz"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    same(np.load(tmp_path / "y.npz")["y"], x * np.float32(2.5))


def test_a_jax_function_is_differentiated_and_mapped(same):
    model, x = tracefuse.load(WRITTEN / "energy/model"), np.float32([[0, 1, 2], [3, 4, 5]])
    slopes = tracefuse.vmap(tracefuse.grad(lambda x: model(input_0=x)["output_0"]))(x)
    same(slopes, np.sin(x) + x * np.cos(x))


@pytest.mark.parametrize("name", ["attention", "branches_in_a_loop", "looping", "tables"])
def test_compiled_code_gives_the_second_calls_results(name, same):
    model = tracefuse.load(WRITTEN / name / "model")
    inputs = dict(np.load(WRITTEN / name / "inputs.npz"))
    model(inputs)
    same(model(inputs), dict(np.load(WRITTEN / name / "expected.npz")), 2e-5)
