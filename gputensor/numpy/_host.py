"""What is the host's work by nature: text, and handing values to NumPy. Writing values waits for the device."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from .._api.conversion import asarray, first_tensor
from .._api.host import is_foreign, placed, run_on_host, values_of
from .._core.backend import HostArray
from .._core.dtypes import DTypeLike
from .._core.tensor import Tensor
from .._distributed.context import Context

T = TypeVar("T")


def through_host(function: Callable[..., T], doc: str) -> Callable[..., T]:
    """NumPy's own function, given NumPy's arrays in place of tensors."""

    def call(*args: object, **kwargs: object) -> T:
        __tracebackhide__ = True
        return function(*values_of(args), **values_of(kwargs))

    call.__name__ = call.__qualname__ = function.__name__
    call.__doc__ = f"{doc}\n\nIt is NumPy's function, run on the host: it waits for the device, and cannot be traced."
    call.__wrapped__ = function  # type: ignore[attr-defined]
    return call


def asnumpy(a: object, stream: object = None, order: Any = "C", out: HostArray | None = None) -> HostArray:
    """The values as a NumPy array of their own, as CuPy's function of this name gives. Host data is not copied."""
    if first_tensor(a) is None and not hasattr(a, "__cuda_array_interface__"):
        return np.asarray(a, order=order)
    x = asarray(a)
    with Context(x.device, stream=None if x.device == "cpu" else stream):
        host = x._read("asnumpy")
    if out is None:
        return np.array(host, order=order, copy=x.device == "cpu" or None)
    if (out.shape, out.dtype) != (x.shape, x.dtype):
        raise ValueError(f"asnumpy: out must be {x.dtype} of shape {x.shape}, not {out.dtype} of shape {out.shape}")
    out[...] = host
    return out


def get_array_module(*args: object) -> ModuleType:
    """`gputensor.numpy` if any argument is a tensor, and otherwise `numpy`."""
    return sys.modules[__package__] if any(isinstance(x, Tensor) for x in args) else np


array2string = through_host(np.array2string, "The values as text, with the print options given here.")
array_str = through_host(np.array_str, "The values as text, as `str` gives them.")
array_repr = through_host(np.array_repr, "The values as `array([...])`, where `repr` gives `Tensor([...])`.")
binary_repr = through_host(np.binary_repr, "An integer in base 2; with `width`, in two's complement.")
base_repr = through_host(np.base_repr, "An integer's digits in a base from 2 to 36.")
format_float_positional = through_host(np.format_float_positional, "One float as text, with no exponent.")
format_float_scientific = through_host(np.format_float_scientific, "One float as text, with an exponent.")


def fromiter(iter: Iterable[object], dtype: DTypeLike, count: int = -1) -> Any:
    """A vector of what an iterable yields. It takes no `like`."""
    items = list(itertools.islice(iter, None if count < 0 else count))
    if first_tensor(items) is None:
        return placed(np.fromiter(items, dtype, count))
    if is_foreign(np.empty(0, dtype)):
        return run_on_host("numpy.fromiter", np.fromiter, (items, dtype, count), {})
    # Tensors are joined on their device, with their gradients. NumPy checks only their number and shapes.
    joined = asarray(items, dtype=np.dtype(dtype).base)
    np.fromiter(np.broadcast_to(0, joined.shape), dtype, count)
    return joined
