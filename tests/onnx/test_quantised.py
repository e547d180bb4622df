"""Quantisation and products of integers, which must be exact."""

import numpy as np
import pytest

from .single_nodes import Input, Node, integers, normal


@pytest.mark.parametrize(
    ("dtype", "shape", "attributes"),
    [("uint8", (), {}), ("int8", (6,), {"axis": -1}), ("int16", (3, 2), {"block_size": 4})],
)
def test_to_integers_and_back(device, dtype, shape, attributes):
    operands = abs(normal(*shape)) / 200, integers(dtype, *shape)
    there = Node("QuantizeLinear", Input(("n", "m")), *operands, opset=21, **attributes)
    back = Node("DequantizeLinear", Input(("n", "m"), dtype), *operands, opset=21, **attributes)
    for size in (3, 3 if "block_size" in attributes else 50):
        there.check(normal(size, 6))
        back.check(integers(dtype, size, 6), tolerance=0)


def test_dynamic_quantisation(device):
    node = Node("DynamicQuantizeLinear", Input(("n", "m")), outputs=3)
    for x in (normal(30, 60), abs(normal(3, 4)), -abs(normal(3, 4)), 0 * normal(2, 2)):
        node.check(x, tolerance=0)


def heavy(*shape):
    """Bytes whose products add up to more than float32 holds exactly."""
    return integers("uint8", *shape) | 0xE0


@pytest.mark.parametrize(("depth", "declared", "is_stored"), [(7, 7, True), (700, 700, True), (700, "k", False)])
def test_products_are_exact(device, depth, declared, is_stored):
    b, b_zero = heavy(depth, 5), np.uint8([0, 1, 2, 3, 4])
    second = b if is_stored else Input((declared, 5), "uint8")
    node = Node("MatMulInteger", Input(("n", "m", declared), "uint8"), second, np.uint8(1), b_zero)
    for a in (heavy(2, 3, depth), heavy(1, 1, depth)):
        wanted = (a.astype(np.int32) - 1) @ (b.astype(np.int32) - b_zero)
        np.testing.assert_array_equal(node(a, *[b] * (not is_stored))[0].numpy(), wanted, strict=True)


def test_a_zero_point_for_each_row():
    a, b, zero = integers("int8", 4, 4), integers("int8", 4, 3), np.int8([1, -2, 3, 100])
    (found,) = Node("MatMulInteger", Input(("m", 4), "int8"), b, zero)(a)
    np.testing.assert_array_equal(found.numpy(), (a.astype(np.int32) - zero[:, None]) @ b, strict=True)


def test_quantised_matmul(device):
    first = Input(("n", "m", 9), "uint8"), np.float32(0.1), np.uint8(120)
    second = integers("uint8", 9, 5), abs(normal(5)), integers("uint8", 5)
    node = Node("QLinearMatMul", *first, *second, np.float32(30), np.uint8(100))
    node.check(integers("uint8", 2, 30, 9))
    node.check(integers("uint8", 1, 2, 9))


def test_convolutions_are_exact(device):
    x = Input(("n", 120, "h", "w"), "uint8")
    node = Node("ConvInteger", x, heavy(2, 60, 3, 3), np.uint8(1), np.uint8(2), group=2, pads=[1, 0, 1, 2])
    node.check(heavy(2, 120, 3, 4))
    node.check(heavy(1, 120, 5, 3))


def test_quantised_conv(device):
    first = Input(("n", 3, "h", "w"), "uint8"), np.float32(0.1), np.uint8(120)
    second = integers("uint8", 4, 3, 3, 3), abs(normal(4)), np.full(4, 128, np.uint8)
    bias = np.int32([0, 999, -5000, 70])
    node = Node("QLinearConv", *first, *second, np.float32(40), np.uint8(100), bias, auto_pad="SAME_UPPER")
    node.check(integers("uint8", 2, 3, 5, 6))
    node.check(integers("uint8", 1, 3, 8, 3))


def test_convolutions_that_would_suit_winograd_are_exact():
    """The results fit in float32, but that method's sums of quarters would not."""
    Node("ConvInteger", Input(("n", 64, "h", "w"), "uint8"), heavy(32, 64, 3, 3) - 140).check(heavy(1, 64, 6, 8))
