"""CPython's bytecode, of any supported version, as a small instruction set that does not change."""

from __future__ import annotations

import dis
import functools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

VERSION = sys.version_info[:2]
IS_SUPPORTED = sys.implementation.name == "cpython" and VERSION <= (3, 14)


class Apply(NamedTuple):
    """Pops values and calls a function on them. A string names an operation that Python has no function for."""

    function: Callable[..., Any] | str
    order: tuple[int, ...]  # for each argument, its place among the popped values
    results: int | None  # how many to push, or None for each item of the result


class Handler(NamedTuple):
    target: int
    depth: int  # of the stack
    pushes_offset: bool


class Instruction(NamedTuple):
    """`name` is that of the machine's method. `target` is where it may jump."""

    name: str
    argument: Any = None
    target: int | None = None
    line: int = 0
    handler: Handler | None = None


_Steps: TypeAlias = Iterable[Instruction]
_POP, _NULL = Instruction("pop"), Instruction("null")
_BINARY = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow", "@": "matmul"},
    **{"&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift"},
}
_OPERATORS = {
    **{symbol: getattr(operator, f"__{name}__") for symbol, name in _BINARY.items()},
    **{f"{symbol}=": getattr(operator, f"__i{name}__") for symbol, name in _BINARY.items()},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne},
    "[]": operator.getitem,
}
_CONVERSIONS = (None, str, repr, ascii)
_COMMON_CONSTANTS = (AssertionError, NotImplementedError, tuple, all, any)
_FUNCTION_PARTS = {1: "__defaults__", 2: "__kwdefaults__", 4: None, 8: "__closure__", 16: None}


def _apply(function: Callable[..., Any] | str, order: int | tuple[int, ...], results: int | None = 1) -> Instruction:
    return Instruction("apply", Apply(function, tuple(range(order)) if isinstance(order, int) else order, results))


def _const(value: object) -> Instruction:
    return Instruction("const", value)


def _copy(depth: int) -> Instruction:
    return Instruction("copy", depth)


def _swap(depth: int) -> Instruction:
    return Instruction("swap", depth)


_SIMPLE: dict[str, list[Instruction]] = {
    **{name: [] for name in ("NOP", "RESUME", "PRECALL", "EXTENDED_ARG", "NOT_TAKEN", "COPY_FREE_VARS", "KW_NAMES")},
    "END_SEND": [],
    "END_FOR": [_POP] * (VERSION == (3, 12)),
    "POP_TOP": [_POP],
    "POP_ITER": [_POP],
    "PUSH_NULL": [_NULL],
    "RETURN_GENERATOR": [_const(None)],
    "RETURN_VALUE": [Instruction("finish")],
    "LOAD_ASSERTION_ERROR": [_const(AssertionError)],
    "UNARY_POSITIVE": [_apply(operator.pos, 1)],
    "UNARY_NEGATIVE": [_apply(operator.neg, 1)],
    "UNARY_INVERT": [_apply(operator.invert, 1)],
    "UNARY_NOT": [_apply(operator.not_, 1)],
    "TO_BOOL": [_apply(bool, 1)],
    "BINARY_SUBSCR": [_apply(operator.getitem, 2)],
    "STORE_SUBSCR": [_apply(operator.setitem, (1, 2, 0), 0)],
    "DELETE_SUBSCR": [_apply(operator.delitem, 2, 0)],
    "BINARY_SLICE": [_apply(slice, 2), _apply(operator.getitem, 2)],
    "STORE_SLICE": [_apply(slice, 2), _apply(operator.setitem, (1, 2, 0), 0)],
    "GET_ITER": [_apply(iter, 1)],
    "GET_YIELD_FROM_ITER": [_apply(iter, 1)],
    "GET_LEN": [_copy(1), _apply(len, 1)],
    "LIST_TO_TUPLE": [_apply(tuple, 1)],
    "FORMAT_SIMPLE": [_apply(format, 1)],
    "FORMAT_WITH_SPEC": [_apply(format, 2)],
    "MATCH_MAPPING": [_copy(1), _apply("is_mapping", 1)],
    "MATCH_SEQUENCE": [_copy(1), _apply("is_sequence", 1)],
    "MATCH_KEYS": [_copy(2), _copy(2), _apply("match_keys", 2)],
    "PUSH_EXC_INFO": [Instruction("begin_handler")],
    "POP_EXCEPT": [Instruction("end_handler")],
    "CHECK_EXC_MATCH": [_copy(2), _apply(isinstance, (1, 0))],
    "RERAISE": [Instruction("throw", 1)],
    "WITH_EXCEPT_START": [_copy(4), _copy(2), _apply("exit", 2)],
    "BEFORE_WITH": [
        *(_copy(1), _const("__exit__"), _apply("special", 2), _swap(2)),
        *(_const("__enter__"), _apply("special", 2), _apply(operator.call, 1)),
    ],
}


