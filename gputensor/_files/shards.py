"""Finds the files of a checkpoint that is laid out as Hugging Face's are: a folder, or an index of shards."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from .._core.containers import Tree
from .._core.errors import FormatError
from . import container
from .limits import Allowance

_INDEX = re.compile(r".*\.safetensors\.index(\.[^.]+)?\.json")  # a variant's name, such as fp16, may come between
_SHARD = re.compile(r".*-\d{5}-of-\d{5}(\.[^.]+)?\.safetensors")
_USUAL = re.compile(r"(diffusion_pytorch_)?model\.safetensors(\.index\.json)?")


def checkpoint_in(folder: Path) -> Path:
    """The folder's one index or file. Copies under other names, which many models come with, do not count."""
    names = sorted(each.name for each in folder.iterdir() if not each.name.startswith("."))
    shards = list(filter(_SHARD.fullmatch, names))
    whole = [name for name in names if name.endswith(".safetensors") and not _SHARD.fullmatch(name)]
    indexes = list(filter(_INDEX.fullmatch, names))
    if shards and not indexes and not any(map(_USUAL.fullmatch, whole)):
        raise FormatError(f"it has shards such as {shards[0]!r}, but not their index, *.safetensors.index.json")
    found = list(filter(_USUAL.fullmatch, indexes + whole)) or indexes or whole
    if len(found) > 1:
        raise FormatError(f"it holds several checkpoints, {found!r:.300}; give the path of one")
    if not found:
        raise FormatError(f"it holds no *.safetensors file and no index of such files, only {names!r:.300}")
    return folder / found[0]


def is_index(file: BinaryIO) -> bool:
    """Whether it is JSON. A safetensors file starts with a length, whose upper half is zero."""
    start = file.read(256)
    file.seek(0)
    return any(start[4:8]) and start.decode(json.detect_encoding(start), "ignore").lstrip().startswith("{")


def read_index(file: BinaryIO, allowance: Allowance) -> dict[str, Path]:
    """For each tensor, its shard's path relative to the index."""
    if len(data := file.read(container.LONGEST_HEADER + 1)) > container.LONGEST_HEADER:
        raise FormatError(f"it is JSON of more than {container.LONGEST_HEADER} bytes, which is too long for an index")
    places = container.parse(data.decode(json.detect_encoding(data), "replace"), "it", allowance).get("weight_map")
    if not isinstance(places, dict) or not all(isinstance(each, str) for each in places.values()):
        raise FormatError("it is JSON, but no index of shards: it has no 'weight_map' from tensors' names to files")
    paths = {}
    for name in dict.fromkeys(places.values()):
        allowance.spend(200 + len(name), "shards")
        path = PureWindowsPath(name)  # which understands both separators
        if path.anchor or not path.parts or ".." in path.parts or "\0" in name:
            raise FormatError(f"it names the shard {name!r:.100}, which is not a file in its folder")
        paths[name] = Path(*path.parts)
    return {tensor: paths[name] for tensor, name in places.items()}


def folder_of(index: Path, shards: Sequence[Path]) -> Path:
    """Where the shards are. In Hugging Face's cache that is beside a link to the index, and not beside its target."""
    first, place = shards[0] if shards else Path(), index
    while not (place.parent / first).exists() and place.is_symlink():
        place = place.parent / place.readlink()
    folder = place.parent if (place.parent / first).exists() else index.parent
    for shard in shards:
        if not (folder / shard).is_file():
            raise FileNotFoundError(
                f"cannot load {str(index)!r}: its shard {str(folder / shard)!r:.300} is missing; copy or download it"
            )
    return folder


def joined(places: Mapping[str, Path], shards: Mapping[Path, Tree]) -> dict[str, Tree]:
    """Every shard's tensors. The index gives their order, and says which to take of those that occur twice."""
    unlisted: dict[str, Tree] = {}
    for path, shard in shards.items():
        if not isinstance(shard, dict):
            raise FormatError(f"its shard {str(path)!r} holds a {type(shard).__name__}, and not a dict of tensors")
        own = {name: x for name, x in shard.items() if name not in places}
        if twice := [name for name in own if name in unlisted]:
            raise FormatError(f"the tensor {twice[0]!r:.100} is in two shards, and the index names neither")
        unlisted |= own
    for name, path in places.items():
        if name not in shards[path]:
            raise FormatError(f"its shard {str(path)!r} lacks the tensor {name!r:.100}, which the index puts there")
    return {name: shards[path][name] for name, path in places.items()} | unlisted
