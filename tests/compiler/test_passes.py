"""Each pass alone, and the verifier."""

import numpy as np
import pytest

import gputensor as gt
from gputensor._compiler import passes
from gputensor._ir import ir


def program_of(f, *shapes):
    return gt.trace(f, *[gt.TensorSpec(shape, gt.float64) for shape in shapes or [(3,)]])._traced.program


def ops(program):
    ir.verify(program)
    return [node.op.name for node in program.nodes if node.op is not ir.NUMBER]


def test_dead_code_is_dropped():
    assert ops(program_of(lambda x: [gt.exp(x), gt.sin(x)][1])) == ["sin"]


def test_constants_are_folded():
    program = passes.lower(program_of(lambda x: x * gt.sqrt(gt.asarray(2.0) + 2) + gt.arange(3.0)[::-1] * 2))
    assert "sqrt" in ops(program)
    folded = passes.fold_constants(program)
    assert ops(folded) == ["multiply", "table", "add"]
    assert [node.attributes["value"].tolist() for node in folded.nodes if not node.inputs] == [2, [4, 2, 0]]


def test_common_subexpressions_are_shared_only_when_they_mean_the_same():
    assert ops(passes.share_common(program_of(lambda x: gt.exp(x * 2) + gt.exp(x * 2)))) == ["multiply", "exp", "add"]
    assert ops(passes.share_common(program_of(lambda x: x / 0.0 + x / -0.0))) == ["divide", "divide", "add"]


@pytest.mark.parametrize(
    ("f", "left"),
    [
        (lambda x: gt.sin(gt.negative(-x) * 1 / 1 - 0), ["sin"]),
        (lambda x: x + 0, ["add"]),  # which turns -0 into 0
        (lambda x: x * 0, ["multiply"]),  # which keeps NaN
        (lambda x: x - x, ["subtract"]),
        (lambda x: x / 3, ["divide"]),  # which is not x * (1 / 3)
        (lambda x: x.astype(gt.float32).astype(gt.float64), ["astype", "astype"]),
        (lambda x: gt.sin(x.reshape(1, 3).reshape(3, 1)), ["reshape", "sin"]),
    ],
)
def test_simplification_keeps_every_value(f, left):
    assert ops(passes.simplify(program_of(f))) == left


def test_lowering_spells_joins_as_assignments():
    assert ops(passes.lower(program_of(lambda x: gt.concat([x.copy(), x])))) == ["empty", "assign", "assign"]


def test_a_check_runs_although_nothing_uses_it():
    with pytest.raises(IndexError, match="label"):
        gt.jit(lambda x, labels: [gt.nn.cross_entropy(x, labels), x][1])(gt.ones((1, 2)), np.array([2]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda p: p.nodes.reverse(), "after its inputs"),
        (lambda p: p.nodes.append(p.nodes[0]), "once"),
        (lambda p: p.nodes.pop(), "an output"),
        (lambda p: setattr(p.nodes[0], "spec", p.nodes[1].spec), "claims to be"),
        (lambda p: setattr(p.nodes[0], "inputs", p.nodes[0].inputs * 2), "has 2 inputs"),
        (lambda p: setattr(p.nodes[1], "attributes", {}), "does not fit"),
        (lambda p: setattr(p.nodes[1], "device", object()), "mixes devices"),
    ],
)
def test_the_verifier(damage, message):
    damage(program := program_of(lambda x: gt.sum(gt.exp(x))))
    with pytest.raises(ValueError, match=message):
        ir.verify(program)
