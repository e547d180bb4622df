"""What the library asks of the front end, in the middle of a native call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..._core import containers
from ..._core.dtypes import HostArray
from ..._core.tensor import Tensor
from ..._ir.tracing import Trace
from . import attributes, draws, folding, library
from .reading import Mode, Reading
from .values import Unsupported, Value


class Hooks:
    """A `tracing.Host`."""

    def __init__(self, r: Reading) -> None:
        self._r = r

    def value_of(self, trace: Trace, tensor: Tensor) -> HostArray | None:
        return folding.insisted(trace, self._r.outside, tensor)

    def attribute(self, owner: object, name: str) -> object:
        r = self._r
        if r.mode is Mode.GRAPH and owner in r.outside and not r.heap.journal(attributes.namespace(r, owner)):
            return None  # the graph reads it on each call
        found = library.Binding(r, passing=True).bind(attributes.load(r, owner, name))
        for leaf in containers.leaves(found) if owner in r.outside and name == "params" else ():
            if leaf not in r.outside:
                raise Unsupported("it gives an optimiser a parameter that it has just made")
            r.outside.pin(leaf)  # the optimiser's state belongs to this very tensor
        return found

    def draw(
        self, owner: Value, name: str, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[object] | None:
        r = self._r
        if owner not in r.outside:
            draws.check_certain(r, "draws random numbers")
            r.heap.changes += 1
            return None  # it was made from a seed in this call, so its draws are constants
        given = [_plain(r, each) for each in args], {key: _plain(r, each) for key, each in kwargs.items()}
        drawn = draws.draw(r, owner._host, name, *given)
        return (library.Binding(r, passing=True).bind(drawn),)


def _plain(r: Reading, value: object) -> Value:
    return value._read("a parameter of a draw")[()] if type(value) is Tensor else library.unbound(r, value)
