"""Writes the cases that come from JAX. It needs jax, flatbuffers, keras and tensorflow."""

import os
import pathlib
import shutil

os.environ["KERAS_BACKEND"] = "jax"

import jax
import jax.numpy as jnp
import keras
import numpy as np
from cases import new_case, normal, record, record_saved_model
from jax import export, lax
from jaxlib.mlir.dialects import stablehlo

# The files name the line that made each op, but not its folder or its callers.
jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
jax.config.update("jax_traceback_in_locations_limit", 1)


def write(function, *arguments, specs=None, version=None, vjp_order=0):
    model = new_case(function.__name__)
    compiled = jax.jit(lambda *xs: jax.tree.leaves(function(*xs)))
    exported = export.export(compiled)(*(specs or arguments))
    if version:
        model.write_bytes(
            stablehlo.serialize_portable_artifact_str(exported.mlir_module(), version)
        )
    else:
        model.write_bytes(exported.serialize(vjp_order))

    def run(**inputs):
        return {f"output_{i}": y for i, y in enumerate(compiled(*inputs.values()))}

    record(model, {f"input_{i}": x for i, x in enumerate(arguments)}, run)


def energy(x):
    return jnp.sum(x * jnp.sin(x))


def old_bytecode(x, w):
    """Booleans are stored eight to a byte, but as one byte if all are equal."""
    mask = np.arange(11) % 3 == 1
    y = jnp.where(mask, x @ w, 7.0)
    return y, y.argmax(1), (y > 0) ^ np.ones((2, 11), bool), y[::-1, 1::4]


def windows(x, w):
    def loss(x, w):
        layout = ("NCHW", "OIHW", "NHWC")
        y = lax.conv_general_dilated(x, w, (2, 1), ((1, 0), (-1, 2)), (1, 2), (1, 2), layout, 2)
        y = lax.reduce_window(y, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 1, 2, 1), "SAME")
        return jnp.sum(lax.reduce_window(y, 0.0, lax.add, (1, 2, 1, 1), (1,) * 4, "SAME") ** 2)

    return jax.value_and_grad(loss, (0, 1))(x, w)


def indexing(x, i):
    return (
        x.at[i].get(mode="fill", fill_value=9),
        x.at[i, 1:].max(1.0, mode="drop"),
        lax.dynamic_update_slice(x, -x[:2, :2], (i[1], i[0])),
        lax.sort((x.round(), x), num_keys=2),
        lax.top_k(x, 2),
        jnp.cumsum(x, 1),
        jnp.einsum("ab,cb,ad->dc", x, x, x),
    )


def looping(x, seed):
    def step(y, key):
        y = lax.switch(jax.random.randint(key, (), 0, 3), [jnp.sin, jnp.cos, jnp.negative], y)
        return lax.while_loop(lambda y: jnp.abs(y).sum() < 4, lambda y: 2 * y, y), y

    keys = jax.random.split(jax.random.key(seed), 3)
    return lax.scan(step, x, keys), jax.random.bits(jax.random.key(seed, impl="rbg"), (5,))


def linear_algebra(a):
    square = a.T @ a + jnp.eye(3)
    u, s, vt = jnp.linalg.svd(a, full_matrices=False)
    values, vectors = jnp.linalg.eigh(square)
    solved = jnp.linalg.solve(square, a.T), jnp.linalg.cholesky(square), jnp.fft.rfft(a)
    return jnp.linalg.qr(a), s, u @ vt, values, vectors**2, solved


def attention(x):
    """Its functions are spelled out, and one of its products is transposed."""
    mixed = jax.nn.dot_product_attention(x, x, x, is_causal=True)
    return jax.nn.gelu(2 * mixed, approximate=False), jax.nn.silu(x)


def any_length(x, y):
    return jnp.concatenate([x, y]).reshape(2, -1) / x.shape[0] + jnp.arange(x.shape[0])


def write_keras():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(2, 2, use_bias=False), keras.layers.BatchNormalization()]
    network = keras.Sequential(
        [keras.Input((3, 3, 1), name="x"), *layers, keras.layers.Dropout(0.5)]
    )
    network.set_weights([np.abs(normal(*w.shape)) for w in network.weights])
    model = new_case("keras_on_jax")
    network.export(model, verbose=False)
    record_saved_model(model, {"x": normal(2, 3, 3, 1)})


write(energy, normal(3), vjp_order=1)
here = pathlib.Path(__file__).parent
shutil.copy(here / "energy/model", here / "../../../docs/examples/energy.jax")
write(old_bytecode, normal(2, 3), normal(3, 11), version="0.9.0")
write(windows, normal(2, 2, 5, 4), normal(4, 1, 2, 2))
write(indexing, normal(4, 3), np.int32([-1, 7, 2]))
write(looping, normal(3), np.uint32(4))
write(linear_algebra, normal(4, 3))
vector = jax.ShapeDtypeStruct(export.symbolic_shape("n"), "f4")
write(any_length, normal(3), normal(3), specs=[vector, vector])
write(attention, normal(1, 3, 2, 2))
write_keras()
