"""Each op of the table against TensorFlow's own kernel, through a SavedModel whose sizes are open."""

import ast

import numpy as np
import pytest
import tensorflow as tf

import gputensor as gt
from gputensor.interop._tensorflow.table import TABLE

from .support import assert_close, load, normal, save_function


def data(n):
    """What the cases are made of, for two values of `n`."""
    rng = np.random.default_rng(n)
    return {
        "x": normal(n, 6),
        "y": normal(n, 6, seed=1),
        "p": rng.uniform(0.1, 0.9, (n, 6)).astype(np.float32),
        "odd": np.resize(np.float32([0, -0.0, 0.5, 1.5, -2.5, np.inf, -np.inf, np.nan, 6, 1, 0.1]), (n, 6)),
        "k": rng.integers(-9, 10, (n, 6), np.int32),
        "j": rng.choice(np.int32([-3, -2, 1, 2, 5]), (n, 6)),
        "i": rng.integers(0, 3, (n, 2), np.int32),
        "cube": normal(n, 4, 5),
        "image": normal(2, n + 3, 2 * n + 1, 4),
        "volume": normal(1, n, n + 1, 5, 2),
    }


OPEN_AXES = {"image": 3, "volume": 3}
SCOPE = {"tf": tf, "raw": tf.raw_ops, "nn": tf.nn, "v1": tf.compat.v1, "w": normal}
SCOPE["GRIDS"] = (False, False), (True, False), (False, True)  # align_corners and half_pixel_centers

