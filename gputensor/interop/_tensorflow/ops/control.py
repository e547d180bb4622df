"""Copies, checks, branches, loops, and the lists that loops read and fill. A list is the tensor of its items."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeAlias

import numpy as np

from ...._api import standard as xp
from ...._core.containers import Tree
from ...._core.dtypes import DType
from ...._core.scalar import Fault
from ...._core.shapes import Shape
from ...._core.symbolic import same
from ...._core.tensor import Tensor
from ...._importing import control, known, sizes
from ...._importing.known import NeedsValues, number
from ...._jit.control import scan
from ...._ops import basic
from ...._ops.views import respelled
from ..table import OPAQUE, Function, op
from ..types import PartialShape
from .indexing import from_start


@op("Identity", "IdentityN", "NoOp", "ReadVariableOp", "Snapshot", types=OPAQUE)
def identity(*values: Tree) -> tuple[Tree, ...]:
    return values


@op("OptionalNone")
def nothing() -> None:
    """The parser puts it for optional values and for lists that grow, which can be passed on but not read."""
    return None


@op("PlaceholderWithDefault", types=OPAQUE)
def default(value: Tree, *, shape: PartialShape) -> Tree:
    """It runs only if the signature does not feed it. The shape is that of what could be fed."""
    return value


@op("Switch", "RefSwitch", types=OPAQUE)
def switch(value: Tree, condition: Tensor) -> tuple[Tree, Tree]:
    """The parser has made an If of the Merge that follows, so only the right side reads this."""
    return value, value


@op("Assert", types=["string"])
def check(condition: Tensor, *data: Tree) -> tuple[()]:
    if known.constant(condition) is not True:
        texts = [x.decode(errors="replace") for each in data if isinstance(each, np.ndarray) for x in each.flat]
        message = " ".join(["an assertion of the model failed:", *texts]).replace("{", "(").replace("}", ")")
        basic.require(condition, condition, fault=Fault(ValueError, message))
    return ()


@op("CheckNumerics")
def check_numerics(x: Tensor, *, message: str) -> Tensor:
    text = f"a value is not finite: {message}".replace("{", "(").replace("}", ")")
    return basic.require(xp.isfinite(x), x, fault=Fault(ValueError, text))


def _truth(x: Tensor) -> Tensor:
    """A tensor with axes is true unless it is empty."""
    return xp.full((), x.size, dtype=xp.int64) > 0 if x.ndim else xp.astype(x, xp.bool, copy=False)


def _tensors(values: list[Tree]) -> list[Tree]:
    if not all(x is None or isinstance(x, Tensor) for x in values):
        raise NotImplementedError("gputensor lacks branches and loops that give strings, or lists with no items yet")
    return values


@op("If", "StatelessIf", types=OPAQUE)
def branch(condition: Tensor, *operands: Tree, then_branch: Function, else_branch: Function) -> tuple[Tree, ...]:
    sides = lambda: _tensors(then_branch.run(operands)), lambda: _tensors(else_branch.run(operands))
    return tuple(control.branch(_truth(condition), *sides))


@op("Case", "StatelessCase", types=OPAQUE)
def case(index: Tensor, *operands: Tree, branches: Sequence[Function]) -> tuple[Tree, ...]:
    """An index that is out of range takes the last."""

    def among(first: int) -> list[Tree]:
        taken: Callable[[], list[Tree]] = lambda: _tensors(branches[first].run(operands))
        return (
            taken() if first == len(branches) - 1 else control.branch(index == first, taken, lambda: among(first + 1))
        )

    return tuple(among(0))


@dataclasses.dataclass(frozen=True)
class _Unfilled:
    """A list to which nothing has been written, so that the shape of its items may not be known yet."""

    length: int
    item: Shape | None  # with -1 for a size that is not known
    dtype: DType

    def zeros(self, item: Shape | None) -> Tensor:
        """`item` is what else is known of the shape."""
        given = [each for each in (item, self.item) if each is not None]
        shape = [next((n for n in options if not same(n, -1)), None) for options in zip(*given, strict=True)]
        if not given or any(size is None for size in shape):
            raise NeedsValues("it reads a list before the shape of its items is known")
        return xp.zeros((self.length, *shape), dtype=self.dtype)  # type: ignore[arg-type]


_List: TypeAlias = Tensor | _Unfilled


def _list(items: _List | None) -> _List:
    if items is None:
        raise NotImplementedError("gputensor lacks lists that grow")
    return items


def _item_shape(shape: Tensor) -> Shape | None:
    found = known.value(shape) if shape.ndim else None
    return None if found is None else tuple(found.tolist())


@op("TensorListReserve", types=["variant"])
def reserve(item: Tensor, length: Tensor, *, element_dtype: DType) -> _Unfilled:
    return _Unfilled(number(length, "length"), _item_shape(item), element_dtype)


@op("TensorListFromTensor", types=["variant"])
def as_list(x: Tensor, item: Tensor) -> Tensor:
    return x


@op("TensorListStack", types=["variant"])
def stacked(items: _List, item: Tensor, *, num_elements: int = -1) -> Tensor:
    x = items.zeros(_item_shape(item)) if isinstance(items := _list(items), _Unfilled) else items
    return x if num_elements < 0 else sizes.with_size(x, 0, num_elements)


@op("TensorListLength", types=["variant"])
def length_of(items: _List) -> Tensor:
    return xp.full((), items.length if isinstance(items := _list(items), _Unfilled) else items.shape[0], dtype=xp.int32)


@op("TensorListGetItem", types=["variant"])
def get_item(items: _List, place: Tensor, item: Tensor) -> Tensor:
    return stacked(items, item)[from_start(place)]


@op("TensorListSetItem", types=["variant"])
def set_item(items: _List, place: Tensor, x: Tensor) -> Tensor:
    result = items.zeros(x.shape) if isinstance(items := _list(items), _Unfilled) else xp.asarray(items, copy=True)
    result[from_start(place)] = respelled(x, result.shape[1:])
    return result


class _Traced(Exception):
    """Abandons a trace that has served its purpose."""


def _filled(values: Sequence[Tree], body: Function) -> list[Tree]:
    """With zeros for the lists that a loop fills, in the shapes that a trial of its body gives them."""
    results: list[Tree] = []

    def trial(state: Tree, _: Tensor) -> NoReturn:
        results.extend(body.run(values))
        raise _Traced

    with contextlib.suppress(_Traced):
        scan(trial, (), xp.arange(0))
    return [
        x.zeros(new.shape[1:]) if isinstance(x, _Unfilled) and isinstance(new, Tensor) else x
        for x, new in zip(values, results, strict=True)
    ]


@op("While", "StatelessWhile", types=OPAQUE)
def loop(*operands: Tree, cond: Function, body: Function) -> tuple[Tree, ...]:
    """TensorFlow passes all that a loop reads through its state. What does not change stays out of ours."""
    values = _filled(operands, body) if any(isinstance(x, _Unfilled) for x in operands) else operands
    places = [place for place, x in enumerate(values) if place not in body.unchanged and x is not None]

    def whole(state: Sequence[Tree]) -> list[Tree]:
        changed = dict(zip(places, state))
        return [changed.get(place, x) for place, x in enumerate(values)]

    def turn(_: Tensor, state: list[Tree]) -> tuple[Tensor, list[Tree], list[Tensor]]:
        results = body.run(whole(state))
        state = _tensors([results[place] for place in places])
        if any(x is None for x in state):
            raise NotImplementedError("gputensor lacks lists that grow")
        return _truth(*cond.run(whole(state))), state, []

    last, _ = control.loop(turn, _tensors([values[place] for place in places]), None, _truth(*cond.run(values)))
    return tuple(whole(last))
