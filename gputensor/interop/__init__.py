"""Hands tensors, functions and their gradients to and from PyTorch and JAX."""

from ._arrays import to_jax, to_torch
from ._bridges import as_jax_function, as_torch_function, from_jax_function, from_torch_function

__all__ = ["as_jax_function", "as_torch_function", "from_jax_function", "from_torch_function", "to_jax", "to_torch"]
