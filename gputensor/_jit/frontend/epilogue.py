"""The part of the script that follows the program: it makes the stores and the calls, and builds the result."""

from __future__ import annotations

import collections
import functools
import types
from collections.abc import Hashable, Sequence
from typing import Any

from ..._core.tensor import READ_ONLY, Tensor
from ..._ir.traced import Result
from ..._ir.tracing import TracedArray
from ..._ops import basic, views
from . import attributes, heap, origins, trees
from .heap import Mutation, Stores, base_of, raw_copy
from .numbers import Computed
from .paths import family, is_scalar
from .predicates import Predicate
from .reading import Reading, describe
from .rows import Block
from .values import (
    MISSING,
    NUMBERS,
    Call,
    Choice,
    Late,
    Masked,
    NumPyArray,
    Section,
    Unsupported,
    Value,
    Varying,
    is_constant,
    kind_of,
)


def _as_numpy(x: Tensor) -> Value:
    return x.numpy()[()] if x._is_scalar else x.numpy()


def _viewed(base: Tensor, path: views.Path, traits: int) -> Tensor:
    return views.through(base, path)._with_traits(traits)


def _slice(start: int, length: int, step: int) -> slice:
    stop = start + length * step
    return slice(start, stop if stop >= 0 else None, step) if length > 0 else slice(0)


def _blank(kind: type, base: Any, *arguments: Value) -> Value:
    """An empty instance, made by its built-in base alone."""
    base.__init__(made := base.__new__(kind), *arguments)
    return made


