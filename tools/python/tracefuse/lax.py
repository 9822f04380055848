"""Control flow, and slices at traced places, under the names of `jax.lax`."""

from tracefuse._control_flow import associative_scan, cond, fori_loop, scan, switch, while_loop
from tracefuse._control_flow import map_rows as map
from tracefuse._slicing import (
    dynamic_index_in_dim,
    dynamic_slice,
    dynamic_slice_in_dim,
    dynamic_update_slice,
    dynamic_update_slice_in_dim,
    top_k,
)
from tracefuse._transforms import stop_gradient
from tracefuse.numpy import where as select

__all__ = [
    "associative_scan",
    "cond",
    "dynamic_index_in_dim",
    "dynamic_slice",
    "dynamic_slice_in_dim",
    "dynamic_update_slice",
    "dynamic_update_slice_in_dim",
    "fori_loop",
    "map",
    "scan",
    "select",
    "stop_gradient",
    "switch",
    "top_k",
    "while_loop",
]
