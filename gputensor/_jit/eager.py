"""Lets a function of the library run as fused kernels although its caller compiles nothing."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from .._api.generator import Generator
from .._core.containers import P
from .._core.symbolic import blamed
from .._core.tensor import Tensor
from .frontend import Read
from .function import Jitted

_WORTH_TRACING = 512  # each new shape is traced, which takes as long as a hundred small ops
_PLAIN = (Tensor, Generator, int, float, bool, type(None))  # host data would go to the default device, not beside x


class _Shared(Jitted[P, Tensor]):
    """Its programs serve all of its callers, so they must not keep the line of the first."""

    def _read(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Read, bool]:
        code = inspect.unwrap(self).__code__
        with blamed((code.co_filename, code.co_firstlineno)):
            return super()._read(args, kwargs)


def fused(f: Callable[P, Tensor]) -> Callable[P, Tensor]:
    compiled = _Shared(f)

    @functools.wraps(f)
    def function(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        given = (*args, *kwargs.values())
        large = given and type(given[0]) is Tensor and type(size := given[0].size) is int and size >= _WORTH_TRACING
        return (compiled if large and all(type(each) in _PLAIN for each in given) else f)(*args, **kwargs)

    function.__module__ = "gputensor.nn"  # where pickle will look for it
    return function
