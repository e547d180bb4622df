"""Gradient descent. The update rules are PyTorch's, so hyperparameters carry over."""

from __future__ import annotations

import abc
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from .._api.conversion import asarray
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


class _Group(NamedTuple):
    lr_scale: float
    weight_decay: float


def _check(name: str, below: float = math.inf, **settings: float) -> None:
    for setting, value in settings.items():
        if not 0 <= value < below:
            raise ValueError(f"{name}: {setting} must be at least 0 and below {below}, got {value}")


def _kind(x: Tensor) -> str:
    return f"{dtypes.widened(x.dtype)}{x.shape} on {x.device}"


def _parts(x: Tensor) -> list[Tensor]:
    return [real(x), imag(x)] if x.dtype.kind == "c" else [x]


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return basic.make_complex(*parts) if parts[1:] else basic.copy(parts[0])


def _tensor(given: TensorLike | None) -> Tensor:
    if containers.children(given) is not None:
        raise ValueError(f"it has a {type(given).__name__} in place of a tensor")
    return asarray(given)


def _located(tree: Tree, path: _Path = ()) -> list[tuple[Tensor, _Path]]:
    own = containers.children(tree)
    return [(tree, path)] if own is None else [each for key in own for each in _located(own[key], (*path, key))]


def _check_parameters(name: str, found: Sequence[Tensor]) -> None:
    for leaf in found:
        if not isinstance(leaf, Tensor) or not dtypes.is_inexact(leaf.dtype):
            what = leaf.dtype if isinstance(leaf, Tensor) else type(leaf).__name__
            raise TypeError(f"{name}: parameters must be floating-point tensors, not {what}. {containers.CURE}")
        if leaf._is_read_only or (leaf._is_scalar and leaf.dtype.kind == "c"):
            raise ValueError(f"{name}: a parameter cannot be written to; pass gputensor.asarray(x, copy=True)")
    if len({id(leaf) for leaf in found}) < len(found):
        raise ValueError(f"{name}: a tensor is among the parameters twice, and would be updated twice")


