"""`gt.tree` and `gt.optim`."""

import functools
import pickle

import numpy as np
import pytest

import gputensor as gt

from ..support import assert_same


def test_map_matches_dicts_by_key_and_names_a_difference():
    assert gt.tree.map(lambda a, b: a - b, {"x": [5, None], "y": 7}, {"y": 1, "x": [2, None]}) == {
        "x": [3, None],
        "y": 6,
    }
    with pytest.raises(ValueError, match=r"differ at \['x'\]"):
        gt.tree.map(max, {"x": [1, 2]}, {"x": [1]})


def test_ravel_round_trips_and_differentiates(device):
    tree = {"w": gt.ones((2, 2), dtype=gt.float32), "b": (np.arange(2.0), 3.0)}
    flat, unravel = gt.tree.ravel(tree)
    assert_same(flat, [1.0, 1, 1, 1, 0, 1, 3])
    assert_same(unravel(flat.numpy())["w"], np.ones((2, 2), np.float32))
    assert_same(gt.grad(lambda v: gt.sum(unravel(v)["b"][0]) * unravel(v)["b"][1])(flat), [0.0, 0, 0, 0, 3, 3, 1])
    with pytest.raises(ValueError, match="vector of 7"):
        unravel(flat[1:])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"betas": (0.8, 0.9), "weight_decay": 0.1}),
        ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ],
)
def test_steps_match_pytorch(device, name, options):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    start = [rng.normal(size=(2, 3)), np.array(0.5), rng.normal(size=2) + 1j]
    ours, theirs = [gt.asarray(x, copy=True) for x in start], [torch.tensor(x, requires_grad=True) for x in start]
    optimiser, reference = (
        getattr(gt.optim, name)(ours, 0.1, **options),
        getattr(torch.optim, name)(theirs, 0.1, **options),
    )
    for step in range(6):
        slopes = [
            np.asarray(x * rng.normal(size=x.shape)) if (step, n) != (2, 1) else None for n, x in enumerate(start)
        ]
        for parameter, slope in zip(theirs, slopes):
            parameter.grad = None if slope is None else torch.tensor(slope)
        optimiser.lr = reference.param_groups[0]["lr"] = 0.1 / (1 + step)
        optimiser.step(slopes)
        reference.step()
    for actual, expected in zip(ours, theirs):
        assert_same(actual, expected.detach().numpy(), ulps=100)


def test_half_precision_keeps_its_state_in_float32():
    x = gt.ones(2, dtype=gt.float16)
    gt.optim.Adam(x, 0.25).step(gt.full(2, 1e-4, dtype=gt.float16))  # whose square is 0 in float16
    assert x.tolist() == [0.75, 0.75]


def test_a_bad_gradient_changes_nothing():
    params = [gt.ones(2), gt.ones(3)]
    with pytest.raises(ValueError, match=r"shape \(3,\) got a gradient of shape \(1,\)"):
        gt.optim.SGD(params, 1.0).step([gt.ones(2), gt.ones(1)])
    assert params[0].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: gt.optim.SGD([np.ones(2)], 1), TypeError, "not ndarray"),
        (lambda x: gt.optim.SGD(gt.arange(2), 1), TypeError, "not int64"),
        (lambda x: gt.optim.SGD([x, x], 1), ValueError, "twice"),
        (lambda x: gt.optim.SGD(gt.broadcast_to(x, (2, 2)), 1), ValueError, "cannot be written"),
        (lambda x: gt.optim.SGD(x, -1), ValueError, "lr must be"),
        (lambda x: gt.optim.Adam(x, betas=(0.9, 1)), ValueError, "beta2 must be"),
    ],
)
def test_bad_settings(make, error, message):
    with pytest.raises(error, match=message):
        make(gt.ones(2))


OPTIMISERS = [functools.partial(gt.optim.SGD, lr=0.1, momentum=0.9), functools.partial(gt.optim.Adam, lr=0.1)]


