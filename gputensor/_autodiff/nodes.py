"""What a tape records, and the backward pass over it. A node stands for one value at one moment."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, cast

from .._core import dtypes
from .._core.dispatch import innermost
from .._core.fp_errors import trapped
from .._core.op import Attributes, Rule, Selection, View
from .._core.symbolic import blamed, same
from .._core.tensor import CONSTANT, Tensor
from .._ops import arithmetic, basic, folds, views
from .._ops.views import Patch
from .rules import Gaps, Use, carefully, wants_lines, widest

ViewStep: TypeAlias = tuple[View, Attributes]
Edge: TypeAlias = tuple["TapeNode", Rule, Sequence[object]]  # an input, its rule, and what was kept for the rule

_clock = itertools.count()
_TINY = 64  # elements


class TapeNode:
    """On its own, a value that is being differentiated with respect to."""

    __slots__ = ("device", "dtype", "shape", "time")

    def __init__(self, like: Tensor) -> None:
        self.shape, self.dtype, self.device = like._array.shape, like._array.dtype, like._device
        self.time = next(_clock)

    @staticmethod
    def now() -> int:
        return next(_clock)

    def zeros(self) -> Tensor:
        return basic.filled(0, self.shape, self.dtype, self.device)

    def pull(self, cotangent: Any, owned: bool, gaps: Gaps | None, backward: Backward) -> None:
        """Sends on the cotangents of the inputs. An `owned` cotangent is seen by nobody else."""

    def inputs(self) -> Iterable[TapeNode | None]:
        return ()

    def release(self) -> None:
        """Lets go of what was kept for the backward pass."""


class Viewed(TapeNode):
    """Cotangents go straight through a view to its base, so one never waits here."""

    __slots__ = ("base", "rule", "saved", "step")

    def __init__(self, like: Tensor, base: TapeNode, step: ViewStep, rule: Rule, saved: Sequence[object]) -> None:
        super().__init__(like)
        self.base, self.step, self.rule, self.saved = base, step, rule, saved

    def inputs(self) -> Iterable[TapeNode | None]:
        return (self.base,)


class Computed(TapeNode):
    """The result of an op that has a rule for each input."""

    __slots__ = ("edges", "use")

    def __init__(self, like: Tensor, use: Use, edges: list[Edge]) -> None:
        TapeNode.__init__(self, like)  # without super(), which costs as much as the rest
        self.use, self.edges = use, edges

    def pull(self, cotangent: Any, owned: bool, gaps: Gaps | None, backward: Backward) -> None:
        passed_on = owned and len(self.edges) == 1
        is_plain, left = not (gaps or self.use.selection or backward.traps), None
        for parent, rule, saved in self.edges:
            if is_plain:
                result = rule(cotangent, *saved)
            else:
                result, left = carefully(self.use, rule, cotangent, saved, gaps)
            backward.send(parent, result, passed_on if result is cotangent else is_fresh(result), left)

    def inputs(self) -> Iterable[TapeNode | None]:
        return [edge[0] for edge in self.edges]

    def release(self) -> None:
        self.edges = []


class Joint(TapeNode):
    """An op with one function for the cotangents of all its inputs, from those of all its results."""

    __slots__ = ("parents", "results", "rule", "saved", "use")

    def __init__(
        self,
        results: Sequence[Tensor],
        parents: Sequence[TapeNode | None],
        use: Use | None,
        rule: Callable[..., Iterable[Tensor | None]],
        saved: Sequence[object],
    ) -> None:
        """With no `use`, the rule is a user's pullback, which may keep a hold on a tensor that it has made."""
        super().__init__(results[0])
        self.results, self.parents, self.use, self.rule, self.saved = len(results), parents, use, rule, saved

    def pull(self, cotangent: Any, owned: bool, gaps: Gaps | None, backward: Backward) -> None:
        if self.use is None:
            results = list(self.rule(*cotangent))
        else:
            results, gaps = carefully(self.use, lambda *given: list(self.rule(*given)), cotangent, self.saved, gaps)
        seen = [id(each) for each in results + cotangent if each is not None]
        owned = self.use is not None and len(set(seen)) == len(seen)
        for parent, result in zip(self.parents, results):
            if parent is not None:
                backward.send(parent, result, owned and is_fresh(result), gaps)

    def inputs(self) -> Iterable[TapeNode | None]:
        return self.parents

    def release(self) -> None:
        self.parents, self.rule, self.saved = (), lambda *_: (), ()


class Output(TapeNode):
    """One result of a joint op. That op sees None as the cotangent of a result that nothing used."""

    __slots__ = ("joint", "place")

    def __init__(self, like: Tensor, joint: Joint, place: int) -> None:
        super().__init__(like)
        self.joint, self.place = joint, place

    def pull(self, cotangent: Any, owned: bool, gaps: Gaps | None, backward: Backward) -> None:
        joint = self.joint
        entry = backward.pending.get(joint) or backward.enter(joint, [None] * joint.results, False, None)
        entry[0][self.place], entry[2] = cotangent, widest(entry[2], gaps)

    def inputs(self) -> Iterable[TapeNode | None]:
        return (self.joint,)


