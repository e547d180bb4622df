"""The tables of results, through rich if it is installed and the output is a terminal."""

import collections
import importlib.util
import statistics
import sys

from .libraries import OURS, UNPOOLED
from .workload import label


def duration(seconds):
    scale, unit = next((each for each in [(1, "s"), (1e-3, "ms"), (1e-6, "us")] if seconds >= each[0]), (1e-9, "ns"))
    value = seconds / scale
    return f"{value:.{(value < 10) + (value < 100)}f} {unit}"


def time_of(time):
    return duration(time["median"]) + ("" if time["spread"] is None else f" ±{time['spread']:.0%}")


def _counts(counts):
    return "{launches} / {bytes:,} / {waits}".format(**counts)


def _traffic(counts):
    return "{passes:.2f} of {least:g} / {wide:.0%}".format(**counts["traffic"]) if "traffic" in counts else ""


def table(caption, rows):
    """Rows are dictionaries with the same keys. Rows and columns with nothing in them are left out."""
    rows = [row for row in rows if any(list(row.values())[1:])]
    if not rows:
        return
    header = [title for title in rows[0] if any(row[title] for row in rows)]
    rows = [[row[title] for title in header] for row in rows]
    print(f"\n{caption}")
    if sys.stdout.isatty() and importlib.util.find_spec("rich"):
        import rich.table

        sides = ["left"] + ["right"] * len(header)
        drawn = rich.table.Table(*(rich.table.Column(t, justify=s, overflow="fold") for t, s in zip(header, sides)))
        for row in rows:
            drawn.add_row(*row, style="red" if "MISSED" in row[-1] else None)
        rich.print(drawn)
    else:
        first, *widths = (max(map(len, column)) for column in zip(header, *rows))
        for name, *cells in [header, *rows]:
            print(name.ljust(first), *map(str.rjust, cells, widths), sep="  ")


def _by_library(result, field, names, describe):
    figures = result.get(field, {})
    return {"workload": result["workload"]} | {
        name: describe(figures[name]) if name in figures else "" for name in names
    }


def _goals(verdicts):
    missed = [f"{each['goal']} ({each['value']:.2f})" for each in verdicts if not each["met"]]
    return (
        f"MISSED {', '.join(missed)}" if missed else "met " + ", ".join(v["goal"] for v in verdicts) if verdicts else ""
    )


def unpooled_speedup(result):
    times, speedup = result.get("times", {}), result.get("speedup")
    return speedup * times[OURS]["median"] / times[UNPOOLED]["median"] if speedup and UNPOOLED in times else None


def _timed_row(result, names):
    speedup, unpooled = result.get("speedup"), unpooled_speedup(result)
    return _by_library(result, "times", names, time_of) | {
        "speed-up": f"{speedup:.2f}x" if speedup else "",
        "unpooled": f"{unpooled:.2f}x" if unpooled else "",
        "of copy": f"{result['of_copy'][OURS]:.0%}" if "of_copy" in result else "",
        "goals": _goals(result.get("goals", [])),
    }


def groups(workloads, results):
    """The speed-ups of each group of workloads, taken together. Its goal is judged only if all of it was run."""
    speedups = {each["workload"]: each["speedup"] for each in results if "speedup" in each and "left_out" not in each}
    summaries = []
    for group in dict.fromkeys(each.group for each in workloads if each.group):
        members = [each.name for each in workloads if each.group == group]
        if found := {name: speedups[name] for name in members if name in speedups}:
            mean, worst = statistics.geometric_mean(found.values()), min(found, key=found.get)
            met = mean >= group.mean and found[worst] >= group.minimum
            summaries.append(
                {"group": group.name, "run": len(found), "of": len(members), "mean": mean, "minimum": found[worst]}
                | {
                    "worst": worst,
                    "goal": [group.mean, group.minimum],
                    "met": met if len(found) == len(members) else None,
                }
            )
    return summaries


def heading(record):
    return ", ".join([record["machine"], *(f"{name} {version}" for name, version in record["versions"].items())])


def show(record):
    results, names = record["results"], record["libraries"]
    for caption, field, describe in [
        ("The first call in this process, with disk caches as they were.", "first_call", duration),
        (
            "Peak memory of warm calls, beyond inputs and state. JAX's is a lower bound.",
            "peak_bytes",
            lambda size: f"{size / 2**20:.1f} MiB",
        ),
        ("Launches / bytes moved / host waits of a warm call.", "counts", _counts),
        ("Passes over the data, of the fewest possible / share moved by 16-byte accesses.", "counts", _traffic),
    ]:
        table(caption, [_by_library(each, field, names, describe) for each in results])
    table(
        "Median time per call, ± the interquartile range. The speed-up is the fastest peer's time over ours.",
        [_timed_row(each, names) for each in results],
    )
    rates = collections.defaultdict(list)
    for copy in (each["copy"] for each in results if "copy" in each):
        rates[copy["bytes"], copy["by"]].append(copy["bytes_per_second"])
    for (size, name), found in sorted(rates.items()):
        print(f"The copy of {label(size)}iB is by {name}: {statistics.median(found) / 1e9:.1f} GB/s, read and written")
    for each in record["groups"]:
        verdict = {True: "met", False: "MISSED", None: "not judged"}[each["met"]]
        print(
            "{group}, {run} of {of} workloads: geometric mean {mean:.2f}x, minimum {minimum:.2f}x ({worst});".format(
                **each
            ),
            "the goal of {}x and {}x:".format(*each["goal"]),
            verdict,
        )
    for name, lack in record["skipped"].items():
        print(f"Skipped: {name}: {lack}")
    for each in results:
        for peer, fault in each.get("left_out", {}).items():
            print(f"FAILED, and so left out: {peer} in {each['workload']}: {fault}")
    for name, fault in record["wrong"].items():
        print(f"WRONG, and so not timed: {name}: {fault}")


def compare(old, new):
    """Two records side by side. A change within the two spreads is marked as noise."""
    for title, record in ("old", old), ("new", new):
        print(f"{title}: {heading(record)}")
    before, after = ({each["workload"]: each for each in r["results"] if "times" in each} for r in (old, new))
    rows, ratios = [], []
    for name in filter(before.__contains__, after):
        was, now = before[name]["times"][OURS], after[name]["times"][OURS]
        ratios.append(ratio := was["median"] / now["median"])
        noise = max(ratio, 1 / ratio) - 1 <= (was["spread"] or 0) + (now["spread"] or 0)
        speedups = [f"{each[name]['speedup']:.2f}x" if "speedup" in each[name] else "" for each in (before, after)]
        rows.append(
            {"workload": name, "old": time_of(was), "new": time_of(now), "old / new": f"{ratio:.2f}x"}
            | dict(zip(["old speed-up", "new speed-up"], speedups))
            | {"change": "noise" if noise else "faster" if ratio > 1 else "slower"}
        )
    table("Our median times, and our speed-ups over the fastest peer.", rows)
    print(f"Geometric mean of old / new: {statistics.geometric_mean(ratios):.2f}x" if ratios else "No times in common")
    for title, own, other in ("old", before, after), ("new", after, before):
        if alone := [name for name in own if name not in other]:
            print(f"Only in the {title}: {', '.join(alone)}")
