"""NumPy-style arrays on the GPU and the CPU, with gradients and zero-copy exchange. An Array API namespace."""

import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from . import _dlpack as _dlpack
from ._api import subscripts as _subscripts  # noqa: F401 (it gives tensors their subscripts)
from ._api import updates as _updates  # noqa: F401
from ._api.conversion import asarray
from ._api.creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    tril,
    triu,
    zeros,
    zeros_like,
)
from ._api.data_types import astype, can_cast, finfo, iinfo, isdtype, result_type
from ._api.elementwise import (
    abs,
    acos,
    acosh,
    add,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    ceil,
    clip,
    conj,
    copysign,
    cos,
    cosh,
    divide,
    equal,
    exp,
    expm1,
    floor,
    floor_divide,
    greater,
    greater_equal,
    hypot,
    imag,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    not_equal,
    positive,
    pow,
    real,
    reciprocal,
    relu,
    remainder,
    round,
    sign,
    signbit,
    sin,
    sinh,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    trunc,
)
from ._api.inspection import __array_namespace_info__ as __array_namespace_info__
from ._api.linear_algebra import matmul, matrix_transpose, tensordot, vecdot
from ._api.manipulation import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    concat,
    expand_dims,
    flip,
    moveaxis,
    permute_dims,
    repeat,
    reshape,
    roll,
    squeeze,
    stack,
    tile,
    unstack,
)
from ._api.searching import argmax, argmin, count_nonzero, nonzero, searchsorted, take, take_along_axis, where
from ._api.sorting import argsort, isin, sort, unique_all, unique_counts, unique_inverse, unique_values
from ._api.statistical import all, any, cumulative_prod, cumulative_sum, diff, max, mean, min, prod, std, sum, var
from ._autodiff.custom import custom_gradient
from ._autodiff.derived import hessian, jacobian, jvp
from ._autodiff.gradient_tape import GradientTape
from ._autodiff.transforms import grad, stop_gradient, value_and_grad, vjp
from ._core import dtypes as _dtypes
from ._core.context import Context, default_device, empty_cache, memory_stats, synchronize
from ._core.device import Device, devices
from ._core.dtypes import bool_ as bool
from ._core.dtypes import (
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ._core.errors import CancelledError, DeviceError, FormatError, TracingError
from ._core.tensor import Tensor
from ._dlpack import from_dlpack, to_dlpack
from ._version import __version__ as __version__

__array_api_version__ = "2025.12"
newaxis = None

# These load on first use, which keeps the import quick.
_SUBMODULES = (
    "cluster",
    "fft",
    "interop",
    "linalg",
    "nn",
    "numpy",
    "ops",
    "optim",
    "parallel",
    "random",
    "special",
    "testing",
    "tree",
)
_HOMES = {
    "einsum": "._api.einsum",
    "save": "._files",
    "load": "._files",
    **dict.fromkeys(
        ("jit", "trace", "TensorSpec", "Graph", "named", "cond", "while_loop", "scan", "register_engine"), "._graph"
    ),
}
if _typing.TYPE_CHECKING:
    from . import cluster as cluster
    from . import fft, interop, linalg, nn, ops, optim, parallel, random, special, testing, tree
    from ._api.einsum import einsum
    from ._files import load, save
    from ._graph import Graph, TensorSpec, cond, jit, named, register_engine, scan, trace, while_loop

    bfloat16: _dtypes.DType
else:

    def __getattr__(name):
        if name == "bfloat16":
            return _dtypes.bfloat16()
        if name in _HOMES:
            return globals().setdefault(name, getattr(_importlib.import_module(_HOMES[name], __name__), name))
        if name in _SUBMODULES:
            return _importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module 'gputensor' has no attribute {name!r}")

    def __dir__():
        return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})


# fmt: off
__all__ = [
    # Tensors and devices
    "Tensor", "Device", "Context", "DeviceError", "default_device", "devices", "synchronize", "memory_stats",
    "empty_cache",
    # Exchange
    "from_dlpack", "to_dlpack", "interop",
    # Gradients
    "grad", "value_and_grad", "vjp", "stop_gradient", "jvp", "jacobian", "hessian", "custom_gradient",
    "GradientTape",
    # Graphs
    "jit", "trace", "TensorSpec", "Graph", "named", "cond", "while_loop", "scan", "register_engine", "TracingError",
    # Files and ops
    "save", "load", "FormatError", "ops",
    # Many devices. `cluster` is left out, since `import *` would then need Dask.
    "parallel", "CancelledError",
    # Dtypes and constants
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32",
    "float64", "complex64", "complex128", "bfloat16", "e", "inf", "nan", "newaxis", "pi",
    # Namespaces
    "linalg", "fft", "special", "nn", "random", "einsum", "testing", "tree", "optim",
    # Creation
    "empty", "zeros", "ones", "full", "empty_like", "zeros_like", "ones_like", "full_like", "arange", "linspace",
    "eye", "meshgrid", "tril", "triu",
    # Conversion
    "asarray",
    # Data types
    "astype", "can_cast", "finfo", "iinfo", "isdtype", "result_type",
    # Elementwise
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and", "bitwise_invert",
    "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil", "clip", "conj", "copysign",
    "cos", "cosh", "divide", "equal", "exp", "expm1", "floor", "floor_divide", "greater", "greater_equal", "hypot",
    "imag", "isfinite", "isinf", "isnan", "less", "less_equal", "log", "log10", "log1p", "log2", "logaddexp",
    "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "multiply", "negative",
    "nextafter", "not_equal", "positive", "pow", "real", "reciprocal", "relu", "remainder", "round", "sign",
    "signbit", "sin", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "trunc",
    # Linear algebra
    "matmul", "matrix_transpose", "tensordot", "vecdot",
    # Manipulation
    "broadcast_shapes", "broadcast_to", "broadcast_arrays", "concat", "stack", "unstack", "expand_dims", "squeeze",
    "flip", "permute_dims", "moveaxis", "reshape", "repeat", "tile", "roll",
    # Searching
    "argmax", "argmin", "count_nonzero", "nonzero", "where", "searchsorted", "take", "take_along_axis",
    # Sorting
    "argsort", "sort", "unique_values", "unique_counts", "unique_all", "unique_inverse", "isin",
    # Statistical
    "sum", "prod", "max", "min", "all", "any", "mean", "var", "std", "cumulative_sum", "cumulative_prod", "diff",
]
# fmt: on
