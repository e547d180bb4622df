"""Tensors as text, following NumPy's print options."""

from __future__ import annotations

import textwrap

import numpy as np

from .._core import dtypes
from .._core.backend import HostArray
from .._core.dispatch import is_concrete, refuse_tracked, untransformed
from .._core.tensor import Tensor


def _shown(tensor: Tensor) -> tuple[HostArray, int]:
    """The elements that will be printed, which are all that leave the device, and the threshold to print them by."""
    refuse_tracked(tensor, "printing", reading=True)
    options = np.get_printoptions()
    threshold, edge = options["threshold"], options["edgeitems"]
    if tensor.size > threshold:
        threshold = 0
        with untransformed():
            for axis, size in enumerate(tensor.shape):
                if size > 2 * edge + 1:  # one more than is shown, so that NumPy still prints the dots
                    tensor = tensor[(slice(None),) * axis + ([*range(edge + 1), *range(size - edge, size)],)]
    host = tensor._read("printing")
    return host.astype(dtypes.float32) if host.dtype.name == "bfloat16" else host, threshold


def values(tensor: Tensor) -> str:
    if not is_concrete(tensor) or tensor.device._backend.components:
        return describe(tensor)
    host, threshold = _shown(tensor)
    return np.array2string(host, threshold=threshold) if host.ndim else str(host)


def describe(tensor: Tensor) -> str:
    if not is_concrete(tensor):
        return f"Tensor(<traced>, shape={tensor.shape}, dtype={tensor.dtype}, device='{tensor.device}')"
    if tensor.device._backend.components:
        parts = tensor.device.unpack(tensor)  # type: ignore[attr-defined]
        return "Parallel(\n" + "".join(textwrap.indent(describe(part), "    ") + ",\n" for part in parts) + ")"
    host, threshold = _shown(tensor)
    fields = [np.array2string(host, separator=", ", prefix="Tensor(", threshold=threshold)]
    if not threshold or (not tensor.size and tensor.ndim > 1):
        fields.append(f"shape={tensor.shape}")
    return f"Tensor({', '.join(fields)}, dtype={tensor.dtype}, device='{tensor.device}')"
