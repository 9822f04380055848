"""One graph for each kind of GPU kernel, large enough to time. Every operand comes from a seed."""

from dataclasses import dataclass

import numpy as np

PROTO_TYPES = {"float32": "DT_FLOAT", "float16": "DT_HALF"}
SAMPLES = 4096


@dataclass(frozen=True)
class Kernel:
    inputs: dict[str, tuple[int, ...]]
    nodes: list[str]  # "name op input... ; attrs as text". The last is the output.
    dtype: str = "float32"
    peer: str = "copy"  # Or "cublas" or "cudnn".
    tf32: bool = False

    def graph(self) -> str:
        """As a text GraphDef. `minus_one`, `zero` and `swap` are constants to use as axes."""
        dtype = f"value {{ type: {PROTO_TYPES[self.dtype]} }}"
        nodes = [f"{name} Placeholder ; attr {{ key: 'dtype' {dtype} }}" for name in self.inputs]
        for name, tensor in {
            "minus_one": "tensor_shape {} int_val: -1",
            "zero": "tensor_shape {} int_val: 0",
            "swap": "tensor_shape { dim { size: 2 } } int_val: [1, 0]",
        }.items():
            value = f"value {{ tensor {{ dtype: DT_INT32 {tensor} }} }}"
            nodes.append(
                f"{name} Const ; attr {{ key: 'value' {value} }}"
                " attr { key: 'dtype' value { type: DT_INT32 } }"
            )
        text = ""
        for node in nodes + self.nodes:
            words, _, attrs = node.partition(";")
            name, op, *inputs = words.split()
            text += f"node {{ name: '{name}' op: '{op}' input: {inputs} {attrs} }}\n"
        return text


def seeded(shape: list[int], dtype: str, seed: int) -> np.ndarray:
    """Floats in [0, 1), and otherwise zeros and ones. RandomState's stream never changes."""
    values = np.random.RandomState(seed).random_sample(shape)
    return np.asarray(values if dtype.startswith("float") else values > 0.5).astype(dtype)


def sample(result: np.ndarray) -> np.ndarray:
    """What is recorded of a large result."""
    return result.ravel()[np.random.RandomState(0).randint(0, result.size, SAMPLES)]


def flag(name: str) -> str:
    return f"attr {{ key: '{name}' value {{ b: true }} }}"


WIDE = {"x": (16384, 2048)}
SQUARES = {"a": (4096, 4096), "b": (4096, 4096)}
IMAGES = {"x": (32, 56, 56, 128), "w": (3, 3, 128, 128)}
HEADS = (96, 256, 64)
SAME = (
    "attr { key: 'strides' value { list { i: [1, 1, 1, 1] } } }"
    " attr { key: 'padding' value { s: 'SAME' } }"
)
KERNELS: dict[str, Kernel] = {
    "elementwise": Kernel({**WIDE, "y": WIDE["x"]}, ["t Tanh x", "out Mul t y"]),
    "row_sum": Kernel({**WIDE}, ["out Sum x minus_one"]),
    "column_sum": Kernel({**WIDE}, ["out Sum x zero"]),
    "softmax": Kernel({**WIDE}, ["out Softmax x"]),
    "layer_norm": Kernel(
        {**WIDE},
        [
            f"mean Mean x minus_one ; {flag('keep_dims')}",
            "centred Sub x mean",
            "square Square centred",
            f"variance Mean square minus_one ; {flag('keep_dims')}",
            "scale Rsqrt variance",
            "out Mul centred scale",
        ],
    ),
    "transpose": Kernel({**WIDE}, ["out Transpose x swap"]),
    "scan": Kernel({**WIDE}, ["out Cumsum x minus_one"]),
    "product": Kernel({**SQUARES}, ["out MatMul a b"], peer="cublas"),
    "product_tf32": Kernel({**SQUARES}, ["out MatMul a b"], peer="cublas", tf32=True),
    "product_float16": Kernel({**SQUARES}, ["out MatMul a b"], "float16", peer="cublas"),
    "convolution": Kernel({**IMAGES}, [f"out Conv2D x w ; {SAME}"], peer="cudnn"),
    "convolution_tf32": Kernel({**IMAGES}, [f"out Conv2D x w ; {SAME}"], peer="cudnn", tf32=True),
    "attention": Kernel(
        {"q": HEADS, "k": HEADS, "v": HEADS},
        [f"s BatchMatMulV2 q k ; {flag('adj_y')}", "p Softmax s", "out BatchMatMulV2 p v"],
    ),
}
