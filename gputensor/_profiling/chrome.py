"""Entries in Chrome's Trace Event Format, with a process for each device and a thread for each of its tracks."""

from __future__ import annotations

from collections.abc import Sequence

from .report import Entry


def trace(entries: Sequence[Entry]) -> dict[str, object]:
    devices = {name: n for n, name in enumerate(dict.fromkeys(x.device for x in entries), 1)}
    tracks = {key: n for n, key in enumerate(dict.fromkeys((x.device, x.track) for x in entries), 1)}
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}} for name, pid in devices.items()
    ]
    events += [
        {"ph": "M", "name": "thread_name", "pid": devices[device], "tid": tid, "args": {"name": name}}
        for (device, name), tid in tracks.items()
    ]
    for x in entries:
        place = {"pid": devices[x.device], "tid": tracks[x.device, x.track]}
        start, duration = x.start * 1e6, x.seconds * 1e6
        details = {
            "lines": [f"{path}:{number}" for path, number in x.lines],
            "bytes": x.bytes,
            "allocated": x.allocated,
        }
        events.append({"ph": "X", "name": x.name, **place, "ts": start, "dur": duration, "args": details})
        events.append({"ph": "C", "name": "in use", **place, "ts": start + duration, "args": {"bytes": x.in_use}})
    return {"traceEvents": events, "displayTimeUnit": "ms"}
