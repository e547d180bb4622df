"""What the ops that parse `tf.Example` records would do, as data."""

from __future__ import annotations

from collections.abc import Collection

from ..._core.dtypes import HostArray
from ..._core.errors import FormatError, UnsupportedError
from ..._jit.examples import Feature
from .steps import Output, Step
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


def dense_features(step: Step, given: Collection[Output]) -> dict[Output, tuple[str, Feature]]:
    """The name and the description of each output that is a dense tensor."""
    remaining = iter(step.inputs)
    inputs = {name: [next(remaining) for _ in each] for name, each in step.types("input").items()}
    if step.op == "ParseSingleExample":
        names = step.attributes["dense_keys"]
    else:
        names = [key.decode(errors="replace") for each in inputs["dense_keys"] for key in _fixed(each, given)]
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


def shape_of(x: Output) -> PartialShape:
    """If it is a parsed feature. TensorFlow notes no shape for one unless it knows that the records are a list."""
    if (x := x.source()).step.op not in PARSERS or (found := dense_features(x.step, ()).get(x)) is None:
        return None
    return (*[None] * (x.step.op != "ParseSingleExample"), *found[1].shape)
