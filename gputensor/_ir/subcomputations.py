"""The op that runs a whole subcomputation: a compiled function under a tape, or a branch or loop in a trace."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import TypeAlias

from .._autodiff.transforms import Recording
from .._core import dtypes, schema
from .._core.containers import Tree
from .._core.device import Device
from .._core.dispatch import untransformed
from .._core.locks import cached_property
from .._core.op import Attributes, Primitive, Roles, Selection
from .._core.shapes import Shaped, Spec
from .._core.symbolic import Bindings, FreeSymbol, Line, Symbol, SymNumber, resolve, structure
from .._core.tensor import Tensor, wrap
from .._ops import basic
from . import replay
from .checks import can_fail
from .ir import INPUT, NUMBER, RESULT, Node, Program
from .traced import Traced

Numbers: TypeAlias = tuple[float | SymNumber, ...]
# From tensors, and the values of its free symbols, to tensors.
Function: TypeAlias = Callable[[Sequence[Tensor], Numbers], Sequence[Tensor]]


class Body:
    """A function that an op holds: a branch, the body of a loop, or a pullback. It takes one container of tensors.

    Args:
        engine: What is to run it.
        results: Like what it returns, with nodes in place of tensors.
    """

    def __init__(self, traced: Traced, engine: str = "fused", results: Tree = None) -> None:
        self.traced, self.free_symbols, self.engine, self.results = traced, traced.free_symbols(), engine, results
        self.count = len(traced.program.inputs) - len(traced.captured)

    def take_captured(self) -> list[Tensor]:
        """They become operands of its op. It must not keep them alive, since they may be one call's arguments."""
        captured, self.traced.captured = self.traced.captured, []
        return captured

    def replay(self, tensors: Sequence[Tensor], numbers: Sequence[object]) -> Tree:
        return replay.run(self.traced, tensors, dict(zip(self.free_symbols, numbers)))


class Subcomputation:
    """A function that changes none of its operands, and runs eagerly. Its gradient is another subcomputation.

    Args:
        results: Tensors or nodes with the shape, dtype and device of each result.
        free_symbols: The run-time numbers and sizes that it needs.
        compiler: What makes a faster function of its `plain` one, and of its gradient's.
    """

    forwards = False  # whether its results are just its first operands
    condition: int | None = None  # of a branch, the place of the operand that decides it
    crosses = False  # whether an op in it involves more than one device
    program: Program | None = None  # of a compiled function, or of the one that it is the gradient of
    bodies: Sequence[Body] = ()  # of a branch or a loop, or of the one that it is the gradient of

    def __init__(
        self,
        name: str,
        function: Function,
        results: Sequence[Tensor | Node],
        free_symbols: Sequence[FreeSymbol] = (),
        compiler: Callable[[Subcomputation], Function] | None = None,
    ) -> None:
        self.name, self.free_symbols, self._compiler = name, tuple(free_symbols), compiler
        self.plain = function
        self.specs = tuple(Spec(each.shape, each.dtype) for each in results)
        self.devices: list[Device] = [each.device for each in results]
        self._selections: dict[Roles, Selection] = {}
        self._pullbacks: dict[object, Subcomputation] = {}
        self.function = compiler(self) if compiler else function

    def __repr__(self) -> str:
        return self.name

    @property
    def _programs(self) -> list[Program]:
        return [self.program] if self.program else [body.traced.program for body in self.bodies]

    @cached_property
    def failing(self) -> list[Node]:
        """The nodes in it that may find an error in their data."""
        return [node for program in self._programs for node in program.nodes if can_fail(node)]

    @cached_property
    def is_custom(self) -> bool:
        """Whether its gradient involves a user's pullback."""
        calls = (node for program in self._programs for node in program.nodes if node.op is call)
        return self.forwards or any(node.attributes["routine"].is_custom for node in calls)

    @cached_property
    def lines(self) -> tuple[Line, ...]:
        return lines_of(self._programs)

    def called(self, *operands: Tensor) -> tuple[Tensor, ...]:
        """Its results in a trace, where each free symbol stands for itself."""
        numbers = tuple(Symbol(each) if isinstance(each, str) else each for each in self.free_symbols)
        return call(*operands, routine=self, numbers=numbers)

    def infer(self, operands: Sequence[Shaped], bindings: Bindings) -> tuple[Spec, ...]:
        return tuple(Spec(resolve(shape, bindings), dtype) for shape, dtype in self.specs)

    def selects(self, roles: Roles) -> Selection:
        """What it may leave unused of its operands."""
        if (key := tuple(roles)) not in self._selections:
            of_bodies = max((selection_of(body.traced.program) for body in self.bodies), default=Selection.ALL)
            self._selections[key] = selection_of(self.program, key) if self.program else of_bodies
        return self._selections[key]

    def cotangents(
        self,
        g: Sequence[Tensor | None],
        operands: Sequence[Tensor],
        wanted: Sequence[bool],
        numbers: Numbers,
        selection: Selection,
    ) -> list[Tensor | None]:
        wanted = tuple(is_wanted and dtypes.is_inexact(x.dtype) for is_wanted, x in zip(wanted, operands))
        results = [x for x, is_wanted in zip(operands, wanted) if is_wanted]
        given = tuple(each is not None for each in g)
        if (key := (wanted, given, selection, structure(tuple(x.shape for x in results)))) not in self._pullbacks:
            self._pullbacks[key] = Transposed(self, wanted, given, results, selection)
        cotangents = [each for each in g if each is not None]
        found = iter(call(*operands, *cotangents, routine=self._pullbacks[key], numbers=numbers))
        return [next(found) if is_wanted else None for is_wanted in wanted]


