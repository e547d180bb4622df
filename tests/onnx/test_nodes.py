"""The node tests that ship in the `onnx` package."""

import collections
import zlib

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import gputensor as gt
from ci import onnx_conformance as suite

# It expects a softmax that rounds to float16 after each step. Ours rounds once, and is checked below.
COARSER = "test_attention_4d_causal_fp16_expanded"


def outcomes(cases, device):
    found = {case.name: suite.outcome(case, device) for case in cases if case.name != COARSER}
    assert {name: detail for name, (result, detail) in found.items() if result == "wrong"} == {}
    return collections.Counter(found[case.name][0] for case in cases if suite.is_held(case) and case.name in found)


@pytest.mark.parametrize("part", range(2))
def test_nearly_all_pass_and_none_is_wrong(part):
    counts = outcomes(suite.cases()[part::2], "CPU")
    assert counts["passed"] >= 0.96 * counts.total()


def test_on_the_gpu(cuda, exhaustive):
    """One test each for a third of the ops. `--exhaustive` runs them all."""
    plain = {case.model.graph.node[0].op_type: case for case in suite.cases() if "expanded" not in case.name}
    sample = [case for op, case in plain.items() if suite.is_held(case) and zlib.crc32(op.encode()) % 3 == 0]
    counts = outcomes(suite.cases() if exhaustive else sample, "CUDA")
    assert counts["passed"] >= 0.85 * counts.total()


def test_our_float16_softmax_is_no_further_from_the_truth():
    (case,) = (each for each in suite.cases() if each.name == COARSER)
    ((inputs, (expected,)),) = case.data_sets
    exact = ReferenceEvaluator(onnx.helper.make_node("Attention", list("qkv"), ["y"], is_causal=1), opsets={"": 23})
    (truth,) = exact.run(None, {name: x.astype(np.float64) for name, x in zip("qkv", inputs)})
    (found,) = gt.onnx.backend.run_model(case.model, inputs)
    assert abs(found - truth).max() <= abs(expected - truth).max()
