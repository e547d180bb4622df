"""Gradients that cross to and from JAX, whose complex cotangents are the conjugates of ours."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

import jax
import numpy as np

from .._api.conversion import asarray
from .._autodiff.transforms import Recording
from .._core import dtypes
from .._core.backend import HostArray
from .._core.device import cpu
from .._core.dispatch import attach, differentiating
from .._core.settings import using
from .._core.shapes import Shaped, Spec
from .._core.tensor import Tensor
from .._dlpack.consumer import from_dlpack
from .._ops import basic
from . import _calls
from ._arrays import to_jax
from ._batching import Batched
from ._calls import FlatFunction, places_of, spread
from ._specs import Placed, inferred_results

AS, FROM = "as_jax_function", "from_jax_function"


def _refuse_narrowing(name: str, role: str, values: Sequence[Shaped]) -> None:
    for value in values:
        if (narrowed := jax.dtypes.canonicalize_dtype(value.dtype)) != value.dtype:
            raise TypeError(
                f"{name}: JAX would narrow {role} from {value.dtype} to {narrowed}. Convert it with astype, "
                'or call jax.config.update("jax_enable_x64", True)'
            )


def _are_concrete(arrays: Sequence[jax.Array]) -> bool:
    return not any(isinstance(array, jax.core.Tracer) for array in arrays)


def _borrowed(array: jax.typing.ArrayLike) -> Tensor:
    with jax.ensure_compile_time_eval():  # JAX's rules may be handed NumPy arrays and numbers
        return _calls.read_only(from_dlpack(jax.numpy.asarray(array)))


def _directly(
    f: FlatFunction[Tensor], arrays: Sequence[jax.Array], wanted: Sequence[int]
) -> tuple[list[jax.Array], Recording | None]:
    inputs = [_borrowed(array) for array in arrays]
    devices = [x.device for x in inputs if x.device is not cpu()] or [cpu()]
    with using(devices[0]) if inputs else contextlib.nullcontext():
        results, _, recording = _calls.evaluate(AS, f, inputs, wanted)
    _refuse_narrowing(AS, "a result", results)
    return [to_jax(result) for result in results], recording


# A callback may run on a thread where `jax.enable_x64` is not in force, and JAX would narrow its arguments
# there. So 64-bit values cross as 32-bit words.


def _words(spec: Spec) -> Spec:
    pairs = 2 if spec.dtype == dtypes.complex128 else int(spec.dtype.itemsize == 8 and spec.dtype.kind != "c")
    return Spec(spec.shape + (2,) * pairs, dtypes.uint32) if pairs else spec


def _packed(array: jax.Array, spec: Spec) -> jax.Array:
    if spec.dtype == dtypes.complex128:
        array = jax.numpy.stack([array.real, array.imag], axis=-1)
    return array if _words(spec) is spec else jax.lax.bitcast_convert_type(array, dtypes.uint32)


def _unpacked(array: jax.Array, spec: Spec) -> jax.Array:
    if spec.dtype == dtypes.complex128:
        parts = jax.lax.bitcast_convert_type(array, dtypes.float64)
        return jax.lax.complex(parts[..., 0], parts[..., 1])
    return array if _words(spec) is spec else jax.lax.bitcast_convert_type(array, spec.dtype)


def _viewed(host: HostArray, spec: Spec) -> HostArray:
    return host.ravel().view(spec.dtype).reshape(spec.shape)


def _by_callback(f: FlatFunction[Tensor], arrays: Sequence[jax.Array]) -> list[jax.Array]:
    arrays = [jax.numpy.asarray(array) for array in arrays]
    specs = [Spec(array.shape, array.dtype) for array in arrays]
    device = _borrowed(np.zeros(1, np.float32)).device  # JAX's default: a traced value does not say where it is
    with using(device):
        expected = [each.spec for each in inferred_results(f, [Placed(spec, device) for spec in specs])]
    _refuse_narrowing(AS, "a result", expected)

    def callback(*given: jax.Array) -> list[HostArray]:
        with using(device):
            inputs = [_calls.read_only(asarray(_viewed(np.asarray(each), spec))) for each, spec in zip(given, specs)]
            results = _calls.evaluate(AS, f, inputs, ())[0]
            for result, spec in zip(results, expected):
                if (result.shape, result.dtype) != spec:
                    raise ValueError(
                        f"{AS}: a result is {result.dtype} of shape {result.shape}, but was {spec.dtype} of shape "
                        f"{spec.shape} when JAX traced the function. Neither may depend on the arguments' values"
                    )
            return [_viewed(result.numpy(), _words(spec)) for result, spec in zip(results, expected)]

    promised = [jax.ShapeDtypeStruct(*_words(spec)) for spec in expected]
    returned = jax.pure_callback(callback, promised, *map(_packed, arrays, specs))
    return list(map(_unpacked, returned, expected))


def _evaluated(f: FlatFunction[Tensor], arrays: Sequence[jax.Array]) -> list[jax.Array]:
    if _are_concrete(arrays):
        return _directly(f, arrays, ())[0]

    def batched(size: int, mapped: list[bool], *arrays: jax.Array) -> tuple[list[jax.Array], list[bool]]:
        results = _evaluated(Batched(AS, f, mapped, size), arrays)
        return results, [True] * len(results)

    call = jax.custom_batching.custom_vmap(lambda *arrays: _by_callback(f, arrays))
    call.def_vmap(batched)
    return list(call(*arrays))


def _conjugates(arrays: Sequence[jax.Array]) -> list[jax.Array]:
    return [array.conj() if array.dtype.kind == "c" else array for array in arrays]


def through_ours(f: FlatFunction[Tensor], arrays: Sequence[jax.Array]) -> list[jax.Array]:
    @jax.custom_vjp  # type: ignore[untyped-decorator]
    def primal(*arrays: jax.Array) -> list[jax.Array]:
        return _evaluated(f, arrays)

    def forward(*primals: jax.custom_derivatives.CustomVJPPrimal) -> tuple[list[jax.Array], jax.tree_util.Partial]:
        values = [each.value for each in primals]
        wanted = [place for place in _inexact(list(map(jax.typeof, values))) if primals[place].perturbed]
        outputs, recording = _directly(f, values, wanted) if _are_concrete(values) else (primal(*values), None)
        # Residuals must be a tree of arrays, which a Partial is, whatever its function holds.
        return outputs, jax.tree_util.Partial(functools.partial(pull, wanted, recording), values, outputs)

    def pull(
        wanted: list[int],
        recording: Recording | None,
        values: list[jax.Array],
        outputs: list[jax.Array],
        given: list[jax.Array],
    ) -> tuple[jax.Array | None, ...]:
        zero = jax.custom_derivatives.SymbolicZero
        used = [n for n, g in enumerate(given) if not isinstance(g, zero) and jax.numpy.issubdtype(g.dtype, np.inexact)]
        seeds = _conjugates([given[place] for place in used])
        if recording is not None and _are_concrete([*values, *seeds]):
            slopes = recording.pull(spread([_borrowed(seed) for seed in seeds], used, len(given)), last_use=False)
            gradients = [to_jax(slope) for slope in slopes]
        else:  # a tape cannot pass from one callback to another, so this runs `f` again
            kept = [*values, *jax.lax.stop_gradient(outputs)]
            again = _calls.repeating(AS, f, len(values), len(kept))
            gradients = through_ours(_calls.transposed(AS, again, len(kept), wanted, used), [*kept, *seeds])
        return tuple(spread(_conjugates(gradients), wanted, len(values)))

    primal.defvjp(forward, lambda residuals, given: residuals(given), symbolic_zeros=True)
    return list(primal(*arrays))


def _linearised(
    f: FlatFunction[jax.Array], arrays: Sequence[jax.Array], wanted: Sequence[int], used: Sequence[int] | None
) -> tuple[list[jax.Array], jax.tree_util.Partial]:
    """The results, and JAX's pullback from the used ones (by default, all that are inexact) to the wanted arrays."""

    def chosen(*variables: jax.Array) -> tuple[list[jax.Array], list[jax.Array]]:
        given = dict(zip(wanted, variables))
        outputs = f(*[given.get(place, array) for place, array in enumerate(arrays)])
        return [outputs[place] for place in (_inexact(outputs) if used is None else used)], outputs

    _, pullback, outputs = jax.vjp(chosen, *[arrays[place] for place in wanted], has_aux=True)
    return outputs, pullback


