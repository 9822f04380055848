"""Functions made from functions: gradients, and mapping over an axis."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from tracefuse import _core, _tree
from tracefuse._arguments import TracedValueError
from tracefuse._array import Array
from tracefuse._function import Function, Method
from tracefuse._ops import is_inexact, narrowed, op
from tracefuse.numpy import array, moveaxis

AnyFunction = Callable[..., Any]


def transformed(f: AnyFunction, key: Hashable, rule: AnyFunction) -> AnyFunction:
    """Calls `rule(f, args, kwargs)`. The result is compiled if `f` is."""

    def transform(body: AnyFunction) -> AnyFunction:
        return functools.wraps(body, updated=())(lambda *args, **kwargs: rule(body, args, kwargs))

    return f._derive(key, transform) if isinstance(f, Function | Method) else transform(f)


def like(arrays: Sequence[Array], models: Sequence[Array]) -> list[Array]:
    return [x._with_weak(model._weak) for x, model in zip(arrays, models, strict=True)]


def without_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        found = result._type if isinstance(result, Array) else f"a {type(result).__name__}"
        raise TypeError(
            f"with has_aux the function must give a pair, but it gives {found}: write "
            "`return value, aux`, or leave has_aux out"
        )
    return result[0], result[1]


class Chosen:
    """The arguments at `argnums`, whose leaves are the `sources` of a derivative."""

    def __init__(self, args: tuple[Any, ...], argnums: Any) -> None:
        self._args, self._argnums = args, argnums
        positions = [argnums] if isinstance(argnums, int) else list(argnums)
        if any(not -len(args) <= position < len(args) for position in positions):
            raise TypeError(f"argnums is {argnums}, but there are {len(args)} positional arguments")
        self._positions = [position % len(args) for position in positions]
        self._trees = {position: args[position] for position in self._positions}
        self.sources: list[Array] = []
        for position, tree in self._trees.items():
            _tree.map_with_path(self._add, (f"argument {position}",), tree)

    def _add(self, path: _tree.Path, leaf: Any) -> None:
        try:
            x = _core.to_array(leaf)
        except TracedValueError:
            raise
        except TypeError as error:
            raise TypeError(f"{_tree.spell(path)}: {error}. {_tree.advice_on(leaf)}") from None
        if not is_inexact(x.dtype):
            raise TypeError(f"{_tree.spell(path)} is of {x.dtype}, which has no gradient")
        self.sources.append(narrowed(x))

    def arguments(self, sources: Sequence[Array]) -> list[Any]:
        """All the arguments, with these in the place of the sources."""
        replaced = _tree.refill(self._trees, like(sources, self.sources))
        return [replaced.get(i, x) for i, x in enumerate(self._args)]

    def nested(self, derivatives: Sequence[Array]) -> Any:
        """One array for each source, in the structure of the arguments."""
        by_position = _tree.refill(self._trees, like(derivatives, self.sources))
        trees = tuple(by_position[position] for position in self._positions)
        return trees[0] if isinstance(self._argnums, int) else trees


def _differentiate(
    f: AnyFunction, args: tuple[Any, ...], kwargs: dict[str, Any], argnums: Any, has_aux: bool
) -> tuple[Array, Any, Any]:
    chosen = Chosen(args, argnums)
    aux = None

    def run(watched: list[Array]) -> list[Any]:
        nonlocal aux
        result, aux = without_aux(f(*chosen.arguments(watched), **kwargs), has_aux)
        if result is None or _tree.take_apart(result) is not None:
            raise TypeError("a gradient needs one array as the result; for a pair, set has_aux")
        return [result]

    value, *flat = _core.value_and_grad(run, chosen.sources)
    return value, aux, chosen.nested(flat)


def grad(f: AnyFunction, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> AnyFunction:
    """The gradient of the sum of `f`'s result, with the structure of the argument at `argnums`.

    With `has_aux`, `f` gives a pair, and the new function gives the gradient and the pair's second
    part. It is compiled if `f` is.
    """

    def rule(body: AnyFunction, args: Any, kwargs: Any) -> Any:
        _, aux, gradient = _differentiate(body, args, kwargs, argnums, has_aux)
        return (gradient, aux) if has_aux else gradient

    return transformed(f, ("grad", repr(argnums), has_aux), rule)


def value_and_grad(
    f: AnyFunction, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> AnyFunction:
    """Like `grad`, but the new function gives what `f` gives, and then the gradient."""

    def rule(body: AnyFunction, args: Any, kwargs: Any) -> Any:
        value, aux, gradient = _differentiate(body, args, kwargs, argnums, has_aux)
        return (value, aux) if has_aux else value, gradient

    return transformed(f, ("value_and_grad", repr(argnums), has_aux), rule)


def stop_gradient(tree: Any) -> Any:
    """The same arrays, which a gradient takes for constants."""
    arrays = [_core.to_array(x) for x in _tree.leaves(tree)]
    return _tree.refill(tree, like([op("StopGradient", x) for x in arrays], arrays))


def block_until_ready(tree: Any) -> Any:
    """`tree` itself, since a call returns only when its results are ready."""
    return tree


def device_put(tree: Any) -> Any:
    """A copy of each leaf, as an Array."""
    return _tree.tree_map(array, tree)


def device_get(tree: Any) -> Any:
    """Each Array as NumPy's, read-only."""
    return _tree.tree_map(lambda x: np.asarray(x) if isinstance(x, Array) else x, tree)


def _axis_per_leaf(axes: Any, tree: _tree.Tree, name: str) -> list[int | None]:
    """`axes` has the outer structure of `tree`, and one entry serves everything below it."""
    return _tree.up_to(axes, tree, lambda axis: axis is None or isinstance(axis, int), name)


def _has_rows(leaf: Any) -> bool:
    return getattr(leaf, "ndim", 0) > 0


def vmap(f: AnyFunction, in_axes: Any = 0, out_axes: Any = 0) -> AnyFunction:
    """Maps `f` over an axis of its arguments, as batched ops.

    `in_axes` is an axis for all positional ones, or an entry for each, which may be nested as that
    argument is. None gives every row the whole value. The arrays among the keyword arguments are
    mapped over their first axis, if they have one. It is compiled if `f` is.
    """

    def rule(body: AnyFunction, args: Any, kwargs: Any) -> Any:
        leaves, axes = _tree.leaves((args, kwargs)), _axis_per_leaf(in_axes, args, "in_axes")
        axes += [0 if _has_rows(leaf) else None for leaf in _tree.leaves(kwargs)]
        mapped = [i for i, axis in enumerate(axes) if axis is not None]
        results = None

        def run(rows: list[Array]) -> list[Any]:
            nonlocal results
            replaced = dict(zip(mapped, rows, strict=True))
            own, keywords = _tree.refill(
                (args, kwargs), (replaced.get(i, x) for i, x in enumerate(leaves))
            )
            results = body(*own, **keywords)
            return _tree.leaves(results)

        stacks = _core.vmap(run, [leaves[i] for i in mapped], [axes[i] for i in mapped])
        places = _axis_per_leaf(out_axes, results, "out_axes")
        if None in places:
            raise TypeError("out_axes needs an axis for every result")
        return _tree.refill(results, map(lambda x, axis: moveaxis(x, 0, axis), stacks, places))

    return transformed(f, ("vmap", repr(in_axes), repr(out_axes)), rule)
