"""`Context(memory_limit=)`."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Collection

from .backend import readable_size
from .locks import fork_safe_lock

LIMITS: set[int] = set()  # of the budgets that exist. Tiny ops look here, before they look at the context.


class LimitError(MemoryError):
    """A context's limit was met, which no memory that the device could free would help."""


class Budget:
    """The memory that a context may hold on its devices. It is charged for as long as the memory lives."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0
        self.lock = fork_safe_lock()  # the garbage collector may give memory back in the middle of a charge
        LIMITS.add(id(self))
        weakref.finalize(self, LIMITS.discard, id(self))


class Charge:
    """Gives its share back when it is freed. The memory that it stands for keeps it alive."""

    __slots__ = ("_budgets", "_size")

    def __init__(self, budgets: Collection[Budget], size: int, what: str) -> None:
        self._budgets: list[Budget] = []
        self._size = size
        if any(budget.used + size > budget.limit >= size for budget in budgets):
            gc.collect()  # tensors may be held by nothing but a cycle, such as a caught failure's traceback
        for budget in budgets:
            with budget.lock:
                if budget.used + size > budget.limit:
                    self.__del__()
                    raise LimitError(
                        f"{what} needs {readable_size(size)}, which is past this context's memory_limit: "
                        f"{readable_size(budget.used)} of {readable_size(budget.limit)} is in use"
                    )
                budget.used += size
                self._budgets.append(budget)

    def __del__(self) -> None:
        while getattr(self, "_budgets", None):  # Ctrl-C may have kept `__init__` from starting
            with (budget := self._budgets.pop()).lock:
                budget.used -= self._size
