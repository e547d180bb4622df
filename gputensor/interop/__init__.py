"""Hands tensors, functions and their gradients to and from PyTorch and JAX, and reads TensorFlow's models."""

from ._arrays import to_jax, to_torch
from ._bridges import as_jax_function, as_torch_function, from_jax_function, from_torch_function
from ._saved_model import load_saved_model

__all__ = [
    "as_jax_function",
    "as_torch_function",
    "from_jax_function",
    "from_torch_function",
    "load_saved_model",
    "to_jax",
    "to_torch",
]
