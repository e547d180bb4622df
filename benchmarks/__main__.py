"""Times gputensor beside the peers that are installed, after checking every library's result."""

import argparse
import os
import platform
import sys
import time
import traceback
from pathlib import Path

import gputensor as gt

from . import chart, checking, harness, libraries, records, report, timing
from .workload import select
from .workloads import WORKLOADS


def _parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", metavar="TEXT", help="run the workloads whose names contain any of these; * is a wildcard")
    add("--headline", action="store_true", help="leave out the sweeps over ops, sizes, dtypes and layouts")
    add("--list", action="store_true", help="only name the workloads")
    add("--device", help='"cpu" or "cuda:N" (default: a GPU if there is one)')
    add("--without", action="append", default=[], choices=libraries.ALL_PEERS, metavar="PEER", help="leave a peer out")
    add("--alone", action="store_true", help="leave every peer out")
    add("--unpooled", action="store_true", help="also run gputensor with its CPU buffer pool off")
    add("--quick", action="store_true", help="fewer and shorter rounds, at the same sizes")
    add("--check", action="store_true", help="only check the results, on small inputs")
    add(
        "--shrink",
        type=int,
        default=harness.CHECK_SHRINK,
        metavar="N",
        help="of those, and the simulator's; 1 for none",
    )
    add("--json", type=Path, metavar="FILE", help="also write every sample to this file")
    add("--append", action="store_true", help="keep the other workloads' results that are in that file")
    add("--chart", type=Path, metavar="FILE", help="also draw the speed-ups, as PNG, SVG or PDF")
    add("--show", type=Path, metavar="FILE", help="run nothing, and report or draw a file that --json wrote")
    add("--compare", type=Path, nargs=2, metavar=("OLD", "NEW"), help="run nothing, and compare two such files")
    return parser


def _selected(options):
    return [each for each in select(WORKLOADS, options.words) if each.headline or not options.headline]


def _read(parser, path):
    try:
        return records.read(path)
    except ValueError as error:
        parser.error(str(error))


def _measure(workload, contenders, options, earlier):
    if lack := workload.missing():
        raise harness.Unavailable(lack)
    if options.check:
        return harness.check(workload, contenders, options.shrink)
    if options.simulated:
        return harness.count(workload, contenders, options.shrink)
    result = harness.time(workload, contenders, options.device, timing.QUICK if options.quick else timing.THOROUGH)
    return result | {"goals": harness.judge(workload, result, earlier, options.device)}


def _machine(device):
    return f"{device} ({device._backend.description}), Python {platform.python_version()}"


def _contenders(workloads, options):
    peers = set() if options.alone else {peer for each in workloads for peer in each.peers} - {*options.without}
    if options.device == "cpu" and not options.check:
        peers.discard(libraries.GRAPHED)  # it is `torch.compile` again
    found = libraries.available(options.device, peers | ({libraries.UNPOOLED} if options.unpooled else set()))
    if absent := sorted(peers & {"torch", *libraries.COMPILERS} - {each.name for each in found}):
        print(f"Peers that are absent, or cannot use {options.device}: {', '.join(absent)}", file=sys.stderr)
    return found


def _run(workloads, options, kept):
    contenders = _contenders(workloads, options)
    versions = {each.package: libraries.version(each.package) for each in contenders}
    record = {
        "machine": _machine(options.device),
        "versions": versions,
        "libraries": [each.name for each in contenders],
    }
    record |= {"results": [], "groups": [], "wrong": {}, "skipped": {}}
    print(report.heading(record), flush=True)
    if options.simulated:
        print("Times on the simulator mean nothing, so none are taken. For the CPU's, pass --device cpu.")

    results, start = record["results"], time.monotonic()
    for number, workload in enumerate(workloads, 1):
        print(f"[{number}/{len(workloads)}, {time.monotonic() - start:.0f} s] {workload.name}", file=sys.stderr)
        try:
            with gt.Context(options.device):
                results.append({"workload": workload.name, **_measure(workload, contenders, options, results)})
        except harness.Unavailable as error:
            record["skipped"][workload.name] = str(error)
        except checking.WrongResult as error:
            record["wrong"][workload.name] = str(error)
        except Exception as error:  # the other workloads are still worth their time
            traceback.print_exc()
            record["wrong"][workload.name] = f"{type(error).__name__}: {error}".splitlines()[0]
        record["groups"] = report.groups(WORKLOADS if options.device == "cpu" else [], results)
        if options.json:  # after each workload, so that a run which is cut short leaves what it has
            records.write(options.json, records.merged([*kept, record]))
    return record


def _choose_device(parser, options):
    try:
        options.device = gt.Context(options.device).device
    except (ValueError, gt.DeviceError) as error:
        parser.error(str(error))
    options.simulated = options.device != "cpu" and bool(os.environ.get("CUDASIM"))
    if options.chart and (options.check or options.simulated):
        parser.error("a chart shows times, and neither --check nor the simulator gives any")


def main(arguments=None):
    """Returns 1 if a result was wrong or a peer failed. A missed goal is only reported."""
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if options.compare:
        report.compare(*(_read(parser, path) for path in options.compare))
        return 0
    if not (workloads := _selected(options)):
        parser.error(f"no workload matches; they are: {', '.join(each.name for each in WORKLOADS)}")
    if options.list:
        print(*(each.name for each in workloads), sep="\n")
        return 0
    if options.shrink < 1:
        parser.error("--shrink must be at least 1")
    if options.append and not options.json:
        parser.error("--append needs --json")
    if options.chart and not libraries.installed("matplotlib"):
        parser.error("--chart needs matplotlib")
    for path in filter(None, [options.json, options.chart]):  # now, and not after a long run
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")

    if options.show:
        record, names = _read(parser, options.show), {each.name for each in workloads}
        record["results"] = [each for each in record["results"] if each["workload"] in names]
        print(report.heading(record))
    else:
        _choose_device(parser, options)
        kept = [_read(parser, options.json)] if options.append and options.json.exists() else []
        if kept and kept[0]["machine"] != _machine(options.device):
            parser.error(f"{options.json} is from another machine or device: {kept[0]['machine']}")
        record = _run(workloads, options, kept)
    report.show(record)
    if options.chart:
        chart.draw(record, options.chart)
    sound = [each for each in record["results"] if "left_out" not in each]
    if options.check:
        print(f"{len(sound)} of {len(workloads) - len(record['skipped'])} workloads agree with NumPy")
    return 1 if record["wrong"] or sound != record["results"] else 0


if __name__ == "__main__":
    sys.exit(main())
