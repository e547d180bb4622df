"""Traced functions as JSON. A node holds no shape: each is inferred again, and so checked, as it is read."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import containers, dtypes, schema
from .._core.containers import Tree
from .._core.device import Device
from .._core.errors import FormatError
from .._core.op import OPS, Attributes, Composite, Op, Selection, View, Write
from .._core.polynomials import Compound, Terms
from .._core.shapes import Shape, Spec
from .._core.symbolic import FreeSymbol, Parameter, Setting, Symbol, SymNumber, larger
from .._core.tensor import READ_ONLY, SCALAR, Tensor
from .._ir import ir, replay
from .._ir.custom import Custom
from .._ir.ir import NUMBER, RESULT, Node, Program
from .._ir.subcomputations import Body, Subcomputation, Transposed, call
from .._ir.traced import Result, Traced
from .._jit.compiling import Specialised
from .._jit.control import Control
from .._jit.specs import anonymous_size
from .._ops import basic, collectives, everything, indexing
from .._ops.views import Path
from . import calls, values
from .limits import NODE, Allowance, shapes_work, size_work
from .values import Encoded, Json, T, expect, pick

DEEPEST_CALL = 16
_TRAITS = {"read_only": READ_ONLY, "scalar": SCALAR}
_MOVES = (basic.transfer, collectives.pack, collectives.unpack)


def may_hold(op: Op) -> bool:
    """Whether an op can be in a file, whose graphs are on one device and have shapes that do not depend on values."""
    return not isinstance(op, Composite) and op not in (*_MOVES, indexing.nonzero)


def _sizes_in(attributes: Attributes, path: Path) -> list[Shape]:
    """The attributes that may be shapes."""
    every = [attributes, *(step for _, step in path)]
    return [value for each in every for value in each.values() if type(value) is tuple]


class Encoder:
    """Turns functions, and the values in them, into JSON.

    Attributes:
        routines: The branches, loops and gradients that nodes refer to by number, each after those that it uses.
        libraries: For each user's op that was met, its library.
        parameters: The run-time floats that were met.
    """

    def __init__(self, other: Callable[[object], Encoded] = lambda value: None) -> None:
        self.routines: list[Encoded] = []
        self.libraries: dict[str, str] = {}
        self.parameters: dict[FreeSymbol, int] = {}
        self._numbers: dict[Subcomputation, int] = {}
        self._anonymous: dict[str, str] = {}
        self._other = other

    def _symbol(self, symbol: T) -> T | str:
        """Sizes with no name are numbered afresh, so that a file does not depend on what else has been traced."""
        if isinstance(symbol, str) and symbol.startswith("?"):
            return self._anonymous.setdefault(symbol, f"?{len(self._anonymous)}")
        return symbol

    def _terms(self, terms: Terms) -> Encoded:
        def factor(x: str) -> Encoded:
            return [x.function, *map(self._terms, x.arguments)] if type(x) is Compound else self._symbol(x)

        return [[n, *map(factor, factors)] for factors, n in terms.items()]

    def value(self, value: Tree) -> Encoded:
        return values.encode(value, self._special)

    def _special(self, value: object) -> Encoded:
        if type(value) is Result:
            traits = [trait for trait, flag in _TRAITS.items() if value.flags & flag]
            return {"result": [value.from_input, value.place, self._path(value.path), *traits]}
        if type(value) is Symbol:
            return self._other(value) or {"size": self._terms(value.terms)}
        if type(value) is Node:  # that stands for a tensor like it
            return {"spec": [value.dtype.name, self.value(list(value.shape))]}
        if type(value) is Parameter or (type(value) is Setting and value in self.parameters):
            return {"parameter": self.parameters.setdefault(value, len(self.parameters))}
        if isinstance(value, Subcomputation):
            if value not in self._numbers:
                self.routines.append(self._routine(value))
                self._numbers[value] = len(self.routines) - 1
            return {"routine": self._numbers[value]}
        return self._other(value)

    def _routine(self, routine: Subcomputation) -> Encoded:
        results = [ir.placeholder(spec, device) for spec, device in zip(routine.specs, routine.devices)]
        if isinstance(routine, Control):
            parts: dict[str, Tree] = {
                "kind": routine.name,
                "operands": routine.operands,
                "captures": routine.captures,
                "changed": routine.changed,
            }
            bodies = routine.bodies
        elif isinstance(routine, Transposed):
            parts = {"kind": "pullback", "of": routine.parent, "wanted": routine.wanted, "given": routine.given}
            parts["selection"] = int(routine.selection)
            bodies = ()
        else:
            assert isinstance(routine, Custom)
            parts = {"kind": "custom_gradient", "operands": routine.count}
            bodies = () if isinstance(routine.body, Exception) else (routine.body,)
        parts |= {"results": results, "atoms": list(map(self._symbol, routine.free_symbols))}
        described = {key: self.value(each) for key, each in parts.items()}
        return described | {"bodies": [self.traced(body.traced)[0] for body in bodies]}

    def _attributes(self, attributes: Attributes) -> Encoded:
        return {name: self.value(each) for name, each in attributes.items()}

    def _path(self, path: Path) -> Encoded:
        return [[op.name, self._attributes(attributes)] for op, attributes in path]

    def _node(self, node: Node, places: dict[Node, int]) -> Encoded:
        op, attributes = (basic.copy, {}) if node.op is basic.transfer else (node.op, node.attributes)
        if op is NUMBER:
            number = attributes["value"]
            attributes = {"dtype": node.dtype} | (
                {"value": number} if isinstance(number, SymNumber) else {"bytes": number.tobytes().hex()}
            )
        elif op is not RESULT and op.library is not None:
            self.libraries[op.name] = op.library
        parts: dict[str, Encoded] = {
            "op": op.name,
            "inputs": [places[each] for each in node.inputs],
            "attributes": self._attributes(attributes),
            "through": self._path(node.path),
            "line": node.line and [os.path.basename(node.line[0]), node.line[1]],
        }
        return {key: part for key, part in parts.items() if part}

    def traced(self, traced: Traced, program: Program | None = None) -> tuple[dict[str, Encoded], dict[Node, int]]:
        """The JSON, and each node's number in it. `program` may have more inputs and nodes than the function needs."""
        program = program or traced.program
        places = {node: place for place, node in enumerate([*program.inputs, *program.nodes])}
        return {
            "inputs": self.value(program.inputs),
            "nodes": [self._node(node, places) for node in program.nodes],
            "outputs": [places[node] for node in program.outputs],
            "new": traced.count,
            "written": traced.written,
            "returns": self.value(traced.outline),
        }, places


