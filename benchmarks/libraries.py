"""The libraries that are compared, each behind the few functions that workloads and the harness need."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import gputensor as gt

OURS = "gputensor"
UNPOOLED = "gputensor.unpooled"  # ours with the CPU's buffer pool off; no peer
GRAPHED = "torch.reduce-overhead"  # `torch.compile` in the mode that replays CUDA graphs
COMPILERS = ("torch.compile", GRAPHED, "jax")


@dataclass(frozen=True)
class Library:
    name: str  # its package, and after a dot the way in which it is used
    xp: Any
    relu: Callable
    from_host: Callable  # always a copy, in memory that the library allocated
    to_host: Callable
    compile: Callable = lambda f, **options: f  # eager workloads leave it unused
    wait: Callable = lambda result: None  # for a result, and so for all before it, off the stream that is timed
    turn: Callable = contextlib.nullcontext  # is entered around all of its calls
    tf32_turn: Callable | None = None  # in its place, for a workload whose products may be in TF32
    forget: Callable = lambda: None  # is called before each workload, when no library's compiled code is in use

    @property
    def package(self):
        return self.name.partition(".")[0]


NUMPY = Library("numpy", np, lambda x: np.maximum(x, 0), np.array, np.asarray)


def _ours(device):
    from_host = functools.partial(gt.asarray, device=device, copy=True)
    return Library(OURS, gt, gt.relu, from_host, np.asarray, gt.jit, tf32_turn=lambda: gt.Context(tf32=True))


@contextlib.contextmanager
def _without_pool():
    from gputensor._backends.cpu.memory import pool

    limit, pool.limit = pool.limit, 0
    gt.empty_cache()
    try:
        yield
    finally:
        pool.limit = limit


def _unpooled(device):
    return replace(_ours(device), name=UNPOOLED, turn=_without_pool, tf32_turn=None) if device == "cpu" else None


def _numexpr(device):
    return replace(NUMPY, name="numexpr") if device == "cpu" else None


def _torch(device):
    import torch

    if device != "cpu" and not torch.cuda.is_available():
        return None

    def from_host(host):  # PyTorch and NumPy do not know each other's bfloat16
        if host.dtype == gt.bfloat16:
            return from_host(host.view(np.int16)).view(torch.bfloat16)
        return torch.tensor(host, device=str(device))

    def to_host(x):
        if x.dtype == torch.bfloat16:
            return to_host(x.detach().view(torch.int16)).view(gt.bfloat16)
        return x.detach().cpu().numpy()

    turns = {"turn": lambda: _torch_precision("highest"), "tf32_turn": lambda: _torch_precision("high")}
    return Library("torch", torch, torch.relu, from_host, to_host, **turns)


@contextlib.contextmanager
def _torch_precision(precision):
    import torch

    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def _torch_compile(device):
    import torch

    eager, compile = _torch(device), functools.partial(torch.compile, dynamic=False)
    # Without the reset it gives up on code that it has seen at too many sizes, and runs it eagerly.
    return eager and replace(eager, name="torch.compile", compile=compile, forget=torch.compiler.reset)


def _torch_graphed(device):
    import torch

    if not (plain := _torch_compile(device)):
        return None

    def from_host(host):  # a graph first copies any other input, and may not write into it
        torch._dynamo.mark_static_address(x := plain.from_host(host), guard=False)
        return x

    compile = functools.partial(plain.compile, mode="reduce-overhead")
    return replace(plain, name=GRAPHED, from_host=from_host, compile=compile)


def _jax(device):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes most of the GPU's memory
    import jax

    if device != "cpu" and jax.default_backend() != "gpu":
        return None
    place = jax.devices("cpu")[0] if device == "cpu" else jax.devices()[index_of(device)]
    return Library(
        "jax",
        jax.numpy,
        jax.nn.relu,
        lambda host: jax.numpy.array(host, device=place).block_until_ready(),
        np.asarray,
        jax.jit,
        jax.block_until_ready,
        turn=lambda: jax.default_matmul_precision("highest"),  # on a GPU its default is TF32
        tf32_turn=lambda: jax.default_matmul_precision("tensorfloat32"),
    )


def _cupy(device):
    if device == "cpu":
        return None
    import cupy

    cupy.cuda.Device(index_of(device)).use()
    return Library("cupy", cupy, lambda x: cupy.maximum(x, 0), cupy.array, cupy.asnumpy)


def _cupy_fuse(device):
    eager = _cupy(device)
    # The default name is the function's, and "<lambda>" does not compile.
    return eager and replace(eager, name="cupy.fuse", compile=eager.xp.fuse(kernel_name="fused"))


def _autograd(device):
    if device != "cpu":
        return None
    import autograd.numpy

    return Library("autograd", autograd.numpy, lambda x: autograd.numpy.maximum(x, 0), np.array, np.asarray)


_LOADERS = {
    UNPOOLED: _unpooled,
    "numpy": lambda device: NUMPY,
    "numexpr": _numexpr,
    "torch": _torch,
    "torch.compile": _torch_compile,
    GRAPHED: _torch_graphed,
    "jax": _jax,
    "cupy": _cupy,
    "cupy.fuse": _cupy_fuse,
    "autograd": _autograd,
}
ALL_PEERS = tuple(name for name in _LOADERS if name != UNPOOLED)
PEERS = ("numpy", "torch", "jax", "cupy")  # those of a workload that names none


def version(package):
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # a bare checkout, or CuPy, which is named after its CUDA
        return importlib.import_module(package).__version__


def index_of(gpu):
    return int(str(gpu).partition(":")[2])


@functools.cache
def installed(name):
    return importlib.util.find_spec(name.partition(".")[0]) is not None


def available(device, peers=PEERS):
    """Ours, then each of these peers that is installed and runs on the device. NumPy always runs on the host."""
    loaded = [load(device) for name, load in _LOADERS.items() if name in peers and installed(name)]
    return [_ours(device), *filter(None, loaded)]
