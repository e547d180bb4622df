"""The transform that runs a function on tensors with no values, and writes down what it does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._core import containers, layout
from .._core.deferred import Abstract, Deferred, atoms, shape_depends_on_values, tracing_error, users_line
from .._core.device import Device
from .._core.dispatch import Transform
from .._core.op import Attributes, Op, View, Write, check_devices
from .._core.shapes import Spec
from .._core.tensor import CONSTANT, READ_ONLY, SCALAR, Tensor, wrap
from .._ops import basic, indexing, views
from .._ops.views import Path
from . import ir
from .ir import Node, Program


class Trace(Transform):
    """A tensor's mark is the node of its present value. One from outside becomes an input when it is first used.

    Args:
        rooted: Whether a view from outside stands for a part of its base, which is then the input.
        engine: What is to run the branches and loops in it.
    """

    traces = True

    def __init__(self, *, rooted: bool, engine: str) -> None:
        super().__init__()
        self.engine = engine
        self.nodes: list[Node] = []
        self.inputs: list[tuple[Tensor, Node]] = []
        self.names: list[tuple[str, Node]] = []
        self.assumptions: list[tuple[Deferred, bool]] = []
        self._rooted = rooted
        self._views: dict[tuple[Node, int], tuple[Node, Tensor]] = {}
        # Slices at a traced index are copies that eagerly would be views. Each is kept with its base and their nodes.
        self._stand_ins: dict[int, tuple[Tensor, Tensor, Node, Node]] = {}
        self._unsaved: dict[int, Tensor] = {}  # by base, the stand-in that has a write which the base lacks
        self._borrowed: dict[int, Tensor] = {}

    def borrow(self, tensor: Tensor) -> None:
        """Notes memory that the function itself imports. Nothing tells whether each call would get the same."""
        while tensor._link is not None:
            tensor = tensor._link.base
        self._borrowed[id(tensor)] = tensor

    def check_release(self, tensor: Tensor, action: str, *, reading: bool) -> None:
        if tensor._flags & CONSTANT and type(tensor._array) is not Abstract:
            return
        raise tracing_error(
            f"{action} needs a tensor's value, which is not known while its function is traced",
            "Use gt.where, gt.cond or gt.while_loop to branch, or read the value outside the compiled function",
        )

    def _add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def tensor(self, node: Node, flags: int = 0, strides: layout.Strides | None = None) -> Tensor:
        strides = layout.contiguous_strides(node.shape, node.dtype.itemsize) if strides is None else strides
        tensor = wrap(Abstract(node.shape, strides, node.dtype, self), node.device, flags)
        self.mark(tensor, node)
        return tensor

    def argument(self, spec: Spec, device: Device, flags: int = 0, strides: layout.Strides | None = None) -> Tensor:
        node = ir.placeholder(spec, device)
        self.inputs.append((self.tensor(node, flags, strides), node))
        return self.inputs[-1][0]

    def _is_ours(self, tensor: Tensor) -> bool:
        return type(tensor._array) is Abstract and tensor._array.trace is self

    def locate(self, tensor: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The tensor that holds the mark for this one's memory, and the views from there down to it."""
        chain = []
        while not (tensor._marks and self in tensor._marks):
            if tensor._link is None or not (self._rooted or self._is_ours(tensor)):
                self._capture(tensor)
                break
            chain.append(tensor)
            tensor = tensor._link.base
        return tensor, chain[::-1]

    def _capture(self, tensor: Tensor) -> None:
        data = tensor._array
        if type(data) is Abstract and not data.trace.active:
            data.refuse()
        if tensor._flags & CONSTANT and type(data) is not Abstract:
            node = self._add(ir.number(data, data.dtype, tensor._device))
        else:
            node = ir.placeholder(Spec(data.shape, data.dtype), tensor._device)
            self.inputs.append((tensor, node))
        self.mark(tensor, node)

    def number(self, value: Deferred, dtype: Any, device: Device) -> Tensor:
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
            raise tracing_error(
                "a slice at a traced index is a copy here, where eagerly it is a view, and one of the two has changed",
                "Index in one step, as in x[i, j] = value, or say that a copy is wanted with x[i].copy()",
            )

    def apply(self, op: Op, operands: tuple[Tensor, ...], attributes: Attributes) -> Any:
        if not self.active:
            return self.hand_on(op, operands, attributes)
        check_devices(op, operands)
        if isinstance(op, View):
            return self._view(op, operands[0], attributes)
        inputs = [self.follow(operand) for operand in operands]
        spec = ir.infer(op, inputs, attributes)
        if op is indexing.nonzero:
            raise shape_depends_on_values("a boolean index, nonzero or unique")
        devices = op.result_devices(operands, attributes, 1 if isinstance(spec, Spec) else len(spec))
        device = devices[0] if isinstance(spec, Spec) else operands[0]._device
        node = self._add(Node(op, inputs, attributes, spec, device, users_line()))
        if isinstance(spec, Spec):
            return self.tensor(node, op.result_flags(operands))
        results = (Node(ir.RESULT, [node], {"place": n}, *each) for n, each in enumerate(zip(spec, devices)))
        return tuple(self.tensor(self._add(result), op._flags) for result in results)

    def _view(self, op: View, base: Tensor, attributes: Attributes) -> Tensor:
        self.locate(base)
        shape, dtype = op.infer(base._array, **attributes)
        (strides, offset), data = op.layout(base._array, **attributes), base._array
        address = data.address if type(data) is Abstract else base._device._backend.address(data)
        view = op.linked(Abstract(shape, strides, dtype, self, address + offset), base, attributes)
        if op is views.named:
            self.names.append((attributes["name"], self.follow(view)))
        return view

    def stand_in(self, copy: Tensor, source: Tensor) -> Tensor:
        base = self.locate(source)[0]
        self._stand_ins[id(copy)] = copy, base, self.follow(base), self.follow(copy)
        return copy

    def with_pullback(
        self, results: Sequence[Tensor], operands: Sequence[Tensor], pullback: Callable[..., Any]
    ) -> Sequence[Tensor]:
        """New tensors that equal the results, and that keep this pullback if the graph is differentiated."""
        from .custom import with_pullback  # which is built on traces

        return with_pullback(results, operands, pullback)

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        if not self.active:
            return self.hand_on(op, operands, attributes)  # type: ignore[no-any-return]
        check_devices(op, operands)
        op.infer(*[operand._array for operand in operands], **attributes)
        base, chain = self.locate(operands[0])
        if id(base) in self._borrowed:
            raise tracing_error(
                "the function writes to another library's memory, which it imported only once, when it was traced",
                "Import it outside the function, or with copy=True",
            )
        others = [self.follow(operand) for operand in operands[1:]]
        # The last step of `x[i] += v` puts the changed slice back.
        if op is indexing.scatter and self._unsaved.get(id(base)) is operands[1]:
            del self._unsaved[id(base)]
        old, path = self.follow(base), path_of(chain)
        while path and path[0][0] is views.named:  # a value that is fed in by this name is the one to change
            path = path[1:]
            old = self._through(base, chain[: len(chain) - len(path)])
        self.mark(base, self._add(Node(op, [old, *others], attributes, old.spec, old.device, users_line(), path)))
        if id(base) in self._stand_ins:
            self._unsaved[id(self._stand_ins[id(base)][1])] = base
        return None


