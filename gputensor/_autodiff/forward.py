"""Forward mode: a tape that turns each node into a tangent at once, and so keeps nothing for later.

An op needs no rule of its own for this. An elementwise op's gradient rule is its own transpose, a `linear` op runs on
the tangents, and any other op's pullback is transposed.

Whether some values have a derivative depends on their use, as with eigenvectors. Those, and what is computed from them,
get the ordinary nodes of a tape, which are transposed together at the end.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from .._core import containers
from .._core.blocks import Holding
from .._core.containers import Tree
from .._core.dispatch import Pullback, Results, Value, innermost
from .._core.dtypes import KIND
from .._core.op import Attributes, Elementwise, Op, Selection, View, Write
from .._core.tensor import Tensor
from .._core.threads import context_variable
from .._ops import basic, views
from .._ops.selecting import selected
from .nodes import Backward, TapeNode, Viewed, ViewStep, Written, base_of, is_fresh
from .tape import Tape, selection_of, uses_hidden_value, writing
from .transforms import Recording, fitted
from .transposing import transposed

_Edit: TypeAlias = tuple[Tensor, Sequence[ViewStep], Tensor]  # a tangent, the part of it to write to, and the value
_Link: TypeAlias = Callable[[Sequence[TapeNode | None]], None]  # marks some results as a tape would, given parents
_paused = context_variable("gputensor.paused", frozenset["Forward"]())  # those that are computing a tangent


class Dual(TapeNode):
    """A value and its tangent.

    Attributes:
        has_gaps: Whether some zeros of the tangent stand for constants, which no infinite slope may turn into NaN.
    """

    __slots__ = ("has_gaps", "tangent")

    def __init__(self, like: Tensor, tangent: Tensor, has_gaps: bool) -> None:
        super().__init__(like)
        self.tangent, self.has_gaps = tangent, has_gaps


def _have_tangents(nodes: Sequence[TapeNode | None]) -> bool:
    return all(isinstance(base_of(each), Dual) for each in nodes if each is not None)


def tangent_of(node: Any) -> Tensor:
    return views.through(tangent_of(node.base), (node.step,)) if isinstance(node, Viewed) else node.tangent


def _duals_behind(nodes: Sequence[TapeNode]) -> list[Dual]:
    seen: dict[TapeNode | None, None] = {None: None}
    waiting: list[TapeNode | None] = [*nodes]
    while waiting:
        if (node := waiting.pop()) not in seen and node is not None:
            seen[node] = None
            waiting += node.inputs()
    return [each for each in seen if isinstance(each, Dual)]


def _have_gaps(parents: Sequence[TapeNode | None]) -> bool:
    return any(getattr(base_of(each), "has_gaps", False) for each in parents if each is not None)


class Forward(Tape):
    """It watches tensors in the order of their tangents."""

    keeps_values = False

    def __init__(self, tangents: Iterator[Tensor | None]) -> None:
        super().__init__()
        self._tangents = tangents
        self._origins: dict[int, list[int]] = {}  # by time, the nodes that each came from

    def watch(self, tensor: Tensor) -> TapeNode:
        tangent = fitted("jvp", super().watch(tensor), next(self._tangents))
        self.mark(tensor, node := Dual(tensor, self.save(tangent), False))
        return node

    def follow(self, tensor: Tensor) -> TapeNode | None:
        return None if self in _paused.get() else super().follow(tensor)

    def _outside(self, function: Callable[[], Value]) -> Value:
        """Only the transforms around this one see its ops."""
        with Holding(_paused, _paused.get() | {self}), Holding(innermost.variable, self.outer):
            return function()

    def _settle(
        self,
        results: Sequence[Tensor],
        parents: Sequence[TapeNode | None],
        has_gaps: bool,
        link: _Link,
        compute: Callable[[], Sequence[Tensor | None]] | None,
    ) -> None:
        def duals(tangents: Sequence[Tensor | None]) -> list[TapeNode | None]:
            given = {id(each.tangent) for each in parents if isinstance(each, Dual)}
            kept = [x if x is None or (is_fresh(x) and id(x) not in given) else self.save(x) for x in tangents]
            return [None if x is None else Dual(y, x, has_gaps) for y, x in zip(results, kept)]

        nodes = []
        if compute and _have_tangents(parents):
            with contextlib.suppress(TypeError, ValueError):  # it is an error only if a result needs this tangent
                nodes = self._outside(lambda: duals(compute()))
        for result, node in zip(results, nodes or self._linked(results, parents, link)):
            self._note(result, node, parents)

    def _linked(
        self, results: Sequence[Tensor], parents: Sequence[TapeNode | None], link: _Link
    ) -> list[TapeNode | None]:
        link(parents)
        return [(x._marks or {}).get(self) for x in results]

    def _note(self, tensor: Tensor, node: TapeNode | None, parents: Sequence[TapeNode | None]) -> None:
        self.mark(tensor, node)
        if node is not None:
            self._origins[node.time] = [base_of(each).time for each in parents if each is not None]

    def check_closure(self, name: str, results: Sequence[Tensor], operands: Sequence[Tensor], since: int) -> None:
        seen, waiting = (
            [base_of(x).time for x in map(self.follow, each) if x is not None] for each in (operands, results)
        )
        known = set(seen)
        while waiting:
            if (time := waiting.pop()) not in known:
                if time < since:
                    raise uses_hidden_value(name)
                known.add(time)
                waiting += self._origins.get(time, ())

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        out = self.hand_on(op, operands, attributes)
        if type(op) is not View and self.active:
            self._record(op, operands, attributes, out)
        return out

    def _record(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes, out: Results) -> None:
        parents = [*map(self.follow, operands)]
        results = [x for x in (out if isinstance(out, tuple) else (out,)) if KIND[x.dtype] in "fc"]
        if not any(parents) or not results:
            return
        had_gaps, selection = _have_gaps(parents), selection_of(op, parents, operands, attributes)
        is_real = all(KIND[x.dtype] != "c" for x in (*operands, *results))

        link = lambda sources: self._link(op, sources, operands, attributes, out)

        def compute() -> Sequence[Tensor | None]:
            if isinstance(op, Elementwise) and type(op.gradient) is tuple and is_real:
                return [self._elementwise(op, parents, operands, attributes, results[0], had_gaps, selection)]
            if op.linear and isinstance(out, Tensor):
                return [_linear(op, parents, operands, attributes)]
            return self._pushed(results, parents, link)

        makes_gaps = bool(selection) or (op.linear == "jointly" and not all(parents))
        self._settle(results, parents, had_gaps or makes_gaps, link, None if op.has_gauge else compute)

    def _elementwise(
        self,
        op: Op,
        parents: Sequence[TapeNode | None],
        operands: Sequence[Tensor],
        attributes: Attributes,
        out: Tensor,
        has_gaps: bool,
        selection: Selection,
    ) -> Tensor | None:
        terms = []
        for parent, rule, saved in self._edges(op, parents, operands, attributes, out):
            tangent = views.spread(tangent_of(parent), out.shape)
            term = rule(tangent, *saved)
            if term is not None and term is not tangent:
                term = selected(tangent, term) if has_gaps else term
                if selection and callable(op.selects):  # by a constant, which may hide an infinite tangent
                    term = selected(rule(basic.filled(1, (), out.dtype, out.device), *saved), term)
            terms += [] if term is None else [basic.cast(term, out.dtype)]
        return functools.reduce(operator.add, terms) if terms else None

    def through(
        self,
        results: Sequence[Tensor],
        nodes: Sequence[TapeNode | None],
        sources: Sequence[TapeNode],
        tangents: Sequence[Tensor],
        has_gaps: bool,
    ) -> Sequence[Tensor]:
        """The tangents of results that have a tape's ordinary nodes, from those of the sources."""

        def pull(*cotangents: Tensor) -> list[Tensor]:
            backward = Backward()
            for node, cotangent in zip(nodes, cotangents):
                if node is not None:
                    backward.send(node, cotangent, False)
            return backward.run(sources, release=False)

        return transposed("jvp", pull, results, self.has_custom)(tangents, Selection(has_gaps))

    def _pushed(
        self, results: Sequence[Tensor], parents: Sequence[TapeNode | None], link: _Link
    ) -> Sequence[Tensor | None]:
        tangents = [tangent_of(each) for each in parents if each is not None]
        sources = [*map(TapeNode, tangents)]
        remaining = iter(sources)
        if not any(nodes := self._linked(results, [each and next(remaining) for each in parents], link)):
            return [None] * len(results)
        return self.through(results, nodes, sources, tangents, _have_gaps(parents))

    def attach(self, results: Sequence[Tensor], operands: Sequence[Tensor], pullback: Pullback) -> Sequence[Tensor]:
        parents, inexact = [*map(self.follow, operands)], [x for x in results if KIND[x.dtype] in "fc"]
        if inexact and any(parents):
            link = lambda sources: self.join(results, sources, None, pullback)
            self._settle(inexact, parents, _have_gaps(parents), link, lambda: self._pushed(inexact, parents, link))
        return results

    def _write(
        self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes, run: Callable[[], Value]
    ) -> Value:
        if KIND[operands[0].dtype] not in "fc" or not self.active or self in _paused.get():
            return run()

        def written() -> tuple[Value, list[_Edit | None]]:
            """The old nodes end with this call. Their tangents would otherwise be copied out of the edits' way."""
            updates, source = self._updates(op, operands, attributes), self.follow(operands[1])
            return run(), self._outside(lambda: [self._renew(*each, source, op, attributes) for each in updates])

        def edit(total: Tensor, path: Sequence[ViewStep], value: Tensor) -> None:
            views.edit(total, path, lambda part: op.dispatch((part, value, *operands[2:]), attributes))

        with contextlib.nullcontext() if self.shielded else writing:
            result, edits = written()
            for each in filter(None, edits):
                self._outside(functools.partial(edit, *each))
            return result

    def _renew(
        self, base: Tensor, node: TapeNode | None, source: TapeNode | None, op: Write, attributes: Attributes
    ) -> _Edit | None:
        """Marks a base that has been written to. Its tangent may still need the same write."""
        if not isinstance(node, Written):
            self.mark(base, node)
            return None
        old = node.old and node.old[0]
        if attributes.get("combine") not in (None, "add") or not _have_tangents([old, source]):
            self._note(base, node, [old, source])
            return None
        value = basic.number(0, base) if source is None else self.save(tangent_of(source))
        total = node.zeros() if old is None else tangent_of(old)
        if isinstance(old, Dual) and not total._is_read_only:
            old.tangent = self.save(total)
        elif old is not None:
            total = basic.copy(total)
        self._note(base, Dual(base, total, not (old and source) or _have_gaps([old, source])), [old, source])
        return total, node.path, value


