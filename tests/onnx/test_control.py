"""If, Loop, Scan, sequences and functions."""

import numpy as np
import pytest

import gputensor as gt

from .models import assert_matches, normal, parsed, written

VECTORS = {"x": normal(3)}, {"x": -abs(normal(4))}, {"x": abs(normal(1))}
MODELS = {
    "a branch on values": """g (float[n] x) => (float[n] y) {
        total = ReduceSum<keepdims=0>(x)  zero = Constant<value_float=0.0>()  c = Greater(total, zero)
        y = If(c) <then_branch = t () => (float[n] a) <float[1] w = {2}> { a = Mul(x, w) },
                   else_branch = e () => (float[n] b) <float[1] w = {3}> { s = Sin(x)  b = Add(s, w) }> }""",
    "a loop until a value is reached": """g (float[n] x) => (float[n] y) {
        yes = Constant<value=bool {1}>()  most = Constant<value_int=50>()
        y = Loop(most, yes, x) <body = b (int64 i, bool c, float[n] v) => (bool again, float[n] next) {
            next = Add(v, x)  size = ReduceL1<keepdims=0>(next)  limit = Constant<value_float=20.0>()
            again = Less(size, limit) }> }""",
    "a loop over an open axis, with rows": """g (float[n] x) => (float last, float[n, ?] rows) {
        n = Size(x)  zero = Constant<value_float=0.0>()  yes = Constant<value=bool {1}>()
        last, rows = Loop(n, yes, zero) <body = b (int64 i, bool c, float v) => (bool again, float next, float[?] row) {
            item = Gather(x, i)  next = Add(v, item)  row = Mul(x, next)  again = Identity(c) }> }""",
    "a window that moves along an open axis": """g (float[n] x) => (float[n, 2] rows) {
        n = Size(x)  both = Concat<axis=0>(x, x)
        rows = Loop(n, "") <body = b (int64 i, bool c) => (bool again, float[2] row) {
            zero = Constant<value_ints=[0]>()  two = Constant<value_int=2>()  j = Add(i, two)
            start = Unsqueeze(i, zero)  end = Unsqueeze(j, zero)  row = Slice(both, start, end)
            again = Identity(c) }> }""",
    "slices that grow in each of a few turns": """g (float[n] x) => (float[3] sums) {
        three = Constant<value_int=3>()
        sums = Loop(three, "") <body = b (int64 i, bool c) => (bool again, float sum) {
            zero = Constant<value_ints=[0]>()  end = Unsqueeze(i, zero)  part = Slice(x, zero, end)
            sum = ReduceSum<keepdims=0>(part)  again = Identity(c) }> }""",
    "a loop whose state grows": """g (float[n] x) => (float[?] y) {
        three = Constant<value_int=3>()  yes = Constant<value=bool {1}>()
        y = Loop(three, yes, x) <body = b (int64 i, bool c, float[?] v) => (bool again, float[?] next) {
            e = Exp(x)  next = Concat<axis=0>(v, e)  again = Identity(c) }> }""",
    "a loop that fills a sequence": """g (float[n] x) => (float[?, ?] y) {
        three = Constant<value_int=3>()  yes = Constant<value=bool {1}>()  empty = SequenceEmpty()
        all = Loop(three, yes, empty) <body = b (int64 i, bool c, seq(float[?]) s) => (bool again, seq(float[?]) t) {
            f = Cast<to=1>(i)  item = Mul(x, f)  t = SequenceInsert(s, item)  again = Identity(c) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(all) }""",
    "a scan backwards": """g (float[n] x) => (float[2] last, float[2, n] rows) {
        start = Constant<value_floats=[1.0, 2.0]>()
        last, rows = Scan(start, x) <num_scan_inputs=1, scan_input_directions=[1], scan_output_axes=[1],
            body = b (float[2] s, float item) => (float[2] t, float[2] row) { t = Mul(s, item)  row = Cos(t) }> }""",
    "functions with attributes": """g (float[n] x) => (float[n] y) { a = own.twice<slope=0.5>(x)  y = own.twice(a) }
        <domain: "own", opset_import: ["": 18, "own": 1]>
        twice <slope: float = 0.25> (x) => (y) { a = own.leak<alpha: float = @slope>(x)  y = own.leak(a) }
        <domain: "own", opset_import: ["": 18]>
        leak <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }""",
}


@pytest.mark.parametrize("name", MODELS)
def test_values_and_gradients(tmp_path, device, name):
    graph = assert_matches(written(tmp_path, MODELS[name]), *VECTORS)
    total = lambda x: sum(each.sum() for each in graph(x).values())
    x, nudge = gt.asarray(VECTORS[0]["x"]), gt.asarray([1e-2, 0, 0], dtype=gt.float32)
    assert float(gt.grad(total)(x)[0]) == pytest.approx(float(total(x + nudge) - total(x - nudge)) / 2e-2, 2e-2, 1e-3)


