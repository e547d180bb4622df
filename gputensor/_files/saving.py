"""`save` and `load`: the manifest that says how a file's tensors and graphs make up an object."""

from __future__ import annotations

import io
import os
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._api.conversion import asarray
from .._core import containers, dtypes
from .._core.containers import Tree
from .._core.device import Device, DeviceLike, cpu, unpickled_device
from .._core.dispatch import refuse_tracked, untransformed
from .._core.errors import FormatError
from .._core.settings import device_or_default
from .._core.shapes import Spec
from .._core.symbolic import Symbol, SymNumber
from .._core.tensor import Tensor, extension, wrap
from .._dlpack import from_dlpack
from .._ir.ir import INPUT
from .._jit import examples
from .._jit.graph import Graph, leaf_names
from .._ops import numpy_extras
from . import container, shards
from .limits import Allowance, LimitError
from .programs import Decoder, Encoder
from .replacing import replacement
from .values import Encoded, Json, expect, pick

VERSION = 1


class _Contents:
    """The tensors of an object by name, and its manifest."""

    def __init__(self, obj: Tree, *, trusted: bool = False) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._graphs: list[Encoded] = []
        self._encoder = Encoder(self._leaf)
        self._names: dict[int, str] = {}
        self._hints: dict[int, str] = {}
        self._written: list[Tensor] = []
        # Other programs look for every key of a flat dict, so there a tensor is written as often as it occurs.
        if isinstance(obj, dict) and all(isinstance(key, str) and _is_array(x) for key, x in obj.items()):
            root: Encoded = {"dict": [[key, self._add(key, x)] for key, x in obj.items()]}
        else:
            Encoder(lambda leaf: isinstance(leaf, Graph) or _is_array(leaf) or None).value(obj)  # finds cycles first
            self._hints = dict(zip(map(id, containers.leaves(obj)), containers.leaves(leaf_names(obj))))
            root = self._encoder.value(obj)
        sharing = Counter(id(x._root) for x in self.tensors.values())
        if any(sharing[id(x._root)] > 1 for x in self._written):
            raise ValueError(
                "save: a graph writes to a tensor that is saved under two views, which a file cannot share"
            )
        parts: dict[str, Encoded] = {
            "graphs": self._graphs,
            "routines": self._encoder.routines,
            "libraries": self._encoder.libraries,
        }
        self.manifest = {"version": VERSION, "root": root} | {key: part for key, part in parts.items() if part}
        self._start = container.describe(self.tensors, self.manifest)
        self._rehearse(trusted=trusted)

    def write(self, file: BinaryIO) -> None:
        with untransformed():
            container.write(file, self._start, self.tensors)

    def _rehearse(self, *, trusted: bool = False) -> None:
        """What is past a limit is reported now, while its owner can still do something about it."""
        try:
            container.rehearse(self._start, allowance := Allowance(trusted=trusted))
            with untransformed():
                tensors = {name: _rehearsed(x) for name, x in self.tensors.items()}
                _assemble(self.manifest, tensors, cpu(), allowance)
        except LimitError as error:
            self._rehearse(trusted=True)
            warnings.warn(
                f"save: loading this file will need trusted=True, since {error.problem}; keep long lists of numbers in "
                "tensors, write long loops with gputensor.scan, or save several files",
                stacklevel=4,
            )
        except FormatError as error:
            raise ValueError(f"save: the file could not be loaded again: {error}") from None

    def _add(self, name: str, given: Any) -> Encoded:
        if isinstance(given, (np.ndarray, np.generic)):
            x = asarray(given, device="cpu")
        else:
            x = given if isinstance(given, Tensor) else from_dlpack(given)
        refuse_tracked(x, "save", reading=True)
        while name in self.tensors or name == container.METADATA:
            name += "_"
        self.tensors[name] = x
        return self._reference(name, given)

    def _reference(self, name: str, given: object) -> Encoded:
        self._names[id(given)], x = name, self.tensors[name]
        traits = {"scalar": x._is_scalar or isinstance(given, np.generic), "pairs": x.dtype == dtypes.complex128}
        return {"tensor": [name, *(trait for trait, holds in traits.items() if holds)]}

    def _leaf(self, value: object) -> Encoded:
        if isinstance(value, Graph):
            self._graphs.append(self._graph(value))
            return {"graph": len(self._graphs) - 1}
        if not _is_array(value):
            return None
        if id(value) in self._names:
            return self._reference(self._names[id(value)], value)
        return self._add(self._hints.get(id(value)) or f"tensor{len(self.tensors)}", value)

    def _graph(self, graph: Graph) -> Encoded:
        traced, value = graph._traced, self._encoder.value
        described, places = self._encoder.traced(traced, graph._whole())
        self._hints = {id(x): name for name, x in graph.weights.items()} | self._hints
        written = [traced.program.inputs[place] for place in traced.written]
        self._written += [graph._captured[node] for node in written if node in graph._captured]
        described |= {"examples": value(graph._examples)} if graph._examples else {}
        return described | {
            "name": expect(graph.name, str, "a graph's name"),
            "attributes": value(graph.attributes),
            "arguments": value(
                containers.refilled(containers.bare(graph._arguments), [places[x] for x in traced.program.inputs])
            ),
            "own": [places[node] for node in traced.program.inputs],
            "captured": [[places[node], value(x)] for node, x in graph._captured.items()],
            "names": [[name, places[node]] for name, node in graph._values.items()],
            "assumptions": value(list(map(list, traced.assumptions))),
            "extensions": [
                {
                    "nodes": sorted(places[node] for node in nodes if node in places),
                    "assumptions": value(list(map(list, assumed))),
                }
                for nodes, assumed in graph._extensions
                if assumed
            ],
        }


