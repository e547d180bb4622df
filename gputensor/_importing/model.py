"""Traces an importer into a `Graph` whose weights and values have the names that its file gives them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping

from .._api import standard as xp
from .._api.generator import Generator, default_rng
from .._core import containers, dtypes
from .._core.blocks import Holding
from .._core.containers import Tree
from .._core.device import Device
from .._core.dispatch import untransformed
from .._core.dtypes import HostArray
from .._core.errors import DeviceError, FormatError, TracingError, UnsupportedError
from .._core.polynomials import TooComplicated
from .._core.symbolic import blamed, is_symbolic
from .._core.tensor import Tensor
from .._distributed.context import Context
from .._files import Graph
from .._ir import ir
from .._ir.ir import Node
from .._ir.tracing import Trace, TracedArray, trace_function
from .._jit.editing import assembled
from .._jit.specs import TensorSpec, open_spec
from .._ops import basic
from . import known
from .known import NeedsValues


class Model:
    """The weights of one file, on a device. The graphs that are made with it share them.

    Args:
        file: What errors and profiles call it.
    """

    def __init__(self, file: str, device: Device) -> None:
        self.file, self.device = file, device
        self._weights: dict[str, Tensor] = {}
        self._trace: Trace | None = None
        self._names: dict[Node, str] = {}

    def constant(self, values: HostArray) -> Tensor:
        if values.size == 1:  # kernels take it by value, and the compiler folds it
            return basic.filled(values.reshape(()), values.shape, dtypes.as_dtype(values.dtype), self.device)
        with untransformed():
            return xp.asarray(values, device=self.device, copy=True)

    def weight(self, name: str, read: Callable[[], HostArray]) -> Tensor:
        """A tensor that training may change, unless it holds integers. It is read once."""
        if name not in self._weights:
            with untransformed():
                self._weights[name] = xp.asarray(read(), device=self.device, copy=True)
        if (evaluator := known.evaluator.get()) is not None and dtypes.is_inexact(self._weights[name].dtype):
            evaluator.weights.add(id(self._weights[name]))
        return self._weights[name]

    def stored(self, name: str, read: Callable[[], HostArray]) -> Tensor:
        """For a format that keeps constants among its weights. One with no axes, such as an epsilon, is a constant."""
        if name not in self._weights and not (values := read()).ndim:
            return self.constant(values)
        return self.weight(name, lambda: values)

    def generator(self, seed: float | None) -> Generator:
        with untransformed():
            return default_rng(None if seed is None else hash(seed) % (1 << 63), device=self.device)

    def value(self, name: str | None, x: Tree) -> Tree:
        """The result of a foreign op. In the outermost graph, it can be fetched, cut at or replaced by its name."""
        if not isinstance(x, Tensor) or self._trace is None:
            return x
        if not is_symbolic(x.shape) and x.size == 1 and (found := known.value(x)) is not None:
            return basic.filled(
                found.item() if found.dtype == object else found.reshape(()), x.shape, x.dtype, x.device
            )
        if name is None or type(x._array) is not TracedArray:
            return x
        if (node := self._trace.follow(x)) in self._names or node.op is ir.INPUT:
            node = self._trace.follow(x := basic.copy(x))
        self._names[node] = name
        return x

    @contextlib.contextmanager
    def at(self, op: str, place: int) -> Iterator[None]:
        """Blames a foreign op, by its place in the file, for the nodes that are made and the errors that are met."""
        try:
            with blamed((self.file, place)):
                yield
        except (MemoryError, DeviceError, RecursionError):
            raise
        except FormatError as error:
            raise type(error)(f"{op}: {error}") from error.__cause__
        except (TracingError, TooComplicated) as error:
            raise NeedsValues(f"{op}: {error}") from error
        except NotImplementedError as error:
            raise UnsupportedError(f"{op}: {error}") from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise FormatError(f"{op} is invalid: {error}") from error

    def graph(self, name: str, specs: Mapping[str, Tree], f: Callable[[dict[str, Tree]], dict[str, Tree]]) -> Graph:
        """The graph of a function from inputs to outputs, each by name. `specs` has a `TensorSpec` for each tensor."""
        evaluator, arguments, results = known.Evaluator(), dict[str, Tree](), dict[str, Tree]()

        def prepare(trace: Trace) -> Callable[[], Tree]:
            self._trace, self._names = trace, {}
            given = containers.map_leaves(lambda x: trace.argument(open_spec(x), self.device), specs, stop=TensorSpec)
            arguments.update(containers.map_leaves(trace.follow, given))

            def run() -> Tree:
                returned = containers.map_leaves(basic.copy, f(dict(given)))
                results.update(containers.map_leaves(trace.follow, returned))
                return returned

            return run

        try:
            with untransformed(), Context(device=self.device), Holding(known.evaluator, evaluator):
                traced = trace_function(prepare)
        finally:
            self._trace = None
        program, count = traced.program, len(containers.leaves(arguments))
        captured = dict(zip(program.inputs[count:], traced.captured))
        # An output is a copy only so that it shares no memory. Other ops may read the value that has its name.
        results |= {key: x.inputs[0] for key, x in results.items() if type(x) is Node and self._is(x.inputs[0], key)}
        rest = program.outputs[traced.count :]
        live = set(ir.ancestry([*containers.leaves(results), *rest[: len(traced.written)]], set())) - evaluator.fixed
        weights = {id(x): key for key, x in self._weights.items() if id(x) in evaluator.weights}
        names = {weights[id(x)]: node for node, x in captured.items() if id(x) in weights and node in live}
        names |= {key: node for node, key in self._names.items() if node in live}
        names |= {key: node for key, node in (results | arguments).items() if type(node) is Node}
        finals = dict(zip((program.inputs[place] for place in traced.written), rest))
        parts = finals, rest[len(finals) :], list(names.items()), captured, traced.assumptions, traced.nodes
        return assembled(name, arguments, results, *parts)

    def _is(self, node: Node, name: str) -> bool:
        return self._names.get(node) == name