class Decoder:
    """Malformed data raises `FormatError` or one of Python's usual errors."""

    def __init__(
        self,
        document: dict[str, Json],
        device: Device,
        other: Callable[[str, Json], object],
        allowance: Allowance,
        parameters: int = 0,
    ) -> None:
        self._device, self._other, self._allowance = device, other, allowance
        self._libraries = expect(document.get("libraries", {}), dict, "libraries")
        self.parameters = [Parameter(f"number{place}") for place in range(parameters)]
        self._anonymous: dict[str, str] = {}
        self._depth = 0  # of the deepest subcomputation that has been referred to
        self._routines: list[tuple[Subcomputation, int]] = []
        self._call_work: dict[Subcomputation, int] = {}
        routines = expect(document.get("routines", []), list, "routines")
        # All at once, so that too many are refused before any is looked at.
        functions = [*document.get("graphs", ()), *(body for each in routines for body in each["bodies"])]
        count = len(routines) + sum(10 + len(each["inputs"]) + len(each["nodes"]) for each in functions)
        allowance.spend(NODE * count, "nodes")
        for data in routines:
            self._depth = 0
            self._routines.append((routine := self._routine(data), self._depth + 1))
            parent = self._call_work[routine.parent] if isinstance(routine, Transposed) else 0
            self._call_work[routine] = parent + calls.work(routine)
            if self._depth >= DEEPEST_CALL:
                raise FormatError(f"branches, loops and their gradients are nested more than {DEEPEST_CALL} deep")

    def value(self, data: Json) -> Tree:
        return values.decode(data, self._special, self._allowance)

    def _symbol(self, symbol: T) -> T | str:
        """Sizes with no name get ones that nothing in this process has."""
        if not isinstance(symbol, str) or not symbol.startswith("?"):
            return symbol
        if symbol not in self._anonymous:
            self._anonymous[symbol] = repr(anonymous_size())
        return self._anonymous[symbol]

    def _size(self, terms: Json, depth: int = 0) -> Any:
        def factor(data: Json) -> Any:
            self._allowance.spend(1 if type(data) is str else 10 * NODE, "sizes")
            match data:
                case str() if "|" not in data:
                    return Symbol(self._symbol(data))
                case ["floordiv", above, below] if depth < DEEPEST_CALL:
                    return self._size(above, depth + 1) // self._size(below, depth + 1)
                case ["max", size] if depth < DEEPEST_CALL:
                    return larger(self._size(size, depth + 1), 0)
            raise FormatError(f"it has a malformed size, with the factor {data!r:.60}")

        self._allowance.spend(len(terms) ** 2, "sizes")
        return sum(math.prod(map(factor, factors), start=expect(n, int, "a factor")) for n, *factors in terms)

    def _special(self, kind: str, content: Json) -> object:
        match kind, content:
            case "size", list():
                return self._size(content)
            case "result", [bool(from_input), int(place), list(path), *traits]:
                return Result(from_input, place, self._path(path), sum({_TRAITS[trait] for trait in traits}))
            case "spec", [dtype, list(sizes)] if schema.shape(shape := tuple(self.value(sizes))):
                return ir.placeholder(Spec(shape, self.value({"dtype": dtype})), self._device)
            case "parameter", _:
                return pick(self.parameters, content, "parameter")
            case "routine", _:
                routine, depth = pick(self._routines, content, "routine")
                self._depth = max(self._depth, depth)
                return routine
        return self._other(kind, content)

    def _routine(self, data: Json) -> Subcomputation:
        parts = {key: self.value(each) for key, each in data.items() if key != "bodies"}
        results: list[Any] = [expect(each, Node, "a result") for each in parts["results"]]
        free_symbols = list(map(self._symbol, parts["atoms"]))
        bodies = [Body(self.traced(each)[0]) for each in data["bodies"]]
        if parts["kind"] == "pullback" and isinstance(parts["of"], Subcomputation):
            return Transposed(
                parts["of"], parts["wanted"], parts["given"], results, Selection(parts.get("selection", 0))
            )
        if parts["kind"] == "custom_gradient":
            missing = TypeError("custom_gradient: its pullback could not be traced, so it was not saved")
            return Custom(results, expect(parts["operands"], int, "a count"), bodies[0] if bodies else missing)
        return Control(
            parts["kind"], bodies, parts["operands"], parts["captures"], parts["changed"], results, free_symbols
        )

    def _op(self, name: Json) -> Op:
        op = OPS.get(expect(name, str, "an op's name")) or everything().get(name)
        # A user's op and a built-in one of another release may share a name, and neither stands for the other.
        if name in self._libraries and (op is None or op.library is None):
            library = self._libraries[name]
            raise FormatError(
                f"it needs the op {name!r:.60} from the library {library!r:.60}; call gputensor.ops.load_library first"
            )
        if op is None or not may_hold(op) or (op.library is not None and name not in self._libraries):
            raise FormatError(f"it has an unknown op, {name!r:.60}; a newer gputensor may have it")
        return op

    def _attributes(self, data: Json) -> Attributes:
        return {name: self.value(each) for name, each in expect(data, dict, "attributes").items()}

    def _path(self, data: Json) -> Path:
        self._allowance.spend(NODE * len(data), "views")
        return tuple((expect(self._op(name), View, "a step of a path"), self._attributes(each)) for name, each in data)

    def _node(self, data: Json, earlier: Sequence[Node]) -> Node:
        inputs = [pick(earlier, place, "node") for place in data.get("inputs", ())]
        attributes, path = self._attributes(data.get("attributes", {})), self._path(data.get("through", ()))
        if data["op"] == NUMBER.name:
            dtype, number = dtypes.CANONICAL[attributes["dtype"]], attributes.get("value")
            if isinstance(number, SymNumber):
                return ir.number(number, dtype, self._device)
            if number is None:
                number = np.frombuffer(bytes.fromhex(attributes["bytes"]), dtype)
            else:
                number = np.array([number], dtype)
            number = (number.view(np.uint8) != 0 if dtype == dtypes.bool_ else number.copy()).reshape(())
            return ir.number(number, dtype, self._device)
        op = RESULT if data["op"] == RESULT.name else self._op(data["op"])
        if path and not isinstance(op, Write):
            raise FormatError("only a write goes through views")
        specs = [each.spec for each in inputs]
        work = shapes_work([*(spec.shape for spec in specs if isinstance(spec, Spec)), *_sizes_in(attributes, path)])
        self._allowance.spend(work * (1 + len(path)), "nodes")
        if op is call:
            substitution = 1 + max(map(size_work, attributes["numbers"]), default=0) ** 2
            self._allowance.spend(self._call_work[attributes["routine"]] * substitution, "nodes")
            calls.check(attributes["routine"], specs, attributes["numbers"])
        line = None
        if "line" in data:
            line = expect(data["line"][0], str, "a file"), expect(data["line"][1], int, "a line")
        spec = ir.checked_spec(op, inputs, attributes, path)
        if op is basic.empty:  # the memory may hold anything that this process has freed
            op, inputs = basic.full, [ir.number(np.zeros((), spec.dtype), spec.dtype, self._device)]
        return Node(op, inputs, attributes, spec, self._device, line, path)

    def traced(self, data: Json, used: Callable[[list[Node]], list[Node]] = list) -> tuple[Traced, list[Node]]:
        """The function, and every node by its number. `used` picks the function's own inputs."""
        nodes = [expect(each, Node, "an input") for each in self.value(data["inputs"])]
        inputs = used(nodes)
        for place, each in enumerate(data["nodes"]):
            try:
                nodes.append(self._node(each, nodes))
            except FormatError:
                raise
            except (TypeError, ValueError, IndexError) as error:
                raise FormatError(f"node {place} is invalid: {error}") from None
        program = Program(inputs, [pick(nodes, place, "node") for place in data["outputs"]], nodes)
        ir.verify(program)
        count, written, outline = expect(data["new"], int, "a count"), data["written"], self.value(data["returns"])
        finals = [pick(program.outputs, place, "output").spec for place in range(count, count + len(written))]
        if finals != [pick(inputs, place, "input").spec for place in written] or len(set(written)) < len(written):
            raise FormatError("what it writes does not fit its inputs")
        if not 0 <= count <= len(program.outputs):
            raise FormatError("it has fewer outputs than it says")
        traced = Traced(program, count, written, outline)
        results = [leaf for leaf in containers.leaves(outline, stop=Result) if type(leaf) is Result]
        for leaf in results:
            viewed = pick(inputs if leaf.from_input else program.outputs, leaf.place, "result")
            self._allowance.spend(
                shapes_work([viewed.shape, *_sizes_in({}, leaf.path)]) * (1 + len(leaf.path)), "results"
            )
        calls.returned(traced)
        return traced, nodes


