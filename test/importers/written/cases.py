"""What the scripts here share. Each case is a folder with a model, its inputs and its results."""

import pathlib
import shutil

import numpy as np

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape).astype("f4")


def new_case(name):
    """The path at which the case's model is to be written."""
    folder = pathlib.Path(__file__).parent / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return folder / "model"


def record(model, inputs, run):
    """Keeps the results of the second call, which differ from the first's if there is state."""
    run(**inputs)
    np.savez_compressed(model.parent / "inputs.npz", **inputs)
    np.savez_compressed(model.parent / "expected.npz", **run(**inputs))


def record_saved_model(model, inputs):
    import tensorflow as tf

    (model / "fingerprint.pb").unlink()
    loaded = tf.saved_model.load(str(model))
    serve = loaded.signatures["serving_default"]
    record(model, inputs, lambda **xs: serve(**{k: tf.constant(x) for k, x in xs.items()}))
