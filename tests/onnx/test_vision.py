"""The ops that read and write images at computed positions, with open sizes."""

import numpy as np
import pytest

import gputensor as gt
from gputensor.testing import check_grads

from .single_nodes import Input, Node, model_of, normal, peer

IMAGES, GRID = Input(("n", 2, "h", "w")), Input(("batch", "p", "q", 2))


def regions(count):
    """Some hang over the edges of the images."""
    random = np.random.default_rng(count)
    starts = random.uniform(-6, 20, (count, 2))
    return np.hstack([starts, starts + random.uniform(0, 14, (count, 2))]).astype(np.float32)


def check_grid_sample(**attributes):
    node = Node("GridSample", IMAGES, GRID, opset=16, **attributes)
    node.check(normal(2, 2, 5, 7), normal(2, 6, 9, 2))
    node.check(normal(1, 2, 1, 3), normal(1, 4, 3, 2))


def test_grid_sample(device):
    check_grid_sample()


@pytest.mark.parametrize(
    ("mode", "padding", "corners"),
    [("bilinear", "reflection", 1), ("nearest", "reflection", 0), ("bicubic", "border", 1)],
)
def test_grid_sample_modes(mode, padding, corners):
    check_grid_sample(mode=mode, padding_mode=padding, align_corners=corners)


def test_grid_sample_gradient():
    node = Node("GridSample", *(x._replace(dtype="float64") for x in (IMAGES, GRID)), opset=20)
    operands = [gt.asarray(normal(*shape, dtype="float64")) for shape in ((2, 2, 4, 5), (2, 3, 2, 2))]
    check_grads(lambda x, grid: node(x, grid)[0], operands, order=1)


@pytest.mark.parametrize(("opset", "mode", "samples"), [(16, "avg", 0), (10, "avg", 2), (16, "max", 1)])
def test_roi_align(device, opset, mode, samples):
    settings = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": samples}
    node = Node("RoiAlign", IMAGES, Input(("r", 4)), Input(("r",), "int64"), opset=opset, mode=mode, **settings)
    for shape, count in (((2, 2, 9, 12), 9), ((1, 2, 6, 4), 3), ((1, 2, 3, 3), 0)):
        node.check(normal(*shape), regions(count), np.arange(count) % shape[0])


def test_max_roi_pool(device):
    node = Node("MaxRoiPool", IMAGES, Input(("r", 5)), pooled_shape=[3, 2], spatial_scale=0.5)
    for height, count in ((5, 20), (14, 7)):
        node.check(normal(2, 2, height, 12), np.c_[np.arange(count) % 2, regions(count).round()].astype(np.float32))


WINDOW = {"pads": [1, 0, 0, 2], "strides": [2, 1], "dilations": [1, 2]}


def test_col_to_image(device):
    node = Node("Col2Im", Input(("n", "c", "blocks")), [5, 6], [2, 3], **WINDOW)
    node.check(normal(2, 12, 12))
    node.check(normal(1, 6, 12))


def test_deform_conv(device):
    x, offset, mask = Input(("n", 4, "h", "w")), Input(("n", 24, "p", "q")), Input(("n", 12, "p", "q"))
    node = Node("DeformConv", x, normal(6, 2, 2, 3), offset, normal(6), mask, group=2, offset_group=2, **WINDOW)
    node.check(normal(2, 4, 5, 6), normal(2, 24, 3, 4), normal(2, 12, 3, 4))
    node.check(normal(1, 4, 7, 4), normal(1, 24, 4, 2), normal(1, 12, 4, 2))


def test_max_unpool(device):
    node = Node("MaxUnpool", IMAGES, IMAGES._replace(dtype="int64"), kernel_shape=[2, 2], strides=[2, 2])
    for x in (normal(2, 2, 3, 4), normal(1, 2, 1, 5)):
        node.check(x, np.random.default_rng(0).permutation(4 * x.size)[: x.size].reshape(x.shape))


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression_runs_only_in_the_backend(centred):
    operands = Input(("n", "k", 4)), Input(("n", 3, "k")), [6], np.float32([0.2]), np.float32([0.3])
    model = model_of("NonMaxSuppression", *operands, center_point_box=centred)
    for batch, count in ((2, 30), (1, 2)):
        inputs = {"x0": abs(normal(batch, count, 4)), "x1": normal(batch, 3, count).round(1)}  # with equal scores
        found = gt.onnx.backend.run_model(model, inputs)
        np.testing.assert_array_equal(found[0], peer(model, inputs)[0], strict=True)
    with pytest.raises(gt.UnsupportedError, match="shape depends on values"):
        Node("NonMaxSuppression", *operands)
