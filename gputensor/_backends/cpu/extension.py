"""Writes functions that CPython calls as it would those of an extension module, with no C compiler.

Every value is a 64-bit word. A routine holds each reference that it gets until it ends, and gives its caller a new one.
One that cannot finish *declines*, before it has changed anything, and the call goes to a Python function.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import compiler
from .instructions import LlvmFunction

HEAD = object.__basicsize__  # where the fields of an object start
_FAST_CALL_WITH_KEYWORDS = 0x82

Operand: TypeAlias = "Word | int"


def _text(x: Operand) -> str:
    return str(int(x) if isinstance(x, int) else x)  # as a bool or an enum is too


def _arithmetic(instruction: str) -> Callable[[Word, Operand], Word]:
    return lambda a, b: Word(a.text, a.text.integer(instruction, a, _text(b)))


def _comparison(test: str) -> Callable[[Word, Operand], Word]:
    return lambda a, b: Word(a.text, a.text.let(f"zext i1 {a.text.integer(f'icmp {test}', a, _text(b))} to i64"))


class Word:
    """An integer or an address. Comparisons give 0 or 1."""

    def __init__(self, text: LlvmFunction, name: str) -> None:
        self.text, self._name = text, name

    def __str__(self) -> str:
        return self._name

    __add__, __sub__, __mul__, __and__, __or__ = map(_arithmetic, ("add", "sub", "mul", "and", "or"))
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_comparison, ("eq", "ne", "slt", "sle", "sgt", "sge"))  # type: ignore[assignment]

    def _pointer(self) -> str:
        return self.text.let(f"inttoptr i64 {self} to ptr")

    def _test(self) -> str:
        return self.text.integer("icmp ne", self, 0)

    def load(self, offset: Operand = 0, bits: int = 64) -> Word:
        found = self.text.let(f"load i{bits}, ptr {(self + offset)._pointer()}, align 1")
        return Word(self.text, found if bits == 64 else self.text.let(f"sext i{bits} {found} to i64"))

    def __getitem__(self, place: Operand) -> Word:
        return self.load(place * 8)

    def store(self, offset: Operand, value: Operand) -> None:
        self.text.do(f"store i64 {value}, ptr {(self + offset)._pointer()}, align 1")

    def choose(self, if_set: Operand, if_zero: Operand) -> Word:
        return Word(self.text, self.text.let(f"select i1 {self._test()}, i64 {if_set}, i64 {if_zero}"))

    def call(self, *arguments: Operand, bits: int = 64) -> Word:
        """As a C function. `bits` are those of its result."""
        found = self.text.let(f"call i{bits} {self._pointer()}({', '.join(f'i64 {each}' for each in arguments)})")
        return Word(self.text, found if bits == 64 else self.text.let(f"sext i{bits} {found} to i64"))

    def as_float(self) -> Word:
        """The bits of the nearest double."""
        return Word(self.text, self.text.let(f"bitcast double {self.text.let(f'sitofp i64 {self} to double')} to i64"))

    @property
    def type(self) -> Word:
        return self.load(HEAD - 8)


class Variable:
    def __init__(self, text: LlvmFunction, place: str) -> None:
        self._text, self._place = text, place

    def get(self) -> Word:
        return Word(self._text, self._text.let(f"load i64, ptr {self._place}"))

    def set(self, value: Operand) -> None:
        self._text.do(f"store i64 {value}, ptr {self._place}")


class Routine:
    """One function. Its code is the same in every process, since all addresses come from a table.

    Attributes:
        words: Those that `Module.function` was given, from place 0.
    """

    def __init__(self, module: Module) -> None:
        self._module, self._text = module, LlvmFunction()
        self._prologue: list[str] = []
        self._held: list[Variable] = []
        self._result = self.variable(0)
        own, self.arguments, self.count, self.keywords = (Word(self._text, f"%{name}") for name in "sank")
        state = own.load(HEAD)
        self._table, self._fallback, self.words = state[0], state[1], state + 16

    def word(self, value: int) -> Word:
        return Word(self._text, str(value))

    def _allocate(self, words: int) -> str:
        self._prologue.append(f"  {(name := self._text.name())} = alloca [{words} x i64], align 16")
        return name

    def variable(self, initial: Operand = 0) -> Variable:
        variable = Variable(self._text, place := self._allocate(1))
        self._prologue.append(f"  store i64 0, ptr {place}")
        variable.set(initial)
        return variable

    def buffer(self, values: Sequence[Operand]) -> Word:
        address = Word(self._text, self._text.let(f"ptrtoint ptr {self._allocate(len(values))} to i64"))
        for place, value in enumerate(values):
            address.store(8 * place, value)
        return address

    def address(self, value: int) -> Word:
        return self._table[self._module.addresses.setdefault(value, len(self._module.addresses))]

    def object(self, value: Any) -> Word:
        self._module.kept.append(value)
        return self.address(id(value))

    def address_of(self, name: str) -> Word:
        """Of a function of Python's C API."""
        return self.address(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0)

    def api(self, name: str, *arguments: Operand, bits: int = 64) -> Word:
        return self.address_of(name).call(*arguments, bits=bits)

    def copy(self, target: Word, source: Word, size: Word) -> None:
        self.address(ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0).call(target, source, size)

    # Control flow.

    def _label(self) -> str:
        return "to." + self._text.name()[1:]

    def _branch(self, condition: Word, otherwise: str) -> None:
        self._text.do(f"br i1 {condition._test()}, label %{(onward := self._label())}, label %{otherwise}")
        self._text.begin(onward)

    def _jump(self, target: str, then: str | None = None) -> None:
        self._text.do(f"br label %{target}")
        self._text.begin(then or self._label())

    @contextlib.contextmanager
    def when(self, condition: Word) -> Iterator[None]:
        self._branch(condition, after := self._label())
        yield
        self._jump(after, after)

    @contextlib.contextmanager
    def each(self, count: Word) -> Iterator[Word]:
        """Nothing may be held inside."""
        counter, top, after = self.variable(0), self._label(), self._label()
        self._jump(top, top)
        self._branch((place := counter.get()) < count, after)
        yield place
        counter.set(place + 1)
        self._jump(top, after)

    def require(self, condition: Word) -> None:
        """Declines unless it holds."""
        self._branch(condition, "decline")

    def check(self, condition: Word) -> None:
        """Unless it holds, an error is set, which is raised."""
        self._branch(condition, "end")

    def finish(self, result: Word) -> None:
        self._result.set(self.new_reference(result))
        self._jump("end")

    # References.

    def new_reference(self, value: Word) -> Word:
        self.api("Py_IncRef", value)
        return value

    def hold(self, found: Word) -> Word:
        """Takes over a new reference, or raises the error that left it null."""
        self._held.append(self.variable(found))
        self.check(found)
        return found

    def attempt(self, succeeded: Word) -> None:
        """After an ordinary error it declines, so that Python's function can word that."""
        with self.when(succeeded == 0):
            self.check(self.api("PyErr_ExceptionMatches", self.object(Exception), bits=32))
            self.api("PyErr_Clear")
            self._jump("decline")

    def call(self, function: Word, *arguments: Word) -> Word:
        """A new reference, or null."""
        return self.api("PyObject_Vectorcall", function, self.buffer(arguments or [0]), len(arguments), 0)

    def source(self, name: str) -> str:
        self._jump("decline", "decline")
        self._result.set(self.api("PyObject_Vectorcall", self._fallback, self.arguments, self.count, self.keywords))
        self._jump("end", "end")
        for each in self._held:
            with self.when(reference := each.get()):
                self.api("Py_DecRef", reference)
        self._text.do(f"ret i64 {self._result.get()}")
        entry, *rest = self._text.lines
        return "\n".join([f"define i64 @{name}(i64 %s, i64 %a, i64 %n, i64 %k) {{", entry, *self._prologue, *rest, "}"])


