"""NumPy's random generators, with tensors for results. They draw on the host, which is what keeps NumPy's streams."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import gputensor as gt

from .._core import dtypes, shapes
from .._core.deferred import tracing_error
from .._core.dispatch import active_trace
from .._core.dtypes import DTypeLike
from .._core.tensor import Tensor
from ._common import deliver


def _on_host(value: Any) -> Any:
    return np.asarray(value)[()] if isinstance(value, Tensor) else value


def _draw(source: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """The one place where a host generator is used."""
    if active_trace():
        raise tracing_error(
            f"numpy.random.{name} draws on the host, so a compiled function would repeat one draw for ever",
            "Use a generator from gt.random.default_rng(seed), made outside the function",
        )
    return getattr(source, name)(*map(_on_host, args), **{key: _on_host(value) for key, value in kwargs.items()})


def _placed(drawn: Any) -> Any:
    """Arrays of numbers become tensors. Python numbers, and what a tensor cannot hold, stay as they are."""
    if not isinstance(drawn, (np.ndarray, np.generic)) or dtypes.KIND[drawn.dtype] not in "biufc":
        return drawn
    return gt.asarray(drawn) if isinstance(drawn, np.ndarray) else gt.asarray(drawn)[()]


def _method(name: str, parameters: str) -> Callable[..., Any]:
    def method(self: _Source, *args: Any, **kwargs: Any) -> Any:
        return _placed(_draw(self._host, name, *args, **kwargs))

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"{name}({parameters})\n\nThe draws of NumPy's `{name}`, on the default device."
    return method


def _is_population(a: Any) -> bool:
    return isinstance(a, Tensor) and a.ndim > 0


class _Source:
    """What the legacy generator and the new one share."""

    _host: Any

    beta = _method("beta", "a, b, size=None")
    binomial = _method("binomial", "n, p, size=None")
    chisquare = _method("chisquare", "df, size=None")
    dirichlet = _method("dirichlet", "alpha, size=None")
    exponential = _method("exponential", "scale=1.0, size=None")
    f = _method("f", "dfnum, dfden, size=None")
    gamma = _method("gamma", "shape, scale=1.0, size=None")
    geometric = _method("geometric", "p, size=None")
    gumbel = _method("gumbel", "loc=0.0, scale=1.0, size=None")
    hypergeometric = _method("hypergeometric", "ngood, nbad, nsample, size=None")
    laplace = _method("laplace", "loc=0.0, scale=1.0, size=None")
    logistic = _method("logistic", "loc=0.0, scale=1.0, size=None")
    lognormal = _method("lognormal", "mean=0.0, sigma=1.0, size=None")
    logseries = _method("logseries", "p, size=None")
    multinomial = _method("multinomial", "n, pvals, size=None")
    negative_binomial = _method("negative_binomial", "n, p, size=None")
    noncentral_chisquare = _method("noncentral_chisquare", "df, nonc, size=None")
    noncentral_f = _method("noncentral_f", "dfnum, dfden, nonc, size=None")
    normal = _method("normal", "loc=0.0, scale=1.0, size=None")
    pareto = _method("pareto", "a, size=None")
    poisson = _method("poisson", "lam=1.0, size=None")
    power = _method("power", "a, size=None")
    rayleigh = _method("rayleigh", "scale=1.0, size=None")
    standard_cauchy = _method("standard_cauchy", "size=None")
    standard_t = _method("standard_t", "df, size=None")
    triangular = _method("triangular", "left, mode, right, size=None")
    uniform = _method("uniform", "low=0.0, high=1.0, size=None")
    vonmises = _method("vonmises", "mu, kappa, size=None")
    wald = _method("wald", "mean, scale, size=None")
    weibull = _method("weibull", "a, size=None")
    zipf = _method("zipf", "a, size=None")

    def bytes(self, length: int) -> Any:
        """Random bytes, as a `bytes` object."""
        return _draw(self._host, "bytes", length)

    def _permuted(self, name: str, x: Tensor, axis: int) -> Tensor:
        axis = shapes.as_axis(name, axis, x.ndim)
        return gt.take(x, _draw(self._host, "permutation", x.shape[axis]), axis=axis)


class RandomState(_Source):
    """NumPy's legacy generator. Its methods take tensors as parameters, and return tensors on the default device."""

    __module__ = "gputensor.numpy.random"

    def __init__(self, seed: Any = None) -> None:
        self._host = np.random.RandomState(_on_host(seed))

    def __repr__(self) -> str:
        return str(self._host)

    def seed(self, seed: Any = None) -> None:
        """Starts the stream again from a seed."""
        _draw(self._host, "seed", seed)

    def get_state(self, legacy: bool = True) -> Any:
        """The state, in NumPy's own form."""
        return _draw(self._host, "get_state", legacy=legacy)

    def set_state(self, state: Any) -> None:
        """Restores what `get_state` returned, here or in NumPy."""
        _draw(self._host, "set_state", state)

    multivariate_normal = _method("multivariate_normal", "mean, cov, size=None, check_valid='warn', tol=1e-08")
    rand = _method("rand", "*args")
    randint = _method("randint", "low, high=None, size=None, dtype=int")
    randn = _method("randn", "*args")
    random = _method("random", "size=None")
    random_sample = _method("random_sample", "size=None")
    standard_exponential = _method("standard_exponential", "size=None")
    standard_gamma = _method("standard_gamma", "shape, size=None")
    standard_normal = _method("standard_normal", "size=None")

    def shuffle(self, x: Any) -> None:
        """Reorders a tensor along its first axis, or a list, in place."""
        if _is_population(x):
            x[...] = self._permuted("shuffle", x, 0)
        else:
            _draw(self._host, "shuffle", x)

    def permutation(self, x: Any) -> Any:
        """A copy reordered along its first axis, or a shuffled `arange(x)`. A tensor stays on its device."""
        if _is_population(x):
            return self._permuted("permutation", x, 0)
        return _placed(_draw(self._host, "permutation", x))

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        """A sample from a vector, or from `arange(a)`, with probabilities `p`. A tensor stays on its device."""
        if not _is_population(a):
            return _placed(_draw(self._host, "choice", a, size, replace, p))
        if a.ndim != 1:
            raise ValueError(f"choice: expected a vector, got shape {a.shape}")
        return gt.take(a, _draw(self._host, "choice", len(a), size, replace, p))


