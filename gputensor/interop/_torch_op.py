"""Our functions as an op of PyTorch's, so that its tracers record the call and not one run's results."""

from __future__ import annotations

import secrets
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch.autograd.function import FunctionCtx
from torch.utils._python_dispatch import _disable_current_modes

from .._autodiff.transforms import Recording
from .._core import containers, dtypes
from .._core.containers import P, Tree
from .._core.device import Device, cpu
from .._core.shapes import Spec
from .._core.tensor import Tensor
from .._dlpack.pytorch import is_tracing, traced_op
from . import _calls
from ._arrays import to_torch
from ._calls import FlatFunction, places_of, spread
from ._specs import Placed, inferred_results, signature
from ._torch import beside_torch, imported

AS = "as_torch_function"
_Signature: TypeAlias = tuple[Placed, ...]


def _is_direct(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether these hold their values, and no tracer, transform, dispatch mode or subclass needs to see their use."""
    if is_tracing() or torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active():
        return False
    return not any(each.is_meta or torch._C._dispatch_keys(each).has(torch._C.DispatchKey.Python) for each in tensors)


def hidden(run: Callable[P, Tree]) -> Callable[P, Tree]:
    """torch.compile fails if it reads our code. Its module takes seconds to import, so is not imported for this."""
    disabled = torch._disable_dynamo(run)

    def function(*args: P.args, **kwargs: P.kwargs) -> Tree:
        # The first test keeps Dynamo from reading `sys.modules`, which its own imports change meanwhile.
        is_imported = torch.compiler.is_dynamo_compiling() or "torch._dynamo" in sys.modules
        return (disabled if is_imported else run)(*args, **kwargs)

    return function


def _borrowed(tensor: torch.Tensor) -> Tensor:
    # Read-only, since PyTorch would not learn of a write.
    return _calls.read_only(imported(tensor))


class Callee:
    """A function that the op can name, since an op's arguments cannot be functions."""

    def __init__(self, f: FlatFunction[Tensor]) -> None:
        # Random, so that a graph which another process saved can never find a different function here.
        # torch.jit.trace requires two traces to be equal, but for the numbers after this prefix.
        self.f, self.name = f, f"___torch_mangle_{secrets.randbits(128)}.function"
        self.promised: dict[_Signature, _Signature] = {}  # what tracers were told of the results, for each input
        _callees[self.name] = self

    def run(
        self, inputs: Sequence[torch.Tensor], wanted: Sequence[int]
    ) -> tuple[list[torch.Tensor], list[int], Recording | None]:
        with beside_torch([each.device for each in inputs]):
            arguments = [_borrowed(each) for each in inputs]
            results, saved, recording = _calls.evaluate(AS, self.f, arguments, wanted)
            outputs = [to_torch(result) for result in results]
        if not self.promised:
            return outputs, saved, recording
        self._check(arguments, results)
        return [_dense(output) for output in outputs], saved, recording

    def _check(self, arguments: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        given, found = signature(arguments), signature(results)
        if self.promised.get(given) != found:
            traced = " or ".join(f"{list(key)} to {list(value)}" for key, value in self.promised.items())
            raise ValueError(
                f"{AS}: PyTorch traced the function from {traced}, but this call is from {list(given)} to "
                f"{list(found)}. Trace it for these arguments, and let no result's shape depend on their values"
            )

    def as_promised(self) -> FlatFunction[Tensor]:
        """The function with the check that `run` makes, for when it is called some other way."""

        def checked(*arguments: Tensor) -> list[Tensor]:
            results = self.f(*arguments)
            self._check(arguments, results)
            return results

        return checked if self.promised else self.f

    def call(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if tracing := is_tracing():
            if torch.onnx.is_in_onnx_export():
                raise TypeError(
                    f"{AS}: an ONNX model cannot hold a Python function. "
                    "Write this part with PyTorch's ops, or export the parts before and after it"
                )
            kept_for_graphs(self)
        with traced_op(tracing):
            return list(op(inputs, self.name))


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """Laid out like a new tensor, as compiled code takes a result to be."""
    return tensor.clone(memory_format=torch.contiguous_format) if tensor.data_ptr() % 16 else tensor.contiguous()


_callees: weakref.WeakValueDictionary[str, Callee] = weakref.WeakValueDictionary()
_traced: set[Callee] = set()  # a graph holds only the name, so nothing says when the last one is gone


def kept_for_graphs(callee: Callee) -> Callee:
    _traced.add(callee)
    return callee


def named(name: str) -> Callee:
    if (callee := _callees.get(name)) is None:
        raise RuntimeError(
            f"{AS}: this graph names a Python function that is not in this process, and a graph cannot hold its "
            "code. Trace the model again here, with torch.export, make_fx or torch.jit.trace"
        )
    return callee


def _pulled(ctx: FunctionCtx, used: list[int], seeds: list[torch.Tensor], count: int) -> list[torch.Tensor]:
    """The gradients by the forward pass's tape, which has `count` results."""
    # PyTorch frees only its own saved tensors, and has no public way to say when.
    recording, last_use = ctx.recording, not torch._C._autograd._get_current_graph_task_keep_graph()
    if last_use:
        ctx.recording = None
    with beside_torch(ctx.devices), torch.no_grad():
        if not _is_direct(seeds):
            return through_ours(lambda *ours: list(recording.pull(spread(ours, used, count), last_use=False)), seeds)
        slopes = recording.pull(spread([_borrowed(seed) for seed in seeds], used, count), last_use=last_use)
        return [to_torch(slope) for slope in slopes]


def pulled_again(
    f: FlatFunction[Tensor],
    saved: Sequence[torch.Tensor],
    count: int,
    wanted: Sequence[int],
    given: Sequence[torch.Tensor | None],
) -> list[torch.Tensor]:
    """The gradients by a second run of `f`. `saved` holds its `count` inputs, and then its results."""
    again = _calls.repeating(AS, f, count, len(saved))
    seeds = [g for g in given if g is not None]
    return through_ours(_calls.transposed(AS, again, len(saved), wanted, places_of(given)), [*saved, *seeds])


def pushed_again(
    f: FlatFunction[Tensor], saved: Sequence[torch.Tensor], given: Sequence[torch.Tensor | None]
) -> tuple[torch.Tensor | None, ...]:
    """The results' tangents, likewise."""
    outputs, tangents = saved[len(given) :], [each for each in given if each is not None]
    used = [place for place, y in enumerate(outputs) if y.is_floating_point() or y.is_complex()]
    again = _calls.repeating(AS, f, len(given), len(saved))
    found = through_ours(_calls.pushed(again, len(saved), places_of(given), used), [*saved, *tangents])
    return tuple(spread(found, used, len(outputs)))


class Gputensor(torch.autograd.Function):  # type: ignore[misc]
    """The op's derivatives. A tape cannot pass through a graph, so only a direct call keeps one."""

    @staticmethod
    def forward(ctx: FunctionCtx, name: str, wanted: list[int], *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        callee = named(name)
        ctx.f, ctx.wanted, ctx.devices = callee.f, wanted, [each.device for each in inputs]
        ctx.set_materialize_grads(False)
        if _is_direct(inputs):
            outputs, saved, ctx.recording = callee.run(inputs, wanted)
            kept = [outputs[place] for place in saved]
        else:
            with torch._C._AutoDispatchBelowAutograd():
                outputs, ctx.recording = op(inputs, name), None
            kept = [output.clone() for output in outputs] if wanted else []  # the caller may overwrite them
        if wanted:
            ctx.save_for_backward(*inputs, *kept)
        ctx.save_for_forward(*inputs, *outputs)
        return tuple(outputs)

    @staticmethod
    @hidden
    def jvp(ctx: FunctionCtx, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        saved, count = ctx.saved_tensors, len(ctx.devices)
        return pushed_again(ctx.f, [*saved[:count], *[y.detach().clone() for y in saved[count:]]], given[2:])

    @staticmethod
    @hidden
    def backward(ctx: FunctionCtx, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        saved = ctx.saved_tensors  # raises if any was overwritten, or the graph was freed
        count, used = len(ctx.devices), places_of(given)
        seeds = [g for g in given if g is not None]
        if ctx.recording is None:
            gradients = pulled_again(ctx.f, saved, count, ctx.wanted, given)
        else:
            gradients = _pulled(ctx, used, seeds, len(given))
            if torch.is_grad_enabled():  # create_graph=True
                derivative = _calls.transposed(AS, ctx.f, count, ctx.wanted, used)
                inputs = [*saved[:count], *seeds, *gradients]
                gradients = through_ours(_calls.repeating(AS, derivative, count + len(seeds), len(inputs)), inputs)
        return None, None, *spread(gradients, ctx.wanted, count)


def _differentiable(inputs: list[torch.Tensor], name: str) -> list[torch.Tensor]:
    wanted = [place for place, each in enumerate(inputs) if each.requires_grad and torch.is_grad_enabled()]
    return list(Gputensor.apply(name, wanted, *inputs))


def _real(inputs: list[torch.Tensor], name: str) -> list[torch.Tensor]:
    return named(name).run(inputs, ())[0]


def _placed(tensor: torch.Tensor) -> Placed:
    # int() fixes an open size, and PyTorch guards its graph on that.
    spec = Spec(tuple(map(int, tensor.shape)), dtypes.as_dtype(str(tensor.dtype).removeprefix("torch.")))
    return Placed(spec, cpu() if tensor.device.type == "meta" else Device(str(tensor.device)))


def _fake(inputs: list[torch.Tensor], name: str) -> list[torch.Tensor]:
    """Results with no values, for fake and meta tensors."""
    callee, given = named(name), tuple(map(_placed, inputs))
    with _disable_current_modes(), beside_torch([each.device for each in given]):
        found = callee.promised[given] = tuple(inferred_results(callee.f, given))
    meta = any(each.device.type == "meta" for each in inputs)
    return [
        torch.empty(spec.shape, dtype=getattr(torch, spec.dtype.name), device="meta" if meta else str(device))
        for spec, device in found
    ]


# Not `torch.library.custom_op`, whose gradient drops forward-mode tangents in silence and cannot keep our tape.
library = torch.library.Library("gputensor", "DEF")
# CONSERVATIVE stops TorchScript from folding a call on constants, although the function may have state.
library.define(f"{AS}(Tensor[] inputs, str name) -> Tensor[]", alias_analysis="CONSERVATIVE")
library.impl(AS, hidden(_differentiable), "Autograd")
library.impl(AS, hidden(_real), "CompositeExplicitAutograd")
torch.library.register_fake(f"gputensor::{AS}", _fake, lib=library)
op = torch.ops.gputensor.as_torch_function.default


def through_ours(f: FlatFunction[Tensor], inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return Callee(f).call(inputs)


def _concrete(leaf: object) -> object:
    """A traced number's value, on which PyTorch then guards its graph."""
    if isinstance(leaf, torch.fx.Proxy):
        raise TypeError(
            f"{AS}: torch.fx.symbolic_trace has no shapes, so the function's results cannot be known. "
            "Use torch.export or make_fx, or name the function in torch.fx.wrap"
        )
    kinds = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
    return kinds[type(leaf)](leaf) if type(leaf) in kinds else leaf


@hidden
def call_directly(f: Callable[..., Tree], arguments: Tree) -> Tree:
    return _calls.call_ours(AS, f, containers.map_leaves(_concrete, arguments), torch.Tensor, through_ours)
