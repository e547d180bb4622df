"""Dynamic axes, and the arithmetic that models do on their shapes."""

import numpy as np
import pytest

import gputensor as gt

from .models import assert_matches, normal, parsed, session, written

ENDS = [-(2**63), -7, -2, -1, 0, 1, 3, 6, 2**63 - 1]


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_are_right_at_every_size(tmp_path, step):
    pairs = [(a, b) for a in ENDS for b in ENDS if not (step == 1 and (b == a + 1 != 0 or (a, b) == (-1, ENDS[-1])))]
    pairs = [(a, b) for a, b in pairs if step > 0 or b != ENDS[-1]]  # where ONNX Runtime departs from the standard
    weights = {f"e{n}": np.array([end]) for n, end in enumerate(ENDS)} | {
        "step": np.array([step]),
        "axis": np.array([0]),
    }
    nodes = [f"p{n} = Slice(x, e{ENDS.index(a)}, e{ENDS.index(b)}, axis, step)" for n, (a, b) in enumerate(pairs)]
    outputs = ", ".join(f"float[?] p{n}" for n in range(len(pairs)))
    path = written(tmp_path, f"g (float[n] x) => ({outputs}) {{ {' '.join(nodes)} }}", weights=weights)
    assert_matches(path, *({"x": normal(n)} for n in (1, 2, 5, 8)))


