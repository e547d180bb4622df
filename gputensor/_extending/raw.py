"""Reads the signature of a user's CUDA kernel, so that every argument reaches it as the type that it declares."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import dtypes
from .._core.dtypes import DType
from .._core.op import Attributes
from .._core.shapes import Spec

_BLOCK = 256
_SPELLINGS = {
    "bool": ["bool"],
    "int8": ["signed char", "char"],
    "int16": ["short", "short int"],
    "int32": ["int"],
    "int64": ["long long", "long", "long long int", "long int", "ptrdiff_t"],
    "uint8": ["unsigned char"],
    "uint16": ["unsigned short"],
    "uint32": ["unsigned int", "unsigned"],
    "uint64": ["unsigned long long", "unsigned long", "size_t"],
    "float16": ["__half", "half"],
    "bfloat16": ["__nv_bfloat16"],
    "float32": ["float"],
    "float64": ["double"],
    "complex64": ["complex<float>", "float2"],
    "complex128": ["complex<double>", "double2"],
}
_DTYPE_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in (*spellings, f"{name}_t")}
_HEADERS = {
    "float16": "cuda_fp16.h",
    "bfloat16": "cuda_bf16.h",
    "complex64": "cupy/complex.cuh",
    "complex128": "cupy/complex.cuh",
}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/|__launch_bounds__\s*\([^)]*\)", re.DOTALL)
_KERNEL = re.compile(r"(?:__global__\s+void|void\s+__global__)\s+(\w+)\s*\(([^)]*)\)")
_QUALIFIER = re.compile(r"\b(const|volatile|__restrict__|__restrict)\b")
_PARAMETER = re.compile(r"(?P<type>.*?[^\s*])(?:\s*(?P<pointer>\*)\s*|\s+)(?P<name>\w+)")


class _KernelParameter(NamedTuple):
    name: str
    type: str
    is_pointer: bool


class RawLaunch(NamedTuple):
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int
    arguments: list[np.generic | int]  # a NumPy scalar, or the place of a tensor


def _sizes(given: int | tuple[int, ...] | list[int]) -> tuple[int, ...]:
    return tuple(map(operator.index, given if isinstance(given, (tuple, list)) else (given,)))


class RawSource:
    def __init__(self, name: str, source: str, launch: Callable[..., Attributes] | None) -> None:
        self._name, self._source, self._launch = name, source, launch
        found = _KERNEL.findall(_COMMENT.sub(" ", source))
        if len(found) != 1:
            raise ValueError(f"{name}: its CUDA source must have one __global__ function, and has {len(found)}")
        self.entry: str = found[0][0]
        self._parameters = []
        for text in found[0][1].split(","):
            parts = _PARAMETER.fullmatch(" ".join(_QUALIFIER.sub(" ", text).split()))
            if parts is None or parts["type"] not in (*_DTYPE_NAMES, "T", *["void"] * bool(parts["pointer"])):
                raise ValueError(
                    f"{name}: the kernel's parameter {text.strip()!r} is no number of a known type, or pointer to one"
                )
            self._parameters.append(_KernelParameter(parts["name"], parts["type"], bool(parts["pointer"])))

    def text(self, first: DType) -> str:
        header = f"#include <{_HEADERS[first.name]}>\n" if first.name in _HEADERS else ""
        return f'{header}using T = {_SPELLINGS[first.name][0]};\n#line 1 "{self._name}.cu"\n{self._source}'

    def _scalar(self, parameter: _KernelParameter, dtype: DType, value: object) -> Any:
        exact = dtypes.is_inexact(dtype) or (
            isinstance(value, (int, np.integer, np.bool_))
            and (dtype == dtypes.bool_ or np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)
        )
        if not exact or isinstance(value, (str, tuple, type(None))):
            raise TypeError(f"{self._name}: the kernel's {parameter.type} {parameter.name} cannot hold {value!r}")
        return np.array(value, dtype)[()]

    def prepare(self, inputs: Sequence[Spec], results: Sequence[Spec], attributes: Attributes) -> RawLaunch:
        name, specs = self._name, [*inputs, *results]
        size, launch = math.prod(results[0].shape), self._launch(*inputs, **attributes) if self._launch else {}
        known = {"size": size, **attributes, **launch}
        if (pointers := sum(each.is_pointer for each in self._parameters)) != len(specs):
            raise TypeError(
                f"{name}: its kernel has {pointers} pointers, for {len(inputs)} inputs and {len(results)} results"
            )
        arguments: list[np.generic | int] = []
        places = iter(range(len(specs)))
        for each in self._parameters:
            dtype = dtypes.as_dtype(_DTYPE_NAMES.get(each.type, inputs[0].dtype))
            if each.is_pointer:
                arguments.append(place := next(places))
                if each.type != "void" and specs[place].dtype != dtype:
                    raise TypeError(
                        f"{name}: the kernel's {each.name} points to {dtype}, but its tensor is {specs[place].dtype}"
                    )
            elif each.name in known:
                arguments.append(self._scalar(each, dtype, known[each.name]))
            else:
                raise TypeError(f"{name}: nothing gives the kernel's {each.name!r}; there are {list(known)}")
        # Not from the attributes, where a name such as `grid` or `size` means something of the op's own.
        block, threads = _sizes(launch.get("block", _BLOCK)), launch.get("threads", launch.get("size", size))
        grid = _sizes(launch["grid"] if "grid" in launch else -(-threads // math.prod(block)))
        return RawLaunch(grid, block, launch.get("shared", 0), arguments)
