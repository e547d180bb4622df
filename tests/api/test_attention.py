"""`nn.attention` against PyTorch's, and what it promises besides."""

import numpy as np
import pytest

import gputensor as gt
from gputensor import nn
from gputensor._ops import attention as ops

from ..support import FLOATS


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def normal(*shapes, dtype=np.float64):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def shown(*shape):
    return np.random.default_rng(1).random(shape) < 0.6


def biases(*shape):
    return np.where(shown(*shape), *normal(shape), -np.inf)


def theirs(torch, q, k, v, mask=None, causal=False, scale=None):
    if causal:
        visible = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril(k.shape[-2] - q.shape[-2])
        mask = visible if mask is None else mask & visible if mask.dtype == torch.bool else mask + visible.log()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(q, k, v, mask, scale=scale, enable_gqa=q.ndim == k.ndim > 2 and q.shape[-3] > k.shape[-3])


def compare(torch, shapes, dtype=gt.float32, mask=None, wrap=lambda f: f, **options):
    """The result and every gradient. PyTorch computes in float64, from the same rounded operands."""
    arrays = normal(*shapes, dtype=dtype)
    given = [torch.tensor(x.astype(np.float64), requires_grad=True) for x in arrays]
    result = theirs(torch, *given, None if mask is None else torch.tensor(mask), **options)
    (g,) = normal(result.shape, dtype=dtype)
    expected = [result.detach(), *torch.autograd.grad(result, given, torch.tensor(g.astype(np.float64)))]

    def ours(g, mask, *operands):
        value, pullback = gt.vjp(lambda *qkv: nn.attention(*qkv, mask=mask, **options), *operands)
        return value, *pullback(g)

    found = wrap(ours)(gt.asarray(g), None if mask is None else gt.asarray(mask), *map(gt.asarray, arrays))
    tolerance = (1 if dtype.itemsize == 2 else 16) * gt.finfo(dtype).eps
    for name, actual, wanted in zip(["result", "dq", "dk", "dv"], found, expected, strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, dtype)
        most = float(wanted.abs().max())
        np.testing.assert_allclose(actual.numpy().astype(np.float64), wanted, 0, tolerance * most, err_msg=name)


SHAPES = [(2, 4, 19, 8), (2, 4, 37, 8), (2, 4, 37, 5)]
STEP = [(2, 3, 1, 40), (2, 3, 70, 40), (2, 3, 70, 33)]
CASES = {
    "plain": (SHAPES, {}),
    "causal": (SHAPES, {"causal": True, "scale": 0.7}),
    "causal with more queries than keys": ([(3, 41, 8), (3, 20, 8), (3, 20, 5)], {"causal": True}),
    "boolean mask": (SHAPES, {"mask": shown(2, 1, 19, 37), "causal": True}),
    "mask of keys": (SHAPES, {"mask": shown(2, 1, 1, 37)}),
    "mask of queries": (SHAPES, {"mask": shown(19, 1)}),
    "additive mask": (SHAPES, {"mask": biases(4, 19, 37)}),
    "grouped": ([SHAPES[0], (2, 2, 37, 8), (2, 2, 37, 5)], {"mask": shown(4, 19, 37)}),
    "broadcast": ([(2, 1, 2, 19, 8), (3, 1, 37, 8), (37, 5)], {"mask": shown(19, 37)}),
    "step": (STEP, {"mask": shown(2, 1, 1, 70)}),
    "few queries, long cache": ([(2, 3, 16), (1, 600, 16), (1, 600, 16)], {"mask": biases(3, 600), "causal": True}),
}


@pytest.mark.kernels
@pytest.mark.parametrize("case", CASES)
def test_results_and_gradients_match_pytorchs(torch, device, case):
    compare(torch, CASES[case][0], **CASES[case][1])


@pytest.mark.parametrize("dtype", [each for each in FLOATS if each != gt.float32], ids=str)
def test_other_dtypes(torch, device, dtype):
    compare(torch, SHAPES, dtype, causal=True)
    compare(torch, STEP, dtype)


def test_compiled(torch, device):
    compare(torch, CASES["grouped"][0], wrap=gt.jit, causal=True, **CASES["grouped"][1])


@pytest.mark.kernels
@pytest.mark.parametrize(("queries", "keys"), [(13, 17), (17, 6)])
def test_blocks_of_queries_add_up(torch, device, monkeypatch, queries, keys):
    monkeypatch.setattr(ops, "_SCORES_AT_ONCE", 1)
    monkeypatch.setattr(ops, "_FEWEST_QUERIES", 5)
    compare(torch, [(2, queries, 3), (2, keys, 3), (2, keys, 2)], mask=shown(queries, keys), causal=True)


