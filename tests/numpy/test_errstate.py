"""`errstate` and `seterr` apply to tensors."""

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

CASES = """
np.log(a(0)) | np.log(a(-1)) | np.log(a(nan)) | np.sqrt(a(-1)) | np.log1p(a(-1)) | np.arctanh(a(1)) | np.arcsin(a(2))
a(1) / 0 | a(0) / 0 | a(inf) / 0 | 1 / a(1e-320) | a(1) // 0 | a(1) % 0 | a(inf) - inf | a(inf) + 1 | a(0) * inf
np.exp(a(1000)) | np.exp(a(-1000)) | np.exp(a(-inf)) | a(1e300) * 1e300 | a(1e-300) * 1e-300 | a(0) * 1e-300
a(0) ** -2 | a(-1) ** 0.3 | a(10) ** 400 | a(1e200) ** 2 | np.cosh(a(1000)) | np.sin(a(inf)) | np.exp2(a(-2000))
a(1e308, 1e308).sum() | a(inf, -inf).sum() | a(nan, 1).sum() | a(1e200, 1e200).prod() | a(1e308, 1e308).cumsum()
a(1e200, 1) @ a(1e200, 1) | a(1e300).astype("f4") | a(nan).astype("i4") | a(1e10).astype("i4") | a(-7.5).astype("i1")
np.array([1]) // 0 | np.array([1]) % 0 | np.array([2**62]) * 4 | np.array([2**62])[0] * 4 | np.log(a(0) + 0j)
np.array([6e4], "f2") * 2 | a(1, 2).__itruediv__(0) | np.divide(a(1), 0, out=a(5))
np.divide(a(1), 0, out=a(5), where=False) | np.arctanh(a(3), out=a(5), where=False) | np.log(a(0), out=a(5), where=True)
np.where(a(0) > 0, inf, nan) | np.maximum(a(nan), 1) | np.isnan(a(nan)) | np.sort(a(nan, inf)) | np.nansum(a(nan, 1))
"""


def outcome(module, expression, wrap=lambda f: f):
    names = {"np": module, "a": lambda *x: module.array(x, float), "inf": np.inf, "nan": np.nan}
    try:
        with np.errstate(all="raise"):
            wrap(eval(f"lambda: {expression}", names))()
    except FloatingPointError as error:
        return str(error).partition(" encountered")[0]
    return None


@pytest.mark.parametrize("line", CASES.strip().splitlines())
def test_the_same_errors_as_numpy(device, line):
    for expression in line.split(" | "):
        assert outcome(gnp, expression) == outcome(np, expression), expression


@pytest.mark.parametrize("line", CASES.strip().splitlines())
def test_the_same_errors_when_compiled(line):
    for expression in line.split(" | "):
        assert outcome(gnp, expression, gt.jit) == outcome(np, expression), expression


def energy(x):
    y = x * 2
    return gt.sum(gt.sqrt(y))


PLACE = f"{__file__}:{energy.__code__.co_firstlineno + 2}"
WAYS = {
    "eager": lambda f, x: f,
    "jit": lambda f, x: gt.jit(f),
    "interpreted": lambda f, x: gt.jit(f, engine="interpret"),
    "graph": lambda f, x: gt.trace(f, x),
    "branch": lambda f, x: gt.jit(lambda x: gt.cond(x[0] == x[0], f, f, x)),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_error_names_the_op_and_the_line(device, way):
    negative, zero = gt.asarray([1.0, -1.0]), gt.asarray([1.0, 0.0])
    f = WAYS[way](energy, zero)
    assert gt.isnan(f(negative)) and gt.grad(f)(zero)[1] == np.inf
    with gnp.errstate(invalid="raise", divide="raise"):
        assert f(zero) == 2**0.5
        with pytest.raises(FloatingPointError) as forward:
            f(negative)
        for slope in (gt.grad(f), gt.jit(gt.grad(f))):
            with pytest.raises(FloatingPointError) as backward:
                slope(zero)
            assert str(backward.value) == f"infinite value encountered in the gradient of sqrt, at {PLACE}"
    assert str(forward.value) == f"invalid value encountered in sqrt, at {PLACE}"
    assert gt.isnan(f(negative))


@pytest.mark.parametrize("way", WAYS)
def test_blocks_inside_a_function(device, way):
    def careless(x):
        with np.errstate(all="ignore"):
            return gt.sum(gt.where(x > 0, gt.log(x), 0))

    def careful(x):
        with np.errstate(divide="raise"):
            gt.log(x)  # nothing uses it
        return gt.sum(x)

    x = gt.asarray([1.0, 0.0])
    careless, careful = WAYS[way](careless, x), WAYS[way](careful, x)
    with np.errstate(all="raise"):
        assert careless(x) == 0 and gt.grad(careless)(x).tolist() == [1, 0]
    with pytest.raises(FloatingPointError, match="divide by zero encountered in log"):
        careful(x)


def test_a_nan_that_only_the_backward_pass_makes(device):
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError, match=r"invalid value .* gradient of sqrt"):
        gt.grad(lambda x: gt.sqrt(x) ** 2)(0.0)


def test_a_compiled_step_that_fails_changes_nothing(device):
    weights = gt.asarray([1.0, -1.0])
    step = gt.jit(lambda w: w.__isub__(gt.sqrt(w)))
    previous = gnp.seterr(invalid="raise")
    try:
        with pytest.raises(FloatingPointError):
            step(weights)
        assert weights.tolist() == [1, -1] and step(gt.asarray([4.0, 9.0])).tolist() == [2, 6]
    finally:
        gnp.seterr(**previous)


def test_a_callback(device):
    seen = []
    with np.errstate(divide="call", call=lambda kind, flag: seen.append(kind)):
        assert gt.log(gt.zeros(2)).tolist() == [-np.inf] * 2
        with pytest.raises(gt.TracingError, match="errstate"):
            gt.jit(gt.log)(gt.zeros(2))
        assert gt.jit(gt.log, strict=False)(gt.zeros(2)).tolist() == [-np.inf] * 2
    assert seen == ["divide by zero"] * 2


def test_a_queued_op(device):
    with gt.Context(asynchronous=True), np.errstate(all="raise"), pytest.raises(FloatingPointError, match=PLACE):
        energy(-gt.ones(2))


def test_a_saved_graph_keeps_its_checks(device):
    with np.errstate(invalid="raise"):
        graph = gt.trace(energy, gt.ones(2))
    with pytest.raises(FloatingPointError, match="in sqrt"):
        gt.Graph.from_bytes(graph.to_bytes())(-gt.ones(2))


def test_functions_hide_the_errors_of_their_own_steps():
    odd, zeros = gt.asarray([np.nan, -np.inf, 0, 2.5, np.inf]), gt.zeros((2, 2))
    logits = gt.asarray([[0, -np.inf, 1.0]])
    with np.errstate(all="raise"):
        assert gnp.isclose(odd, odd).tolist() == [False, True, True, True, True]
        assert gnp.frexp(odd)[1][3] == 2 and gnp.modf(odd)[0][-1] == 0 and gnp.lcm(0, 0) == 0
        assert gnp.interp(2.5, [2, 3], [1, np.inf]) == np.inf and gnp.spacing(odd)[3] == 2.0**-51
        assert not gnp.linalg.pinv(zeros).any() and gnp.linalg.cond(zeros) == np.inf
        assert gt.grad(lambda x: gt.nn.cross_entropy(x, [0]).sum())(logits)[0, 1] == 0
        assert not gt.grad(lambda x: gnp.linalg.norm(x) + gt.std(x))(zeros).any()