def _jump(name: str, target: int) -> _Steps:
    if name.endswith("_OR_POP"):
        return _copy(1), Instruction("branch", "TRUE" in name, target), _POP
    if name.endswith("NONE"):
        return _const(None), _apply(operator.is_, 2), Instruction("branch", "NOT" not in name, target)
    return [Instruction("branch", "TRUE" in name, target) if "_IF_" in name else Instruction("jump", None, target)]


def _function(flags: int) -> Iterator[Instruction]:
    yield Instruction("function")
    for flag in (8, 4, 2, 1):
        if flags & flag:
            yield from (_const(_FUNCTION_PARTS[flag]), _apply("equip", 3))


def _steps(name: str, number: int, value: Any, text: str, keywords: tuple[str, ...]) -> _Steps:
    """What one of CPython's instructions does. A call has NULL in either of its first two places, or in neither."""
    if name in _SIMPLE:
        return _SIMPLE[name]
    if "JUMP" in name:
        return _jump(name, value)
    match name.replace("_BORROW", ""):
        case "LOAD_CONST" | "LOAD_SMALL_INT":
            return [_const(value)]
        case "RETURN_CONST":
            return _const(value), Instruction("finish")
        case "LOAD_COMMON_CONSTANT":
            return [_const(_COMMON_CONSTANTS[number])]
        case "COPY" | "SWAP":
            return [Instruction(name.lower(), number)]
        case "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_CLOSURE":
            return [Instruction("load", number)]
        case "STORE_FAST":
            return [Instruction("store", number)]
        case "LOAD_FAST_LOAD_FAST" | "STORE_FAST_LOAD_FAST" | "STORE_FAST_STORE_FAST":
            first, second = (word.lower() for word in name.split("_") if word in ("LOAD", "STORE"))
            return Instruction(first, number >> 4), Instruction(second, number & 15)
        case "DELETE_FAST":
            return Instruction("load", number), _POP, Instruction("missing"), Instruction("store", number)
        case "LOAD_FAST_AND_CLEAR":
            return Instruction("peek", number), Instruction("missing"), Instruction("store", number)
        case "MAKE_CELL":
            return Instruction("peek", number), _apply("cell", 1), Instruction("store", number)
        case "LOAD_DEREF":
            return Instruction("load", number), _apply("read_cell", 1)
        case "STORE_DEREF" | "DELETE_DEREF":
            absent = [Instruction("missing")] * (name == "DELETE_DEREF")
            return *absent, Instruction("load", number), _apply("write_cell", (1, 0), 0)
        case "LOAD_GLOBAL":
            return *[_NULL] * (number & 1), Instruction("load_global", value)
        case "STORE_GLOBAL":
            return Instruction("globals"), _const(value), _apply(operator.setitem, (1, 2, 0), 0)
        case "DELETE_GLOBAL":
            return Instruction("globals"), _const(value), _apply(operator.delitem, 2, 0)
        case "LOAD_ATTR" | "LOAD_METHOD":
            is_method = name == "LOAD_METHOD" or (VERSION > (3, 11) and bool(number & 1))
            return _const(value), _apply(getattr, 2), *(_NULL, _swap(2)) * is_method
        case "LOAD_SUPER_ATTR":
            return _apply(operator.call, 3), _const(value), _apply(getattr, 2), *(_NULL, _swap(2)) * (number & 1)
        case "LOAD_SPECIAL" if number < 2:
            return _const(("__enter__", "__exit__")[number]), _apply("special", 2), _NULL, _swap(2)
        case "STORE_ATTR":
            return _const(value), _apply(setattr, (1, 2, 0), 0)
        case "DELETE_ATTR":
            return _const(value), _apply(delattr, 2, 0)
        case "BINARY_OP":
            return [_apply(_OPERATORS[text], 2)]
        case "COMPARE_OP":
            return _apply(_OPERATORS[value], 2), *[_apply(bool, 1)] * text.startswith("bool")
        case "IS_OP":
            return [_apply(operator.is_not if number else operator.is_, 2)]
        case "CONTAINS_OP":
            return _apply(operator.contains, (1, 0)), *[_apply(operator.not_, 1)] * number
        case "BUILD_TUPLE" | "BUILD_LIST" | "BUILD_SET" | "BUILD_STRING":
            return [_apply(name.lower(), number)]
        case "BUILD_MAP":
            return [_apply("build_dict", 2 * number)]
        case "BUILD_CONST_KEY_MAP":
            return [_apply("build_keyed", (number, *range(number)))]
        case "BUILD_SLICE":
            return [_apply(slice, number)]
        case "LIST_APPEND" | "LIST_EXTEND" | "SET_ADD" | "SET_UPDATE" | "DICT_UPDATE":
            kind, method = name.lower().split("_")
            return _copy(number + 1), _apply(getattr({"list": list, "set": set, "dict": dict}[kind], method), (1, 0), 0)
        case "DICT_MERGE":
            return _copy(number + 1), _apply("merge_keywords", (1, 0), 0)
        case "MAP_ADD":
            return _copy(number + 2), _apply(operator.setitem, (2, 0, 1), 0)
        case "UNPACK_SEQUENCE":
            return _const(number), _const(None), _apply("unpack", 3, None)
        case "UNPACK_EX":
            return _const(number & 255), _const(number >> 8), _apply("unpack", 3, None)
        case "FORMAT_VALUE":
            converted = [_swap(2), _apply(_CONVERSIONS[number & 3] or str, 1), _swap(2)] * bool(number & 3)
            return *[_const("")] * (not number & 4), *converted, _apply(format, 2)
        case "CONVERT_VALUE":
            return [_apply(value, 1)]
        case "CALL_INTRINSIC_1" if text in ("INTRINSIC_LIST_TO_TUPLE", "INTRINSIC_UNARY_POSITIVE"):
            return _SIMPLE[text.removeprefix("INTRINSIC_")]
        case "CALL":
            return _const(keywords), Instruction("call", number)
        case "CALL_KW":
            return [Instruction("call", number)]
        case "CALL_FUNCTION_EX":
            return *[_NULL] * (VERSION < (3, 14) and not number & 1), Instruction("call_spread")
        case "MAKE_FUNCTION":
            return _function(number)
        case "SET_FUNCTION_ATTRIBUTE":
            return _const(_FUNCTION_PARTS[number]), _apply("equip", 3)
        case "FOR_ITER":
            return [Instruction("advance", "keep" if VERSION > (3, 11) else "pop", value)]
        case "SEND":
            return _apply("nothing_sent", 1, 0), Instruction("advance", "result", value)
        case "YIELD_VALUE":
            return [Instruction("suspend")]
        case "RAISE_VARARGS":
            return [Instruction("throw", number)]
        case "MATCH_CLASS":
            return _const(number), _apply("match_class", 4)
        case "IMPORT_NAME":
            return _const(value), Instruction("globals"), _apply("import", 4)
        case "IMPORT_FROM":
            return _copy(1), _const(value), _apply(getattr, 2)
    return [Instruction("refuse", name)]


