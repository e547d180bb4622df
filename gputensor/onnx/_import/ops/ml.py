"""The ops of the domain ai.onnx.ml that prepare numeric features or apply a linear model."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .... import linalg, nn
from ...._api import standard as xp
from ...._core.tensor import Tensor
from ...._importing import sizes
from ..table import Call, Ints, op


def _floats(x: Tensor) -> Tensor:
    return xp.astype(x, xp.float32, copy=False)


def _rows(x: Tensor) -> Tensor:
    """A vector is one sample."""
    return x[None] if x.ndim == 1 else x


def _by_feature(values: Sequence[float], x: Tensor, call: Call) -> Tensor:
    return sizes.broadcast_to(call.constant(np.array(values, x.dtype)), x.shape[-1:])


@op("ai.onnx.ml.ArrayFeatureExtractor")
def extract(x: Tensor, indices: Tensor) -> Tensor:
    return xp.take(_rows(x), xp.reshape(indices, (indices.size,)), axis=-1)


@op("ai.onnx.ml.Binarizer")
def binarize(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return xp.astype(x > threshold, x.dtype)


@op("ai.onnx.ml.FeatureVectorizer")
def vectorize(*features: Tensor, inputdimensions: Ints) -> Tensor:
    """Each is cut to its width, or filled up with zeros."""
    pairs = zip((_floats(_rows(x)) for x in features), inputdimensions, strict=True)
    return sizes.concat([sizes.with_size(sizes.padded(x, [(0, n - x.shape[1])]), 1, n) for x, n in pairs], 1)


@op("ai.onnx.ml.Imputer")
def impute(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
    call: Call,
) -> Tensor:
    old = replaced_value_float if imputed_value_floats else replaced_value_int64
    new = _by_feature(imputed_value_floats or imputed_value_int64s, x, call)
    return xp.where(xp.isnan(x) if math.isnan(old) else x == old, new, x)


@op("ai.onnx.ml.Normalizer")
def normalize(x: Tensor, *, norm: str = "MAX") -> Tensor:
    if norm == "MAX":
        divisor = xp.max(_floats(x), axis=-1, keepdims=True)
    else:
        divisor = linalg.vector_norm(_floats(x), axis=-1, keepdims=True, ord={"L1": 1, "L2": 2}[norm])
    return _floats(x) / xp.where(divisor == 0, 1, divisor)


@op("ai.onnx.ml.OneHotEncoder")
def one_hot(x: Tensor, *, cats_int64s: Ints, zeros: int = 1, call: Call) -> Tensor:
    if not zeros:
        raise NotImplementedError("with zeros=0 it must fail for an unknown category, which a graph cannot do")
    return _floats(xp.astype(x, xp.int64)[..., None] == call.constant(np.array(cats_int64s, np.int64)))


@op("ai.onnx.ml.Scaler")
def rescale(x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,), call: Call) -> Tensor:
    x = x if x.dtype == xp.float64 else _floats(x)
    return _floats((x - _by_feature(offset, x, call)) * _by_feature(scale, x, call))


def _scores(x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int, call: Call) -> Tensor:
    y = sizes.matmul(_floats(_rows(x)), call.constant(np.array(coefficients, np.float32).reshape(count, -1).T))
    return y + _by_feature(intercepts, y, call) if intercepts else y


def _transformed(scores: Tensor, transform: str) -> Tensor:
    if transform not in ("NONE", "LOGISTIC", "SOFTMAX"):
        raise NotImplementedError(f"gputensor lacks the post_transform {transform}")
    return scores if transform == "NONE" else nn.sigmoid(scores) if transform == "LOGISTIC" else nn.softmax(scores)


@op("ai.onnx.ml.LinearRegressor")
def regress(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
    call: Call,
) -> Tensor:
    if targets == 1 and post_transform != "NONE":
        raise NotImplementedError("it has a post_transform of one target, which ONNX Runtime would ignore")
    return _transformed(_scores(x, coefficients, intercepts, targets, call), post_transform)


@op("ai.onnx.ml.LinearClassifier")
def classify(
    x: Tensor,
    *,
    classlabels_ints: Ints,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
    call: Call,
) -> tuple[Tensor, Tensor]:
    if len(intercepts) != len(classlabels_ints) or len(intercepts) < 2:
        raise NotImplementedError("gputensor lacks the form that has no intercept and score for each of its classes")
    scores = _scores(x, coefficients, intercepts, len(intercepts), call)
    labels = xp.take(call.constant(np.array(classlabels_ints, np.int64)), xp.argmax(scores, axis=1))
    return labels, _transformed(scores, post_transform)
