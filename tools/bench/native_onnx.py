"""Workloads written with ONNX's own fused ops, which tf2onnx does not produce.

They show a peer at its best. Each has a workload's shapes and arithmetic but weights of its own,
so it is timed and not compared.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[TensorProto] = []

    def input(self, name: str, *shape: int, dtype: int = TensorProto.FLOAT) -> str:
        self.inputs.append(helper.make_tensor_value_info(f"{name}:0", dtype, shape))
        return f"{name}:0"

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weights(self, *shape: int) -> str:
        return self.constant(np.random.standard_normal(shape) * max(shape[-2:]) ** -0.5)

    def op(self, kind: str, *inputs: str, **attrs: Any) -> str:
        name = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attrs))
        return name

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.constant(shape, np.int64))

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        return self.op(
            "Add", self.op("MatMul", x, self.weights(inputs, outputs)), self.weights(outputs)
        )

    def layer_norm(self, x: str, width: int) -> str:
        return self.op("LayerNormalization", x, self.constant(np.ones(width)), self.weights(width))

    def save(self, path: Path) -> None:
        result = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, path.stem, self.inputs, [result], self.constants)
        opsets = [helper.make_opsetid("", 20)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)


def recurrent(kind: str, units: int, steps: int, features: int) -> Graph:
    g = Graph()
    gates = {"LSTM": 4, "GRU": 3}[kind] * units
    attrs = {"linear_before_reset": 1} if kind == "GRU" else {}
    x = g.input("frames", 1, steps, features)
    for width in features, units:
        weights = g.weights(1, gates, width), g.weights(1, gates, units), g.weights(1, 2 * gates)
        x = g.op(kind, g.reshape(x, steps, 1, width), *weights, hidden_size=units, **attrs)
    last = g.op("Gather", g.reshape(x, steps, units), g.constant([steps - 1], np.int64))
    g.dense(last, units, 32)
    return g


def gelu_layer_norm(rows: int, width: int) -> Graph:
    g = Graph()
    x = g.op("Gelu", g.op("Add", g.input("x", rows, width), g.weights(width)))
    g.layer_norm(g.op("Add", g.input("residual", rows, width), x), width)
    return g


def bert(depth: int, width: int, heads: int, length: int, vocabulary: int = 30522) -> Graph:
    g = Graph()
    ids, mask = (g.input(name, 1, length, dtype=TensorProto.INT32) for name in ("ids", "mask"))
    padding = g.op("Sub", g.constant(1), g.op("Cast", mask, to=TensorProto.FLOAT))
    penalty = g.reshape(g.op("Mul", padding, g.constant(-1e4)), 1, 1, 1, length)
    words = g.op("Gather", g.weights(vocabulary, width), ids)
    x = g.layer_norm(g.op("Add", words, g.weights(1, length, width)), width)

    def by_head(x: str, *order: int) -> str:
        split = g.reshape(g.dense(x, width, width), 1, length, heads, width // heads)
        return g.op("Transpose", split, perm=order)

    for _ in range(depth):
        scores = g.op("MatMul", by_head(x, 0, 2, 1, 3), by_head(x, 0, 2, 3, 1))
        scaled = g.op("Mul", scores, g.constant((width / heads) ** -0.5))
        weights = g.op("Softmax", g.op("Add", scaled, penalty), axis=-1)
        mixed = g.op(
            "Transpose", g.op("MatMul", weights, by_head(x, 0, 2, 1, 3)), perm=(0, 2, 1, 3)
        )
        attended = g.dense(g.reshape(mixed, 1, length, width), width, width)
        x = g.layer_norm(g.op("Add", attended, x), width)
        hidden = g.op("Gelu", g.dense(x, width, 4 * width))
        x = g.layer_norm(g.op("Add", g.dense(hidden, 4 * width, width), x), width)
    return g
