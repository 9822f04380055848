"""Control flow, slices at traced places and windows, under the names of `jax.lax`."""

from tracefuse._control_flow import associative_scan, cond, fori_loop, scan, switch, while_loop
from tracefuse._control_flow import map_rows as map
from tracefuse._nn import erf, rsqrt
from tracefuse._slicing import (
    dynamic_index_in_dim,
    dynamic_slice,
    dynamic_slice_in_dim,
    dynamic_update_slice,
    dynamic_update_slice_in_dim,
    top_k,
)
from tracefuse._transforms import stop_gradient
from tracefuse._windows import conv_general_dilated, reduce_window
from tracefuse.numpy import add
from tracefuse.numpy import maximum as max
from tracefuse.numpy import minimum as min
from tracefuse.numpy import where as select

__all__ = [
    "add",
    "associative_scan",
    "cond",
    "conv_general_dilated",
    "dynamic_index_in_dim",
    "dynamic_slice",
    "dynamic_slice_in_dim",
    "dynamic_update_slice",
    "dynamic_update_slice_in_dim",
    "erf",
    "fori_loop",
    "map",
    "max",
    "min",
    "reduce_window",
    "rsqrt",
    "scan",
    "select",
    "stop_gradient",
    "switch",
    "top_k",
    "while_loop",
]