def path_of(chain: Sequence[Tensor]) -> Path:
    return tuple((view._link.op, view._link.attributes) for view in chain if view._link)


class Result(NamedTuple):
    """A tensor that a function returns: views of one of its program's outputs, or of an input."""

    from_input: bool
    place: int
    path: Path
    flags: int


class Traced:
    """A function's program, and how to make of that the function's own results and writes.

    The program's inputs are the arguments, then `captured`. Its outputs are `count` new tensors, then the final
    value of each input in `written`, then the checks that must run although nothing uses them.
    """

    def __init__(self, trace: Trace, returned: Any, arguments: int) -> None:
        outputs: dict[int, Node] = {}
        located = []
        for leaf in containers.leaves(returned):
            if isinstance(leaf, Tensor):
                base, chain = trace.locate(leaf)
                located.append((base, path_of(chain), leaf._flags & (SCALAR | READ_ONLY)))
        places = {id(tensor): place for place, (tensor, _) in enumerate(trace.inputs)}
        for base, _, _ in located:
            if id(base) not in places:
                outputs[id(base)] = trace.follow(base)
        order = {key: place for place, key in enumerate(outputs)} | places
        results = (Result(id(base) in places, order[id(base)], path, flags) for base, path, flags in located)
        self.outline = containers.map_leaves(
            lambda leaf: next(results) if isinstance(leaf, Tensor) else leaf, returned, stop=Result
        )
        finals = [trace.follow(tensor) for tensor, _ in trace.inputs]
        self.written = [place for place, (_, node) in enumerate(trace.inputs) if finals[place] is not node]
        self.count, self.names, self.assumptions = len(outputs), trace.names, trace.assumptions
        self.captured = [tensor for tensor, _ in trace.inputs[arguments:]]
        self.strides = [tensor._array.strides for tensor, _ in trace.inputs]
        self.nodes = trace.nodes
        values = [*outputs.values(), *(finals[place] for place in self.written)]
        used = set(ir.ancestry(values, set()))
        checks = [node for node in trace.nodes if node.op is basic.require and node not in used]
        self.program = Program([node for _, node in trace.inputs], values + checks, trace.nodes)

    @classmethod
    def assembled(cls, program: Program, count: int, written: Sequence[int], outline: Any) -> Traced:
        """One that was not traced here. It has captured nothing."""
        self = object.__new__(cls)
        self.program, self.nodes, self.count, self.written, self.outline = (
            program,
            program.nodes,
            count,
            list(written),
            outline,
        )
        self.captured, self.names, self.assumptions = [], [], []
        return self

    def atoms(self) -> list[Any]:
        leaves = containers.leaves(self.outline, stop=Result)
        loose = tuple(
            tuple(dict(step[1]) for step in each.path) if isinstance(each, Result) else each for each in leaves
        )
        return list(dict.fromkeys([*self.program.atoms(), *atoms(loose)]))


def record(run: Callable[[Trace], Any], *, rooted: bool = False, engine: str = "fused") -> Traced:
    """Traces `run`, which makes its arguments with the trace and returns a function of nothing to call on them."""
    trace = Trace(rooted=rooted, engine=engine)
    try:
        with trace:
            trace.outer = None  # outer transforms see the finished program, not its parts
            call = run(trace)
            arguments = len(trace.inputs)
            return Traced(trace, call(), arguments)
    finally:
        trace.forget()
