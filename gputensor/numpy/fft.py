"""`numpy.fft` on tensors."""

# The lists of names are packed, and not one to a line.
# ruff: noqa: I001

# fmt: off
from . import _borrowing, _routing
from ._fft import (
    fft, fft2, fftfreq, fftn, fftshift, hfft, ifft, ifft2, ifftn, ifftshift, ihfft, irfft, irfft2, irfftn, rfft, rfft2,
    rfftfreq, rfftn,
)

__all__ = [
    "fft", "ifft", "fft2", "ifft2", "fftn", "ifftn", "rfft", "irfft", "rfft2", "irfft2", "rfftn", "irfftn", "hfft",
    "ihfft", "fftfreq", "rfftfreq", "fftshift", "ifftshift",
]
# fmt: on

_routing.route_functions(globals())
_borrowing.borrow_the_rest(__name__)
