"""Lines of a script that uses pandas, xarray and Matplotlib, run once with NumPy and once with `gputensor.numpy`."""

import ast

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import gputensor as gt
import gputensor.numpy as gnp

from ..numpy_cases import lines
from ..support import assert_same, python

pytestmark = pytest.mark.filterwarnings("ignore:.*runs on the host")


def results(line, module):
    df = pd.DataFrame({"a": [4, 1, 9, np.nan], "k": list("xyxy"), "i": [1, 2, 3, 4]}, index=[3, 2, 1, 0])
    names = {"np": module, "pd": pd, "xr": xr, "df": df, "s": df.a, "x": module.array([1.0, -2, 4, 3])}
    names |= {"da": xr.DataArray(module.array([1, np.nan, 3, 4]), {"t": names["x"]}), "Figure": Figure}
    *statements, last = ast.parse(line).body
    exec(ast.unparse(statements), names)
    found = eval(ast.unparse(last), names)
    return found if type(last.value) is ast.Tuple else [found]


@lines("""
    df["b"] = np.sqrt(df.sort_values("a", ascending=False).a); df
    np.mean(s), np.std(s), np.argmax(s), np.sum(df[["a", "i"]], axis=0), np.clip(s, 2, 5), np.cumsum(s), np.round(s)
    np.maximum(s, x), np.add(x, s), s + x, x + s, s * x[0], x[0] < s, np.where(s > 2, x, 0), np.asarray(s), np.c_[s, s]
    x += df.i; np.asarray(x)
    df[np.isfinite(df.a)], df[x > 0], s[x > 0], df.loc[x > 0, "a"], df.iloc[np.argsort(x)], s.where(x > 0)
    n = np.argmax(x); df.iloc[n], df.loc[n], s[n], df.index[n], s.iloc[:n], df.at[n, "a"], df.iat[n, 0]
    df.loc[x > 0, "a"] = x[x > 0]; df["c"] = x.mean(); df["d"] = x; df["e"] = np.where(s > 2, "hi", "lo"); df
    pd.DataFrame([{"err": x.mean(), "n": np.argmax(x), "ok": x[0] > 0}])
    a, b, c = pd.Series(x), pd.Series(data=x), pd.Index(x); x += 1; a, b, c.to_series()
    t = pd.Series(x); t.iloc[0] = 7; np.asarray(x)
    pd.Series([2, None, x[0]]), pd.Series([x[0], "a"]).dtype
    pd.DataFrame({"a": x, "b": x.mean()}), pd.DataFrame(list(zip(x, x))), pd.Series(x, index=x)
    s.apply(np.abs), s.map(lambda v: np.square(v)), df[["a", "i"]].apply(np.mean), df.groupby("k").a.agg(np.mean)
    df.groupby(x > 0).a.sum(), df.groupby([x > 0, "k"]).a.sum(), df.groupby("k").i.agg(lambda v: np.sum(v.values))
    np.sqrt(da), np.mean(da), da + x, x + da, np.maximum(da, x), da.where(x > 0), da.rolling(t=2).mean()
    da[x > 0], da.isel(t=np.argmax(x)), da.sel(t=x[:2]), da.interp(t=x[0])
    z = np.arange(60.0).reshape(20, 3); a = Figure().subplots(); len(a.boxplot(z)["boxes"]), a.hist(z)[0].shape
    len(np.ravel(Figure().subplots(2, 2)))
""")
def test_a_script_does_as_it_does_with_numpy(line, device):
    for actual, expected in zip(results(line, gnp), results(line, np), strict=True):
        if isinstance(expected, np.ndarray):
            assert_same(actual, expected)
            continue
        assert type(actual) is type(expected)
        if isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(actual, expected)
        elif isinstance(expected, pd.Series):
            pd.testing.assert_series_equal(actual, expected)
        elif isinstance(expected, xr.DataArray):
            assert type(actual.data) is np.ndarray
            xr.testing.assert_identical(actual, expected)
        else:
            assert actual == expected


def test_numpys_own_ufuncs_keep_the_labels(device):
    column = pd.Series([1.0, 2.0], index=[5, 4])
    pd.testing.assert_series_equal(np.add(gt.ones(2), column), column + 1)


def test_a_gradient_passes_only_where_numpy_would_drop_the_labels(device):
    frame, w = pd.DataFrame([[1.0, 2.0], [3.0, 4.0]]), gt.ones(2)
    assert gt.grad(lambda w: gnp.dot(frame, w).sum())(w).tolist() == [4, 6]
    assert gt.grad(lambda w: (w * gnp.asarray(frame[0])).sum())(w).tolist() == [1, 3]
    for f in (lambda w: gnp.multiply(frame[0], w), lambda w: pd.Series([w[0]]), xr.DataArray):
        with pytest.raises(TypeError, match="gradient would be lost"):
            gt.grad(lambda w, f=f: f(w).sum())(w)


@pytest.mark.lenient
def test_jit_keeps_the_labels(device):
    f = gt.jit(lambda column, x: gnp.mean(gnp.add(column, x)))
    assert [f(pd.Series([n, np.nan]), gt.ones(2)) for n in (1.0, 2.0)] == [2, 3]


def test_a_warning_from_pandas_still_names_the_users_line():
    with pytest.warns(pd.errors.PerformanceWarning) as caught:
        pd.Series([1, 2, 3], pd.MultiIndex.from_arrays([[2, 1, 2], [1, 2, 3], [0, 0, 0]])).at[2, 1]
    assert {each.filename for each in caught} == {__file__}


def test_they_may_be_imported_before_gputensor_too():
    assert type(pd.__loader__) is type(pd.__spec__.loader) is type(gt.__loader__)  # here they came after it
    code = """
import pandas, scipy.sparse, gputensor
x = gputensor.ones(2)
assert pandas.Series([x[0]]).dtype == float and type(scipy.sparse.eye(2) @ x) is gputensor.Tensor
"""
    done = python(code, GPUTENSOR_DEVICE="cpu")
    assert done.returncode == 0, done.stderr
