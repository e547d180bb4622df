"""`trace`, and the `Graph` that it makes: a function as data, with open sizes and named values."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._api.operands import beside, tensor
from .._core import containers, dtypes
from .._core.containers import Tree
from .._core.device import DeviceLike
from .._core.dtypes import DType, DTypeLike
from .._core.locks import fork_safe_lock
from .._core.settings import default_device
from .._core.shapes import Shaped, Spec, as_size
from .._core.symbolic import FreeSymbol, Symbol, resolve, same
from .._core.tensor import Tensor, TensorLike
from .._ir import ir, printing, replay
from .._ir.aliasing import overlaps_among, writes_to_shared
from .._ir.ir import Node, Program
from .._ir.traced import Result, Traced
from .._ir.tracing import Trace, trace_function
from .._ops import views
from . import frontend
from .compiling import Specialised
from .function import parameter_names

_anonymous = itertools.count()


@dataclasses.dataclass(frozen=True, init=False)
class TensorSpec:
    """A shape and a dtype. A dimension is a size, None for any size, or a name: one size wherever it occurs."""

    __module__ = "gputensor"
    shape: tuple[int | str | None, ...]
    dtype: DType

    def __init__(self, shape: Sequence[int | str | None], dtype: DTypeLike) -> None:
        sizes = tuple(size if size is None or isinstance(size, str) else as_size(size) for size in shape)
        if any(
            (isinstance(size, str) and (not size or "|" in size)) or (isinstance(size, int) and size < 0)
            for size in sizes
        ):
            raise ValueError(f"TensorSpec: a dimension is a size, None or a name, got {sizes}")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "dtype", dtypes.as_dtype(dtype))


def open_spec(given: Any) -> Spec:
    if not isinstance(given, TensorSpec):
        if not hasattr(given, "dtype"):
            raise TypeError(f"trace: expected a TensorSpec or an example tensor, got {type(given).__name__}")
        given = TensorSpec(given.shape, given.dtype)
    sizes = (f"?{next(_anonymous)}" if size is None else size for size in given.shape)
    return Spec(tuple(Symbol(size) if isinstance(size, str) else size for size in sizes), given.dtype)  # type: ignore[misc]


def public_spec(node: Shaped) -> TensorSpec:
    return TensorSpec(
        [size if isinstance(size, int) else None if "?" in repr(size) else repr(size) for size in node.shape],
        node.dtype,
    )


class Operation(NamedTuple):
    """One node of a graph. `inputs` count the graph's inputs, then its nodes; `line` is a file and a line number."""

    op: str
    inputs: tuple[int, ...]
    attributes: Mapping[str, Any]
    results: tuple[TensorSpec, ...]
    line: tuple[str, int] | None


def named(x: TensorLike, name: str) -> Tensor:
    """`x` itself. In a graph, the value gets a name by which `run` can fetch or feed it."""
    if not isinstance(name, str) or not name:
        raise TypeError(f"named: a name is a string that is not empty, not {name!r}")
    x = tensor(x)
    return views.named.dispatch((x,), {"name": name})._mark_scalar(x._is_scalar)


def _record(f: Callable[..., Tree], specs: Tree, shared: Collection[int] = ()) -> Traced:
    """`specs` holds the arguments, with a node in place of each tensor."""

    def prepare(trace: Trace) -> Callable[[], Tree]:
        arguments = containers.map_leaves(lambda node: trace.argument(node.spec, node.device), specs)
        return lambda: frontend.read_graph(trace, f, arguments)

    traced, count = trace_function(prepare, shared=shared), len(containers.leaves(specs))
    if not shared and writes_to_shared(traced.captured, [place - count for place in traced.written if place >= count]):
        return _record(f, specs, {id(x._root) for x in traced.captured})
    return traced


def _result_nodes(traced: Traced) -> Tree:
    """The function's results, with a node in place of each tensor."""
    program = traced.program
    finals = dict(enumerate(program.inputs)) | dict(zip(traced.written, program.outputs[traced.count :]))

    names = dict(traced.names)

    def node_of(leaf: object) -> object:
        if type(leaf) is not Result:
            return leaf
        node = finals[leaf.place] if leaf.from_input else program.outputs[leaf.place]
        for op, attributes in leaf.path:
            known = names[attributes["name"]] if op is views.named else None
            node = known if known and known.inputs[0] is node else node.derive(op, node, **attributes)
        return node

    return containers.map_leaves(node_of, traced.outline, stop=Result)


