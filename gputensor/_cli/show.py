"""`gputensor show FILE`."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from .._core import containers
from .._core.device import cpu
from .._core.errors import FormatError
from .._core.shapes import Shaped
from .._core.tensor import Tensor


def _printable(text: str) -> str:
    """A file's names must not be able to drive the terminal."""
    return text if text.isprintable() else ascii(text)


def show(file: str, libraries: Sequence[str]) -> int:
    from .._extending.libraries import load_library
    from .._files import container, saving
    from .._files.limits import Allowance
    from .._jit.graph import Graph, leaf_names
    from .._jit.specs import TensorSpec

    def spelled(spec: object) -> str:
        return f"{spec.dtype}[{', '.join(map(str, spec.shape))}]" if isinstance(spec, TensorSpec) else repr(spec)

    def summary(leaf: object) -> object:
        """The values of tensors with axes have not been kept."""
        return TensorSpec(leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) and leaf.ndim else leaf

    def list_tensors(specs: Mapping[str, Shaped]) -> None:
        print(f"{len(specs)} tensors, {sum(math.prod(x.shape) * x.dtype.itemsize for x in specs.values()):,} bytes")
        for name, x in specs.items():
            print(_printable(f"  {name}: {spelled(TensorSpec(x.shape, x.dtype))}"))

    try:
        for library in libraries:
            load_library(library)
        if Path(file).is_dir() and any(Path(file).glob("saved_model.pb*")):
            from ..interop._saved_model import importer

            print(*map(_printable, importer().listing(Path(file))), sep="\n")
            return 0
        if file.lower().endswith(".onnx"):
            from ..onnx import load

            list_tensors((loaded := load(file, cpu())).weights)
        else:
            with open(file, "rb") as opened:
                list_tensors((reader := container.Reader(opened, Allowance())).entries)
                loaded = saving.read(reader, cpu(), skim=True)
    except (OSError, ImportError, FormatError) as error:
        print(_printable(f"gputensor show: {error}"), file=sys.stderr)
        return 1
    for name, graph in zip(containers.leaves(leaf_names(loaded)), containers.leaves(loaded)):
        if isinstance(graph, Graph):
            inputs = ", ".join(f"{key}: {spelled(spec)}" for key, spec in graph.inputs.items())
            outputs = ", ".join(map(spelled, containers.leaves(results := graph.outputs, stop=TensorSpec)))
            if isinstance(results, dict) and all(isinstance(each, TensorSpec) for each in results.values()):
                outputs = ", ".join(f"{key}: {spelled(spec)}" for key, spec in results.items())
            print(_printable(f"{name or graph.name}({inputs}) -> {outputs}"))
            for key, value in graph.attributes.items():
                print(_printable(f"  {key}: {containers.map_leaves(summary, value)!r}"))
    return 0
