"""Resize and Upsample, with open sizes."""

import numpy as np
import pytest

import gputensor as gt
from gputensor.testing import check_grads

from .models import assert_matches, written
from .single_nodes import Input, Node, integers, normal

IMAGES = Input(("n", 2, "h", "w"))


def scales(*spatial):
    return np.array([1, 1, *spatial], np.float32)


def resize(*operands, x=IMAGES, by="half_pixel", **attributes):
    return Node("Resize", x, *operands, coordinate_transformation_mode=by, **attributes)


@pytest.mark.parametrize(
    ("operands", "attributes"),
    [
        ((None, scales(2, 3)), {"by": "asymmetric", "nearest_mode": "floor"}),
        ((None, scales(2, 3)), {"by": "pytorch_half_pixel", "mode": "linear"}),
        ((None, scales(0.7, 2)), {"by": "align_corners", "mode": "linear"}),
        ((None, scales(0.7, 1.5)), {"by": "half_pixel_symmetric", "nearest_mode": "floor"}),
        ((None, scales(1, 1.5)), {"mode": "cubic", "exclude_outside": 1}),
        ((None, None, [6, 21]), {"axes": [2, 3], "nearest_mode": "round_prefer_ceil"}),
        ((None, None, [6, 5]), {"axes": [2, 3], "mode": "linear", "antialias": 1}),
        (
            (np.float32([0.1, -0.2, 0.8, 1.3]), None, [5, 7]),
            {"axes": [2, 3], "by": "tf_crop_and_resize", "extrapolation_value": 3.0},
        ),
    ],
)
def test_resize(device, operands, attributes):
    node = resize(*operands, **attributes)
    node.check(normal(2, 2, 20, 14))
    node.check(normal(1, 2, 13, 44))


@pytest.mark.parametrize(
    ("op", "opset", "factors", "mode"), [("Resize", 10, (0.6, 2.5), "nearest"), ("Upsample", 9, (2, 2.5), "linear")]
)
def test_old_opsets(op, opset, factors, mode):
    node = Node(op, IMAGES, scales(*factors), opset=opset, mode=mode)
    node.check(normal(2, 2, 5, 1))
    node.check(normal(1, 2, 7, 10))


@pytest.mark.parametrize("scale", [0.7, 1 / 3])
def test_an_open_size_is_scaled_as_in_float32(scale):
    node = resize(None, np.float32([scale]), x=Input(("n",)))
    for size in [3, 9, 10, 20, 29, 30, 90, 1000, 99_990]:
        node.check(np.arange(size, dtype=np.float32))
    with pytest.raises(ValueError, match="does not match"):  # beyond the sizes that were compared
        node(np.zeros((1 << 20) + 1, np.float32))


def test_a_scale_that_no_fraction_follows_needs_a_fixed_size():
    with pytest.raises(gt.UnsupportedError, match="depends on how float32 rounds"):
        resize(None, scales(1.3, 1))
    resize(None, scales(1.3, 1), x=Input(("n", 2, 90, 3))).check(normal(1, 2, 90, 3))


def test_integers_are_moved_but_not_interpolated():
    x = IMAGES._replace(dtype="uint8")
    resize(None, scales(2, 1.5), x=x).check(integers("uint8", 1, 2, 3, 4))
    with pytest.raises(gt.UnsupportedError, match="interpolates uint8"):
        resize(None, scales(2, 2), x=x, mode="linear")


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_gradient(mode):
    node = resize(None, scales(2, 1.5), x=IMAGES._replace(dtype="float64"), mode=mode)
    check_grads(lambda x: node(x)[0], [gt.asarray(normal(1, 2, 3, 4, dtype="float64"))], order=1)


@pytest.mark.parametrize("sizes", ["wanted = Shape<start=2>(skip)", "own = Shape<start=2>(x)  wanted = Add(own, own)"])
def test_sizes_that_come_from_shapes(tmp_path, sizes):
    text = f"""g (float[n, c, h, w] x, float[n, c, p, q] skip) => (float[n, c, ?, ?] y) {{
        {sizes}  first = Shape<end=2>(x)  all = Concat<axis=0>(first, wanted)
        y = Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, none, none, all)
    }}"""
    path = written(tmp_path, text, weights={"none": np.zeros(0, np.float32)})
    shapes = ((3, 4), (7, 9)), ((1, 1), (1, 5)), ((9, 9), (2, 1))
    assert_matches(path, *({"x": normal(2, 3, *a), "skip": normal(2, 3, *b)} for a, b in shapes))
