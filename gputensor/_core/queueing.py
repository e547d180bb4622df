"""`Context(asynchronous=True)`: the outermost transform, which hands each op to its device's own thread."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Sequence
from typing import Any

from . import layout, pending
from .deferred import Symbol, users_line
from .device import Device
from .dispatch import Transform, active_transforms, innermost
from .errors import CancelledError
from .op import Attributes, Op, View, Write, check_devices
from .pending import Pending
from .shapes import Spec
from .tensor import CONSTANT, READ_ONLY, Tensor, wrap
from .worker import Task, Worker


def _is_news(error: BaseException | None) -> bool:
    return error is not None and not isinstance(error, CancelledError) and "_gputensor_reported" not in error.__dict__


class Backlog:
    """What has been queued for one device."""

    def __init__(self, name: str) -> None:
        self.worker = Worker(f"gputensor {name}")
        self.failures: collections.deque[BaseException] = collections.deque(maxlen=64)

    def drain(self) -> None:
        """Waits for all of it, and raises the first failure that nobody has seen."""
        self.worker.submit(Task(lambda: None)).wait()
        while self.failures:
            if _is_news(error := self.failures.popleft()):
                error.__dict__["_gputensor_reported"] = True
                raise error


_creating = threading.Lock()


def _backlog(device: Device) -> Backlog:
    if device._backend.backlog is None:
        with _creating:
            device._backend.backlog = device._backend.backlog or Backlog(str(device))
    return device._backend.backlog  # type: ignore[no-any-return]


def _root(tensor: Tensor) -> Tensor:
    while tensor._link is not None:
        tensor = tensor._link.base
    return tensor


class Queue(Transform):
    """Tasks work on the very tensors that they were given, in order, so they mean what the ops mean at once."""

    defers = True

    def __init__(self) -> None:
        super().__init__()
        self._tasks: dict[Task, None] = {}
        # By the identity of a base, which each entry keeps alive: the last task that uses its memory.
        self._last: dict[int, Task] = {}
        self._spoiled: dict[int, tuple[Tensor, BaseException]] = {}  # bases that have missed a write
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
            if _is_news(error) and not interrupted:
                error.__dict__["_gputensor_reported"] = True
                raise error

    def cancel(self) -> None:
        for task in reversed(list(self._tasks)):  # last first, so that none can start meanwhile
            task.cancel()

    def follow(self, tensor: Tensor) -> None:
        return None

    def _check(self, tensor: Tensor) -> None:
        if (entry := self._spoiled.get(id(_root(tensor)))) is not None:
            raise entry[1]

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        if (task := self._last.get(id(_root(tensor)))) is not None:
            task.wait()
        if (entry := self._spoiled.get(id(_root(tensor)))) is not None:
            entry[1].__dict__["_gputensor_reported"] = True
            raise entry[1]

    def _submit(
        self,
        name: str,
        work: Callable[[], None],
        operands: Sequence[Tensor],
        results: Sequence[Tensor],
        writes: bool = False,
    ) -> None:
        backlog, line = _backlog((results or operands)[0]._device), users_line()
        roots = [_root(x) for x in operands if not x._flags & CONSTANT]
        earlier = [task for root in roots if (task := self._last.get(id(root)))]  # perhaps on other devices

        def run() -> None:
            for task in earlier:
                task.wait()
            for operand in operands:
                if type(array := operand._array) is Pending:
                    array.task.result()
                self._check(operand)
            try:
                work()
            except Exception as error:
                error.add_note("In {}, queued at {}:{}".format(name, *line))
                backlog.failures.append(error)
                raise

        def when_done(task: Task) -> None:
            with self._lock:
                self._tasks.pop(task, None)
                if writes and task.error is not None:
                    self._spoiled.setdefault(id(roots[0]), (roots[0], task.error))
                for root in roots:
                    # A cancelled task ends early, while those before it may still be using the memory.
                    if self._last.get(id(root)) is task and all(each.done for each in earlier):
                        del self._last[id(root)]

        task = Task(run, when_done)
        for result in results:
            result._array.task = task
        with self._lock:
            self._tasks[task] = None
            self._last |= dict.fromkeys(map(id, roots), task)
        try:
            backlog.worker.submit(task)
        except BaseException:
            task.cancel()
            raise

    def _promise(self, spec: Spec, device: Device, flags: int) -> Tensor:
        return wrap(
            Pending(spec.shape, layout.contiguous_strides(spec.shape, spec.dtype.itemsize), spec.dtype), device, flags
        )

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Any:
        if not self.active:
            return op.execute(operands, attributes)
        if isinstance(op, View):
            return self._view(op, operands[0], attributes)
        check_devices(op, operands)
        found = op.infer(*[operand._array for operand in operands], **attributes)
        specs = [found] if isinstance(found, Spec) else found
        if any(type(size) is Symbol and not size.sizes for spec in specs for size in spec.shape):
            for operand in operands:  # the shape depends on the values
                self.check_release(operand, op.name, reading=True)
                operand._settle()
            return op.execute(operands, attributes)
        devices = op.result_devices(operands, attributes, len(specs))
        results = [self._promise(spec, device, op.result_flags(operands)) for spec, device in zip(specs, devices)]

        def work() -> None:
            computed = op.execute(operands, attributes)
            for result, each in zip(results, computed if type(computed) is tuple else (computed,)):
                result._array = each._array

        self._submit(op.name, work, operands, results)
        return results[0] if isinstance(found, Spec) else tuple(results)

    def _view(self, op: View, base: Tensor, attributes: Attributes) -> Tensor:
        if type(array := base._array) is not Pending:
            return op.execute((base,), attributes)
        shape, dtype = op.infer(array, **attributes)
        view = op.linked(Pending(shape, op.layout(array, **attributes)[0], dtype), base, attributes)

        def work() -> None:
            view._array = base._device._runners[op](base._array, **attributes)

        self._submit(op.name, work, [base], [view])
        return view

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        if not self.active:
            return op.execute(operands, attributes)
        check_devices(op, operands)
        op.infer(*[operand._array for operand in operands], **attributes)
        return self._submit(op.name, lambda: op.execute(operands, attributes), operands, (), writes=True)

    def snapshot(self, tensor: Tensor) -> Tensor:
        """Of the value that the tensor will have when all that is queued now has run."""
        array = tensor._array
        if not self.active or (
            type(array) is not Pending and id(_root(tensor)) not in self._last and not self._spoiled
        ):
            return tensor._snapshot()
        if tensor._flags & CONSTANT:
            return tensor
        kept = wrap(Pending(array.shape, array.strides, array.dtype), tensor._device, READ_ONLY)
        kept._storage = tensor._storage or tensor._share()

        def work() -> None:
            kept._array, kept._storage = tensor._array, tensor._storage or tensor._share()
            kept._storage.keep(kept)

        self._submit("saving a value for its gradient", work, [tensor], [kept])
        return kept
