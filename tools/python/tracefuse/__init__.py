"""Trace NumPy-style functions, and compile them or TensorFlow models to native code.

@tracefuse.function
def loss(w, x, y):
    return tracefuse.numpy.mean((x @ w - y) ** 2)

tracefuse.grad(loss)(w, x, y)
tracefuse.load("saved_model")({"image": image})
"""

from tracefuse import (
    cuda,
    debug,
    initializers,
    lax,
    nn,
    numpy,
    ops,
    parallel,
    random,
    raw,
    scipy,
    tree,
    tree_util,
)
from tracefuse._arguments import TracedValueError
from tracefuse._array import Array
from tracefuse._control_flow import associative_scan, cond, fori_loop, scan, switch, while_loop
from tracefuse._core import Error, __version__
from tracefuse._derivatives import (
    checkpoint,
    custom_jvp,
    custom_vjp,
    hessian,
    jacfwd,
    jacrev,
    jvp,
    linearize,
    vjp,
)
from tracefuse._function import Function, function
from tracefuse._model import Model, Type, load
from tracefuse._ops import use_32_bits
from tracefuse._slicing import dynamic_slice, dynamic_update_slice
from tracefuse._structure import tree_flatten, tree_leaves, tree_unflatten
from tracefuse._transforms import (
    block_until_ready,
    device_get,
    device_put,
    grad,
    stop_gradient,
    value_and_grad,
    vmap,
)
from tracefuse._tree import tree_map
from tracefuse._variable import Variable, restore_variables, save_variables

jacobian, jit, remat = jacrev, function, checkpoint  # Their names in JAX.

__all__ = [
    "Array",
    "Error",
    "Function",
    "Model",
    "TracedValueError",
    "Type",
    "Variable",
    "__version__",
    "associative_scan",
    "block_until_ready",
    "checkpoint",
    "cond",
    "cuda",
    "custom_jvp",
    "custom_vjp",
    "debug",
    "device_get",
    "device_put",
    "dynamic_slice",
    "dynamic_update_slice",
    "fori_loop",
    "function",
    "grad",
    "hessian",
    "initializers",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "lax",
    "linearize",
    "load",
    "nn",
    "numpy",
    "ops",
    "parallel",
    "random",
    "raw",
    "remat",
    "restore_variables",
    "save_variables",
    "scan",
    "scipy",
    "stop_gradient",
    "switch",
    "tree",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_unflatten",
    "tree_util",
    "use_32_bits",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

# Tracebacks and pickles then name no internal module.
for _class in (Array, Error, Function, Model, TracedValueError, Type, Variable):
    _class.__module__ = __name__
