"""Gradient descent. The update rules are PyTorch's, so hyperparameters carry over."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, cast

from .._api.elementwise import imag, real, sqrt
from .._api.operands import beside
from .._core import containers, dtypes
from .._core.containers import Tree
from .._core.device import Device
from .._core.dispatch import intercepted, is_concrete, untransformed
from .._core.dtypes import DType
from .._core.locks import as_one_step
from .._core.tensor import Tensor, TensorLike
from .._ops import basic

_Path: TypeAlias = tuple[object, ...]
_Counter: TypeAlias = Device | tuple[Device, int]


def _check(name: str, below: float = math.inf, **settings: float) -> None:
    for setting, value in settings.items():
        if not 0 <= value < below:
            raise ValueError(f"{name}: {setting} must be at least 0 and below {below}, got {value}")


def _kind(x: Tensor) -> str:
    return f"{dtypes.widened(x.dtype)}{x.shape} on {x.device}"


def _parts(x: Tensor) -> list[Tensor]:
    return [real(x), imag(x)] if x.dtype.kind == "c" else [x]


def _located(tree: Tree, path: _Path = ()) -> list[tuple[Tensor, _Path]]:
    own = containers.children(tree)
    return [(tree, path)] if own is None else [each for key in own for each in _located(own[key], (*path, key))]


def _check_parameters(name: str, found: Sequence[Tensor]) -> None:
    for leaf in found:
        if not isinstance(leaf, Tensor) or not dtypes.is_inexact(leaf.dtype):
            what = leaf.dtype if isinstance(leaf, Tensor) else type(leaf).__name__
            raise TypeError(f"{name}: parameters must be floating-point tensors, not {what}")
        if leaf._is_read_only or (leaf._is_scalar and leaf.dtype.kind == "c"):
            raise ValueError(f"{name}: a parameter cannot be written to; pass gputensor.asarray(x, copy=True)")
    if len({id(leaf) for leaf in found}) < len(found):
        raise ValueError(f"{name}: a tensor is among the parameters twice, and would be updated twice")


class _Optimiser(abc.ABC):
    # For each slot of state, the parameter that had it last and where that was. `params` may change between steps.
    _owners: Sequence[tuple[Tensor, _Path]] = ()

    def __init__(self, params: Tree, lr: float) -> None:
        _check(type(self).__name__, lr=lr)
        self.params, self.lr = params, lr
        self._state: dict[tuple[int, int], tuple[Tensor, ...]] = {}  # by slot, and real or imaginary part
        self._slots(params)

    def _started(self) -> None:
        """One that is made in a trace starts afresh on each call, so its state is traced too."""
        found = _located(self.params)
        if not all(is_concrete(x) for x, _ in found):
            for slot, (x, _) in enumerate(found):
                for part, each in enumerate(_parts(x)):
                    self._state[slot, part] = self._initial(basic.cast(each, dtypes.widened(each.dtype)))
                self._start(x.device)

    def _start(self, device: Device) -> None:
        """Makes what the parameters on a device share."""

    def _current(self, name: str) -> Any:
        """A compiled step follows what is assigned to an attribute."""
        found = intercepted(lambda transform: transform.attribute(self, name))
        return getattr(self, name) if found is None else found

    def _slots(self, params: Tree) -> list[int]:
        """Each parameter's. State follows its tensor, or passes to a new tensor that has taken that one's place."""
        name, found, owners = type(self).__name__, _located(params), list(self._owners)
        known, present = {id(x): slot for slot, (x, _) in enumerate(owners)}, {id(x) for x, _ in found}
        if len(present) < len(found) or not present <= known.keys():
            _check_parameters(name, [x for x, _ in found])
        vacant = {path: slot for slot, (x, path) in enumerate(owners) if id(x) not in present}
        slots = []
        for x, path in found:
            if (slot := known.get(id(x), vacant.get(path))) is None:
                slot = len(owners)
                owners.append((x, path))
            elif x is not (old := owners[slot][0]) and self._state.get((slot, 0)) and _kind(x) != _kind(old):
                raise ValueError(
                    f"{name}: the parameter at {list(path)} was {_kind(old)} and is now {_kind(x)}, which its state "
                    "does not fit; make a new optimiser"
                )
            owners[slot] = x, path
            slots.append(slot)
        self._owners = owners
        return slots

    def step(self, grads: Tree) -> None:
        """Updates the parameters in place, from a container like them. A gradient of None skips its parameter."""
        as_one_step(self._step, grads)

    def _step(self, grads: Tree) -> None:
        params = self._current("params")
        name, slots, pairs = type(self).__name__, self._slots(params), []

        def collect(parameter: Tensor, given: TensorLike | None) -> None:
            slope = None if given is None else beside(name, given, parameter.device)
            if slope is not None and slope.shape != parameter.shape:
                raise ValueError(
                    f"{name}: a parameter of shape {parameter.shape} got a gradient of shape {slope.shape}"
                )
            pairs.append((parameter, slope))

        containers.map_leaves(collect, params, grads)  # all are checked before any changes
        shared = self._begin({place: x.device for place, (x, slope) in zip(slots, pairs) if slope is not None})
        for place, (parameter, slope) in zip(slots, pairs):
            if slope is not None:
                slope = basic.cast(slope, dtypes.widened(parameter.dtype))
                for part, (x, g) in enumerate(zip(_parts(parameter), _parts(slope))):
                    wide = basic.cast(x, g.dtype)
                    if (place, part) not in self._state:
                        with untransformed():  # the state outlives a trace
                            self._state[place, part] = self._initial(wide)
                    basic.assign(
                        x, basic.cast(self._updated(wide, g, *shared(place, wide), *self._state[place, part]), x.dtype)
                    )

    @property
    def _rate(self) -> float:
        return cast(float, self._current("lr"))

    def _begin(self, changing: dict[int, Device]) -> Callable[[int, Tensor], list[Tensor]]:
        """Is told which slots will change. The function gives what an update needs besides its state."""
        return lambda place, x: []

    @abc.abstractmethod
    def _initial(self, x: Tensor) -> tuple[Tensor, ...]: ...

    @abc.abstractmethod
    def _updated(self, x: Tensor, g: Tensor, *state: Tensor) -> Tensor:
        """The new parameter. The state, which is float32 for half precision, changes in place."""


def _zeros_like(x: Tensor) -> Tensor:
    return basic.filled(0, x.shape, x.dtype, x.device)


class SGD(_Optimiser):
    """Stochastic gradient descent. Assign to `lr` between steps to follow a schedule.

    Args:
        params: Tensors, in any nested container.
        momentum: The share of the last step's direction that is kept.
        weight_decay: The share of each parameter that is added to its gradient.
        nesterov: Whether to look ahead along the momentum.
    """

    __module__ = "gputensor.optim"

    def __init__(
        self, params: Tree, lr: float, *, momentum: float = 0.0, weight_decay: float = 0.0, nesterov: bool = False
    ) -> None:
        super().__init__(params, lr)
        _check("SGD", momentum=momentum, weight_decay=weight_decay)
        self._momentum, self._decay, self._nesterov = momentum, weight_decay, nesterov
        self._started()

    def _initial(self, x: Tensor) -> tuple[Tensor, ...]:
        return (_zeros_like(x),) if self._momentum else ()

    def _updated(self, x: Tensor, g: Tensor, *state: Tensor) -> Tensor:
        if self._decay:
            g = g + self._decay * x
        for velocity in state:
            velocity *= self._momentum
            velocity += g
            g = g + self._momentum * velocity if self._nesterov else velocity
        return x - self._rate * g


class Adam(_Optimiser):
    """Adam. Assign to `lr` between steps to follow a schedule.

    Args:
        params: Tensors, in any nested container.
        betas: The shares of the running means of the gradient, and of its square, that are kept.
        eps: Added to the divisor.
        weight_decay: The share of each parameter that is added to its gradient.
        decoupled_weight_decay: Whether to shrink the parameters directly instead, as AdamW does.
    """

    __module__ = "gputensor.optim"

    def __init__(
        self,
        params: Tree,
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, lr)
        first, second = betas
        _check("Adam", eps=eps, weight_decay=weight_decay)
        _check("Adam", 1, beta1=first, beta2=second)
        self._betas, self._eps = (first, second), eps
        self._decay, self._decoupled = weight_decay, decoupled_weight_decay
        # Each parameter's steps so far. They are on the device with the rest, so a step has no state on the host.
        self._counts: dict[_Counter, Tensor] = {}
        self._started()

    def _start(self, device: Device) -> None:
        if device not in self._counts:
            self._counts[device] = basic.filled(0, (len(self._owners),), dtypes.float64, device)

    def _counter(self, slot: int, device: Device) -> tuple[_Counter, int]:
        """Where a slot's count is. A vector never grows, since a compiled step may hold it, so latecomers go alone."""
        late = device in self._counts and slot >= self._counts[device].size
        counter: _Counter = (device, slot) if late else device
        if counter not in self._counts:
            with untransformed():
                self._counts[counter] = basic.filled(0, (1 if late else len(self._owners),), dtypes.float64, device)
        return counter, 0 if late else slot

    def _begin(self, changing: dict[int, Device]) -> Callable[[int, Tensor], list[Tensor]]:
        (first, second), where = self._betas, {slot: self._counter(slot, device) for slot, device in changing.items()}
        stepping = set(where.values())
        for counter in dict.fromkeys(counter for counter, _ in where.values()):
            steps = [(counter, place) in stepping for place in range(self._counts[counter].size)]
            self._counts[counter] += 1 if all(steps) else steps

        @functools.cache
        def corrections(counter: _Counter, dtype: DType) -> list[Tensor]:
            counts = self._counts[counter]
            return [basic.cast(x, dtype) for x in (self._rate / (1 - first**counts), sqrt(1 - second**counts))]

        return lambda slot, x: [each[where[slot][1]] for each in corrections(where[slot][0], x.dtype)]

    def _initial(self, x: Tensor) -> tuple[Tensor, ...]:
        return _zeros_like(x), _zeros_like(x)

    def _updated(self, x: Tensor, g: Tensor, *state: Tensor) -> Tensor:
        (size, scale, mean, square), (first, second) = state, self._betas
        if self._decay and self._decoupled:
            x = x * (1 - self._rate * self._decay)
        elif self._decay:
            g = g + self._decay * x
        mean += (1 - first) * (g - mean)
        square += (1 - second) * (g * g - square)
        return x - size * mean / (sqrt(square) / scale + self._eps)
