"""Finds each variable's value, by reading what the restore op and the init op would do."""

from __future__ import annotations

import functools
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from ..._core.dtypes import HostArray
from ..._core.errors import FormatError
from .parsing import Parser
from .steps import VARIABLES, Block, Output, Step
from .types import Proto

_Identity: TypeAlias = tuple[str, str]
_WRITES = ("Assign", "Scatter", "Apply", "CountUpTo")  # parts of the names of the ops that change a variable


def _identity(step: Step) -> _Identity:
    """Several nodes may stand for one variable."""
    return step.attributes["container"], step.attributes["shared_name"] or step.name


def _entry(value: Output) -> tuple[str, str] | None:
    """If a value comes straight from the checkpoint, its key and which slice it is."""
    step, place = value.source()
    if step.op not in ("RestoreV2", "RestoreSlice", "Restore"):
        return None
    texts = [each.constant() for each in step.inputs[1:]]
    found = [x.flat[place] for x in texts if x is not None and x.dtype == object and 0 <= place < x.size]
    if len(found) < len(texts):
        raise FormatError(f"{step.title} does not say what it restores")
    key, part = (*found, b"")[:2]
    return key.decode(errors="replace"), part.decode(errors="replace")


def _slices(part: str) -> tuple[slice, ...]:
    """From the whole shape and then each axis's start and length, as in "10 4 5,5:-"."""
    pairs = (None if each == "-" else list(map(int, each.split(","))) for each in part.split()[-1].split(":"))
    return tuple(slice(None) if pair is None else slice(pair[0], pair[0] + pair[1]) for pair in pairs)


def _writes(parser: Parser, names: Sequence[str]) -> Iterator[tuple[Step, Output | None]]:
    """Each variable that running these nodes may change, with its new value if it is simply assigned."""
    for step in Block([], [], list(map(parser.effect, names))).steps:
        if step.blocks() or any(word in step.op for word in _WRITES):
            for each in step.inputs if step.blocks() else step.inputs[:1]:
                if (target := each.source().step).op in VARIABLES:
                    yield target, step.inputs[1] if step.op in ("Assign", "AssignVariableOp") else None


def _init_ops(meta: Proto) -> list[str]:
    if "__saved_model_init_op" in meta.signature_def:
        return [each.name for each in meta.signature_def["__saved_model_init_op"].outputs.values()]
    main, legacy = (meta.collection_def[key].node_list.value for key in ("saved_model_main_op", "legacy_init_op"))
    return list(main or legacy)


class Variables:
    def __init__(self, folder: Path, meta: Proto, parser: Parser) -> None:
        self._folder = folder.absolute()  # a relative one could pass for a URL
        self._keys = {key for each in meta.signature_def.values() for key in (*each.inputs, *each.outputs)}
        self._names: dict[_Identity, str] = {}
        restores = _writes(parser, [meta.saver_def.restore_op_name] if meta.saver_def.restore_op_name else [])
        self._entries = {_identity(step): entry for step, x in restores if x and (entry := _entry(x))}
        self._initial: dict[_Identity, Output | None] = {}  # what the init op then assigns, if that is a constant
        for step, x in _writes(parser, _init_ops(meta)):
            is_plain = x is not None and x.source().step.op == "Const" and _identity(step) not in self._initial
            self._initial[_identity(step)] = x if is_plain else None

    def lack(self, step: Step) -> str | None:
        """Why a variable's value cannot be had."""
        if (own := _identity(step)) in self._initial:
            return None if self._initial[own] else f"the variable {step.name!r}, which an init op computes"
        return None if own in self._entries else f"the variable {step.name!r}, which is not restored"

    def name(self, step: Step) -> str:
        """A graph has one set of names for its inputs, outputs and weights."""
        return self._names.setdefault(_identity(step), step.name + ":0" * (step.name in self._keys))

    @functools.cached_property
    def _reader(self) -> Any:
        folder = self._folder
        if "[" in str(folder):  # TensorFlow would take it for a pattern
            weakref.finalize(self, shutil.rmtree, links := tempfile.mkdtemp())
            (folder := Path(links, "model")).symlink_to(self._folder)
        return tf.compat.v1.train.NewCheckpointReader(str(folder / "variables" / "variables"))

    def _restored(self, key: str, part: str) -> HostArray:
        try:
            values = np.asarray(self._reader.get_tensor(key))
        except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as error:
            raise FormatError(f"its checkpoint is missing or damaged, or lacks {key!r} ({error!s:.300})") from None
        return values[_slices(part)] if part else values

    def read(self, step: Step) -> HostArray:
        initial, shape = self._initial.get(_identity(step)), step.attributes["shape"]
        if initial is None or (values := initial.constant()) is None:
            values = self._restored(*self._entries[_identity(step)])
        shape = None if step.op == "Variable" and not shape else shape  # there, no axes may mean any number of them
        fits = shape is None or (len(shape) == values.ndim and all(a in (None, b) for a, b in zip(shape, values.shape)))
        if not fits or values.dtype != step.attributes["dtype"]:
            wanted = f"{step.attributes['dtype']} of shape {shape}"
            raise FormatError(f"it is {wanted}, but the checkpoint has {values.dtype} of shape {values.shape}")
        return values
