"""`gt.profile`: what gets an entry, under which line, and that the program goes on as it would have."""

import inspect
import itertools
import json
import os
import threading

import numpy as np
import pytest

import gputensor as gt
from gputensor._compiler.native.cuda import LARGE
from gputensor._core.dispatch import innermost

from ..support import assert_same, python

N = 1 << 13  # of float64, the least that the CPU's `in_use` counts


def loss(w, x):
    product = x @ w
    hidden = gt.tanh(product)
    return (hidden * hidden).sum()


def running_sum(v):
    total = v.copy()
    for i in range(1, 100):
        total[i] += total[i - 1]
    return total


def line_of(f, text):
    source, first = inspect.getsourcelines(f)
    return __file__, first + next(n for n, line in enumerate(source) if text in line)


def here():
    return __file__, inspect.currentframe().f_back.f_lineno


def names(report):
    return [entry.name.partition(" at ")[0] for entry in report.entries]


def lines_by(report, name):
    return [entry.lines for entry in report.entries if entry.name == name]


def operands():
    return gt.asarray(np.linspace(-1, 1, 16).reshape(4, 4)), gt.asarray(np.linspace(0, 1, 32).reshape(8, 4))


def test_eager_ops_with_their_lines_bytes_and_memory(device):
    x = gt.ones(N)
    rows, held = gt.broadcast_to(x, (3, N)), gt.memory_stats()["in_use"]
    with gt.profile() as report:
        y, first = x * 2, here()
        z, second = rows + y[::-1], here()
        z[0], third = x, here()
    x + 1
    assert [(e.name, e.lines, e.device, e.bytes, e.allocated, e.in_use - held) for e in report.entries] == [
        ("multiply", (first,), str(device), 16 * N, 8 * N, 8 * N),
        ("add", (second,), str(device), 40 * N, 24 * N, 32 * N),
        ("assign", (third,), str(device), 16 * N, 0, 32 * N),
    ]


def test_small_ops_are_seen_too():
    x = gt.ones(3)
    with gt.profile() as report:
        gt.exp(x).sum() * x[0]
    assert names(report) == ["exp", "sum", "element", "multiply"]


@pytest.mark.parametrize(
    "make",
    [gt.grad, lambda f: gt.jit(gt.grad(f)), lambda f: gt.jit(gt.grad(f), engine="interpret")],
    ids=["eager", "fused", "interpreted"],
)
def test_a_backward_pass_is_blamed_on_the_forward_line(device, make):
    f, (w, x) = make(loss), operands()
    expected = f(w, x)
    with gt.profile() as report:
        found = f(w, x)
    assert_same(found, expected.numpy())
    assert lines_by(report, "matmul") == [(line_of(loss, "x @ w"),)] * 2
    (slope,) = (entry for entry in report.entries if "tanh.gradient" in entry.name)
    assert line_of(loss, "tanh") in slope.lines and set(slope.lines) <= {line_of(loss, "tanh"), line_of(loss, "sum")}


def test_the_gradient_of_a_compiled_function(device):
    f, (w, x) = gt.grad(gt.jit(loss)), operands()
    expected = f(w, x)
    with gt.profile() as report:
        found = f(w, x)
    assert_same(found, expected.numpy())
    assert lines_by(report, "matmul") == [(line_of(loss, "x @ w"),)] * 3  # its gradient computes it again
    assert "call" not in names(report)


def test_inside_a_gradient():
    def f(w, x):
        with gt.profile() as report:
            value = loss(w, x)
        return value, report

    found, report = gt.grad(f, has_aux=True)(*operands())
    assert_same(found, gt.grad(loss)(*operands()).numpy())
    assert names(report) == ["matmul", "tanh", "multiply", "sum"]


def test_a_function_that_was_compiled_before_shows_each_step(device, programs):
    def f(w, x):
        product = x @ w
        shifted = product + 1
        return gt.exp(shifted)

    compiled, (w, x) = gt.jit(f), operands()
    expected = [compiled(w, x), compiled(w, x)][1]
    with gt.profile() as report:
        found = compiled(w, x)
    compiled(w, x)
    assert_same(found, expected.numpy())
    first = line_of(f, "x @ w")[1]
    assert [(e.name, e.bytes) for e in report.entries] == [
        ("matmul", w.nbytes + 2 * x.nbytes),
        (f"fused add, exp at test_profile.py:{first + 1}-{first + 2}", 2 * x.nbytes),
    ]
    assert len(programs) == 1


def test_a_stencil_reads_each_element_once_and_memory_is_read_before_it_is_freed():
    x = gt.ones(2 * N)
    compiled = gt.jit(lambda x: gt.sort(x[2:] + x[1:-1] + x[:-2]))
    held = gt.memory_stats()["in_use"]
    with gt.profile() as report:
        result = compiled(x)
    stencil, sort = report.entries
    assert (stencil.bytes, stencil.allocated) == (x.nbytes + result.nbytes, result.nbytes)
    assert sort.in_use - held >= result.nbytes + gt.memory_stats()["in_use"] - held


