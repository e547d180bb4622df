"""PyTorch's functions as ops of ours. Its convention for complex gradients is ours."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._backends import cuda
from .._core import dtypes
from .._core.backend import Array
from .._core.blocks import Block, Raised
from .._core.device import Device
from .._core.dispatch import attach, differentiating
from .._core.settings import using
from .._core.tensor import Tensor, wrap
from .._dlpack.consumer import from_dlpack
from .._dlpack.pytorch import traced_op
from .._ops import basic
from . import _calls
from ._arrays import to_torch
from ._calls import FlatFunction, spread

FROM = "from_torch_function"


def beside_torch(devices: Sequence[Device | torch.device]) -> contextlib.AbstractContextManager[None]:
    """Our ops go on PyTorch's current streams of these devices, and new tensors on the first GPU among them."""
    gpus = [name for name in dict.fromkeys(map(str, devices)) if name.startswith("cuda") and torch.cuda.is_available()]
    streams: dict[str, object] = {}
    for name in gpus:
        streams |= cuda.adopt_stream(torch.cuda.current_stream(name), Device(name))
    return using(Device(gpus[0] if gpus else "cpu"), streams) if devices else contextlib.nullcontext()


def imported(tensor: torch.Tensor) -> Tensor:
    """A value that is crossing a bridge, and so is no constant to a trace around that bridge."""
    with traced_op(False):
        return from_dlpack(tensor.detach())


class _Shared(NamedTuple):
    """Memory that PyTorch's graph may read. If we overwrite it, the snapshot moves to a copy of what it held."""

    snapshot: Tensor
    memory: Array
    theirs: torch.Tensor

    @property
    def overwritten(self) -> bool:
        return _calls.was_overwritten(self.memory, self.snapshot)


class _Rewound(Block):
    """Puts overwritten values back for a while, since PyTorch's saved tensors cannot be moved to the copies."""

    def __init__(self, shared: Sequence[_Shared]) -> None:
        self._overwritten = [each for each in shared if each.overwritten]
        self._present: list[tuple[Tensor, Tensor]] = []  # each target, and a copy of it

    def __enter__(self) -> None:
        targets = [wrap(each.memory, each.snapshot.device) for each in self._overwritten]
        self._present = [(target, basic.copy(target)) for target in targets]
        for target, each in zip(targets, self._overwritten):
            basic.assign.execute((target, each.snapshot), {})

    def _depth(self) -> int:
        return bool(self._present)

    def _leave(self, kind: Raised) -> None:
        for operands in self._present:
            basic.assign.execute(operands, {})
        self._present = []


def _address(tensor: torch.Tensor) -> int:
    return 0 if tensor._is_zerotensor() else int(tensor.untyped_storage().data_ptr())


def _received(outputs: Sequence[torch.Tensor], others: Sequence[torch.Tensor]) -> list[Tensor]:
    """Writable tensors that share memory with no argument, no parameter, and none of each other."""
    results, seen = [], set(map(_address, others))
    for output in outputs:
        result, address = imported(output), _address(output)
        base = output if output._base is None else output._base
        if address in seen or (base.is_leaf and base.requires_grad) or result._is_read_only:
            result = basic.copy(result)
        result._mark_scalar()
        seen.add(address)
        results.append(result)
    return results


def through_torch(
    f: FlatFunction[torch.Tensor],
    operands: Sequence[Tensor],
    earlier_inputs: Sequence[_Shared] = (),
    earlier_results: Sequence[_Shared] = (),
) -> list[Tensor]:
    """Runs PyTorch code as one op. If it is a backward pass, it also depends on the calls that it goes back over."""
    sources = [*[each.snapshot for each in earlier_inputs], *operands]
    tape = differentiating(sources)
    recording = bool(tape) or torch.is_grad_enabled()
    # In inference mode no graph is made, and no write is counted.
    with beside_torch([x.device for x in sources]), torch.inference_mode(False), torch.set_grad_enabled(recording):
        given = []
        for x in operands:
            x._settle()
            snapshot = tape.save(x) if tape else x._snapshot()
            followed = dtypes.is_inexact(x.dtype) and bool(differentiating([x]))
            given.append(_Shared(snapshot, x._array, to_torch(_calls.untracked(x)).requires_grad_(followed)))
        inputs = [*earlier_inputs, *given]
        with _Rewound([*earlier_inputs, *earlier_results]):
            outputs = f(*[each.theirs for each in given])
            results = _received(outputs, [each.theirs for each in (*inputs, *earlier_results)])
    if any(each.theirs._version for each in given):
        raise ValueError(f"{FROM}: the function wrote to an argument, which cannot be tracked; clone() it first")
    held = [*earlier_results, *[_Shared(y._snapshot(), y._array, output) for y, output in zip(results, outputs)]]
    wanted = [place for place, each in enumerate(inputs) if each.theirs.requires_grad]

    def pullback(*cotangents: Tensor | None) -> list[Tensor | None]:
        used = {place: g for place, g in enumerate(cotangents) if g is not None and outputs[place].requires_grad}
        if not used:
            return []
        seeds = list(used.values())
        higher = bool(differentiating([*[each.snapshot for each in inputs], *seeds]))
        if higher or any(each.overwritten for each in (*inputs, *held)):
            seeds = [basic.copy(seed) for seed in seeds]  # they may lie in memory that gets rewound

        def backward(*seeds: torch.Tensor) -> list[torch.Tensor]:
            ends, starts = [outputs[place] for place in used], [inputs[place].theirs for place in wanted]
            options = {"retain_graph": True, "create_graph": higher, "materialize_grads": True}
            return list(torch.autograd.grad(ends, starts, seeds, **options))

        return spread(through_torch(backward, seeds, inputs, held), wanted, len(inputs))

    attach(results, sources, pullback)
    return results
