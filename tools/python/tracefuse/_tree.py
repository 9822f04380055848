"""Nested tuples, lists, dicts, dataclasses and registered classes.

Anything else is a leaf, except None, which is empty.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

Tree = Any
Path = tuple[Any, ...]
Class = TypeVar("Class", bound=type)
IsLeaf = Callable[[Any], bool] | None
Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
Unflatten = Callable[[Any, Any], Any]

# Each class's two functions. A compiled function's dispatcher reads this too.
CLASSES: dict[type, tuple[Flatten, Unflatten]] = {}
_NAMES: dict[type, Callable[[Any], Iterable[Any]]] = {}  # For the children, where they have any.
LEAF_CLASSES: set[type] = set()  # Dataclasses that are not looked into.


class Field(str):
    """A key that is spelt as an attribute."""


def register_pytree_node(cls: type, flatten: Flatten, unflatten: Unflatten) -> None:
    """Makes instances of `cls` containers.

    `flatten(x)` gives its children and whatever else it holds, which must compare by value. A
    compiled function is traced anew when that changes. `unflatten(other, children)` is the inverse.
    """
    _NAMES.pop(cls, None)
    CLASSES[cls] = flatten, unflatten


def register_pytree_node_class(cls: Class) -> Class:
    """The same for a class with a method `tree_flatten` and a class method `tree_unflatten`."""
    register_pytree_node(cls, cls.tree_flatten, cls.tree_unflatten)  # type: ignore[attr-defined]
    return cls


def register_dataclass(
    cls: Class, data_fields: Sequence[str] | None = None, meta_fields: Sequence[str] | None = None
) -> Class:
    """Says which fields are children. By default all are, but those with `static` metadata.

    A dataclass needs this only for other choices, or if it is callable.
    """
    fields = dataclasses.fields(cls)
    if meta_fields is None:
        meta_fields = [
            field.name
            for field in fields
            if (
                field.metadata.get("static")
                if data_fields is None
                else field.name not in data_fields
            )
        ]
    fixed = list(meta_fields)
    if data_fields is None:
        data_fields = [field.name for field in fields if field.name not in fixed]
    children = list(map(Field, data_fields))

    def flatten(x: Any) -> tuple[list[Any], Any]:
        return [getattr(x, name) for name in children], tuple(getattr(x, name) for name in fixed)

    def unflatten(other: Any, values: Any) -> Any:
        # Without __init__, whose checks would meet gradients and placeholders.
        x: Any = object.__new__(cls)
        for name, value in zip([*children, *fixed], [*values, *other], strict=True):
            object.__setattr__(x, str(name), value)
        return x

    register_pytree_node(cls, flatten, unflatten)
    _NAMES[cls] = lambda _: children
    return cls


register_pytree_node(
    collections.OrderedDict,
    lambda x: (list(x.values()), tuple(x)),
    lambda keys, values: collections.OrderedDict(zip(keys, values, strict=True)),
)
register_pytree_node(
    collections.defaultdict,
    lambda x: ([x[key] for key in sorted(x)], (x.default_factory, tuple(sorted(x)))),
    lambda other, values: collections.defaultdict(other[0], zip(other[1], values, strict=True)),
)
_NAMES[collections.OrderedDict] = list
_NAMES[collections.defaultdict] = sorted


def is_registered(tree: Tree) -> bool:
    kind = type(tree)
    if kind in CLASSES:
        return True
    # What can be called, or read as an array, already means something as an argument.
    if not hasattr(kind, "__dataclass_fields__") or kind in LEAF_CLASSES or callable(tree):
        return False
    return not hasattr(kind, "__array__") and bool(register_dataclass(kind))


def advice_on(leaf: Any) -> str:
    """For an object that was taken for an array, and is none."""
    way = "register_dataclass" if dataclasses.is_dataclass(leaf) else "register_pytree_node"
    return f"If it holds arrays, give its class to tracefuse.tree_util.{way}."


def take_apart(tree: Tree) -> tuple[dict[Any, Tree], Any] | None:
    """A container's children by key, and what else it holds. None for a leaf, and for None."""
    kind = type(tree)
    if kind is dict:
        return tree, None
    if is_registered(tree):
        values, other = CLASSES[kind][0](tree)
        children = list(values)
        keys = _NAMES[kind](tree) if kind in _NAMES else range(len(children))
        return dict(zip(keys, children, strict=True)), other
    if kind in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
        return dict(enumerate(tree)), None
    return None


