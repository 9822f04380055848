"""Files that TensorFlow itself wrote, by tensorflow_files/write.py."""

import pathlib
import shutil

import numpy as np
import pytest

import tracefuse

FILES = pathlib.Path(__file__).parent / "tensorflow_files"


@pytest.mark.parametrize("name", ["saved_model", "frozen.pb", "model.ckpt.meta", "model.ckpt"])
def test_each_format_gives_tensorflows_result(name, same):
    expected = np.load(FILES / "expected.npz")
    model = tracefuse.load(FILES / name, outputs=["scores"])
    assert model.inputs == {"images": tracefuse.Type((None, 4, 4, 1))}
    same(model(images=expected["images"])["scores"], expected["scores"])


def test_a_changed_weight_fails_tensorflows_checksum(tmp_path):
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)
    shard = tmp_path / "model.ckpt.data-00000-of-00001"
    shard.write_bytes(shard.read_bytes()[:-1] + b"\x01")
    with pytest.raises(tracefuse.Error, match="checksum"):
        tracefuse.load(tmp_path / "model.ckpt", outputs=["scores"])
