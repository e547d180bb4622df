"""NumPy-style arrays on the GPU and the CPU, with gradients and zero-copy exchange. An Array API namespace."""

# ruff: noqa: F403, F405
import importlib as _importlib
import typing as _typing

from . import _adapters, _backends, _numpy_methods  # noqa: F401 (devices register themselves, and methods attach to Tensor)
from ._api import methods as _methods  # noqa: F401
from ._api import operators as _operators  # noqa: F401
from ._api import shuffling as _shuffling  # noqa: F401
from ._api.inspection import __array_namespace_info__ as __array_namespace_info__
from ._api.inspection import empty_cache, memory_stats
from ._api.standard import *
from ._autodiff.custom import custom_gradient
from ._autodiff.gradient_tape import GradientTape
from ._autodiff.transforms import grad, value_and_grad, vjp
from ._core import dtypes as _dtypes
from ._core.device import Device, devices
from ._core.errors import CancelledError, DeviceError, FormatError, TracingError, UnsupportedError
from ._core.settings import default_device
from ._core.tensor import Tensor
from ._distributed.context import Context, synchronize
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
    "onnx",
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
    "jvp": "._autodiff.forward",
    **dict.fromkeys(("vmap", "jacobian", "hessian", "checkpoint"), "._jit"),
    **dict.fromkeys(("jit", "TensorSpec", "named", "cond", "while_loop", "scan"), "._jit"),
    **dict.fromkeys(("save", "load", "Graph", "trace", "register_engine"), "._files"),
    **dict.fromkeys(("profile", "Profile", "reset_peak_memory"), "._profiling"),
}
if _typing.TYPE_CHECKING:
    from . import cluster as cluster
    from . import fft, interop, linalg, nn, ops, optim, parallel, random, special, testing, tree
    from . import onnx as onnx
    from ._api.einsum import einsum
    from ._autodiff.forward import jvp
    from ._files import Graph, load, register_engine, save, trace
    from ._jit import TensorSpec, checkpoint, cond, hessian, jacobian, jit, named, scan, vmap, while_loop
    from ._profiling import Profile, profile, reset_peak_memory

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
    # Profiling
    "profile", "Profile", "reset_peak_memory",
    # Exchange
    "from_dlpack", "to_dlpack", "interop",
    # Gradients
    "grad", "value_and_grad", "vjp", "stop_gradient", "jvp", "jacobian", "hessian", "custom_gradient",
    "GradientTape", "vmap", "checkpoint",
    # Graphs
    "jit", "trace", "TensorSpec", "Graph", "named", "cond", "while_loop", "scan", "register_engine", "TracingError",
    # Files and ops
    "save", "load", "FormatError", "UnsupportedError", "ops",
    # Many devices. `cluster` is left out, as `onnx` is, since `import *` would then need their packages.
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
