"""Runs the node tests that ship in the `onnx` package, and counts them.

    python ci/onnx_conformance.py [--device CUDA] [--peer] [--verbose] [pattern]

`--peer` runs ONNX Runtime in place of gputensor.
"""

import argparse
import collections
import functools
import re
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import gputensor as gt

HELD = {"BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE", "COMPLEX64", "COMPLEX128"} | {
    f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)
}
# They expect the draws of NumPy's legacy generator, which ONNX does not ask of a runtime.
RANDOM = re.compile(r"test_bernoulli|test_training_dropout(_default)?(_mask)?$")


@functools.cache
def cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return load_model_tests(kind="node")


def is_held(case):
    """Whether tensors can hold all of its inputs and outputs."""
    kinds = [each.type.tensor_type.elem_type for each in (*case.model.graph.input, *case.model.graph.output)]
    return all(onnx.TensorProto.DataType.Name(kind) in HELD for kind in kinds)


def array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def compare(found, wanted, case):
    """With the test's own tolerances, which ONNX's runner widens for bfloat16 as this does."""
    if isinstance(wanted, (list, tuple)):
        assert len(found) == len(wanted), f"{len(found)} values in place of {len(wanted)}"
        for pair in zip(found, wanted):
            compare(*pair, case)
    elif wanted is None:
        assert found is None
    else:
        found, wanted, rtol = np.asarray(found), np.asarray(array(wanted)), case.rtol
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), (found.dtype, found.shape, wanted.shape)
        if wanted.dtype.kind in "biuOU":
            np.testing.assert_array_equal(found, wanted)
        else:
            rtol = max(rtol, 2**-6) if wanted.dtype.name == "bfloat16" else rtol
            np.testing.assert_allclose(found.astype(complex), wanted.astype(complex), rtol=rtol, atol=case.atol)


def ours(model, device):
    prepared = gt.onnx.backend.prepare(model, device)
    if prepared.graph:
        prepared._model.eagerly = None  # so that what is counted as compiled was
    return prepared.run, "compiled" if prepared.graph else "op by op"


def peer(model, device):
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [each.name for each in session.get_inputs()]
    feed = lambda x: np.asarray(x) if isinstance(x, np.generic) else x
    return lambda inputs: session.run(None, dict(zip(names, map(feed, inputs)))), "run"


def outcome(case, device="CPU", runtime=ours):
    """One of "passed", "refused", "random", "as the reference" and "wrong", and what more there is to say."""
    try:
        run, way = runtime(case.model, device)
        results = [(run(list(map(array, inputs))), wanted) for inputs, wanted in case.data_sets]
    except Exception as error:
        if runtime is ours and not isinstance(error, gt.UnsupportedError):
            raise
        return "refused", str(error)
    if not (difference := disagreement(results, case)):
        return "passed", way
    if RANDOM.match(case.name):
        return "random", difference
    # A test that ONNX makes by expanding a function keeps the values of the op, which the expansion may not reach.
    if "_expanded" in case.name:
        names, evaluator = [each.name for each in case.model.graph.input], ReferenceEvaluator(case.model)
        theirs = [evaluator.run(None, dict(zip(names, map(array, inputs)))) for inputs, _ in case.data_sets]
        if not disagreement([(found, own) for (found, _), own in zip(results, theirs)], case):
            return "as the reference", difference
    return "wrong", difference


def disagreement(pairs, case):
    try:
        for found, wanted in pairs:
            compare(found, wanted, case)
    except AssertionError as error:
        return str(error) or "they differ"
    return ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--device", default="CPU")
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--verbose", action="store_true")
    options, counts = parser.parse_args(), collections.defaultdict(collections.Counter)
    for case in (case for case in cases() if re.search(options.pattern, case.name)):
        try:
            result, detail = outcome(case, options.device, peer if options.peer else ours)
        except Exception as error:
            result, detail = "crashed", f"{type(error).__name__}: {error}"
        counts["held" if is_held(case) else "other"][f"{result} ({detail})" if result == "passed" else result] += 1
        if result in ("wrong", "crashed") or (options.verbose and result != "passed" and is_held(case)):
            print(result, case.name, " ".join(detail.split())[:300], flush=True)
    for group, found in counts.items():
        print(f"onnx {onnx.__version__}, {group} dtypes: {found.total()} tests:", dict(sorted(found.items())))


if __name__ == "__main__":
    main()