@pytest.mark.parametrize("make", OPTIMISERS, ids=["SGD", "Adam"])
def test_state_stays_with_its_parameter_however_the_container_changes(make, device):
    slopes = {"a": 1.0, "b": -3.0, "c": 0.5}
    params, alone = {key: gt.zeros(2) for key in "ab"}, {key: make(gt.zeros(2)) for key in slopes}
    optimiser = make(params)

    def step(names, arrange=dict):
        grads = {key: gt.full(2, slopes[key]) for key in names}
        optimiser.step(arrange(grads))
        for key in names:
            slopes[key] *= 1.5
            alone[key].step(grads[key])
            assert_same(params[key], alone[key].params.numpy(), ulps=4)

    step("ab")
    params["a"] = params.pop("a")
    step("ab")
    params["a"], frozen = params["a"].copy(), params.pop("b")
    step("a")
    optimiser.params = params = {"c": gt.zeros(2), "b": frozen, "a": params["a"]}
    step("abc")
    optimiser = pickle.loads(pickle.dumps(optimiser))
    params = optimiser.params
    optimiser.params = [params[key] for key in "bac"]
    step("bac", lambda grads: list(grads.values()))
    optimiser.params.reverse()
    step("cab", lambda grads: list(grads.values()))


@pytest.mark.parametrize("make", OPTIMISERS, ids=["SGD", "Adam"])
def test_parameters_that_come_later_are_checked(make):
    optimiser = make({"w": gt.zeros(1)})
    optimiser.step({"w": [1.0]})
    optimiser.params["w"] = gt.zeros(3)
    with pytest.raises(ValueError, match=r"at \['w'\] was float64\(1,\) on cpu and is now float64\(3,\)"):
        optimiser.step({"w": gt.ones(3)})
    optimiser.params = dict.fromkeys("vw", gt.zeros(1))
    with pytest.raises(ValueError, match="twice"):
        optimiser.step({"v": [1.0], "w": [1.0]})


@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {"momentum": 0.9}), ("Adam", {}), ("Adam", {"decoupled_weight_decay": True})]
)
def test_groups_and_clipping_match_pytorch(name, options):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    start = [rng.normal(size=3), rng.normal(size=2) + 1j, rng.normal(size=(2, 2))]
    ours, theirs = [gt.asarray(x, copy=True) for x in start], [torch.tensor(x, requires_grad=True) for x in start]
    groups = [{"params": ours[0], "weight_decay": 0}, {"params": ours[1:2], "lr_scale": 0.25}]
    optimiser = getattr(gt.optim, name)(ours, 0.1, weight_decay=0.2, groups=groups, **options)
    groups = [{"params": theirs[0], "weight_decay": 0}, {"params": theirs[1]}, {"params": theirs[2]}]
    reference = getattr(torch.optim, name)(groups, 0.1, weight_decay=0.2, **options)
    step = gt.jit(lambda slopes: optimiser.step(gt.optim.clip_by_norm(slopes, 1.0)), strict=True)
    for turn, size in enumerate([10, 0.01, 3]):
        slopes = [x * rng.normal(size=x.shape) * size for x in start]
        optimiser.lr = 0.1 / (1 + turn)
        for parameter, slope, group, scale in zip(theirs, slopes, reference.param_groups, [1, 0.25, 1]):
            parameter.grad, group["lr"] = torch.tensor(slope), optimiser.lr * scale
        step([gt.asarray(x) for x in slopes])
        torch.nn.utils.clip_grad_norm_(theirs, 1.0)
        reference.step()
    for actual, expected in zip(ours, theirs):
        assert_same(actual, expected.detach().numpy(), ulps=100)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (lambda x: [{"params": x, "lr": 0.1}], "lr_scale"),
        (lambda x: [x], "a group is a dict"),
        (lambda x: [{"params": x.copy()}], "not among the parameters"),
        (lambda x: [{"params": x}, {"params": [x]}], "in two groups"),
        (lambda x: [{"params": x, "weight_decay": -1}], "weight_decay must be"),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises(ValueError, match=message):
        gt.optim.Adam(x := gt.ones(2), groups=groups(x))


def test_clipping_survives_huge_and_zero_gradients(device):
    grads = {"a": gt.asarray(np.float32([3e30, 4e30])), "b": None, "c": gt.zeros(1, dtype=gt.float16)}
    clipped = gt.optim.clip_by_norm(grads, 5)
    assert_same(clipped["a"], np.float32([3, 4]), ulps=2)
    assert_same(clipped["c"], np.float16([0]))
    assert clipped["b"] is None and grads["a"][0] > 1e30
    assert_same(gt.grad(lambda g: gt.sum(gt.optim.clip_by_norm(g, 1.0)))(gt.zeros(2)), [1.0, 1])
    with pytest.raises(ValueError, match="max_norm"):
        gt.optim.clip_by_norm(grads, float("nan"))
    with pytest.raises(TypeError, match="not int64"):
        gt.optim.clip_by_norm(gt.arange(2), 1)
