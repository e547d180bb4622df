"""Takes one workload through checking and every measurement, to the record that is reported."""

from dataclasses import replace

from . import bandwidth, checking, timing

CHECK_SHRINK = 256


def check(workload, libraries):
    checking.prepare(workload, libraries, workload.inputs(CHECK_SHRINK))
    return {}


def time(workload, libraries, device, effort):
    inputs = workload.inputs(1)
    calls, first = checking.prepare(workload, libraries, inputs)
    result, copy = {"first_call": first}, {}
    if workload.passes:
        size = inputs[0].nbytes
        copier = bandwidth.fastest_copier(device, tuple(libraries), size)
        copy = {replace(copier, name=timing.COPY): bandwidth.copier(copier, size)}
    clock = timing.host_clock if workload.timed == "host" else timing.clock_for(device)
    result |= timing.summarize(timing.measure(calls | copy, clock, effort))
    if copy:
        rate = 2 * size / result["times"][timing.COPY]["median"]
        result["copy"] = {"by": copier.name, "bytes_per_second": rate}
        result["of_copy"] = bandwidth.shares(result["times"], workload.passes)
    return result


def judge(workload, result, earlier, device):
    kind, by_name = str(device).partition(":")[0], {each["workload"]: each for each in earlier}
    return [verdict for goal in workload.goals if goal.on == kind and (verdict := goal.judge(result, by_name))]