class _Definition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_new_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)


class Module:
    """Compiles routines, each of which a function writes. It is never freed, and nor is anything that they use."""

    def __init__(self, writers: Sequence[Callable[[Routine], None]]) -> None:
        self.addresses: dict[int, int] = {}
        self.kept: list[object] = []
        names, sources = [write.__name__ for write in writers], []
        for write in writers:
            write(routine := Routine(self))
            sources.append(routine.source(f"routine.{write.__name__}"))
        code = compiler.compile_functions("\n".join(sources), *(f"routine.{name}" for name in names), level=1)
        self._code, self._table = dict(zip(names, code)), np.array([*self.addresses], np.uint64)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # objects are still used while the interpreter exits

    def function(self, routine: str, fallback: Callable[..., Any], words: Sequence[object]) -> Any:
        """Among its `words`, an array stands for the address of its data, and any object but an `int` for its own."""
        given = [self._table, fallback, *words]
        state = [x.ctypes.data if type(x) is np.ndarray else x if isinstance(x, int) else id(x) for x in given]
        name = getattr(fallback, "__name__", routine).encode()
        definition = _Definition(name, self._code[routine], _FAST_CALL_WITH_KEYWORDS, None)
        self.kept += definition, given
        make = _new_function(("PyCFunction_NewEx", ctypes.pythonapi))
        return make(ctypes.addressof(definition), np.array(state, np.uint64), None)

    @staticmethod
    def as_method(function: Callable[..., Any]) -> Any:
        """As an attribute of a class it is given the instance, as a Python function would be."""
        return _new_method(("PyInstanceMethod_New", ctypes.pythonapi))(function)
