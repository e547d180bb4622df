"""Optimisers, which update a container of parameters in place."""

from ._autodiff.clipping import clip_by_norm
from ._autodiff.optimisers import SGD, Adam

__all__ = ["SGD", "Adam", "clip_by_norm"]
