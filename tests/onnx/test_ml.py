"""The ops of the domain ai.onnx.ml, with an open number of samples."""

import functools

import numpy as np
import pytest

import gputensor as gt

from .single_nodes import Input, Node, normal

LINEAR = {"coefficients": normal(6).tolist(), "intercepts": [0.1, -0.2]}
node_of = functools.partial(Node, domain="ai.onnx.ml", opset=1)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Binarizer", {"threshold": 0.2}),
        ("FeatureVectorizer", {"inputdimensions": [5]}),
        ("Imputer", {"imputed_value_floats": [1.0, 2.0, 3.0]}),
        ("LinearClassifier", LINEAR | {"classlabels_ints": [4, 7], "post_transform": "LOGISTIC", "outputs": 2}),
        ("LinearRegressor", LINEAR | {"targets": 2, "post_transform": "SOFTMAX"}),
        ("Normalizer", {"norm": "MAX"}),
        ("Normalizer", {"norm": "L1"}),
        ("OneHotEncoder", {"cats_int64s": [1, 0, -1]}),
        ("Scaler", {"offset": [1.0, 2.0, 3.0], "scale": [2.0, 3.0, 4.0]}),
    ],
)
def test_features(op, attributes):
    node = node_of(op, Input(("n", 3)), **attributes)
    node.check(normal(5, 3))
    node.check(np.float32([[0, 0, 0], [-1, -2, -3]]))


@pytest.mark.parametrize("shape", [(4, 3), (3,)])
def test_array_feature_extractor(device, shape):
    node_of("ArrayFeatureExtractor", Input(("n", "m")[: len(shape)]), [2, 0]).check(normal(*shape))


def test_a_transform_that_we_lack_is_refused():
    with pytest.raises(gt.UnsupportedError, match="post_transform PROBIT"):
        node_of("LinearRegressor", Input(("n", 3)), targets=2, post_transform="PROBIT", **LINEAR)