CASES = {
    "unary": """
        [f(x) for f in (tf.abs, tf.asinh, tf.atan, tf.math.ceil, tf.cos, tf.cosh, tf.exp, tf.math.expm1, tf.floor)]
        [f(x) for f in (tf.sign, tf.sin, tf.sinh, tf.square, tf.tanh, tf.math.erf, tf.math.erfc, tf.negative)]
        [f(p) for f in (tf.acos, tf.asin, tf.atanh, tf.math.log, tf.math.log1p, tf.math.reciprocal, tf.sqrt, tf.tan)]
        [f(p) for f in (tf.math.rsqrt, tf.math.digamma, tf.math.lgamma, tf.math.erfinv)], tf.acosh(1 + p), raw.Inv(x=p)
        [f(5 * x) for f in (nn.elu, nn.selu, nn.relu, nn.relu6, nn.softplus, nn.softsign, tf.sigmoid, nn.silu)]
        [f(odd) for f in (tf.math.is_nan, tf.math.is_inf, tf.math.is_finite, tf.round, tf.math.rint, tf.sign)]
        nn.leaky_relu(x, 0.3), nn.gelu(x), nn.gelu(x, True), tf.stop_gradient(x), ~k, ~(x > 0), raw.Snapshot(input=x)
        [tf.cast(x * 9, t) for t in (tf.int32, tf.bool, tf.float64, tf.float16)], tf.cast(k, tf.uint8)
        tf.cast(raw.Conj(input=tf.cast(x, tf.complex64)), tf.float32), tf.cast(tf.cast(x, tf.bfloat16), tf.float32)
    """,
    "binary": """
        x + y, x - y[:1], x * y[:, :1], x / p, p**x, x**2, tf.maximum(x, y), tf.minimum(x, y), tf.atan2(x, y)
        x < y, x <= y, x > y, k >= j, k == j, k != j, tf.equal(k, j), (x > 0) & (y > 0), (x > 0) | (y > 0)
        k // j, k % j, raw.Div(x=k, y=j), raw.Mod(x=k, y=j), tf.truncatediv(k, j), tf.truncatemod(k, j), k / j
        x // p, x % p, raw.Mod(x=x, y=p), raw.Div(x=x, y=p), raw.Add(x=x, y=y), tf.ones_like(x) // 0.1
        tf.bitwise.bitwise_and(k, j), tf.bitwise.bitwise_or(k, j), tf.bitwise.bitwise_xor(k, j)
        tf.math.divide_no_nan(x, tf.round(y)), tf.math.multiply_no_nan(odd, tf.round(y))
        tf.math.squared_difference(x, y), tf.add_n([x, y, p]), tf.where(x > 0, y, 2.0), v1.where(x[:, 0] > 0, x, y)
        raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.25), raw.BiasAddV1(value=x, bias=w(6))
        nn.bias_add(cube, w(5)), nn.bias_add(cube, w(4), "NCW")
    """,
    "reductions": """
        [f(cube, [0, -1]) for f in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_prod)]
        tf.reduce_sum(x), tf.reduce_sum(x, []), tf.reduce_mean(k, 0), tf.reduce_sum(k, 1, True), nn.l2_loss(x)
        tf.reduce_all(x > -1, 1), tf.reduce_any(x > 1, 0), tf.reduce_max(x[:, :0], 1), tf.reduce_min(k[:, :0], 1)
        tf.argmax(k, 1), tf.argmin(k, 0, tf.int32), nn.softmax(cube, 1), nn.log_softmax(x), tf.reduce_logsumexp(x, 1)
        tf.argmax(odd, 1), tf.argmin(odd, 1), tf.reduce_max(odd, 1), tf.maximum(odd, x), nn.relu(odd), nn.relu6(odd)
        tf.cumsum(x, 0), tf.cumsum(k, 1, True, True), tf.math.cumprod(p, 0, True), nn.moments(cube, [0, 1])
        x @ w(6, 3), tf.matmul(x, y, True), tf.matmul(x, y, False, True), tf.matmul(cube, cube, adjoint_a=True)
        raw.BatchMatMul(x=cube, y=cube, adj_y=True), raw.BatchMatMulV3(x=cube, y=w(5, 2), Tout=tf.float32)
        tf.einsum("abc,ad->dcb", cube, x), tf.einsum("...c,cd->...d", cube, w(5, 2)), tf.tensordot(cube, w(5, 2), 1)
    """,
    "shapes": """
        tf.shape(x), tf.shape(x, tf.int64), tf.shape_n([x, cube]), tf.size(x), raw.Rank(input=x), tf.zeros_like(x)
        tf.fill(tf.shape(x), x[0, 0]), tf.range(tf.shape(x)[0]), tf.range(tf.shape(x)[0], -3, -2), tf.range(0, 1, 0.3)
        tf.reshape(cube, [-1, 10]), tf.reshape(x, [2, tf.shape(x)[0], -1]), tf.expand_dims(x, -1), tf.ones_like(k)
        tf.squeeze(cube[:, :1], 1), tf.squeeze(cube[:1, :, :1]), tf.transpose(cube, [2, 0, 1]), tf.tile(x, [2, 3])
        tf.broadcast_to(x[0], tf.shape(y)), tf.broadcast_dynamic_shape(tf.shape(x), [3, 1, 1]), tf.reverse(cube, [0, 2])
        tf.concat([x, y], 0), tf.concat([x, y], -1), raw.Concat(concat_dim=1, values=[x, y]), tf.stack([x, y], -1)
        tf.unstack(cube, axis=1), tf.split(x, 3, 1), tf.split(x, [1, -1, 2], 0), tf.roll(cube, [2, -7], [0, 2])
        [tf.pad(x, [[1, 2], [0, 3]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")], tf.identity_n([x, k])
        tf.pad(x, [[0, tf.shape(x)[0] % 3], [1, 0]], constant_values=y[0, 0]), tf.ensure_shape(x, [None, 6])
        [tf.linalg.band_part(x, a, b) for a, b in ((-1, 0), (0, -1), (1, 2))], tf.math.invert_permutation([2, 0, 1])
        tf.eye(tf.shape(x)[0]), tf.linalg.diag(x, padding_value=2), tf.linspace(0.0, 1, tf.shape(x)[0])
        nn.depth_to_space(image, 2), nn.space_to_depth(image[:, :4, :6], 2), tf.debugging.check_numerics(x, "x")
    """,
    "indexing": """
        x[1:], x[::-1], x[-2:, 4:0:-2], x[-1], cube[..., 1], cube[:, None, ..., None, ::2], x[:100], x[1:-1:2]
        x[: tf.shape(x)[0] // 2], x[tf.shape(x)[0] - 1], cube[:, i[0, 0]], cube[i[0, 1] - 3, 1:], x[3:1], x[0:1]
        tf.slice(cube, [1, 0, 2], [-1, 2, 3]), tf.slice(x, i[0], [2, 3]), tf.gather(x, i), tf.gather(cube, 2, axis=-1)
        tf.gather(cube, i, batch_dims=1), tf.gather(cube, i, axis=2, batch_dims=1), raw.Gather(params=x, indices=i)
        tf.gather_nd(cube, i), tf.scatter_nd(i, x, [3, 3, 6]), tf.tensor_scatter_nd_add(cube, i, cube[:, 0])
        tf.tensor_scatter_nd_update(x, [[2], [0]], y[:2]), tf.math.unsorted_segment_sum(x, i[:, 0] - 1, 3)
        tf.one_hot(k, 4), tf.one_hot(k, 3, 2.0, -1.0, 1), nn.top_k(k, 3), tf.reverse_sequence(cube, i[:, 0] + 1, 1)
    """,
    "convolutions": """
        [nn.conv2d(image, w(3, 2, 4, 3), s, pad) for s in (1, [2, 3]) for pad in ("SAME", "VALID")]
        nn.conv2d(image, w(3, 3, 4, 2), 2, [[0, 0], [1, 2], [0, 3], [0, 0]]), nn.conv2d(image, w(2, 2, 2, 6), 1, "SAME")
        nn.conv2d(image, w(3, 2, 4, 2), 1, "SAME", dilations=[2, 3]), nn.atrous_conv2d(image, w(3, 3, 4, 2), 2, "SAME")
        nn.depthwise_conv2d(image, w(3, 3, 4, 2), [1, 2, 2, 1], "SAME"), nn.conv1d(cube, w(2, 5, 3), 2, "SAME")
        nn.conv2d_transpose(image[:, ::2, ::2], w(3, 4, 4, 4), tf.shape(image), 2, "SAME")
        nn.conv2d_transpose(image[:, 2::3, 1::3], w(3, 2, 4, 4), tf.shape(image), 3, "VALID")
        nn.conv2d_transpose(image[:, ::3, ::3], w(1, 2, 4, 4), tf.shape(image), 3, "SAME")
        nn.conv3d(volume, w(2, 3, 2, 2, 3), [1, 2, 1, 2, 1], "SAME")
        nn.conv3d_transpose(volume[:, ::2, ::2, ::2], w(3, 3, 2, 2, 2), tf.shape(volume), 2, "SAME")
    """,
    "pooling": """
        [f(image, [3, 2], [2, 3], pad) for f in (nn.max_pool2d, nn.avg_pool2d) for pad in ("SAME", "VALID")]
        nn.max_pool3d(volume, 2, 2, "SAME"), nn.avg_pool3d(volume, 3, 2, "SAME"), nn.lrn(image, 1, 2.0, 0.5, 0.75)
        nn.max_pool2d(image, 3, 2, [[0, 0], [1, 2], [0, 1], [0, 0]])
        raw.MaxPoolV2(input=image, ksize=[1, 2, 2, 1], strides=[1, 1, 2, 1], padding="SAME")
        tf.image.extract_patches(image, [1, 2, 3, 1], [1, 2, 2, 1], [1, 2, 1, 1], "SAME")
        v1.nn.fused_batch_norm(image, w(4), w(4, seed=1), w(4, seed=2), w(4) ** 2, is_training=False)[0]
        v1.nn.fused_batch_norm(image, w(4), w(4, seed=1))
        v1.nn.fused_batch_norm(image[:, :4], w(4), w(4), data_format="NCHW")
        v1.nn.fused_batch_norm(image, w(4), w(4), w(4), w(4) ** 2, exponential_avg_factor=0.25)
        raw.FusedBatchNorm(x=image, scale=w(4), offset=w(4), mean=[], variance=[])[0]
        raw.FusedBatchNormV2(x=image, scale=w(4), offset=w(4), mean=[], variance=[])[0]
    """,
    "resizing": """
        [v1.image.resize_bilinear(image, [5, 21], a, None, h) for a, h in GRIDS]
        [v1.image.resize_nearest_neighbor(image, [5, 21], a, None, h) for a, h in GRIDS]
        tf.image.resize(image, tf.shape(image)[1:3] * 3, "nearest"), tf.image.resize(image, tf.shape(image)[1:3] // 2)
    """,
    "control": """
        tf.cond(x[0, 0] > 0, lambda: x * 2, lambda: y), tf.cond(tf.shape(x)[0] > 5, lambda: x, lambda: -x)
        [tf.switch_case(i[0, 0] + n, [lambda: x, lambda: y, lambda: p]) for n in (-3, 0, 1)]
        tf.while_loop(lambda n, a: tf.reduce_sum(a) < 500, lambda n, a: (n + 1, a * 2 + p), (0, p))
        tf.while_loop(lambda n, a: n < 3, lambda n, a: (n + 1, a + tf.cond(n > 0, lambda: x[n], lambda: a)), (0, y[0]))
        tf.map_fn(lambda row: row * tf.reduce_sum(row), x), tf.scan(lambda a, row: a / 2 + row, x, reverse=True)
        tf.TensorArray(tf.float32, 3).write(1, x).stack()
        raw.TensorListLength(input_handle=raw.TensorListFromTensor(tensor=x, element_shape=[6]))
        tf.while_loop(lambda a: tf.size(a) < 20, lambda a: (tf.concat([a, a], 0),), (x[0],), (tf.TensorShape([None]),))
    """,
}
LINES = [line.strip() for text in CASES.values() for line in text.strip().splitlines()]


