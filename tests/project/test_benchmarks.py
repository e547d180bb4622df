"""The benchmark suite. Nothing here depends on how fast anything is."""

import dataclasses
import itertools
import json
import os
import platform
import subprocess
import sys

import numpy as np
import pytest

import gputensor as gt
from benchmarks import __main__ as command
from benchmarks import (
    bandwidth,
    chart,
    checking,
    cold,
    harness,
    libraries,
    markdown,
    memory,
    ptxas,
    report,
    timing,
)
from benchmarks.goals import Bandwidth, Goal, Group, Growth, Memory
from benchmarks.workload import Workload, select
from benchmarks.workloads import WORKLOADS, fused, gpt2, gpt2_check
from gputensor._backends.cpu.memory import pool

from ..support import ROOT

BY_NAME = {workload.name: workload for workload in WORKLOADS}
CPU = gt.Device("cpu")
BRIEF = timing.Effort(rounds=2, seconds=1e-4, budget=1, fewest=2, processes=1)
MIB = 1 << 20


@pytest.fixture(autouse=True)
def _no_idling(monkeypatch):
    monkeypatch.setattr(timing, "settle", lambda: None)


def _without(*peers):
    return [f"--without={peer}" for peer in ("torch.compile", libraries.GRAPHED, *peers)]


def _prepared(name, contenders):
    with gt.Context("cpu"):
        return checking.prepare(BY_NAME[name], contenders, BY_NAME[name].inputs(256))[0]


def _record(*results):
    names = list(dict.fromkeys(name for each in results for name in each["times"] if name != timing.COPY))
    empty = {"groups": [], "wrong": {}, "skipped": {}}
    return {"machine": "a toy", "versions": {}, "libraries": names, "results": list(results), **empty}


def _result(name, ours, **peers):
    return {"workload": name, **timing.summarize({n: [t] * 2 for n, t in {"gputensor": ours, **peers}.items()})}


def test_names_are_unique():
    assert len(BY_NAME) == len(WORKLOADS)


def test_one_word_selects_the_fused_group(capsys):
    assert command.main(["--list", "fused"]) == 0
    assert capsys.readouterr().out.splitlines() == [each.name for each in WORKLOADS if each.group == fused.GROUP]
    command.main(["--list", "--headline", "exp*16M", "eager"])
    assert capsys.readouterr().out.splitlines() == ["exp float32 16M"]


def test_a_tag_selects_workloads_whatever_their_names():
    tagged = select(WORKLOADS, ["traffic"])
    assert {"fused stencil float32 16M", "fused layer norm gradient float32 16M"} < {each.name for each in tagged}
    aimed = [Bandwidth(0.9, on="cuda") in each.goals for each in tagged]
    assert [each.name.split()[0] for each, aims in zip(tagged, aimed) if not aims] == ["scatter-add", "sorting"]


def test_an_unknown_name_lists_the_workloads(capsys):
    with pytest.raises(SystemExit, match="2"):
        command.main(["frobnicate"])
    assert "tiny add" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [
        ["fused*256K", "eager", "strided", "nodes", "host", "dlpack", "mlp", "heat", *_without("jax")],
        ["traffic", "GPT-2 with random", *_without()],
        ["convolution 3x3 stride 2 with", "convolution depthwise", *_without()],
        ["tiny", "loop", "relu bfloat16 256K", "fused layer norm gradient*256K", "fused adam*256K", *_without()],
        ["attention", "transformer", *_without("jax")],
        pytest.param(_without(), marks=pytest.mark.exhaustive),
    ],
    ids=["without jax", "traffic and GPT-2", "convolution", "with jax", "attention", "all"],
)
def test_workloads_agree_with_numpy_on_the_cpu(arguments):
    assert command.main(["--check", "--device", "cpu", *arguments]) == 0


@pytest.mark.parametrize(
    "words", [["relu float32 16M", "dlpack"], pytest.param([], marks=pytest.mark.exhaustive)], ids=["some", "all"]
)
def test_workloads_agree_with_numpy_on_the_gpu(cuda, words, capsys):
    assert command.main(["--check", "--device", str(cuda), *_without(), *words]) == 0
    assert ", cupy " in capsys.readouterr().out


