"""Branches and loops that depend on arrays. Outside a trace they simply run."""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracefuse import _core, _tree
from tracefuse._arguments import ArrayLike
from tracefuse._array import Array
from tracefuse._ops import axis_of, cast, default, kind_of, narrowed, resolve
from tracefuse.numpy import concat, flip, moveaxis, stack

_MISSING: Any = object()


class _Promoted(Exception):
    """A Python number has met an array, and so what was traced with it has the wrong dtype."""


def _cause(first: Array, x: Array) -> str:
    if x.dtype == first.dtype or not (line := x._promoted_at(first.dtype)):
        return ""
    switch = ", or call tracefuse.use_32_bits()" if x.dtype.itemsize >= 8 else ""
    return f". It was promoted at {line}: give the other operand there its dtype{switch}"


class _Layout:
    """The structure and types that both branches, or every trip of a loop, must give."""

    def __init__(self, name: str, tree: _tree.Tree) -> None:
        self.name, self.tree = name, tree
        self.first = [narrowed(_core.to_array(x)) for x in _tree.leaves(tree)]
        self.kinds = [kind_of(x) for x in self.first]

    def flatten(self, tree: _tree.Tree) -> list[Array]:
        arrays: list[Array] = []
        is_promoted = False

        def add(path: _tree.Path, _: Any, leaf: Any) -> None:
            nonlocal is_promoted
            x = narrowed(_core.to_array(leaf))
            first, kind = self.first[len(arrays)], self.kinds[len(arrays)]
            dtype = resolve(None, (kind_of(x), kind))
            strong = [one for one in (kind_of(x), kind) if isinstance(one, np.dtype)]
            if x.shape != first.shape or any(one != dtype for one in strong):
                change = f"{_tree.spell(path)} must stay {first._type}, but is {x._type}"
                raise TypeError(change + _cause(first, x))
            if not isinstance(kind, np.dtype) and (strong or dtype != default(kind)):
                self.kinds[len(arrays)], is_promoted = kind_of(x), True
            arrays.append(cast(x, dtype))

        _tree.map_with_path(add, (self.name,), self.tree, tree)
        # A trip that has really run may have written variables, so its loop goes on instead.
        if is_promoted and not _core.is_eager():
            raise _Promoted
        return arrays

    def start(self) -> list[Array]:
        return [cast(x, default(kind)) for x, kind in zip(self.first, self.kinds, strict=True)]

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


def switch(index: ArrayLike, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`branches[index](*operands)`. An index out of range takes the nearest branch."""
    index = _core.to_array(index)
    if index.ndim != 0 or index.dtype.kind not in "iu" or not branches:
        raise TypeError(
            f"switch takes one integer and some branches, not {index._type} and {len(branches)}"
        )

    def among(begin: int, end: int) -> Any:
        if end - begin == 1:
            return branches[begin](*operands)
        middle = (begin + end) // 2
        halves = functools.partial(among, begin, middle), functools.partial(among, middle, end)
        return cond(index < middle, *halves)

    return among(0, len(branches))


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


def fori_loop(
    lower: ArrayLike,
    upper: ArrayLike,
    body: Callable[[Array, Any], Any],
    state: Any,
    *,
    unroll: int | None = None,
) -> Any:
    """`for i in range(lower, upper): state = body(i, state)`, and then the state.

    If a bound is traced, it has a derivative only in forward mode. `unroll` changes nothing.
    """
    layout = _Layout("the loop's state", state)
    first, end = _core.to_array(lower), _core.to_array(upper)
    if any(x.ndim != 0 or x.dtype.kind not in "iu" for x in (first, end)):
        raise TypeError(f"the bounds must be integers, not {first._type} and {end._type}")
    start = cast(first, resolve(None, (kind_of(first), kind_of(end))))

    def step(arrays: list[Array]) -> list[Array]:
        i = arrays[0]._with_weak(first._weak and end._weak)
        return [arrays[0] + 1, *layout.flatten(body(i, layout.rebuild(arrays[1:])))]

    def attempt() -> list[Array]:
        arrays = [start, *layout.start()]
        if any(x._is_traced or x._differs for x in (first, end)):
            return _core.while_loop(lambda now: [now[0] < end], step, arrays, None)
        return _core.scan(step, arrays, [], max(operator.index(end) - operator.index(first), 0))

    return layout.rebuild(_until_settled(attempt)[1:])


def scan(
    body: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any = _MISSING,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int = 1,
    *,
    init: Any = _MISSING,
) -> tuple[Any, Any]:
    """`carry, y = body(carry, x)` for each row `x` of `xs`; then the carry, and the `y`s stacked.

    All three may be nested. Without `xs`, `length` says how often. `init` is JAX's name for
    `carry`, and `unroll` changes nothing.
    """
    if (carry is _MISSING) == (init is _MISSING):
        raise TypeError("scan takes one first carry")
    carry = init if carry is _MISSING else carry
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


def map_rows(f: Callable[[Any], Any], xs: Any) -> Any:
    """`f` of each row of `xs` in turn, stacked. It needs less memory than `vmap`."""
    return scan(lambda _, x: (None, f(x)), None, xs)[1]


def associative_scan(
    combine: Callable[[Any, Any], Any], elements: Any, reverse: bool = False, axis: int = 0
) -> Any:
    """The running results of an associative function along an axis, in logarithmically many steps.

    `combine` takes two trees like `elements`, whose arrays have a part of that axis.
    """
    arrays = [_core.to_array(x) for x in _tree.leaves(elements)]
    axis = axis_of(axis, arrays[0].ndim)
    if len({x.shape[axis] for x in arrays}) > 1:
        raise ValueError(f"the arrays differ along axis {axis}: {[x.shape for x in arrays]}")

    def cut(xs: list[Array], *span: int | None) -> list[Array]:
        return [x[(*[slice(None)] * axis, slice(*span))] for x in xs]

    def joined(a: list[Array], b: list[Array]) -> list[Array]:
        result = combine(_tree.refill(elements, a), _tree.refill(elements, b))
        return _tree.leaves(
            _tree.map_with_path(lambda _, __, x: x, ("the result",), elements, result)
        )

    def woven(even: Array, odd: Array) -> Array:
        even, odd = moveaxis(even, axis, 0), moveaxis(odd, axis, 0)
        pairs = stack([even[: len(odd)], odd], 1).reshape(2 * len(odd), *odd.shape[1:])
        return moveaxis(concat([pairs, even[len(odd) :]]), 0, axis)

    def running(xs: list[Array]) -> list[Array]:
        if (count := xs[0].shape[axis]) < 2:
            return xs
        odd = running(joined(cut(xs, 0, -1, 2), cut(xs, 1, None, 2)))
        even = cut(xs, 1)
        if count > 2:
            later = joined(cut(odd, (count - 1) // 2), cut(xs, 2, None, 2))
            even = [concat(parts, axis) for parts in zip(even, later, strict=True)]
        return list(map(woven, even, odd))

    def oriented(xs: list[Array]) -> list[Array]:
        return [flip(x, axis) if reverse else _core.owned(x) for x in xs]

    return _tree.refill(elements, oriented(running(oriented(arrays))))
