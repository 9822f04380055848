"""Loads a case folder into each engine, set up as a user who wants low latency would."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

Inputs = dict[str, np.ndarray]
Call = Callable[[], list[np.ndarray]]
Loader = Callable[[Path, Inputs, list[str], int], Call]  # folder, inputs, outputs, threads


def tensor_names(names: Inputs | list[str]) -> list[str]:
    return [name if ":" in name else f"{name}:0" for name in names]


def tensorflow(folder: Path, inputs: Inputs, outputs: list[str], threads: int, xla: bool) -> Call:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    graph = tf.compat.v1.GraphDef.FromString((folder / "graph.pb").read_bytes())
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    pruned = imported.prune(tensor_names(inputs), tensor_names(outputs))
    model = tf.function(lambda *values: pruned(*values), jit_compile=xla, autograph=False)
    tensors = [tf.constant(value) for value in inputs.values()]
    concrete = model.get_concrete_function(*tensors)
    return lambda: [np.asarray(result) for result in concrete(*tensors)]


def converted_to_onnx(folder: Path, inputs: Inputs, outputs: list[str]) -> Path:
    graph, converted = folder / "graph.pb", folder / "converted.onnx"
    if not converted.exists() or converted.stat().st_mtime < graph.stat().st_mtime:
        command = [sys.executable, "-m", "tf2onnx.convert", "--opset", "18"]
        command += ["--graphdef", str(graph), "--output", str(converted)]
        command += ["--inputs", ",".join(tensor_names(inputs))]
        command += ["--outputs", ",".join(tensor_names(outputs))]
        subprocess.run(command, check=True, capture_output=True)
    return converted


def onnxruntime(
    folder: Path, inputs: Inputs, outputs: list[str], threads: int, native: bool
) -> Call:
    import onnxruntime as ort

    model = folder / "native.onnx" if native else converted_to_onnx(folder, inputs, outputs)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    values = dict(zip(tensor_names(inputs), inputs.values()))
    results = [np.empty_like(result) for result in session.run(None, values)]
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_cpu_input(name, value)
    for port, result in zip(session.get_outputs(), results):
        binding.bind_output(port.name, "cpu", 0, result.dtype, result.shape, result.ctypes.data)

    def call() -> list[np.ndarray]:
        session.run_with_iobinding(binding)
        return results

    return call


def openvino(folder: Path, inputs: Inputs, outputs: list[str], threads: int, native: bool) -> Call:
    import openvino as ov

    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    model = folder / ("native.onnx" if native else "graph.pb")
    compiled = ov.Core().compile_model(str(model), "CPU", settings)
    request = compiled.create_infer_request()
    values = dict(zip(tensor_names(inputs), inputs.values()))
    ports = [] if native else [compiled.output(name) for name in tensor_names(outputs)]

    def call() -> list[np.ndarray]:
        results = request.infer(values, share_inputs=True, share_outputs=True)
        return [results[port] for port in ports]

    return call


PEERS: dict[str, Loader] = {
    "tensorflow": partial(tensorflow, xla=False),
    "xla": partial(tensorflow, xla=True),
    "onnxruntime": partial(onnxruntime, native=False),
    "onnxruntime-native": partial(onnxruntime, native=True),
    "openvino": partial(openvino, native=False),
    "openvino-native": partial(openvino, native=True),
}
