"""Wraps another library's functions. Many are private to it, so one that has gone is passed over."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

from .._core.dispatch import refuse_tracked
from .._core.tensor import Tensor

Function: TypeAlias = Callable[..., Any]


def wrap_function(module: str, path: str, wrapper: Callable[[Function], Function]) -> None:
    *owners, name = path.split(".")
    owner = functools.reduce(lambda found, part: getattr(found, part, None), owners, sys.modules.get(module))
    if owner is not None and (original := vars(owner).get(name)) is not None:
        wrapped = functools.wraps(original)(wrapper(original))
        # These libraries blame a warning on the first frame that is outside their folder, which must stay the user's.
        folder = os.path.dirname(str(sys.modules[module.partition(".")[0]].__file__))
        code = wrapped.__code__.replace(co_filename=os.path.join(folder, f"<{name}, wrapped by gputensor>"))  # type: ignore[attr-defined]
        wrapped.__code__ = code  # type: ignore[attr-defined]
        setattr(owner, name, wrapped)


def plain(x: Any) -> Any:
    """NumPy's arrays and scalars in place of tensors, whether alone or in a key. A long list is judged by its start."""
    if (kind := type(x)) is Tensor:
        refuse_tracked(x, "handing a tensor to pandas or xarray")
        return x.numpy() if x.ndim else x.numpy()[()]
    if kind is slice and Tensor in (type(x.start), type(x.stop), type(x.step)):
        return slice(plain(x.start), plain(x.stop), plain(x.step))
    if (kind is tuple or kind is list) and not {Tensor, slice}.isdisjoint(map(type, x[:32])):
        return kind(map(plain, x))
    return x


def giving_plain(function: Function) -> Function:
    return lambda *args, **kwargs: plain(function(*args, **kwargs))
