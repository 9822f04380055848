"""Trace NumPy-style functions, and compile them or TensorFlow models to native code.

@tracefuse.function
def loss(w, x, y):
    return tracefuse.numpy.mean((x @ w - y) ** 2)

tracefuse.grad(loss)(w, x, y)
tracefuse.load("saved_model")({"image": image})
"""

from tracefuse import nn, numpy, parallel, raw
from tracefuse._arguments import TracedValueError
from tracefuse._array import Array
from tracefuse._control_flow import cond, scan, while_loop
from tracefuse._core import Error, __version__
from tracefuse._function import Function, function
from tracefuse._model import Model, Type, load
from tracefuse._transforms import grad, stop_gradient, value_and_grad, vmap
from tracefuse._tree import tree_map
from tracefuse._variable import Variable, restore_variables, save_variables

__all__ = [
    "Array",
    "Error",
    "Function",
    "Model",
    "TracedValueError",
    "Type",
    "Variable",
    "__version__",
    "cond",
    "function",
    "grad",
    "load",
    "nn",
    "numpy",
    "parallel",
    "raw",
    "restore_variables",
    "save_variables",
    "scan",
    "stop_gradient",
    "tree_map",
    "value_and_grad",
    "vmap",
    "while_loop",
]

# Tracebacks and pickles then name no internal module.
for _class in (Array, Error, Function, Model, TracedValueError, Type, Variable):
    _class.__module__ = __name__
