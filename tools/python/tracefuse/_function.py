"""Tracing a Python function once for each kind of arguments."""

import functools
import gc
import inspect
import itertools
import re
import types
import warnings
from collections.abc import Callable, Hashable, Iterable
from typing import Any, overload

import numpy as np

from tracefuse import _core, _gpu, _tree
from tracefuse._arguments import TracedValueError
from tracefuse._array import Array
from tracefuse._model import Model, Type, make_options
from tracefuse._ops import narrowed
from tracefuse._structure import tree_flatten

_TRACES_BEFORE_WARNING = 5
_MOST_GPU_TRACES = 32
_tree.LEAF_CLASSES.add(Type)


def _is_fixed(leaf: Any) -> bool:
    """Whether a leaf is plainly no array, and so is part of what is traced."""
    return isinstance(leaf, str | bytes | np.dtype | _core.Variable) or callable(leaf)


def _holds_traced_array(root: Any) -> bool:
    """Whether one is among an object's members or a function's captures, at any depth."""
    seen, todo = {}, [root]
    while todo:
        x = todo.pop()
        if id(x) in seen or isinstance(x, type | types.ModuleType | types.FrameType):
            continue
        seen[id(x)] = x
        if isinstance(x, Array) and x._is_traced:
            return True
        is_function = isinstance(x, types.FunctionType)
        todo += (x.__closure__, x.__defaults__) if is_function else gc.get_referents(x)
    return False


class _Placeholder:
    """An argument's leaf that becomes a parameter of the graph."""

    def __init__(self, path: _tree.Path, leaf: Any) -> None:
        self.path = path
        self.example: Any = leaf
        if _gpu.is_on_gpu(leaf):
            self.example = _gpu.from_dlpack(leaf)
        elif not isinstance(leaf, Type):
            self.example = _core.to_array(leaf)
        self.type = Type(self.example.shape, self.example.dtype)
        self.is_weak = getattr(self.example, "_weak", False)

    def __repr__(self) -> str:
        return (
            f"a Python {self.example.item().__class__.__name__}" if self.is_weak else str(self.type)
        )