def _inexact(arrays: Sequence[Shaped]) -> list[int]:
    return [place for place, array in enumerate(arrays) if dtypes.is_inexact(array.dtype)]


def through_jax(f: FlatFunction[jax.Array], operands: Sequence[Tensor]) -> list[Tensor]:
    """Runs JAX code as one op."""
    _refuse_narrowing(FROM, "an argument", operands)
    tape = differentiating(operands)
    wanted = [place for place in _inexact(operands) if differentiating([operands[place]])]
    arrays = [to_jax(_calls.untracked(x)) for x in operands]
    # JAX works in the background, and must have read the arguments before anything can write to them.
    outputs, recorded = jax.block_until_ready(_linearised(f, arrays, wanted, None) if wanted else (f(*arrays), None))
    results = [basic.copy(from_dlpack(output)) for output in outputs]  # JAX's own memory must never change
    for result in results:
        result._mark_scalar()
    if tape is None or not wanted:
        return results
    snapshots, memory, inexact = [tape.save(x) for x in operands], [x._array for x in operands], _inexact(results)

    def pullback(*cotangents: Tensor | None) -> list[Tensor | None]:
        used, count = places_of(cotangents), len(snapshots)
        seeds = [g for g in cotangents if g is not None]

        def again(*arrays: jax.Array) -> list[jax.Array]:
            return _conjugates(_linearised(f, arrays[:count], wanted, used)[1](_conjugates(arrays[count:])))

        # What JAX recorded may lie in the arguments' memory, and needs a cotangent for every result.
        overwritten = any(map(_calls.was_overwritten, memory, snapshots))
        if overwritten or used != inexact or differentiating([*snapshots, *seeds]):
            return spread(through_jax(again, [*snapshots, *seeds]), wanted, count)
        gradients = _conjugates(recorded(_conjugates([to_jax(seed) for seed in seeds])))
        return spread([from_dlpack(each) for each in jax.block_until_ready(gradients)], wanted, count)

    attach(results, operands, pullback)
    return results