class Written(Computed):
    """A base after a write to the part at the end of `path`. `old` leads to what it held before."""

    __slots__ = ("old", "path")

    def __init__(self, like: Tensor, use: Use, path: Sequence[ViewStep], old: Edge | None, edges: list[Edge]) -> None:
        super().__init__(like, use, edges)
        self.path, self.old = path, old

    def pull(self, cotangent: Any, owned: bool, gaps: Gaps | None, backward: Backward) -> None:
        # One buffer serves a whole run of writes, so each costs only the part that it wrote.
        total = cotangent if owned else basic.copy(cotangent)
        results = []

        def split(part: Tensor) -> None:
            results.extend([rule(part, *saved) for _, rule, saved in self.edges])
            if self.old is not None:
                self.old[1](part, *self.old[2])

        views.edit(total, self.path, split)
        if self.old is not None:
            backward.send(self.old[0], total, True, widest(gaps, self.use.selection))
        for (parent, _, _), result in zip(self.edges, results):
            backward.send(parent, result, is_fresh(result), widest(gaps, None))

    def inputs(self) -> Iterable[TapeNode | None]:
        return [*super().inputs(), self.old[0] if self.old else None]

    def release(self) -> None:
        self.edges, self.old = [], None


def is_fresh(result: object) -> bool:
    """A tensor that was never viewed or saved has no storage record."""
    return type(result) is Tensor and result._storage is None and not result._flags & CONSTANT


def _worth_reusing(size: int) -> bool:
    """A tiny tensor is made sooner than a write to one is checked."""
    return type(size) is not int or size > _TINY


def _fitted(cotangent: Tensor, node: TapeNode) -> Tensor:
    """Undoes broadcasting and promotion."""
    if not same(cotangent._array.shape, node.shape):
        cotangent = folds.summed_to(cotangent, node.shape)
    return basic.cast(cotangent, node.dtype) if dtypes.is_inexact(node.dtype) else cotangent


class Backward:
    """One pass from the latest node to the earliest, with no recursion."""

    def __init__(self) -> None:
        self.pending: dict[TapeNode, list[Any]] = {}  # the cotangent so far, whether it is owned, and its gaps
        self.traps = bool(trapped())
        self._queue: list[tuple[int, TapeNode]] = []

    def enter(self, node: TapeNode, cotangent: Any, owned: bool, gaps: Gaps | None) -> list[Any]:
        heapq.heappush(self._queue, (-node.time, node))
        entry = self.pending[node] = [cotangent, owned, gaps]
        return entry

    def send(self, node: TapeNode, cotangent: Tensor | Patch | None, owned: bool, gaps: Gaps | None = None) -> None:
        while cotangent is not None:
            if type(cotangent) is Tensor and (
                not same((array := cotangent._array).shape, node.shape) or array.dtype != node.dtype
            ):
                cotangent = _fitted(cotangent, node)
                owned, gaps = owned or is_fresh(cotangent), gaps and Gaps(gaps.selection)
            if type(node) is not Viewed:
                return self._add(node, cotangent, owned, gaps)
            if gaps or node.step[0].selects:
                gaps = widest(gaps, cast(Selection, node.step[0].selects))
            if type(cotangent) is Patch and node.step[0].read_only:  # nothing can be added through that
                patch, cotangent = cotangent, node.zeros()
                views.edit(cotangent, *patch)
            if type(cotangent) is not Patch:
                before, cotangent = cotangent, node.rule(cotangent, *node.saved)
                owned = owned and cotangent is before
            if type(cotangent) is Patch:
                cotangent = Patch((node.step, *cotangent.path), cotangent.add_to)
            node = node.base

    def _add(self, node: TapeNode, cotangent: Tensor | Patch, owned: bool, gaps: Gaps | None) -> None:
        entry = self.pending.get(node)
        if entry is not None:
            entry[2] = gaps and entry[2] and widest(gaps, entry[2])  # only what neither part selected is left out
        if isinstance(cotangent, Patch):
            entry = entry or self.enter(node, node.zeros(), True, gaps)
            if not entry[1]:
                entry[:2] = basic.copy(entry[0]), True
            views.edit(entry[0], *cotangent)
        elif entry is None:
            self.enter(node, cotangent, owned, gaps)
        elif (entry[1] or owned) and not (innermost.get() or self.traps) and _worth_reusing(cotangent._array.size):
            total, other = (entry[0], cotangent) if entry[1] else (cotangent, entry[0])
            arithmetic.add.execute_into(total, (total, other), {})
            entry[:2] = total, True
        else:
            entry[:2] = arithmetic.add.dispatch_pair(entry[0], cotangent), True

    def run(self, sources: Sequence[TapeNode], *, release: bool) -> list[Tensor]:
        """The cotangents of the sources, each in memory of its own."""
        wanted, found, blames = set(sources), {}, wants_lines()
        while self._queue:
            node = heapq.heappop(self._queue)[1]
            cotangent, owned, gaps = self.pending.pop(node)
            if node in wanted:
                found[node] = cotangent if owned and type(node) is TapeNode else basic.copy(cotangent)
            if blames and isinstance(node, (Computed, Joint)) and node.use and node.use.line:
                with blamed(node.use.line):
                    node.pull(cotangent, owned, gaps, self)
            else:
                node.pull(cotangent, owned, gaps, self)
            del cotangent, gaps
            if release:
                node.release()
        gradients = []
        for node in sources:
            gradients.append(
                node.zeros() if node not in found else found[node] if node in wanted else basic.copy(found[node])
            )
            gradients[-1]._mark_scalar()
            wanted.discard(node)
        return gradients


def base_of(node: TapeNode) -> TapeNode:
    while isinstance(node, Viewed):
        node = node.base
    return node