def _rehearsed(x: Tensor) -> Tensor:
    """A number may be a dict's key, so it needs its value."""
    is_number = not x.ndim and x.device is cpu() and x.dtype != dtypes.complex128
    return wrap(x._array, cpu()) if is_number else container.stand_in(*container.stored(x))


def _is_array(leaf: object) -> bool:
    return hasattr(type(leaf), "__dlpack__") or (isinstance(leaf, np.generic) and not isinstance(leaf, str))


class _Assembler:
    def __init__(
        self, manifest: dict[str, Json], tensors: dict[str, Tensor], device: Device, allowance: Allowance
    ) -> None:
        self._tensors, self._paired = tensors, set[str]()
        self._graphs: list[Graph] = []
        self._decoder = Decoder(manifest, device, self._leaf, allowance)
        for data in manifest.get("graphs", ()):
            self._graphs.append(self._graph(data))
        self.root = self._decoder.value(manifest["root"])

    def _leaf(self, kind: str, content: Json) -> Graph | Tensor:
        match kind, content:
            case "graph", _:
                return pick(self._graphs, content, "graph")
            case "tensor", [str(name), *traits] if name in self._tensors:
                if "pairs" in traits and name not in self._paired:
                    x = self._tensors[name]
                    if (x.dtype, x.shape[-1:]) != (dtypes.float64, (2,)):
                        raise FormatError(f"the tensor {name!r:.100} does not hold pairs of float64")
                    pairs = numpy_extras.reinterpret(x, dtype=dtypes.complex128)[..., 0]
                    self._tensors[name] = wrap(pairs._array, x.device)
                    self._paired.add(name)
                self._tensors[name]._mark_scalar("scalar" in traits)
                return self._tensors[name]
        raise FormatError(f"it has an unknown or malformed value, { ({kind: content})!r:.100}")

    def _assumptions(self, data: Json) -> list[tuple[SymNumber, bool]]:
        pairs = self._decoder.value(data["assumptions"])
        return [(condition, answer) for condition, answer in pairs if isinstance(condition, SymNumber)]

    def _graph(self, data: Json) -> Graph:
        value = self._decoder.value
        traced, nodes = self._decoder.traced(
            data, lambda inputs: [pick(inputs, place, "input") for place in data["own"]]
        )
        given, own = nodes[: len(data["inputs"])], traced.program.inputs
        captured = {pick(given, place, "input"): expect(value(x), Tensor, "a weight") for place, x in data["captured"]}
        if any(node.spec != (x.shape, x.dtype) for node, x in captured.items()):
            raise FormatError("a weight's shape or dtype is not the one that its graph needs")
        places = expect(value(data["arguments"]), dict, "arguments")
        arguments = containers.map_leaves(lambda place: pick(given, place, "input"), places)
        count = len(leaves := containers.leaves(arguments))
        names = {expect(name, str, "a name"): pick(nodes, place, "node") for name, place in data["names"]}
        inputs = {name: node for name, node in names.items() if node.op is INPUT and node not in captured}
        if leaves != own[:count] or len(set(own)) < len(own) or {*inputs.values(), *captured} != set(given):
            raise FormatError("a graph's arguments and weights do not make up its inputs")
        traced.captured, traced.names = [captured[node] for node in own[count:]], list(names.items())
        traced.assumptions = self._assumptions(data)
        graph = Graph._made(expect(data["name"], str, "a name"), traced, arguments)
        graph._inputs, graph._captured, graph._order = graph._inputs | inputs, captured, nodes
        for each in data["extensions"]:
            added = {pick(nodes, place, "node") for place in each["nodes"]}
            graph._extensions.append((added, self._assumptions(each)))
        graph.attributes = expect(value(data["attributes"]), dict, "a graph's attributes")
        graph._examples = examples.checked(value(data["examples"]), arguments) if "examples" in data else {}
        sizes = {repr(size) for node in leaves for size in node.shape if type(size) is Symbol}
        if unknown := [symbol for symbol in traced.free_symbols() if symbol not in sizes]:
            raise FormatError(f"no argument gives the size {unknown[0]!r:.60}")
        if not all(isinstance(node.spec, Spec) for node in names.values()):
            raise FormatError("a name stands for no one tensor")
        return graph


