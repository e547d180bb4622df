"""Gradients that cross to and from PyTorch, whose convention for complex values is ours."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch.autograd.function import FunctionCtx

from .._api import standard as xp
from .._core import dtypes, scalar
from .._core.backend import Array
from .._core.device import Device
from .._core.dispatch import attach, differentiating
from .._core.tensor import Tensor, wrap
from .._distributed.context import Context
from .._dlpack.consumer import from_dlpack
from .._ops import basic
from . import _calls
from ._arrays import to_torch
from ._calls import FlatFunction, places_of, spread

AS, FROM = "as_torch_function", "from_torch_function"
_NOT_REPEATABLE = scalar.Fault(
    RuntimeError,
    f"{AS}: create_graph=True runs the function again, and it gave another gradient. "
    "Pass random numbers and changing state to it as arguments",
)


@contextlib.contextmanager
def _beside(devices: Sequence[Device | torch.device]) -> Iterator[None]:
    """Our ops go on PyTorch's current streams of these devices, and new tensors on the first GPU among them."""
    with contextlib.ExitStack() as stack:
        if devices:
            stack.enter_context(Context("cpu"))
        for name in reversed(dict.fromkeys(map(str, devices))):
            if name.startswith("cuda") and torch.cuda.is_available():
                stack.enter_context(Context(name, stream=torch.cuda.current_stream(name)))
        yield


def _borrowed(tensor: torch.Tensor) -> Tensor:
    # Read-only, since PyTorch would not learn of a write.
    return _calls.read_only(from_dlpack(tensor.detach()))


def _require_same(first: Tensor, again: Tensor) -> None:
    limit = float(xp.finfo(first.dtype).eps) ** 0.5 * xp.sum(xp.abs(first))
    differs = xp.sum(xp.abs(first - again)) > limit
    basic.require(~differs, differs, fault=_NOT_REPEATABLE)


class Gputensor(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: FunctionCtx, f: FlatFunction[Tensor], wanted: list[int], *inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.f, ctx.wanted, ctx.devices = f, wanted, [each.device for each in inputs]
        with _beside(ctx.devices):
            results, saved, ctx.recording = _calls.evaluate(AS, f, [_borrowed(each) for each in inputs], wanted)
            outputs = tuple(map(to_torch, results))
        ctx.set_materialize_grads(False)
        if wanted:
            ctx.save_for_backward(*inputs, *[outputs[place] for place in saved])
        return outputs

    @staticmethod
    def backward(ctx: FunctionCtx, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        count, used = len(ctx.devices), places_of(given)
        inputs = ctx.saved_tensors[:count]  # raises if any was overwritten, or the graph was freed
        # PyTorch frees only its own saved tensors, and has no public way to say when.
        recording, last_use = ctx.recording, not torch._C._autograd._get_current_graph_task_keep_graph()
        if last_use:
            ctx.recording = None
        with _beside(ctx.devices):
            slopes = recording.pull([None if g is None else _borrowed(g) for g in given], last_use=last_use)
            if torch.is_grad_enabled():  # create_graph=True
                derivative = _calls.transposed(AS, ctx.f, count, ctx.wanted, used)
                gradients = through_ours(derivative, [*inputs, *[given[place] for place in used]])
                for slope, gradient in zip(slopes, gradients):
                    _require_same(slope, _borrowed(gradient))
            else:
                gradients = [to_torch(slope) for slope in slopes]
        return None, None, *spread(gradients, ctx.wanted, count)


def through_ours(f: FlatFunction[Tensor], inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    wanted = [place for place, each in enumerate(inputs) if each.requires_grad and torch.is_grad_enabled()]
    return list(Gputensor.apply(f, wanted, *inputs))


class _Shared(NamedTuple):
    """Memory that PyTorch's graph may read. If we overwrite it, the snapshot moves to a copy of what it held."""

    snapshot: Tensor
    memory: Array
    theirs: torch.Tensor

    @property
    def overwritten(self) -> bool:
        return self.snapshot._array is not self.memory


@contextlib.contextmanager
def _rewound(shared: Sequence[_Shared]) -> Iterator[None]:
    """Puts overwritten values back for a while, since PyTorch's saved tensors cannot be moved to the copies."""
    overwritten = [each for each in shared if each.overwritten]
    targets = [wrap(each.memory, each.snapshot.device) for each in overwritten]
    present = [basic.copy(target) for target in targets]
    try:
        for target, each in zip(targets, overwritten):
            basic.assign.execute((target, each.snapshot), {})
        yield
    finally:
        for target, values in zip(targets, present):
            basic.assign.execute((target, values), {})


def _address(tensor: torch.Tensor) -> int:
    return 0 if tensor._is_zerotensor() else int(tensor.untyped_storage().data_ptr())


def _received(outputs: Sequence[torch.Tensor], others: Sequence[torch.Tensor]) -> list[Tensor]:
    """Writable tensors that share memory with no argument, no parameter, and none of each other."""
    results, seen = [], set(map(_address, others))
    for output in outputs:
        result, address = from_dlpack(output.detach()), _address(output)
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
    with _beside([x.device for x in sources]), torch.inference_mode(False), torch.set_grad_enabled(recording):
        given = []
        for x in operands:
            x._settle()
            snapshot = tape.save(x) if tape else x._snapshot()
            followed = dtypes.is_inexact(x.dtype) and bool(differentiating([x]))
            given.append(_Shared(snapshot, x._array, to_torch(_calls.untracked(x)).requires_grad_(followed)))
        inputs = [*earlier_inputs, *given]
        with _rewound([*earlier_inputs, *earlier_results]):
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
