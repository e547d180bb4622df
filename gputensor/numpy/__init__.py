"""NumPy's spellings on tensors: after `import gputensor.numpy as np`, NumPy programs run on the default device.

The functions are built on gputensor's own ops, so they differentiate. NumPy's own serve for the few that are missing,
for data that no tensor can hold, and for objects with rules of their own, such as those of pandas.
"""

# The lists of names are packed, and not one to a line.
# ruff: noqa: I001

# fmt: off
import typing as _typing

import numpy as _numpy
from numpy import (
    False_, True_, dtype, e, errstate, euler_gamma, exceptions, get_printoptions, geterr, index_exp, inf, iterable,
    little_endian, nan, ndindex, newaxis, pi, printoptions, s_, set_printoptions, seterr,
)

from .._api.data_types import astype, isdtype, result_type
from .._api.linear_algebra import matrix_transpose
from .._api.manipulation import broadcast_shapes, unstack
from .._api.sorting import unique_all, unique_counts, unique_inverse, unique_values
from .._dlpack import from_dlpack
from . import _attributes as _attributes
from . import _borrowing, _routing
from . import _in_place as _in_place
from . import _protocols as _protocols
from ._bits import packbits, unpackbits
from ._creation import (
    arange, array, asanyarray, asarray, asarray_chkfinite, ascontiguousarray, asfortranarray, copy, empty, empty_like,
    eye, full, full_like, geomspace, identity, linspace, logspace, ones, ones_like, require, tri, tril, triu, zeros,
    zeros_like,
)
from ._elementary import (
    allclose, angle, array_equal, array_equiv, clip, fix, imag, isclose, iscomplex, isneginf, isposinf, isreal,
    nan_to_num, real, real_if_close, round,
)
from ._files import (
    frombuffer, fromfile, fromstring, genfromtxt, load, loadtxt, save, savetxt, savez, savez_compressed,
)
from ._functional import apply_along_axis, apply_over_axes, piecewise, vectorize
from ._grids import (
    c_, diag_indices, diag_indices_from, fromfunction, indices, ix_, meshgrid, mgrid, ogrid, r_, ravel_multi_index,
    tril_indices, tril_indices_from, triu_indices, triu_indices_from, unravel_index,
)
from ._host import (
    array2string, array_repr, array_str, asnumpy, base_repr, binary_repr, format_float_positional,
    format_float_scientific, fromiter, get_array_module,
)
from ._iteration import broadcast, ndenumerate, nditer
from ._joining import (
    append, array_split, block, column_stack, concatenate, delete, dsplit, dstack, hsplit, hstack, insert, split, stack,
    vsplit, vstack,
)
from ._numerical import (
    bartlett, blackman, convolve, correlate, ediff1d, gradient, hamming, hanning, i0, interp, kaiser, sinc, trapezoid,
    unwrap,
)
from ._numerical_padding import pad
from ._numerical_polynomials import (
    poly1d, polyadd, polyder, polydiv, polyfit, polyint, polymul, polysub, polyval, roots, vander,
)
from ._products import cross, dot, einsum, inner, kron, matmul, matvec, outer, tensordot, trace, vdot, vecdot, vecmat
from ._reductions import (
    all, any, argmax, argmin, count_nonzero, cumprod, cumsum, cumulative_prod, cumulative_sum, diff, max, mean, min,
    prod, ptp, std, sum, var,
)
from ._selecting import (
    argsort, argwhere, choose, compress, copyto, diag, diagflat, diagonal, extract, fill_diagonal, flatnonzero, nonzero,
    place, put, put_along_axis, putmask, searchsorted, select, sort, sort_complex, take, take_along_axis, where,
)
from ._sets import argpartition, intersect1d, isin, lexsort, partition, setdiff1d, setxor1d, union1d, unique
from ._shaping import (
    atleast_1d, atleast_2d, atleast_3d, broadcast_arrays, broadcast_to, expand_dims, flip, fliplr, flipud,
    may_share_memory, moveaxis, ravel, repeat, reshape, resize, roll, rollaxis, rot90, shares_memory, squeeze, swapaxes,
    tile, transpose, trim_zeros,
)
from ._statistics import average, corrcoef, cov
from ._statistics_histograms import bincount, digitize, histogram, histogram2d, histogram_bin_edges, histogramdd
from ._statistics_nan import (
    nanargmax, nanargmin, nancumprod, nancumsum, nanmax, nanmean, nanmin, nanprod, nanstd, nansum, nanvar,
)
from ._statistics_quantiles import median, nanmedian, nanpercentile, nanquantile, percentile, quantile
from ._types import (
    bool, bool_, byte, can_cast, cdouble, common_type, complex64, complex128, complexfloating, csingle, double, finfo,
    float16, float32, float64, floating, generic, half, iinfo, inexact, int8, int16, int32, int64, int_, intc, integer,
    intp, iscomplexobj, isfortran, isrealobj, isscalar, issubdtype, long, longlong, ndarray, ndim, number,
    promote_types, shape, short, signedinteger, single, size, ubyte, uint, uint8, uint16, uint32, uint64, uintc, uintp,
    ulong, ulonglong, unsignedinteger, ushort,
)
from ._ufunc import ufunc
from ._ufuncs import (
    abs, absolute, acos, acosh, add, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, asin, asinh, atan,
    atan2, atanh, bitwise_and, bitwise_invert, bitwise_left_shift, bitwise_not, bitwise_or, bitwise_right_shift,
    bitwise_xor, cbrt, ceil, conj, conjugate, copysign, cos, cosh, deg2rad, degrees, divide, divmod, equal, exp, exp2,
    expm1, fabs, float_power, floor, floor_divide, fmax, fmin, fmod, frexp, gcd, greater, greater_equal, heaviside,
    hypot, invert, isfinite, isinf, isnan, lcm, ldexp, left_shift, less, less_equal, log, log1p, log2, log10, logaddexp,
    logaddexp2, logical_and, logical_not, logical_or, logical_xor, maximum, minimum, mod, modf, multiply, negative,
    nextafter, not_equal, positive, pow, power, rad2deg, radians, reciprocal, remainder, right_shift, rint, sign,
    signbit, sin, sinh, spacing, sqrt, square, subtract, tan, tanh, true_divide, trunc,
)
# fmt: on