def test_second_derivatives_and_those_of_the_mask_and_scale_match_pytorchs(torch, device):
    arrays = [*normal((4, 5, 3), (2, 6, 3), (2, 6, 2)), biases(5, 6), np.array(0.4)]
    arrays[3][2] = -np.inf

    def steepness(*operands):
        f = lambda q, k, v, mask, scale: gt.sum(nn.attention(q, k, v, mask=mask, causal=True, scale=scale) ** 3)
        return sum(gt.sum(each**2) for each in gt.grad(f, argnums=(0, 1, 2, 3, 4))(*operands))

    q, k, v, mask, scale = given = [torch.tensor(x, requires_grad=True) for x in arrays]
    slopes = torch.autograd.grad((theirs(torch, q * scale, k, v, mask, True, 1) ** 3).sum(), given, create_graph=True)
    expected = torch.autograd.grad(sum((each**2).sum() for each in slopes), given)
    for actual, wanted in zip(gt.grad(steepness, argnums=(0, 1, 2, 3, 4))(*map(gt.asarray, arrays)), expected):
        np.testing.assert_allclose(actual.numpy(), wanted, 1e-10, 1e-10)


@pytest.mark.parametrize("shapes", [SHAPES, STEP], ids=["many", "step"])
def test_extreme_scores(device, shapes):
    q, k, v = map(gt.asarray, normal(*shapes, dtype=np.float32))
    keys, slopes = k.shape[-2], gt.grad(lambda v, **options: gt.sum(nn.attention(q, k, v, **options)))
    # The mask swamps every score, so the weights are equal. Their logarithms would be lost beside it.
    least = gt.full(keys, gt.finfo(gt.float32).min, dtype=gt.float32)
    np.testing.assert_allclose(slopes(v, mask=least).numpy(), q.shape[-2] / keys, 1e-5)
    best = gt.take_along_axis(v, gt.argmax(q @ k.mT, axis=-1)[..., None], axis=-2)
    np.testing.assert_array_equal(nn.attention(q, k, v, scale=1e8).numpy(), best.numpy())
    k[0, 0, 3, 0] = gt.nan
    assert gt.all(gt.isfinite(nn.attention(q, k, v, mask=gt.arange(keys) != 3)))
    spoiled = gt.isnan(nn.attention(q, k, v))
    assert gt.all(spoiled[0, 0]) and gt.sum(spoiled) == spoiled[0, 0].size


def test_a_saved_graph_takes_any_sizes(device, tmp_path):
    def f(q, k, mask):
        return gt.value_and_grad(lambda q, k: gt.sum(nn.attention(q, k, k, mask=mask, causal=True) ** 2), (0, 1))(q, k)

    specs = [gt.TensorSpec(shape, gt.float32) for shape in (("b", 4, "n", "d"), ("b", 2, "m", "d"), ("m",))]
    gt.save(tmp_path / "f.safetensors", gt.trace(f, *specs))
    loaded = gt.load(tmp_path / "f.safetensors")
    for b, n, m, d in (2, 6, 7, 3), (1, 1, 1, 2):
        given = [*map(gt.asarray, normal((b, 4, n, d), (b, 2, m, d), (m,), dtype=np.float32))]
        for actual, wanted in zip(gt.tree.leaves(loaded(*given)), gt.tree.leaves(f(*given)), strict=True):
            np.testing.assert_allclose(actual.numpy(), wanted.numpy(), 1e-5, 1e-5)


def test_a_scale_that_changes_is_followed(programs):
    (x,), compiled = map(gt.asarray, normal((5, 3))), gt.jit(lambda x, scale: nn.attention(x, x, x, scale=scale))
    for scale in 0.1, 0.2, 0.3, 0.4:
        np.testing.assert_allclose(compiled(x, scale).numpy(), nn.attention(x, x, x, scale=scale).numpy(), 1e-12)
    assert len(programs) <= 2


@pytest.mark.parametrize(("keys", "launches"), [(256, 1), (600, 2)])
def test_a_decoding_step_is_one_launch_or_two_and_copies_no_cache(simulator, keys, launches):
    q, cache = gt.ones((4, 1, 16), dtype=gt.float16), gt.ones((1000, 2, 16), dtype=gt.float16)[:keys].swapaxes(0, 1)
    mask = gt.arange(keys) < 9
    with simulator.count() as counts:
        result = nn.attention(q, cache, cache, mask=mask)
    assert counts.direct_launches == launches and gt.all(result == 1)


@pytest.mark.parametrize(
    ("shapes", "options", "cause"),
    [
        ([(4,), (2, 4), (2, 4)], {}, "axes for positions and features"),
        ([(4, 2, 3), (2, 2, 4), (2, 2, 4)], {}, r"same last axis, got shapes \(4, 2, 3\) and \(2, 2, 4\)"),
        ([(2, 4), (3, 4), (2, 4)], {}, "a row for each key"),
        ([(4, 2, 4), (3, 2, 4), (3, 2, 4)], {}, "4 heads along axis -3, which is no multiple of the 3"),
        ([(2, 1, 2, 4), (3, 1, 2, 4), (2, 4)], {}, "leading axes"),
        ([(2, 4), (3, 4), (3, 4)], {"mask": np.ones((3, 2), bool)}, r"mask: shape \(3, 2\) .* to \(2, 3\)"),
        ([(2, 4)] * 3, {"mask": [1, 0]}, "mask != 0"),
        ([(2, 4)] * 3, {"causal": [True, False]}, "pass an array as mask="),
        ([(2, 4)] * 3, {"scale": 1j}, "scale must be a real number"),
    ],
)
def test_errors_name_the_cause(shapes, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        nn.attention(*map(gt.ones, shapes), **options)
