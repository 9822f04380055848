"""Derivatives beyond `grad`: in either mode, as whole Jacobians, and by rules of one's own."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tracefuse import _core, _tree
from tracefuse._array import Array, ArrayMethods
from tracefuse._ops import cast, is_inexact, kind_of, narrowed, operand
from tracefuse._transforms import AnyFunction, Chosen, like, transformed, without_aux
from tracefuse.numpy import zeros_like

Argnums = int | Sequence[int]


def _arrays(tree: _tree.Tree) -> list[Array]:
    return [narrowed(_core.to_array(x)) for x in _tree.leaves(tree)]


def _fitted(name: str, given: _tree.Tree, tree: _tree.Tree, models: Sequence[Array]) -> list[Array]:
    """The leaves of `given`, in the order of those of `tree`. None stands for zeros."""
    remaining, arrays = iter(models), list[Array]()

    def add(path: _tree.Path, node: _tree.Tree, x: Any) -> None:
        if x is None:
            arrays.extend(zeros_like(next(remaining)) for _ in _tree.leaves(node))
            return
        if _tree.take_apart(node) is not None:
            is_child = lambda child: child is not node  # noqa: E731
            _tree.map_with_path(add, path, node, x, is_leaf=is_child)
            return
        if node is None or _tree.take_apart(x) is not None:
            _tree.map_with_path(add, path, node, x)  # It says how they differ.
        model, x = next(remaining), operand(x)
        if not is_inexact(model.dtype):
            x = model
        elif isinstance(kind_of(x), type) or model._weak:
            x = cast(x, model.dtype)
        x = narrowed(_core.to_array(x))
        if (x.dtype, x.shape) != (model.dtype, model.shape):
            raise TypeError(f"{_tree.spell(path)} must be {model._type}, but is {x._type}")
        arrays.append(x)

    add((name,), tree, given)
    return arrays


class _Linear:
    """A function's result, and its derivative there, on trees."""

    def __init__(self, f: AnyFunction, primals: Sequence[Any], has_aux: bool) -> None:
        self._primals, self._xs = tuple(primals), _arrays(tuple(primals))

        def run(watched: list[Array]) -> list[Array]:
            result = f(*_tree.refill(self._primals, like(watched, self._xs)))
            self.result, self.aux = without_aux(result, has_aux)
            self._ys = list(map(_core.owned, _tree.leaves(self.result)))
            return self._ys

        self._core = _core.Linearization(run, self._xs)
        self.result = _tree.refill(self.result, like(self._core.results(), self._ys))

    def jvp(self, *tangents: Any) -> Any:
        flat = self._core.jvp(_fitted("tangents", tangents, self._primals, self._xs))
        return _tree.refill(self.result, like(flat, self._ys))

    def vjp(self, cotangent: Any) -> tuple[Any, ...]:
        flat = self._core.vjp(_fitted("the cotangent", cotangent, self.result, self._ys))
        return _tree.refill(self._primals, like(flat, self._xs))


def jvp(
    f: AnyFunction, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`f(*primals)`, and its derivative in the direction of `tangents`, in forward mode."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes a tuple of arguments and one of tangents: jvp(f, (x,), (t,))")
    linear = _Linear(f, primals, has_aux)
    pair = linear.result, linear.jvp(*tangents)
    return (*pair, linear.aux) if has_aux else pair


