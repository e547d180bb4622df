"""`GradientTape`: gradients of a block of code, where `grad` takes a function."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import NoReturn

from .._core import containers, dtypes
from .._core.blocks import Block, Raised
from .._core.containers import Tree
from .._core.dispatch import Value, active_transforms, innermost
from .._core.op import Attributes, Op, Write
from .._core.tensor import Tensor
from .._ops import basic, views
from .nodes import Backward, TapeNode, Viewed, ViewStep
from .tape import Tape
from .transforms import check_inexact, fitted


def _needs_two_tapes(*_: object) -> NoReturn:
    raise RuntimeError("GradientTape: a tape cannot differentiate its own gradient; put a second tape around it")


class _SharedTape(Tape):
    """Watches tensors that other threads may be using for work of their own, which it must not disturb."""

    def __init__(self) -> None:
        super().__init__()
        self._unrelated: set[int] = set()  # the times of the sources, and of what other threads made of those alone

    def watch(self, tensor: Tensor) -> TapeNode:
        self._unrelated.add((node := super().watch(tensor)).time)
        return node

    def _holder(self, tensor: Tensor) -> TapeNode | None:
        node = self.follow(tensor)
        while isinstance(node, Viewed):
            node = node.base
        return node

    def _is_unrelated(self, tensor: Tensor) -> bool:
        return (node := self._holder(tensor)) is None or node.time in self._unrelated

    def observe(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes, run: Callable[[], Value]) -> Value:
        unrelated, writes = all(map(self._is_unrelated, operands)), isinstance(op, Write)
        if unrelated and writes and type(self._holder(operands[0])) is TapeNode:  # a step of its optimiser
            return run()
        result = super().observe(op, operands, attributes, run)
        for each in containers.leaves(operands[0] if writes else result) if unrelated else ():
            if (node := self._holder(each)) is not None:
                self._unrelated.add(node.time)
        return result

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        if self not in innermost.others() or not self._is_unrelated(tensor):
            super().check_release(tensor, action, reading=reading)


class GradientTape(Block):
    """Records what a `with` block computes from the tensors that it is told to `watch`.

    Args:
        persistent: Whether `gradient` may be called more than once. If not, it frees the record as it goes.
    """

    __module__ = "gputensor"

    def __init__(self, persistent: bool = False) -> None:
        self._tape, self._persistent = _SharedTape(), persistent
        self._watched: dict[int, tuple[Tensor, TapeNode]] = {}
        self._entered = self._used = False
        # The record outlives the block, for as long as anyone can still ask for a gradient.
        weakref.finalize(self, self._tape.forget)

    def __enter__(self) -> GradientTape:
        if self._entered:
            raise RuntimeError("GradientTape: a tape records one block; make a new one")
        self._entered = True
        self._tape.__enter__()
        return self

    def _depth(self) -> int:
        return self._tape._depth()

    def _leave(self, kind: Raised) -> None:
        self._tape._leave(kind)

    def watch(self, tensors: Tree) -> None:
        """Follows these tensors, in any nested container, from their present values on."""
        if not self._tape.active:
            raise RuntimeError("GradientTape.watch: call it inside the tape's with block")
        for tensor in self._tensors("watch", tensors):
            check_inexact("GradientTape.watch", tensor)
            if self._tape.follow(tensor) is None:
                self._watched[id(tensor)] = tensor, self._tape.watch(tensor)

    @staticmethod
    def _tensors(method: str, nested: Tree) -> list[Tensor]:
        found = containers.leaves(nested)
        for leaf in found:
            if not isinstance(leaf, Tensor):
                raise TypeError(
                    f"GradientTape.{method}: expected tensors, got {type(leaf).__name__}; use asarray first"
                )
        return found

    def _source(self, tensor: Tensor) -> tuple[TapeNode, list[ViewStep]]:
        """The node that gathers this tensor's cotangent, and the views that lead from there to it."""
        node = self._watched[id(tensor)][1] if id(tensor) in self._watched else self._tape.follow(tensor)
        path: list[ViewStep] = []
        while isinstance(node, Viewed) and not node.step[0].read_only:
            path.insert(0, node.step)
            node = node.base
        if node is None or isinstance(node, Viewed):
            raise ValueError(
                "GradientTape.gradient: a source was neither watched nor computed from what was, or is a broadcast"
            )
        return node, path

    def gradient(self, target: Tree, sources: Tree, output_gradients: Tree = None) -> Tree:
        """The gradient of `target` with respect to `sources`, in a container like them.

        A source is a watched tensor, as it was when it was watched, or anything computed from one. The
        target is one real number; or any container of tensors, given their cotangents in `output_gradients`.
        """
        if self._used and not self._persistent:
            raise RuntimeError("GradientTape.gradient: this tape has been used; pass persistent=True to use one again")
        tape, targets = self._tape, self._tensors("gradient", target)
        if tape.active and next(active_transforms(), tape) is not tape:
            raise RuntimeError("GradientTape.gradient: leave the tapes and gradient functions inside this one first")
        if output_gradients is None:
            if not isinstance(target, Tensor) or target.shape or dtypes.KIND[target.dtype] != "f":
                raise TypeError(
                    "GradientTape.gradient: the target is not one real number; sum it, or pass output_gradients"
                )
            output_gradients = 1
        fit = functools.partial(fitted, "GradientTape.gradient")
        cotangents = containers.leaves(
            containers.map_leaves(fit, containers.map_leaves(TapeNode, target), output_gradients)
        )
        results = [tape.follow(each) for each in targets]
        if not any(results):
            raise ValueError(
                "GradientTape.gradient: the target was not computed from a watched tensor inside the block"
            )
        wanted = [self._source(each) for each in self._tensors("gradient", sources)]

        self._used, recording, tape.active = True, tape.active, False
        try:
            backward = Backward()
            for node, cotangent in zip(results, cotangents):
                if node is not None:
                    backward.send(node, cotangent, False)
            found = backward.run([node for node, _ in wanted], release=not self._persistent)
            gradients = [_viewed(gradient, path) for gradient, (_, path) in zip(found, wanted)]
        finally:
            tape.active = recording and self._persistent
            if not self._persistent:
                tape.forget()
                self._watched.clear()
        if tape.active and gradients:
            tape.join(gradients, [], None, _needs_two_tapes)
        return containers.refilled(sources, gradients)


def _viewed(gradient: Tensor, path: list[ViewStep]) -> Tensor:
    for op, attributes in path:
        gradient = views.reshaped(gradient, attributes["shape"]) if op is views.reshape else op(gradient, **attributes)
    return basic.copy(gradient) if path else gradient
