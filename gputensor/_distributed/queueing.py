"""`Context(asynchronous=True)`: the outermost transform, which hands each op to its device's own thread."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from .._core import layout
from .._core.backend import Array
from .._core.blocks import Holding
from .._core.dispatch import BYSTANDER, Bystander, Results, Transform, Value, innermost
from .._core.errors import CancelledError
from .._core.locks import fork_safe_lock
from .._core.op import NO_ATTRIBUTES, OPS, Attributes, Op, View, Write, check_devices
from .._core.shapes import Spec
from .._core.symbolic import Symbol, blamed, users_line
from .._core.tensor import READ_ONLY, Tensor, wrap
from . import pending
from .pending import Pending, reported, unseen
from .worker import Task


def _fulfil(tensor: Tensor, array: Array) -> None:
    cast(Pending, tensor._array).array = array
    tensor._array = array


def _executor(op: Op) -> Callable[[tuple[Tensor, ...], Attributes], Any]:
    """What the device's own thread is to call. For a profile it brings along the user's line."""
    return op.execute if (meter := innermost.meter) is None else blamed(users_line())(partial(meter.apply, op))


def _catch_up(tensor: Tensor) -> None:
    if type(array := tensor._array) is Pending:
        array.task.result()
        if tensor._array is array:
            tensor._array = array.array


class Queue(Bystander):
    """Tasks work on the very tensors that they were given, in order, so they mean what the ops mean at once."""

    def __init__(self) -> None:
        super().__init__()
        self._tasks: dict[Task[None], bool] = {}  # with whether each writes
        # By the identity of a base, which each entry keeps alive: the last task that uses its memory.
        self._last: dict[int, Task[None]] = {}
        self._spoiled: dict[int, tuple[Tensor, BaseException]] = {}  # bases that have missed a write
        self._lock = fork_safe_lock()
        self._inner: Transform | None = None
        self._holdings: list[Holding[Transform | None]] = []

    def open(self) -> None:
        """Goes outside any transforms that are active."""
        around = innermost.variable.get(BYSTANDER)
        self.shielded = around is None or around.shielded
        self._inner = next((each for each in reversed([*around.outward()] if around else []) if each.active), None)
        self.active, self._holdings = True, [Holding(pending.queue, self)]
        if self._inner is None:
            self._holdings.append(Holding(innermost.variable, self))
        else:
            self._inner.outer = self
        for holding in self._holdings:
            holding.__enter__()
        if not self.shielded:
            innermost.publish(self)

    def close(self) -> None:
        """Drops what is still queued. It undoes as much as `open` did, and may be called again."""
        self.cancel()
        self.active = False
        innermost.withdraw(self)
        if self._inner is not None:
            self._inner.outer = None if self.shielded else BYSTANDER
        for holding in self._holdings:
            holding._leave(None)
        self._holdings, self._spoiled = [], {}

    def wait_for_writes(self) -> None:
        """After `close`, since one that is still running would land on what later code writes."""
        for task, writes in self._tasks.copy().items():
            if writes:
                with contextlib.suppress(CancelledError):  # in a forked child it does not run
                    task.wait()

    def finish(self) -> None:
        """Ops outside are not queued, so all that is queued must be done first."""
        for task in list(self._tasks):
            task.wait()
        for _, error in list(self._spoiled.values()):  # from here on nothing would show that the old contents are stale
            if id(error) in unseen:
                raise reported(error)

    def cancel(self) -> None:
        for task in reversed(list(self._tasks)):  # last first, so that none can start meanwhile
            task.cancel()

    def concerns(self, operands: Sequence[Tensor]) -> bool:
        return pending.queue.get() is self or any(
            (key := id(x._root)) in self._last or key in self._spoiled for x in operands
        )

    def observe(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes, run: Callable[[], Value]) -> Value:
        self._wait_for(op.name, operands)
        return run()

    def _wait_for(self, name: str, operands: Sequence[Tensor]) -> None:
        for operand in operands:
            self.check_release(operand, name, reading=True)
            operand._settle()

    def _is_urgent(self, operands: Sequence[Tensor]) -> bool:
        """Whether the op cannot be queued, since the block has ended or another thread has to see it happen."""
        return not self.active or any(other.concerns(operands) for other in innermost.others())

    def _as_it_is(self, tensor: Tensor) -> Tensor:
        """Another library may refill the memory that it shares as soon as an op has returned."""
        if tensor._is_exposed:
            return wrap(OPS["copy"].execute((tensor,), NO_ATTRIBUTES)._array, tensor._device, tensor._flags)
        return tensor

    def _check(self, tensor: Tensor) -> None:
        if (entry := self._spoiled.get(id(tensor._root))) is not None:
            raise entry[1]

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        tensor._settle()
        _catch_up(tensor)
        if (task := self._last.get(id(tensor._root))) is not None:
            task.wait()
        if (entry := self._spoiled.get(id(tensor._root))) is not None:
            raise reported(entry[1])

    def _submit(
        self,
        name: str,
        work: Callable[[], None],
        operands: Sequence[Tensor],
        results: Sequence[Tensor],
        writes: bool = False,
    ) -> None:
        backlog, line = pending.backlog_of((results or operands)[0]._device), users_line()
        roots = [x._root for x in operands if not x._is_constant]
        earlier = {id(root): task for root in roots if (task := self._last.get(id(root)))}  # perhaps on other devices

        def run() -> None:
            for task in earlier.values():
                task.wait()
            for operand in operands:
                _catch_up(operand)
                self._check(operand)
            try:
                work()
            except Exception as error:
                error.add_note("In {}, queued at {}:{}".format(name, *line))
                backlog.note(error)
                raise

        def when_done(task: Task[None]) -> None:
            with self._lock:
                self._tasks.pop(task, None)
                if writes and task.error is not None:
                    self._spoiled.setdefault(id(roots[0]), (roots[0], task.error))
                for key in map(id, roots):
                    if self._last.get(key) is task:
                        if earlier.get(key) in self._tasks:  # a cancelled task ends before those ahead of it
                            self._last[key] = earlier[key]
                        else:
                            del self._last[key]

        task = Task(run, when_done)
        for result in results:
            cast(Pending, result._array).task = task
        try:
            with self._lock:
                self._tasks[task] = writes
                self._last |= dict.fromkeys(map(id, roots), task)
            backlog.worker.submit(task)
        except BaseException:
            task.cancel()
            raise

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        if self._is_urgent(operands):
            return self.observe(op, operands, attributes, partial(super().apply, op, operands, attributes))
        if isinstance(op, View):
            return self._view(op, operands[0], attributes)
        check_devices(op, operands)
        found = op.infer(*[operand._array for operand in operands], **attributes)
        specs = [found] if isinstance(found, Spec) else found
        if any(type(size) is Symbol and not size.sizes for spec in specs for size in spec.shape):
            self._wait_for(op.name, operands)  # the shape depends on the values
            return self.hand_on(op, operands, attributes)
        devices = op.result_devices(operands, attributes, len(specs))
        promised = [Pending(shape, layout.contiguous_strides(shape, dtype.itemsize), dtype) for shape, dtype in specs]
        results = [wrap(array, device, op.result_flags(operands)) for array, device in zip(promised, devices)]
        operands, execute = tuple(map(self._as_it_is, operands)), _executor(op)

        def work() -> None:
            computed = execute(operands, attributes)
            if not self.active:  # later code may have written to the operands meanwhile
                raise CancelledError("this value was never computed: its block was interrupted")
            for result, each in zip(results, computed if type(computed) is tuple else (computed,)):
                _fulfil(result, each._array)

        self._submit(op.name, work, operands, results)
        return results[0] if isinstance(found, Spec) else tuple(results)

    def _view(self, op: View, base: Tensor, attributes: Attributes) -> Tensor:
        if type(array := base._array) is not Pending:
            return op.execute((base,), attributes)
        shape, dtype = op.infer(array, **attributes)
        view = op.linked(Pending(shape, op.layout(array, **attributes)[0], dtype), base, attributes)

        def work() -> None:
            _fulfil(view, base._device._runners[op](base._array, **attributes))

        self._submit(op.name, work, [base], [view])
        return view

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        if operands[0]._is_exposed or self._is_urgent(operands):  # another library may read it next
            return self.observe(op, operands, attributes, partial(super().write, op, operands, attributes))
        check_devices(op, operands)
        op.infer(*[operand._array for operand in operands], **attributes)
        operands = (operands[0], *map(self._as_it_is, operands[1:]))
        return self._submit(op.name, partial(_executor(op), operands, attributes), operands, (), writes=True)

    def snapshot(self, tensor: Tensor) -> Tensor:
        """Of the value that the tensor will have when all that is queued now has run."""
        if pending.queue.get() is not self:
            self._wait_for("saving a value for its gradient", [tensor])
            return tensor._saved()
        array = tensor._array
        if tensor._is_exposed or (
            type(array) is not Pending and id(tensor._root) not in self._last and not self._spoiled
        ):
            return tensor._saved()
        if tensor._is_constant:
            return tensor
        kept = wrap(Pending(array.shape, array.strides, array.dtype), tensor._device, READ_ONLY)
        kept._storage = tensor._storage or tensor._share()

        def work() -> None:
            kept._storage = tensor._storage or tensor._share()
            _fulfil(kept, tensor._array)
            kept._storage.keep(kept)

        self._submit("saving a value for its gradient", work, [tensor], [kept])
        return kept