def put_together(kind: type, children: dict[Any, Tree], other: Any) -> Tree:
    if kind is dict:
        return children
    if kind in CLASSES:
        return CLASSES[kind][1](other, list(children.values()))
    return kind(*children.values()) if hasattr(kind, "_fields") else kind(children.values())


def _describe(tree: Tree) -> str:
    if (parts := take_apart(tree)) is None:
        return "None" if tree is None else "one value"
    children, other = parts
    what = (
        f"a {type(tree).__name__} of {list(children) if isinstance(tree, dict) else len(children)}"
    )
    return what if other in (None, ()) or isinstance(tree, dict) else f"{what} with {other!r}"


def spell(path: Path) -> str:
    """Such as `params['w'][0]`, for a path that begins with a name."""
    steps = (f".{key}" if isinstance(key, Field) else f"[{key!r}]" for key in path[1:])
    return str(path[0]) + "".join(steps)


def map_with_path(
    function: Callable[..., Any], path: Path, tree: Tree, *others: Tree, is_leaf: IsLeaf = None
) -> Tree:
    if is_leaf is not None and is_leaf(tree):
        return function(path, tree, *others)
    parts = take_apart(tree)
    theirs = []
    for other in others:
        its = take_apart(other)
        if parts is None or its is None:
            agrees = parts is its and (other is None) == (tree is None)
        else:
            agrees = type(other) is type(tree) and (its[0].keys(), its[1]) == (
                parts[0].keys(),
                parts[1],
            )
            theirs.append(its[0])
        if not agrees:
            raise TypeError(f"{spell(path)} must be {_describe(tree)}, but is {_describe(other)}")
    if parts is None:
        return None if tree is None else function(path, tree, *others)
    children = {
        key: map_with_path(
            function, (*path, key), child, *(x[key] for x in theirs), is_leaf=is_leaf
        )
        for key, child in parts[0].items()
    }
    return put_together(type(tree), children, parts[1])


def tree_map(
    function: Callable[..., Any], tree: Tree, *others: Tree, is_leaf: IsLeaf = None
) -> Tree:
    """Applies `function` to each leaf of `tree`, with the same leaf of each of `others`."""
    return map_with_path(
        lambda _, *leaves: function(*leaves), ("the tree",), tree, *others, is_leaf=is_leaf
    )


def _with_paths(tree: Tree, path: Path, found: list[tuple[Path, Any]]) -> list[tuple[Path, Any]]:
    if (parts := take_apart(tree)) is not None:
        for key, child in parts[0].items():
            _with_paths(child, (*path, key), found)
    elif tree is not None:
        found.append((path, tree))
    return found


def leaves(tree: Tree) -> list[Any]:
    """In each dict's own order, which is the one that `refill` takes."""
    return [leaf for _, leaf in _with_paths(tree, (), [])]


def paths(tree: Tree) -> list[Path]:
    """The keys and indices that lead to each leaf."""
    return [path for path, _ in _with_paths(tree, (), [])]


def has_names(tree: Tree) -> bool:
    """Whether any container in it has other keys than places."""
    parts = take_apart(tree)
    is_named = type(tree) is dict or type(tree) in _NAMES
    return is_named or (parts is not None and any(map(has_names, parts[0].values())))


def refill(tree: Tree, values: Iterable[Any]) -> Tree:
    """The structure of `tree`, with these leaves."""
    remaining = iter(values)
    return tree_map(lambda _: next(remaining), tree)


def up_to(prefix: Tree, tree: Tree, is_leaf: Callable[[Any], bool], name: str) -> list[Any]:
    """For each leaf of `tree`, the leaf of `prefix` that stands at its place or above it."""
    if is_leaf(prefix):
        return [prefix] * len(leaves(tree))
    ours, theirs = take_apart(prefix), take_apart(tree)
    if ours is None or theirs is None or ours[0].keys() != theirs[0].keys():
        raise TypeError(f"{name} has {prefix!r}, which does not fit the structure of the values")
    return [
        x for key, child in theirs[0].items() for x in up_to(ours[0][key], child, is_leaf, name)
    ]
