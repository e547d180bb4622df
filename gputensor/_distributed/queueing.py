"""`Context(asynchronous=True)`: the outermost transform, which hands each op to its device's own thread."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import cast

from .._core import layout
from .._core.backend import Array
from .._core.dispatch import Results, Transform, active_transforms, innermost
from .._core.op import NO_ATTRIBUTES, OPS, Attributes, Op, View, Write, check_devices
from .._core.placeholder import Placeholder
from .._core.shapes import Spec
from .._core.symbolic import Symbol, users_line
from .._core.tensor import READ_ONLY, Tensor, wrap
from . import pending
from .pending import Pending, reported, unseen
from .worker import Task


def _fulfil(tensor: Tensor, array: Array) -> None:
    cast(Pending, tensor._array).array = array
    tensor._array = array


def _catch_up(tensor: Tensor) -> None:
    if type(array := tensor._array) is Pending:
        array.task.result()
        if tensor._array is array:
            tensor._array = array.array


class Queue(Transform):
    """Tasks work on the very tensors that they were given, in order, so they mean what the ops mean at once."""

    inlines_calls = False

    def __init__(self) -> None:
        super().__init__()
        self._tasks: dict[Task[None], None] = {}
        # By the identity of a base, which each entry keeps alive: the last task that uses its memory.
        self._last: dict[int, Task[None]] = {}
        self._spoiled: dict[int, tuple[Tensor, BaseException]] = {}  # bases that have missed a write
        self._written: dict[int, Tensor] = {}  # bases that a queued write may have yet to reach
        self._borrowed: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def open(self) -> None:
        """Goes outside any transforms that are active."""
        self._inner = next(reversed(list(active_transforms())), None)
        self.active, self._queue_token = True, pending.queue.set(self)
        if self._inner is None:
            self._token = innermost.set(self)
        else:
            self._inner.outer = self

    def close(self, *, interrupted: bool) -> None:
        """Ops outside are not queued, so all that is queued must be done first."""
        try:
            if not interrupted:
                for task in list(self._tasks):
                    task.wait()
        finally:
            self.cancel()
            self.active = False
            pending.queue.reset(self._queue_token)
            if self._inner is None:
                innermost.reset(self._token)
            else:
                self._inner.outer = None
        spoiled, self._spoiled = self._spoiled, {}
        for _, error in spoiled.values():  # from here on nothing would show that the old contents are stale
            if id(error) in unseen and not interrupted:
                raise reported(error)

    def cancel(self) -> None:
        for task in reversed(list(self._tasks)):  # last first, so that none can start meanwhile
            task.cancel()

    def sees_call(self, operands: Sequence[Tensor]) -> bool:
        return True

    def borrow(self, tensor: Tensor) -> None:
        """The tensor shares another library's array, which may be refilled as soon as an op has returned."""
        self._borrowed[id(tensor._root)] = tensor._root

    def _writers(self, tensor: Tensor) -> list[Task[None]]:
        """The tasks to wait for before its memory is up to date. They may write to it through another base."""
        backend, array = tensor._device._backend, tensor._array
        if not backend.is_local or isinstance(array, Placeholder):
            return []
        return [
            task
            for key, base in list(self._written.items())
            if base._device is tensor._device and type(base._array) is not Pending and (task := self._last.get(key))
            if backend.overlap(base._array, array)
        ]

    def _as_it_is(self, tensor: Tensor) -> Tensor:
        if self._borrowed and id(tensor._root) in self._borrowed and not self._writers(tensor):
            return wrap(OPS["copy"].execute((tensor,), NO_ATTRIBUTES)._array, tensor._device, tensor._flags)
        return tensor

    def _check(self, tensor: Tensor) -> None:
        if (entry := self._spoiled.get(id(tensor._root))) is not None:
            raise entry[1]

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        tensor._settle()
        _catch_up(tensor)
        for task in filter(None, [self._last.get(id(tensor._root)), *self._writers(tensor)]):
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
                            self._written.pop(key, None)

        task = Task(run, when_done)
        for result in results:
            cast(Pending, result._array).task = task
        with self._lock:
            self._tasks[task] = None
            self._last |= dict.fromkeys(map(id, roots), task)
            if writes:
                self._written[id(roots[0])] = roots[0]
        try:
            backlog.worker.submit(task)
        except BaseException:
            task.cancel()
            raise

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        if not self.active:
            return self.hand_on(op, operands, attributes)
        if isinstance(op, View):
            return self._view(op, operands[0], attributes)
        check_devices(op, operands)
        found = op.infer(*[operand._array for operand in operands], **attributes)
        specs = [found] if isinstance(found, Spec) else found
        if any(type(size) is Symbol and not size.sizes for spec in specs for size in spec.shape):
            for operand in operands:  # the shape depends on the values
                self.check_release(operand, op.name, reading=True)
                operand._settle()
            return self.hand_on(op, operands, attributes)
        devices = op.result_devices(operands, attributes, len(specs))
        promised = [Pending(shape, layout.contiguous_strides(shape, dtype.itemsize), dtype) for shape, dtype in specs]
        results = [wrap(array, device, op.result_flags(operands)) for array, device in zip(promised, devices)]
        operands = tuple(map(self._as_it_is, operands))

        def work() -> None:
            computed = op.execute(operands, attributes)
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
        if not self.active:
            return op.execute(operands, attributes)
        check_devices(op, operands)
        op.infer(*[operand._array for operand in operands], **attributes)
        operands = (operands[0], *map(self._as_it_is, operands[1:]))
        return self._submit(op.name, lambda: op.execute(operands, attributes), operands, (), writes=True)

    def snapshot(self, tensor: Tensor) -> Tensor:
        """Of the value that the tensor will have when all that is queued now has run."""
        tensor = self._as_it_is(tensor) if self.active else tensor
        array = tensor._array
        if not self.active or (type(array) is not Pending and id(tensor._root) not in self._last and not self._spoiled):
            return tensor._snapshot()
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