def test_writes_and_changing_numbers_in_a_compiled_function(device):
    @gt.jit
    def step(x, rate):
        x -= rate * x

    x = gt.ones(4)
    for rate in (0.5, 0.25, 0.75):
        with gt.profile() as report:
            step(x, rate)
    assert x.tolist() == [0.5 * 0.75 * 0.25] * 4
    assert [(e.bytes, e.allocated) for e in report.entries] == [(2 * x.nbytes, 0)]


def test_a_native_loop_is_one_entry(device):
    compiled, v = gt.jit(running_sum), gt.ones(100)
    compiled(v)
    with gt.profile() as report:
        found = compiled(v)
    assert found.tolist() == list(range(1, 101))
    assert names(report) == ["native loop"]
    assert line_of(running_sum, "+=") in report.entries[0].lines


def test_a_fused_layer_is_blamed_on_each_of_its_callers():
    x = gt.ones((32, 32))
    gt.nn.softmax(x)
    with gt.profile() as report:
        _, line = gt.nn.softmax(x), here()
    assert [(e.name.split()[0], e.lines) for e in report.entries] == [("fused", (line,))]


@pytest.mark.lenient
def test_plain_python_is_still_fused_and_may_open_a_profile():
    @gt.jit
    def f(x):
        doubled = x * 2
        with gt.profile() as report:
            result = gt.exp(doubled + 1)
        return result, report

    x = gt.zeros(1 << 15)
    (_, first), (found, second) = f(x), f(x)
    assert (names(first), names(second)) == (["add", "exp"], ["fused add, exp"])
    assert_same(found, np.full(x.shape, np.e), 2)


def test_a_trace_refuses_to_open_one():
    def f(x):
        with gt.profile():
            return x + 1

    def entering(x):
        with made:
            return x + 1

    made = gt.profile()
    for refused in (lambda x: gt.trace(f, x), gt.jit(f), lambda x: gt.trace(entering, x), gt.jit(entering)):
        with pytest.raises(gt.TracingError, match=r"calls \S+\.profile,|enters a profile"):
            refused(gt.ones(2))
    assert innermost.meter is None


def test_other_threads_and_queues(device):
    x = gt.ones(2)
    with gt.profile() as report:
        (thread := threading.Thread(target=gt.exp, args=(x,))).start()
        thread.join()
        with gt.Context(asynchronous=True):
            y, first = x * 2, here()
            y[:], second = y + x, here()
    assert y.tolist() == [3, 3]
    assert names(report) == ["exp", "multiply", "add", "assign"]
    assert [e.lines for e in report.entries[1:]] == [(first,), (second,), (second,)]


def test_an_error_closes_it_and_keeps_what_ran():
    x = gt.ones(2)
    with pytest.raises(ValueError, match="broadcast"), gt.profile() as report:
        gt.exp(x) + gt.asarray([1.0, 2.0, 3.0])
    assert names(report) == ["exp"]
    assert innermost.get() is None and innermost.meter is None


