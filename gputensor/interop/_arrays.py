from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from .._core import layout
from .._core.device import cpu
from .._core.dispatch import refuse_tracked
from .._core.errors import CopyRequiredError, DeviceError
from .._core.tensor import Tensor
from .._dlpack.producer import obstacle_to_sharing
from .._ops import basic

if TYPE_CHECKING:
    import jax
    import torch

_JAX_ALIGNMENT = {True: 64, False: 16}  # on the CPU, and on a GPU


def _check(name: str, x: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name}: expected a Tensor, got {type(x).__name__}")
    refuse_tracked(x, name)


def _must_copy(name: str, obstacle: str | None, copy: bool | None) -> bool:
    if obstacle and copy is False:
        raise CopyRequiredError(f"{name}: this tensor needs a copy, because {obstacle}")
    return bool(obstacle or copy)


def _cannot_see(name: str, library: str, x: Tensor) -> DeviceError:
    return DeviceError(
        f"{name}: this tensor is on {x.device}, but {library} sees no GPU; "
        'install its CUDA build, or use .to_device("cpu")'
    )


def to_torch(x: Tensor, copy: bool | None = None) -> torch.Tensor:
    """A PyTorch tensor that shares this one's memory.

    A read-only tensor is copied, because PyTorch would write to it. `copy=True` always copies, and
    `copy=False` raises where a copy is needed.
    """
    import torch

    _check("to_torch", x)
    if x.device is not cpu() and not torch.cuda.is_available():
        raise _cannot_see("to_torch", "PyTorch", x)
    obstacle = "it is read-only, which PyTorch ignores" if x._is_read_only else obstacle_to_sharing(x, True)
    if x.size and x.device._backend.address(x._array) % x.dtype.itemsize:
        obstacle = "its elements are not aligned"
    return torch.from_dlpack(basic.copy(x) if _must_copy("to_torch", obstacle, copy) else x)


def _obstacle_for_jax(x: Tensor) -> str | None:
    if not x.size:
        return None
    alignment = _JAX_ALIGNMENT[x.device is cpu()]
    loops = sorted(((stride, size) for size, stride in zip(x.shape, x._array.strides) if size > 1), reverse=True)
    if not layout.is_contiguous(tuple(n for _, n in loops), tuple(s for s, _ in loops), x.dtype.itemsize):
        return "its elements are reversed, repeated or have gaps between them, which JAX cannot take"
    if x.device._backend.address(x._array) % alignment:
        return f"its memory is not aligned to the {alignment} bytes that JAX needs"
    return None


class _Uncopied:
    """Exports a tensor with `copy=False`, which JAX does not pass on."""

    def __init__(self, x: Tensor) -> None:
        self.__dlpack__, self.__dlpack_device__ = functools.partial(x.__dlpack__, copy=False), x.__dlpack_device__


def to_jax(x: Tensor, copy: bool | None = None) -> jax.Array:
    """A JAX array that shares this tensor's memory, if JAX can take its layout, and a copy if not.

    JAX assumes that its arrays never change, so pass `copy=True` if the tensor will be written to.
    A 64-bit dtype is refused unless JAX's x64 mode is on, since JAX would narrow it without a word.
    """
    import jax

    _check("to_jax", x)
    if x.device is not cpu():
        try:
            jax.devices("cuda")
        except RuntimeError as error:
            raise _cannot_see("to_jax", "JAX", x) from error
    if (narrowed := jax.dtypes.canonicalize_dtype(x.dtype)) != x.dtype:
        raise TypeError(
            f"to_jax: JAX would narrow {x.dtype} to {narrowed}. Convert with astype first, "
            'or call jax.config.update("jax_enable_x64", True)'
        )
    if _must_copy("to_jax", _obstacle_for_jax(x), copy):
        x = basic.copy(x)
    # The export itself copies a read-only tensor, if this JAX asks for a capsule that cannot say so.
    return jax.dlpack.from_dlpack(_Uncopied(x) if copy is False else x)