def linearize(f: AnyFunction, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and the function from the arguments' tangents to that result's."""
    linear = _Linear(f, primals, has_aux)
    return (linear.result, linear.jvp, linear.aux)[: 2 + has_aux]


def vjp(f: AnyFunction, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and the function from that result's cotangent to a tuple of the arguments'."""
    linear = _Linear(f, primals, has_aux)
    return (linear.result, linear.vjp, linear.aux)[: 2 + has_aux]


def _jacobian(
    f: AnyFunction, argnums: Argnums, has_aux: bool, holomorphic: bool, is_forward: bool
) -> AnyFunction:
    def rule(body: AnyFunction, args: Any, kwargs: Any) -> Any:
        chosen = Chosen(args, argnums)
        result = aux = None

        def run(watched: list[Array]) -> list[Array]:
            nonlocal result, aux
            result, aux = without_aux(body(*chosen.arguments(watched), **kwargs), has_aux)
            ys = list(map(_core.owned, _tree.leaves(result)))
            if not holomorphic and any(
                x.dtype.kind == "c" for x in (watched if is_forward else ys)
            ):
                raise TypeError(
                    "a complex function has one Jacobian only if it is holomorphic: say so with "
                    "holomorphic=True, or use jvp or vjp"
                )
            return ys

        blocks = iter(_core.jacobian(run, chosen.sources, is_forward))
        jacobian = _tree.tree_map(
            lambda _: chosen.nested([next(blocks) for _ in chosen.sources]), result
        )
        return (jacobian, aux) if has_aux else jacobian

    return transformed(f, ("jacobian", repr(argnums), has_aux, holomorphic, is_forward), rule)


def jacfwd(
    f: AnyFunction, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> AnyFunction:
    """The Jacobian, with the result's axes and then the argument's, in forward mode.

    Each leaf of the result holds the structure of the argument. It suits few inputs.
    """
    return _jacobian(f, argnums, has_aux, holomorphic, is_forward=True)


def jacrev(
    f: AnyFunction, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> AnyFunction:
    """The same in reverse mode, which suits few results."""
    return _jacobian(f, argnums, has_aux, holomorphic, is_forward=False)


def hessian(
    f: AnyFunction, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> AnyFunction:
    """The Jacobian of the Jacobian."""
    return jacfwd(jacrev(f, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


def _has_derivative(leaf: Any) -> bool:
    is_array = isinstance(leaf, ArrayMethods | float | complex) or hasattr(leaf, "dtype")
    return is_array and is_inexact(_core.to_array(leaf).dtype)


class _Call:
    """One call of a function with a custom derivative, whose float arguments are `arrays`."""

    def __init__(self, args: tuple[Any, ...], nondiff: Sequence[int]) -> None:
        self._args, self._nondiff = args, [place % len(args) for place in nondiff]
        self.fixed = [args[place] for place in sorted(self._nondiff)]
        self.varying = tuple(x for place, x in enumerate(args) if place not in self._nondiff)
        self._leaves = _tree.leaves(self.varying)
        self._is_float = list(map(_has_derivative, self._leaves))
        self.arrays = _arrays(self.floats(self._leaves))
        self.result: Any = None
        self.results: list[Array] = []

    def floats(self, leaves: Sequence[Any]) -> list[Any]:
        return [x for x, is_float in zip(leaves, self._is_float, strict=True) if is_float]

    def with_floats(
        self, arrays: Sequence[Array], others: Callable[[Any], Any] = lambda x: x
    ) -> Any:
        """`varying`, with these in the place of `arrays`."""
        remaining = iter(like(arrays, self.arrays))
        pairs = zip(self._leaves, self._is_float, strict=True)
        return _tree.refill(
            self.varying, (next(remaining) if is_float else others(x) for x, is_float in pairs)
        )

    def arguments(self, arrays: Sequence[Array]) -> list[Any]:
        varying = iter(self.with_floats(arrays))
        return [
            x if place in self._nondiff else next(varying) for place, x in enumerate(self._args)
        ]


class _Custom:
    _is_forward: bool

    def __init__(self, f: AnyFunction, nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f, self._nondiff = f, nondiff_argnums
        self._rule: Callable[[_Call, list[Array], list[Array]], list[Array]] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (rule := self._rule) is None:
            definer = "defjvp" if self._is_forward else "defvjp"
            raise TypeError(f"it has no rule yet: call its {definer} first")
        if _core.is_eager() and not _core.is_taping():
            return self._f(*args, **kwargs)
        try:
            signature = inspect.signature(self._f)
        except ValueError:
            signature = None
        if signature is not None:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise TypeError(f"a rule takes its arguments by position, which {[*kwargs]} are not")
        call = _Call(args, self._nondiff)
        count = len(call.arrays)

        def run(arrays: list[Array]) -> list[Array]:
            call.result = self._f(*call.arguments(arrays))
            call.results = list(map(_core.owned, _tree.leaves(call.result)))
            return call.results

        flat = _core.custom_derivative(
            run, lambda both: rule(call, both[:count], both[count:]), call.arrays, self._is_forward
        )
        return _tree.refill(call.result, like(flat, call.results))


class custom_vjp(_Custom):
    """A function whose derivative is given by `defvjp`. It has one in forward mode too.

    The arguments at `nondiff_argnums` may be any objects, and get no derivative.
    """

    _is_forward = False

    def defvjp(self, fwd: AnyFunction, bwd: AnyFunction) -> None:
        """`fwd(*args)` gives the result and residuals. `bwd(*nondiff, residuals, cotangent)` gives
        a tuple of the other arguments' cotangents, in which None is zero."""

        def rule(call: _Call, arrays: list[Array], cotangents: list[Array]) -> list[Array]:
            _, residuals = _pair(fwd(*call.arguments(arrays)), "fwd", "residuals")
            given = bwd(*call.fixed, residuals, _tree.refill(call.result, cotangents))
            if not isinstance(given, tuple | list) or len(given) != len(call.varying):
                raise TypeError(
                    f"bwd must give a tuple of {len(call.varying)}, one for each argument"
                )
            models = _tree.leaves(call.with_floats(arrays, lambda _: _core.to_array(0)))
            return call.floats(_fitted("bwd's result", tuple(given), call.varying, models))

        self._rule = rule


class custom_jvp(_Custom):
    """A function whose derivative is given by `defjvp`. It has one in reverse mode too.

    The arguments at `nondiff_argnums` may be any objects, and get no derivative.
    """

    _is_forward = True

    def defjvp(self, jvp: AnyFunction) -> AnyFunction:
        """`jvp(*nondiff, primals, tangents)` gives the result and its tangent, which must be linear
        in `tangents`."""

        def rule(call: _Call, arrays: list[Array], tangents: list[Array]) -> list[Array]:
            given = jvp(
                *call.fixed, call.with_floats(arrays), call.with_floats(tangents, lambda _: 0)
            )
            return _fitted(
                "the tangent", _pair(given, "jvp", "its tangent")[1], call.result, call.results
            )

        self._rule = rule
        return jvp


def _pair(given: Any, name: str, second: str) -> Sequence[Any]:
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise TypeError(f"{name} must give a pair: the result, and {second}")
    return given


def checkpoint(f: AnyFunction, static_argnums: Argnums = ()) -> AnyFunction:
    """`f`, whose inner values a compiled gradient computes again instead of keeping them.

    It gets its arguments as they are, so `static_argnums` changes nothing.
    """

    def rule(body: AnyFunction, args: Any, kwargs: Any) -> Any:
        result, arrays = None, list[Array]()

        def run(_: list[Array]) -> list[Array]:
            nonlocal result, arrays
            result = body(*args, **kwargs)
            arrays = list(map(_core.owned, _tree.leaves(result)))
            return arrays

        flat = _core.rematerialize(run, [])
        return _tree.refill(result, like(flat, arrays))

    return transformed(f, "checkpoint", rule)
