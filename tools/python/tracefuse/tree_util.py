"""Nested containers of arrays, under the names of `jax.tree_util`."""

from tracefuse._structure import (
    DictKey,
    GetAttrKey,
    Partial,
    SequenceKey,
    keystr,
    tree_all,
    tree_flatten,
    tree_flatten_with_path,
    tree_leaves,
    tree_leaves_with_path,
    tree_map_with_path,
    tree_reduce,
    tree_structure,
    tree_unflatten,
)
from tracefuse._tree import (
    register_dataclass,
    register_pytree_node,
    register_pytree_node_class,
    tree_map,
)

__all__ = [
    "DictKey",
    "GetAttrKey",
    "Partial",
    "SequenceKey",
    "keystr",
    "register_dataclass",
    "register_pytree_node",
    "register_pytree_node_class",
    "tree_all",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map",
    "tree_map_with_path",
    "tree_reduce",
    "tree_structure",
    "tree_unflatten",
]
