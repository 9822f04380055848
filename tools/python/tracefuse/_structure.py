"""Trees as flat lists and back. A dict's leaves come in the order of its sorted keys, as in JAX."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tracefuse import _tree
from tracefuse._tree import IsLeaf, Tree


@dataclasses.dataclass(frozen=True, repr=False)
class TreeStructure:
    """A tree without its leaves. Two are equal if their trees differ only in those."""

    _kind: type | None = None  # None for a leaf.
    _children: tuple[tuple[Any, TreeStructure], ...] = ()
    _other: Any = None

    @property
    def num_leaves(self) -> int:
        return 1 if self._kind is None else sum(child.num_leaves for _, child in self._children)

    def unflatten(self, leaves: Iterable[Any]) -> Tree:
        """The tree with these leaves."""
        given = list(leaves)
        if len(given) != self.num_leaves:
            raise ValueError(f"the tree has {self.num_leaves} leaves, but gets {len(given)}")
        return self._filled(iter(given))

    def _filled(self, leaves: Iterator[Any]) -> Tree:
        if self._kind is None:
            return next(leaves)
        if self._kind is type(None):
            return None
        children = {key: child._filled(leaves) for key, child in self._children}
        return _tree.put_together(self._kind, children, self._other)

    def __repr__(self) -> str:
        if self._kind is None:
            return "*"
        inside = ", ".join(f"{key!r}: {child}" for key, child in self._children)
        return "None" if self._kind is type(None) else f"{self._kind.__name__}({inside})"


_tree.LEAF_CLASSES.add(TreeStructure)


def tree_flatten(tree: Tree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeStructure]:
    """The leaves, and the structure that puts them back."""
    leaves = []

    def visit(node: Tree) -> TreeStructure:
        is_whole = is_leaf is not None and is_leaf(node)
        if node is None and not is_whole:
            return TreeStructure(type(None))
        if is_whole or (parts := _tree.take_apart(node)) is None:
            leaves.append(node)
            return TreeStructure()
        keys = list(parts[0])
        if type(node) is dict:
            with contextlib.suppress(TypeError):  # Keys without an order keep the dict's.
                keys = sorted(keys)
        return TreeStructure(
            type(node), tuple((key, visit(parts[0][key])) for key in keys), parts[1]
        )

    return leaves, visit(tree)


def tree_unflatten(structure: TreeStructure, leaves: Iterable[Any]) -> Tree:
    """The inverse of `tree_flatten`."""
    return structure.unflatten(leaves)


def tree_leaves(tree: Tree, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves, as `tree_flatten` gives them."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: Tree, is_leaf: IsLeaf = None) -> TreeStructure:
    """The structure, as `tree_flatten` gives it."""
    return tree_flatten(tree, is_leaf)[1]


def tree_reduce(function: Callable[[Any, Any], Any], tree: Tree, *initializer: Any) -> Any:
    """`functools.reduce` over the leaves."""
    return functools.reduce(function, tree_leaves(tree), *initializer)


def tree_all(tree: Tree, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return all(tree_leaves(tree, is_leaf))


@dataclasses.dataclass(frozen=True)
class DictKey:
    """A step of a path, into a dict."""

    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    """A step of a path, into a tuple, a list or a registered class."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    """A step of a path, into a named tuple or a dataclass."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"


_tree.LEAF_CLASSES.update((DictKey, SequenceKey, GetAttrKey))


def _paths(structure: TreeStructure, path: _tree.Path = ()) -> Iterator[_tree.Path]:
    if (kind := structure._kind) is None:
        yield path
        return
    for key, child in structure._children:
        step: Any = DictKey(key) if issubclass(kind, dict) else SequenceKey(key)
        if hasattr(kind, "_fields"):
            step = GetAttrKey(kind._fields[key])
        elif isinstance(key, _tree.Field):
            step = GetAttrKey(str(key))
        yield from _paths(child, (*path, step))


def tree_flatten_with_path(
    tree: Tree, is_leaf: IsLeaf = None
) -> tuple[list[tuple[_tree.Path, Any]], TreeStructure]:
    """`tree_flatten`, with each leaf after the steps that lead to it."""
    leaves, structure = tree_flatten(tree, is_leaf)
    return list(zip(_paths(structure), leaves, strict=True)), structure


def tree_leaves_with_path(tree: Tree, is_leaf: IsLeaf = None) -> list[tuple[_tree.Path, Any]]:
    """The first result of `tree_flatten_with_path`."""
    return tree_flatten_with_path(tree, is_leaf)[0]


def tree_map_with_path(
    function: Callable[..., Any], tree: Tree, *others: Tree, is_leaf: IsLeaf = None
) -> Tree:
    """`tree_map`, whose function first takes the steps that lead to the leaf."""
    structure = tree_structure(tree, is_leaf)
    paths = list(_paths(structure))

    def visit(leaf: Any, place: int, *rest: Any) -> Any:
        return function(paths[place], leaf, *rest)

    places = structure.unflatten(range(len(paths)))
    return _tree.tree_map(visit, tree, places, *others, is_leaf=is_leaf)


def keystr(path: _tree.Path) -> str:
    """Such as `['layers'][0].w`."""
    return "".join(map(str, path))


class Partial(functools.partial[Any]):
    """A `functools.partial` that is a container of its arguments, so that they may be traced."""


_tree.register_pytree_node(
    Partial,
    lambda f: ((f.args, f.keywords), f.func),
    lambda func, parts: Partial(func, *parts[0], **parts[1]),
)
