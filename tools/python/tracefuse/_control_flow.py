"""Branches and loops that depend on arrays. Outside a trace they simply run."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracefuse import _core, _tree
from tracefuse._arguments import ArrayLike
from tracefuse._array import Array
from tracefuse._ops import cast, kind_of, resolve
from tracefuse.numpy import flip, stack


class _Promoted(Exception):
    """A Python number has met an array, and so what was traced with it has the wrong dtype."""


class _Layout:
    """The structure and types that both branches, or every trip of a loop, must give."""

    def __init__(self, name: str, tree: _tree.Tree) -> None:
        self.name, self.tree = name, tree
        self.first = [_core.to_array(x) for x in _tree.leaves(tree)]
        self.kinds = [kind_of(x) for x in self.first]

    def flatten(self, tree: _tree.Tree) -> list[Array]:
        arrays: list[Array] = []
        is_promoted = False

        def add(path: _tree.Path, _: Any, leaf: Any) -> None:
            nonlocal is_promoted
            x, first, kind = _core.to_array(leaf), self.first[len(arrays)], self.kinds[len(arrays)]
            dtype = resolve(None, (kind_of(x), kind))
            strong = [one for one in (kind_of(x), kind) if isinstance(one, np.dtype)]
            if x.shape != first.shape or any(one != dtype for one in strong):
                raise TypeError(f"{_tree.spell(path)} must stay {first._type}, but is {x._type}")
            if not isinstance(kind, np.dtype) and (strong or dtype != np.dtype(kind)):
                self.kinds[len(arrays)], is_promoted = kind_of(x), True
            arrays.append(cast(x, dtype))

        _tree.map_with_path(add, (self.name,), self.tree, tree)
        # A trip that has really run may have written variables, so its loop goes on instead.
        if is_promoted and not _core.is_eager():
            raise _Promoted
        return arrays

    def start(self) -> list[Array]:
        return [cast(x, np.dtype(kind)) for x, kind in zip(self.first, self.kinds, strict=True)]

    def rebuild(self, arrays: Sequence[Array]) -> _tree.Tree:
        pairs = zip(arrays, self.kinds, strict=True)
        return _tree.refill(self.tree, (x._with_weak(isinstance(kind, type)) for x, kind in pairs))


def _until_settled(attempt: Callable[[], list[Array]]) -> list[Array]:
    while True:
        with contextlib.suppress(_Promoted):
            return attempt()


def cond(
    predicate: ArrayLike, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any
) -> Any:
    """`if_true(*operands) if predicate else if_false(*operands)`.

    Both must give the same structure, shapes and dtypes.
    """
    test = cast(predicate, bool)
    if not test._is_traced:
        return (if_true if test else if_false)(*operands)
    layouts: list[_Layout] = []

    def trace(branch: Callable[..., Any]) -> Callable[[list[Array]], list[Array]]:
        def run(_: list[Array]) -> list[Array]:
            result = branch(*operands)
            if not layouts:
                layouts.append(_Layout("each branch's result", result))
            return layouts[0].flatten(result)

        return run

    results = _until_settled(lambda: _core.cond(test, trace(if_true), trace(if_false)))
    return layouts[0].rebuild(results)


def while_loop(
    condition: Callable[[Any], ArrayLike],
    body: Callable[[Any], Any],
    state: Any,
    max_iterations: int | None = None,
) -> Any:
    """`while condition(state): state = body(state)`, and then the state.

    The state keeps its structure, shapes and dtypes. A traced loop has a gradient only with
    `max_iterations`, after which it also stops.
    """
    layout = _Layout("the loop's state", state)

    def test(arrays: list[Array]) -> list[Array]:
        return [cast(condition(layout.rebuild(arrays)), bool)]

    def step(arrays: list[Array]) -> list[Array]:
        return layout.flatten(body(layout.rebuild(arrays)))

    return layout.rebuild(
        _until_settled(lambda: _core.while_loop(test, step, layout.start(), max_iterations))
    )


def scan(
    body: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """`carry, y = body(carry, x)` for each row `x` of `xs`; then the carry, and the `y`s stacked.

    All three may be nested. Without `xs`, `length` says how often.
    """
    layout = _Layout("the carry", carry)
    count, first = len(layout.kinds), list[Any]()
    trips: list[tuple[list[Any], list[Array]]] = []  # Outside a trace: the carry's kinds, and ys.

    def step(arrays: list[Array]) -> list[Any]:
        nonlocal first
        result = body(layout.rebuild(arrays[:count]), _tree.refill(xs, arrays[count:]))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("a scan's body must give a pair: the carry, and a result or None")
        first = first or [result[1]]
        # Every trip's results are taken in the order of the first's keys.
        ys = _tree.map_with_path(lambda _, __, y: y, ("each trip's result",), first[0], result[1])
        if not _core.is_eager():
            return layout.flatten(result[0]) + _tree.leaves(ys)
        trips.append((list(map(str, layout.kinds)), list(map(_core.owned, _tree.leaves(ys)))))
        return layout.flatten(result[0])

    def oriented(arrays: list[Any]) -> list[Any]:
        return [flip(x, 0) for x in arrays] if reverse else arrays

    rows = oriented(_tree.leaves(xs))
    results = _until_settled(lambda: _core.scan(step, layout.start(), rows, length))
    stacks = _stacked(trips) if trips else results[count:]
    return layout.rebuild(results[:count]), _tree.refill(first[0], oriented(stacks))


def _stacked(trips: list[tuple[list[Any], list[Array]]]) -> list[Array]:
    """The results of trips whose carry was still a Python number take the later ones' dtypes."""
    settled, last = trips[-1]
    return [
        stack([ys[i] if kinds == settled else cast(ys[i], y.dtype) for kinds, ys in trips])
        for i, y in enumerate(last)
    ]
