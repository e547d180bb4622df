"""Recurrent layers. Each direction is one product for all the inputs, and then a scan over time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from .... import nn
from ...._api import standard as xp
from ...._core.tensor import Tensor
from ...._importing import sizes
from ...._jit import control
from ...._ops.basic import widened
from ..table import op
from . import elementwise

_Activation: TypeAlias = Callable[[Tensor], Tensor]
# From the input's share of the gates and the state, to the next state. The hidden values come first in it.
_Cell: TypeAlias = Callable[[Tensor, list[Tensor]], list[Tensor]]

# Each with the parameters that it takes from the node's lists.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "elu": (elementwise.elu, ("alpha",)),
    "hardsigmoid": (elementwise.hard_sigmoid, ("alpha", "beta")),
    "leakyrelu": (elementwise.leaky_relu, ("alpha",)),
    "relu": (nn.relu, ()),
    "scaledtanh": (lambda x, alpha, beta: alpha * xp.tanh(beta * x), ("alpha", "beta")),
    "sigmoid": (nn.sigmoid, ()),
    "softplus": (nn.softplus, ()),
    "softsign": (elementwise.softsign, ()),
    "tanh": (xp.tanh, ()),
    "thresholdedrelu": (elementwise.thresholded_relu, ("alpha",)),
}
_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class _Direction(NamedTuple):
    """What a cell is made of. `recurrence` multiplies the hidden values from the right."""

    place: int
    recurrence: Tensor
    recurrence_bias: Tensor
    activations: Sequence[_Activation]


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[_Activation]:
    left, found = {"alpha": list(alphas), "beta": list(betas)}, list[_Activation]()
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise NotImplementedError(f"gputensor lacks the activation {name!r}")
        function, takes = _ACTIVATIONS[name.lower()]
        found.append(functools.partial(function, **{each: left[each].pop(0) for each in takes if left[each]}))
    return found


def _clipped(x: Tensor, clip: float | None) -> Tensor:
    return x if clip is None else xp.clip(x, -clip, clip)


def _gates(x: Tensor, count: int) -> list[Tensor]:
    return sizes.split(x, -1, [x.shape[-1] // count] * count)


def _scanned(
    cell: _Cell, inputs: Tensor, state: list[Tensor], lengths: Tensor | None, *, reverse: bool
) -> list[Tensor]:
    """The hidden values at every time, and then the last state. All are zero where a sequence has none."""

    def step(state: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        new = cell(row[0], state)
        if lengths is None:
            return new, new[0]
        return [xp.where(row[1], *pair) for pair in zip(new, state)], xp.where(row[1], new[0], 0)

    masks = [] if lengths is None else [xp.arange(inputs.shape[0])[:, None, None] < lengths]
    last, hidden = control.scan(step, state, [inputs, *masks], reverse=reverse)
    return [hidden, *(each if lengths is None else xp.where(lengths > 0, each, 0) for each in last)]


def _layer(
    make_cell: Callable[[_Direction], _Cell],
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    activations: Sequence[_Activation],
    per_direction: int,
    direction: str,
    layout: int,
) -> tuple[Tensor, ...]:
    x, weight, recurrence, bias, lengths = operands
    dtype, ways, size = x.dtype, _IS_REVERSED[direction], recurrence.shape[2]
    if len(activations) < per_direction * len(ways):
        raise ValueError(f"it needs {per_direction * len(ways)} activations, but has {len(activations)}")
    x = sizes.with_size(widened(xp.moveaxis(x, layout, 0)), 2, weight.shape[2])
    weight, width = sizes.with_size(widened(weight), 0, len(ways)), weight.shape[1]
    recurrence = sizes.with_size(widened(recurrence), 1, width)
    bias = xp.zeros((len(ways), 2, width), dtype=x.dtype) if bias is None else widened(bias)
    bias = sizes.reshape(bias, (len(ways), 2, width))
    lengths = None if lengths is None else sizes.reshape(lengths, (x.shape[1], 1))
    blank = xp.zeros((len(ways), x.shape[1], size), dtype=x.dtype)
    given = [blank if each is None else widened(xp.moveaxis(each, layout, 0)) for each in initial]
    states = [functools.reduce(lambda y, n: sizes.with_size(y, n, blank.shape[n]), range(3), each) for each in given]
    results = []
    for n, reverse in enumerate(ways):
        own = activations[n * per_direction : (n + 1) * per_direction]
        cell, inputs = make_cell(_Direction(n, recurrence[n].mT, bias[n, 1], own)), x @ weight[n].mT + bias[n, 0]
        results.append(_scanned(cell, inputs, [each[n] for each in states], lengths, reverse=reverse))
    hidden, *last = (xp.astype(xp.stack(each, axis=-3), dtype, copy=False) for each in zip(*results))
    return tuple(xp.moveaxis(each, -2, 0) if layout else each for each in (hidden, *last))


@op("RNN")
def rnn(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = ("Tanh",) * 2,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    def make_cell(own: _Direction) -> _Cell:
        (f,) = own.activations
        return lambda row, state: [f(_clipped(row + state[0] @ own.recurrence + own.recurrence_bias, clip))]

    functions = _activations(activations, activation_alpha, activation_beta)
    return _layer(make_cell, (x, weight, recurrence, bias, lengths), [hidden], functions, 1, direction, layout)


@op("GRU")
def gru(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = ("Sigmoid", "Tanh") * 2,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    def make_cell(own: _Direction) -> _Cell:
        (f, g), size = own.activations, own.recurrence.shape[0]
        early = 3 if linear_before_reset else 2  # the gates whose products need not wait for the reset

        def cell(row: Tensor, state: list[Tensor]) -> list[Tensor]:
            (h,), inputs = state, _gates(row, 3)
            shares = _gates(h @ own.recurrence[:, : early * size] + own.recurrence_bias[: early * size], early)
            update, reset = (f(_clipped(inputs[n] + shares[n], clip)) for n in range(2))
            if linear_before_reset:
                share = reset * shares[2]
            else:
                share = (reset * h) @ own.recurrence[:, 2 * size :] + own.recurrence_bias[2 * size :]
            return [(1 - update) * g(_clipped(inputs[2] + share, clip)) + update * h]

        return cell

    functions = _activations(activations, activation_alpha, activation_beta)
    return _layer(make_cell, (x, weight, recurrence, bias, lengths), [hidden], functions, 2, direction, layout)


@op("LSTM")
def lstm(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = ("Sigmoid", "Tanh", "Tanh") * 2,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """As in ONNX Runtime, `clip` bounds the gates and not the memory."""

    def make_cell(own: _Direction) -> _Cell:
        f, g, h = own.activations
        peeps = None if peepholes is None else _gates(widened(peepholes[own.place]), 3)

        def cell(row: Tensor, state: list[Tensor]) -> list[Tensor]:
            shares, old = _gates(row + state[0] @ own.recurrence + own.recurrence_bias, 4), state[1]

            def gate(n: int, seen: Tensor) -> Tensor:
                return f(_clipped(shares[n] if peeps is None else shares[n] + peeps[n] * seen, clip))

            admit = gate(0, old)
            new = (1 - admit if input_forget else gate(2, old)) * old + admit * g(_clipped(shares[3], clip))
            return [gate(1, new) * h(new), new]

        return cell

    functions = _activations(activations, activation_alpha, activation_beta)
    return _layer(make_cell, (x, weight, recurrence, bias, lengths), [hidden, memory], functions, 3, direction, layout)
