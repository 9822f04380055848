"""Nested containers of arrays, under the names of `jax.tree_util`."""

from tracefuse._structure import (
    tree_flatten,
    tree_leaves,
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
    "register_dataclass",
    "register_pytree_node",
    "register_pytree_node_class",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_reduce",
    "tree_structure",
    "tree_unflatten",
]
