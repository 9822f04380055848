"""Graphs with named inputs and outputs, whether traced or loaded."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracefuse import _command, _core, _gpu
from tracefuse._arguments import ArrayLike, DTypeLike, numpy_dtype

Path = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Type:
    """The type of an array. None stands for a size, a shape or a dtype that is not known."""

    shape: Sequence[int | None] | None
    dtype: DTypeLike = np.dtype("float32")

    def __post_init__(self) -> None:
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(self.shape))
        if self.dtype is not None:
            object.__setattr__(self, "dtype", numpy_dtype(self.dtype))

    def __str__(self) -> str:
        sizes = "*" if self.shape is None else ",".join(str(size) for size in self.shape)
        return f"{self.dtype or '?'}[{sizes.replace('None', '?')}]"


def _types(names: list[str], types: list[tuple[Any, Any]]) -> dict[str, Type]:
    return dict(zip(names, itertools.starmap(Type, types), strict=True))


def _names(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def make_options(options: Mapping[str, Any]) -> _core.Options:
    made = _core.Options()
    known = [name for name in dir(made) if not name.startswith("_")]
    for name, value in options.items():
        if name not in known:
            raise TypeError(f"there is no option {name!r}; there are {', '.join(known)}")
        try:
            setattr(made, name, value)
        except TypeError:
            kind = type(getattr(made, name)).__name__
            raise TypeError(f"the option {name!r} must be a {kind}, not {value!r}") from None
    return made


class Model:
    """What `load` and `Function.trace` give. It takes and gives arrays by name.

    Sizes that it leaves open compile for ranges. It can be used and differentiated in a function.
    """

    def __init__(self, trace: _core.Trace) -> None:
        self._trace = trace
        self._input_names, self._output_names = trace.input_names, trace.output_names

    @functools.cached_property
    def inputs(self) -> dict[str, Type]:
        """Each input's name and type."""
        return _types(self._input_names, self._trace.input_types)

    @functools.cached_property
    def outputs(self) -> dict[str, Type]:
        """Each output's name and type."""
        return _types(self._output_names, self._trace.output_types)

    def _in_order(self, given: Mapping[str, Any]) -> list[Any]:
        """None for what is not given. "x" and "x:0" are one name."""
        ordered = dict.fromkeys(name.removesuffix(":0") for name in self._input_names)
        for name, value in given.items():
            if f"{name}:0" in given:
                raise _core.Error(f"one input is given twice, as {name!r} and as '{name}:0'")
            if name.removesuffix(":0") not in ordered:
                raise _core.Error(f"there is no input {name!r}; the inputs are {self._input_names}")
            ordered[name.removesuffix(":0")] = value
        return list(ordered.values())

    def __call__(
        self, inputs: Mapping[str, ArrayLike] | None = None, /, **more: ArrayLike
    ) -> dict[str, Any]:
        """Runs it. An input is converted to its dtype if that at most rounds a float.

        The results are `Array`s or, if any input is on a GPU, `cuda.GpuArray`s.
        """
        if inputs is not None and not isinstance(inputs, Mapping):
            raise TypeError(f"a model takes a dict of arrays, with the keys {self._input_names}")
        arrays = self._in_order({**(inputs or {}), **more})
        for i, name in enumerate(self._input_names):
            if arrays[i] is None:
                arrays[i] = self._trace.defaults.get(name)
            if arrays[i] is None:
                raise _core.Error(f"the input {name!r} ({self.inputs[name]}) needs a value")
        on_gpu = any(map(_gpu.is_on_gpu, arrays))
        results = _gpu.call(self._trace, arrays) if on_gpu else self._trace.call(arrays)
        return dict(zip(self._output_names, results, strict=True))

    def save(self, path: Path) -> None:
        """Writes a GraphDef, as text if the name ends in ".pbtxt". Variables become constants."""
        self._trace.save(os.fspath(path))

    def save_model(self, folder: Path) -> None:
        """Writes a SavedModel, with the variables and the signature "serving_default"."""
        self._trace.save_model(os.fspath(folder))

    def compile(
        self,
        folder: Path,
        name: str = "model",
        *,
        shapes: Mapping[str, Sequence[int | str | None]] | None = None,
        dims: Mapping[str, tuple[int, int]] | None = None,
        state: Mapping[str, str] | None = None,
        target: str = "",
        cpu: Sequence[str] = (),
        external_weights: bool = False,
    ) -> None:
        """Writes a C library, its header and its build files, as `tracefuse compile` does.

        `shapes` fixes sizes that the inputs leave open. If only first sizes stay open, the library
        takes any batch. A size may also be a name, whose least and greatest value `dims` gives.
        The variables that the model assigns become the library's state, as do the inputs in
        `state`, each of which is fed the output that it maps to.
        """
        shapes = shapes or {}
        named = {key: shape for key, shape in shapes.items() if str in map(type, shape or ())}
        fixed = {key: shape for key, shape in shapes.items() if key not in named}
        options = _core.CompileOptions()
        options.name, options.folder = name, os.fspath(folder)
        options.target, options.cpu = target, _names(cpu)
        options.external_weights = external_weights
        options.shapes = [f"{key}={','.join(map(str, shape))}" for key, shape in named.items()]
        options.dims = [f"{key}={least}..{most}" for key, (least, most) in (dims or {}).items()]
        options.state = [f"{key}={output}" for key, output in (state or {}).items()]
        self._trace.with_input_shapes(self._in_order(fixed)).compile(options)

    def svg(self) -> str:
        """A picture of the graph. It needs Graphviz."""
        import subprocess
        import tempfile

        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "model")
            (self.save_model if self._trace.writes_variables else self.save)(path)
            command = [*_command.COMMAND, "dump", path, "--format", "svg"]
            drawn = subprocess.run(command, capture_output=True, encoding="utf-8")
        if drawn.returncode != 0:
            raise _core.Error(drawn.stderr.strip())
        return drawn.stdout

    def _repr_svg_(self) -> str | None:
        try:
            return self.svg()
        except _core.Error:  # A notebook then shows the text.
            return None

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {each}" for name, each in types.items())
            for types in (self.inputs, self.outputs)
        )
        return f"Model({inputs}) -> ({outputs})"


def load(
    path: Path,
    *,
    signature: str | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    **options: Any,
) -> Model:
    """Loads a GraphDef, a MetaGraphDef, a SavedModel, or an ONNX or TensorFlow Lite file.

    A name is a key of the signature, or the file's own for a tensor, such as "node:port". By
    default the outputs are the signature's, or the graph's evident ones. `inputs` may name any
    tensors, to be fed instead of computed. The options are those of `function`.
    """
    jit = make_options(options)
    return Model(_core.load(os.fspath(path), signature or "", _names(inputs), _names(outputs), jit))
