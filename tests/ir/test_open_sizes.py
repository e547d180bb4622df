"""A graph with open sizes gives what its function gives at those sizes, or refuses them. It never guesses."""

import ast
import re
import warnings
import zlib

import numpy as np
import pytest

import gputensor as gt
import gputensor.numpy as gnp

from ..jit.test_numpy import LINES, expressions

N, M = gt.TensorSpec(["n"], gt.float64), gt.TensorSpec(["m"], gt.float64)


@pytest.mark.parametrize("compare", [gnp.array_equal, gnp.array_equiv, lambda a, b: a.shape == b.shape])
def test_sizes_that_were_taken_to_differ_must_differ(compare):
    graph = gt.trace(compare, N, M)
    assert not graph(gt.ones(2), gt.ones(3))
    with pytest.raises(ValueError, match=r"traced for sizes where eq\(n, m\) is False"):
        graph(gt.ones(3), gt.ones(3))


@pytest.mark.parametrize("three", [3, 3.0, np.int64(3)])
def test_any_kind_of_number_is_compared(three):
    graph = gt.trace(lambda x: x if x.shape[0] == three else -x, N)
    assert graph(gt.ones(2)).tolist() == [-1, -1]
    with pytest.raises(ValueError, match="traced for sizes"):
        graph(gt.ones(3))


@pytest.mark.parametrize("look_up", [lambda n: {3: 1}.get(n, 0), lambda n: (n,) in {(3,)}])
def test_a_size_that_is_not_known_is_no_key(look_up):
    with pytest.raises(gt.TracingError, match="the value of n is needed"):
        gt.trace(lambda x: x * look_up(x.shape[0]), N)
    with pytest.raises(gt.TracingError, match="differs between the components"):
        look_up(gt.parallel.ParallelDevice(["cpu", "cpu"]).shard(gt.ones(5)).shape[0])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: gt.nn.softmax(x[:, None] * x).sum(0) + x.reshape(-1, 1)[:, 0],
        lambda x: gnp.einsum("i,j->i", x, x) + gt.stack([x, gt.flip(x)]).T @ gt.ones(2),
        lambda x: gnp.pad(x, 1)[1:-1] + gnp.sum(x, initial=1) + gnp.take(x, gnp.lexsort((x, -x))),
    ],
)
def test_our_own_shortcuts_assume_nothing(f):
    for g in (f, gt.grad(lambda x: f(x).sum())):
        graph = gt.trace(g, N)
        for size in (1, 2, 5):
            np.testing.assert_allclose(graph(x := gt.linspace(1, 2, size)), g(x), atol=1e-12)


def values(f, arrays):
    try:
        return [np.asarray(each) for each in gt.tree.leaves(f(*[gt.asarray(x, copy=True) for x in arrays]))]
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
        return None


def disagreements(source, data, module):
    code = ast.parse(source)
    used = sorted({node.id for node in ast.walk(code) if isinstance(node, ast.Name)} & set(data))

    def f(*tensors):
        names = dict(zip(used, tensors)) | {"np": module, "nan": np.nan, "inf": np.inf}
        exec(ast.unparse(code.body[:-1]), names)
        return eval(ast.unparse(code.body[-1]), names)

    try:
        graph = gt.trace(f, *[gt.TensorSpec([f"n{n}" for n in data[x].shape], data[x].dtype) for x in used])
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
        return
    for size in (0, 1, 4):
        arrays = [np.resize(data[x], [size] * data[x].ndim) for x in used]
        wanted, found = values(f, arrays), values(lambda *given: graph._replay(list(given), []), arrays)
        for a, b in zip(wanted or (), found or ()):
            if a.dtype.kind in "biufc" and not (a.shape == b.shape and np.allclose(a, b, 1e-3, equal_nan=True)):
                yield source, size


# Text shows that a tensor is traced. Host memory is copied, and an argument's flags are the function's own.
DIFFERENT = re.compile(r"^(f?'.*[{%]|str\()|frombuffer|setflags")


@pytest.mark.parametrize("part", range(4))
def test_the_expressions_of_the_numpy_tests(part):
    sources = [(x, data, module) for line, data, module in LINES for x in expressions(line)]
    # The strides along an axis of one element or none mean nothing, and nor do the values of `empty`.
    vague = lambda x: DIFFERENT.search(x) or any(word in x for word in ("strides", "isfortran", "flags.", "empty"))
    chosen = [each for each in sources if zlib.crc32(each[0].encode()) % 4 == part and not vague(each[0])]
    with warnings.catch_warnings(action="ignore"):
        assert [found for each in chosen for found in disagreements(*each)] == []
