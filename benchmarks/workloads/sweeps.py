"""The same kernels at other sizes, in bfloat16, and on strided inputs."""

from dataclasses import replace

from ..workload import label
from . import activations, fused
from .kernels import CHAIN, GELU, LAYER_NORM, SOFTMAX, gradient

_SIZES = [1 << 10, 1 << 15, 1 << 21, 1 << 26]  # around the 256K and 16M of the other modules
_VIEWS = {
    "transposed": lambda x: x.T,
    "every other column": lambda x: x[:, ::2],
    "inner block": lambda x: x[1:-1, 1:-1],
}


def _compiled(kernel, size, dtype, peers):
    return fused.workload(f"compiled {kernel.name} {dtype} {label(size)}", kernel, size, dtype, peers=peers)


def _strided(name, forms, layout, peers, *, compiled):
    """The view is taken inside the function: JAX has no views, but can fuse one."""

    def program(library):
        f, view = forms(library), _VIEWS[layout]
        on_view = lambda x: f(view(x))
        return library.compile(on_view) if compiled else on_view

    matrix = fused.workload(f"strided {name}, {layout} of 4M", CHAIN, 1 << 22, peers=peers, passes=0)
    return replace(matrix, program=program)


def _all():
    for size in _SIZES:
        yield activations.workload("exp", size)
        for kernel in CHAIN, SOFTMAX:
            yield _compiled(kernel, size, "float32", (*fused.PEERS, "numpy") if size < 1 << 18 else fused.PEERS)
    for name in activations.PROGRAMS:
        for size in 1 << 18, 1 << 24:
            yield activations.workload(name, size, "bfloat16", peers=("torch", "jax"))
    # Not Adam: our moments stay in float32 and the peers' do not, which is different work.
    for kernel in [*fused.FORWARD, *map(gradient, (GELU, SOFTMAX))]:
        yield _compiled(kernel, 1 << 24, "bfloat16", ("torch", "torch.compile", "jax"))
    # Eager PyTorch's gradients of the weight and bias fail the check over this many rows, on the CPU.
    yield _compiled(gradient(LAYER_NORM), 1 << 24, "bfloat16", ("torch.compile", "jax"))
    for layout in _VIEWS:
        yield _strided("exp", activations.PROGRAMS["exp"], layout, ("numpy", "torch", "cupy"), compiled=False)
        yield _strided(
            "chain", CHAIN.forms, layout, ("numexpr", "torch", "torch.compile", "jax", "cupy"), compiled=True
        )


WORKLOADS = [replace(each, headline=False) for each in _all()]
