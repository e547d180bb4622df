"""What a PyTorch tensor may mean that its capsule would not say."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._core.errors import CopyRequiredError

if TYPE_CHECKING:
    import torch


def resolved(x: torch.Tensor, copy: bool | None) -> tuple[torch.Tensor, bool]:
    """A tensor whose memory holds the values of `x`, and whether that took a copy."""
    if x.requires_grad:
        raise BufferError(
            "from_dlpack: this PyTorch tensor requires grad, which cannot cross by DLPack. "
            "Pass x.detach() for its values, or see gputensor.interop"
        )
    # Each is only a flag on the tensor, and PyTorch would export the memory, or a null pointer, without it.
    if not (x.is_neg() or x.is_conj() or x._is_zerotensor()):
        return x, False
    if copy is False:
        raise CopyRequiredError(
            "from_dlpack: this PyTorch tensor is lazily negated, conjugated or zeroed, so it needs a copy"
        )
    return x.clone(), True