def test_a_peer_takes_part_only_where_it_is_named_and_has_a_form():
    pytest.importorskip("autograd")
    pytest.importorskip("numexpr")
    contenders = libraries.available(CPU, peers=("numpy", "numexpr", "autograd"))
    for name, peers in [
        ("gradient of 100 tiny ops beside autograd", ["autograd"]),
        ("tiny add", ["numpy"]),
        ("fused chain float32 256K", ["numexpr"]),
        ("fused gelu float32 256K", []),
    ]:
        assert [each.name for each in _prepared(name, contenders)] == ["gputensor", *peers]


@pytest.mark.parametrize(
    ("relu", "fault"),
    [
        (lambda x: gt.relu(x) * 1.00001, "elements that differ"),
        (lambda x: gt.relu(x) * np.nan, "1024 of 1024 elements"),
        (lambda x: gt.relu(x)[None], r"float32\(1, 1024\) in place of float32\(1024,\)"),
        (lambda x: gt.astype(gt.relu(x), gt.float64), "float64.* in place of float32"),
        (lambda x: (gt.relu(x), x), "2 results in place of 1"),
    ],
)
def test_a_wrong_result_is_caught(relu, fault):
    [ours] = libraries.available(CPU, peers=())
    with pytest.raises(checking.WrongResult, match=f"gputensor gave .*{fault}"):
        _prepared("relu float32 256K", [dataclasses.replace(ours, relu=relu)])


def test_a_gradient_that_is_slightly_wrong_is_caught(monkeypatch):
    vjp = gt.vjp

    def scaled(f, *args):
        value, pullback = vjp(f, *args)
        return value, lambda g: pullback(g * 1.001)

    monkeypatch.setattr(gt, "vjp", scaled)
    with pytest.raises(checking.WrongResult):
        _prepared("fused softmax gradient float32 256K", libraries.available(CPU, peers=()))


@pytest.mark.parametrize("name", ["fused adam float32 256K", "mlp training step"])
def test_an_optimiser_without_momentum_is_caught(name, monkeypatch):
    adam = gt.optim.Adam
    monkeypatch.setattr(gt.optim, "Adam", lambda params, lr: adam(params, lr, betas=(0, 0.999)))
    with pytest.raises(checking.WrongResult):
        _prepared(name, libraries.available(CPU, peers=()))


def test_a_result_that_goes_wrong_once_it_is_warm_is_caught():
    [ours], calls = libraries.available(CPU, peers=()), itertools.count()
    stale = dataclasses.replace(ours, compile=lambda f: lambda x, y: f(x, y if next(calls) < 2 else x))
    with pytest.raises(checking.WrongResult):
        _prepared("transposed operand 16M", [stale])


def test_generation_that_loses_its_cache_is_caught(monkeypatch):
    pytest.importorskip("tokenizers")
    from examples import gpt2 as example

    def forgetful(config, weights, caches, tokens, start):
        caches[-1]["values"][:] = 0
        return example.advance(config, weights, caches, tokens, start)

    monkeypatch.setattr(example, "decode", forgetful)
    with pytest.raises(checking.WrongResult, match="of 32 tokens that are not the likeliest"):
        _prepared("GPT-2 with random weights, 32 tokens", libraries.available(CPU, peers=()))


def test_generation_may_take_either_side_of_a_near_tie():
    pytest.importorskip("tokenizers")
    prompt, *arrays = gpt2.random_inputs(256)
    config, weights = gpt2.arranged(arrays)
    scores = lambda *tokens: gpt2_check.scores(config, weights, np.array([*prompt, *tokens]))[-1]
    worst, *_, best = np.argsort(scores())
    weights["tokens"][twin := 99] = weights["tokens"][best] * (1 - 1e-6)
    fault = gpt2_check.critic(config, weights, prompt, 2, 1e-4)
    for first, verdict in (best, None), (twin, None), (worst, "1 of 2 tokens that are not the likeliest"):
        assert fault(np.array([first, np.argmax(scores(first))])) == verdict
    assert "does not have" in fault(np.array([best, -1]))
    assert "in place of 2 tokens" in fault(np.array([best]))


