"""NumPy's random generators, with tensors for results. They draw on the host, which is what keeps NumPy's streams."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from .._api import standard as xp
from .._api.generator import check_seeded
from .._api.host import placed
from .._api.operands import TensorLike
from .._core import shapes
from .._core.dispatch import intercepted
from .._core.dtypes import DTypeLike
from .._core.errors import UnsupportedDataError
from .._core.shapes import ShapeLike
from .._core.tensor import Tensor
from ._common import deliver

Seed: TypeAlias = TensorLike | np.random.SeedSequence | np.random.BitGenerator | None

_ON_THE_HOST = "NumPy draws them on the host, for the default device. They have no gradient, and no graph."


def _on_host(value: object) -> Any:
    return np.asarray(value)[()] if isinstance(value, Tensor) else value


def _draw(source: _Source, name: str, *args: object, **kwargs: object) -> Any:
    """The one place where a host generator is used."""
    if (found := intercepted(lambda transform: transform.draw(source, name, args, kwargs))) is not None:
        return found[0]
    return getattr(source._host, name)(*map(_on_host, args), **{key: _on_host(x) for key, x in kwargs.items()})


def _method(name: str, parameters: str, doc: str) -> Callable[..., Any]:
    def method(self: _Source, *args: object, **kwargs: object) -> object:
        return placed(_draw(self, name, *args, **kwargs))

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"{name}({parameters})\n\n{doc}\n\n{_ON_THE_HOST}"
    return method


def _is_population(a: object) -> TypeGuard[Tensor]:
    return isinstance(a, Tensor) and a.ndim > 0


class _Source:
    """What the legacy generator and the new one share."""

    _host: object

    beta = _method("beta", "a, b, size=None", "Beta draws between 0 and 1, with mean `a / (a + b)`.")
    binomial = _method("binomial", "n, p, size=None", "Counts of successes in `n` trials that each have chance `p`.")
    chisquare = _method("chisquare", "df, size=None", "Chi-squared draws with `df` degrees of freedom.")
    dirichlet = _method("dirichlet", "alpha, size=None", "Dirichlet draws: vectors that sum to 1, along the last axis.")
    exponential = _method("exponential", "scale=1.0, size=None", "Exponential draws with mean `scale`.")
    f = _method("f", "dfnum, dfden, size=None", "Draws of Fisher's F, a ratio of two scaled chi-squared draws.")
    gamma = _method("gamma", "shape, scale=1.0, size=None", "Gamma draws with mean `shape * scale`.")
    geometric = _method("geometric", "p, size=None", "How many trials of chance `p` the first success takes.")
    gumbel = _method("gumbel", "loc=0.0, scale=1.0, size=None", "Gumbel draws, the law of maxima, with mode `loc`.")
    hypergeometric = _method("hypergeometric", "ngood, nbad, nsample, size=None", "Counts of good items in a sample.")
    laplace = _method("laplace", "loc=0.0, scale=1.0, size=None", "Two-sided exponential draws around `loc`.")
    logistic = _method("logistic", "loc=0.0, scale=1.0, size=None", "Logistic draws with mean `loc`.")
    lognormal = _method("lognormal", "mean=0.0, sigma=1.0, size=None", "Draws whose logarithms are normal.")
    logseries = _method("logseries", "p, size=None", "Positive integers `k`, with weights `p**k / k`.")
    multinomial = _method("multinomial", "n, pvals, size=None", "Counts of each outcome in `n` trials.")
    negative_binomial = _method("negative_binomial", "n, p, size=None", "Counts of failures before success `n`.")
    noncentral_chisquare = _method("noncentral_chisquare", "df, nonc, size=None", "Noncentral chi-squared draws.")
    noncentral_f = _method("noncentral_f", "dfnum, dfden, nonc, size=None", "F draws with a noncentral numerator.")
    normal = _method("normal", "loc=0.0, scale=1.0, size=None", "Normal draws with mean `loc` and deviation `scale`.")
    pareto = _method("pareto", "a, size=None", "Lomax draws: those of Pareto's law with exponent `a`, less 1.")
    poisson = _method("poisson", "lam=1.0, size=None", "Poisson counts with mean `lam`.")
    power = _method("power", "a, size=None", "Draws between 0 and 1 with density `a * x**(a - 1)`.")
    rayleigh = _method("rayleigh", "scale=1.0, size=None", "Rayleigh draws with mode `scale`.")
    standard_cauchy = _method("standard_cauchy", "size=None", "Cauchy draws with median 0 and quartiles -1 and 1.")
    standard_t = _method("standard_t", "df, size=None", "Draws of Student's t with `df` degrees of freedom.")
    triangular = _method("triangular", "left, mode, right, size=None", "Draws whose density is a triangle.")
    uniform = _method("uniform", "low=0.0, high=1.0, size=None", "Uniform draws between `low` and `high`.")
    vonmises = _method("vonmises", "mu, kappa, size=None", "Von Mises angles around `mu`, tighter as `kappa` grows.")
    wald = _method("wald", "mean, scale, size=None", "Inverse Gaussian draws with this mean.")
    weibull = _method("weibull", "a, size=None", "Weibull draws with shape `a` and scale 1.")
    zipf = _method("zipf", "a, size=None", "Positive integers `k`, with weights `k**-a`.")

    def __repr__(self) -> str:
        return str(self._host)

    def bytes(self, length: int) -> builtins.bytes:
        """Random bytes, as a `bytes` object."""
        drawn: builtins.bytes = _draw(self, "bytes", length)
        return drawn

    def _permuted(self, name: str, x: Tensor, axis: int) -> Tensor:
        axis = shapes.as_axis(name, axis, x.ndim)
        return xp.take(x, _draw(self, "permutation", x.shape[axis]), axis=axis)


class RandomState(_Source):
    """NumPy's legacy generator. Its methods take tensors as parameters, and return tensors on the default device.

    It draws on the host, so no graph can hold it, and it refuses a parameter that is being differentiated.
    """

    __module__ = "gputensor.numpy.random"

    def __init__(self, seed: Seed = None) -> None:
        self._host = np.random.RandomState(_on_host(check_seeded(seed)))

    def seed(self, seed: Seed = None) -> None:
        """Starts the stream again from a seed. The module's `seed` seeds NumPy's global generator too."""
        _draw(self, "seed", seed)

    def get_state(self, legacy: bool = True) -> Any:
        """The state, in NumPy's own form."""
        return _draw(self, "get_state", legacy=legacy)

    def set_state(self, state: Mapping[str, object] | tuple[object, ...]) -> None:
        """Restores what `get_state` returned, here or in NumPy."""
        _draw(self, "set_state", state)

    multivariate_normal = _method(
        "multivariate_normal", "mean, cov, size=None, check_valid='warn', tol=1e-08", "Normal vectors."
    )
    rand = _method("rand", "*args", "Uniform draws below 1, in the shape that the arguments spell.")
    randint = _method("randint", "low, high=None, size=None, dtype=int", "Integers from `low` to below `high`.")
    random_integers = _method("random_integers", "low, high=None, size=None", "Integers with both ends included.")
    randn = _method("randn", "*args", "Standard normal draws, in the shape that the arguments spell.")
    random = _method("random", "size=None", "Uniform draws from 0 up to, but without, 1.")
    random_sample = _method("random_sample", "size=None", "Uniform draws from 0 up to, but without, 1, as `random`.")
    standard_exponential = _method("standard_exponential", "size=None", "Exponential draws with mean 1.")
    standard_gamma = _method("standard_gamma", "shape, size=None", "Gamma draws with scale 1.")
    standard_normal = _method("standard_normal", "size=None", "Normal draws with mean 0 and variance 1.")

    def shuffle(self, x: TensorLike) -> None:
        """Reorders a tensor along its first axis, or a list, in place."""
        if _is_population(x):
            x[...] = self._permuted("shuffle", x, 0)
        else:
            _draw(self, "shuffle", x)

    def permutation(self, x: TensorLike) -> Any:
        """A copy reordered along its first axis, or a shuffled `arange(x)`. A tensor stays on its device."""
        if _is_population(x):
            return self._permuted("permutation", x, 0)
        return placed(_draw(self, "permutation", x))

    def choice(
        self, a: TensorLike, size: ShapeLike | None = None, replace: bool = True, p: TensorLike | None = None
    ) -> Any:
        """A sample from a vector, or from `arange(a)`, with probabilities `p`. A tensor stays on its device."""
        if not _is_population(a):
            return placed(_draw(self, "choice", a, size, replace, p))
        if a.ndim != 1:
            raise ValueError(f"choice: expected a vector, got shape {a.shape}")
        return xp.take(a, _draw(self, "choice", len(a), size, replace, p))


