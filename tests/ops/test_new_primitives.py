"""An op needs nothing but its record, whatever its inputs and attributes are called."""

import numpy as np
import pytest

import gputensor as gt
from gputensor._core import dtypes, schema
from gputensor._core.op import OPS, Elementwise, Primitive
from gputensor._core.shapes import Spec

X, MASK = np.array([1.0, -2.0, 3.0]), np.array([0.5, 2.0, -1.0])
RECORD = {
    "gradient": (
        lambda g, mask, alpha, strides: g * mask * alpha * strides[1],
        lambda g, x, alpha, strides: g * x * alpha * strides[1],
    ),
    "domain": dtypes.domain("f"),
}


def scaled(x, mask, alpha, strides):
    return x * mask * alpha * strides[1]


def like_x(x, mask, alpha, strides):
    return Spec(x.shape, x.dtype)


@pytest.fixture(autouse=True)
def _forgotten():
    yield
    OPS.pop("scaled", None)


def check(op, path):
    f = lambda x, mask: op(x, mask, alpha=0.25, strides=(1, 8)).sum()
    x, mask = gt.asarray(X), gt.asarray(MASK)
    gt.save(path, gt.trace(f, *[gt.TensorSpec(["n"], gt.float64)] * 2))
    for g in (f, gt.jit(f), gt.load(path)):
        for transformed in (gt.value_and_grad(g, (0, 1)), gt.jit(gt.value_and_grad(g, (0, 1)))):
            value, slopes = transformed(x, mask)
            assert [value.item(), *(each.tolist() for each in slopes)] == [2 * X @ MASK, [*2 * MASK], [*2 * X]]


def test_an_elementwise_one(device, tmp_path):
    check(Elementwise("scaled", "x mask", "A test.", form=scaled, numpy=None, **RECORD), tmp_path / "graph")


def test_a_plain_one(tmp_path):
    check(Primitive("scaled", "x mask", "A test.", infer=like_x, numpy=scaled, **RECORD), tmp_path / "graph")


def test_its_schema_is_checked():
    kinds = {"alpha": schema.instance(float), "strides": schema.shape}
    Primitive("scaled", "x mask:bool", "A test.", infer=like_x, numpy=scaled, attributes=kinds, **RECORD)
    x, mask = gt.TensorSpec([3], gt.float32), gt.TensorSpec([3], gt.bool)
    assert gt.ops.infer("scaled", x, mask, alpha=0.5, strides=(1, 2)) == x
    with pytest.raises(TypeError, match="mask must be bool, not float32"):
        gt.ops.infer("scaled", x, x, alpha=0.5, strides=(1, 2))
    with pytest.raises(ValueError, match="strides cannot be"):
        gt.ops.infer("scaled", x, mask, alpha=0.5, strides=(-1, 2))