@pytest.mark.parametrize(("tf32", "expected"), [(False, ["highest", "highest"]), (True, ["high", "tensorfloat32"])])
def test_peers_multiply_at_the_workloads_precision(tf32, expected):
    torch, jax = pytest.importorskip("torch"), pytest.importorskip("jax")
    reads = {"torch": torch.get_float32_matmul_precision, "jax": lambda: jax.config.jax_default_matmul_precision}
    seen = []

    def program(library):
        return (lambda: seen.append(reads[library.name]())) if library.name in reads else None

    toy = Workload("toy", program, None, None, tf32=tf32)
    calls, _ = checking.prepare(toy, libraries.available(CPU), [])
    assert seen == expected
    timing.measure(calls, lambda work: work() or 1.0, BRIEF)
    assert set(seen[2:]) == set(expected)
    assert torch.get_float32_matmul_precision() == "highest"


def test_a_workload_that_raises_does_not_stop_the_next(monkeypatch, capsys):
    toy = Workload("broken", lambda library: lambda x: 1 / 0, lambda shrink: [np.ones(4)], None, peers=())
    monkeypatch.setattr(command, "WORKLOADS", [toy, BY_NAME["tiny add"]])
    assert command.main(["--check", "--alone", "--device", "cpu"]) == 1
    assert "broken: ZeroDivisionError: division by zero\n1 of 2 workloads agree" in capsys.readouterr().out


