"""Reports the registers, spills, shared memory and occupancy of the CUDA kernels that workloads launch.

It needs a GPU or the simulator, because the workloads are run to find their kernels.
"""

import argparse
import sys
from unittest import mock

import gputensor as gt

from . import checking, harness, libraries, ptxas, report
from .workload import select
from .workloads import WORKLOADS

_USUAL = ["relu float32 16M", "exp float32 16M", "fused*16M", "traffic", "mlp training step", "GPT-2 with random"]


def kernels_of(workload, device, shrink):
    """The kernels that a first call asks for. Those of plans that an earlier workload left cached are not seen."""
    from gputensor._backends.cuda import launch

    found, compiled = {}, launch.compiled

    def noting(*arguments, **keywords):
        kernel = compiled(*arguments, **keywords)
        return found.setdefault(kernel.code, kernel)

    with gt.Context(device), mock.patch.object(launch, "compiled", noting):
        checking.bind(workload, libraries.available(device, ())[0], harness.inputs_for(workload, shrink))()
        gt.synchronize()
    return list(found.values())


def _row(workload, kernel, architecture):
    from gputensor._backends.cuda.render import OPTIONS

    used = ptxas.usage(kernel.code, OPTIONS, architecture)
    return {
        "workload": workload.name,
        "kernel": kernel.name[:48],
        "threads": str(used.threads or ""),
        "registers": str(used.registers),
        "spills": str(used.spill_stores + used.spill_loads),
        "stack": str(used.stack),
        "shared": str(used.shared),
        "occupancy": f"{ptxas.occupancy(used, architecture):.0%}" if used.threads else "",
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.registers", description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", metavar="TEXT", help=f"choose workloads as the benchmarks do (default: {_USUAL})")
    add("--architecture", type=int, default=90, choices=ptxas.LIMITS, help="as in sm_90 (default: %(default)s)")
    add("--shrink", type=int, default=1, metavar="N", help="use smaller inputs, which may get other kernels")
    options = parser.parse_intermixed_args(arguments)
    if options.shrink < 1:
        parser.error("--shrink must be at least 1")
    if not (workloads := select(WORKLOADS, options.words or _USUAL)):
        parser.error("no workload matches; `python -m benchmarks --list` names them")
    try:
        device = gt.Device("cuda:0")
    except gt.DeviceError as error:
        parser.error(f"{error}; without a GPU, put ci/cudasim/run in front")
    if not ptxas.knows(options.architecture):
        parser.error(f"this version of NVRTC does not know sm_{options.architecture}")

    rows = {}
    try:
        for number, workload in enumerate(workloads, 1):
            print(f"[{number}/{len(workloads)}] {workload.name}", file=sys.stderr)
            try:
                kernels = kernels_of(workload, device, options.shrink)
            except harness.Unavailable as error:
                print(f"Skipped: {workload.name}: {error}")
                continue
            rows |= {each.code: _row(workload, each, options.architecture) for each in kernels if each.code not in rows}
    finally:  # a run that is interrupted still gives what it has
        caption = f"For sm_{options.architecture}, each kernel under the first workload to use it. Sizes are in bytes."
        report.table(caption, rows.values())
    return 0


if __name__ == "__main__":
    sys.exit(main())
