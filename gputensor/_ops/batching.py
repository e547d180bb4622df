"""How each op runs on a batch of examples, which lie along a new first axis of some of its operands.

Most need only say how their attributes change when every operand has that axis, which is their `lift`. Others have a
`batched` rule, which is given the op, its operands, the size of the batch and the attributes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._core import dtypes
from .._core.op import Attributes, Elementwise, Fold, Op, Write
from .._core.shapes import Spec
from .._core.symbolic import same
from .._core.tensor import Tensor, constant
from . import basic, collectives, fft, indexing, numpy_extras, ordering, products, sections, views

_ALL = slice(None)


class Batch(NamedTuple):
    """If it is not mapped, the tensor is the same for every example, and has no axis for them."""

    tensor: Tensor
    is_mapped: bool

    @property
    def spec(self) -> Spec:
        return Spec(self.tensor.shape[self.is_mapped :], self.tensor.dtype)

    def spread(self, size: int) -> Tensor:
        """With an axis for the examples."""
        x = self.tensor
        return (
            x if self.is_mapped else views.broadcast_to(basic.copy(x) if x._is_constant else x, shape=(size, *x.shape))
        )

    def aligned(self, rank: int) -> Tensor:
        """Such that it broadcasts against a mapped tensor whose examples have this many axes."""
        missing = rank + 1 - self.tensor.ndim if self.is_mapped else 0
        return views.index(self.tensor, key=(_ALL, *[None] * missing)) if missing else self.tensor

    def example(self, place: int) -> Tensor:
        return views.index(self.tensor, key=(place,)) if self.is_mapped else self.tensor


def apply(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Any:
    """The op's results with an axis for the examples. Some operand is mapped, as the target of a write must be."""
    rule = op.batched or (_elementwise if isinstance(op, Elementwise) else None)
    if rule is None and (op.lift or isinstance(op, Fold)):
        rule = lifted
    return (rule or one_by_one)(op, operands, size, attributes)


