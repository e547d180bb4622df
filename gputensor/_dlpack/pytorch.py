"""What a PyTorch tensor may mean that its capsule would not say."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from .._core.blocks import Holding
from .._core.errors import CopyRequiredError
from .._core.threads import context_variable

if TYPE_CHECKING:
    import torch

_inside_traced_op = context_variable("gputensor.inside_traced_op", False)


def traced_op(traced: bool) -> Holding[bool]:
    """PyTorch suspends a trace while an op runs, so an op that runs users' code says whether there is one."""
    return Holding(_inside_traced_op, traced)


def is_tracing() -> bool:
    """Whether PyTorch is recording this thread's ops as a graph: for TorchScript, `make_fx` or `torch.export`."""
    core = sys.modules["torch"]._C
    return bool(
        core._is_tracing()
        or core._get_dispatch_mode(core._TorchDispatchModeKey.PROXY)
        or core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch)
    )


def is_plain(x: torch.Tensor) -> bool:
    """Whether `resolved` would give it back, and its storage has not been cut short."""
    if x.requires_grad or x.is_neg() or x.is_conj() or x._is_zerotensor() or _inside_traced_op.get() or is_tracing():
        return False
    try:
        return bool(x.untyped_storage().nbytes() >= x.storage_offset() * x.itemsize + x.nbytes)
    except RuntimeError:  # a sparse tensor has none, and nor does one of `torch.func`
        return False


def resolved(x: torch.Tensor, copy: bool | None) -> tuple[torch.Tensor, bool]:
    """A tensor whose memory holds the values of `x`, and whether that took a copy."""
    if x.requires_grad:
        raise BufferError(
            "from_dlpack: this PyTorch tensor requires grad, which cannot cross by DLPack. "
            "Pass x.detach() for its values, or see gputensor.interop"
        )
    if _inside_traced_op.get() or is_tracing():
        raise BufferError(
            "from_dlpack: PyTorch is tracing, and its graph would keep this tensor's values as a constant. Pass it "
            "as an argument to a function from gputensor.interop.as_torch_function, or import it before tracing"
        )
    # Each is only a flag on the tensor, and PyTorch would export the memory, or a null pointer, without it.
    if not (x.is_neg() or x.is_conj() or x._is_zerotensor()):
        return x, False
    if copy is False:
        raise CopyRequiredError(
            "from_dlpack: this PyTorch tensor is lazily negated, conjugated or zeroed, so it needs a copy"
        )
    return x.clone(), True
