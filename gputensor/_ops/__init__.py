"""The primitives, by family. `_core/op.py` says what each holds."""

from __future__ import annotations

import functools
import importlib
import pkgutil

from .._core.op import OPS, Op
from . import chains as chains  # these two add methods to the core's classes
from . import traps as traps


@functools.cache
def _import_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")


def everything() -> dict[str, Op]:
    """Every op by name, those of the families that load on first use included."""
    _import_all()
    return OPS
