"""The functions of `tracefuse.tree_util`, under the names of `jax.tree`."""

from tracefuse._structure import tree_all as all
from tracefuse._structure import tree_flatten as flatten
from tracefuse._structure import tree_flatten_with_path as flatten_with_path
from tracefuse._structure import tree_leaves as leaves
from tracefuse._structure import tree_leaves_with_path as leaves_with_path
from tracefuse._structure import tree_map_with_path as map_with_path
from tracefuse._structure import tree_reduce as reduce
from tracefuse._structure import tree_structure as structure
from tracefuse._structure import tree_unflatten as unflatten
from tracefuse._tree import tree_map as map

__all__ = [
    "all",
    "flatten",
    "flatten_with_path",
    "leaves",
    "leaves_with_path",
    "map",
    "map_with_path",
    "reduce",
    "structure",
    "unflatten",
]
