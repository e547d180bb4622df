"""`gputensor show FILE`."""

from __future__ import annotations

import sys

from .._core import containers
from .._core.errors import FormatError


def _printable(text: str) -> str:
    """A file's names must not be able to drive the terminal."""
    return text if text.isprintable() else ascii(text)


def show(file: str) -> int:
    from .._files import container, load
    from .._graph.graph import Graph, TensorSpec, leaf_names

    def spelled(spec: object) -> str:
        return f"{spec.dtype}[{', '.join(map(str, spec.shape))}]" if isinstance(spec, TensorSpec) else repr(spec)

    try:
        with open(file, "rb") as opened:
            reader = container.Reader(opened)
        print(
            f"{len(reader.entries)} tensors, {sum(each.stop - each.start for each in reader.entries.values()):,} bytes"
        )
        for name, entry in reader.entries.items():
            print(_printable(f"  {name}: {spelled(TensorSpec(entry.shape, entry.dtype))}"))
        loaded = None if reader.manifest is None else load(file, "cpu")
    except (OSError, FormatError) as error:
        print(_printable(f"gputensor show: {error}"), file=sys.stderr)
        return 1
    for name, graph in zip(containers.leaves(leaf_names(loaded)), containers.leaves(loaded)):
        if isinstance(graph, Graph):
            inputs = ", ".join(f"{key}: {spelled(spec)}" for key, spec in graph.inputs.items())
            outputs = ", ".join(map(spelled, containers.leaves(graph.outputs, stop=TensorSpec)))
            print(_printable(f"{name or graph.name}({inputs}) -> {outputs}"))
            for key, value in graph.attributes.items():
                print(_printable(f"  {key}: {value!r}"))
    return 0
