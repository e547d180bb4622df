"""Turns LLVM IR into machine code for this processor."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import re
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ..._core.errors import DeviceError
from ..._core.locks import fork_safe_lock
from ..._core.threads import uninterrupted
from .. import disk_cache

if TYPE_CHECKING:
    from llvmlite.binding import ExecutionEngine, ModuleRef, TargetMachine

T = TypeVar("T")

_DECLARED = re.compile(r"declare [^@\n]*@(?!llvm\.)(\w+)\(")
# Where the processor has no instruction for one of these, LLVM calls the C library.
_MAY_BECOME_A_CALL = re.compile(r"declare [^@\n]*@llvm\.(floor|ceil|trunc|rint|fma)\.v\d+f(32|64)\(")

_lock = fork_safe_lock(awaited=True)  # a child must not inherit LLVM halfway through a compilation


def _in_llvm(function: Callable[[], T]) -> T:
    """Ctrl-C inside llvmlite can leave its lock held, or an object to be freed twice."""

    def locked() -> T:
        with _lock:
            return function()

    return uninterrupted(locked)


@functools.cache
def _llvm() -> ModuleType:
    llvm = importlib.import_module("llvmlite.binding")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


class Target(NamedTuple):
    triple: str
    processor: str
    flags: str  # such as "+avx2,-avx512f"


@functools.cache
def host() -> Target:
    return _in_llvm(_find_host)


def _find_host() -> Target:
    llvm = _llvm()
    try:
        flags = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on every system; the processor's name then decides
        flags = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), flags)


@functools.cache
def features() -> frozenset[str]:
    return frozenset(flag[1:] for flag in host().flags.split(",") if flag.startswith("+"))


def _machine(target: Target, level: int) -> TargetMachine:
    architecture = _llvm().Target.from_triple(target.triple)
    return architecture.create_target_machine(target.processor, target.flags, opt=level, jit=True)


_shared_machine = functools.cache(_machine)  # a machine builds its tables on first use, which takes milliseconds


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if os.name == "nt" else None)  # Python itself is linked to the math library


def c_function(name: str) -> int | None:
    """Its address. Windows defines some, such as `hypotf`, only in its headers."""
    function = getattr(_c_library(), name, None)
    return None if function is None else ctypes.cast(function, ctypes.c_void_p).value


def is_x86() -> bool:
    return host().triple.startswith("x86_64")


def vector_bytes() -> int:
    return 64 if "avx512bw" in features() else 32 if "avx2" in features() else 16


def masks(itemsize: int) -> bool:
    """Whether the processor can load and store part of a vector of such elements."""
    return "avx512bw" in features() or ("avx2" in features() and itemsize >= 4)


def converts_float16() -> bool:
    return "f16c" in features() or not is_x86()


def fuses() -> bool:
    """Whether the processor has an instruction that multiplies and adds with one rounding."""
    return "fma" in features() or not is_x86()


def _optimise(module: ModuleRef, machine: TargetMachine) -> None:
    """Variables become registers, and what does not change in a loop moves out of it."""
    options = _llvm().create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = options.loop_interleaving = False
    builder = _llvm().create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)


def _object_code(source: str, target: Target, level: int = 2, optimise: bool = False) -> bytes:
    """A kernel's IR is explicit about vectors and registers, so it needs no optimiser."""
    machine = _shared_machine(target, level)
    with _llvm().parse_assembly(source) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()  # LLVM would abort the process
        if optimise:
            _optimise(module, machine)
        return machine.emit_object(module)  # type: ignore[no-any-return]


def _link(code: bytes, source: str) -> ExecutionEngine:
    llvm = _llvm()
    implied = [name + "f" * (bits == "32") for name, bits in _MAY_BECOME_A_CALL.findall(source)]
    implied += ["memcpy", "memmove", "memset"] * ("alloca" in source)  # which the optimiser may make of loops
    for name in (*_DECLARED.findall(source), *implied):  # LLVM would link a function that it cannot find to address 0
        if (address := c_function(name)) is None:
            raise DeviceError(f"cpu: a kernel needs the C library's {name}, which this system lacks; update the system")
        llvm.add_symbol(name, address)
    # An engine must be made with a module, and even an empty one takes a millisecond to compile.
    engine = llvm.create_mcjit_compiler(empty := llvm.parse_assembly(""), _machine(host(), 0))
    engine.remove_module(empty)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


class _Lease:
    """Keeps an engine. The next compilation frees one whose lease is gone, since a finaliser could be interrupted."""


_engines: dict[weakref.ref[_Lease], ExecutionEngine] = {}
_expired: list[weakref.ref[_Lease]] = []


class Code(int):
    """The address of a function, which stays valid for as long as this object lives."""

    lease: _Lease


def compile_functions(source: str, *names: str, level: int = 2, optimise: bool = False) -> list[Code]:
    """The addresses of these functions, which come from the disk cache if they were ever compiled before.

    `level` is the code generator's effort. At 0 it takes a quarter of the time.
    """

    def compiled() -> list[Code]:
        while _expired:
            del _engines[_expired.pop()]
        key = disk_cache.key_of(_llvm().llvm_version_info, *host(), level, optimise, source)
        if (code := disk_cache.load(key)) is None:
            disk_cache.store(key, code := _object_code(source, host(), level, optimise))
        engine, lease = _link(code, source), _Lease()
        _engines[weakref.ref(lease, _expired.append)] = engine
        functions = [Code(engine.get_function_address(name)) for name in names]
        for function in functions:
            function.lease = lease
        return functions

    return _in_llvm(compiled)