def _handlers(code: types.CodeType, given: list[dis.Instruction]) -> list[Any]:
    """Less the one that newer versions put around all of a generator, which only rewords `StopIteration`."""
    implicit = {x.offset for x in given if "STOPITERATION_ERROR" in x.argrepr or x.opname == "CLEANUP_THROW"}
    return [entry for entry in dis.Bytecode(code).exception_entries if entry.target not in implicit]  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=1024)
def decoded(code: types.CodeType, filename: str) -> tuple[Instruction, ...]:
    """Code objects from different files can be equal, so the cache needs the name too."""
    given, line = list(dis.get_instructions(code)), code.co_firstlineno
    entries, places = _handlers(code, given), {}
    made: list[tuple[Instruction, int, Any]] = []
    keywords: tuple[str, ...] = ()
    for each in given:
        places[each.offset], line = len(made), (each.positions and each.positions.lineno) or line
        entry = next((entry for entry in entries if entry.start <= each.offset < entry.end), None)
        made += [(x, line, entry) for x in _steps(each.opname, each.arg or 0, each.argval, each.argrepr, keywords)]
        if each.opname in ("KW_NAMES", "CALL"):
            keywords = code.co_consts[each.arg or 0] if each.opname == "KW_NAMES" else ()
    return tuple(
        Instruction(
            step.name,
            step.argument,
            None if step.target is None else places[step.target],
            line,
            entry and Handler(places[entry.target], entry.depth, entry.lasti),
        )
        for step, line, entry in made
    )
