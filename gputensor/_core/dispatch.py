"""The stack of transforms. An op goes to the innermost one that is active, or straight to the device.

No code asks which kind of transform is active. It calls the functions here, and each transform answers for itself.
"""

from __future__ import annotations

import abc
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Self, TypeAlias, TypeVar

from .activity import Activity
from .blocks import Block, Holding, Raised
from .dtypes import DType, HostArray
from .errors import NotReady
from .locks import fork_safe_lock, in_forked_child
from .placeholder import Placeholder
from .symbolic import SymNumber
from .threads import context_variable

if TYPE_CHECKING:
    from .device import Device
    from .op import Attributes, Op, Write
    from .tensor import Tensor

# From a cotangent for each result (None if nothing used it), to one or None for each operand.
Pullback: TypeAlias = Callable[..., Iterable["Tensor | None"]]
Results: TypeAlias = "Tensor | tuple[Tensor, ...]"
Value = TypeVar("Value")

OPS: dict[str, Op] = {}


class _Stack:
    """The transforms of each thread and task, and the open ones, which see all threads' ops on their tensors.

    Attributes:
        get: Gives the innermost transform. For a thread that has none it is the `Bystander` while any is open, so
            that at other times an op has nothing more to check.
        meter: While a profile is open, the transform that runs ops when all others have seen them.
    """

    __slots__ = ("_lock", "get", "meter", "open", "reset", "set", "variable")

    def __init__(self) -> None:
        self.variable: ContextVar[Transform | None] = context_variable("gputensor.transform", None)
        self.get: Callable[[], Transform | None] = self.variable.get
        self.set, self.reset = self.variable.set, self.variable.reset
        self.open: tuple[Transform, ...] = ()  # oldest first
        self.meter: Transform | None = None
        self._lock = fork_safe_lock()

    def publish(self, transform: Transform) -> None:
        with self._lock:
            own = list(transform.outward())
            for each in self.open:
                if each.outer is None and each not in own and not isinstance(each, Bystander):
                    each.outer = BYSTANDER
            self._keep((*self.open, transform))

    def withdraw(self, transform: Transform) -> None:
        with self._lock:
            self._keep(each for each in self.open if each is not transform)

    def _keep(self, transforms: Iterable[Transform]) -> None:
        self.open = tuple(transforms)
        self.get = functools.partial(self.variable.get, BYSTANDER) if self.open else self.variable.get

    def others(self) -> list[Transform]:
        """The open transforms of other threads and tasks, newest first."""
        own = list(top.outward()) if (top := self.variable.get()) else ()
        return [each for each in reversed(self.open) if each.active and each not in own]

    def after_fork(self) -> None:
        others = self.others()
        self._keep(each for each in self.open if each not in others)


innermost = _Stack()
in_forked_child(innermost.after_fork)


