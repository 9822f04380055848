#!/usr/bin/env python3
"""Have TensorFlow write one small network in each of its formats, and record what it computes.

    write.py FOLDER

test_tensorflow_files.py reads the result, and needs no TensorFlow.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(2, 4, 4, 1)).astype(np.float32)
FILTER = RANDOM.normal(size=(3, 3, 1, 2)).astype(np.float32)
WEIGHTS = RANDOM.normal(size=(8, 3)).astype(np.float32)


def network(images: tf.Tensor, kernel: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    pooled = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(images, kernel, 1, "SAME")), 2, 2, "VALID")
    logits = tf.reshape(pooled, [-1, 8]) @ weights
    (halved,) = tf.while_loop(lambda x: tf.reduce_max(abs(x)) > 1, lambda x: [x / 2], [logits])
    return tf.nn.softmax(halved, name="scores")


def write_saved_model(folder: Path) -> np.ndarray:
    module = tf.Module()
    module.kernel, module.weights = tf.Variable(FILTER), tf.Variable(WEIGHTS)

    @tf.function(input_signature=[tf.TensorSpec([None, 4, 4, 1], name="images")])
    def serve(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"scores": network(images, module.kernel, module.weights)}

    shutil.rmtree(folder, ignore_errors=True)
    tf.saved_model.save(module, str(folder), signatures=serve)
    (folder / "assets").rmdir()
    return serve(IMAGES)["scores"].numpy()


def write_tensorflow_1(folder: Path) -> None:
    """A checkpoint that holds its weights in two slices, and the same graph frozen."""
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph, v1.Session() as session:
        kernel = v1.get_variable("kernel", initializer=FILTER, use_resource=False)
        halves = v1.fixed_size_partitioner(2)
        weights = v1.get_variable("weights", WEIGHTS.shape, partitioner=halves, use_resource=False)
        network(v1.placeholder(tf.float32, [None, 4, 4, 1], "images"), kernel, weights)
        session.run(v1.global_variables_initializer())
        for part, value in zip(weights, np.split(WEIGHTS, 2), strict=True):
            part.load(value, session)
        v1.train.Saver().save(session, str(folder / "model.ckpt"), write_state=False)
        frozen = v1.graph_util.convert_variables_to_constants(
            session, graph.as_graph_def(), ["scores"]
        )
    (folder / "frozen.pb").write_bytes(frozen.SerializeToString())


def main() -> None:
    folder = Path(sys.argv[1])
    np.savez(
        folder / "expected.npz", images=IMAGES, scores=write_saved_model(folder / "saved_model")
    )
    write_tensorflow_1(folder)


if __name__ == "__main__":
    main()
