"""The ways of running a saved graph that are held against the evaluator."""

import dataclasses
import functools
import os
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
from library import Arrays, Library
from program import Step

import tracefuse
from tracefuse import _core


class CannotRun(Exception):
    """The subject rightly refuses this graph."""


@dataclasses.dataclass
class Case:
    path: pathlib.Path
    inputs: Arrays
    outputs: Arrays  # As the evaluator gives them.
    # Saves the graph with its inputs' dims of these sizes unknown.
    save_open: Callable[[set[int]], pathlib.Path]

    def load(self, **options: Any) -> tracefuse.Model:
        return tracefuse.load(self.path, inputs=[*self.inputs], outputs=[*self.outputs], **options)


@dataclasses.dataclass
class Subject:
    name: str
    run: Callable[[Case], Arrays]
    # Whether it promises the very bits of "cpu".
    is_twin: bool = False


def _with_options(case: Case, **options: Any) -> Arrays:
    model = case.load(verify=True, **options)
    model(case.inputs)  # The second call meets whatever the first left in the arena.
    return {name: np.asarray(y) for name, y in model(case.inputs).items()}


def _compiled(name: str, is_twin: bool = False, **options: Any) -> Subject:
    return Subject(name, functools.partial(_with_options, **({"threads": 1} | options)), is_twin)


def _library(case: Case) -> Arrays:
    folder = case.path.parent
    try:
        case.load().compile(folder, "net", cpu=["native"])
    except tracefuse.Error as error:
        raise (CannotRun if "host" in str(error) else error) from None
    with Library(folder) as library:
        return library(case.inputs)


def differs_in_tensorflow(step: Step) -> bool:
    """The calls that docs/limits.md lists as differing from TensorFlow's CPU kernels."""
    if step.op == "Round":  # Every integer rounds to 0.
        return step.inputs[0].dtype.kind in "iu"
    if step.op == "Rsqrt" and step.inputs[0].dtype.kind == "c":  # Unlike Sqrt, it ignores a -0.
        return bool((step.inputs[0].array.imag == 0).any())
    if step.op == "Pow" and step.inputs[0].dtype.kind == "c":  # 0 ** 0 is NaN.
        return bool(((step.inputs[0].array == 0) & (step.inputs[1].array == 0)).any())
    divisions = ("Div", "RealDiv", "Xdivy", "Reciprocal", "Inv")
    if step.op in divisions and step.inputs[0].dtype.kind == "c":
        return bool((step.inputs[-1].array == 0).any())  # Which parts are infinite varies.
    if step.op == "Log1p" and step.inputs[0].dtype.kind == "c":  # Its pole has a NaN angle.
        return bool((step.inputs[0].array == -1).any())
    if step.op in ("Sum", "Cumsum", "UnsortedSegmentSum"):  # One running total drifts.
        return step.outputs[0].allowed is not None
    if step.op in ("TopKV2", "TopK"):  # Unsorted results may come in any order.
        return not step.attrs.get("sorted", True)
    if step.op == "Digamma":  # At 0 it is NaN in 2.18, and -inf in 2.22.
        return bool((step.inputs[0].array == 0).any())
    if "FFT" in step.op or step.op == "LRN":  # How far a NaN reaches depends on the algorithm.
        return not np.isfinite(step.inputs[0].array).all()
    # A NaN is lost, kept or made by its place. A window of only NaN gives the lowest finite float.
    by_place = ("MaxPool", "TensorScatterMax", "TensorScatterMin", "Conv3DBackpropFilterV2")
    return step.op in by_place and not all(np.isfinite(x.array).all() for x in step.inputs)


def _tensorflow(case: Case) -> Arrays:
    # Its oneDNN convolutions give an empty input's shape to their result.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    import tensorflow as tf
    from google.protobuf import text_format

    # Its own graph rewrites are off, so that it is the kernels that are compared.
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = -1
    graph = tf.compat.v1.GraphDef()
    if case.path.suffix == ".pbtxt":
        text_format.Parse(case.path.read_text(), graph)
    else:
        graph.ParseFromString(case.path.read_bytes())
    try:
        with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
            tf.import_graph_def(graph, name="")
            feeds = {f"{name}:0": x for name, x in case.inputs.items()}
            results = session.run({name: f"{name}:0" for name in case.outputs}, feeds)
    except (tf.errors.OpError, ValueError) as error:  # It has kernels for fewer dtypes and shapes.
        raise CannotRun from error
    return {name: np.asarray(y) for name, y in results.items()}


CPU = _compiled("cpu")
TENSORFLOW = Subject("tensorflow", _tensorflow)


def evaluated() -> list[Subject]:
    """The evaluator after no optional pass, after each alone, and after all."""
    optional = _core.optional_passes()

    def only(name: str, passes: list[str], constant_folding: bool) -> Subject:
        others = [other for other in optional if other not in passes]
        options = {"disabled_passes": others, "constant_folding": constant_folding}
        return _compiled(name, False, device="reference", **options)

    alone = [only(name, [name], False) for name in optional]
    return [
        only("no pass", [], False),
        only("folding", [], True),
        *alone,
        only("all", optional, True),
    ]


def other_back_ends() -> list[Subject]:
    return [
        *(_compiled(level, cpu=level) for level in _core.host_cpu_levels()[:-1]),
        _compiled("two threads", True, threads=2),
        Subject("library", _library, is_twin=True),
        *(_compiled(name, device=name) for name in _core.device_names() if name.endswith("-sim")),
    ]