class Portable(NamedTuple):
    """A function that has captured nothing, as data that any device can compile."""

    document: dict[str, Encoded]
    parameters: int

    @classmethod
    def of(cls, traced: Traced, parameters: Sequence[FreeSymbol], component: int | None = None) -> Portable:
        """Given a component of a parallel device, sizes that vary are those of that one."""

        def own_size(value: object) -> Encoded:
            if type(value) is Symbol and component is not None and value.sizes:
                return {"int": str(value.sizes[component])}
            return None

        encoder = Encoder(own_size)
        encoder.parameters = {parameter: place for place, parameter in enumerate(parameters)}
        function = encoder.traced(traced)[0]
        document: dict[str, Encoded] = {
            "function": function,
            "routines": encoder.routines,
            "libraries": encoder.libraries,
        }
        return cls(document, len(encoder.parameters))

    def on(self, device: Device) -> Callable[[Sequence[Tensor], Sequence[float]], list[Tensor]]:
        decoder = Decoder(self.document, device, lambda kind, content: None, Allowance(trusted=True), self.parameters)
        traced = decoder.traced(self.document["function"])[0]
        compiled = Specialised(
            lambda tensors, numbers: replay.run(traced, tensors, dict(zip(decoder.parameters, numbers)))
        )
        return lambda tensors, numbers: replay.owned(compiled(tensors, numbers), tensors)
