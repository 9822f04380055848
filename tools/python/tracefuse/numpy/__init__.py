"""The functions of the Python array API standard, under its names and NumPy's.

They run at once on arrays, and are recorded inside `tracefuse.function`. Dtypes promote as in
NumPy 2: a Python number takes the dtype of the array that it meets.
"""

# ruff: noqa: F403, F405
import math as _math

from tracefuse import _array
from tracefuse.numpy import fft as fft
from tracefuse.numpy import linalg as linalg
from tracefuse.numpy._assembly import *
from tracefuse.numpy._creation import *
from tracefuse.numpy._dtypes import *
from tracefuse.numpy._elementwise import *
from tracefuse.numpy._formulas import *
from tracefuse.numpy._indexing import *
from tracefuse.numpy._products import *
from tracefuse.numpy._reductions import *
from tracefuse.numpy._series import *
from tracefuse.numpy._shapes import *
from tracefuse.numpy._sorting import *
from tracefuse.numpy._statistics import *

__array_api_version__ = "2024.12"

e, inf, nan, pi, newaxis = _math.e, _math.inf, _math.nan, _math.pi, None

# Second names, from NumPy or from the standard.
absolute, amax, amin, around = abs, max, min, round
arccos, arccosh, arcsin, arcsinh = acos, acosh, asin, asinh
arctan, arctan2, arctanh = atan, atan2, atanh
bitwise_left_shift, bitwise_right_shift, invert = left_shift, right_shift, bitwise_invert
bitwise_not = bitwise_invert
concatenate, conjugate, permute_dims = concat, conj, transpose
copy, degrees, radians = array, rad2deg, deg2rad
empty, empty_like = zeros, zeros_like
mod, power, true_divide = remainder, pow, divide
ndarray = _array.Array

asarray.__module__ = __name__  # A pickled array names it.
