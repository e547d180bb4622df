"""Functions of one library as functions of another. PyTorch and JAX are imported only when one is asked for."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable

from .._core.containers import Tree
from ._calls import call_ours, call_theirs


def _check(name: str, f: object) -> None:
    if not callable(f):
        raise TypeError(f"{name}: expected a function, got {type(f).__name__}")


class Wrapper:
    """What `bridge` makes of `f`. It is no closure, so that it is pickled and copied with the model that holds it."""

    __wrapped__: Callable[..., Tree]

    def __init__(self, bridge: Callable[..., object], f: Callable[..., Tree], run: Callable[[Wrapper, Tree], Tree]):
        _check(bridge.__name__, f)
        self._bridge, self._run, self.__name__ = bridge, run, bridge.__name__
        functools.update_wrapper(self, f, updated=())

    def __call__(self, /, *args: Tree, **kwargs: Tree) -> Tree:
        return self._run(self, (args, kwargs))

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Tree]:
        return self if instance is None else functools.partial(self, instance)

    def __repr__(self) -> str:
        return f"{self._bridge.__name__}({self.__wrapped__!r})"

    def __reduce__(self) -> str | tuple[object, ...]:
        # As a decorator it has taken the name by which pickle would look for `f`.
        name: str = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (self._bridge, (self.__wrapped__,))


def _wrapper(name: str, f: Callable[..., Tree], run: Callable[[Tree], Tree]) -> Callable[..., Tree]:
    """A function that is named like `f`, and gives its arguments and keywords to `run` as a pair."""
    _check(name, f)

    @functools.wraps(f, updated=())
    def function(*args: Tree, **kwargs: Tree) -> Tree:
        return run((args, kwargs))

    return function


def as_torch_function(f: Callable[..., Tree]) -> Callable[..., Tree]:
    """A gputensor function as a function of PyTorch tensors, which PyTorch can differentiate.

    Memory is shared both ways, and the work goes on PyTorch's current stream. Arguments and results may be
    nested containers. The tensors that `f` gets are read-only, and other arguments reach it as they are.
    It works under `torch.func` and `torch.compile`, and can be pickled if `f` can.
    PyTorch's tracers record the call as the op `gputensor::as_torch_function`.
    """
    import torch

    from ._torch_compile import call, refuse_unread

    if torch.compiler.is_dynamo_compiling():
        refuse_unread("the wrapper")
    return Wrapper(as_torch_function, f, call)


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

    Called eagerly, it shares memory wherever `to_jax` can. Under `jax.jit` it is a callback, whose arguments
    and results pass through host memory. Under `jax.vmap` it is one call of `gt.vmap(f)`. Under either, the
    backward pass runs `f` again, so `f` must be pure. Its tensors are read-only. Arguments and results may
    be nested containers.
    """
    import jax

    from ._jax import AS, through_ours

    return Wrapper(as_jax_function, f, lambda _, arguments: call_ours(AS, f, arguments, jax.Array, through_ours))


def from_jax_function(f: Callable[..., Tree]) -> Callable[..., Tree]:
    """A pure JAX function as a function of tensors, which `gt.grad` can differentiate, to any order.

    Arguments share memory wherever `to_jax` can. Results are copies, so that they can be written to.
    Both may be nested containers. It waits for JAX to finish.
    """
    import jax

    from ._jax import FROM, through_jax

    return _wrapper(FROM, f, lambda arguments: call_theirs(FROM, f, arguments, jax.Array, through_jax))