def _still(x: Tensor) -> Tensor:
    """What a linear op takes in place of a constant operand: zeros, unless these are its indices."""
    return views.spread(basic.filled(0, (), x.dtype, x.device), x.shape) if KIND[x.dtype] in "fc" else x


def _linear(op: Op, parents: Sequence[TapeNode | None], operands: Sequence[Tensor], attributes: Attributes) -> Tensor:
    tangents = [None if each is None else tangent_of(each) for each in parents]
    if op.linear == "jointly":
        return op.dispatch(tuple(_still(x) if t is None else t for x, t in zip(operands, tangents)), attributes)  # type: ignore[no-any-return]
    terms = [(*operands[:place], t, *operands[place + 1 :]) for place, t in enumerate(tangents) if t is not None]
    return functools.reduce(operator.add, [op.dispatch(each, attributes) for each in terms])  # type: ignore[no-any-return]


def jvp(f: Callable[..., Tree], primals: Sequence[Tree], tangents: Sequence[Tree]) -> tuple[Tree, Tree]:
    """The value of `f(*primals)`, and its derivative in the direction of `tangents`, which are like the primals.

    The derivative goes forward with each op, so nothing is kept for later.
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp: primals and tangents must be tuples or lists, with one entry for each argument")
    given: list[Tensor | None] = []
    containers.map_leaves(lambda _, tangent: given.append(tangent), tuple(primals), tuple(tangents))
    recording = Recording("jvp", f, primals, {}, range(len(primals)), False, forward := Forward(iter(given)))

    results = [*zip(containers.leaves(recording.value), recording.results)]
    late = {node: y for y, node in results if node is not None and not _have_tangents([node])}
    duals = _duals_behind([*late])
    found = (
        forward.through([*late.values()], [*late], duals, [*map(tangent_of, duals)], _have_gaps(duals)) if late else ()
    )
    tangent = dict(zip(late, found))

    def finished(y: Tensor, node: TapeNode | None) -> Tensor:
        if node is None:
            return TapeNode(y).zeros()._mark_scalar()
        return basic.copy(tangent[node] if node in late else tangent_of(node))._mark_scalar()

    return recording.value, containers.refilled(recording.value, [finished(*each) for each in results])