class Generator(_Source):
    """NumPy's generator. Its methods take tensors as parameters, and return tensors on the default device.

    It draws on the host, so no graph can hold it, and it refuses a parameter that is being differentiated.
    """

    __module__ = "gputensor.numpy.random"

    _host: np.random.Generator

    def __init__(self, bit_generator: np.random.BitGenerator) -> None:
        self._host = np.random.Generator(bit_generator)

    @property
    def bit_generator(self) -> np.random.BitGenerator:
        """NumPy's bit generator, which holds the state."""
        return self._host.bit_generator

    def spawn(self, n_children: int) -> list[Generator]:
        """New generators with independent streams."""
        return [Generator(child.bit_generator) for child in _draw(self, "spawn", n_children)]

    integers = _method(
        "integers", "low, high=None, size=None, dtype=int64, endpoint=False", "Integers from `low` to below `high`."
    )
    multivariate_hypergeometric = _method(
        "multivariate_hypergeometric", "colors, nsample, size=None, method='marginals'", "Counts by colour in a sample."
    )
    multivariate_normal = _method(
        "multivariate_normal", "mean, cov, size=None, check_valid='warn', tol=1e-08, *, method='svd'", "Normal vectors."
    )

    def _filling(self, name: str, out: Tensor | None, *args: object) -> object:
        if out is None:
            return placed(_draw(self, name, *args))
        out[...] = _draw(self, name, *args, out=np.empty(out.shape, out.dtype))
        return out

    def random(self, size: ShapeLike | None = None, dtype: DTypeLike = xp.float64, out: Tensor | None = None) -> Any:
        """Uniform draws from 0 up to, but without, 1."""
        return self._filling("random", out, size, dtype)

    def standard_normal(
        self, size: ShapeLike | None = None, dtype: DTypeLike = xp.float64, out: Tensor | None = None
    ) -> Any:
        """Normal draws with mean 0 and variance 1."""
        return self._filling("standard_normal", out, size, dtype)

    def standard_exponential(
        self,
        size: ShapeLike | None = None,
        dtype: DTypeLike = xp.float64,
        method: str = "zig",
        out: Tensor | None = None,
    ) -> Any:
        """Exponential draws with mean 1."""
        return self._filling("standard_exponential", out, size, dtype, method)

    def standard_gamma(
        self, shape: TensorLike, size: ShapeLike | None = None, dtype: DTypeLike = xp.float64, out: Tensor | None = None
    ) -> Any:
        """Gamma draws with scale 1."""
        return self._filling("standard_gamma", out, shape, size, dtype)

    def shuffle(self, x: TensorLike, axis: int = 0) -> None:
        """Reorders a tensor's slices along an axis, or a list, in place."""
        if _is_population(x):
            x[...] = self._permuted("shuffle", x, axis)
        else:
            _draw(self, "shuffle", x, axis)

    def permutation(self, x: TensorLike, axis: int = 0) -> Any:
        """A copy with its slices along an axis reordered, or a shuffled `arange(x)`. A tensor stays on its device."""
        if _is_population(x):
            return self._permuted("permutation", x, axis)
        return placed(_draw(self, "permutation", x, axis))

    def permuted(self, x: TensorLike, *, axis: int | None = None, out: Tensor | None = None) -> Tensor:
        """A copy with each line along an axis reordered on its own, or with all the elements reordered."""
        try:
            values = xp.asarray(x)
        except UnsupportedDataError:
            return _draw(self, "permuted", x, axis=axis, out=out)  # type: ignore[no-any-return]
        if out is not None and out.shape != values.shape:
            raise ValueError(f"permuted: out has shape {out.shape}, and x {values.shape}")
        places = _draw(self, "permuted", np.arange(values.size).reshape(values.shape), axis=axis)
        return deliver("permuted", xp.take(values, places), out)

    def choice(
        self,
        a: TensorLike,
        size: ShapeLike | None = None,
        replace: bool = True,
        p: TensorLike | None = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        """A sample of slices along an axis, or of `arange(a)`, with probabilities `p`. A tensor stays on its device."""
        if not _is_population(a):
            return placed(_draw(self, "choice", a, size, replace, p, axis, shuffle))
        count = a.shape[shapes.as_axis("choice", axis, a.ndim)]
        return xp.take(a, _draw(self, "choice", count, size, replace, p, shuffle=shuffle), axis=axis)


def default_rng(seed: Seed | Generator | np.random.Generator = None) -> Generator:
    """A generator with the stream of NumPy's for this seed. Given a generator, it carries on that one's stream.

    It draws on the host. `gputensor.random.default_rng` draws on the device, as part of a graph.
    """
    if isinstance(seed, Generator):
        return seed
    return Generator(np.random.default_rng(_on_host(check_seeded(seed))).bit_generator)


class _Global(RandomState):
    """NumPy's own global stream, so that one seed also settles the libraries that draw from it."""

    def __init__(self) -> None:
        self._host = np.random.mtrand._rand


GLOBAL = _Global()