def test_a_wrong_result_is_not_timed_and_fails_the_run(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(gt, "sqrt", gt.square)
    assert command.main(["--device", "cpu", "eager sqrt float32", "--json", str(tmp_path / "out.json")]) == 1
    assert "WRONG, and so not timed: eager sqrt float32" in capsys.readouterr().out
    assert json.loads((tmp_path / "out.json").read_text())["results"] == []


def test_a_peer_that_fails_is_named_and_no_goal_is_judged_without_it(monkeypatch, capsys):
    pytest.importorskip("numexpr")
    program = lambda library: (lambda x: 1 / 0) if library.name == "numexpr" else abs
    toy = Workload("toy", program, lambda shrink: [np.ones(4)], 0.0, (Goal(1e-9),), ("numpy", "numexpr"))
    monkeypatch.setattr(command, "WORKLOADS", [toy])
    assert command.main(["--quick", "--device", "cpu"]) == 1
    output = capsys.readouterr().out
    assert "FAILED, and so left out: numexpr in toy: ZeroDivisionError" in output
    assert "speed-up" in output
    assert "goals" not in output


def test_a_workload_that_lacks_something_is_skipped_aloud(monkeypatch, tmp_path, capsys):
    a = Workload("a", None, None, 0, peers=(), missing=lambda: "needs a package")
    b = Workload("b", None, lambda shrink: np.load(tmp_path / "weights.npy"), 0, peers=())
    monkeypatch.setattr(command, "WORKLOADS", [a, b])
    assert command.main(["--device", "cpu"]) == 0
    assert "Skipped: a: needs a package\nSkipped: b: its inputs cannot be read" in capsys.readouterr().out


@pytest.mark.parametrize(("budget", "rounds", "order"), [(99, 3, "ababab"), (1, 2, "ababa")])
def test_libraries_take_turns_and_each_is_timed_per_call(budget, rounds, order):
    log = []
    costs = {"a": 0.25, "b": 2.0}
    calls = {dataclasses.replace(libraries.NUMPY, name=name): lambda name=name: log.append(name) for name in costs}

    def clock(work):
        start = len(log)
        work()
        return sum(costs[name] for name in log[start:])

    effort = timing.Effort(rounds=3, seconds=4, budget=budget, fewest=2, processes=1)
    assert timing.measure(calls, clock, effort) == {"a": [0.25] * rounds, "b": [2.0] * rounds}
    assert "".join(name for name, _ in itertools.groupby(log)) == order  # warming up, then ab, ba, ab


def test_the_clock_waits_for_the_device(device):
    x = gt.zeros(4)
    assert timing.clock_for(device)(lambda: x.__iadd__(1)) > 0
    if device != "cpu":
        import cupy

        assert cupy.cuda.get_current_stream().done


def test_waiting_for_jaxs_last_result_waits_for_the_whole_batch():
    pytest.importorskip("jax")
    jax = libraries.available(CPU, ["jax"])[-1]
    sizes, results = itertools.cycle([jax.from_host(np.ones(n, np.float32)) for n in (1 << 22, 1 << 18)]), []
    f = jax.compile(jax.xp.sin)
    call = lambda: results.append(f(next(sizes))) or results[-1]
    for _ in range(3):  # the first compiles
        timing._seconds_per_call(timing.clock_for(CPU), jax, call, 2)
        assert all(each.is_ready() for each in results)


def test_the_unpooled_column_keeps_no_buffer_and_is_no_peer():
    _, unpooled = libraries.available(CPU, [libraries.UNPOOLED])
    x, limit = unpooled.from_host(np.ones(MIB, np.float32)), pool.limit
    with unpooled.turn():
        gt.relu(x)
        assert gt.memory_stats(CPU)["cached"] == 0
    gt.relu(x)
    assert (pool.limit, gt.memory_stats(CPU)["cached"]) == (limit, 4 * MIB)
    result = _result("toy", 1, numpy=6, **{libraries.UNPOOLED: 3, timing.COPY: 0.5})
    assert (result["speedup"], report.unpooled_speedup(result)) == (6, 2)


def test_shares_of_a_copy():
    times = _result("toy", 4, numpy=8, copy=1)["times"]
    assert bandwidth.shares(times, passes=4) == {"gputensor": 0.5, "numpy": 0.25}


def test_the_threaded_copy_copies_everything():
    copy = bandwidth.copier(bandwidth._THREADED, 4 * 1001)
    for _, source in copy.args:
        source[...] = 7
    copy()
    assert np.concatenate([target for target, _ in copy.args]).tolist() == [7] * 1001


def test_peak_memory_counts_temporaries_and_what_the_pool_held(device):
    if device == "cpu" and platform.libc_ver()[0] != "glibc":
        pytest.skip("resident memory is measured only with glibc")
    if device != "cpu" and os.environ.get("CUDASIM_STRICT"):
        pytest.skip("CuPy's pool is off")
    size = 32 * MIB if device == "cpu" else 1 << 16
    [ours], x = libraries.available(device, ()), gt.ones(size // 4, dtype=gt.float32)
    call = lambda: gt.relu(gt.relu(x))
    call()
    assert memory.peaks({ours: call}, device) == {"gputensor": pytest.approx(2 * size, rel=0.1)}


def test_inputs_rotate_until_they_exceed_a_gpus_cache(cuda):
    import cupy

    cache = cupy.cuda.Device().attributes["L2CacheSize"]
    assert [harness._copies_past_cache(cuda, size) for size in (cache // 2, 2 * cache)] == [4, 1]
    inputs = [np.ones(4)]
    toy = Workload("toy", lambda library: id, None, None)
    call = harness._rotating(libraries.NUMPY, checking.bind(toy, libraries.NUMPY, inputs), inputs, 3)
    seen = [call() for _ in range(6)]
    assert (len(set(seen)), seen[:3]) == (3, seen[3:])


def test_every_measurement_is_taken(device):
    workload = fused.workload("toy", fused.CHAIN, 1 << 12)
    if device != "cpu":
        workload = dataclasses.replace(workload, peers=("cupy", "cupy.fuse"))
    contenders = libraries.available(device, ["cupy", "cupy.fuse"])
    result = harness.time(workload, contenders, device, BRIEF)
    names = {each.name for each in contenders}
    assert {*result["times"]} == {*names, timing.COPY}
    assert {*result["of_copy"]} == {*result["first_call"]} == names
    assert result["copy"]["bytes_per_second"] == 2 * 4 * 4096 / result["times"][timing.COPY]["median"]


def test_a_cold_call_leaves_the_usual_cache_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUTENSOR_CACHE_DIR", str(tmp_path))
    samples = cold.measure(BY_NAME["cold chain 256K"], ["gputensor"], CPU, BRIEF, shrink=256)
    assert [len(each) for each in samples.values()] == [1]
    assert not list(tmp_path.iterdir())


def test_a_cold_call_is_checked(monkeypatch):
    monkeypatch.setattr(gt, "exp", gt.cos)
    assert "elements that differ" in cold._first_call("cold chain 256K", "gputensor", "cpu", 256)["wrong"]


def test_the_long_program_has_the_nodes_that_it_is_named_for():
    class Counting(np.ndarray):
        def __array_ufunc__(self, ufunc, method, *operands, **options):
            ops.append(ufunc)
            return np.asarray(getattr(ufunc, method)(*map(np.asarray, operands), **options)).view(Counting)

        def mean(self, **_):
            return np.add.reduce(self)

    workload, ops = BY_NAME["trace and compile 1000 nodes"], []
    workload.program(libraries.NUMPY)(*(each.view(Counting) for each in workload.inputs(1)))
    assert len(ops) == 1000


@pytest.mark.parametrize(
    ("goal", "met"),
    [
        *[(Goal(2), True), (Goal(2.1), False), (Goal(4, "torch"), True), (Goal(1, "jax"), None)],
        *[(Goal(8, slack=1.5), True), (Goal(8, slack=1.4), False), (Goal(1, on="cuda"), None)],
        *[(Bandwidth(0.5), True), (Bandwidth(0.6), False)],
        *[(Memory("torch"), True), (Memory("numpy"), False), (Memory("jax"), None)],
        *[(Growth("small", 4), True), (Growth("small", 3.9), False), (Growth("not run", 9), None)],
    ],
)
def test_goals(goal, met):
    result = timing.summarize({"gputensor": [1, 1.5, 2, 2.5, 90], "numpy": [4] * 5, "torch": [8] * 5})
    ours = result["times"]["gputensor"]
    assert (ours["median"], ours["spread"], result["fastest_peer"], result["speedup"]) == (2, 0.5, "numpy", 2)
    result |= {"of_copy": {"gputensor": 0.5}, "peak_bytes": {"gputensor": 2, "torch": 2, "numpy": 1}}
    verdicts = harness.judge(Workload("toy", None, None, 0, (goal,)), result, [_result("small", 0.5)], CPU)
    assert [each["met"] for each in verdicts] == ([] if met is None else [met])


@pytest.mark.parametrize(
    ("speedups", "mean", "met"), [((1, 9), 3, True), ((0.5, 32), 4, False), ((1, 2.25), 1.5, False), ((9,), 9, None)]
)
def test_a_group_is_judged_by_its_mean_and_its_minimum_once_it_is_complete(speedups, mean, met, capsys):
    workloads = [Workload(name, None, None, 0, group=Group("toys", 2, 0.9)) for name in "ab"]
    results = [_result(name, 1, numpy=speedup) for name, speedup in zip("ab", speedups)]
    [summary] = report.groups(workloads, results)
    assert summary["met"] is met
    report.show(_record(*results) | {"groups": [summary]})
    assert f"geometric mean {mean:.2f}x, minimum {speedups[0]:.2f}x (a)" in capsys.readouterr().out


@pytest.mark.parametrize("with_rich", [False, True])
def test_table(with_rich, monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    if with_rich:
        pytest.importorskip("rich")
    else:
        monkeypatch.setitem(sys.modules, "rich", None)
    result = _result("toy", 2e-3, numpy=5e-4)
    report.show(_record(result | {"goals": [Goal(1).judge(result, {})], "peak_bytes": {"numpy": 3 * MIB}}))
    output = capsys.readouterr().out
    assert all(cell in output for cell in ["toy", "2.00 ms ±0%", "500 us ±0%", "0.25x", "MISSED", "3.0 MiB"])
    assert ("│" in output) == with_rich


def test_chart(tmp_path):
    pytest.importorskip("matplotlib")
    record = _record(_result("won", 1, numpy=4), _result("alone", 1), _result("lost", 2, numpy=1))
    [axes] = chart.draw(record, tmp_path / "chart.png").axes
    assert [bar.get_x() + bar.get_width() for bar in axes.patches] == [4, 0.5]
    assert [each.get_text() for each in axes.get_yticklabels()] == ["won", "lost"]
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_comparing_two_files(tmp_path, capsys):
    paths = [tmp_path / "old.json", tmp_path / "new.json"]
    paths[0].write_text(json.dumps(_record(_result("a", 8), _result("b", 1), _result("c", 1), _result("d", 1))))
    paths[1].write_text(json.dumps(_record(_result("a", 0.5), _result("b", 2), _result("c", 1))))
    assert command.main(["--compare", *map(str, paths)]) == 0
    *_, a, b, c, mean, alone = capsys.readouterr().out.splitlines()
    assert [row.split()[-2:] for row in (a, b, c)] == [["16.00x", "faster"], ["0.50x", "slower"], ["1.00x", "noise"]]
    assert (mean, alone) == ("Geometric mean of old / new: 2.00x", "Only in the old: d")
    paths[1].write_text("[]")
    with pytest.raises(SystemExit, match="2"):
        command.main(["--compare", *map(str, paths)])
    assert "new.json is not a file that --json wrote" in capsys.readouterr().err


def test_a_run_writes_its_samples_and_can_be_shown_again(tmp_path, capsys):
    path = tmp_path / "out.json"
    assert command.main(["--quick", "--device", "cpu", "--json", str(path), "eager negative float32"]) == 0
    record, output = json.loads(path.read_text()), capsys.readouterr().out
    [result] = record["results"]
    assert record["versions"] == {"gputensor": gt.__version__, "numpy": np.__version__}
    assert all(timing.QUICK.fewest <= len(each["samples"]) <= timing.QUICK.rounds for each in result["times"].values())
    assert command.main(["--show", str(path)]) == 0
    assert capsys.readouterr().out == output


def test_the_simulator_counts_and_gives_no_times(simulator, tmp_path, capsys):
    path = tmp_path / "out.json"
    assert command.main(["--device", "cuda:0", "--json", str(path), *_without(), "host time of 8"]) == 0
    assert "Times on the simulator mean nothing" in capsys.readouterr().out
    [result] = json.loads(path.read_text())["results"]
    assert {*result} == {"workload", "counts"}
    assert result["counts"]["gputensor"] == {"launches": 8, "bytes": 2 * 4 * sum(range(64, 96, 4)), "waits": 0}
    assert [result["counts"][peer]["launches"] for peer in ("cupy", "cupy.fuse")] == [8, 8]
    with pytest.raises(SystemExit, match="2"):
        command.main(["--device", "cuda:0", "--chart", str(tmp_path / "chart.png")])


def test_the_simulator_counts_passes_and_wide_accesses(simulator, capsys):
    assert command.main(["--device", "cuda:0", *_without(), "relu float32 16M"]) == 0
    row = capsys.readouterr().out.splitlines()[-1]
    assert " ".join(row.split()) == "relu float32 16M 2.00 of 2 / 100% 2.00 of 2 / 0%"


def test_appending_keeps_the_other_workloads_of_the_same_machine(tmp_path, capsys):
    path = tmp_path / "out.json"
    run = lambda word: command.main(["--check", "--alone", "--device", "cpu", "--json", str(path), "--append", word])
    assert [run("tiny add"), run("eager abs float32"), run("tiny add")] == [0, 0, 0]
    record = json.loads(path.read_text())
    assert [each["workload"] for each in record["results"]] == ["tiny add", "eager abs float32"]
    path.write_text(json.dumps(record | {"machine": "a toy"}))
    with pytest.raises(SystemExit, match="2"):
        run("tiny add")
    assert "from another machine" in capsys.readouterr().err


def test_markdown_has_a_table_for_each_card_with_the_last_results(tmp_path, capsys):
    won = _result("won", 1e-5, jax=2e-5) | {"of_copy": {"gputensor": 0.9}, "goals": [{"met": True}, {"met": False}]}
    partial = _result("partial", 1, jax=3) | {"left_out": {"torch": "why"}}
    runs = [
        _record(_result("won", 5), _result("broke", 1)),
        _record(won, partial) | {"wrong": {"broke": "NaN"}},
        _record(_result("won", 7)) | {"machine": "another"},
        _record() | {"results": [{"workload": "simulated", "counts": {}}]},
    ]
    folders = [tmp_path / name for name in "abcd"]
    for folder, record in zip(folders, runs):
        folder.mkdir()
        (folder / "benchmarks.json").write_text(json.dumps(record))
    assert markdown.main(list(map(str, folders[:3]))) == 0
    assert list(filter(None, capsys.readouterr().out.splitlines())) == [
        "Measured on a toy.",
        "| Workload | gputensor | PyTorch | JAX | Speed-up | Of a copy | Goals met |",
        "| --- | --- | --- | --- | --- | --- | --- |",
        "| won | 10.0 µs ±0% |  | 20.0 µs ±0% | 2.00x | 90% | 1 of 2 |",
        "| partial | 1.00 s ±0% | failed | 3.00 s ±0% |  |  |  |",
        "- Wrong, and so not timed: broke: NaN",
        "Measured on another.",
        *["| Workload | gputensor |", "| --- | --- |", "| won | 7.00 s ±0% |"],
    ]
    for folder in folders[3], tmp_path:
        with pytest.raises(SystemExit, match="2"):
            markdown.main([str(folder)])


# The shares are those that `cudaOccMaxActiveBlocksPerMultiprocessor` of cuda_occupancy.h gives.
@pytest.mark.parametrize(
    ("architecture", "threads", "registers", "shared", "share"),
    [
        (90, 256, 32, 0, 1),
        (90, 256, 33, 0, 0.75),
        (90, 256, 93, 0, 0.25),
        (90, 32, 16, 0, 0.5),
        (86, 256, 32, 33792, 1 / 3),
    ],
)
def test_occupancy(architecture, threads, registers, shared, share):
    assert ptxas.occupancy(ptxas.Usage(registers, 0, 0, 0, shared, threads), architecture) == share


def test_ptxas_reports_shared_memory_and_the_block(cuda):
    source = """extern "C" __global__ void __launch_bounds__(96) turn(int *x) {
        __shared__ int held[96];
        held[threadIdx.x] = x[threadIdx.x];
        __syncthreads();
        x[threadIdx.x] = held[95 - threadIdx.x];
    }"""
    used = ptxas.usage(source, (), 80)
    assert (used.shared, used.threads, used.stack) == (384, 96, 0)
    with pytest.raises(ptxas.CompileError, match="held"):
        ptxas.usage(source.replace("__shared__ int held[96];", ""), (), 80)


def test_registers_are_reported_for_the_kernels_of_a_workload(cuda):
    # In a new process, where no earlier test has left the plan cached.
    run = [sys.executable, "-m", "benchmarks.registers", "fused chain float32 16M", "--shrink=256", "--architecture=80"]
    caption, header, row = subprocess.check_output(run, cwd=ROOT, text=True).strip().splitlines()
    cells = dict(zip(header.split()[::-1], row.split()[::-1]))
    assert "sm_80" in caption
    assert cells["kernel"].startswith("gt_") and cells["occupancy"].endswith("%")
    assert 8 <= int(cells["registers"]) <= 255


def test_the_cluster_benchmark_checks_its_results(capsys):
    pytest.importorskip("distributed")
    from benchmarks import cluster

    cluster.main(["--check"])
    assert "A training step" in capsys.readouterr().out
