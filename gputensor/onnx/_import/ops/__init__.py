"""Each of these modules enters its ops in the table."""

from . import (
    control,
    elementwise,
    indexing,
    layers,
    ml,
    quantised,
    recurrent,
    reductions,
    resizing,
    shapes,
    signal,
    vision,
)

__all__ = [
    "control",
    "elementwise",
    "indexing",
    "layers",
    "ml",
    "quantised",
    "recurrent",
    "reductions",
    "resizing",
    "shapes",
    "signal",
    "vision",
]
