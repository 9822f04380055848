"""Control flow, slices at traced places, windows and arithmetic, under the names of `jax.lax`."""

# ruff: noqa: F403
from tracefuse import numpy as _tnp
from tracefuse._control_flow import associative_scan as associative_scan
from tracefuse._control_flow import cond as cond
from tracefuse._control_flow import fori_loop as fori_loop
from tracefuse._control_flow import map_rows as _map_rows
from tracefuse._control_flow import scan as scan
from tracefuse._control_flow import switch as switch
from tracefuse._control_flow import while_loop as while_loop
from tracefuse._lax import *
from tracefuse._nn import erf as erf
from tracefuse._nn import rsqrt as rsqrt
from tracefuse._nn import sigmoid as _sigmoid
from tracefuse._slicing import *
from tracefuse._transforms import stop_gradient as stop_gradient
from tracefuse._windows import conv_general_dilated as conv_general_dilated
from tracefuse._windows import reduce_window as reduce_window
from tracefuse.scipy import special as _special

map, logistic = _map_rows, _sigmoid
digamma, erfc = _special.digamma, _special.erfc
erf_inv, lgamma = _special.erfinv, _special.gammaln

# These are NumPy's, so unlike JAX's they also broadcast and promote.
add, sub, mul, neg, rem = _tnp.add, _tnp.subtract, _tnp.multiply, _tnp.negative, _tnp.fmod
abs, sign, floor, ceil = _tnp.abs, _tnp.sign, _tnp.floor, _tnp.ceil
max, min, select, is_finite = _tnp.maximum, _tnp.minimum, _tnp.where, _tnp.isfinite
pow, integer_pow, square, sqrt, cbrt = _tnp.pow, _tnp.pow, _tnp.square, _tnp.sqrt, _tnp.cbrt
exp, exp2, expm1, log, log1p = _tnp.exp, _tnp.exp2, _tnp.expm1, _tnp.log, _tnp.log1p
sin, cos, tan, sinh, cosh, tanh = _tnp.sin, _tnp.cos, _tnp.tan, _tnp.sinh, _tnp.cosh, _tnp.tanh
asin, acos, atan, atan2 = _tnp.asin, _tnp.acos, _tnp.atan, _tnp.atan2
asinh, acosh, atanh, reciprocal = _tnp.asinh, _tnp.acosh, _tnp.atanh, _tnp.reciprocal
real, imag, conj, nextafter = _tnp.real, _tnp.imag, _tnp.conj, _tnp.nextafter
eq, ne, lt, le = _tnp.equal, _tnp.not_equal, _tnp.less, _tnp.less_equal
gt, ge = _tnp.greater, _tnp.greater_equal
bitwise_and, bitwise_or, bitwise_xor = _tnp.bitwise_and, _tnp.bitwise_or, _tnp.bitwise_xor
bitwise_not, shift_left = _tnp.bitwise_invert, _tnp.left_shift
dot, batch_matmul, convert_element_type = _tnp.dot, _tnp.matmul, _tnp.astype
full, full_like, rev = _tnp.full, _tnp.full_like, _tnp.flip
reshape, transpose = _tnp.reshape, _tnp.transpose
squeeze, expand_dims = _tnp.squeeze, _tnp.expand_dims
