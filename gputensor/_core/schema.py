"""The kinds of attribute that primitives take. Public functions pass only sound values; a file may hold any."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import shapes
from .shapes import Spec
from .symbolic import Symbol, SymNumber

Kind: TypeAlias = Callable[[Any, Sequence[Spec]], bool]  # whether a value is sound, for an op with these inputs

_LARGEST = 1 << 62


def plain(value: object, inputs: Sequence[Spec] = ()) -> bool:
    """None, a number, a string, or a tuple of them."""
    if type(value) is tuple:
        return all(map(plain, value))
    return value is None or isinstance(value, (bool, int, float, str, SymNumber))


def size(value: object, inputs: Sequence[Spec] = ()) -> bool:
    return type(value) is Symbol or (type(value) is int and 0 <= value < _LARGEST)


def shape(value: object, inputs: Sequence[Spec] = ()) -> bool:
    return type(value) is tuple and len(value) <= shapes.MAX_DIMENSIONS and all(map(size, value))


def axis(value: object, inputs: Sequence[Spec]) -> bool:
    """Of the first input."""
    return type(value) is int and 0 <= value < len(inputs[0].shape)


def axes(value: object, inputs: Sequence[Spec]) -> bool:
    return type(value) is tuple and all(axis(each, inputs) for each in value) and len(set(value)) == len(value)


def instance(kind: type) -> Kind:
    return lambda value, inputs: isinstance(value, kind)


def one_of(*choices: object) -> Kind:
    return lambda value, inputs: any(type(value) is type(choice) and value == choice for choice in choices)


dtype, flag, text = instance(np.dtype), instance(bool), instance(str)
