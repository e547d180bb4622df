"""One record for each public function. `test_records.py` walks them, and fails if they miss a primitive.

Each module of this package has a list `RECORDS`.
"""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable, Sequence


@dataclasses.dataclass(frozen=True)
class Record:
    name: str
    # From tensors to a tensor or a tuple of them; and the same on NumPy arrays, which sees bfloat16 as float32.
    call: Callable
    reference: Callable
    # The arguments' shapes in each sample. The first is also used for the other layouts and for gradients.
    shapes: Sequence[Sequence[tuple[int, ...]]]
    # The dtypes that it takes: "b", "i", "u", "f" (float32 and float64), "h" (half precision) and "c".
    kinds: str = "biuhfc"
    between: tuple[float, float] = (-3, 3)
    # The error allowed, in epsilons of the result's dtype, relative to the larger of each value and `scale`.
    ulps: float = 4
    scale: float = 0
    # False where there is no slope to check, or a finite difference cannot see it.
    differentiable: bool = True
    # Functions of no arguments, each with the exception that it must raise on every device.
    bad: Sequence[tuple[Callable, type[Exception]]] = ()


def load():
    modules = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    return [record for module in modules for record in module.RECORDS]