class Graph:
    """A traced function. Call it, differentiate it or trace it like any other; each new size is compiled on first use.

    Attributes:
        name: By default, the function's.
        attributes: A dict for your own notes on the graph.
    """

    __module__ = "gputensor"

    def __init__(self, *_: object) -> None:
        raise TypeError("Graph cannot be called: use gputensor.trace(f, *specs)")

    @classmethod
    def _made(cls, *parts: Any) -> Graph:
        return object.__new__(cls)._start(*parts)

    def _start(
        self, name: str, traced: Traced, arguments: dict[str, Tree], numbers: Sequence[FreeSymbol] = ()
    ) -> Graph:
        self.name, self._traced, self._arguments, self._numbers = name, traced, arguments, numbers
        self.attributes: dict[str, Any] = {}
        self._inputs = dict(zip(containers.leaves(leaf_names(arguments)), traced.program.inputs))
        self._captured = dict(zip(traced.program.inputs[len(self._inputs) :], traced.captured))
        self._order = list(traced.nodes or traced.program.nodes)
        self._extensions: list[tuple[set[Node], Traced]] = []  # each with the nodes that it added
        self._values: dict[str, Node] = {}
        self._plans: dict[object, Specialised] = {}
        self._lock = fork_safe_lock()
        self._name_all([*self._inputs.items(), *_named_values(traced)])
        self._compiled = Specialised(self._replay)
        return self

    def _name_all(self, entries: Sequence[tuple[str, Node]]) -> None:
        names = dict(self._values)
        for name, node in entries:
            if names.setdefault(name, node) is not node:
                raise ValueError(f"the graph {self.name!r} already has a value named {name!r}")
        self._values = names

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """The parameters by name. A leaf of a container is named by its path, as in `params.w`."""
        return {name: public_spec(node) for name, node in self._inputs.items()}

    @property
    def outputs(self) -> Tree:
        """The function's results, with a `TensorSpec` in place of each tensor."""
        return containers.map_leaves(
            lambda x: public_spec(x) if isinstance(x, Node) else x, _result_nodes(self._traced)
        )

    @property
    def names(self) -> dict[str, TensorSpec]:
        """Everything that `run` can feed or fetch: parameters, `named` values, and the keys of a dict of results."""
        return {name: public_spec(node) for name, node in self._values.items()}

    def _whole(self) -> Program:
        inputs = [*self._inputs.values(), *self._captured]
        extra = [node for node in self._values.values() if node.op is not ir.INPUT]
        program = Program(inputs, [*self._traced.program.outputs, *extra], self._order)
        program.outputs = self._traced.program.outputs
        return program

    @property
    def nodes(self) -> list[Operation]:
        """The ops, in an order in which they can run."""
        program = self._whole()
        places = {node: place for place, node in enumerate([*program.inputs, *program.nodes])}
        results: Callable[[Node], Sequence[Spec]] = lambda node: (
            [node.spec] if isinstance(node.spec, Spec) else node.spec
        )
        return [
            Operation(
                node.op.name,
                tuple(places[each] for each in node.inputs),
                dict(node.attributes)
                | ({"through": tuple((op.name, dict(a)) for op, a in node.path)} if node.path else {}),
                tuple(public_spec(spec) for spec in results(node)),
                node.line,
            )
            for node in program.nodes
        ]

    def __repr__(self) -> str:
        return printing.listing(self.name, self._whole(), self._values)

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language."""
        return printing.dot(self.name, self._whole(), self._values)

    if TYPE_CHECKING:  # `_files` adds these

        def to_bytes(self) -> bytes: ...
        @staticmethod
        def from_bytes(data: bytes, device: DeviceLike | None = None) -> Graph: ...

    def _bind(self, given: Mapping[str, Tensor], extensions: Sequence[Traced] = ()) -> dict[FreeSymbol, float]:
        """The sizes that these tensors give the open dimensions, once everything is known to agree with them."""
        bindings: dict[FreeSymbol, float] = {}
        for name, x in given.items():
            for size, actual in zip(self._values[name].shape, x.shape):
                if isinstance(size, Symbol) and same(size, Symbol(repr(size))):
                    bindings.setdefault(repr(size), actual)
        known: Callable[[int], bool] = lambda size: (
            not isinstance(size, Symbol) or all(symbol in bindings for symbol in size.free_symbols())
        )
        for name, x in given.items():
            node = self._values[name]
            wanted = [resolve(size, bindings) if known(size) else actual for size, actual in zip(node.shape, x.shape)]
            if x.ndim != len(node.shape) or tuple(wanted) != x.shape:
                sizes = "".join(f", and {key} is {value}" for key, value in bindings.items() if "?" not in str(key))
                raise ValueError(f"{self.name}: {name} must have shape {public_spec(node).shape}{sizes}; got {x.shape}")
            if x.dtype != node.dtype:
                raise TypeError(f"{self.name}: {name} must be {node.dtype}, not {x.dtype}; convert it with astype")
        for condition, answer in (each for traced in (self._traced, *extensions) for each in traced.assumptions):
            if (
                all(symbol in bindings for symbol in condition.free_symbols())
                and condition.evaluate(bindings) != answer
            ):
                raise ValueError(
                    f"{self.name}: it was traced for sizes where {condition!r} is {answer}; got {bindings}"
                )
        return bindings

    def _tensor(self, name: str, value: TensorLike) -> Tensor:
        node = self._values[name]
        return beside(self.name, value, node.device, None if hasattr(value, "dtype") else node.dtype)

    def __call__(self, *args: Tree, **kwargs: Tree) -> Tree:
        names = list(self._arguments)
        args, numbers = (args[: len(names)], args[len(names) :]) if self._numbers else (args, ())
        given = dict(zip(names, args)) | kwargs
        if len(args) + len(kwargs) != len(names) or given.keys() != self._arguments.keys():
            raise TypeError(f"{self.name} takes the arguments {names}")
        places = leaf_names(self._arguments)
        tensors = containers.leaves(containers.map_leaves(self._tensor, places, given, compare=containers.check_same))
        inputs, written = [*tensors, *self._traced.captured], self._traced.written
        if written and overlaps_among(inputs, written)(inputs):
            raise ValueError(f"{self.name}: it writes to a tensor that shares memory with another of its inputs")
        return self._compiled(tensors, numbers)

    def _replay(self, tensors: Sequence[Tensor], numbers: Sequence[float]) -> Tree:
        bindings = self._bind(dict(zip(self._inputs, tensors))) | dict(zip(self._numbers, numbers, strict=True))
        return replay.run(self._traced, [*tensors, *self._traced.captured], bindings)

    def run(self, feeds: Mapping[str, TensorLike], fetches: str | Sequence[str]) -> Any:
        """The values with the names in `fetches`, as a list or a single tensor, given those in `feeds`.

        It runs only what the fetches need, and changes no tensor. Feeding a `named` value replaces its computation.
        """
        wanted = (fetches,) if isinstance(fetches, str) else tuple(fetches)
        if unknown := [name for name in (*feeds, *wanted) if name not in self._values]:
            raise KeyError(f"{self.name} has no value named {unknown[0]!r}; it has {list(self._values)}")
        key = (tuple(feeds), wanted)
        with self._lock:
            if key not in self._plans:
                if len(self._plans) >= 64:
                    del self._plans[next(iter(self._plans))]
                self._plans[key] = self._plan(*key)
            plan = self._plans[key]
        results = plan([self._tensor(name, value) for name, value in feeds.items()])
        return results[0] if isinstance(fetches, str) else results

    def _plan(self, fed: tuple[str, ...], wanted: tuple[str, ...]) -> Specialised:
        captured = dict(self._captured)
        program = Program(
            [*(self._values[name] for name in fed), *captured], [self._values[n] for n in wanted], self._order
        )
        if missing := [name for name, node in self._inputs.items() if node in program.nodes]:
            raise ValueError(f"{self.name}: fetching {list(wanted)} needs a feed for {missing}")
        extensions = [traced for nodes, traced in self._extensions if not nodes.isdisjoint(program.nodes)]

        def compute(tensors: Sequence[Tensor], _: object) -> list[Tensor]:
            bindings = self._bind(dict(zip(fed, tensors)), extensions)
            if unbound := [symbol for symbol in program.free_symbols() if symbol not in bindings]:
                raise ValueError(f"{self.name}: no feed gives the size {unbound[0]}")
            results = replay.interpret(program, [*tensors, *captured.values()], bindings)
            for result in results:
                result._mark_scalar()
            return results

        return Specialised(compute)

    def extend(self, f: Callable[..., Tree], **specs: TensorSpec | Shaped) -> None:
        """Adds what `f` computes. What has been compiled stays so, and calling the graph returns what it did.

        The parameters of `f` are the names of values in the graph, or of new inputs with these `specs`. It
        names its own values with `named`, or returns a dict of them.
        """
        with self._lock:
            new = {name: ir.placeholder(open_spec(spec), default_device()) for name, spec in specs.items()}
            known, names = self._values | new, parameter_names(f)
            if unknown := [name for name in names if name not in known]:
                raise KeyError(
                    f"{self.name} has no value named {unknown[0]!r}; give its spec, or use one of {list(known)}"
                )
            traced = _record(f, [known[name] for name in names])
            if traced.written:
                raise ValueError(f"{self.name}: an extension cannot write to the graph's values or to captured tensors")
            added = _named_values(traced)
            if not added:
                raise ValueError(f"{self.name}: the extension names nothing; return a dict, or use gputensor.named")
            joined = dict(
                zip(traced.program.inputs, [*(known[name] for name in names), *traced.program.inputs[len(names) :]])
            )
            for node in (own := ir.ancestry([node for _, node in added], set(joined))):
                joined[node] = node.reading([joined[each] for each in node.inputs])
            self._name_all([*new.items(), *((name, joined[node]) for name, node in added)])
            self._inputs |= new
            self._captured |= dict(zip(traced.program.inputs[len(names) :], traced.captured))
            self._extensions.append(({joined[node] for node in own}, traced))


def leaf_names(tree: Tree, prefix: str = "") -> Tree:
    """The container, with each leaf's name in its place."""
    children = containers.children(tree)
    if children is None:
        return prefix
    found = [leaf_names(child, f"{prefix}.{key}" if prefix else str(key)) for key, child in children.items()]
    return containers.refilled(tree, containers.leaves(found))


