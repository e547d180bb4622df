"""Turns LLVM IR into machine code for this processor."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import threading
from typing import Any

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM halfway through a compilation
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def features() -> frozenset[str]:
    try:
        return frozenset(name for name, present in _llvm().get_host_cpu_features().items() if present)
    except RuntimeError:  # LLVM cannot tell on every system; the processor's name then decides
        return frozenset()


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if os.name == "nt" else None)  # Python itself is linked to the math library


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def vector_bytes() -> int:
    return 64 if "avx512bw" in features() else 32 if "avx2" in features() else 16


def converts_float16() -> bool:
    return "f16c" in features() or not is_x86()


def fuses() -> bool:
    """Whether the processor has an instruction that multiplies and adds with one rounding."""
    return "fma" in features() or not is_x86()


def compile_functions(source: str, *names: str) -> list[int]:
    """The addresses of these functions. The IR is explicit about vectors, so no optimiser runs on it."""
    with _lock:
        llvm = _llvm()
        flags = llvm.get_host_cpu_features().flatten() if features() else ""
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(llvm.get_host_cpu_name(), flags, opt=2, jit=True)
        module = llvm.parse_assembly(source)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        for function in module.functions:
            if function.is_declaration and not function.name.startswith("llvm."):
                # LLVM would link a function that it cannot find to address 0.
                llvm.add_symbol(function.name, ctypes.cast(getattr(_c_library(), function.name), ctypes.c_void_p).value)
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        # The code is never freed: a worker may still be running it while the interpreter exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
        return [engine.get_function_address(name) for name in names]
