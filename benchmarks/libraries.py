"""The libraries that are compared, each behind the few functions that the harness needs."""

import importlib.metadata
import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import gputensor as gt

OURS = "gputensor"


@dataclass(frozen=True)
class Library:
    name: str  # as it is imported
    xp: Any
    relu: Callable
    from_host: Callable  # always a copy, in memory that the library allocated
    to_host: Callable
    wait: Callable = lambda result: None  # for work that is not on the stream that is timed


NUMPY = Library("numpy", np, lambda x: np.maximum(x, 0), np.array, np.asarray)


def _ours(device):
    return Library(OURS, gt, gt.relu, lambda host: gt.asarray(host, device=device, copy=True), np.asarray)


def _torch(device):
    import torch

    if device != "cpu" and not torch.cuda.is_available():
        return None
    return Library(
        "torch", torch, torch.relu, lambda host: torch.tensor(host, device=str(device)), lambda x: x.cpu().numpy()
    )


def _jax(device):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes most of the GPU's memory
    import jax

    if device != "cpu" and jax.default_backend() != "gpu":
        return None
    place = jax.devices("cpu")[0] if device == "cpu" else jax.devices()[index_of(device)]
    return Library(
        "jax",
        jax.numpy,
        jax.nn.relu,
        lambda host: jax.numpy.array(host, device=place),
        np.asarray,
        jax.block_until_ready,
    )


def _cupy(device):
    if device == "cpu":
        return None
    import cupy

    cupy.cuda.Device(index_of(device)).use()
    return Library("cupy", cupy, lambda x: cupy.maximum(x, 0), cupy.array, cupy.asnumpy)


def _autograd(device):
    if device != "cpu":
        return None
    import autograd.numpy

    return Library("autograd", autograd.numpy, lambda x: autograd.numpy.maximum(x, 0), np.array, np.asarray)


_PEERS = {"numpy": lambda device: NUMPY, "torch": _torch, "jax": _jax, "cupy": _cupy, "autograd": _autograd}
PEERS = ("numpy", "torch", "jax", "cupy")  # those of a workload that names none


def version(name):
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:  # a bare checkout, or CuPy, which is named after its CUDA
        return importlib.import_module(name).__version__


def index_of(gpu):
    return int(str(gpu).partition(":")[2])


def available(device, peers=PEERS):
    """Ours, then each of these peers that is installed and runs on the device. NumPy always runs on the host."""
    loaded = [load(device) for name, load in _PEERS.items() if name in peers and importlib.util.find_spec(name)]
    return [_ours(device), *filter(None, loaded)]
