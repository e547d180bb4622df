"""Functions of one library as functions of another. PyTorch and JAX are imported only when one is asked for."""

from __future__ import annotations

import functools
from collections.abc import Callable

from .._core.containers import Tree
from ._calls import call_ours, call_theirs


def _wrapper(name: str, f: Callable[..., Tree], run: Callable[[Tree], Tree]) -> Callable[..., Tree]:
    """A function that is named like `f`, and gives its arguments and keywords to `run` as a pair."""
    if not callable(f):
        raise TypeError(f"{name}: expected a function, got {type(f).__name__}")

    @functools.wraps(f, updated=())
    def function(*args: Tree, **kwargs: Tree) -> Tree:
        return run((args, kwargs))

    return function


def as_torch_function(f: Callable[..., Tree]) -> Callable[..., Tree]:
    """A gputensor function as a function of PyTorch tensors, which `torch.autograd` can differentiate.

    Memory is shared both ways, and the work goes on PyTorch's current stream. Arguments and results may be
    nested containers. The tensors that `f` gets are read-only, and other arguments reach it as they are.
    PyTorch's tracers record the call as the op `gputensor::as_torch_function`.
    """
    from ._torch_op import AS, call

    return _wrapper(AS, f, lambda arguments: call(f, arguments))


def from_torch_function(f: Callable[..., Tree]) -> Callable[..., Tree]:
    """A PyTorch function or module as a function of tensors, which `gt.grad` can differentiate, to any order.

    Memory is shared both ways. Arguments and results may be nested containers, and `f` must not write to
    its arguments. PyTorch tensors that it captures, such as a module's parameters, are constants.
    """
    import torch

    from ._torch import FROM, through_torch

    return _wrapper(FROM, f, lambda arguments: call_theirs(FROM, f, arguments, torch.Tensor, through_torch))


def as_jax_function(f: Callable[..., Tree]) -> Callable[..., Tree]:
    """A gputensor function as a function of JAX arrays, which `jax.grad` can differentiate.

    Called eagerly, it shares memory wherever `to_jax` can. Under `jax.jit` or `jax.vmap` it is a callback,
    whose arguments and results pass through host memory, and whose backward pass runs `f` again. So `f`
    must be pure. Its tensors are read-only. Arguments and results may be nested containers.
    """
    import jax

    from ._jax import AS, through_ours

    return _wrapper(AS, f, lambda arguments: call_ours(AS, f, arguments, jax.Array, through_ours))


def from_jax_function(f: Callable[..., Tree]) -> Callable[..., Tree]:
    """A pure JAX function as a function of tensors, which `gt.grad` can differentiate, to any order.

    Arguments share memory wherever `to_jax` can. Results are copies, so that they can be written to.
    Both may be nested containers. It waits for JAX to finish.
    """
    import jax

    from ._jax import FROM, through_jax

    return _wrapper(FROM, f, lambda arguments: call_theirs(FROM, f, arguments, jax.Array, through_jax))
