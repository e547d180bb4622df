"""The state of optimisers and generators."""

import copy
import pickle

import numpy as np
import pytest

import gputensor as gt

from ..support import python
from .test_training import OPTIMISERS

each_optimiser = pytest.mark.parametrize("make", OPTIMISERS, ids=["SGD", "Adam"])


class Run:
    def __init__(self, make, wrap, seed=0):
        self.params = {"w": gt.ones(4, dtype=gt.float32), "rest": (gt.ones((), dtype=gt.float32), None)}
        self.optimiser, self.rng, self.step = make(self.params), gt.random.default_rng(seed), wrap(self._step)

    def _step(self):
        loss = lambda p: gt.sum((gt.nn.dropout(p["w"], 0.25, self.rng) - 3 * p["rest"][0]) ** 2)
        self.optimiser.step(gt.grad(loss)(self.params))

    def train(self):
        for _ in range(3):
            self.step()
            self.optimiser.lr *= 0.9
        return gt.tree.ravel(self.params)[0].tobytes()

    def save(self, path):
        gt.save(path, (self.params, self.optimiser.state, self.rng.state))

    def load(self, path):
        params, self.optimiser.state, self.rng.state = gt.load(path, "cpu")
        gt.tree.map(lambda x, saved: x.__setitem__(..., saved.to_device(x.device)), self.params, params)


@each_optimiser
@pytest.mark.parametrize("wrap", [lambda f: f, gt.jit(strict=True)], ids=["eager", "jit"])
def test_a_run_that_has_begun_goes_on_from_a_saved_state(make, wrap, device, tmp_path):
    first, second = Run(make, wrap), Run(make, wrap, seed=1)
    assert first.train() != second.train()
    first.save(tmp_path / "run")
    second.train()
    second.load(tmp_path / "run")
    assert first.train() == second.train()


def test_a_new_process_resumes_bit_for_bit(tmp_path):
    run = Run(gt.optim.Adam, gt.jit)
    run.train()
    run.save(path := str(tmp_path / "run"))
    done = python(
        f"import gputensor as gt; from {__name__} import Run\n"
        f"run = Run(gt.optim.Adam, gt.jit, 1); run.load({path!r}); print(run.train().hex())"
    )
    assert done.stdout.strip() == run.train().hex(), done.stderr


@each_optimiser
def test_state_is_a_copy_for_half_complex_skipped_and_late_parameters(make, device):
    params = {"half": gt.ones(2, dtype=gt.float16), "complex": gt.ones(2, dtype=gt.complex128)}
    optimiser = make(params)
    optimiser.lr = np.float64(0.25)
    optimiser.step({"half": [1.0, 2], "complex": None})
    params["late"] = gt.ones(2)
    grads = {"half": [3.0, -1], "complex": [1 + 2j, -1j], "late": [1.0, 2]}
    optimiser.step(grads)
    state, other = optimiser.state, make({key: params[key].copy() for key in reversed(params)})
    optimiser.step(grads)
    other.state = state
    other.step(grads)
    assert {key: x.tolist() for key, x in params.items()} == {key: x.tolist() for key, x in other.params.items()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"velocity": 0}, "expected a dict with the keys"),
        ({"lr": -1.0}, "lr must be at least 0"),
        ({"lr": "fast"}, "lr must be a number"),
        ({"square": [np.ones(2)]}, "square does not fit the parameters"),
        ({"square": [np.ones(2), None]}, "NoneType in place of a tensor"),
        ({"square": [np.ones(2), np.ones(1)]}, r"square at \[1\] must be float64\(3,\), not float64\(1,\)"),
        ({"square": [np.ones(2), np.ones(3, np.float32)]}, "not float32"),
    ],
)
def test_state_that_does_not_fit_changes_nothing(change, message):
    optimiser = gt.optim.Adam([gt.ones(2), gt.ones(3)])
    before = gt.tree.ravel(optimiser.state)[0].tolist()
    with pytest.raises(ValueError, match=message):
        optimiser.state = gt.tree.map(lambda x: x + 1, optimiser.state) | change
    assert gt.tree.ravel(optimiser.state)[0].tolist() == before


@pytest.mark.parametrize("state", [{"key": 1}, {"key": 1, "draws": 0.5}, {"key": 1, "draws": [1]}, 3])
def test_a_generators_bad_state_changes_nothing(state):
    rng = gt.random.default_rng(0)
    with pytest.raises(ValueError, match="Generator.state"):
        rng.state = state
    assert rng.random() == gt.random.default_rng(0).random()


def test_a_copy_of_a_generator_has_its_own_state():
    rng = gt.random.default_rng(0)
    copy.copy(rng).state = gt.random.default_rng(1).state
    assert rng.random() == gt.random.default_rng(0).random()


def test_compiled_functions_read_and_assign_state(device):
    optimiser, rng = gt.optim.SGD([gt.ones(2)], 1.0, momentum=1.0), gt.random.default_rng(0)

    @gt.jit(strict=True)
    def step():
        optimiser.step([gt.ones(2)])
        start = rng.state
        first = rng.random()
        rng.state = start
        return optimiser.state, first, rng.random()

    (a, first, again), (b, second, _) = step(), step()
    assert (a["velocity"][0][0], b["velocity"][0][0]) == (1, 2) and first == again != second

    @gt.jit(strict=False)
    def restart():
        optimiser.step([gt.ones(2)])
        optimiser.state = a | {"lr": 0.5}

    for _ in range(2):
        restart()
        state = step()[0]
        assert (state["velocity"][0][0], state["lr"]) == (2, 0.5)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"])
@pytest.mark.parametrize("wrap", [lambda f: f, gt.jit(strict=False)], ids=["eager", "jit"])
def test_a_copied_optimiser_trains_no_hidden_parameters(clone, wrap):
    optimiser = gt.optim.SGD(params := [gt.zeros(())], 1.0, momentum=1.0)
    optimiser.step([1.0])
    optimiser = clone(optimiser)
    step = wrap(lambda: optimiser.step([1.0]))
    with pytest.raises(ValueError, match="unpickled or copied"):
        step()
    optimiser.params = params
    step()
    assert params[0] == -3
