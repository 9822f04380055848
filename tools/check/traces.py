#!/usr/bin/env python3
"""Run in TensorFlow what the examples trace_and_save and train_cnn wrote to FOLDER.

    check_traces.py FOLDER

Beside each graph or SavedModel is a .npz file with its inputs, and with what tracefuse computed.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf


def run_graph(path: Path, recorded: dict[str, np.ndarray]) -> np.ndarray:
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        return np.asarray(session.run("y:0", {"w:0": recorded["w"], "x:0": recorded["x"]}))


def train_twice(folder: Path, recorded: dict[str, np.ndarray]) -> np.ndarray:
    """The second loss shows that the first step's gradients reached the variables."""
    step = tf.saved_model.load(str(folder)).signatures["serving_default"]
    batch = {name: tf.constant(recorded[name]) for name in ("images", "labels")}
    return np.array([step(**batch)["loss"] for _ in range(2)])


def train_twice_in_sessions(folder: Path, recorded: dict[str, np.ndarray]) -> np.ndarray:
    """The same as TensorFlow Serving loads it, with a checkpoint between the steps."""
    losses = []
    with tempfile.TemporaryDirectory() as scratch:
        for is_second in (False, True):
            with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                meta = tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
                saver = tf.compat.v1.train.Saver(saver_def=meta.saver_def)
                if is_second:
                    saver.restore(session, f"{scratch}/step")
                signature = meta.signature_def["serving_default"]
                feeds = {info.name: recorded[key] for key, info in signature.inputs.items()}
                losses.append(session.run(signature.outputs["loss"].name, feeds))
                saver.save(session, f"{scratch}/step", write_meta_graph=False)
    return np.array(losses)


def agrees(what: str, found: np.ndarray, expected: np.ndarray) -> bool:
    print(f"{what}: off by at most {np.abs(found - expected).max():.1e}")
    return found.shape == expected.shape and np.allclose(found, expected, rtol=1e-5, atol=1e-6)


def main(folder: Path) -> int:
    graphs = [
        agrees(path.name, run_graph(path, recorded), recorded["y"])
        for path in sorted(folder.glob("*.pb"))
        for recorded in [dict(np.load(path.with_suffix(".npz")))]
    ]
    recorded = dict(np.load(folder / "cnn.npz"))
    models = [
        agrees(f"cnn, {train.__name__}", train(folder / "cnn", recorded), recorded["loss"])
        for train in (train_twice, train_twice_in_sessions)
    ]
    return 0 if graphs and all(graphs + models) else 1


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
