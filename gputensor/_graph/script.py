"""Straight-line Python, which does a compiled function's steps with less overhead than any loop over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .ir import Node


class Script:
    """Its text holds only names that it made up itself. Nothing that a user wrote, or a file held, is ever in it."""

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}
        self._lines: list[str] = []
        self._causes: list[Node | None] = []

    def name(self, value: Any) -> str:
        """The name by which the code can use an object."""
        name = f"c{len(self._objects)}"
        self._objects[name] = value
        return name

    def call(self, function: Callable[..., Any], /, *arguments: str, **attributes: Any) -> str:
        keywords = [f"**{self.name(attributes)}"] if attributes else []
        return f"{self.name(function)}({', '.join([*arguments, *keywords])})"

    def add(self, line: str, cause: Node | None = None) -> None:
        self._lines.append(line)
        self._causes.append(cause)

    def function(self, parameters: Sequence[str]) -> Callable[..., Any]:
        causes = self._causes

        def blame(error: Exception) -> None:
            if error.__traceback__ and (cause := causes[error.__traceback__.tb_lineno - 3]):
                cause.blame(error)

        lines = [f"def run({', '.join(parameters)}):", " try:", *(f"  {line}" for line in self._lines)]
        lines += [" except Exception as error:", f"  {self.name(blame)}(error)", "  raise"]
        exec(compile("\n".join(lines), "<gputensor.jit>", "exec"), self._objects)
        return self._objects.pop("run")  # type: ignore[no-any-return]
