"""The user's lines as text."""

from __future__ import annotations

import functools
import itertools
import os

from .._core.symbolic import Line


@functools.lru_cache(maxsize=4096)
def located(lines: tuple[Line, ...]) -> str:
    """Sorted lines, as in `model.py:3-5,9 train.py:20`."""
    files = []
    for path, own in itertools.groupby(lines, lambda line: line[0]):
        numbered = enumerate(number for _, number in own)
        runs = [[number for _, number in run] for _, run in itertools.groupby(numbered, lambda x: x[1] - x[0])]
        numbers = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        files.append(f"{os.path.basename(path)}:{numbers}")
    return " ".join(files).encode(errors="replace").decode()  # a path need not be text, and NVTX's labels must
