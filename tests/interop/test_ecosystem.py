"""Unmodified SciPy, scikit-learn and einops take tensors, return tensors and agree with NumPy."""

import numpy as np
import pytest

import gputensor as gt

from ..snippets import assert_agrees, table
from ..support import ROOT, python

SCIPY = """
    stats.skew(m, axis=1), stats.zscore(m), stats.gmean(w), stats.describe(v).variance, stats.rankdata(k)
    tuple(stats.ttest_ind(v, w)), tuple(stats.pearsonr(v, w)), stats.quantile(m, 0.3, axis=1), stats.entropy(w)
    special.logsumexp(m, axis=0), special.softmax(v), special.erf(v), special.xlogy(w, w), special.gammaln(w)
    fft.irfft(fft.rfft(m)), signal.fftconvolve(v, u), vq.whiten(m.T)
    integrate.cumulative_trapezoid(v, t), integrate.tanhsinh(np.sin, w * 0, w).integral
    elementwise.find_root(lambda x, w: x * x - w, (w * 0, w + 1), args=(w,)).x
    differentiate.derivative(np.sin, u, maxiter=1).df
    Rotation.from_quat(m.T).as_matrix(), Rotation.from_rotvec(u[:3]).apply(m.T[:, :3])
"""
SKLEARN = """
    StandardScaler().fit_transform(m.T), MinMaxScaler().fit_transform(m.T), PCA(2, svd_solver="full").fit_transform(m.T)
    Ridge(solver="svd").fit(m.T, v).predict(m.T), LinearDiscriminantAnalysis().fit(m.T, flags * 1).predict_proba(m.T)
    LogisticRegression().fit(m.T, flags * 1).coef_, train_test_split(m.T, v, random_state=0)
    GaussianMixture(2, covariance_type="diag", init_params="random", random_state=0).fit(m.T).means_
    metrics.r2_score(m.T, m.T * 0.9, multioutput="raw_values"), metrics.confusion_matrix(k % 2, flags * 1)
"""
SCIPY_IMPORTS = """
from scipy import differentiate, fft, integrate, signal, special, stats
from scipy.cluster import vq
from scipy.optimize import elementwise
from scipy.spatial.transform import Rotation
"""
SKLEARN_IMPORTS = """
from sklearn import metrics, set_config
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MinMaxScaler, StandardScaler
set_config(array_api_dispatch=True)
"""


def in_array_api_mode(code, device):
    """SciPy reads its switch once, on import, so this needs a new interpreter."""
    done = python(code, timeout=300, SCIPY_ARRAY_API="1", GPUTENSOR_DEVICE=str(device))
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def agreement(imports, calls):
    return f"""{imports}
import gputensor as gt
from tests.snippets import assert_agrees, assert_differentiable
for snippet in map(str.strip, {calls.strip().splitlines()}):
    print(snippet)
    assert_agrees(snippet, gt.default_device(), globals())
"""


def test_scipy_agrees_and_passes_gradients(device):
    pytest.importorskip("scipy", "1.17")
    slopes = 'assert_differentiable("lambda m: (special.logsumexp(m, axis=1), stats.skew(m))", globals())'
    in_array_api_mode(agreement(SCIPY_IMPORTS, SCIPY) + slopes, device)


def test_scikit_learn_agrees(device):
    pytest.importorskip("sklearn", "1.8")
    in_array_api_mode(agreement(SKLEARN_IMPORTS, SKLEARN), device)


@table("""
    rearrange(cube, "a (b c) d -> (a d) c b", c=2), rearrange([m, m * 2], "n a b -> a (n b)")
    reduce(cube, "a (b 2) c -> b c", "max"), reduce(cube, "... c -> ...", "mean"), repeat(v, "a -> (k a) 2", k=3)
    pack([m, v], "* a")[0], unpack(m, [(2,), (2, 5)], "a *")
""")
def test_einops_agrees(snippet, device):
    assert_agrees(snippet, device, vars(pytest.importorskip("einops.array_api")))


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "SLSQP", "Newton-CG"])
def test_scipy_minimises_with_our_gradient(method, device):
    optimize = pytest.importorskip("scipy.optimize")
    target = gt.asarray([1.0, -2.0, 0.5])
    f = gt.value_and_grad(lambda x: gt.sum((x - target) ** 2 + (x - target) ** 4))
    found = optimize.minimize(f, np.zeros(3), jac=True, method=method, tol=1e-10)
    np.testing.assert_allclose(np.asarray(found.x), target.numpy(), atol=1e-4)


def test_the_example(device):
    pytest.importorskip("scipy", "1.17")
    pytest.importorskip("sklearn", "1.8")
    lines = in_array_api_mode((ROOT / "examples/scipy_and_sklearn.py").read_text(), device).splitlines()
    assert lines == [
        f"scikit-learn returned a Tensor on {device}",
        "Accuracy on 45 held-out wines: 97.8%",
        "The skew of magnesium is 1.09; the power -1.45 removes it",
    ]
