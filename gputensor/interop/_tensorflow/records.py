"""What the ops that parse `tf.Example` records would do, as data."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..._core.dtypes import HostArray
from ..._core.errors import FormatError, UnsupportedError
from ..._jit.examples import Feature
from .steps import Block, Output, Step
from .types import PartialShape

PARSERS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")
_KINDS = {"float32": "float", "int64": "int64", "string": "bytes"}


def _fixed(x: Output, given: Collection[Output]) -> HostArray:
    """Keys and defaults are constants. A default may be reshaped, which keeps the order of its elements."""
    while (x := x.source(given)).step.op == "Reshape" and x not in given:
        x = x.step.inputs[0]
    if (found := x.constant(given)) is None:
        raise UnsupportedError("it computes the names or the defaults of its features")
    return found.ravel()


def _inputs(step: Step) -> dict[str, list[Output]]:
    remaining = iter(step.inputs)
    return {name: [next(remaining) for _ in each] for name, each in step.types("input").items()}


def _names(step: Step, keys: str, given: Collection[Output]) -> Sequence[str]:
    if step.op == "ParseSingleExample":
        return list(step.attributes[keys])
    return [key.decode(errors="replace") for each in _inputs(step)[keys] for key in _fixed(each, given)]


def dense_features(step: Step, given: Collection[Output]) -> dict[Output, tuple[str, Feature]]:
    """The name and the description of each output that is a dense tensor."""
    inputs, names = _inputs(step), _names(step, "dense_keys", given)
    outputs, shapes = step.types("output"), step.attributes["dense_shapes"]
    first = sum(len(outputs[f"sparse_{part}"]) for part in ("indices", "values", "shapes"))
    kinds = [_KINDS.get(str(each)) for each in outputs["dense_values"]]
    if not len(names) == len(shapes) == len(kinds) or None in shapes:
        raise FormatError(f"{step.title} does not give each feature a name and a shape")
    found = {}
    for place, (name, kind, shape, default) in enumerate(zip(names, kinds, shapes, inputs["dense_defaults"]), first):
        if kind is None:
            raise FormatError(f"{step.title} gives the feature {name!r} a type that no record holds")
        values = _fixed(default, given).tolist()
        found[Output(step, place)] = (
            name,
            Feature(kind, shape, None if not values else [] if kind == "bytes" else values),
        )
    return found


def densified_features(step: Step, block: Block, given: Collection[Output]) -> dict[Output, tuple[str, Feature]]:
    """The same for each sparse feature that the block at once makes dense, which is to pad it."""
    names, found = _names(step, "sparse_keys", given), {}
    if len(names) != len(kinds := step.types("output")["sparse_values"]):
        raise FormatError(f"{step.title} does not give each feature a name")
    for each in block.steps:
        if each.op == "SparseToDense" and (padding := each.inputs[3].constant(given)) is not None:
            indices, shape, values = (x.source(given) for x in each.inputs[:3])
            place, count = indices.place, len(names)
            is_whole = [indices, values, shape] == [Output(step, place + n * count) for n in range(3)]
            if is_whole and place < count and (kind := _KINDS.get(str(kinds[place]))) in ("float", "int64"):
                found[Output(each, 0)] = names[place], Feature(kind, (None,), padding.ravel().tolist())
    return found


def shape_of(x: Output) -> PartialShape:
    """If it is a parsed feature. TensorFlow notes no shape for one unless it knows that the records are a list."""
    if (x := x.source()).step.op not in PARSERS or (found := dense_features(x.step, ()).get(x)) is None:
        return None
    return (*[None] * (x.step.op != "ParseSingleExample"), *found[1].shape)
