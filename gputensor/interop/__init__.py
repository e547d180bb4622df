"""Hands tensors to PyTorch and JAX, minding what each of them gets wrong about DLPack."""

from ._arrays import to_jax, to_torch

__all__ = ["to_jax", "to_torch"]