def function_of(line):
    names = sorted(data(4).keys() & {x.id for x in ast.walk(ast.parse(line)) if isinstance(x, ast.Name)})

    def f(*values):
        results = eval(line, SCOPE | dict(zip(names, values)))
        return {str(n): tf.convert_to_tensor(x) for n, x in enumerate(tf.nest.flatten(results))}

    def spec(name):
        x, count = data(4)[name], OPEN_AXES.get(name, 1)
        return tf.TensorSpec([None] * count + list(x.shape[count:]), x.dtype, name)

    return tf.function(f, input_signature=list(map(spec, names)), autograph=False), names


@pytest.mark.parametrize("line", LINES)
def test_values_match_at_two_sizes(line, device, tmp_path):
    f, names = function_of(line)
    graph = load(save_function(tmp_path, f, *f.input_signature))["serving_default"]
    for n in (4, 7):
        given = {name: data(n)[name] for name in names}
        ours, theirs = graph(**given), f(*given.values())
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert ours[key].device is device
            assert_close(ours[key], theirs[key])


def test_every_op_has_a_case():
    graphs = [function_of(line)[0].get_concrete_function().graph.as_graph_def() for line in LINES]
    nodes = [node for each in graphs for node in (*each.node, *(x for f in each.library.function for x in f.node_def))]
    elsewhere = {"Assert", "Case", "If", "While", "OptionalNone", "PlaceholderWithDefault", "Switch", "RefSwitch"}
    elsewhere |= {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"}
    assert set(TABLE) - {node.op for node in nodes} == elsewhere | {"RandomUniform", "RandomStandardNormal"}


def graph_of(folder, f, *specs, **tracked):
    return load(save_function(folder, f, *specs, **tracked))["serving_default"]


ROWS = tf.TensorSpec([None, 3], name="x")


def test_variables_are_read_in_branches_and_loops(device, tmp_path):
    table = tf.Variable(normal(5, 3), name="table")

    def f(x):
        looped = tf.while_loop(lambda n, a: n < 4, lambda n, a: (n + 1, tf.tanh(a + tf.gather(table, n))), (0, x))[1]
        chosen = tf.cond(x[0, 0] > 0, lambda: x * table[0], lambda: x + table.gather_nd([[1]]))
        cased = tf.switch_case(tf.cast(x[0, 0] > 0, tf.int32), [lambda: x - table[2], lambda: x])
        return {"y": looped * chosen * cased, "shape": tf.raw_ops.VariableShape(input=table.handle)}

    graph = graph_of(tmp_path, f, ROWS, table=table)
    for x in (normal(2, 3), -normal(2, 3)):
        with tf.GradientTape() as tape:
            theirs = f(tf.constant(x))
        slopes = gt.grad(lambda weights, x=x: gt.sum(graph.apply(weights, x)["y"]))(graph.weights)
        assert_close(graph(x)["y"], theirs["y"])
        assert graph(x)["shape"].tolist() == [5, 3]
        assert_close(slopes["table"], tf.convert_to_tensor(tape.gradient(theirs["y"], table)))


def test_random_ops_draw_afresh(device, tmp_path):
    graph = graph_of(
        tmp_path, lambda x: {"u": tf.random.uniform(tf.shape(x)), "n": tf.random.normal(tf.shape(x), seed=1)}, ROWS
    )
    first, second = (graph(np.zeros((2000, 3), np.float32)) for _ in range(2))
    assert first["u"].min() >= 0 and first["u"].max() < 1 and abs(first["u"].mean() - 0.5) < 0.03
    assert abs(first["n"].std() - 1) < 0.06
    assert all((first[key] != second[key]).mean() > 0.99 for key in "un")


def raises_at_call(error, match, graph, x):
    with pytest.raises(error, match=match):
        graph(x)
        gt.synchronize()


def test_assertions_are_checked(device, tmp_path):
    def f(x):
        tf.debugging.assert_positive(x, message="wanted more")
        return x + 1

    graph = graph_of(tmp_path, f, ROWS)
    assert graph([[1, 2, 3]])["output_0"].tolist() == [[2, 3, 4]]
    for each in (graph, gt.Graph.from_bytes(graph.to_bytes())):
        raises_at_call(ValueError, "wanted more", each, [[1, -2, 3]])


@pytest.mark.parametrize("f", [tf.math.floordiv, tf.math.floormod, tf.truncatediv])
def test_dividing_an_integer_by_zero_is_an_error(f, device, tmp_path):
    graph = graph_of(tmp_path, lambda k: f(7, k), tf.TensorSpec([None], tf.int32))
    raises_at_call(ValueError, "divided by zero", graph, [1, 0])


@pytest.mark.parametrize("index", [-1, 3])
def test_a_gather_outside_is_an_error(index, device, tmp_path):
    graph = graph_of(tmp_path, lambda i: tf.gather(normal(3), i), tf.TensorSpec([None], tf.int32))
    raises_at_call(IndexError, "index", graph, [0, index])


@pytest.mark.parametrize(
    ("f", "fits", "misfits"),
    [
        (lambda x: tf.squeeze(x), 2, 1),
        (lambda x: tf.slice(x, [1, 0], [2, 3]), 3, 2),
        (lambda x: tf.split(x, 2)[0], 4, 3),
        (lambda x: tf.ensure_shape(x, [2, 3]), 2, 3),
        (lambda x: tf.pad(x, [[2, 0], [0, 0]], "REFLECT"), 3, 2),
    ],
)
def test_a_size_that_would_go_otherwise_is_refused(f, fits, misfits, tmp_path):
    graph = graph_of(tmp_path, f, ROWS)
    assert_close(graph(normal(fits, 3))["output_0"], f(normal(fits, 3)))
    raises_at_call(ValueError, "siz|shape", graph, normal(misfits, 3))