PROGRAMS = {
    "halves": """
        s = Shape<start=1>(x)  two = Constant<value_ints=[2]>()  half = Div(s, two)  rest = Sub(s, half)
        parts = Concat<axis=0>(half, rest)  a, b = Split<axis=1>(x, parts)  y = Concat<axis=1>(b, a)""",
    "padded to a multiple": """
        s = Shape<start=1>(x)  k = Constant<value_ints=[4]>()  over = Mod(s, k)  lack = Sub(k, over)  pad = Mod(lack, k)
        zeros = Constant<value_ints=[0, 0, 0]>()  pads = Concat<axis=0>(zeros, pad)  wide = Pad(x, pads)
        shape = Constant<value_ints=[-1, 4]>()  y = Reshape(wide, shape)""",
    "PyTorch's expand": """
        s = Shape<end=1>(x)  keep = Constant<value_ints=[-1]>()  wanted = Concat<axis=0>(s, keep)
        one = Constant<value_ints=[1]>()  same = Equal(wanted, keep)  shape = Where(same, one, wanted)
        row = Constant<value=float[1, 2] {1, 2}>()  y = Expand(row, shape)""",
    "through floats": """
        s = Shape(x)  f = Cast<to=1>(s)  three = Constant<value_float=3.0>()  third = Div(f, three)  up = Ceil(third)
        half = Constant<value_float=1.5>()  more = Mul(up, half)  shape = Cast<to=7>(more)
        y = ConstantOfShape(shape)""",
    "a table cut to length": """
        table = Constant<value=float[1, 6] {1, 2, 3, 4, 5, 6}>()  n = Shape<start=1>(x)
        zero = Constant<value_ints=[0]>()
        one = Constant<value_ints=[1]>()  part = Slice(table, zero, n, one)  six = Constant<value_ints=[6]>()
        cut = Slice(x, zero, six, one)  y = Add(cut, part)""",
    "ranges, products and extremes": """
        s = Shape(x)  total = ReduceProd<keepdims=0>(s)  most = ReduceMax<keepdims=0>(s)
        step = Constant<value_int=-2>()  r = Range(total, most, step)  f = Cast<to=1>(r)
        axis = Constant<value_ints=[0]>()  y = Unsqueeze(f, axis)""",
    "the top half": """
        s = Shape<start=1>(x)  two = Constant<value_ints=[2]>()  k = Div(s, two)  y, places = TopK(x, k)""",
    "tiled and mirrored": """
        s = Shape(x)  t = Tile(x, s)  pads = Constant<value_ints=[0, 1, 0, -1]>()  y = Pad<mode="reflect">(t, pads)""",
    "a branch that only some sizes suit": """
        s = Shape<start=1>(x)  two = Constant<value_ints=[2]>()  odd = Mod(s, two)  c = Cast<to=9>(odd)
        y = If(c) <then_branch = t () => (float[?, ?] a) { a = Neg(x) },
                   else_branch = e () => (float[?, ?] b) { p = Constant<value_ints=[-1, 2]>()  b = Reshape(x, p) }>""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_arithmetic_on_shapes(tmp_path, device, name):
    path = written(tmp_path, f"g (float[b, n] x) => (float[?, ?] y) {{ {PROGRAMS[name]} }}")
    assert_matches(path, *({"x": normal(*shape)} for shape in [(1, 4), (3, 7), (2, 3)]))


def test_sizes_with_different_names_broadcast_or_must_agree(tmp_path, device):
    text = """g (float[a, ?] x, float[b, c] y, float[?, 2] w) => (float[?, 2] z, float[?, ?] both) {
        sum = Add(x, y)  z = MatMul(sum, w)  both = Concat<axis=1>(sum, x) }"""
    feed = lambda *shapes: dict(zip("xyw", (normal(*shape) for shape in shapes)))
    graph = assert_matches(written(tmp_path, text), feed((2, 3), (2, 3), (3, 2)), feed((2, 1), (1, 4), (4, 2)))
    with pytest.raises(ValueError, match=r"shape \(2, 3\) does not broadcast to \(3, 3\)"):
        graph(**feed((2, 3), (3, 3), (3, 2)))
    with pytest.raises(ValueError, match=r"shape \(1, 3\) does not match \(2, 3\)|\(2, 3\) does not match \(1, 3\)"):
        graph(**feed((1, 3), (2, 3), (3, 2)))
    x, y, w = feed((2, 1), (1, 4), (4, 2)).values()
    slopes = gt.grad(lambda x, y: graph(x, y, w)["z"].sum(), (0, 1))(gt.asarray(x), gt.asarray(y))
    np.testing.assert_allclose(slopes[0].numpy(), np.full((2, 1), w.sum()), 1e-5)
    np.testing.assert_allclose(slopes[1].numpy(), 2 * w.sum(1)[None], 1e-5)


@pytest.mark.parametrize(
    "node",
    [
        'Conv<strides=[2, 3], auto_pad="SAME_UPPER">(x, w)',
        'Conv<strides=[2, 2], auto_pad="SAME_LOWER">(x, w)',
        "Conv<strides=[2, 1], pads=[0, 2, 1, 0], dilations=[1, 2]>(x, w)",
        "ConvTranspose<strides=[2, 2], pads=[1, 0, 0, 1], output_padding=[1, 0]>(x, w)",
        'ConvTranspose<strides=[2, 2], auto_pad="SAME_UPPER">(x, w)',
        "MaxPool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1>(x)",
        "MaxPool<kernel_shape=[2, 2], strides=[2, 3], dilations=[2, 1]>(x)",
        'MaxPool<kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER">(x)',
        "AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1>(x)",
        'AveragePool<kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_UPPER">(x)',
        "LpPool<kernel_shape=[2, 2], strides=[2, 2], p=3>(x)",
        "LRN<size=3>(x)",
        "InstanceNormalization(x, v, v)",
        "LayerNormalization<axis=2>(x, one)",
        'Einsum<equation="...ij,...kj->...ik">(x, x)',
        "CumSum<exclusive=1, reverse=1>(x, axis)",
        "Trilu(x, axis)",
    ],
)
def test_layers_on_open_images(tmp_path, device, node):
    weights = {"w": normal(2, 2, 3, 3), "v": normal(2), "axis": np.array(2), "one": normal(1)}
    path = written(tmp_path, f"g (float[b, 2, h, w_] x) => (float[?, ?, ?, ?] y) {{ y = {node} }}", 19, weights)
    assert_matches(path, {"x": normal(1, 2, 7, 8)}, {"x": normal(2, 2, 6, 5)}, atol=1e-5)


def test_a_size_that_depends_on_rounding_or_on_values_is_refused_until_it_is_fixed(tmp_path):
    text = """g (float[n] x, int64[1] k) => (float[?] y, float[?] top) {
        s = Shape(x)  f = Cast<to=1>(s)  share = Constant<value_float=0.7>()  part = Mul(f, share)
        shape = Cast<to=7>(part)  y = ConstantOfShape(shape)  top, places = TopK(x, k) }"""
    path, ten = written(tmp_path, text), gt.TensorSpec([10], gt.float32)
    with pytest.raises(gt.UnsupportedError, match=r"ConstantOfShape node 'y'.*pass inputs="):
        gt.onnx.load(path)
    with pytest.raises(gt.UnsupportedError, match=r"TopK node 'top': its k must follow from constants and shapes"):
        gt.onnx.load(path, inputs={"x": ten})
    found = gt.onnx.load(path, inputs={"x": ten, "k": [2]})(gt.arange(10, dtype=gt.float32))
    assert found["y"].shape == (7,) and found["top"].tolist() == [9, 8]
    with pytest.raises(TypeError, match="'x' is float32, not float64"):
        gt.onnx.load(path, inputs={"x": gt.TensorSpec([10], gt.float64)})
    with pytest.raises(KeyError, match="no input named 'z'"):
        gt.onnx.load(path, inputs={"z": 1})


def test_sizes_that_a_graph_refuses_run_in_the_backend():
    model = parsed("g (float[a] x, float[b] v) => (float[?] y) { s = Shape(v)  y = Expand(x, s) }")
    x, none = normal(1), normal(0)
    with pytest.raises(ValueError, match=r"traced for sizes .*got \{'a': 1, 'b': 0\}"):
        gt.onnx.load(model)(x, none)
    assert gt.onnx.load(model)(none, none)["y"].shape == gt.onnx.backend.run_model(model, [x, none]).y.shape == (0,)


def test_a_branch_that_guards_against_an_empty_input(tmp_path, device):
    text = """g (float[n] past) => (float[1] y) {
        n = Size(past)  none = Constant<value_int=0>()  any = Greater(n, none)
        y = If(any) <else_branch = e () => (float[1] b) { b = Constant<value_floats=[7.0]>() },
            then_branch = t () => (float[1] a) {
                from = Constant<value_ints=[1]>()  to = Constant<value_ints=[2]>()  a = Slice(past, from, to) }> }"""
    feeds = {"past": normal(0)}, {"past": normal(3)}
    graph = assert_matches(written(tmp_path, text), *feeds)
    with pytest.raises(ValueError, match="traced for sizes"):
        graph(normal(1))
    gt.onnx.save(path := tmp_path / "again.onnx", graph)
    assert [session(path).run(None, each)[0].item() for each in feeds] == [7, normal(3)[1]]


def test_placeholders_for_names_are_not_one_size(tmp_path):
    path = written(tmp_path, 'g (float["?", "?", "None", "None"] x) => (float y) { y = ReduceSum<keepdims=0>(x) }')
    assert gt.onnx.load(path)(np.ones((1, 2, 3, 4), np.float32))["y"] == 24