class _Optimiser(abc.ABC):
    # For each slot of state, the parameter that had it last and where that was. `params` may change between steps.
    _owners: Sequence[tuple[Tensor, _Path]] = ()
    _groups: Mapping[int, _Group] = MappingProxyType({})  # by slot

    def __init__(self, params: Tree, lr: float, weight_decay: float, groups: Iterable[Mapping[str, Any]]) -> None:
        _check(type(self).__name__, lr=lr, weight_decay=weight_decay)
        self.params, self.lr, self._decay = params, lr, weight_decay
        self._state: dict[tuple[int, int], tuple[Tensor, ...]] = {}  # by slot, and real or imaginary part
        self._slots(params)
        self._groups = self._grouped(groups)

    def _grouped(self, groups: Iterable[Mapping[str, Any]]) -> dict[int, _Group]:
        name, slots = type(self).__name__, {id(x): slot for slot, (x, _) in enumerate(self._owners)}
        found: dict[int, _Group] = {}
        for given in groups:
            if not isinstance(given, Mapping) or "params" not in given or given.keys() - {"params", *_Group._fields}:
                what = f"the keys {list(given)}" if isinstance(given, Mapping) else f"a {type(given).__name__}"
                raise ValueError(f"{name}: a group is a dict of 'params' and any of {list(_Group._fields)}, got {what}")
            group = _Group(given.get("lr_scale", 1), given.get("weight_decay", self._decay))
            _check(name, lr_scale=group.lr_scale, weight_decay=group.weight_decay)
            for x in containers.leaves(given["params"]):
                if (slot := slots.get(id(x))) is None:
                    raise ValueError(f"{name}: a group has a {type(x).__name__} that is not among the parameters")
                if found.setdefault(slot, group) is not group:
                    raise ValueError(f"{name}: the parameter at {list(self._owners[slot][1])} is in two groups")
        return found

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """A copy cannot tell whether anyone else has its parameters, so it has none until `params` is used."""
        vars(self).update({"_copied" if name == "params" else name: value for name, value in attributes.items()})

    if not TYPE_CHECKING:  # which would then accept any attribute

        def __getattr__(self, name):
            if name != "params" or "_copied" not in vars(self):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return vars(self).setdefault(name, vars(self).pop("_copied"))

    def _params(self) -> Tree:
        if "params" not in vars(self):
            raise ValueError(
                f"{type(self).__name__}: it was unpickled or copied, so its parameters may be copies that no model "
                "uses; assign the model's to optimiser.params, or take the model's from there"
            )
        vars(self).pop("_copied", None)
        return self._current("params")

    @property
    def state(self) -> dict[str, Tree]:
        """A copy of all that its steps have built up, and of `lr`, which `gputensor.save` takes.

        Assign it to an optimiser with the same settings and parameters like these, to go on from here.
        """
        held, rate = self._held(params := self._params()), self._current("lr")
        outline = containers.bare(params)
        copies = {name: containers.refilled(outline, map(_joined, each)) for name, each in held.items()}
        return {"lr": rate.copy() if isinstance(rate, Tensor) else rate, **copies}

    @state.setter
    def state(self, state: Mapping[str, Tree]) -> None:
        name, held = f"{type(self).__name__}.state", self._held(params := self._params())
        if not isinstance(state, Mapping) or state.keys() != {"lr", *held}:
            found = f"the keys {list(state)}" if isinstance(state, Mapping) else f"a {type(state).__name__}"
            raise ValueError(f"{name}: expected a dict with the keys {['lr', *held]}, got {found}")
        rate = state["lr"].numpy().copy()[()] if isinstance(state["lr"], Tensor) else state["lr"]
        if not isinstance(rate, numbers.Real):
            raise ValueError(f"{name}: lr must be a number, not a {type(rate).__name__}")
        _check(name, lr=cast(float, rate))
        outline, writes = containers.bare(params), list[tuple[Tensor, Tensor]]()
        paths = [path for _, path in _located(outline)]
        for key, targets in held.items():
            try:
                given = containers.leaves(containers.map_leaves(lambda _, x: _tensor(x), outline, state[key]))
            except ValueError as error:
                raise ValueError(f"{name}: {key} does not fit the parameters: {error}") from None
            for path, parts, x in zip(paths, targets, given):
                like = parts[0]
                dtype = dtypes.complex_of(like.dtype) if parts[1:] else like.dtype
                if (x.dtype, x.shape) != (dtype, like.shape):
                    raise ValueError(
                        f"{name}: {key} at {list(path)} must be {dtype}{like.shape}, not {x.dtype}{x.shape}"
                    )
                writes += zip(parts, _parts(x.to_device(like.device)))

        def write() -> None:  # in place, since compiled steps hold these tensors
            for target, value in writes:
                basic.assign(target, value)
            if isinstance(self.lr, Tensor):
                self.lr[...] = rate
            else:
                self.lr = cast(float, rate)

        as_one_step(write)

    def _held(self, params: Tree) -> dict[str, list[list[Tensor]]]:
        """Each kind of state, for each parameter, for its real and any imaginary part."""
        states = [
            [self._state_of(slot, part, each) for part, each in enumerate(_parts(x))]
            for slot, x in zip(self._slots(params), containers.leaves(params))
        ]
        return {name: [[part[n] for part in own] for own in states] for n, name in enumerate(self._names)}

    def _state_of(self, slot: int, part: int, x: Tensor) -> tuple[Tensor, ...]:
        if (slot, part) not in self._state:
            with untransformed():  # the state outlives a trace
                self._state[slot, part] = self._initial(x)
        return self._state[slot, part]

    def _started(self) -> None:
        """One that is made in a trace starts afresh on each call, so its state is traced too."""
        found = _located(self.params)
        if not all(is_concrete(x) for x, _ in found):
            for slot, (x, _) in enumerate(found):
                for part, each in enumerate(_parts(x)):
                    self._state[slot, part] = self._initial(each)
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
        params = self._params()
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
                group = self._groups.get(place, _Group(1, self._decay))
                for part, (x, g) in enumerate(zip(_parts(parameter), _parts(slope))):
                    wide = basic.cast(x, g.dtype)
                    new = self._updated(wide, g, group, *shared(place, wide), *self._state_of(place, part, x))
                    basic.assign(x, basic.cast(new, x.dtype))

    @property
    def _rate(self) -> float:
        return cast(float, self._current("lr"))

    def _begin(self, changing: dict[int, Device]) -> Callable[[int, Tensor], list[Tensor]]:
        """Is told which slots will change. The function gives what an update needs besides its state."""
        return lambda place, x: []

    @property
    @abc.abstractmethod
    def _names(self) -> tuple[str, ...]:
        """Of the tensors that it keeps for each parameter, which start as zeros."""

    def _initial(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(basic.filled(0, x.shape, dtypes.widened(x.dtype), x.device) for _ in self._names)

    @abc.abstractmethod
    def _updated(self, x: Tensor, g: Tensor, group: _Group, *state: Tensor) -> Tensor:
        """The new parameter. The state, which is float32 for half precision, changes in place."""


class SGD(_Optimiser):
    """Stochastic gradient descent. Assign to `lr` between steps to follow a schedule.

    Args:
        params: Tensors, in any nested container.
        momentum: The share of the last step's direction that is kept.
        weight_decay: The share of each parameter that is added to its gradient.
        nesterov: Whether to look ahead along the momentum.
        groups: Settings for some of the parameters. Each is a dict with their "params", and an "lr_scale" by which to
            multiply `lr` or a "weight_decay" of their own.
    """

    __module__ = "gputensor.optim"

    def __init__(
        self,
        params: Tree,
        lr: float,
        *,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        groups: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(params, lr, weight_decay, groups)
        _check("SGD", momentum=momentum)
        self._momentum, self._nesterov = momentum, nesterov
        self._started()

    @property
    def _names(self) -> tuple[str, ...]:
        return ("velocity",) if self._momentum else ()

    def _updated(self, x: Tensor, g: Tensor, group: _Group, *state: Tensor) -> Tensor:
        if group.weight_decay:
            g = g + group.weight_decay * x
        for velocity in state:
            velocity *= self._momentum
            velocity += g
            g = g + self._momentum * velocity if self._nesterov else velocity
        return x - self._rate * group.lr_scale * g


class Adam(_Optimiser):
    """Adam. Assign to `lr` between steps to follow a schedule.

    Args:
        params: Tensors, in any nested container.
        betas: The shares of the running means of the gradient, and of its square, that are kept.
        eps: Added to the divisor.
        weight_decay: The share of each parameter that is added to its gradient.
        decoupled_weight_decay: Whether to shrink the parameters directly instead, as AdamW does.
        groups: Settings for some of the parameters. Each is a dict with their "params", and an "lr_scale" by which to
            multiply `lr` or a "weight_decay" of their own.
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
        groups: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(params, lr, weight_decay, groups)
        first, second = betas
        _check("Adam", eps=eps)
        _check("Adam", 1, beta1=first, beta2=second)
        self._betas, self._eps = (first, second), eps
        self._decoupled = decoupled_weight_decay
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

    @property
    def _names(self) -> tuple[str, ...]:
        return "mean", "square"

    def _held(self, params: Tree) -> dict[str, list[list[Tensor]]]:
        places = (self._counter(slot, x.device) for slot, x in zip(self._slots(params), containers.leaves(params)))
        return super()._held(params) | {"steps": [[self._counts[counter][place, ...]] for counter, place in places]}

    def _updated(self, x: Tensor, g: Tensor, group: _Group, *state: Tensor) -> Tensor:
        (size, scale, mean, square), (first, second) = state, self._betas
        if group.weight_decay and self._decoupled:
            x = x * (1 - self._rate * group.lr_scale * group.weight_decay)
        elif group.weight_decay:
            g = g + group.weight_decay * x
        if group.lr_scale != 1:
            size = size * group.lr_scale
        mean += (1 - first) * (g - mean)
        square += (1 - second) * (g * g - square)
        return x - size * mean / (sqrt(square) / scale + self._eps)
