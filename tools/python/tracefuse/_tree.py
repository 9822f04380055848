"""Nested tuples, lists and dicts. Anything else is a leaf, except None, which is empty."""

from collections.abc import Callable, Iterable
from typing import Any

Tree = Any
Path = tuple[Any, ...]


def _is_container(tree: Tree) -> bool:
    return type(tree) in (tuple, list, dict) or (
        isinstance(tree, tuple) and hasattr(tree, "_fields")
    )


def _keys(tree: Tree) -> Iterable[Any]:
    return tree.keys() if type(tree) is dict else range(len(tree))


def _describe(tree: Tree) -> str:
    if type(tree) is dict:
        return f"a dict of {list(tree)}"
    if _is_container(tree):
        return f"a {type(tree).__name__} of {len(tree)}"
    return "None" if tree is None else "one value"


def spell(path: Path) -> str:
    """Such as `params['w'][0]`, for a path that begins with a name."""
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])


def map_with_path(function: Callable[..., Any], path: Path, tree: Tree, *others: Tree) -> Tree:
    for other in others:
        if _is_container(tree):
            agrees = type(other) is type(tree) and set(_keys(other)) == set(_keys(tree))
        else:
            agrees = not _is_container(other) and (other is None) == (tree is None)
        if not agrees:
            raise TypeError(f"{spell(path)} must be {_describe(tree)}, but is {_describe(other)}")
    if not _is_container(tree):
        return None if tree is None else function(path, tree, *others)
    children = [
        map_with_path(function, (*path, key), tree[key], *(other[key] for other in others))
        for key in _keys(tree)
    ]
    if type(tree) is dict:
        return dict(zip(tree, children, strict=True))
    return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)


def tree_map(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Applies `function` to each leaf of `tree`, with the same leaf of each of `others`."""
    return map_with_path(lambda _, *leaves: function(*leaves), ("the tree",), tree, *others)


def leaves(tree: Tree) -> list[Any]:
    found: list[Any] = []
    tree_map(found.append, tree)
    return found


def paths(tree: Tree) -> list[Path]:
    """The keys and indices that lead to each leaf."""
    found: list[Path] = []
    map_with_path(lambda path, _: found.append(path), (), tree)
    return found


def has_dict(tree: Tree) -> bool:
    return type(tree) is dict or (_is_container(tree) and any(map(has_dict, tree)))


def refill(tree: Tree, values: Iterable[Any]) -> Tree:
    """The structure of `tree`, with these leaves."""
    remaining = iter(values)
    return tree_map(lambda _: next(remaining), tree)
