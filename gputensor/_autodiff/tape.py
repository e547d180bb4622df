"""The transform that records ops for the backward pass."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

from .._core.dispatch import Pullback, Results, Transform, Value, innermost
from .._core.dtypes import KIND
from .._core.fp_errors import DEFAULT_STATE, error_state
from .._core.locks import fork_safe_lock
from .._core.op import Attributes, Op, Rule, Selection, View, Write
from .._core.placeholder import Placeholder
from .._core.shapes import Spec
from .._core.storage import Storage
from .._core.symbolic import assumptions, same, users_line
from .._core.tensor import CONSTANT, Tensor
from .._ops import basic, views
from .nodes import Computed, Edge, Joint, Output, TapeNode, Viewed, ViewStep, Written, base_of
from .rules import Use

_SOURCES = ("out", "like", "strides", "specs", "wanted", "all_inputs", "all_attributes", "out_specs", "selection")


@functools.cache
def _needs(op: Op, rule: Rule) -> tuple[tuple[str, Any], ...]:
    """For each parameter of a rule after the cotangent, where its argument comes from."""
    code = rule.__code__
    found: list[tuple[str, Any]] = []
    for place, name in enumerate(code.co_varnames[1 : code.co_argcount], 1):
        may_be_own = place >= code.co_posonlyargcount
        if may_be_own and name in op.inputs:
            found.append(("input", op.inputs.index(name)))
        elif may_be_own and f"*{name}" in op.inputs:
            found.append(("inputs", len(op.inputs) - 1))
        elif may_be_own and name in op.attributes:
            found.append(("attribute", name))
        elif name in _SOURCES:
            found.append(("inputs", 0) if name == "all_inputs" else (name, None))
        else:
            raise TypeError(f"{op.name}: its gradient rule asks for {name!r}, which is no input or attribute")
    return tuple(found)


def _refusal(op: Op) -> Rule:
    def refuse(*_: object) -> NoReturn:
        raise TypeError(f"{op.name} has no gradient: {op.gradient}")

    return refuse


@functools.cache
def _usual(op: Op, selection: Selection) -> Use:
    return Use(op, selection)


def selection_of(
    op: Op, parents: Sequence[TapeNode | None], operands: Sequence[Tensor], attributes: Attributes
) -> Selection:
    if isinstance(selects := op.selects, Selection):
        return selects
    return selects(
        [None if x._flags & CONSTANT else node is not None for node, x in zip(parents, operands)], attributes
    )


def uses_hidden_value(name: str) -> ValueError:
    return ValueError(f"{name}: it uses a tensor that is being differentiated but is no positional argument")


def _use(op: Op, parents: Sequence[TapeNode | None], operands: Sequence[Tensor], attributes: Attributes) -> Use:
    selection = op.selects if type(op.selects) is Selection else selection_of(op, parents, operands, attributes)
    if error_state() is DEFAULT_STATE and innermost.meter is None and assumptions.get() is None:  # `wants_lines`
        return _usual(op, selection)
    return Use(op, selection, users_line())


class _Aliased(TapeNode):
    """A value that was changed through another tensor over the same memory."""

    def pull(self, *_: object) -> NoReturn:
        raise ValueError(
            "the gradient depends on a tensor whose memory was written through another tensor, made from the same "
            "array. Convert the array once, and use that tensor and its views"
        )


# Threads that write to parts of one tensor must each see the other's node.
writing = fork_safe_lock()


def _shares_unseen(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors are over the same memory, and neither is a view of the other."""
    return (
        first._is_exposed
        and first._storage is not second._storage
        and first._device is second._device
        and not any(isinstance(x._array, Placeholder) for x in (first, second))
        and first._device._backend.overlap(first._array, second._array)
    )


