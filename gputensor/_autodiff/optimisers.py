"""Gradient descent. The update rules are PyTorch's, so hyperparameters carry over."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable
from typing import cast

from .._api.elementwise import imag, real, sqrt
from .._api.operands import beside
from .._core import containers, dtypes
from .._core.containers import Tree
from .._core.device import Device
from .._core.dispatch import intercepted, untransformed
from .._core.dtypes import DType
from .._core.symbolic import SymNumber
from .._core.tensor import Tensor, TensorLike
from .._ops import basic


def _check(name: str, below: float = math.inf, **settings: float) -> None:
    for setting, value in settings.items():
        if not 0 <= value < below:
            raise ValueError(f"{name}: {setting} must be at least 0 and below {below}, got {value}")


def _parts(x: Tensor) -> list[Tensor]:
    return [real(x), imag(x)] if x.dtype.kind == "c" else [x]


class _Optimiser(abc.ABC):
    def __init__(self, params: Tree, lr: float) -> None:
        name = type(self).__name__
        _check(name, lr=lr)
        self.params, self.lr = params, lr
        found = containers.leaves(params)
        for leaf in found:
            if not isinstance(leaf, Tensor) or not dtypes.is_inexact(leaf.dtype):
                what = leaf.dtype if isinstance(leaf, Tensor) else type(leaf).__name__
                raise TypeError(f"{name}: parameters must be floating-point tensors, not {what}")
            if leaf._is_read_only or (leaf._is_scalar and leaf.dtype.kind == "c"):
                raise ValueError(f"{name}: a parameter cannot be written to; pass gputensor.asarray(x, copy=True)")
        if len({id(leaf) for leaf in found}) < len(found):
            raise ValueError(f"{name}: a tensor is among the parameters twice, and would be updated twice")
        self._state: dict[tuple[int, int], tuple[Tensor, ...]] = {}

    def step(self, grads: Tree) -> None:
        """Updates the parameters in place, from a container like them. A gradient of None skips its parameter."""
        name, pairs = type(self).__name__, []

        def collect(parameter: Tensor, given: TensorLike | None) -> None:
            slope = None if given is None else beside(name, given, parameter.device)
            if slope is not None and slope.shape != parameter.shape:
                raise ValueError(
                    f"{name}: a parameter of shape {parameter.shape} got a gradient of shape {slope.shape}"
                )
            pairs.append((parameter, slope))

        containers.map_leaves(collect, self.params, grads)  # all are checked before any changes
        shared = self._begin([(parameter, slope is not None) for parameter, slope in pairs])
        for place, (parameter, slope) in enumerate(pairs):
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
        """A compiled step follows the schedule too."""
        followed = None if isinstance(self.lr, (Tensor, SymNumber)) else intercepted(lambda t: t.attribute(self, "lr"))
        return self.lr if followed is None else cast(float, followed)

    def _begin(self, parameters: list[tuple[Tensor, bool]]) -> Callable[[int, Tensor], list[Tensor]]:
        """Is told which parameters will change. The function gives what an update needs besides its state."""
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
        self._counts: dict[Device, Tensor] = {}

    def _begin(self, parameters: list[tuple[Tensor, bool]]) -> Callable[[int, Tensor], list[Tensor]]:
        (first, second), changing = self._betas, [changes for _, changes in parameters]
        for device in dict.fromkeys(x.device for x, _ in parameters):
            if device not in self._counts:
                with untransformed():
                    self._counts[device] = basic.filled(0, (len(parameters),), dtypes.float64, device)
            self._counts[device] += 1 if all(changing) else changing

        @functools.cache
        def corrections(device: Device, dtype: DType) -> list[Tensor]:
            counts = self._counts[device]
            return [basic.cast(x, dtype) for x in (self._rate / (1 - first**counts), sqrt(1 - second**counts))]

        return lambda place, x: [each[place] for each in corrections(x.device, x.dtype)]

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
