"""The transform that records ops for the backward pass."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

from .._core.dispatch import Pullback, Results, Transform
from .._core.dtypes import KIND
from .._core.op import Attributes, Op, Rule, View, Write
from .._core.shapes import Spec
from .._core.storage import Storage
from .._core.symbolic import same
from .._core.tensor import Tensor
from .._ops import basic, views
from .nodes import Computed, Edge, Joint, Output, TapeNode, Viewed, ViewStep, Written

_SOURCES = ("out", "like", "strides", "specs", "wanted", "all_inputs", "all_attributes", "out_specs")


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


def _refusal(op: Op) -> Pullback:
    def refuse(*_: object) -> NoReturn:
        raise TypeError(f"{op.name} has no gradient: {op.gradient}")

    return refuse


class Tape(Transform):
    """A base's mark is the node of what it holds now. A view has no mark: its links lead to one."""

    inlines_calls = False

    def __init__(self) -> None:
        super().__init__()
        self._arguments: dict[Storage | None, list[Tensor]] = {}

    def watch(self, tensor: Tensor) -> TapeNode:
        node = TapeNode(tensor)
        self.mark(tensor, node)
        if tensor._link is not None:
            self._arguments.setdefault(tensor._storage, []).append(tensor)
        return node

    def forget(self) -> None:
        super().forget()
        self._arguments.clear()

    def follow(self, tensor: Tensor) -> TapeNode | None:
        chain = []
        while not (tensor._marks and self in tensor._marks):
            if tensor._link is None or tensor._link.op is views.stop_gradient:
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

    def differentiates(self, operands: Sequence[Tensor]) -> bool:
        return any(map(self.follow, operands))

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        if not reading and self.follow(tensor) is not None:
            raise TypeError(
                f"{action}: this tensor is being differentiated, and its gradient would be lost. "
                "Use gt.stop_gradient(x) or x.numpy() if a constant is what you want"
            )

    def check_closure(self, name: str, results: Sequence[Tensor], operands: Sequence[Tensor], since: int) -> None:
        seen: set[TapeNode | None] = {None}
        for node in map(self.follow, operands):
            while isinstance(node, Viewed):
                node = node.base
            seen.add(node)
        waiting = [self.follow(result) for result in results]
        while waiting:
            if (node := waiting.pop()) not in seen and node is not None:
                if node.time < since:
                    raise ValueError(
                        f"{name}: it uses a tensor that is being differentiated but is no positional argument"
                    )
                seen.add(node)
                waiting += node.inputs()

    def attach(self, results: Sequence[Tensor], operands: Sequence[Tensor], pullback: Pullback) -> Sequence[Tensor]:
        if results and self.differentiates(operands):
            self.join(results, [self.follow(operand) for operand in operands], pullback)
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
            self.mark(lean[0], Computed(lean[0], [(parent, lean[1], lean[2:])]))
            return lean[0]
        out = self.hand_on(op, operands, attributes)
        if type(op) is View or not self.active:
            return out
        parents = [*map(self.follow, operands)]
        if not any(parents) or (type(out) is tuple and not out):
            return out
        if type(op.gradient) is tuple and isinstance(out, Tensor):
            if KIND[out._array.dtype] in "fc" and (edges := self._edges(op, parents, operands, attributes, out)):
                self.mark(out, Computed(out, edges))
            return out
        pullback = _refusal(op)
        if callable(rule := op.gradient):
            wanted = tuple(parent is not None for parent in parents)
            kept, several = self._keep(op, rule, wanted, operands, attributes, out, {}), type(out) is tuple
            pullback = lambda *cotangents: rule(cotangents if several else cotangents[0], *kept)
        self.join(out if isinstance(out, tuple) else (out,), parents, pullback, gives_away=True)
        return out

    def join(
        self,
        results: Sequence[Tensor],
        parents: Sequence[TapeNode | None],
        pullback: Pullback,
        *,
        gives_away: bool = False,
    ) -> None:
        joint = Joint(results, parents, pullback, gives_away)
        for place, result in enumerate(results):
            if KIND[result.dtype] in "fc":
                self.mark(result, Output(result, joint, place))

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        target = operands[0]
        if KIND[target._array.dtype] not in "fc" or not self.active:
            self.hand_on(op, operands, attributes)
            return
        bases = self._bases(target)
        self._refuse_other_arguments(op, target, bases)
        # Everything is looked up and saved before the memory changes.
        parents = [None, *map(self.follow, operands[1:])]
        edges = self._edges(op, parents, operands, attributes, None)
        updates: list[tuple[Tensor, TapeNode | None]] = []
        for base, path in bases:
            old = self.follow(base)
            if op is basic.assign and not path and (not edges or same(operands[1].shape, base.shape)):
                if old is not None or edges:
                    updates.append((base, parents[1]))
            elif old is not None or edges:
                to_old = self._edges(op, [old], operands, attributes, None)
                updates.append((base, Written(base, path, to_old[0] if to_old else None, edges)))
        self.hand_on(op, operands, attributes)
        for base, node in updates:
            self.mark(base, node)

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
