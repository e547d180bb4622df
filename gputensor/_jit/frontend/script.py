"""The Python that runs around a compiled program: guards and host arithmetic before it, and effects after it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .values import Value

MISS: Value = object()  # what a script returns when a guard fails
PLAIN: Value = object()  # and when plain Python must make the call. Either way it has done nothing


class Script:
    """Its text holds only names that it made up itself. Nothing that a user wrote is ever in it.

    Attributes:
        before: Statements that change nothing, but for draws, which `undone` takes back if a guard then fails.
    """

    def __init__(self) -> None:
        self.before: list[str] = []
        self.after: list[str] = []
        self.undoing: dict[str, str] = {}  # by the variable that holds a generator's state, how to put it back
        self._objects: dict[str, Value] = {"MISS": MISS}
        self._names: dict[int, str] = {}
        self._guards: set[str] = set()
        self._variables = 0

    def constant(self, value: Value) -> str:
        if type(value) in (bool, type(None)) or (type(value) is int and 0 <= value < 2**31):
            return repr(value)
        if id(value) not in self._names:
            self._names[id(value)] = name = f"k{len(self._objects)}"
            self._objects[name] = value
        return self._names[id(value)]

    def call(self, function: Callable[..., object], *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def variable(self) -> str:
        self._variables += 1
        return f"v{self._variables}"

    def assign(self, expression: str) -> str:
        self.before.append(f"{(name := self.variable())} = {expression}")
        return name

    def reject(self, condition: str) -> None:
        """Adds a guard: the script does not suit a call in which this holds."""
        if condition not in self._guards:
            self._guards.add(condition)
            self.before.append(f"if {condition}: break")

    @property
    def undone(self) -> list[str]:
        return [f"if {name} is not None: {statement}" for name, statement in self.undoing.items()]

    def function(self) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
        """Of a call's arguments and keywords. An error in a guard, such as a missing key, also rejects the call."""
        lines = [
            "def script(args, kwargs):",
            *(f" {each} = None" for each in self.undoing),
            " while True:",
            "  try:",
            *(f"   {line}" for line in self.before or ["pass"]),
            "  except Exception: break",
            *(f"  {line}" for line in self.after),
            *(f" {line}" for line in self.undone),
            " return MISS",
        ]
        exec(compile("\n".join(lines), "<gputensor.jit>", "exec"), self._objects)
        return self._objects.pop("script")  # type: ignore[no-any-return]
