"""From a SavedModel to graphs: read its files, look each op up in the table, and trace each signature."""

from __future__ import annotations

import contextlib
import errno
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NoReturn

from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from ..._core.containers import Tree
from ..._core.device import Device
from ..._core.errors import FormatError, UnsupportedError
from ..._files import Graph
from ..._importing.model import Model
from . import types
from .parsing import Parser
from .running import Runner
from .signatures import Signature
from .types import Proto
from .variables import Variables


class Signatures(dict[str, Graph]):
    """The graphs by name. Looking up a signature that was left out says why it was."""

    def __init__(self) -> None:
        self.refusals: dict[str, str] = {}

    def __missing__(self, name: str) -> NoReturn:
        if name in self.refusals:
            raise UnsupportedError(f"cannot load the signature {name!r}: {self.refusals[name]}")
        raise KeyError(f"the model has no signature named {name!r}; it has {list(self)}")


@contextlib.contextmanager
def _blaming(folder: Path) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        kind = UnsupportedError if isinstance(error, UnsupportedError) else FormatError
        raise kind(f"cannot load {str(folder)!r}: {error}") from error.__cause__


def _meta_graphs(folder: Path) -> list[Proto]:
    proto, binary, text = saved_model_pb2.SavedModel(), folder / "saved_model.pb", folder / "saved_model.pbtxt"
    if not folder.exists():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(folder))
    try:
        if binary.is_file():
            proto.ParseFromString(binary.read_bytes())
        elif text.is_file():
            text_format.Parse(text.read_text("utf-8"), proto)
        else:
            raise FormatError("a SavedModel is a folder that holds saved_model.pb or saved_model.pbtxt")
    except (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError(f"it is not a SavedModel, or is damaged or cut short ({error!s:.200})") from None
    if not proto.meta_graphs:
        raise FormatError("it has no meta graph")
    return list(proto.meta_graphs)


def _signatures(meta: Proto) -> dict[str, Proto]:
    """The others name the ops that TensorFlow runs to start a model and to train it."""
    return {name: each for name, each in sorted(meta.signature_def.items()) if not name.startswith("__saved_model_")}


def _tagged(folder: Path, tags: set[str]) -> Proto:
    metas = _meta_graphs(folder)
    present = [set(meta.meta_info_def.tags) for meta in metas]
    if tags not in present:
        sets = " and ".join(str(sorted(each)) for each in present)
        raise ValueError(f"{str(folder)!r} has no meta graph with the tags {sorted(tags)}; it has {sets}")
    return metas[present.index(tags)]


def _reasons(refusals: Mapping[str, str]) -> str:
    names: dict[str, list[str]] = {}
    for name, reason in refusals.items():
        names.setdefault(reason, []).append(repr(name))
    return "; ".join(f"for {', '.join(each)}, {reason}" for reason, each in names.items())


def load(folder: Path, tags: set[str], device: Device, inputs: Mapping[str, Tree]) -> Signatures:
    graphs, custom = Signatures(), set[str]()
    with _blaming(folder):
        meta = _tagged(folder, tags)
        if not (protos := _signatures(meta)):
            raise FormatError("it has no signatures; save it with signatures=, or with Keras's model.export")
        keys = sorted({key for each in protos.values() for key in each.inputs})
        if unknown := [key for key in inputs if key not in keys]:
            raise KeyError(f"the model has no input named {unknown[0]!r}; it has {keys}")
        parser, model = Parser(meta.graph_def), Model(str(folder), device)
        runner = Runner(model, Variables(folder, meta, parser))
        for name, proto in protos.items():
            try:
                signature = Signature(name, proto, parser)
                graphs[name] = signature.graph(runner, inputs)
                custom |= signature.custom_gradients()
            except UnsupportedError as error:
                graphs.refusals[name] = str(error)
        if not graphs:
            raise UnsupportedError(_reasons(graphs.refusals))
    if graphs.refusals:
        warnings.warn(f"load_saved_model left out some signatures: {_reasons(graphs.refusals)}", stacklevel=3)
    if custom:
        warnings.warn(
            f"load_saved_model ignores the custom gradients at {sorted(custom)}: grad differentiates the ops instead",
            stacklevel=3,
        )
    return graphs


def listing(folder: Path) -> list[str]:
    """Lines that give each meta graph's tags and signatures, as the file declares them."""
    lines = []
    with _blaming(folder):
        for meta in _meta_graphs(folder):
            lines.append(f"tags: {', '.join(sorted(meta.meta_info_def.tags))}")
            for name, proto in _signatures(meta).items():
                inputs, outputs = (
                    ", ".join(f"{key}: {types.spelled(info)}" for key, info in sorted(each.items()))
                    for each in (proto.inputs, proto.outputs)
                )
                lines.append(f"  {name}({inputs}) -> {outputs}")
    return lines