def test_a_weight_that_decides_a_branch_is_read_at_each_call(tmp_path, device):
    text = """g (float[1] x) => (float[1] y) <float[1] w = {1}> { zero = Sub(w, w)  d = Greater(w, zero)
        y = If(d) <then_branch = t () => (float[1] a) { a = Identity(x) },
                   else_branch = e () => (float[1] b) { b = Neg(x) }> }"""
    graph = gt.onnx.load(written(tmp_path, text))
    assert graph([2.0])["y"] == 2 and graph.apply({"w": [-1.0]}, [2.0])["y"] == -2


def test_rows_of_a_loop_that_values_stop_are_for_the_backend_alone(tmp_path, device):
    text = """g (float x) => (float y, float[?] rows) { yes = Constant<value=bool {1}>()
        y, rows = Loop("", yes, x) <body = b (int64 i, bool c, float v) => (bool again, float next, float row) {
            next = Add(v, v)  limit = Constant<value_float=9.0>()  again = Less(next, limit)  row = Identity(v) }> }"""
    with pytest.raises(gt.UnsupportedError, match="Loop node 'y': the shapes of its results depend on how many turns"):
        gt.onnx.load(written(tmp_path, text))
    assert gt.onnx.backend.run_model(parsed(text), [np.float32(1)], str(device)).rows.tolist() == [1, 2, 4, 8]


def test_a_window_at_a_value_must_lie_inside(tmp_path, device):
    text = """g (float[4] x, int64[1] i) => (float[2] y) {
        two = Constant<value_ints=[2]>()  j = Add(i, two)  y = Slice(x, i, j) }"""
    graph = gt.onnx.load(written(tmp_path, text))
    assert graph([0, 1, 2, 3], [2])["y"].tolist() == [2, 3] and graph([0, 1, 2, 3], [-3])["y"].tolist() == [1, 2]
    for start in (3, -1, -2, -5):
        with pytest.raises(IndexError):
            graph([0, 1, 2, 3], [start])["y"].tolist()


def test_a_short_loop_may_end_on_a_short_window(tmp_path):
    text = """g (float[5] x) => (float[3] sums) { three = Constant<value_int=3>()
        sums = Loop(three, "") <body = b (int64 i, bool c) => (bool again, float sum) {
            two = Constant<value_ints=[2]>()  start = Mul(i, two)  end = Add(start, two)  part = Slice(x, start, end)
            sum = ReduceSum<keepdims=0>(part)  again = Identity(c) }> }"""
    assert_matches(written(tmp_path, text), {"x": normal(5)})


def test_unbind_as_pytorch_exports_it(tmp_path):
    text = """g (float[b, 3] x) => (float[b] y) { one = Constant<value_int=1>()
        columns = SplitToSequence<axis=1, keepdims=0>(x, one)  y = SequenceAt(columns, one) }"""
    assert_matches(written(tmp_path, text), {"x": normal(2, 3)})


def test_sequences_in_and_out(tmp_path, device):
    text = """g (seq(float[?]) items) => (seq(float[?]) doubled) {
        doubled = SequenceMap(items) <body = b (float[?] x) => (float[?] y) { y = Add(x, x) }> }"""
    with pytest.raises(gt.UnsupportedError, match="how many items its input 'items' has"):
        gt.onnx.load(path := written(tmp_path, text))
    graph = gt.onnx.load(path, inputs={"items": [gt.TensorSpec([None], gt.float32)] * 2})
    assert [x.tolist() for x in graph([gt.ones(n, dtype=gt.float32) for n in (1, 2)])["doubled"]] == [[2], [2, 2]]


def test_draws_are_new_at_each_call_and_follow_their_seed(tmp_path, device):
    text = """g (float[n] x) => (float[n] dropped, float[n] coins, float[n] noise, float[n] flat,
        int32[1, 4000] picks) {
        rate = Constant<value_float=0.25>()  yes = Constant<value=bool {1}>()  dropped = Dropout<seed=1>(x, rate, yes)
        coins = Bernoulli<seed=2.0>(x)  noise = RandomNormalLike<seed=3.0, mean=1.0, scale=2.0>(x)
        flat = RandomUniformLike<seed=4.0, low=1.0, high=2.0>(x)  logits = Constant<value=float[1, 2] {0, 1.0986}>()
        picks = Multinomial<seed=5.0, sample_size=4000>(logits) }"""
    graph, x = gt.onnx.load(path := written(tmp_path, text)), gt.full(4000, 0.3, dtype=gt.float32)
    first, second, again = (gt.tree.map(np.asarray, each(x)) for each in (graph, graph, gt.onnx.load(path)))
    assert all((first[name] == again[name]).all() and (first[name] != second[name]).any() for name in first)
    np.testing.assert_allclose(np.unique(first["dropped"]), [0, 0.4])
    np.testing.assert_allclose([each.mean() for each in first.values()], [0.3, 0.3, 1, 1.5, 0.75], rtol=0.1)
    assert first["noise"].std() == pytest.approx(2, 0.05)
