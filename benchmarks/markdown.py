"""Prints the results of ci/gpu.sh as a Markdown table for docs/performance.md, one for each card."""

import argparse
import sys
from pathlib import Path

from . import records, report
from .libraries import OURS

_PEERS = {
    "torch": "PyTorch",
    "torch.compile": "`torch.compile`",
    "torch.reduce-overhead": "`reduce-overhead`",
    "jax": "JAX",
    "cupy": "CuPy",
    "cupy.fuse": "`cupy.fuse`",
    "numpy": "NumPy",
    "numexpr": "NumExpr",
    "autograd": "autograd",
}


def _row(result):
    def cell(name):
        if name in result.get("left_out", {}):
            return "failed"
        return report.time_of(result["times"][name]).replace("us", "µs") if name in result["times"] else ""

    judged = "speedup" in result and "left_out" not in result  # the peer that failed may have been the fastest
    goals = result.get("goals", [])
    return {
        "Workload": result["workload"],
        OURS: cell(OURS),
        **{title: cell(name) for name, title in _PEERS.items()},
        "Speed-up": f"{result['speedup']:.2f}x" if judged else "",
        "Of a copy": f"{result['of_copy'][OURS]:.0%}" if "of_copy" in result else "",
        "Goals met": f"{sum(each['met'] for each in goals)} of {len(goals)}" if goals else "",
    }


def section(record):
    rows = [_row(each) for each in record["results"] if "times" in each]
    lines = [f"Measured on {report.heading(record)}.", ""]
    if header := [title for title in (rows or [{}])[0] if any(row[title] for row in rows)]:
        table = [header, ["---"] * len(header), *([row[title] for title in header] for row in rows)]
        lines += [*(f"| {' | '.join(cells)} |" for cells in table), ""]
    lines += [f"- Wrong, and so not timed: {name}: {why}" for name, why in record["wrong"].items()]
    lines += [f"- Skipped: {name}: {why}" for name, why in record["skipped"].items()]
    return "\n".join(lines).rstrip()


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.markdown", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER", help="a later result replaces an earlier")
    by_machine = {}
    for folder in parser.parse_args(arguments).folders:
        try:
            record = records.read(folder / "benchmarks.json")
        except ValueError as error:
            parser.error(str(error))
        by_machine.setdefault(record["machine"], []).append(record)
    merged = [records.merged(each) for each in by_machine.values()]
    if not any("times" in result for record in merged for result in record["results"]):
        parser.error("there are no times in these results; the simulator gives none")
    print(*map(section, merged), sep="\n\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
