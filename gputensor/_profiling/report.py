"""What a profile found: its entries, their totals, and those as a table."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from .._core.activity import Stamp
from .._core.backend import readable_size
from .._core.symbolic import Line
from .lines import located
from .meter import Measurement


class Entry(NamedTuple):
    """One run of an op, a fused kernel or a compiled loop. Its `start` is in seconds from that of the profile."""

    name: str
    lines: tuple[Line, ...]
    device: str
    track: str
    start: float
    seconds: float
    bytes: int
    allocated: int
    in_use: int


class Total(NamedTuple):
    """The sums over some entries on one device, and the greatest of their `in_use`."""

    name: str
    device: str
    calls: int
    seconds: float
    bytes: int
    allocated: int
    in_use: int


def entries(measurements: Sequence[Measurement], began: float) -> list[Entry]:
    """A device's clock is set by its first stamp, which it is taken to have come to at once."""
    origins: dict[str, Stamp] = {}
    found = []
    for (name, lines, size, allocated, is_generated), device, start, end, in_use in measurements:
        origin = origins.setdefault(device, start)
        name += f" at {located(lines)}" * is_generated
        offset = origin.issued - began + start.since(origin)
        found.append(Entry(name, lines, device, start.track, offset, end.since(start), size, allocated, in_use))
    return found


def totals(found: Sequence[Entry], key: Callable[[Entry], Hashable], name: Callable[[Entry], str]) -> list[Total]:
    """The slowest first."""
    groups: dict[Hashable, list[Entry]] = {}
    for entry in found:
        groups.setdefault((key(entry), entry.device), []).append(entry)
    rows = [
        Total(
            name(group[0]),
            group[0].device,
            len(group),
            sum(x.seconds for x in group),
            sum(x.bytes for x in group),
            sum(x.allocated for x in group),
            max(x.in_use for x in group),
        )
        for group in groups.values()
    ]
    return sorted(rows, key=lambda row: -row.seconds)


def readable_time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.1f} {unit}"


def table(title: str, rows: Sequence[Total], limit: int | None) -> str:
    """Names come last, since a fused kernel's can be of any length."""
    whole, shown = sum(row.seconds for row in rows) or 1, rows[:limit]
    cells = [("Time", "Share", "Calls", "Bytes", "Allocated", "In use", "Device", title)]
    for row in shown:
        sizes = map(readable_size, (row.bytes, row.allocated, row.in_use))
        times = readable_time(row.seconds), f"{row.seconds / whole:.0%}", str(row.calls)
        cells.append((*times, *sizes, row.device, row.name))  # type: ignore[arg-type]
    widths = [max(map(len, column)) for column in zip(*cells)]
    text = ["  ".join([*map(str.rjust, line[:-1], widths), line[-1]]) for line in cells]
    if rest := rows[len(shown) :]:
        text.append(f"and {len(rest)} more, which took {readable_time(sum(row.seconds for row in rest))}")
    return "\n".join(text)
