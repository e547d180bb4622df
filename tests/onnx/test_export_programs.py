"""Whole programs, exported, give our values in ONNX Runtime."""

import importlib.util

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from .. import programs
from ..jit import random_loops
from ..support import ROOT
from .exported import FAILURES, Exported, check


def example(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / "examples" / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def ops_of(exported):
    return [node.op_type for node in exported.model.graph.node if node.op_type != "Constant"]


def test_the_mlp(device):
    digits = example("train_digits")
    graphs = digits.signatures(digits.initial_layers(np.random.default_rng(0)))
    for name, graph in graphs.items():
        exported = Exported(graph)
        for batch in 1, 20:
            exported.check(normal(batch, 64, dtype=np.float32), scale=4)
        assert name != "logits" or ops_of(exported) == ["MatMul", "Add", "Relu", "MatMul", "Add", "Identity"]


@pytest.fixture
def small_gpt2():
    gpt2, rng = example("gpt2"), np.random.default_rng(0)
    sizes = {"wte": (50, 8), "wpe": (12, 8), "c_attn": (8, 24), "c_fc": (8, 32)}

    def read(name):
        *_, outer, layer, part = ["", *name.split(".")]
        shape = (8,) if "ln" in layer else sizes.get(layer, (32 if outer == "mlp" else 8, 8))
        return gt.asarray(rng.normal(0, 0.5, shape if part == "weight" else shape[-1:]), dtype=gt.float32)

    return gpt2, gpt2.Config(heads=2, epsilon=1e-5), gpt2.arrange(read, 1)


def test_a_gpt2_block(small_gpt2):
    gpt2, config, weights = small_gpt2
    graph = gt.trace(lambda tokens: gpt2.logits(config, weights, tokens), gt.TensorSpec(("batch", "length"), gt.int64))
    exported = Exported(graph)
    for shape in (2, 7), (1, 1):
        exported.check(np.random.default_rng(1).integers(0, 50, shape), scale=4)


def test_gpt2_decodes_with_a_cache(small_gpt2):
    gpt2, config, weights = small_gpt2
    step = lambda caches, tokens, start: gpt2.advance(config, weights, caches, tokens, start)
    exported = check(step, gpt2.empty_caches(config, weights, 6), np.array([3, 9]), np.array(1), scale=4)
    assert [x.name for x in exported.model.graph.output] == [
        "output",
        "caches.0.keys.updated",
        "caches.0.values.updated",
    ]


@pytest.mark.parametrize("shape", [(9, 9), ("rows", "columns")])
def test_the_heat_solver_and_its_gradient(shape):
    simulate = example("heat_source").simulate
    f = gt.value_and_grad(lambda source: (gnp.sum((u := simulate(source, 400)) ** 2), u), has_aux=True)
    exported = Exported(gt.trace(f, gt.TensorSpec(shape, gt.float64)))
    exported.check(normal(9, 9))
    # The gradient of a linear stencil needs none of the earlier temperatures, so no loop stacks them.
    loops = [node for node in exported.model.graph.node if node.op_type == "Loop"]
    assert loops and all(len(node.output) == len(node.input) - 2 for node in loops)


def newton(a):
    if a[0] < 0:
        raise ValueError("no root of a negative number")
    x = a
    while gt.max(abs(x * x - a)) > 1e-12:
        x = (x + a / x) / 2
    return x


def branching(x):
    total = gt.zeros(3)

    def rising(y):
        total[1:] += y[:-1]
        return y * x

    return gt.cond(x[0] > 1, rising, gt.sin, x * 2) + total


def scanning(x):
    seen = x * 1

    def step(state, row):
        seen[...] = seen * 0.5 + row
        return (state[0] * gt.cos(row) + x, state[1] + 1), (state[0] * seen, state[1])

    (last, _), (stacked, counts) = gt.scan(step, (x, 0), x, reverse=True)
    return last + gt.sum(stacked * counts[:, None], axis=0) + seen


def nested(x):
    inner = lambda state: gt.scan(lambda s, row: (gt.cond(row > 1, gt.tanh, lambda s: s * row, s), None), state, x)[0]
    return gt.while_loop(lambda s: s[0] < x[0], lambda s: (s[0] + 1, inner(s[1]) + x), (0, x))[1]


def triangular(x):
    a, y = gt.linalg.outer(x, x), x.copy()
    for i in range(int(x[0] > 1) + 2):
        y[i] = (y[i] - a[i, :i] @ y[:i]) / a[i, i]
        a[i:, i] = y[i:][::-1]
    return y + a[2]


@gt.custom_gradient
def clipped_slope(x):
    return x * x, lambda g: gt.clip(g * x, -1, 1)


def recomputed(x):
    return gt.checkpoint(lambda y: gt.sin(clipped_slope(y)) * x)(x + 1)


@pytest.mark.parametrize("f", [newton, branching, scanning, nested, triangular, recomputed])
def test_control_flow_and_its_gradients(f):
    slope = gt.grad(lambda x: gt.sum(f(x) ** 2))
    second = gt.grad(lambda x: gt.sum(gt.sin(slope(x))))
    exported = Exported(gt.trace(lambda x: (f(x), slope(x), second(x)), gt.ones(3)))
    for x in [0.5, 2, 1.25], [1.5, 0.75, 3]:
        exported.check(np.array(x), ulps=4096)


def test_loops_that_take_no_turns():
    def f(xs):
        last, stacked = gt.scan(lambda s, x: (s * x, s[:, None] + x), gt.ones(2), xs)
        return gt.sum(gt.while_loop(lambda s: s[0] > 1, lambda s: s / 2, last)) + gt.sum(stacked), stacked

    exported = Exported(gt.trace(gt.value_and_grad(f, has_aux=True), gt.TensorSpec(("n", 2), gt.float64)))
    for count in 0, 3:
        exported.check(normal(count, 2) + 4)


def test_a_raise_fails_the_model_before_a_loop_that_would_not_end():
    with pytest.raises(FAILURES, match="no root of a negative number"):
        check(newton, np.array([2.0, 3.0]))(np.array([-2.0, 3.0]))


def test_a_raise_in_a_branch_of_a_loop_whose_results_are_unused():
    def refuse():
        raise ValueError("too large")

    def f(xs):
        def step(state, x):
            if x > 5:
                refuse()
            return state, None

        gt.scan(step, 0, xs)
        return xs + 1

    exported = check(f, np.array([1.0, 2.0]))
    with pytest.raises(FAILURES, match="too large"):
        exported(np.array([1.0, 6.0]))


def test_a_graph_inside_another_has_that_ones_sizes():
    total = lambda xs: gt.scan(lambda s, x: (s + x / xs.shape[0], s), 0.0, xs)[1]
    inner = gt.trace(total, gt.TensorSpec(("n",), gt.float64))
    outer = gt.grad(lambda x: gt.sum(inner(gt.concat([x, x])) ** 2) + gt.sum(inner(x[:2])))
    Exported(gt.trace(outer, gt.TensorSpec(("n",), gt.float64))).check(normal(3))


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(6, 100))])
def test_random_writes_through_views(seed):
    *arguments, scale = programs.arguments(seed)
    program = programs.Shuffle(seed) if seed % 2 else programs.Program(seed)
    check(lambda x, y, z: program(x, y, z, scale), *(x.copy() for x in arguments), ulps=4096)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", [1, 3, 5, 7, 9])
def test_random_loops(seed):
    program = random_loops.Program(seed)
    arguments = [*map(gt.asarray, program.arguments())]
    with program._functions() as (f, loss):
        check(f, *arguments, ulps=4096)
        check(gt.grad(loss), arguments[:6], *arguments[6:], ulps=4096)