def _named_values(traced: Traced) -> list[tuple[str, Node]]:
    """Those marked by `named`, and the entries of a dict of results."""
    results, taken = _result_nodes(traced), dict(traced.names)
    entries = results.items() if isinstance(results, dict) else ()
    return traced.names + [(k, x) for k, x in entries if isinstance(k, str) and isinstance(x, Node) and k not in taken]


def trace(f: Callable[..., Tree], *specs: Tree) -> Graph:
    """The graph of `f` on arguments like these: `TensorSpec`s or example tensors, in any nested containers.

    Nothing is run, and shapes that cannot fit are an error here. The inputs are on the default device, or on an
    example's. A tensor that `f` captures is used as it is at each call.
    """
    if not callable(f):
        raise TypeError(f"trace: expected a function, got {type(f).__name__}")
    names = list(f._arguments) if isinstance(f, Graph) else parameter_names(f)
    names += [f"argument{place}" for place in range(len(names), len(specs))]
    node_for = lambda leaf: ir.placeholder(
        open_spec(leaf), leaf.device if isinstance(leaf, Tensor) else default_device()
    )
    nodes = containers.map_leaves(node_for, list(specs), stop=TensorSpec)
    title = f.name if isinstance(f, Graph) else getattr(inspect.unwrap(f), "__name__", type(f).__name__)
    return Graph._made(title, _record(f, nodes), dict(zip(names, nodes)))


def flat_graph(program: Program) -> Graph:
    """A graph that takes a program's inputs and then its run-time numbers, and returns a list of its outputs."""
    count = len(program.outputs)
    traced = Traced(program, count, [], [Result(False, place, (), 0) for place in range(count)])
    arguments = {f"argument{place}": node for place, node in enumerate(program.inputs)}
    return Graph._made("jit", traced, arguments, program.free_symbols())
