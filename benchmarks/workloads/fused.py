"""Compiled kernels and their gradients, in float32 on rows of 1,024."""

from ..goals import LEVEL_WITH_COMPILERS, Bandwidth, Goal, Group
from ..libraries import COMPILERS
from ..workload import Workload, label
from .kernels import ADAM, CHAIN, CROSS_ENTROPY, GELU, GELU_TANH, LAYER_NORM, ROW, SOFTMAX, STENCIL, gradient

GROUP = Group("fused", mean=2.0, minimum=0.9)
PEERS = ("numexpr", "torch", *COMPILERS, "cupy", "cupy.fuse")
FORWARD = [GELU, GELU_TANH, CHAIN, SOFTMAX, LAYER_NORM, CROSS_ENTROPY, STENCIL]
KERNELS = [*(each for kernel in FORWARD for each in (kernel, gradient(kernel))), ADAM]
_TRAFFIC = ("stencil", "layer norm gradient")  # these belong with the workloads of traffic.py too


def workload(name, kernel, size, dtype="float32", **fields):
    def inputs(shrink):
        elements = max(size // shrink, min(size, 4 * ROW))
        row = min(ROW, elements // 4)
        return kernel.inputs((elements // row, row), dtype)

    # Most peers round to bfloat16, which has 8 bits, after each of several ops.
    tolerance = {"float32": 2e-5, "bfloat16": 2**-4}[dtype]
    usual = {"peers": PEERS, "passes": kernel.passes} | ({"steps": 3} if kernel is ADAM else {"replays": 2})
    return Workload(name, kernel.program, inputs, tolerance, cancels=True, **usual | fields)


def _goals(kernel, size):
    yield Goal(GROUP.minimum)
    if size >= 1 << 24:
        yield from LEVEL_WITH_COMPILERS
        if kernel in (GELU, GELU_TANH, CHAIN, SOFTMAX) or kernel.name in _TRAFFIC:
            yield Bandwidth(0.9, on="cuda")
        if kernel is CHAIN:
            yield from (Bandwidth(0.8), Goal(3, "cupy", on="cuda"))


def _member(kernel, size):
    name, goals = f"fused {kernel.name} float32 {label(size)}", (*_goals(kernel, size),)
    tags = ("traffic",) if size >= 1 << 24 and kernel.name in _TRAFFIC else ()
    return workload(name, kernel, size, goals=goals, group=GROUP, tags=tags)


WORKLOADS = [_member(kernel, size) for size in (1 << 18, 1 << 24) for kernel in KERNELS]
