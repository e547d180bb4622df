"""Random numbers that are made on the device, and are the same on every device."""

from ._api.generator import default_rng

__all__ = ["default_rng"]
