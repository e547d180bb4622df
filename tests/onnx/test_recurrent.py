"""RNN, GRU and LSTM, with open lengths and batches."""

import numpy as np
import pytest

import gputensor as gt
from gputensor.testing import check_grads

from .single_nodes import Input, Node, normal

GATES, HIDDEN = {"RNN": 1, "GRU": 3, "LSTM": 4}, 3
SEQUENCES, LENGTHS = Input(("t", "n", 2)), Input(("n",), "int32")


def weights(op, ways, dtype="float32"):
    width = GATES[op] * HIDDEN
    return [normal(ways, *shape, dtype=dtype) / 2 for shape in ((width, 2), (width, HIDDEN), (2 * width,))]


@pytest.mark.parametrize(
    ("op", "direction", "attributes"),
    [
        ("RNN", "reverse", {"activations": ["LeakyRelu"], "activation_alpha": [0.3]}),
        ("GRU", "bidirectional", {"linear_before_reset": 1}),
        ("GRU", "forward", {"activations": ["HardSigmoid", "Elu"], "activation_alpha": [0.3, 0.7], "clip": 0.6}),
        ("LSTM", "bidirectional", {}),
        ("LSTM", "forward", {"input_forget": 1, "clip": 0.4}),
    ],
)
def test_sequences_of_different_lengths(device, op, direction, attributes):
    ways, states = 1 + (direction == "bidirectional"), 1 + (op == "LSTM")
    rest = [*[Input((ways, "batch", HIDDEN))] * states, *[normal(ways, 3 * HIDDEN)] * (op == "LSTM")]
    settings = {"outputs": 1 + states, "hidden_size": HIDDEN, "direction": direction}
    node = Node(op, SEQUENCES, *weights(op, ways), LENGTHS, *rest, **settings, **attributes)
    for time, lengths in ((5, [4, 0, 5, 1]), (2, [1])):
        initial = [normal(ways, len(lengths), HIDDEN) + n for n in range(states)]
        node.check(normal(time, len(lengths), 2), np.int32(lengths), *initial)


def test_the_batch_may_come_first():
    """ONNX Runtime has only the other layout."""
    operands, settings = weights("LSTM", 2), {"outputs": 3, "hidden_size": HIDDEN, "direction": "bidirectional"}
    usual, swapped = (
        Node("LSTM", SEQUENCES, *operands, None, Input((None, None, HIDDEN)), layout=n, **settings) for n in (0, 1)
    )
    x, initial = normal(5, 4, 2), normal(2, 4, HIDDEN)
    usual.check(x, initial)
    for found, wanted in zip(swapped(x.swapaxes(0, 1), initial.swapaxes(0, 1)), usual(x, initial), strict=True):
        np.testing.assert_allclose(found.numpy(), np.moveaxis(wanted.numpy(), -2, 0), atol=1e-6, strict=True)


def test_gradient():
    stored = weights("LSTM", 1, "float64")
    given = [Input(each.shape, "float64") for each in stored]
    node = Node("LSTM", SEQUENCES._replace(dtype="float64"), *given, LENGTHS, outputs=3, direction="reverse")
    operands = [gt.asarray(each) for each in (normal(3, 2, 2, dtype="float64"), *stored)]
    check_grads(lambda *operands: node(*operands, np.int32([3, 2])), operands, order=1)