class Transform(Block, abc.ABC):
    """Sees every op that its thread or task calls, and hands it on to the transform around it.

    Tensors are not wrapped. A transform leaves its own mark on those that it follows, so a write
    can bring any tensor under it, and nested transforms cannot mistake each other's.
    """

    inlines_calls = True  # whether it must see each op of a compiled function
    shields = False  # whether nothing around it, and no other thread, has a part in what happens inside
    keeps_values = False  # whether it holds on to values for a backward pass
    observes = False  # whether it must see other threads' ops on its tensors

    def __init__(self) -> None:
        self.outer: Transform | None = None
        self.active = self.shielded = False
        self._marked: list[weakref.ref[Tensor]] = []
        self._place: Holding[Transform | None] | None = None  # on the stack

    def __enter__(self) -> Self:
        around = innermost.variable.get(BYSTANDER)
        self.outer = None if self.shields else innermost.get()
        self.shielded = self.shields or around is None or around.shielded
        self._place = Holding(innermost.variable, self)
        self.active = True
        self._place.__enter__()
        if self.observes and not self.shielded:
            innermost.publish(self)
        return self

    def _depth(self) -> int:
        return self._place is not None

    def _leave(self, kind: Raised) -> None:
        # An asyncio task that was started inside may still hold this transform, which now only passes ops on.
        self.active, self.outer = False, self.outer or BYSTANDER
        innermost.withdraw(self)
        if self._place is not None:
            self._place._leave(kind)
        self._place = None

    def outward(self) -> Iterator[Transform]:
        """Itself, and the transforms around it."""
        transform: Transform | None = self
        while transform is not None:
            yield transform
            transform = transform.outer

    def reach(self) -> Iterator[Transform]:
        """The active transforms that an op which is given to this one may come to."""
        for transform in self.outward():
            if isinstance(transform, Bystander):
                yield from innermost.others()
            if transform.active:
                yield transform

    def forget(self) -> None:
        """Takes its marks off, so that no tensor keeps what it recorded alive."""
        for reference in self._marked:
            if (tensor := reference()) is not None and tensor._marks:
                tensor._marks.pop(self, None)
        self._marked.clear()

    def mark(self, tensor: Tensor, mark: object) -> None:
        if tensor._marks is None:
            tensor._marks = {}
        if self not in tensor._marks:
            self._marked.append(weakref.ref(tensor))
        tensor._marks[self] = mark

    def follow(self, tensor: Tensor) -> object:
        """The mark that stands for the tensor's present value, or None if this transform has no interest in it."""
        return None

    # Ops.

    @abc.abstractmethod
    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results: ...

    @abc.abstractmethod
    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None: ...

    def observe(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes, run: Callable[[], Value]) -> Value:
        """Is shown another thread's op, which `run` performs."""
        return run()

    def hand_on(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        outer = self.outer
        return op.execute(operands, attributes) if outer is None else op.visit(outer, operands, attributes)  # type: ignore[no-any-return]

    def snapshot(self, tensor: Tensor) -> Tensor:
        return tensor._saved() if self.outer is None else self.outer.snapshot(tensor)

    def save(self, tensor: Tensor) -> Tensor:
        """The tensor's present value, safe from later writes, and still followed by the outer transforms."""
        snapshot = self.snapshot(tensor)
        if self.outer is not None and snapshot is not tensor:
            for outer in self.outer.reach():
                if outer is not self and (mark := outer.follow(tensor)) is not None:
                    outer.mark(snapshot, mark)
        return snapshot

    # Values that leave for Python, or come from it. A hook that returns None leaves the matter to the next transform.

    def is_concrete(self, tensor: Tensor) -> bool:
        """Whether Python may read the tensor's values, and branch on them."""
        return True

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        """Raises if the tensor may not leave for another library, or when `reading`, become a constant."""

    def check_host_effect(self, problem: str, cure: str) -> None:
        """Raises if Python is about to do something that this transform would have to repeat, and cannot."""

    def borrow(self, tensor: Tensor) -> None:
        """Is told of a tensor that has just been made over another library's memory."""

    def from_host(self, values: HostArray, device: Device) -> Tensor | None:
        """A tensor of these values, which need not share their memory."""
        return None

    def number(self, value: SymNumber, dtype: DType, device: Device) -> Tensor | None:
        """A run-time number as an operand."""
        return None

    def value_of(self, tensor: Tensor) -> HostArray | None:
        """The values of a tensor that is not concrete, if they are the same on every call."""
        return None

    def attribute(self, owner: object, name: str) -> object:
        """What stands for an attribute that the user may assign between calls."""
        return None

    def draw(self, owner: object, name: str, args: Sequence[object], kwargs: Attributes) -> tuple[object] | None:
        """What stands for the result of a method of a generator on the host."""
        return None

    def settle(self) -> None:
        """Runs any ops that it has put off."""

    def stand_in(self, copy: Tensor, source: Tensor) -> None:
        """Is told of a copy that would be a view of `source`, if its index were concrete."""

    # Functions.

    def control_flow(self, in_python: Callable[[], Value], as_op: Callable[[str], Value]) -> Value:
        """Runs a branch or a loop in one of these two ways. The second takes the name of an engine."""
        return in_python() if self.outer is None else self.outer.control_flow(in_python, as_op)

    def measure(self, device: Device, activity: Activity, run: Callable[[], Value]) -> Value:
        """Runs a step of a compiled function. Only the `meter` is given these."""
        return run()

    def concerns(self, operands: Sequence[Tensor]) -> bool:
        """Whether it must see a compiled function of these, as one op, or another thread's op on them."""
        return self.differentiates(operands)

    def differentiates(self, operands: Sequence[Tensor]) -> bool:
        return False

    def check_closure(self, name: str, results: Sequence[Tensor], operands: Sequence[Tensor], since: int) -> None:
        """Raises if a pullback to the operands would miss something that the results needed, older than `since`."""

    def attach(self, results: Sequence[Tensor], operands: Sequence[Tensor], pullback: Pullback) -> Sequence[Tensor]:
        """The results, which are new tensors and no views, with this as their gradient rule."""
        return results


class Bystander(Transform):
    """The outermost transform, which shows ops to those of other threads. So a function can use a thread pool."""

    inlines_calls = False

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        run: Callable[[], Results] = functools.partial(_executed, op, operands, attributes)
        for other in reversed(innermost.others()):
            if other.concerns(operands):
                run = functools.partial(other.observe, op, operands, attributes, run)
        return run()

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        Bystander.apply(self, op, operands, attributes)

    def snapshot(self, tensor: Tensor) -> Tensor:
        tensor._settle()
        return tensor._saved()


def _executed(op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
    try:
        if (meter := innermost.meter) is not None:
            return meter.apply(op, operands, attributes)
        return op.execute(operands, attributes)  # type: ignore[no-any-return]
    except NotReady:
        return _executed(op, operands, attributes)


BYSTANDER = Bystander()


def active_transforms() -> Iterator[Transform]:
    """From the innermost outward."""
    transform = innermost.get()
    return iter(()) if transform is None else transform.reach()


def intercepted(hook: Callable[[Transform], Value | None]) -> Value | None:
    """The answer of the innermost transform that has one."""
    for transform in active_transforms() if innermost.get() else ():
        if (answer := hook(transform)) is not None:
            return answer
    return None


def is_concrete(tensor: Tensor) -> bool:
    """Whether its values can be read, if need be after a wait."""
    if isinstance(tensor._array, Placeholder) and not tensor._array.concrete:
        return False
    return all(transform.is_concrete(tensor) for transform in active_transforms())


def borrowed(tensor: Tensor) -> Tensor:
    """Notes that the tensor has just been made over another library's memory."""
    tensor._share().exposed = True
    for transform in active_transforms() if innermost.get() else ():
        transform.borrow(tensor)
    return tensor


def check_host_effect(problem: str, cure: str) -> None:
    for transform in active_transforms():
        transform.check_host_effect(problem, cure)


def control_flow(in_python: Callable[[], Value], as_op: Callable[[str], Value]) -> Value:
    transform = innermost.get()
    return in_python() if transform is None else transform.control_flow(in_python, as_op)


def differentiating(operands: Sequence[Tensor]) -> Transform | None:
    """The innermost transform that needs a gradient for one of these."""
    return next((transform for transform in active_transforms() if transform.differentiates(operands)), None)


def is_plain(operands: Sequence[Tensor]) -> bool:
    """Whether nothing is lost by computing with their values in a way that has no gradient and cannot be traced."""
    return all(map(is_concrete, operands)) and differentiating(operands) is None


def attach(results: Sequence[Tensor], operands: Sequence[Tensor], pullback: Pullback) -> Sequence[Tensor]:
    for transform in reversed(list(active_transforms())):
        results = transform.attach(results, operands, pullback)
    return results


def untransformed() -> Holding[Transform | None]:
    """Ops inside go straight to their device."""
    return Holding(innermost.variable, innermost.meter)


def only_measures(transform: Transform) -> bool:
    """Whether ops that are given to it are just profiled, which is no reason to run them another way."""
    return innermost.meter is not None and not any(transform.reach())


def refuse_tracked(tensor: Tensor, action: str, *, reading: bool = False) -> None:
    """Stops a value from leaving while a transform needs to see what becomes of it."""
    for transform in reversed(list(active_transforms())):
        transform.check_release(tensor, action, reading=reading)
    tensor._settle()
