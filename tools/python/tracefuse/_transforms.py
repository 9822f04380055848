"""Functions made from functions: gradients, and mapping over an axis."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tracefuse import _core, _tree
from tracefuse._array import Array
from tracefuse._function import Function, Method
from tracefuse._ops import is_float, op
from tracefuse.numpy import moveaxis

AnyFunction = Callable[..., Any]


def _transformed(f: AnyFunction, key: Hashable, rule: AnyFunction) -> AnyFunction:
    """Calls `rule(f, args, kwargs)`. The result is compiled if `f` is."""

    def transform(body: AnyFunction) -> AnyFunction:
        return functools.wraps(body, updated=())(lambda *args, **kwargs: rule(body, args, kwargs))

    return f._derive(key, transform) if isinstance(f, Function | Method) else transform(f)


def _like(arrays: Sequence[Array], models: Sequence[Array]) -> list[Array]:
    return [x._with_weak(model._weak) for x, model in zip(arrays, models, strict=True)]


def _differentiate(
    f: AnyFunction, args: tuple[Any, ...], kwargs: dict[str, Any], argnums: Any, has_aux: bool
) -> tuple[Array, Any, Any]:
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if any(not -len(args) <= position < len(args) for position in positions):
        raise TypeError(f"argnums is {argnums}, but there are {len(args)} positional arguments")
    chosen = {position % len(args): args[position] for position in positions}
    sources: list[Array] = []

    def add_source(path: _tree.Path, leaf: Any) -> None:
        sources.append(x := _core.to_array(leaf))
        if not is_float(x.dtype) and x.dtype.kind != "c":
            raise TypeError(f"{_tree.spell(path)} is of {x.dtype}, which has no gradient")

    for position, tree in chosen.items():
        _tree.map_with_path(add_source, (f"argument {position}",), tree)
    aux = None

    def run(watched: list[Array]) -> list[Any]:
        nonlocal aux
        replaced = _tree.refill(chosen, _like(watched, sources))
        result = f(*(replaced.get(i, x) for i, x in enumerate(args)), **kwargs)
        if has_aux:
            result, aux = result
        if result is None or isinstance(result, tuple | list | dict):
            raise TypeError("a gradient needs one array as the result; for a pair, set has_aux")
        return [result]

    value, *flat = _core.value_and_grad(run, sources)
    by_position = _tree.refill(chosen, _like(flat, sources))
    gradients = tuple(by_position[position % len(args)] for position in positions)
    return value, aux, gradients[0] if isinstance(argnums, int) else gradients


def grad(f: AnyFunction, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> AnyFunction:
    """The gradient of the sum of `f`'s result, with the structure of the argument at `argnums`.

    With `has_aux`, `f` gives a pair, and the new function gives the gradient and the pair's second
    part. It is compiled if `f` is.
    """

    def rule(body: AnyFunction, args: Any, kwargs: Any) -> Any:
        _, aux, gradient = _differentiate(body, args, kwargs, argnums, has_aux)
        return (gradient, aux) if has_aux else gradient

    return _transformed(f, ("grad", repr(argnums), has_aux), rule)


def value_and_grad(
    f: AnyFunction, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> AnyFunction:
    """Like `grad`, but the new function gives what `f` gives, and then the gradient."""

    def rule(body: AnyFunction, args: Any, kwargs: Any) -> Any:
        value, aux, gradient = _differentiate(body, args, kwargs, argnums, has_aux)
        return (value, aux) if has_aux else value, gradient

    return _transformed(f, ("value_and_grad", repr(argnums), has_aux), rule)


def stop_gradient(tree: Any) -> Any:
    """The same arrays, which a gradient takes for constants."""
    arrays = [_core.to_array(x) for x in _tree.leaves(tree)]
    return _tree.refill(tree, _like([op("StopGradient", x) for x in arrays], arrays))


def _axis_per_leaf(axes: Any, tree: _tree.Tree, name: str) -> list[int | None]:
    """`axes` has the outer structure of `tree`, and one entry serves everything below it."""
    if axes is None or isinstance(axes, int):
        return [axes] * len(_tree.leaves(tree))
    if type(tree) is dict and type(axes) is dict and tree.keys() == axes.keys():
        pairs = [(axes[key], tree[key]) for key in tree]
    elif (
        isinstance(tree, tuple | list) and isinstance(axes, tuple | list) and len(tree) == len(axes)
    ):
        pairs = list(zip(axes, tree, strict=True))
    else:
        raise TypeError(f"{name} has {axes!r}, which does not fit the structure of the values")
    return [axis for pair in pairs for axis in _axis_per_leaf(*pair, name)]


def vmap(f: AnyFunction, in_axes: Any = 0, out_axes: Any = 0) -> AnyFunction:
    """Maps `f` over an axis of its positional arguments, as batched ops.

    `in_axes` is an axis for all of them, or an entry for each, which may be nested as that argument
    is. None, like a keyword argument, gives every row the whole value. It is compiled if `f` is.
    """

    def rule(body: AnyFunction, args: Any, kwargs: Any) -> Any:
        leaves, axes = _tree.leaves(args), _axis_per_leaf(in_axes, args, "in_axes")
        mapped = [i for i, axis in enumerate(axes) if axis is not None]
        results = None

        def run(rows: list[Array]) -> list[Any]:
            nonlocal results
            replaced = dict(zip(mapped, rows, strict=True))
            own = _tree.refill(args, (replaced.get(i, x) for i, x in enumerate(leaves)))
            results = body(*own, **kwargs)
            return _tree.leaves(results)

        stacks = _core.vmap(run, [leaves[i] for i in mapped], [axes[i] for i in mapped])
        places = _axis_per_leaf(out_axes, results, "out_axes")
        if None in places:
            raise TypeError("out_axes needs an axis for every result")
        return _tree.refill(results, map(lambda x, axis: moveaxis(x, 0, axis), stacks, places))

    return _transformed(f, ("vmap", repr(in_axes), repr(out_axes)), rule)
