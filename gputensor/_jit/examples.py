"""Serialised `tf.Example` records, from which a graph can make one of its arguments. It needs only `protobuf`."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._core.containers import Tree
from .._core.dtypes import HostArray
from .._core.errors import FormatError

# Each kind of feature, in the order of its field in the message: its type in protobuf, and ours.
_KINDS = {"bytes": ("TYPE_BYTES", None), "float": ("TYPE_FLOAT", np.float32), "int64": ("TYPE_INT64", np.int64)}


class Feature(NamedTuple):
    """What every record holds under one name.

    Attributes:
        shape: A first size of None is that of the longest record, to which the others are padded.
        default: The elements for a record that lacks it, or else the one number to pad with. None if it is required.
    """

    kind: str
    shape: Sequence[int | None]
    default: Sequence[float] | None

    @property
    def is_padded(self) -> bool:
        return bool(self.shape) and self.shape[0] is None

    @property
    def size(self) -> int:
        """Of the whole feature, or of one row if it is padded."""
        return math.prod(size for size in self.shape if size is not None)


Features: TypeAlias = Mapping[str, Feature]


def checked(data: Tree, arguments: Mapping[str, Tree]) -> dict[str, Features]:
    """The features of each argument, from the plain containers that a file holds."""
    found = {key: {name: Feature(*parts) for name, parts in features.items()} for key, features in data.items()}
    for key, features in found.items():
        numeric = {name for name, feature in features.items() if feature.kind != "bytes"}
        if not isinstance(arguments.get(key), dict) or not arguments[key].keys() <= numeric:
            raise FormatError(f"the features of {key!r:.60} do not make up an argument")
        for name, feature in features.items():
            kind, shape, default = feature
            fits = kind in _KINDS and all(type(size) is int and size >= 0 for size in shape[feature.is_padded :])
            if fits and (default is not None or feature.is_padded):
                count = 0 if kind == "bytes" else 1 if feature.is_padded else feature.size
                number = float if kind == "float" else int
                fits = default is not None and len(default) == count and all(type(x) is number for x in default)
            if not fits or type(name) is not str:
                raise FormatError(f"the feature {name!r:.60} is malformed")
    return dict(found)


@functools.cache
def _example_class() -> Any:
    """In a pool of its own, so that it cannot clash with TensorFlow's."""
    try:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    except ImportError:
        raise ModuleNotFoundError("tf.Example records need protobuf: pip install protobuf", name="protobuf") from None
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    feature = file.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, (kind, (element, _)) in enumerate(_KINDS.items(), 1):
        file.message_type.add(name=f"{kind}s").field.add(name="value", number=1, type=element, label="LABEL_REPEATED")
        feature.field.add(name=kind, number=number, type_name=f".{kind}s", oneof_index=0)
    features = file.message_type.add(name="Features")
    entry = features.nested_type.add(name="FeatureEntry", options={"map_entry": True})
    entry.field.add(name="key", number=1, type="TYPE_STRING")
    entry.field.add(name="value", number=2, type_name=".Feature")
    features.field.add(name="feature", number=1, type_name=".Features.FeatureEntry", label="LABEL_REPEATED")
    file.message_type.add(name="Example").field.add(name="features", number=1, type_name=".Features")
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def _entries(what: str, record: object) -> Mapping[str, Any]:
    if not isinstance(record, (bytes, bytearray, memoryview)):
        cure = "; call its SerializeToString()" if hasattr(record, "SerializeToString") else ""
        raise TypeError(f"{what} must be the bytes of a tf.Example, not {type(record).__name__}{cure}")
    example = _example_class()()
    from google.protobuf.message import DecodeError

    try:
        example.ParseFromString(bytes(record))
    except DecodeError:
        raise ValueError(f"{what} is not a serialised tf.Example") from None
    return example.features.feature  # type: ignore[no-any-return]


def _elements(what: str, entries: Mapping[str, Any], name: str, feature: Feature) -> Sequence[float]:
    if name not in entries or (kind := entries[name].WhichOneof("kind")) is None:
        if feature.default is None:
            raise ValueError(f"{what} lacks the feature {name!r}, which has no default")
        return () if feature.is_padded else feature.default
    if kind != feature.kind:
        raise ValueError(f"{what} has {kind} values for the feature {name!r}, which takes {feature.kind}")
    values: Sequence[float] = getattr(entries[name], kind).value
    if len(values) % feature.size if feature.is_padded and feature.size else len(values) != feature.size:
        wanted = f"{'a multiple of ' * feature.is_padded}{feature.size}"
        raise ValueError(f"{what} has {len(values)} values for the feature {name!r}, which takes {wanted}")
    return values


def _stacked(rows: Sequence[Sequence[float]], feature: Feature) -> HostArray:
    longest = max(map(len, rows), default=0)
    shape = [longest // max(feature.size, 1) if size is None else size for size in feature.shape]
    padding = feature.default[0] if feature.is_padded and feature.default else 0
    table = np.full((len(rows), math.prod(shape)), padding, _KINDS[feature.kind][1])
    for place, row in enumerate(rows):
        table[place, : len(row)] = row
    return table.reshape(len(rows), *shape)


def parsed(what: str, given: Tree, features: Features, like: Mapping[str, Any]) -> Tree:
    """The dict of the features that `like` has. As in TensorFlow, the records must have the others right too.

    A dict is taken to be that already.
    """
    if isinstance(given, dict):
        return given
    takes_one = any(len(node.shape) == len(features[name].shape) for name, node in like.items())
    is_list = isinstance(given, (list, tuple)) or (isinstance(given, np.ndarray) and given.ndim == 1)
    if takes_one == is_list:
        wanted = "one serialised tf.Example" if takes_one else "a list of serialised tf.Example records"
        raise TypeError(f"{what} must be {wanted}, or a dict with the keys {list(like)}; got {type(given).__name__}")
    columns: dict[str, list[Sequence[float]]] = {name: [] for name in features}
    for title, record in [(what, given)] if takes_one else ((f"{what}[{n}]", x) for n, x in enumerate(given)):
        entries = _entries(title, record)
        for name, feature in features.items():
            columns[name].append(_elements(title, entries, name, feature))
    return {name: _stacked(columns[name], features[name])[(0, ...) if takes_one else ...] for name in like}
