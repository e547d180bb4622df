"""Times gputensor beside NumPy, PyTorch, JAX, CuPy and autograd, after checking every library's result."""

import argparse
import json
import os
import platform
import sys
from pathlib import Path

import gputensor as gt

from . import harness, libraries, report
from .workloads import WORKLOADS

THOROUGH = {"rounds": 15, "seconds": 0.04}
QUICK = {"rounds": 5, "seconds": 0.01}
CHECK_SHRINK = 256


def _parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="TEXT", help="run the workloads whose names contain any of these")
    parser.add_argument("--device", help='"cpu" or "cuda:N" (default: a GPU if there is one)')
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds, at the same sizes")
    parser.add_argument("--check", action="store_true", help="only check the results, on small inputs")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample to this file")
    options = parser.parse_args(arguments)
    options.workloads = [each for each in WORKLOADS if any(word in each.name for word in options.words or [""])]
    if not options.workloads:
        parser.error(f"no workload matches; they are: {', '.join(each.name for each in WORKLOADS)}")
    try:
        options.device = gt.Context(options.device).device
    except (ValueError, gt.DeviceError) as error:
        parser.error(str(error))
    if options.device != "cpu" and os.environ.get("CUDASIM") and not options.check:
        parser.error("times on the simulator mean nothing: pass --check, or --device cpu")
    return options


def _run(workload, contenders, options):
    calls = harness.prepare(workload, contenders, CHECK_SHRINK if options.check else 1)
    if options.check:
        return {}
    samples = harness.measure(calls, harness.clock_for(options.device), **QUICK if options.quick else THOROUGH)
    return harness.summarize(samples, workload.goal if options.device == "cpu" else None)


def main(arguments=None):
    """Returns 1 if a result was wrong. A missed goal is only reported."""
    options = _parse(arguments)
    contenders = libraries.available(options.device, {peer for each in options.workloads for peer in each.peers})
    versions = {each.name: libraries.version(each.name) for each in contenders}
    machine = f"{options.device} ({options.device._backend.description}), Python {platform.python_version()}"
    print(machine, *(f"{name} {version}" for name, version in versions.items()), sep=", ", flush=True)

    results, wrong = [], {}
    for number, workload in enumerate(options.workloads, 1):
        print(f"[{number}/{len(options.workloads)}] {workload.name}", file=sys.stderr)
        try:
            with gt.Context(options.device):
                results.append({"workload": workload.name, **_run(workload, contenders, options)})
        except harness.WrongResult as error:
            wrong[workload.name] = str(error)
        if options.json:  # after each workload, so that a run which is cut short leaves what it has
            record = {"machine": machine, "versions": versions, "results": results, "wrong": wrong}
            options.json.write_text(json.dumps(record, indent=1) + "\n")

    if options.check:
        print(f"{len(results)} of {len(options.workloads)} workloads agree with NumPy")
    else:
        report.show(results, list(versions))
    for name, fault in wrong.items():
        print(f"WRONG, and so not timed: {name}: {fault}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
