"""`load_saved_model`, which imports TensorFlow when it is first called."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType

from .._core.containers import Tree
from .._core.device import DeviceLike
from .._core.settings import device_or_default
from .._files import Graph


def importer() -> ModuleType:
    if importlib.util.find_spec("tensorflow") is None:
        raise ModuleNotFoundError(
            "reading a SavedModel needs TensorFlow: install the [tensorflow] extra", name="tensorflow"
        )
    from . import _tensorflow

    return _tensorflow


def load_saved_model(
    path: str | os.PathLike[str],
    tags: str | Iterable[str] = ("serve",),
    *,
    device: DeviceLike | None = None,
    inputs: Mapping[str, Tree] | None = None,
) -> dict[str, Graph]:
    """Each signature of a TensorFlow SavedModel as a `Graph`, which takes its inputs by key and returns a dict.

    The graphs share the model's variables as their `weights`. TensorFlow reads the files, and runs none of the model.
    A damaged model is a `FormatError`. A signature with ops that gputensor lacks is left out with a warning, and
    looking it up raises an `UnsupportedError` that lists them all. If no signature is left, this call raises it.

    Args:
        path: The folder that holds `saved_model.pb`.
        tags: All those of the meta graph to load.
        device: By default, the default one.
        inputs: By an input's key, a `TensorSpec` in place of the one that the signatures declare, or a value. An input
            with a value is no parameter of the graphs, and shapes may depend on it.
    """
    wanted = {tags} if isinstance(tags, str) else set(tags)
    graphs: dict[str, Graph] = importer().load(Path(os.fsdecode(path)), wanted, device_or_default(device), inputs or {})
    return graphs