def _assemble(manifest: dict[str, Json], tensors: dict[str, Tensor], device: Device, allowance: Allowance) -> Tree:
    try:
        return _Assembler(manifest, tensors, device, allowance).root
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # the shape rule of a user's op may raise anything
        raise FormatError(f"its manifest is malformed ({type(error).__name__}: {error!s:.200})") from error


def read(reader: container.Reader, device: Device, *, skim: bool = False) -> Tree:
    with untransformed():
        if reader.manifest is None:
            return reader.tensors(device, skim=skim)
        manifest = container.parse(reader.manifest, "its manifest", reader.allowance)
        tensors = reader.tensors(device, skim=skim)  # first, so that a damaged version is called damage
        if type(version := manifest.get("version")) is not int or not 1 <= version <= VERSION:
            raise FormatError(
                f"it has format version {version!r:.20}, and this gputensor reads up to {VERSION}; upgrade it"
            )
        return _assemble(manifest, tensors, device, reader.allowance)


def to_bytes(obj: object, *, trusted: bool = False) -> bytes:
    _Contents(obj, trusted=trusted).write(file := io.BytesIO())
    return file.getvalue()


def from_bytes(data: bytes, device: DeviceLike | None = None, *, trusted: bool = False) -> object:
    try:
        return read(container.Reader(io.BytesIO(data), Allowance(trusted=trusted)), device_or_default(device))
    except FormatError as error:
        raise FormatError(f"cannot load these bytes: {error}") from error.__cause__


def _unpickle_graph(data: bytes, device: str | None) -> object:
    # Pickles refer to this function by its module and name, so neither may change. They run code, so they are trusted.
    place = device_or_default(device and unpickled_device(device))
    return read(container.Reader(io.BytesIO(data), Allowance(trusted=True)), place)


@extension
class _Bytes(Graph):
    def to_bytes(self) -> bytes:
        """What `gputensor.save` would write: the graph, its attributes and the tensors that it captured."""
        return to_bytes(self)

    def __reduce__(self) -> tuple[object, ...]:
        devices = [str(node.device) for node in self._traced.program.inputs]
        return _unpickle_graph, (self.to_bytes(), devices[0] if devices else None)

    @staticmethod
    def from_bytes(data: bytes, device: DeviceLike | None = None) -> Graph:
        """The graph that `to_bytes` gave, on a device: by default the default one."""
        if not isinstance(graph := from_bytes(data, device), Graph):
            raise FormatError(f"these bytes hold a {type(graph).__name__}, and not a graph")
        return graph


def save(path: str | os.PathLike[str], obj: Tree) -> None:
    """Writes tensors, graphs, numbers and strings, in any nested containers, to one safetensors file.

    The file appears whole or not at all: after a failure, or a kill, the old one is as it was. Other threads may go on
    writing to the tensors meanwhile.
    """
    contents = _Contents(obj)
    with replacement(os.fsdecode(path)) as file:
        contents.write(file)


def _load(path: Path, device: Device, allowance: Allowance, *, is_shard: bool = False) -> Tree:
    try:
        if path.is_dir():
            return _load(shards.checkpoint_in(path), device, allowance)
        with open(path, "rb") as file:
            if is_shard or not shards.is_index(file):
                return read(container.Reader(file, allowance), device)
            places = shards.read_index(file, allowance)
        folder = shards.folder_of(path, names := list(dict.fromkeys(places.values())))
        return shards.joined(places, {name: _load(folder / name, device, allowance, is_shard=True) for name in names})
    except FormatError as error:
        cure = ". For an ONNX model, use gputensor.onnx.load" * (path.suffix.lower() == ".onnx")
        raise FormatError(f"cannot load {str(path)!r}: {error}{cure}") from error.__cause__


def load(path: str | os.PathLike[str], device: DeviceLike | None = None, *, trusted: bool = False) -> Tree:
    """What `save` wrote, or any other safetensors checkpoint as a dict of tensors. float8 becomes bfloat16.

    It runs no code from the file. One that is damaged, malformed or too new is a `FormatError`.

    Args:
        path: A file, the index of a checkpoint in shards, or a folder that holds either.
        device: By default, the default one.
        trusted: Whether to lift the limits on the time and memory that checking a file may take.
    """
    return _load(Path(os.fsdecode(path)), device_or_default(device), Allowance(trusted=trusted))