def lifted(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Any:
    tensors, attributes = tuple(x.spread(size) for x in operands), (op.lift or shift_axes)(size, **attributes)
    if (fits := getattr(op, "fits", None)) and not fits(tensors[0]._array, **attributes):
        tensors = (basic.copy(tensors[0]),)
    return op.dispatch(tensors, attributes)


def one_by_one(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Any:
    """For an op that has no better way, such as a user's kernel."""
    found = [op.dispatch(tuple(x.example(place) for x in operands), attributes) for place in range(size)]
    if isinstance(op, Write):
        return None
    specs = op.infer(*[x.spec for x in operands], **attributes)

    def stacked(parts: Sequence[Tensor], spec: Spec) -> Tensor:
        if not parts:
            return basic.blank((0, *spec.shape), spec.dtype, operands[0].tensor.device)
        return indexing.concat(*[views.index(each, key=(None,)) for each in parts], axis=0)

    if isinstance(specs, Spec):
        return stacked(found, specs)
    return tuple(stacked([each[place] for each in found], spec) for place, spec in enumerate(specs))


def shift_axes(size: int, /, **attributes: Any) -> Attributes:
    """The `lift` of an op that works on its last axes, or on those in `axis` or `axes`."""
    if "axis" in attributes:
        attributes["axis"] += 1
    if "axes" in attributes:
        attributes["axes"] = tuple(axis + 1 for axis in attributes["axes"])
    return attributes


def _elementwise(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Any:
    """A random op counts places through the whole batch, so each example gets numbers of its own."""
    shape = op.infer(*[x.spec for x in operands], **attributes).shape
    whole = {**attributes, "shape": (size, *shape)} if "shape" in attributes else attributes
    return op.dispatch(tuple(x.aligned(len(shape)) for x in operands), whole)


def _arange(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Tensor:
    start, step = (x.spread(size)[:, None] for x in operands)
    return start + basic.cast(basic.counting(attributes["shape"][0], step.device), step.dtype) * step


def _broadcast(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Tensor:
    return views.broadcast_to(operands[0].aligned(len(shape := attributes["shape"])), shape=(size, *shape))


def _strided(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Tensor:
    x = operands[0].tensor
    return indexing.gather(x, op.dispatch((basic.counting(x.shape[1], x.device),), attributes), axis=1)


def _element(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Tensor:
    return basic.copy(views.index(operands[0].tensor, key=(_ALL, *attributes["key"])))


def _assign(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> None:
    target = views.index(operands[0].tensor, key=(_ALL, *attributes.get("key", ())))
    basic.assign(target, operands[1].aligned(target.ndim - 1))


def _with_examples(x: Tensor, indices: Sequence[Batch], size: int, axis: int) -> tuple[Tensor, list[Tensor]]:
    """A mapped tensor whose axis for the examples comes just before the indexed ones, and indices for them all."""
    rank = len(indexing.index_shape([each.spec for each in indices]))
    examples = Batch(basic.counting(size, x.device), True)
    return views.moved(x, 0, axis), [each.aligned(rank) for each in (examples, *indices)]


def _gather(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Tensor:
    (x, *indices), axis = operands, attributes["axis"]
    if not any(each.is_mapped for each in indices):
        return indexing.gather(x.tensor, *[each.tensor for each in indices], axis=axis + 1)
    source, (examples, *places) = _with_examples(x.spread(size), indices, size, axis)
    found = indexing.gather(source, examples, *places, axis=axis) if x.is_mapped else op(x.tensor, *places, axis=axis)
    return views.moved(found, axis, 0)


def _scatter(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> None:
    (target, value, *indices), axis = operands, attributes["axis"]
    shape = indexing.gather.infer(target.spec, *[each.spec for each in indices], axis=axis).shape
    if not any(each.is_mapped for each in indices):
        given = target.tensor, value.aligned(len(shape)), *[each.tensor for each in indices]
        return op.dispatch(given, shift_axes(size, **attributes))  # type: ignore[no-any-return]
    part, places = _with_examples(target.tensor, indices, size, axis)
    whole = views.spread(Batch(value.spread(size), True).aligned(len(shape)), (size, *shape))
    return op.dispatch((part, views.moved(whole, 0, axis), *places), attributes)  # type: ignore[no-any-return]


def _section(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Any:
    count = 1 + isinstance(op, Write)
    if any(each.is_mapped for each in operands[count:]) or same(size, 0):
        return one_by_one(op, operands, size, attributes)
    tensors, bounds = [x.aligned(len(attributes["sizes"])) for x in operands[:count]], operands[count:]
    whole = [constant(each, dtypes.int64, tensors[0].device) for each in (0, size)]
    geometry = {"sizes": (size, *attributes["sizes"]), "steps": (1, *attributes["steps"])}
    return op.dispatch((*tensors, *whole, *[each.tensor for each in bounds]), {**attributes, **geometry})


def _search(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Any:
    if operands[0].is_mapped:
        return one_by_one(op, operands, size, attributes)
    return op.dispatch((operands[0].tensor, operands[1].tensor), attributes)


def stacks(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Any:
    """For an op on stacks of matrices, whose leading axes broadcast."""
    rank = max(len(each.spec.shape) for each in operands)
    return op.dispatch(tuple(each.aligned(rank) for each in operands), attributes)


def merged(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Tensor:
    """For an op whose first operand has an axis of examples already, as its result does. Only that one is mapped."""
    x = operands[0].tensor
    flat = views.reshaped(x, (size * x.shape[1], *x.shape[2:]))
    found = op.dispatch((flat, *[each.tensor for each in operands[1:]]), attributes)
    return views.reshaped(found, (*x.shape[:2], *found.shape[1:]))


def _product(op: Op, operands: Sequence[Batch], size: int, attributes: Attributes) -> Any:
    """With one matrix for all the examples, it is one large product."""
    a, b = operands
    rank = max(len(each.spec.shape) for each in operands)
    if rank == 2 and not b.is_mapped:
        rows = views.reshaped(a.tensor, (size * a.tensor.shape[1], a.tensor.shape[2]))
        return views.reshaped(op(rows, b.tensor), (*a.tensor.shape[:2], b.tensor.shape[1]))
    if rank == 2 and not a.is_mapped:
        swapped = Batch(views.transposed(b.tensor), True), Batch(views.transposed(a.tensor), False)
        return views.transposed(_product(op, swapped, size, attributes))
    if same(a.spec.shape[-1], 1) and a.tensor.dtype.kind == "f":  # outer products, as each example's gradient is
        return a.aligned(rank) * b.aligned(rank)
    return stacks(op, operands, size, attributes)


def _set(field: str, rule: Callable[..., Any], *ops: Op) -> None:
    for op in ops:
        setattr(op, field, rule)


_set("lift", shift_axes, views.alias, views.stop_gradient, views.diagonal, views.part, basic.transfer, indexing.concat)
_set("lift", shift_axes, numpy_extras.windows, numpy_extras.reinterpret, fft.fft, fft.rfft, fft.irfft, views.named)
_set("lift", shift_axes, ordering.sort, ordering.argsort, ordering.partition, ordering.argpartition)
_set("lift", shift_axes, collectives.pack, collectives.unpack, collectives.all_reduce)
views.index.lift = lambda size, key: {"key": (_ALL, *key)}
views.reshape.lift = views.sized.lift = views.stretched.lift = lambda size, shape: {"shape": (size, *shape)}
views.permute_dims.lift = lambda size, axes: {"axes": (0, *[axis + 1 for axis in axes])}
views.broadcast_to.batched, numpy_extras.strided.batched = _broadcast, _strided
basic.arange.batched, indexing.element.batched = _arange, _element
basic.assign.batched = indexing.set_element.batched = _assign
indexing.gather.batched, indexing.scatter.batched = _gather, _scatter
sections.read.batched = sections.write.batched = _section
products.matmul.batched = products.matmul_tf32.batched = _product
ordering.searchsorted.batched = _search