def test_an_interrupt_at_any_point_closes_it():
    done = python("from tests.interrupts import *; print(at_every_point(profile))", GPUTENSOR_DEVICE="cpu")
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 100


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_not_profiled():
    code = """
import os, gputensor as gt
with gt.profile():
    if not os.fork():
        with gt.profile() as report:
            gt.ones(2)
        os._exit(len(report.entries) + 10)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python(code, GPUTENSOR_DEVICE="cpu").stdout == "11\n"


def test_misuse():
    with gt.profile() as report:
        with pytest.raises(RuntimeError, match="another profile is open"), gt.profile():
            pass
        with pytest.raises(RuntimeError, match="only after its `with` block"):
            report.table()
        gt.ones(2)
    assert names(report) == ["full"]
    with pytest.raises(RuntimeError, match="has been used"), report:
        pass
    with pytest.raises(TypeError, match="limit must be an integer"):
        report.table(1.5)
    with pytest.raises(ValueError, match="limit cannot be negative"):
        report.table(-1)
    with pytest.raises(TypeError, match="path must be"):
        report.save_trace(1)


def test_totals_and_the_table():
    x = gt.ones(128)
    with gt.profile() as report:
        _, first = gt.exp(x) + gt.exp(x), here()
        _, second = gt.exp(x), here()
    kernels, lines = report.by_kernel(), report.by_line()
    assert {(x.name, x.calls, x.bytes, x.allocated) for x in kernels} == {
        ("exp", 3, 6 << 10, 3 << 10),
        ("add", 1, 3 << 10, 1 << 10),
    }
    assert {x.name: x.calls for x in lines} == {f"test_profile.py:{first[1]}": 3, f"test_profile.py:{second[1]}": 1}
    assert kernels[0].seconds >= kernels[1].seconds
    assert sum(x.seconds for x in lines) == pytest.approx(sum(x.seconds for x in report.entries))
    (row,) = (line.split() for line in str(report).splitlines() if line.endswith("exp"))
    assert row[3:8] == ["3", "6.0", "KiB", "3.0", "KiB"]
    assert report.table(1).count("and 1 more") == 2
    with gt.profile() as empty:
        pass
    assert str(empty).startswith("Calls: 0.")


def test_the_chrome_trace(device, tmp_path):
    w, x = operands()
    with gt.profile() as report:
        loss(w, x)
    report.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    spans = [each for each in events if each["ph"] == "X"]
    assert [each["name"] for each in spans] == ["matmul", "tanh", "multiply", "sum"]
    assert [(each["ts"], each["dur"]) for each in spans] == [(e.start * 1e6, e.seconds * 1e6) for e in report.entries]
    assert all(0 <= a["ts"] <= b["ts"] for a, b in itertools.pairwise(spans))
    assert spans[0]["args"]["lines"] == ["{}:{}".format(*line_of(loss, "x @ w"))]
    assert {each["pid"]: each["args"]["name"] for each in events if each["name"] == "process_name"} == {
        spans[0]["pid"]: str(device)
    }


def test_a_gpu_is_not_waited_for_until_the_report_is_read(simulator):
    compiled, (w, x) = gt.jit(loss), operands()
    compiled(w, x), loss(w, x)
    with simulator.count() as plain:
        compiled(w, x), loss(w, x)
    with simulator.count() as profiled, gt.profile() as report:
        compiled(w, x), loss(w, x)
    assert (profiled.syncs, profiled.names) == (0, plain.names)
    assert len(report.entries) == plain.launches


def test_events_follow_the_stream_and_transfers_count_on_the_gpu(cuda):
    import cupy

    host, stream = gt.ones(4, device="cpu"), cupy.cuda.Stream(non_blocking=True)
    with gt.profile() as report:
        x = host.to_device(cuda)
        with gt.Context(stream=stream):
            gt.exp(x)
    assert [(e.name, e.device, e.track) for e in report.entries] == [
        ("transfer", "cuda:0", "default stream"),
        ("exp", "cuda:0", f"stream {stream.ptr:#x}"),
    ]


def test_work_that_the_user_captures_has_no_entry(cuda):
    import cupy

    stream = cupy.cuda.Stream(non_blocking=True)
    with gt.Context(stream=stream):
        x = gt.ones(4)
        x[:] = 2
        with gt.profile() as report:
            stream.begin_capture()
            x[:] = 3
            stream.end_capture()
            x[:] = 4
    assert names(report) == ["assign"]


def test_nvtx_ranges_are_named_and_closed(cuda, monkeypatch):
    import cupy

    seen, x, other = [], gt.ones(2), gt.ones(3)
    push, pop = cupy.cuda.nvtx.RangePush, cupy.cuda.nvtx.RangePop
    monkeypatch.setattr(cupy.cuda.nvtx, "RangePush", lambda label: (seen.append(label), push(label)))
    monkeypatch.setattr(cupy.cuda.nvtx, "RangePop", lambda: (seen.append("pop"), pop()))
    gt.exp(x)
    with pytest.raises(ValueError, match="broadcast"), gt.profile():
        line = here()[1]
        gt.exp(x) + other
    assert seen == [f"exp at test_profile.py:{line + 1}", "pop", f"add at test_profile.py:{line + 1}", "pop"]


def test_reset_peak_memory(device):
    gt.ones(8 * N)
    kept, before = gt.ones(N), gt.memory_stats()
    gt.reset_peak_memory()
    assert gt.memory_stats()["peak"] == before["in_use"] < before["peak"]
    kept + 1
    assert gt.memory_stats()["peak"] == before["in_use"] + kept.nbytes
    with pytest.raises(ValueError, match="unknown device"):
        gt.reset_peak_memory("tpu")


def test_a_loop_that_a_gpu_repeats_is_one_entry(cuda):
    def halve(x):
        return gt.while_loop(lambda x: x[0] > 1, lambda x: x / 2, x)

    compiled, x = gt.jit(halve), gt.full(LARGE + 1, 4, dtype=gt.float32)
    with gt.profile() as report:
        found = compiled(x)
    assert_same(found, np.ones(x.shape, np.float32))
    assert names(report).count("repeated loop") == 1 and not any("divide" in name for name in names(report))


def test_a_parallel_device():
    pair = gt.parallel.ParallelDevice(["cpu", "cpu"])
    x = pair.shard(gt.ones(8 * N + 1))
    with gt.profile() as report:
        gt.jit(lambda x: x * 2 + 1)(gt.exp(x[:4]))
    assert [(name, e.device) for name, e in zip(names(report), report.entries)] == [
        ("exp", str(pair)),
        *[("fused multiply, add", "cpu")] * 2,
    ]
    del x
    gt.reset_peak_memory(pair)
    assert gt.memory_stats("cpu")["peak"] == gt.memory_stats("cpu")["in_use"]