class Generator(_Source):
    """NumPy's generator. Its methods take tensors as parameters, and return tensors on the default device."""

    __module__ = "gputensor.numpy.random"

    def __init__(self, bit_generator: np.random.BitGenerator) -> None:
        self._host = np.random.Generator(bit_generator)

    def __repr__(self) -> str:
        return str(self._host)

    @property
    def bit_generator(self) -> Any:
        """NumPy's bit generator, which holds the state."""
        return self._host.bit_generator

    def spawn(self, n_children: int) -> list[Generator]:
        """New generators with independent streams."""
        return [Generator(child.bit_generator) for child in _draw(self._host, "spawn", n_children)]

    integers = _method("integers", "low, high=None, size=None, dtype=int64, endpoint=False")
    multivariate_hypergeometric = _method(
        "multivariate_hypergeometric", "colors, nsample, size=None, method='marginals'"
    )
    multivariate_normal = _method(
        "multivariate_normal", "mean, cov, size=None, check_valid='warn', tol=1e-08, *, method='svd'"
    )

    def _filling(self, name: str, out: Tensor | None, *args: Any) -> Any:
        if out is None:
            return _placed(_draw(self._host, name, *args))
        out[...] = _draw(self._host, name, *args, out=np.empty(out.shape, out.dtype))
        return out

    def random(self, size: Any = None, dtype: DTypeLike = gt.float64, out: Tensor | None = None) -> Any:
        """Uniform draws from 0 up to, but without, 1."""
        return self._filling("random", out, size, dtype)

    def standard_normal(self, size: Any = None, dtype: DTypeLike = gt.float64, out: Tensor | None = None) -> Any:
        """Normal draws with mean 0 and variance 1."""
        return self._filling("standard_normal", out, size, dtype)

    def standard_exponential(
        self, size: Any = None, dtype: DTypeLike = gt.float64, method: str = "zig", out: Tensor | None = None
    ) -> Any:
        """Exponential draws with mean 1."""
        return self._filling("standard_exponential", out, size, dtype, method)

    def standard_gamma(
        self, shape: Any, size: Any = None, dtype: DTypeLike = gt.float64, out: Tensor | None = None
    ) -> Any:
        """Gamma draws with scale 1."""
        return self._filling("standard_gamma", out, shape, size, dtype)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Reorders a tensor's slices along an axis, or a list, in place."""
        if _is_population(x):
            x[...] = self._permuted("shuffle", x, axis)
        else:
            _draw(self._host, "shuffle", x, axis)

    def permutation(self, x: Any, axis: int = 0) -> Any:
        """A copy with its slices along an axis reordered, or a shuffled `arange(x)`. A tensor stays on its device."""
        if _is_population(x):
            return self._permuted("permutation", x, axis)
        return _placed(_draw(self._host, "permutation", x, axis))

    def permuted(self, x: Any, *, axis: int | None = None, out: Tensor | None = None) -> Tensor:
        """A copy with each line along an axis reordered on its own, or with all the elements reordered."""
        values = gt.asarray(x)
        if out is not None and out.shape != values.shape:
            raise ValueError(f"permuted: out has shape {out.shape}, and x {values.shape}")
        places = _draw(self._host, "permuted", np.arange(values.size).reshape(values.shape), axis=axis)
        return deliver("permuted", gt.take(values, places), out)

    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> Any:
        """A sample of slices along an axis, or of `arange(a)`, with probabilities `p`. A tensor stays on its device."""
        if not _is_population(a):
            return _placed(_draw(self._host, "choice", a, size, replace, p, axis, shuffle))
        count = a.shape[shapes.as_axis("choice", axis, a.ndim)]
        return gt.take(a, _draw(self._host, "choice", count, size, replace, p, shuffle=shuffle), axis=axis)


def default_rng(seed: Any = None) -> Generator:
    """A generator with the stream of NumPy's for this seed. Given a generator, it carries on that one's stream."""
    if isinstance(seed, Generator):
        return seed
    return Generator(np.random.default_rng(_on_host(seed)).bit_generator)


class _Global(RandomState):
    """NumPy's own global stream, so that one seed also settles the libraries that draw from it."""

    def __init__(self) -> None:
        self._host = np.random


GLOBAL = _Global()
