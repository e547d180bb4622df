"""Fourier transforms and mel filters, with open sizes."""

import numpy as np
import pytest

from .single_nodes import Input, Node, normal


@pytest.mark.parametrize(
    ("parts", "length", "inverse", "onesided"), [(1, None, 0, 1), (2, 8, 0, 0), (2, None, 1, 0), (2, None, 1, 1)]
)
def test_dft(device, parts, length, inverse, onesided):
    node = Node("DFT", Input(("n", "t", parts)), length, opset=17, inverse=inverse, onesided=onesided)
    node.check(normal(2, 5, parts))
    node.check(normal(1, 9, parts))


@pytest.mark.parametrize("length", [5, 8])
def test_an_inverse_of_half_a_spectrum_is_cut_or_filled_up_as_in_numpy(length):
    node = Node("DFT", Input(("n", "t", 2)), length, opset=20, inverse=1, onesided=1)
    for x in (normal(2, 2, 2), normal(1, 7, 2)):
        wanted = np.fft.irfft(x[..., 0] + 1j * x[..., 1], length)[..., None]
        np.testing.assert_allclose(node(x)[0].numpy(), wanted, atol=1e-6, strict=True)


@pytest.mark.parametrize(("parts", "window"), [(1, normal(8)), (2, None)])
def test_stft(device, parts, window):
    node = Node("STFT", Input(("n", "t", parts)), 3, window, 8, onesided=2 - parts)
    node.check(normal(1, 8, parts))
    node.check(normal(2, 30, parts))


def test_mel_weight_matrix(device):
    node = Node("MelWeightMatrix", 80, 400, 16_000, Input(()), np.float32(7600))
    node.check(np.array(0, np.float32))
    node.check(np.array(125, np.float32))
