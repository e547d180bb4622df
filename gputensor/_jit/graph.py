"""`trace`, and the `Graph` that it makes: a function as data, with open sizes and named values."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

from .._api.operands import beside, tensor
from .._core import containers, dtypes
from .._core.blocks import Holding
from .._core.containers import Tree
from .._core.device import DeviceLike
from .._core.locks import fork_safe_lock
from .._core.settings import default_device
from .._core.shapes import Shaped, Spec
from .._core.symbolic import FreeSymbol, Symbol, resolve, same
from .._core.tensor import Tensor, TensorLike
from .._core.threads import context_variable
from .._ir import ir, printing, replay
from .._ir.aliasing import overlaps_among
from .._ir.ir import Node, Program
from .._ir.traced import Result, Traced
from .._ops import views
from . import examples, rewiring
from .compiling import Specialised
from .function import parameter_names
from .rewiring import Additions, Assumptions
from .specs import TensorSpec, open_spec, public_spec

Names: TypeAlias = str | Sequence[str] | Mapping[str, str]

_called: ContextVar[list[Graph] | None] = context_variable("gputensor.graphs", None)  # by a function that is traced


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


class _Weights(dict[str, Tensor]):
    """It refuses a new entry, which would never reach the graph. Its copies are plain dicts."""

    def __setitem__(self, name: str, value: Tensor) -> None:
        if self.get(name) is not value:  # as it is after `-=`
            self.update()

    def update(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a graph's weights change in place, as in weights[name][...] = value; or take dict(weights)")

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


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
        self._places = leaf_names(arguments)
        self._inputs = dict(zip(containers.leaves(self._places), traced.program.inputs))
        self._captured = dict(zip(traced.program.inputs[len(self._inputs) :], traced.captured))
        self._order = list(traced.nodes or traced.program.nodes)
        self._extensions: list[tuple[set[Node], Assumptions]] = []  # the nodes that each added, and what they need
        self._examples: dict[str, examples.Features] = {}  # of the arguments that may be given as records
        self._values: dict[str, Node] = {}
        self._plans: dict[object, Specialised] = {}
        self._lock = fork_safe_lock()
        self._name_all([*self._inputs.items(), *_named_values(traced.names, traced.result_nodes(dict(traced.names)))])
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
        results = self._traced.result_nodes(self._values)
        return containers.map_leaves(lambda x: public_spec(x) if isinstance(x, Node) else x, results)

    @property
    def names(self) -> dict[str, TensorSpec]:
        """Everything that `run` can feed or fetch: parameters, `named` values, and the keys of a dict of results."""
        return {name: public_spec(node) for name, node in self._values.items()}

    def _weight_inputs(self) -> dict[str, Node]:
        inputs = {name: node.inputs[0] if node.op is views.named else node for name, node in self._values.items()}
        return {name: node for name, node in inputs.items() if node in self._captured and dtypes.is_inexact(node.dtype)}

    @property
    def weights(self) -> dict[str, Tensor]:
        """The floating-point tensors that it captured under a name. Each call reads them, so train them in place.

        An imported model's have their names from its file. Give your own theirs with `named`.
        """
        return _Weights({name: self._captured[node] for name, node in self._weight_inputs().items()})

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

    if TYPE_CHECKING:  # `editing` and `_files` add these

        def replace(
            self, name: str, f: Callable[..., TensorLike], inputs: str | Sequence[str] | None = None
        ) -> Graph: ...
        def replace_op(self, op: str, f: Callable[..., Tree]) -> Graph: ...
        def cut(self, inputs: Names | None = None, outputs: Names | None = None) -> Graph: ...
        def to_bytes(self) -> bytes: ...
        @staticmethod
        def from_bytes(data: bytes, device: DeviceLike | None = None) -> Graph: ...

    def _bind(self, given: Mapping[str, Tensor], extensions: Sequence[Assumptions] = ()) -> dict[FreeSymbol, float]:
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
        for condition, answer in (each for assumed in (self._traced.assumptions, *extensions) for each in assumed):
            if (
                all(symbol in bindings for symbol in condition.free_symbols())
                and condition.evaluate(bindings) != answer
            ):
                own = {symbol: bindings[symbol] for symbol in condition.free_symbols()}
                rule = f"where {condition!r} is {answer}" if len(repr(condition)) < 40 else "other than these"
                cure = "Trace or load it again with these sizes fixed"
                raise ValueError(f"{self.name}: it was traced for sizes {rule}; got {own}. {cure}")
        return bindings

    def _tensor(self, name: str, value: TensorLike) -> Tensor:
        node = self._values[name]
        return beside(self.name, value, node.device, None if hasattr(value, "dtype") else node.dtype)

    def __call__(self, /, *args: Tree, **kwargs: Tree) -> Tree:
        return self._call(args, kwargs, ())

    def apply(self, weights: Mapping[str, TensorLike], /, *args: Tree, **kwargs: Tree) -> Tree:
        """Calls the graph with these in place of some of its `weights`, so that `grad` or `vmap` can vary them."""
        inputs = self._weight_inputs()
        if unknown := [name for name in weights if name not in inputs]:
            raise KeyError(f"{self.name} has no weight named {unknown[0]!r}; it has {_some(list(inputs))}")
        given = {name: self._tensor(name, x) for name, x in weights.items()}
        self._bind(given)
        captured = self._captured | {inputs[name]: x for name, x in given.items()}
        return self._call(args, kwargs, [captured[node] for node in self._traced.program.inputs if node in captured])

    def _call(self, args: Sequence[Tree], kwargs: dict[str, Tree], weights: Sequence[Tensor]) -> Tree:
        """`weights` is empty, or has a tensor for each that the function captured."""
        names = list(self._arguments)
        args, numbers = (args[: len(names)], args[len(names) :]) if self._numbers else (args, ())
        given = dict(zip(names, args)) | kwargs
        if len(args) + len(kwargs) != len(names) or given.keys() != self._arguments.keys():
            raise TypeError(f"{self.name} takes the arguments {names}")
        for key, features in self._examples.items():
            given[key] = examples.parsed(f"{self.name}: {key}", given[key], features, self._arguments[key])
        converted = containers.map_leaves(self._tensor, self._places, given, compare=containers.check_same)
        tensors = containers.leaves(converted)
        inputs, written = [*tensors, *(weights or self._traced.captured)], self._traced.written
        if written and overlaps_among(inputs, written)(inputs):
            raise ValueError(f"{self.name}: it writes to a tensor that shares memory with another of its inputs")
        return self._compiled([*tensors, *weights], numbers)

    def _replay(self, tensors: Sequence[Tensor], numbers: Sequence[float]) -> Tree:
        if (called := _called.get()) is not None:
            called.append(self)
        count = len(self._traced.program.inputs) - len(self._traced.captured)
        bindings = self._bind(dict(zip(self._inputs, tensors[:count]))) | dict(zip(self._numbers, numbers, strict=True))
        return replay.run(self._traced, [*tensors[:count], *(tensors[count:] or self._traced.captured)], bindings)

    def _nodes_named(self, names: Sequence[str]) -> list[Node]:
        if unknown := [name for name in names if name not in self._values]:
            raise KeyError(f"{self.name} has no value named {unknown[0]!r}; it has {_some(list(self._values))}")
        return [self._values[name] for name in names]

    def run(self, feeds: Mapping[str, TensorLike], fetches: str | Sequence[str]) -> Any:
        """The values with the names in `fetches`, as a list or a single tensor, given those in `feeds`.

        It runs only what the fetches need, and changes no tensor. Feeding a `named` value replaces its computation.
        """
        wanted = (fetches,) if isinstance(fetches, str) else tuple(fetches)
        self._nodes_named([*feeds, *wanted])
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
        given = self._nodes_named(fed)
        captured = {node: x for node, x in self._captured.items() if node not in given}
        program = Program([*given, *captured], self._nodes_named(wanted), self._order)
        if missing := [name for name, node in self._inputs.items() if node in program.nodes]:
            raise ValueError(f"{self.name}: fetching {list(wanted)} needs a feed for {missing}")
        extensions = [assumed for nodes, assumed in self._extensions if not nodes.isdisjoint(program.nodes)]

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
            added = Additions(self._captured)
            results = added.splice(f"{self.name}: an extension", f, [known[name] for name in names])
            if not (values := _named_values(added.names, results)):
                raise ValueError(f"{self.name}: the extension names nothing; return a dict, or use gputensor.named")
            self._name_all([*new.items(), *values])
            self._inputs, self._captured = self._inputs | new, added.captured
            self._extensions.append((set(added.nodes), added.assumptions))


def _some(names: list[str]) -> str:
    return str(names) if len(names) <= 40 else f"{names[:20] + names[-20:]} and {len(names) - 40} more"


def leaf_names(tree: Tree, prefix: str = "") -> Tree:
    """The container, with each leaf's name in its place."""
    children = containers.children(tree)
    if children is None:
        return prefix
    found = [leaf_names(child, f"{prefix}.{key}" if prefix else str(key)) for key, child in children.items()]
    return containers.refilled(tree, containers.leaves(found))