def lines_of(programs: Sequence[Program]) -> tuple[Line, ...]:
    """Those of their ops, and of the ops that those hold."""
    nodes = [node for program in programs for node in program.nodes]
    held = [line for node in nodes if node.op is call for line in node.attributes["routine"].lines]
    return tuple(dict.fromkeys([*(node.line for node in nodes if node.line), *held]))


def selection_of(program: Program, roles: Roles | None = None) -> Selection:
    """The widest selection that a program makes on the way from its differentiated inputs, by default all."""
    followed = set(program.inputs if roles is None else compress(program.inputs, roles))
    widest = Selection.ALL
    for node in program.nodes:
        if not followed.isdisjoint(node.inputs) and not (isinstance(node.spec, Spec) and node.dtype.kind in "biu"):
            followed.add(node)
            selects = Selection.ALL if node.op is RESULT else node.op.selects
            own = [None if each.op is NUMBER else each in followed for each in node.inputs]
            widest = max(widest, selects(own, node.attributes) if callable(selects) else selects)
    return widest


class Transposed(Subcomputation):
    """From a subcomputation's operands and the cotangents that are `given`, to the cotangents that are `wanted`.

    It computes the function again, which for a fused one costs less than keeping its intermediates would.
    """

    def __init__(
        self,
        parent: Subcomputation,
        wanted: Sequence[bool],
        given: Sequence[bool],
        results: Sequence[Tensor | Node],
        selection: Selection,
    ) -> None:
        self.crosses, self.bodies, self.program = parent.crosses, parent.bodies, parent.program
        self.selection = selection
        self.parent, self.wanted, self.given = parent, tuple(wanted), tuple(given)
        super().__init__(f"{parent.name}'", self._pull, results, parent.free_symbols, parent._compiler)

    def infer(self, operands: Sequence[Shaped], bindings: Bindings) -> tuple[Spec, ...]:
        """Its `specs` have the sizes of the caller that first needed it, which its parent's symbols do not name."""
        return tuple(Spec(x.shape, x.dtype) for x, is_wanted in zip(operands, self.wanted) if is_wanted)

    def _pull(self, tensors: Sequence[Tensor], numbers: Numbers) -> Sequence[Tensor]:
        operands, cotangents = tensors[: len(self.wanted)], iter(tensors[len(self.wanted) :])
        places = [place for place, is_wanted in enumerate(self.wanted) if is_wanted]
        recording = Recording(
            self.name, lambda *inputs: list(self.parent.plain(inputs, numbers)), operands, {}, places, False
        )
        return recording.pull(
            [next(cotangents) if is_given else None for is_given in self.given], last_use=True, selection=self.selection
        )


def _infer(*operands: Shaped, routine: Subcomputation, numbers: Numbers) -> tuple[Spec, ...]:
    return routine.infer(operands, dict(zip(routine.free_symbols, numbers, strict=True)))


class _Call(Primitive[tuple[Tensor, ...]]):
    crosses_devices = holds_ops = True

    def result_devices(self, operands: Sequence[Tensor], attributes: Attributes, count: int) -> list[Device]:
        return attributes["routine"].devices  # type: ignore[no-any-return]

    def execute(self, operands: tuple[Tensor, ...], attributes: Attributes) -> tuple[Tensor, ...]:
        with untransformed():  # the transforms have seen this op, and must not see its parts
            results = replay.owned(attributes["routine"].function(operands, attributes["numbers"]), operands)
            declared = _infer(*operands, **attributes)
            if tuple((x.shape, x.dtype) for x in results) != declared:  # kernels are about to rely on it
                raise ValueError(
                    f"{attributes['routine']}: its results are not of the shapes and dtypes that it declares"
                )
            # New tensors, since the function's own may be snapshots or carry its scalars' flags.
            return tuple(wrap(x._array if x._storage is None else basic.copy(x)._array, x._device) for x in results)


call = _Call(
    "call",
    "*operands:any",
    "The results of a routine: a compiled function, a branch or a loop.",
    infer=_infer,
    gradient=lambda g, operands, wanted, routine, numbers, selection: routine.cotangents(
        g, operands, wanted, numbers, selection
    ),
    numpy=None,
    scalars=False,
    attributes={"routine": schema.instance(Subcomputation), "numbers": schema.instance(tuple)},
)
call.fallible = lambda operands, attributes: bool(attributes["routine"].failing)
call.is_custom = lambda attributes: attributes["routine"].is_custom
call.selects = lambda roles, attributes: attributes["routine"].selects(roles)


def crosses(node: Node) -> bool:
    """Whether it involves more than one device. A branch or a loop that stays on one goes there whole."""
    if node.op is RESULT:
        return crosses(node.inputs[0])
    if node.op is INPUT or node.op is NUMBER or not node.op.crosses_devices:
        return False
    routine = node.attributes.get("routine")
    return (
        routine is None
        or routine.crosses
        or len({id(x) for x in (*routine.devices, *(x.device for x in node.inputs))}) > 1
    )
