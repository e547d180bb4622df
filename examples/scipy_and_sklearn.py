"""Runs unmodified SciPy and scikit-learn on tensors, on the GPU if there is one, and differentiates through SciPy."""

import os

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads this when it is first imported

import sklearn
from scipy import optimize, stats
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gputensor as gt

sklearn.set_config(array_api_dispatch=True)

wines, growers = map(gt.asarray, load_wine(return_X_y=True))
train, test, train_growers, test_growers = train_test_split(wines, growers, random_state=0)

model = make_pipeline(StandardScaler(), PCA(5, svd_solver="full"), LinearDiscriminantAnalysis())
guesses = model.fit(train, train_growers).predict(test)
print(f"scikit-learn returned a {type(guesses).__name__} on {guesses.device}")
print(f"Accuracy on {len(test)} held-out wines: {gt.mean(guesses == test_growers):.1%}")

magnesium = wines[:, 4] / 100


def lopsidedness(power):
    """The squared skew that is left after a Box-Cox transform."""
    return stats.skew((magnesium**power - 1) / power) ** 2


best = optimize.minimize(gt.value_and_grad(lopsidedness), x0=[-1.0], jac=True)
print(f"The skew of magnesium is {stats.skew(magnesium):.2f}; the power {best.x[0]:.2f} removes it")
