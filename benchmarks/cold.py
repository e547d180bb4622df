"""Times a first call (tracing, compiling and one run) in a new process whose disk caches are empty.

Every library has been imported and has compiled and run one unrelated function, so its start-up is not counted.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import gputensor as gt

from . import checking, libraries


def _in_new_process(workload, name, device, shrink):
    with tempfile.TemporaryDirectory() as folder:
        caches = {"GPUTENSOR_CACHE_DIR": folder, "CUPY_CACHE_DIR": folder}
        switches = {"JAX_ENABLE_COMPILATION_CACHE": "false", "CUDA_CACHE_DISABLE": "1"}
        command = [sys.executable, "-m", __name__, workload.name, name, str(device), str(shrink)]
        output = subprocess.check_output(command, cwd=Path(__file__).parents[1], env=os.environ | caches | switches)
    outcome = json.loads(output.splitlines()[-1])
    if "wrong" in outcome:
        raise checking.WrongResult(outcome["wrong"])
    return outcome["seconds"]


def measure(workload, names, device, effort, shrink=1):
    samples = {name: [] for name in names}
    for _ in range(effort.processes):
        if sum(map(sum, samples.values())) > 3 * effort.budget:
            break
        for name in names:
            samples[name].append(_in_new_process(workload, name, device, shrink))
    return samples


def _first_call(workload_name, name, device, shrink):
    from .workloads import WORKLOADS

    [workload] = [each for each in WORKLOADS if each.name == workload_name]
    with gt.Context(device):
        library = libraries.available(gt.Device(device), [name])[-1]
        library.wait(library.compile(lambda n: n * n + n)(library.from_host(np.arange(1 << 18, dtype=np.int32))))
        inputs = workload.inputs(int(shrink))
        result, seconds = checking.first_call(library, checking.bind(workload, library, inputs))
        try:
            checking.compare(library, result, checking.reference_for(workload, inputs), workload.tolerance)
        except checking.WrongResult as error:
            return {"wrong": str(error)}
    return {"seconds": seconds}


if __name__ == "__main__":
    print(json.dumps(_first_call(*sys.argv[1:])))