_routing.route_functions(globals())

amax = max
amin = min
around = round
concat = concatenate
permute_dims = transpose
row_stack = vstack

# The version of NumPy whose dtypes and rules are in use, for programs that check it.
__version__ = _numpy.__version__

if _typing.TYPE_CHECKING:
    from numpy import typing

    from . import fft, lib, linalg, random, testing

    def __getattr__(name: str) -> _typing.Any: ...


# fmt: off
__all__ = [
    # Types
    "generic", "number", "integer", "signedinteger", "unsignedinteger", "inexact", "floating", "complexfloating",
    "bool", "bool_", "int8", "byte", "int16", "short", "int32", "intc", "int64", "int_", "intp", "long", "longlong",
    "uint8", "ubyte", "uint16", "ushort", "uint32", "uintc", "uint64", "uint", "uintp", "ulong", "ulonglong", "float16",
    "half", "float32", "single", "float64", "double", "complex64", "csingle", "complex128", "cdouble", "ndarray",
    "shape", "ndim", "size", "isscalar", "isfortran", "iscomplexobj", "isrealobj", "issubdtype", "finfo", "iinfo",
    "can_cast", "promote_types", "common_type",
    # Creation
    "asarray", "array", "ascontiguousarray", "asfortranarray", "asarray_chkfinite", "require", "copy", "empty", "zeros",
    "ones", "full", "empty_like", "zeros_like", "ones_like", "full_like", "arange", "linspace", "logspace", "geomspace",
    "eye", "identity", "tri", "tril", "triu",
    # Grids
    "mgrid", "ogrid", "r_", "c_", "meshgrid", "indices", "fromfunction", "ix_", "tril_indices", "triu_indices",
    "tril_indices_from", "triu_indices_from", "diag_indices", "diag_indices_from", "unravel_index", "ravel_multi_index",
    # The class of ufuncs
    "ufunc",
    # Ufuncs
    "add", "multiply", "maximum", "minimum", "subtract", "divide", "true_divide", "floor_divide", "remainder", "mod",
    "negative", "positive", "square", "reciprocal", "sign", "signbit", "sqrt", "exp", "expm1", "log", "log1p", "log2",
    "log10", "logaddexp", "sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot", "floor", "ceil", "trunc", "copysign",
    "nextafter", "isnan", "isinf", "isfinite", "bitwise_and", "bitwise_or", "bitwise_xor", "absolute", "abs",
    "conjugate", "conj", "arcsin", "asin", "arccos", "acos", "arctan", "atan", "arctan2", "atan2", "arcsinh", "asinh",
    "arccosh", "acosh", "arctanh", "atanh", "left_shift", "bitwise_left_shift", "right_shift", "bitwise_right_shift",
    "invert", "bitwise_invert", "bitwise_not", "fmod", "gcd", "cbrt", "power", "pow", "equal", "not_equal", "less",
    "less_equal", "greater", "greater_equal", "logical_and", "logical_or", "logical_xor", "logical_not", "fabs", "rint",
    "exp2", "spacing", "float_power", "fmax", "fmin", "logaddexp2", "heaviside", "lcm", "ldexp", "divmod", "modf",
    "frexp", "deg2rad", "radians", "rad2deg", "degrees",
    # Other elementwise functions
    "clip", "round", "fix", "real", "imag", "angle", "isreal", "iscomplex", "real_if_close", "isposinf", "isneginf",
    "nan_to_num", "isclose", "allclose", "array_equal", "array_equiv",
    # Reductions
    "sum", "prod", "max", "min", "all", "any", "ptp", "count_nonzero", "argmax", "argmin", "mean", "var", "std",
    "cumsum", "cumprod", "cumulative_sum", "cumulative_prod", "diff",
    # Shapes
    "reshape", "ravel", "transpose", "swapaxes", "moveaxis", "rollaxis", "expand_dims", "squeeze", "atleast_1d",
    "atleast_2d", "atleast_3d", "broadcast_to", "broadcast_arrays", "flip", "flipud", "fliplr", "rot90", "roll",
    "repeat", "tile", "resize", "trim_zeros", "may_share_memory", "shares_memory",
    # Joining and splitting
    "concatenate", "stack", "vstack", "hstack", "dstack", "column_stack", "block", "split", "array_split", "hsplit",
    "vsplit", "dsplit", "append", "delete", "insert",
    # Selecting
    "where", "nonzero", "flatnonzero", "argwhere", "sort", "argsort", "sort_complex", "searchsorted", "take",
    "take_along_axis", "compress", "extract", "choose", "select", "diagonal", "diag", "diagflat", "put",
    "put_along_axis", "putmask", "place", "copyto", "fill_diagonal",
    # Products
    "matmul", "vecdot", "matvec", "vecmat", "tensordot", "einsum", "dot", "vdot", "inner", "outer", "kron", "cross",
    "trace",
    # Python loops
    "apply_along_axis", "apply_over_axes", "piecewise", "vectorize",
    # Iterators
    "ndenumerate", "broadcast", "nditer",
    # Bits
    "packbits", "unpackbits",
    # Polynomials as objects
    "poly1d",
    # Files, text and the host
    "asnumpy", "get_array_module", "save", "savez", "savez_compressed", "savetxt", "array2string", "array_str",
    "array_repr", "binary_repr", "base_repr", "format_float_positional", "format_float_scientific", "load", "loadtxt",
    "genfromtxt", "fromfile", "fromstring", "frombuffer", "fromiter",
    # Numerical
    "interp", "convolve", "correlate", "gradient", "trapezoid", "ediff1d", "unwrap", "sinc", "i0", "bartlett",
    "blackman", "hamming", "hanning", "kaiser",
    # Numerical: padding
    "pad",
    # Numerical: polynomials
    "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub", "polyval", "roots", "vander",
    # Sets
    "unique", "isin", "intersect1d", "union1d", "setdiff1d", "setxor1d", "lexsort", "partition", "argpartition",
    # Statistics
    "average", "corrcoef", "cov",
    # Statistics: histograms
    "bincount", "digitize", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd",
    # Statistics: nan
    "nansum", "nanprod", "nancumsum", "nancumprod", "nanmin", "nanmax", "nanargmin", "nanargmax", "nanmean", "nanvar",
    "nanstd",
    # Statistics: quantiles
    "median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile",
    # As in the standard
    "astype", "isdtype", "result_type", "matrix_transpose", "broadcast_shapes", "unstack", "unique_all",
    "unique_counts", "unique_inverse", "unique_values", "from_dlpack",
    # NumPy's own, which hold no arrays
    "False_", "True_", "little_endian", "dtype", "e", "euler_gamma", "exceptions", "errstate", "geterr", "seterr",
    "get_printoptions", "set_printoptions", "printoptions", "index_exp", "inf", "iterable", "nan", "ndindex",
    "newaxis", "pi", "s_",
    # Other names
    "amax", "amin", "around", "asanyarray", "concat", "permute_dims", "row_stack",
    # Loaded on first use
    "fft", "lib", "linalg", "random", "testing", "typing",
]
# fmt: on

_borrowing.borrow_the_rest(__name__)