def _named_values(names: Sequence[tuple[str, Node]], results: Tree) -> list[tuple[str, Node]]:
    """Those marked by `named`, and the entries of a dict of results."""
    entries, taken = results.items() if isinstance(results, dict) else (), dict(names)
    return [*names, *((k, x) for k, x in entries if isinstance(k, str) and isinstance(x, Node) and k not in taken)]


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
    with Holding(_called, called := list[Graph]()):
        graph = Graph._made(title, rewiring.record(f, nodes), dict(zip(names, nodes)))
    own = set(graph._weight_inputs().values())
    unnamed = {id(x): node for node, x in graph._captured.items() if node not in own}
    for inner in dict.fromkeys(called):  # their weights keep their names
        for name, x in inner.weights.items():
            while name in graph._values and id(x) in unnamed:
                name = f"{inner.name}.{name}"
            if id(x) in unnamed:
                graph._values[name] = unnamed.pop(id(x))
    return graph


def flat_graph(program: Program) -> Graph:
    """A graph that takes a program's inputs and then its run-time numbers, and returns a list of its outputs."""
    count = len(program.outputs)
    traced = Traced(program, count, [], [Result(False, place, (), 0) for place in range(count)])
    arguments = {f"argument{place}": node for place, node in enumerate(program.inputs)}
    return Graph._made("jit", traced, arguments, program.free_symbols())
