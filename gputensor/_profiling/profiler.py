"""`profile`: the block that measures, and is afterwards the report."""

from __future__ import annotations

import json
import os
import time
from typing import Self

from .._core.blocks import Block, Raised
from .._core.dispatch import active_transforms, check_host_effect
from . import chrome, report
from .lines import located
from .meter import Meter
from .report import Entry, Total


def _settle() -> None:
    """An op that was put off belongs to the side of the block's edge on which it was called."""
    for transform in active_transforms():
        transform.settle()


class Profile(Block):
    """What `profile` gives. It can be read once its block has ended, and printing it shows its `table`."""

    __module__ = "gputensor"
    _is_traceable = False

    def __init__(self) -> None:
        self._meter, self._is_open = Meter(), False
        self._began: float | None = None
        self._seconds = 0.0
        self._entries: list[Entry] | None = None

    def __enter__(self) -> Self:
        if self._began is not None:
            raise RuntimeError("profile: this one has been used; call gputensor.profile() for another")
        check_host_effect("a profile is opened while a function is traced, when nothing runs", "Put it around the call")
        _settle()
        self._is_open = True
        self._meter.open()
        self._began = time.perf_counter()
        return self

    def _depth(self) -> int:
        return self._is_open

    def _leave(self, kind: Raised) -> None:
        try:
            if kind is None:
                _settle()
        finally:
            self._meter.close()
            if self._began is not None:
                self._seconds = time.perf_counter() - self._began
            self._is_open = False

    @property
    def entries(self) -> list[Entry]:
        """Each run of an op, a fused kernel or a compiled loop, in order. The first read waits for the GPUs."""
        if self._is_open or self._began is None:
            raise RuntimeError("profile: the report can be read only after its `with` block has ended")
        if self._entries is None:
            self._entries = report.entries(self._meter.measurements.copy(), self._began)
            self._meter.measurements.clear()  # which frees their events
        return self._entries

    def by_kernel(self) -> list[Total]:
        """The totals for each op, fused kernel and compiled loop, with the slowest first."""
        return report.totals(self.entries, lambda x: x.name, lambda x: x.name)

    def by_line(self) -> list[Total]:
        """The totals for each of your lines, with the slowest first. Lines that share a kernel share a row."""
        return report.totals(self.entries, lambda x: x.lines, lambda x: located(x.lines))

    def table(self, limit: int | None = 15) -> str:
        """Both kinds of totals as text, with at most `limit` rows of each, or all of them for None."""
        if limit is not None and (isinstance(limit, bool) or not isinstance(limit, int)):
            raise TypeError(f"Profile.table: limit must be an integer or None, not {limit!r}")
        if limit is not None and limit < 0:
            raise ValueError(f"Profile.table: limit cannot be negative, got {limit}")
        busy, whole = map(report.readable_time, (sum(x.seconds for x in self.entries), self._seconds))
        tables = report.table("Kernel", self.by_kernel(), limit), report.table("Line", self.by_line(), limit)
        return "\n\n".join([f"Calls: {len(self.entries)}. They took {busy}, and the block took {whole}.", *tables])

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the entries as a Chrome trace: a JSON file that Perfetto and `chrome://tracing` show as a timeline."""
        if not isinstance(path, (str, os.PathLike)):  # `open` would take a number for a file descriptor
            raise TypeError(f"Profile.save_trace: path must be a string or a path, not {path!r}")
        text = json.dumps(chrome.trace(self.entries))
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)

    def __repr__(self) -> str:
        return "<profile that has not ended>" if self._is_open or self._began is None else self.table()


def profile() -> Profile:
    """Measures the time, bytes and memory of what all threads run during a `with` block, by kernel and by line.

    It covers eager ops, backward passes, and each kernel of a compiled function. On a GPU the times come from CUDA
    events, and each entry is also an NVTX range. Only one can be open at a time.
    """
    return Profile()
