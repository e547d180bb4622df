"""The devices that run kernels. Each kind registers itself here, and loads its libraries on first use."""

from .._core.device import PLATFORMS
from . import cpu, cuda

PLATFORMS.update(cpu=cpu, cuda=cuda)
