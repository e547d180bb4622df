"""Straight-line Python for what every compiled call does to each of its arguments, where a loop would cost more."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def listed(expressions: Iterable[str]) -> str:
    return f"({''.join(f'{each}, ' for each in expressions)})"


def function(parameters: str, expression: str, names: dict[str, object]) -> Callable[..., Any]:
    """The text must hold only names and numbers of our own making: nothing that a user wrote, or a file held."""
    return eval(compile(f"lambda {parameters}: {expression}", "<gputensor.jit>", "eval"), names)  # type: ignore[no-any-return]