class Tape(Transform):
    """A base's mark is the node of what it holds now. A view has no mark: its links lead to one."""

    inlines_calls, observes, keeps_values = False, True, True
    has_custom = False  # whether it holds a user's pullback, which need not be linear

    def __init__(self) -> None:
        super().__init__()
        self._arguments: dict[Storage | None, list[Tensor]] = {}
        self._exposed: dict[int, Tensor] = {}  # the marked tensors whose memory an unrelated tensor may share
        self._carriers: list[Tensor] = []  # the exposed tensors that followed values were written to

    def watch(self, tensor: Tensor) -> TapeNode:
        node = TapeNode(tensor)
        self.mark(tensor, node)
        if tensor._is_exposed:
            self._exposed[id(tensor)] = tensor
        if tensor._link is not None:
            self._arguments.setdefault(tensor._storage, []).append(tensor)
        return node

    def forget(self) -> None:
        super().forget()
        self._arguments.clear()
        self._exposed.clear()
        self._carriers.clear()

    def follow(self, tensor: Tensor) -> TapeNode | None:
        chain: list[Tensor] = []
        while not (tensor._marks and self in tensor._marks):
            if tensor._link is None:
                return self._aliased(chain[0] if chain else tensor) if self._carriers else None
            if tensor._link.op is views.stop_gradient:
                return None
            chain.append(tensor)
            tensor = tensor._link.base
        node: TapeNode | None = tensor._marks[self]
        while chain and node is not None:
            view = chain.pop()
            base, op, attributes, _ = view._link  # type: ignore[misc]
            rule: Any = op.gradient[0]  # type: ignore[index]
            node = Viewed(view, node, (op, attributes), rule, self._keep(op, rule, 0, (base,), attributes, None, {}))
        return node

    def _aliased(self, tensor: Tensor) -> TapeNode | None:
        return _Aliased(tensor) if any(_shares_unseen(tensor, each) for each in self._carriers) else None

    def differentiates(self, operands: Sequence[Tensor]) -> bool:
        return any(map(self.follow, operands))

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        if not reading and self.follow(tensor) is not None:
            raise TypeError(
                f"{action}: this tensor is being differentiated, and its gradient would be lost. "
                "Compute with gputensor's functions and arrays, not with those of math, NumPy or SciPy. "
                "If a constant is what you want, use x.item(), x.numpy() or gt.stop_gradient(x)"
            )

    def check_closure(self, name: str, results: Sequence[Tensor], operands: Sequence[Tensor], since: int) -> None:
        seen = {None, *(node and base_of(node) for node in map(self.follow, operands))}
        waiting = [self.follow(result) for result in results]
        while waiting:
            if (node := waiting.pop()) not in seen and node is not None:
                if node.time < since:
                    raise uses_hidden_value(name)
                seen.add(node)
                waiting += node.inputs()

    def attach(self, results: Sequence[Tensor], operands: Sequence[Tensor], pullback: Pullback) -> Sequence[Tensor]:
        if results and self.differentiates(operands):
            self.join(results, [self.follow(operand) for operand in operands], None, pullback)
        return results

    def _keep(
        self, op: Op, rule: Rule, place: Any, operands: Sequence[Tensor], attributes: Attributes, out: Any, saved: Any
    ) -> list[object]:
        """What a rule asks for. `place` is its input's, or for a joint rule, which inputs are wanted."""
        arguments = []
        for source, detail in _needs(op, rule):
            if source == "attribute":
                arguments.append(attributes[detail])
            elif source == "input" or source == "out":
                if detail not in saved:
                    value = out if source == "out" else operands[detail]
                    saved[detail] = tuple(map(self.save, value)) if type(value) is tuple else self.save(value)
                arguments.append(saved[detail])
            elif source == "inputs":
                arguments.append(tuple(map(self.save, operands[detail:])))
            elif source == "all_attributes":
                arguments.append(attributes)
            elif source == "out_specs":
                arguments.append([Spec(x.shape, x.dtype) for x in (out if type(out) is tuple else (out,))])
            elif source == "selection":
                arguments.append(Selection.ALL)  # until the backward pass knows better
            elif source == "strides":
                arguments.append(operands[place]._array.strides)
            elif source == "like":
                arguments.append(Spec(operands[place].shape, operands[place].dtype))
            else:
                arguments.append(tuple(Spec(x.shape, x.dtype) for x in operands) if source == "specs" else place)
        return arguments

    def _edges(
        self, op: Op, parents: Sequence[TapeNode | None], operands: Sequence[Tensor], attributes: Attributes, out: Any
    ) -> list[Edge]:
        rules: Any = op.gradient
        saved: dict[int | None, Tensor] = {}
        edges: list[Edge] = []
        for place, parent in enumerate(parents):
            if parent is not None and (rule := rules[place if place < len(rules) else -1]) is not None:
                edges.append((parent, rule, self._keep(op, rule, place, operands, attributes, out, saved)))
        return edges

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        # An outer transform must see the op itself.
        if op.lean and not self.outer and (parent := self.follow(operands[0])) and (lean := op.lean(*operands)):
            self.mark(lean[0], Computed(lean[0], _use(op, (), (), attributes), [(parent, lean[1], lean[2:])]))
            return lean[0]
        out = self.hand_on(op, operands, attributes)
        if type(op) is not View and self.active:
            self._record(op, operands, attributes, out)
        return out

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        self._write(op, operands, attributes, functools.partial(self.hand_on, op, operands, attributes))

    def observe(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes, run: Callable[[], Value]) -> Value:
        if isinstance(op, Write):
            return self._write(op, operands, attributes, run)
        out = run()
        if type(op) is not View:
            self._record(op, operands, attributes, cast("Results", out))
        return out

    def _record(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes, out: Results) -> None:
        if any(parents := [*map(self.follow, operands)]) and (type(out) is not tuple or out):
            self._link(op, parents, operands, attributes, out)

    def _link(
        self,
        op: Op,
        parents: Sequence[TapeNode | None],
        operands: tuple[Tensor, ...],
        attributes: Attributes,
        out: Results,
    ) -> None:
        """Marks the results with nodes that lead to these parents."""
        if type(op.gradient) is tuple and isinstance(out, Tensor):
            if KIND[out._array.dtype] in "fc" and (edges := self._edges(op, parents, operands, attributes, out)):
                self.mark(out, Computed(out, _use(op, parents, operands, attributes), edges))
            return
        self.has_custom |= op.is_custom(attributes)
        joint, kept = _refusal(op), []
        if callable(rule := op.gradient):
            wanted = tuple(parent is not None for parent in parents)
            kept = self._keep(op, rule, wanted, operands, attributes, out, {})
            several = type(out) is tuple
            joint = lambda cotangents, *saved: rule(tuple(cotangents) if several else cotangents[0], *saved)
        self.join(
            out if isinstance(out, tuple) else (out,), parents, _use(op, parents, operands, attributes), joint, kept
        )

    def join(
        self,
        results: Sequence[Tensor],
        parents: Sequence[TapeNode | None],
        use: Use | None,
        rule: Rule,
        saved: Sequence[object] = (),
    ) -> None:
        self.has_custom |= use is None
        joint = Joint(results, parents, use, rule, saved)
        for place, result in enumerate(results):
            if KIND[result.dtype] in "fc":
                self.mark(result, Output(result, joint, place))

    def _write(
        self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes, run: Callable[[], Value]
    ) -> Value:
        target = operands[0]
        if KIND[target._array.dtype] not in "fc" or not self.active:
            return run()
        with contextlib.nullcontext() if self.shielded else writing:
            updates = self._updates(op, operands, attributes)  # before the memory changes
            result = run()
            for base, node in updates:
                self.mark(base, node)
            return result

    def _updates(
        self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes
    ) -> list[tuple[Tensor, TapeNode | None]]:
        """The marks that a write changes."""
        target = operands[0]
        bases = self._bases(target)
        self._refuse_other_arguments(op, target, bases)
        parents = [None, *map(self.follow, operands[1:])]
        edges, use = self._edges(op, parents, operands, attributes, None), _use(op, parents, operands, attributes)
        updates: list[tuple[Tensor, TapeNode | None]] = []
        for base, path in bases:
            old = self.follow(base)
            if op is basic.assign and not path and (not edges or same(operands[1].shape, base.shape)):
                if old is not None or edges:
                    updates.append((base, parents[1]))
            elif old is not None or edges:
                to_old = self._edges(op, [old], operands, attributes, None)
                updates.append((base, Written(base, use, path, to_old[0] if to_old else None, edges)))
        if target._is_exposed:
            changed = [(x, _Aliased(x)) for x in self._exposed.values() if _shares_unseen(x, target)]
            self._exposed |= {id(base): base for base, _ in updates}
            if edges and not any(each._root is target._root for each in self._carriers):
                self._carriers.append(target._root)
            updates += changed
        return updates

    def _bases(self, tensor: Tensor) -> list[tuple[Tensor, list[ViewStep]]]:
        """The tensors that hold marks for this one's memory, each with the views that lead down from it."""
        found = []
        path: list[ViewStep] = []
        while tensor._link is not None:
            if tensor._marks and self in tensor._marks:
                found.append((tensor, path[::-1]))
            path.append((tensor._link.op, tensor._link.attributes))
            tensor = tensor._link.base
        return [*found, (tensor, path[::-1])]

    def _refuse_other_arguments(self, op: Write, target: Tensor, bases: list[tuple[Tensor, list[ViewStep]]]) -> None:
        for argument in self._arguments.get(target._storage, ()):
            if all(argument is not base for base, _ in bases) and target._device._backend.overlap(
                argument._array, target._array
            ):
                raise ValueError(
                    f"{op.name}: this would change an argument that is being differentiated, through another "
                    "reference to its memory. Write through the argument itself, or pass a copy"
                )
