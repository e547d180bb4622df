"""What the records do not reach: inputs that cuFFT mistreats, frequencies, and NumPy's spellings."""

import numpy as np
import pytest

import gputensor as gt
from gputensor.numpy import fft as numpy_fft

from ..support import assert_same

SIGNAL = np.random.default_rng(0).standard_normal((3, 4, 6))
SPECTRUM = SIGNAL + 1j * SIGNAL[::-1]


def assert_close(actual, expected):
    assert_same(actual, expected, 16, atol=1e-13)


def test_the_modules_hold_their_names_and_no_others():
    for module in (gt.fft, numpy_fft):
        assert {name for name in vars(module) if not name.startswith("_")} == set(module.__all__)
    assert set(numpy_fft.__all__) == {name for name in np.fft.__all__ if callable(getattr(np.fft, name))}


@pytest.mark.parametrize("size", [10, 11])
def test_irfft_ignores_impossible_imaginary_parts_and_spares_its_input(device, size):
    x = gt.asarray(SPECTRUM, copy=True)
    assert_close(gt.fft.irfft(x, n=size), np.fft.irfft(SPECTRUM, size))
    assert_same(x, SPECTRUM)


def test_rfft_takes_a_view_at_an_odd_offset(device):
    assert_close(gt.fft.rfft(gt.asarray(SIGNAL.ravel())[1:9]), np.fft.rfft(SIGNAL.ravel()[1:9]))


def test_transforms_on_two_streams(cuda):
    import cupy

    x, results = gt.asarray(SPECTRUM), []
    for stream in (cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)):
        with gt.Context(stream=stream):
            results.append(gt.fft.fft(x))
    for result in results:
        assert_close(result, np.fft.fft(SPECTRUM))


def test_a_transform_does_not_wait(simulator):
    x = gt.asarray(SIGNAL)
    with simulator.count() as counts:
        gt.fft.irfftn(gt.fft.rfftn(x))
    assert counts.syncs == 0


def test_an_empty_axis_is_padded_with_zeros(device):
    """NumPy is no reference here: its `irfft` reads beyond the input."""
    assert_same(gt.fft.irfft(SPECTRUM[0, :0], n=4, axis=0), np.zeros((4, 6)))
    assert_same(gt.fft.rfft(SIGNAL[0, :0], n=4, axis=0), np.zeros((3, 6), complex))


def test_no_axes(device):
    x = gt.asarray(SPECTRUM, copy=True)
    gt.fft.fftn(x, axes=())[...] = 0
    assert_same(gt.fft.fftn(x, axes=()), SPECTRUM)
    assert_same(gt.fft.fftshift(2.0), 2.0)
    for call in (lambda: gt.fft.rfftn(SIGNAL, axes=()), lambda: gt.fft.fft(1.0)):
        with pytest.raises(IndexError):
            call()


def test_bad_input(device):
    for name in ("rfft", "rfftn", "ihfft"):
        with pytest.raises(TypeError, match=f"{name} is not defined for complex128"):
            getattr(gt.fft, name)(SPECTRUM)
    for call in (lambda: gt.fft.fft([]), lambda: gt.fft.irfft([1j]), lambda: gt.fft.fftfreq(2.5)):
        with pytest.raises(ValueError):
            call()
    with pytest.raises(TypeError, match="floating-point"):
        gt.fft.fftfreq(4, dtype=gt.int64)


def test_half_precision_computes_in_float32():
    for dtype in (gt.float16, gt.bfloat16):
        half = gt.astype(gt.asarray(SIGNAL), dtype)
        wide = gt.astype(half, gt.float32)
        assert_same(gt.fft.fft(half), gt.fft.fft(wide).numpy())
        assert_same(gt.fft.rfft(half), gt.fft.rfft(wide).numpy())
        assert_same(gt.fft.irfft(half), gt.astype(gt.fft.irfft(wide), dtype).numpy())


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
def test_frequencies(device, name):
    for size in (1, 6, 7):
        expected = getattr(np.fft, name)(size, 0.3)
        assert_same(getattr(numpy_fft, name)(size, 0.3), expected)
        assert_same(getattr(gt.fft, name)(size, d=gt.asarray(0.3)), expected)
    on_cpu = getattr(gt.fft, name)(7, d=0.3, dtype=gt.float32, device="cpu")
    assert on_cpu.device == "cpu"
    assert_same(on_cpu, expected.astype(np.float32))


@pytest.mark.parametrize("name", [name for name in numpy_fft.__all__ if not name.endswith(("freq", "shift"))])
def test_numpys_spellings(device, name):
    ours, theirs = getattr(numpy_fft, name), getattr(np.fft, name)
    assert_close(ours(SIGNAL.tolist()), theirs(SIGNAL))
    arguments = (5, 1, "ortho") if name.endswith("fft") else ((5, 3), (2, 0), "ortho")
    expected = theirs(SIGNAL, *arguments)
    out = gt.empty(expected.shape, dtype=expected.dtype)
    assert ours(SIGNAL, *arguments, out=out) is out
    assert_close(out, expected)
    with pytest.raises(ValueError, match="out has shape"):
        ours(SIGNAL, out=out)


def test_sizes_without_axes_take_the_last_ones(device):
    assert_close(numpy_fft.fftn(SIGNAL, (2, 7)), np.fft.fftn(SIGNAL, (2, 7), (1, 2)))


def test_shifts_take_positional_axes(device):
    assert_same(numpy_fft.fftshift(SIGNAL.tolist(), 0), np.fft.fftshift(SIGNAL, 0))
    assert_same(numpy_fft.ifftshift(SIGNAL, (0, 1)), np.fft.ifftshift(SIGNAL, (0, 1)))
