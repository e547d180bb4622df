"""The other frameworks, with the device under test as their default."""

import pytest

from ..exchange import jax_on, torch_on


@pytest.fixture
def torch(device):
    torch = torch_on(device)
    with torch.device(str(device)):
        yield torch


@pytest.fixture
def jax(device):
    jax, place = jax_on(device)
    with jax.default_device(place), jax.enable_x64(True):
        yield jax