class Epilogue:
    """Of one reading.

    Attributes:
        tensors: The traced ones that it needs from the program.
    """

    def __init__(self, r: Reading, result: Value) -> None:
        self._r, self._script = r, r.outside.script
        self.tensors: list[Tensor] = []
        self._tensor_names: list[str] = []
        self._reads: list[str] = []  # which may wait for the device, and find an error, so they come before any change
        self._lines: list[str] = []
        self._names: dict[int, tuple[str, Value]] = {}
        self._has_blocks = False
        self._references = trees.references(r, [result])
        for entry in r.heap.log:
            if isinstance(entry, Call):
                self._call(entry)
            elif entry.owner in r.outside:
                self._change(entry, r.outside.source(entry.owner).name)
        self._lines.append(f"return {self._value(result)}")
        r.top.check_lent()
        if len({id(x) for x, _ in r.top.lent} & {id(x._root) for x in self.tensors}) + self._has_blocks > 1:
            raise Unsupported("it keeps an array both in a list that a compiled loop has made, and outside it")

    def lines(self, results: Sequence[Result], inputs: Sequence[str], outputs: str) -> list[str]:
        """Given where each of its tensors is, and the names of the program's inputs and of its outputs."""
        lines = []
        for name, x, (from_input, place, path, traits) in zip(self._tensor_names, self.tensors, results):
            base = inputs[place] if from_input else f"{outputs}[{place}]"
            if path:
                base = self._script.call(_viewed, base, self._script.constant(path), str(traits))
            elif not from_input and (traits & READ_ONLY or not x.ndim):
                base += f"._with_traits({traits})"
            lines.append(f"{name} = {base}")
        return lines + self._reads + self._lines

    def _named(self, value: Value, expression: str, lines: list[str] | None = None) -> str:
        self._names[id(value)] = (name := self._script.variable()), value
        (self._lines if lines is None else lines).append(f"{name} = {expression}")
        return name

    def _holds(self, predicate: Predicate) -> str:
        if self._r.top.whole.implies(predicate):
            return "True"
        if id(predicate) in self._names:
            return self._names[id(predicate)][0]
        return self._named(predicate, f"bool({self._value(self._r.condition(predicate))})", self._reads)

    def _where(self, path: Predicate, statement: str) -> None:
        self._lines.append(statement if (test := self._holds(path)) == "True" else f"if {test}: {statement}")

    def _change(self, entry: Stores | Mutation, owner: str) -> None:
        if not entry.path & self._r.top.whole:
            return
        with self._r.along(entry.path & self._r.top.whole):
            if isinstance(entry, Mutation):
                self._where(entry.path, self._script.call(entry.function, owner, *map(self._value, entry.arguments)))
            for key, value in entry.values.items() if isinstance(entry, Stores) else ():
                self._where(entry.path, self._store(entry.owner, owner, key, value))

    def _store(self, owner: Value, name: str, key: Hashable, value: Value) -> str:
        key_name, text = self._key(key), self._value(value)
        if value is not MISSING and (type(owner) is dict or key is heap.CELL):
            return f"{name}.cell_contents = {text}" if key is heap.CELL else f"{name}[{key_name}] = {text}"
        return self._script.call(heap.write, name, key_name, text)

    def _key(self, key: Value) -> str:
        is_real = (
            is_constant(key)
            or key in self._r.outside
            or type(key) in (types.MemberDescriptorType, types.GetSetDescriptorType)
        )
        return self._script.constant(key) if is_real else self._value(key)

    def _call(self, call: Call) -> str:
        if id(call) in self._names:
            return self._names[id(call)][0]
        if not (path := call.path & self._r.top.whole):
            return "None"
        with self._r.along(path):
            arguments = [*map(self._value, call.arguments)]
            arguments += [f"**{{{self._script.constant(k)}: {self._value(x)}}}" for k, x in call.keywords.items()]
        text, test = self._script.call(call.function, *arguments), self._holds(path)
        return self._named(call, text if test == "True" else f"{text} if {test} else None")

    def _value(self, value: Value) -> str:
        """An expression, which has no effect."""
        r = self._r
        if id(value) in self._names:
            return self._names[id(value)][0]
        if value in r.outside:
            return r.outside.source(value).name
        if is_constant(value) or value is MISSING:
            return self._script.constant(value)
        kind = type(value)
        if kind is Varying:
            return value.name  # type: ignore[no-any-return]
        if kind is Tensor:
            return self._tensor(value)
        if kind is Computed:
            return self._named(value, f"{self._value(value.tensor)}.item()", self._reads)
        if kind is NumPyArray:
            return self._named(value, self._script.call(_as_numpy, self._value(value.tensor)), self._reads)
        if kind is Late:
            return self._call(value.call)
        if kind is Choice:
            return self._choice(value)
        if kind is Masked:
            return self._selection(value)
        if kind is Block:
            return self._block(value)
        if kind is Section:
            return self._section(value)
        if kind is slice:
            return f"slice({self._value(value.start)}, {self._value(value.stop)}, {self._value(value.step)})"
        with r.along(r.top.whole):
            return self._object(value)

    def _tensor(self, x: Tensor) -> str:
        if type(x._array) is not TracedArray:
            return self._script.constant(x)  # one of the library's own
        if self._r.top.trace.is_stand_in(x._root) and not x._is_scalar:
            raise Unsupported("it keeps a view at an index that depends on values")
        self._names[id(x)] = (name := self._script.variable()), x
        self.tensors.append(x)
        self._tensor_names.append(name)
        return name

    def _selection(self, value: Masked) -> str:
        if value.gathered is not None:
            return self._value(value.gathered)
        text = f"{self._value(value.full)}[{self._value(value.mask)}]"
        return self._named(value, text if value.kind is Tensor else self._script.call(_as_numpy, text), self._reads)

    def _number(self, x: int | Tensor) -> str:
        return self._value(x if isinstance(x, int) else Computed(basic.copy(x)))

    def _block(self, value: Block) -> str:
        length, sample, self._has_blocks = value.extent.length, value.sample, True
        if type(sample) is tuple:
            return self._named(value, f"[*zip({', '.join(map(self._value, value.columns()))})]", self._reads)
        whole = self._value(NumPyArray(value.tensor) if kind_of(sample) not in (Tensor, *NUMBERS) else value.tensor)
        part = f"{whole}[:{self._number(length)}]"
        return self._named(value, f"{part}.tolist()" if kind_of(sample) in NUMBERS else f"[*{part}]", self._reads)

    def _section(self, value: Section) -> str:
        parts = [
            "slice(None)"
            if span is None
            else self._number(span.start)
            if span.extent is None
            else self._script.call(_slice, self._number(span.start), self._number(span.extent.length), str(span.step))
            for span in value.spans
        ]
        base = self._value(value.base if value.kind is Tensor else NumPyArray(value.base))
        return self._named(value, f"{base}[{', '.join(parts)}]", self._reads)

    def _is_unshared(self, value: Value) -> bool:
        if is_scalar(value):
            return type(value) is Tensor or type(value) is Computed
        x = value if type(value) is Tensor else value.tensor
        is_traced = type(x._root._array) is TracedArray and not self._r.top.trace.is_stand_in(x._root)
        return is_traced and self._references[id(x._root)] == 1 and self._references[id(value)] <= 1

    def _choice(self, choice: Choice) -> str:
        """The device picks, which needs no wait, unless it matters which object the result is."""
        r = self._r
        with r.along(r.top.whole if self._references[id(choice)] > 1 else r.path):
            left = [(predicate, each) for predicate, each in choice.alternatives if predicate & r.path]
        if len(left) == 1:
            return self._value(left[0][1])
        is_alike = len(families := {family(each) for _, each in left}) == 1 and None not in families
        if (
            is_alike
            and all(self._is_unshared(each) for _, each in left)
            and not any(type(x) is Tensor and x._is_read_only for _, x in left)
        ):
            self._names[id(choice)] = (name := self._value(r.selected(left))), choice
            return name
        *others, last = (self._value(each) for _, each in left)
        tests = [f"{text} if {self._holds(predicate)} else " for text, (predicate, _) in zip(others, left)]
        return f"({''.join(tests)}{last})"

    def _object(self, value: Value) -> str:
        """One that the function made. It is built as it was when it was last changed for real, and then changed."""
        kind, call, constant = type(value), self._script.call, self._script.constant
        if kind is types.MethodType:
            return call(kind, self._value(value.__func__), self._value(value.__self__))
        if kind is functools.partial:
            function, args, keywords = map(self._value, (value.func, value.args, value.keywords))
            return self._named(value, call(kind, function, f"*{args}", f"**{keywords}"))
        if not trees.is_rebuildable(value) or origins.is_numpys(kind):
            raise Unsupported(f"a {describe(value)} that it has made outlives the call")
        if isinstance(value, tuple):
            parts = f"({''.join(f'{self._value(each)}, ' for each in tuple.__iter__(value))})"
            return parts if kind is tuple else self._named(value, call(tuple.__new__, constant(kind), parts))
        base, arguments = trees.builtin_base(kind), []
        if base is collections.defaultdict or base is collections.deque:
            arguments = (
                ["()", constant(value.maxlen)] if base is collections.deque else [self._value(value.default_factory)]
            )
        text = (
            "[]" if kind is list else "{}" if kind is dict else call(_blank, constant(kind), constant(base), *arguments)
        )
        self._fill(value, name := self._named(value, text), base_of(value))
        return name

    def _fill(self, value: Value, name: str, base: Value) -> None:
        r, call = self._r, self._script.call
        if base is not None and issubclass(base, dict):
            for key, each in raw_copy(value).items():
                self._lines.append(self._store(value, name, key, each))
        elif base is not None and (parts := [*map(self._key if base is set else self._value, raw_copy(value))]):
            self._lines.append(call(base.update if base is set else base.extend, name, f"[{', '.join(parts)}]"))
        for slot in trees.slots(type(value)):
            if (each := heap.read(value, slot)) is not MISSING:
                self._lines.append(self._store(value, name, slot, each))
        if (space := attributes.namespace(r, value)) is not None and (space or r.heap.journal(space)):
            self._fill(space, self._named(space, call(object.__getattribute__, name, "'__dict__'")), dict)
        for entry in r.heap.journal(value):
            self._change(entry, name)
