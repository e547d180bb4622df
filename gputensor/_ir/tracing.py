"""The transform that runs a function on tensors with no values, and writes down what it does."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from typing import NoReturn, Protocol, cast

import numpy as np

from .._core import containers, layout
from .._core.blocks import Holding
from .._core.containers import Tree
from .._core.device import Device
from .._core.dispatch import Pullback, Results, Transform, Value, active_transforms
from .._core.dtypes import DType, HostArray
from .._core.fp_errors import error_state, trapped
from .._core.op import Attributes, Op, View, Write, check_devices
from .._core.placeholder import Placeholder
from .._core.shapes import Shape, Spec
from .._core.symbolic import (
    Setting,
    SymNumber,
    assumptions,
    shape_depends_on_values,
    tracing_error,
    users_line,
)
from .._core.tensor import CONSTANT, SCALAR, Tensor, wrap
from .._core.threads import context_variable
from .._ops import basic, indexing, views
from .._ops.views import Path
from . import checks, ir
from .custom import Custom
from .ir import Node, Program
from .subcomputations import Body
from .traced import Result, Traced


class TracedArray(Placeholder):
    __slots__ = ("trace",)

    def __init__(self, shape: Shape, strides: layout.Strides, dtype: DType, trace: Trace, address: int = 0) -> None:
        super().__init__(shape, strides, dtype, address)
        self.trace = trace

    @property
    def strides(self) -> layout.Strides:
        if not self.trace.active or not any(type(each) is Trace for each in active_transforms()):
            self.refuse()
        return self._strides

    def refuse(self) -> NoReturn:
        raise tracing_error(
            "a traced tensor is used after its function was traced, so it has no value",
            "Return it from the function, or write it into a tensor that exists with x[...] = value",
        )


class Host(Protocol):
    """What reads the Python of a function that is traced. It answers these hooks of `Transform` for every trace."""

    def value_of(self, trace: Trace, tensor: Tensor) -> HostArray | None: ...
    def attribute(self, owner: object, name: str) -> object: ...
    def draw(self, owner: object, name: str, args: Sequence[object], kwargs: Attributes) -> tuple[object] | None: ...


host: ContextVar[Host | None] = context_variable("gputensor.host", None)


class Trace(Transform):
    """A tensor's mark is the node of its present value. One from outside becomes an input when it is first used.

    Args:
        shared: The identities of roots that are themselves the input, when one of their views is used.
        engine: What is to run the branches and loops in it.

    Attributes:
        writes: How many it has seen.
        captures_bases: Whether to take an outer trace's views afresh, so that they show its writes to their bases.
        tables: The identities of the inputs that it has made itself, whose values never change.
        folds: For a trace whose program runs only once, what finds the values that need none of its arguments.
    """

    captures_bases = False
    folds: Callable[[Tensor], HostArray | None] | None = None
    shields = True  # outer transforms see the finished program, not its parts

    def __init__(self, *, shared: Collection[int], engine: str) -> None:
        super().__init__()
        self._engine, self._error_state = engine, None if trapped() else error_state()
        self.tables: set[int] = set()
        self.nodes: list[Node] = []
        self.inputs: list[tuple[Tensor, Node]] = []
        self.names: list[tuple[str, Node]] = []
        self.assumptions: list[tuple[SymNumber, bool]] = []
        self._shared, self.writes = shared, 0
        self.is_outermost = host.get() is None
        self._views: dict[tuple[Node, int], tuple[Node, Tensor]] = {}
        # Slices at a traced index are copies that eagerly would be views. Each is kept with its base and their nodes.
        self._stand_ins: dict[int, tuple[Tensor, Tensor, Node, Node]] = {}
        self._unsaved: dict[int, Tensor] = {}  # by base, the stand-in that has a write which the base lacks
        self._shown: list[Tensor] = []  # the bases of an outer trace's stand-ins that it has captured
        self._borrowed: dict[int, Tensor] = {}
        self._refusal: Exception | None = None
        self._shared_with_host: list[tuple[HostArray, bytes]] = []  # captured memory, and what it held at first

    def forget(self) -> None:
        """A traced tensor that outlives it must not keep the real ones alive."""
        super().forget()
        self.folds = self._refusal = None
        for held in self.inputs, self._views, self._stand_ins, self._unsaved, self._shown, self._borrowed:
            held.clear()

    def borrow(self, tensor: Tensor) -> None:
        """Notes memory that the function itself imports. Nothing tells whether each call would get the same."""
        self._borrowed[id(tensor._root)] = tensor._root

    def is_concrete(self, tensor: Tensor) -> bool:
        return False

    def check_host_effect(self, problem: str, cure: str) -> None:
        raise tracing_error(problem, cure)

    def from_host(self, values: HostArray, device: Device) -> Tensor:
        """Each call starts from the values that it has now."""
        own = np.array(values, order="C")
        if not own.ndim:
            return basic.filled(own, (), own.dtype, device)
        self.tables.add(id(table := wrap(device._backend.adopt(own), device)))
        return basic.copy(table)

    def value_of(self, tensor: Tensor) -> HostArray | None:
        if tensor._is_constant:
            return None
        if (reader := host.get()) is not None:
            return reader.value_of(self, tensor)
        return self.folds(tensor) if self.folds else None

    def attribute(self, owner: object, name: str) -> object:
        if (reader := host.get()) is not None and (found := reader.attribute(owner, name)) is not None:
            return found
        return Setting(owner, name) if isinstance(getattr(owner, name), (int, float, np.number)) else None

    def draw(self, owner: object, name: str, args: Sequence[object], kwargs: Attributes) -> tuple[object] | None:
        if (reader := host.get()) is None:
            raise tracing_error(f"{name} draws on the host, which a graph cannot repeat", "Use gt.random")
        return reader.draw(owner, name, args, kwargs)

    def control_flow(self, in_python: Callable[[], Value], as_op: Callable[[str], Value]) -> Value:
        return as_op(self._engine) if self.active else super().control_flow(in_python, as_op)

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        if tensor._is_constant and type(tensor._array) is not TracedArray:
            return
        self._refusal = tracing_error(
            f"{action} needs a tensor's value, which is not known while its function is traced",
            "Use gt.where, gt.cond or gt.while_loop to branch, or read the value outside the compiled function",
        )
        raise self._refusal

    def _add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def tensor(self, node: Node, flags: int = 0, strides: layout.Strides | None = None) -> Tensor:
        strides = layout.contiguous_strides(node.shape, node.dtype.itemsize) if strides is None else strides
        tensor = wrap(TracedArray(node.shape, strides, node.dtype, self), node.device, flags)
        self.mark(tensor, node)
        return tensor

    def argument(self, spec: Spec, device: Device, flags: int = 0, strides: layout.Strides | None = None) -> Tensor:
        node = ir.placeholder(spec, device)
        self.inputs.append((self.tensor(node, flags, strides), node))
        return self.inputs[-1][0]

    def _is_ours(self, tensor: Tensor) -> bool:
        return type(tensor._array) is TracedArray and tensor._array.trace is self

    def _is_outer_view(self, tensor: Tensor) -> bool:
        """One that a tape watches, or that has a name, must stay as it is."""
        is_plain = tensor._link is not None and tensor._link.op in (views.index, views.permute_dims, views.reshape)
        return self.captures_bases and is_plain and type(tensor._array) is TracedArray and not tensor._marks

    def locate(self, tensor: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The tensor that holds the mark for this one's memory, and the views from there down to it."""
        chain = []
        while not (tensor._marks and self in tensor._marks):
            if tensor._link is None or not (
                self._is_ours(tensor)
                or self._is_outer_view(tensor)
                or (self._shared and id(tensor._root) in self._shared)
            ):
                self._capture(tensor)
                break
            chain.append(tensor)
            tensor = tensor._link.base
        return tensor, chain[::-1]

    def _capture(self, tensor: Tensor) -> None:
        data = tensor._array
        if type(data) is TracedArray and not data.trace.active:
            data.refuse()
        if type(data) is TracedArray and (entry := data.trace._stand_ins.get(id(tensor._root))):
            self._shown.append(entry[1]._root)
        if tensor._is_constant and type(data) is not TracedArray:
            node = self._add(ir.number(cast(HostArray, data), data.dtype, tensor._device))
        else:
            node = ir.placeholder(Spec(data.shape, data.dtype), tensor._device)
            self.inputs.append((tensor, node))
            if self.folds and tensor._is_exposed and type(data) is np.ndarray:
                self._shared_with_host.append((data, data.tobytes()))
        self.mark(tensor, node)

    def number(self, value: SymNumber, dtype: DType, device: Device) -> Tensor:
        return self.tensor(self._add(ir.number(value, dtype, device)), CONSTANT)

    def follow(self, tensor: Tensor) -> Node:
        base, chain = self.locate(tensor)
        if self._stand_ins:
            self._check_stand_ins(base)
        return self._through(base, chain)

    def _through(self, base: Tensor, chain: Sequence[Tensor]) -> Node:
        node: Node = base._marks[self]  # type: ignore[index]
        for view in chain:
            if (key := (node, id(view))) not in self._views:
                _, op, attributes, _ = view._link  # type: ignore[misc]
                made = Node(op, [node], attributes, Spec(view.shape, view.dtype), view._device, users_line())
                self._views[key] = self._add(made), view
            node = self._views[key][0]
        return node

    def _check_stand_ins(self, base: Tensor) -> None:
        entry = self._stand_ins.get(id(base))
        if id(base) in self._unsaved or (entry and entry[1]._marks[self] is not entry[2]):  # type: ignore[index]
            raise _stale()

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Results:
        if not self.active:
            return self.hand_on(op, operands, attributes)
        check_devices(op, operands)
        if isinstance(op, View):
            return self._view(op, operands[0], attributes)
        inputs = [self.follow(operand) for operand in operands]
        spec = ir.infer(op, inputs, attributes)
        if op is indexing.nonzero:
            if (mask := self.value_of(operands[0])) is not None:
                return self.from_host(np.flatnonzero(mask), operands[0]._device)
            raise shape_depends_on_values("a boolean index, nonzero or unique")
        devices = op.result_devices(operands, attributes, 1 if isinstance(spec, Spec) else len(spec))
        device = devices[0] if isinstance(spec, Spec) else operands[0]._device
        quiet = error_state() is not self._error_state
        node = self._add(Node(op, inputs, attributes, spec, device, users_line(), quiet=quiet))
        if isinstance(spec, Spec):
            return self.tensor(node, op.result_flags(operands))
        results = (Node(ir.RESULT, [node], {"place": n}, *each) for n, each in enumerate(zip(spec, devices)))
        return tuple(self.tensor(self._add(result), op.flags) for result in results)

    def _view(self, op: View, base: Tensor, attributes: Attributes) -> Tensor:
        self.locate(base)
        shape, dtype = op.infer(base._array, **attributes)
        (strides, offset), data = op.layout(base._array, **attributes), base._array
        address = data.address if type(data) is TracedArray else base._device._backend.address(data)
        view = op.linked(TracedArray(shape, strides, dtype, self, address + offset), base, attributes)
        if op is views.named:
            self.names.append((attributes["name"], self.follow(view)))
        return view

    def stand_in(self, copy: Tensor, source: Tensor) -> None:
        base = self.locate(source)[0]
        self._stand_ins[id(copy)] = copy, base, self.follow(base), self.follow(copy)

    def is_input(self, tensor: Tensor) -> bool:
        return any(each is tensor for each, _ in self.inputs)

    def is_stand_in(self, tensor: Tensor) -> bool:
        return id(tensor) in self._stand_ins

    def attach(self, results: Sequence[Tensor], operands: Sequence[Tensor], pullback: Pullback) -> Sequence[Tensor]:
        """The graph keeps the pullback, since it may be differentiated later."""
        body: Body | Exception
        try:
            like = ir.placeholders(list(results))
            body = trace_body(lambda cotangents: list(pullback(*cotangents)), like, self._engine)
        except Exception as error:  # it matters only if someone asks for the gradient
            body = error
        return Custom(results, len(operands), body).called(*results, *operands)

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        if not self.active:
            self.hand_on(op, operands, attributes)
            return
        check_devices(op, operands)
        op.infer(*[operand._array for operand in operands], **attributes)
        base, chain = self.locate(operands[0])
        if id(base) in self._borrowed:
            raise tracing_error(
                "the function writes to another library's memory, which it imported only once, when it was traced",
                "Import it outside the function, or with copy=True",
            )
        others, self.writes = [self.follow(operand) for operand in operands[1:]], self.writes + 1
        # The last step of `x[i] += v` puts the changed slice back.
        if op is indexing.scatter and self._unsaved.get(id(base)) is operands[1]:
            del self._unsaved[id(base)]
        old, path = self.follow(base), _path(chain)
        while path and path[0][0] is views.named:  # a value that is fed in by this name is the one to change
            path = path[1:]
            old = self._through(base, chain[: len(chain) - len(path)])
        self.mark(base, self._add(Node(op, [old, *others], attributes, old.spec, old.device, users_line(), path)))
        if id(base) in self._stand_ins:
            self._unsaved[id(self._stand_ins[id(base)][1])] = base

    def finish(self, returned: object, arguments: int) -> Traced:
        """The function, given what it returned and how many of the inputs are its arguments."""
        if self.folds and self._refusal:  # the function caught it, and went a way that no example would
            raise self._refusal
        if any(data.tobytes() != first for data, first in self._shared_with_host):
            raise tracing_error(
                "another library changed a tensor's memory while its function was traced", "Write to the tensor itself"
            )
        self._shared_with_host.clear()
        outputs: dict[int, Node] = {}
        located = [(*self.locate(x), x._traits) for x in containers.leaves(returned) if isinstance(x, Tensor)]
        places = {id(tensor): place for place, (tensor, _) in enumerate(self.inputs)}
        for base, _, _ in located:
            if id(base) not in places:
                outputs[id(base)] = self.follow(base)
        order = {key: place for place, key in enumerate(outputs)} | places
        results = (Result(id(base) in places, order[id(base)], _path(chain), own) for base, chain, own in located)
        outline = containers.map_leaves(lambda x: next(results) if isinstance(x, Tensor) else x, returned, stop=Result)
        finals = [self.follow(tensor) for tensor, _ in self.inputs]
        written = [place for place, (_, node) in enumerate(self.inputs) if finals[place] is not node]
        if any(self.inputs[place][0]._root is base for base in self._shown for place in written):
            raise _stale()
        values = [*outputs.values(), *(finals[place] for place in written)]
        used = checks.surely_computed(values)
        unused = checks.checks((node for node in self.nodes if node not in used), used)
        program = Program([node for _, node in self.inputs], values + unused, self.nodes)
        captured, strides = [x for x, _ in self.inputs[arguments:]], [x._array.strides for x, _ in self.inputs]
        return Traced(
            program, len(outputs), written, outline, captured, strides, self.nodes, self.names, self.assumptions
        )


