"""The op under the transforms of `torch.func`. Each rule is another call of the op, so they nest in any order."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch._C._functorch import TransformType
from torch._functorch.autograd_function import VmapInfo
from torch._functorch.pyfunctorch import retrieve_all_functorch_interpreters
from torch._subclasses.functional_tensor import FunctorchFunctionalizeAPI
from torch.autograd.function import FunctionCtx

from .._api.generator import locks_for
from .._core.op import Attributes, Write
from .._core.tensor import Tensor
from ._batching import Batched, Watcher
from ._calls import FlatFunction, spread
from ._torch_op import AS, Callee, hidden, library, named, pulled_again, pushed_again, through_ours


class _NoDraws(Watcher):
    """Refuses random draws, each of which writes to its generator's count."""

    def concerns(self, operands: Sequence[Tensor]) -> bool:
        return True

    def write(self, op: Write, operands: tuple[Tensor, ...], attributes: Attributes) -> None:
        if locks_for(operands[:1]):
            raise RuntimeError(
                f"{AS}: the function draws random numbers under vmap, which needs randomness='different'. "
                "Or pass them to it as arguments"
            )
        self.hand_on(op, operands, attributes)


class _WithoutDraws(Batched):
    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        with _NoDraws():
            return super().__call__(*tensors)


class Transformed(torch.autograd.Function):  # type: ignore[misc]
    """A tape cannot pass between the transforms' levels, so each derivative runs the function again."""

    @staticmethod
    def forward(callee: Callee, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(callee.call(inputs))

    @staticmethod
    def setup_context(ctx: FunctionCtx, operands: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]) -> None:
        callee, *inputs = operands
        ctx.f, ctx.count = callee.f, len(inputs)
        ctx.set_materialize_grads(False)
        saved = [*inputs, *[output.detach().clone() for output in outputs]]  # the caller may overwrite them
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)

    @staticmethod
    @hidden
    def backward(ctx: FunctionCtx, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        wanted = [place for place, needed in enumerate(ctx.needs_input_grad[1:]) if needed]
        return None, *spread(pulled_again(ctx.f, ctx.saved_tensors, ctx.count, wanted, given), wanted, ctx.count)

    @staticmethod
    @hidden
    def jvp(ctx: FunctionCtx, _: None, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        return pushed_again(ctx.f, ctx.saved_tensors, given)

    @staticmethod
    def vmap(
        info: VmapInfo, axes: Sequence[int | None], callee: Callee, *inputs: torch.Tensor
    ) -> tuple[tuple[torch.Tensor, ...], int]:
        kind = Batched if info.randomness == "different" else _WithoutDraws
        f = kind(AS, callee.as_promised(), [axis is not None for axis in axes[1:]], int(info.batch_size))
        moved = [x if axis is None else x.movedim(axis, 0) for x, axis in zip(inputs, axes[1:])]
        return tuple(through_ours(f, moved)), 0


def _on_first(f: FlatFunction[Tensor], count: int) -> FlatFunction[Tensor]:
    return lambda *tensors: f(*tensors[:count])


def _transformed(inputs: list[torch.Tensor], name: str) -> list[torch.Tensor]:
    callee, levels = named(name), retrieve_all_functorch_interpreters()
    if levels[-1].key() == TransformType.Functionalize:  # which an autograd.Function has no rule for
        api = FunctorchFunctionalizeAPI(levels[-1])
        unwrapped = api.unwrap_tensors(inputs)
        with api.redispatch_to_next():
            return list(api.wrap_tensors(callee.call(unwrapped)))
    # PyTorch skips the rule if no argument is mapped, and the examples would then share their random draws.
    markers = [
        torch._C._functorch._add_batch_dim(torch.empty(each.batch_size(), 0, device="cpu"), 0, each.level())
        for each in levels
        if each.key() == TransformType.Vmap and each.randomness() == "different"
    ]
    if markers:
        callee = Callee(_on_first(callee.as_promised(), len(inputs)))
    return list(Transformed.apply(callee, *inputs, *markers))


# This key comes before every transform, so the op has the rules in a traced graph too.
library.impl(AS, hidden(_transformed), "FuncTorchDynamicLayerFrontMode")
