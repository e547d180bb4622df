"""Optimisers, which update a container of parameters in place."""

from ._autodiff.optimisers import SGD, Adam

__all__ = ["SGD", "Adam"]
