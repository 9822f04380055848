"""Writes the cases that come from TensorFlow. It needs tensorflow and keras."""

import os
from unittest import mock

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import numpy as np
import tensorflow as tf
from cases import new_case, normal, record, record_saved_model
from keras.src.backend.tensorflow import rnn

v1 = tf.compat.v1


def traced(function, inputs):
    specs = {key: tf.TensorSpec(x.shape, x.dtype, key) for key, x in inputs.items()}
    return tf.function(function).get_concrete_function(**specs)


def save(function, inputs, **parts):
    model, module = new_case(function.__name__), tf.Module()
    module.parts = parts
    tf.saved_model.save(module, str(model), traced(function, inputs))
    record_saved_model(model, inputs)


def write_frozen():
    model = new_case("frozen")
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder("float32", (None, 3), "x")
        keys = tf.constant([0, 2], tf.int64)
        scales = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, [2.0, 3.0]), 1)
        y = tf.nn.relu(x @ v1.Variable(normal(3, 2)))
        tf.multiply(y, scales.lookup(tf.argmax(x, 1))[:, None], "y")
        session.run([v1.global_variables_initializer(), v1.tables_initializer(name="tables")])
        graph = v1.graph_util.convert_variables_to_constants(
            session, session.graph_def, ["y", "tables"]
        )
        model.write_bytes(graph.SerializeToString())
        record(
            model,
            {"x": np.eye(3, dtype="f4") * 2 - 0.5},
            lambda x: {"y": session.run("y:0", {"x:0": x})},
        )


def write_training():
    w = tf.Variable(normal(3, 3) / 2)

    def descend(loss, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = loss(x)
        dx, dw = tape.gradient(value, [x, w])
        w.assign_sub(0.01 * dw)
        return {"loss": value, "dx": tf.convert_to_tensor(dx)}

    def either(y, row):
        return tf.cond(
            row[0] > 0, lambda: tf.tanh(y @ w + row), lambda: y * tf.sin(tf.reduce_sum(row))
        )

    def repeat(y, count):
        return tf.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, tf.sin(y @ w)), (0, y))[1]

    def branches_in_a_loop(x):
        return descend(lambda x: tf.reduce_sum(tf.scan(either, x, tf.ones((1, 3))) ** 2), x)

    def loops_in_branches(x, n):
        def loss(x):
            def step(i, y):
                return i + 1, repeat(y, i + 1) * y

            def nested():
                return tf.while_loop(lambda i, y: i < n, step, (0, x))[1]

            return tf.reduce_sum(
                tf.switch_case(n, [lambda: x * x, lambda: either(x, x[0]), nested])
            )

        return descend(loss, x)

    save(branches_in_a_loop, {"x": np.abs(normal(3, 3)) * np.float32([[1], [-1], [1]])}, w=w)
    save(loops_in_branches, {"x": normal(2, 3), "n": np.int32(2)}, w=w)


def write_tables():
    keys = tf.constant([40, -(2**63), 7], tf.int64)
    fixed = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, [1, 2, 3]), -1)
    rows = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [0.5, 1.5])
    rows.insert(keys, normal(3, 2))

    def tables(x):
        found = {"id": fixed.lookup(x), "row": rows.lookup(x), "size": fixed.size()}
        rows.insert(x, found["row"] * 2)
        rows.remove(x[0, :1])
        keys, values = rows.export()
        return found | {"keys": tf.sort(keys % 100), "total": tf.reduce_sum(values, 0)}

    save(tables, {"x": np.int64([[7, 8], [-(2**63), 40]])}, fixed=fixed, rows=rows)


def write_draws():
    generator = tf.random.Generator.from_seed(3)

    def draws(x):
        older = {"resource": generator.state.handle, "algorithm": 1, "shape": [3]}
        bounds = {"minval": np.int64(-4), "maxval": np.int64(9)}
        results = [generator.normal([3]), tf.raw_ops.StatefulUniformInt(**older, **bounds)]
        tf.raw_ops.RngSkip(resource=generator.state.handle, algorithm=1, delta=5)
        for op in ["Uniform", "StandardNormalV2", "TruncatedNormal", "UniformFullInt"]:
            results.append(getattr(tf.raw_ops, f"Stateful{op}")(**older))
        return {f"y{i}": y for i, y in enumerate([*results, tf.random.shuffle(x, seed=2)])}

    save(draws, {"x": np.arange(10, dtype="i4")}, generator=generator)


def write_defaults():
    module, usual = tf.Module(), tf.constant(2.5)
    module.f = tf.function(
        lambda x, gain=usual: {"y": x * gain},
        input_signature=[tf.TensorSpec([2], name="x"), tf.TensorSpec([], name="gain")],
    )
    model = new_case("defaults")
    tf.saved_model.save(module, str(model), module.f)
    record_saved_model(model, {"x": normal(2), "gain": np.float32(3)})


def write_keras():
    network = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    network.set_weights([normal(3, 2), normal(2)])
    model = new_case("keras_saved_by_tensorflow")
    tf.saved_model.save(network, str(model))
    record_saved_model(model, {"inputs": normal(2, 3)})


def write_cudnn():
    """These ops need a GPU, so the results are those of the same layers without them."""
    x, mask = normal(2, 3, 2), np.array([[1, 1, 0], [1, 1, 1]], bool)
    lstm = keras.layers.LSTM(2, return_sequences=True, zero_output_for_mask=True)
    gru = keras.layers.GRU(2, go_backwards=True)
    for layer in lstm, gru:
        layer.build(x.shape)
        layer.set_weights([normal(*w.shape) for w in layer.weights])

    model, weights = new_case("cudnn"), [lstm.get_weights(), gru.get_weights()]
    # Keras puts the gates in cuDNN's order only where TensorFlow is built for CUDA.
    build = {"is_cuda_build": True, "is_rocm_build": False}
    with (
        tf.Graph().as_default() as graph,
        mock.patch.object(tf.sysconfig, "get_build_info", lambda: build),
    ):
        fed, zeros = v1.placeholder("float32", x.shape, "x"), tf.zeros((2, 2))
        a, b = tf.nest.map_structure(tf.constant, weights)
        steps = rnn._cudnn_lstm(fed, zeros, zeros, *a, tf.constant(mask), False, False, True)[1]
        tf.identity(steps, "lstm")
        tf.identity(rnn._cudnn_gru(fed, zeros, *b, None, False, True, False)[0], "gru")
    model.write_bytes(graph.as_graph_def().SerializeToString())
    record(model, {"x": x}, lambda x: {"lstm": lstm(x, mask=mask), "gru": gru(x)})


write_frozen()
write_training()
write_tables()
write_draws()
write_defaults()
write_keras()
write_cudnn()