def _stale() -> Exception:
    return tracing_error(
        "a slice at a traced index is a copy here, where eagerly it is a view, and one of the two has changed",
        "Index in one step, as in x[i, j] = value, or say that a copy is wanted with x[i].copy()",
    )


def _path(chain: Sequence[Tensor]) -> Path:
    return tuple((view._link.op, view._link.attributes) for view in chain if view._link)


def trace_function(
    run: Callable[[Trace], Callable[[], object]], *, shared: Collection[int] = (), engine: str = "fused"
) -> Traced:
    """Traces `run`, which makes its arguments with the trace and returns a function of nothing to call on them."""
    trace = Trace(shared=shared, engine=engine)
    try:
        with Holding(assumptions, trace.assumptions), trace:
            call = run(trace)
            arguments = len(trace.inputs)
            return trace.finish(call(), arguments)
    finally:
        trace.forget()


def trace_body(
    f: Callable[[Tree], Tree], like: object, engine: str, set_up: Callable[[Trace], None] | None = None
) -> Body:
    """A function of one container, of tensors like these tensors or nodes."""
    results = []

    def prepare(trace: Trace) -> Callable[[], object]:
        def argument(x: Tensor | Node) -> Tensor:
            return trace.argument(Spec(x.shape, x.dtype), x.device, x._traits if isinstance(x, Tensor) else SCALAR)

        def run() -> object:
            results.append(ir.placeholders(returned := f(tree)))
            return containers.bare(returned)

        if set_up:
            set_up(trace)
        tree = containers.map_leaves(argument, like)
        return run

    traced = trace_function(prepare, engine=engine)
    if (outer := assumptions.get()) is not None:  # only a whole graph checks them
        outer += traced.assumptions
    return Body(traced, engine, results[0])
