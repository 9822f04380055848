"""The functions of `tracefuse.tree_util`, under the names of `jax.tree`."""

from tracefuse._structure import tree_flatten as flatten
from tracefuse._structure import tree_leaves as leaves
from tracefuse._structure import tree_reduce as reduce
from tracefuse._structure import tree_structure as structure
from tracefuse._structure import tree_unflatten as unflatten
from tracefuse._tree import tree_map as map

__all__ = ["flatten", "leaves", "map", "reduce", "structure", "unflatten"]
