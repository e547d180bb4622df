"""Stops NumPy's own `shuffle` from duplicating a tensor's rows.

For anything but an `ndarray` it runs `x[i], x[j] = x[j], x[i]`, which loses a row if rows are views. It honours no
array protocol, and from inside the tensor that swap looks like a user's, which must do what it does in NumPy. Its
warning can be filtered out. That leaves the one question that it asks first: `isinstance(x, Sequence)`, with the
`Sequence` of its own module, where nothing else uses the name.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence

from .._core.tensor import Tensor


class _Swappable(type):
    def __instancecheck__(cls, instance: object) -> bool:
        if isinstance(instance, Tensor) and instance.ndim > 1:
            raise TypeError(
                "numpy.random.shuffle: NumPy would duplicate the rows of a tensor, which are views; "
                "use gputensor.numpy.random.shuffle(x), or x[...] = x[rng.permutation(len(x))]"
            )
        return isinstance(instance, (Tensor, Sequence))


for _module in ("numpy.random.mtrand", "numpy.random._generator"):
    vars(importlib.import_module(_module))["Sequence"] = _Swappable("Sequence", (), {})