class _Whole:
    """A static argument's instance of a registered class, which is not looked into."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return repr(self.value)


def _kind_of(leaf: Any) -> Hashable:
    """What a trace depends on, of one leaf of the analysed arguments."""
    if isinstance(leaf, _Placeholder):
        return leaf.type, leaf.is_weak
    value = leaf.value if isinstance(leaf, _Whole) else leaf
    if not isinstance(value, Hashable):
        raise TypeError(f"a call on a GPU cannot tell {type(value).__name__}s apart: hash them")
    return type(value), repr(value) if isinstance(value, float) else value  # 0.0 is not -0.0.


def _node_names(paths: Iterable[_tree.Path], taken: Iterable[str] = ()) -> list[str]:
    """Distinct names that TensorFlow and C accept."""
    names, used = [], set(taken)
    for path in paths:
        stem = re.sub(r"[^A-Za-z0-9]", "_", "_".join(map(str, path))).lstrip("_") or "x"
        choices = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
        name = next(name for name in choices if name not in used)
        used.add(name)
        names.append(name)
    return names


class Function(_core.Dispatcher):
    """What `function` gives. It traces once for each kind of arguments, then runs compiled."""

    def __init__(
        self, body: Callable[..., Any], static_argnames: Iterable[str], options: dict[str, Any]
    ) -> None:
        super().__init__()
        functools.update_wrapper(self, body, updated=())
        self._body, self._options = body, options
        self._signature = inspect.signature(body)
        self._static = {static_argnames} if isinstance(static_argnames, str) else {*static_argnames}
        parameters = self._signature.parameters
        takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        if (unknown := self._static - set(parameters)) and not takes_any:
            raise TypeError(
                f"static_argnames has {sorted(unknown)}, but the parameters are {[*parameters]}"
            )
        make_options(options)
        self._derived: dict[Hashable, Function] = {}
        self._gpu_traces: dict[Hashable, tuple[_core.Trace, _tree.Tree]] = {}
        self._trace_count = 0
        self._last_traced: dict[str, str] = {}

    def trace(self, /, *args: Any, **kwargs: Any) -> Model:
        """The graph for arguments like these. A `Type` can stand for an array.

        Its inputs are named after the parameters. Its outputs are named after the keys of a dict,
        and otherwise "result0", "result1", ....
        """
        return Model(self._trace(self._analyse(args, kwargs))[0])

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else Method(self, instance)

    def __repr__(self) -> str:
        return f"tracefuse.function({self._body!r})"

    def _derive(self, key: Hashable, transform: Callable[..., Callable[..., Any]]) -> "Function":
        """A transformation of it, which keeps its traces however often it is asked for."""
        if key not in self._derived:
            self._derived[key] = Function(transform(self._body), self._static, self._options)
        return self._derived[key]

    def _analyse(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _tree.Tree:
        """The arguments, with a placeholder for each array."""
        self._signature.bind(*args, **kwargs)
        paths: list[_tree.Path] = []
        for name, each in self._signature.parameters.items():
            is_rest = each.kind == each.VAR_POSITIONAL
            paths += [(name, i) for i in range(len(args))] if is_rest else [(name,)]
        return (
            tuple(map(self._analyse_one, paths, args)),
            {key: self._analyse_one((key,), x) for key, x in kwargs.items()},
        )

    def _analyse_one(self, path: _tree.Path, tree: _tree.Tree) -> _tree.Tree:
        if path == ("self",) or path[0] in self._static:
            return _tree.map_with_path(self._keep, path, tree, is_leaf=_tree.is_registered)
        return _tree.map_with_path(self._classify, path, tree)

    def _keep(self, path: _tree.Path, leaf: Any) -> Any:
        if path != ("self",) and not _is_fixed(leaf) and not isinstance(leaf, Hashable):
            raise TypeError(
                f"the static argument {_tree.spell(path)} must be hashable, but is a "
                f"{type(leaf).__name__}"
            )
        return _Whole(leaf) if _tree.is_registered(leaf) else leaf

    def _classify(self, path: _tree.Path, leaf: Any) -> Any:
        if _is_fixed(leaf):
            return leaf
        try:
            return _Placeholder(path, leaf)
        except TypeError as error:
            advice = (
                f"If it is no array, write static_argnames={[path[0]]}. {_tree.advice_on(leaf)}"
            )
            raise TypeError(f"the argument {_tree.spell(path)}: {error}. {advice}") from None

    def _trace(self, arguments: _tree.Tree) -> tuple[_core.Trace, _tree.Tree]:
        """The trace, and its results as Python gave them."""
        placeholders = [x for x in _tree.leaves(arguments) if isinstance(x, _Placeholder)]
        input_names = _node_names(x.path for x in placeholders)
        results = None

        def run(parameters: list[Array]) -> tuple[list[Array], list[str]]:
            nonlocal results
            traced = dict(zip(placeholders, parameters, strict=True))
            args, kwargs = _substitute(
                arguments, lambda x: narrowed(traced[x]._with_weak(x.is_weak))
            )
            outputs, paths = list[Array](), list[_tree.Path]()

            def collect(path: _tree.Path, leaf: Any) -> Any:
                if _is_fixed(leaf) and not isinstance(leaf, _core.Variable):
                    if _holds_traced_array(leaf):
                        raise TypeError(
                            f"{_tree.spell(path)} is a {type(leaf).__name__} that holds a traced "
                            "array: return its arrays in a tuple, list, dict or dataclass"
                        )
                    return leaf
                is_named = len(path) > 1 and isinstance(path[1], str)
                paths.append(path[1:] if is_named else (f"result{len(paths)}",))
                outputs.append(_core.to_array(leaf))
                return outputs[-1]

            results = _tree.map_with_path(collect, ("result",), self._body(*args, **kwargs))
            return outputs, _node_names(paths, input_names)

        input_types = [(x.type.shape, x.type.dtype) for x in placeholders]
        return _core.trace(run, input_types, input_names, make_options(self._options)), results

    def _call_slowly(self, /, *args: Any, **kwargs: Any) -> Any:
        """The base class calls this if it has no trace for the arguments."""
        arguments = self._analyse(args, kwargs)
        examples = [x.example for x in _tree.leaves(arguments) if isinstance(x, _Placeholder)]
        if any(isinstance(x, _gpu.GpuArray) for x in examples):
            return self._call_on_gpu(arguments, examples)
        args, kwargs = _substitute(arguments, lambda x: _core.to_array(x.example))
        if not _core.is_eager():  # An enclosing trace wants the ops.
            return self._body(*args, **kwargs)
        try:
            trace, results = self._trace(arguments)
        except TracedValueError:
            if not _core.is_taping():
                raise
            return self._body(*args, **kwargs)  # Op by op, Python can read the values.
        leaves = _tree.leaves(arguments)
        wholes = [x.value for x in leaves if isinstance(x, _Whole)]
        self._remember(args, kwargs, results, trace, _tree.CLASSES, wholes)
        arrays = [_core.to_array(x.example) for x in leaves if isinstance(x, _Placeholder)]
        if not _core.is_taping():
            self._count_trace(arguments)
        elif not _core.stays_compiled(trace, arrays):
            return self._body(*args, **kwargs)
        outputs = iter(trace.call(arrays))
        return _tree.tree_map(
            lambda x: next(outputs)._with_weak(x._weak) if isinstance(x, Array) else x, results
        )

    def _call_on_gpu(self, arguments: _tree.Tree, examples: list[Any]) -> Any:
        if not _core.is_eager() or _core.is_taping():
            raise TypeError("an array on a GPU is only for the outermost function: wrap all in one")
        leaves, structure = tree_flatten(arguments)
        key = (structure, *map(_kind_of, leaves))
        if key not in self._gpu_traces:
            if len(self._gpu_traces) >= _MOST_GPU_TRACES:
                del self._gpu_traces[next(iter(self._gpu_traces))]
            self._gpu_traces[key] = self._trace(arguments)
            self._count_trace(arguments)
        trace, results = self._gpu_traces[key]
        outputs = iter(_gpu.call(trace, examples))
        return _tree.tree_map(lambda x: next(outputs) if isinstance(x, Array) else x, results)

    def _count_trace(self, arguments: _tree.Tree) -> None:
        now: dict[str, str] = {}
        for name, tree in self._signature.bind(*arguments[0], **arguments[1]).arguments.items():
            _tree.map_with_path(
                lambda path, x: now.update({_tree.spell(path): repr(x)}), (name,), tree
            )
        before, self._last_traced = self._last_traced, now
        self._trace_count += 1
        if self._trace_count != _TRACES_BEFORE_WARNING:
            return
        changes = [
            f"{name} changed from {before.get(name, 'nothing')} to {now.get(name, 'nothing')}"
            for name in before | now
            if before.get(name) != now.get(name)
        ]
        warnings.warn(
            f"{getattr(self, '__name__', self)} has been traced and compiled {self._trace_count} "
            f"times, now because {'; '.join(changes[:3]) or 'an argument is another object'}. "
            "Pad arrays to a few shapes, and pass numbers that vary as ordinary arguments.",
            RuntimeWarning,
            stacklevel=3,
        )


class Method(functools.partial[Any]):
    """A Function with its first argument, the instance."""

    func: Function

    def trace(self, /, *args: Any, **kwargs: Any) -> Model:
        return self.func.trace(*self.args, *args, **kwargs)

    def _derive(self, key: Hashable, transform: Callable[..., Callable[..., Any]]) -> "Method":
        """The transformation does not count the instance among the arguments."""

        def of_method(body: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(body, updated=())
            def method(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
                return transform(functools.partial(body, instance))(*args, **kwargs)

            return method

        return Method(self.func._derive(("method", key), of_method), *self.args)


def _substitute(tree: _tree.Tree, value_of: Callable[[_Placeholder], Any]) -> _tree.Tree:
    def replace(x: Any) -> Any:
        return (
            value_of(x) if isinstance(x, _Placeholder) else x.value if isinstance(x, _Whole) else x
        )

    return _tree.tree_map(replace, tree)


def _names_at(body: Callable[..., Any], positions: int | Iterable[int]) -> list[str]:
    parameters = inspect.signature(body).parameters.values()
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    wanted = [positions] if isinstance(positions, int) else list(positions)
    if any(not -len(names) <= position < len(names) for position in wanted):
        raise TypeError(f"static_argnums is {positions}, but the named parameters are {names}")
    return [names[position] for position in wanted]


@overload
def function(
    body: Callable[..., Any],
    /,
    *,
    static_argnames: Iterable[str] = (),
    static_argnums: int | Iterable[int] = (),
    **options: Any,
) -> Function: ...
@overload
def function(
    *, static_argnames: Iterable[str] = (), static_argnums: int | Iterable[int] = (), **options: Any
) -> Callable[[Callable[..., Any]], Function]: ...
def function(
    body: Any = None,
    /,
    *,
    static_argnames: Iterable[str] = (),
    static_argnums: int | Iterable[int] = (),
    **options: Any,
) -> Any:
    """Traces `body` once for each kind of arguments, and then runs it compiled.

    Arguments and results may be trees of arrays and numbers. Those in `static_argnames` or at
    `static_argnums` stay Python objects, and each new value of one is traced anew. What `body`
    captures is fixed when it is traced, except for variables.

    The options are `device`, `threads`, `cpu`, `winograd`, `fma`, `tf32`, `precision`, `weights`,
    `constant_folding`,
    `min_cluster_size`, `disabled_passes` and `verify`, as on the command line.
    """
    # These only permit overwriting an argument. Results reuse earlier results' memory instead.
    for permission in ("donate_argnums", "donate_argnames"):
        options.pop(permission, None)
    if body is None:
        return functools.partial(
            function, static_argnames=static_argnames, static_argnums=static_argnums, **options
        )
    names = [static_argnames] if isinstance(static_argnames, str) else list(static_argnames)
    return Function(body, names + _names_at(body, static_argnums), options)
