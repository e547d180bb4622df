"""Teaches other libraries to take tensors, where they offer no protocol for it. Nothing else about them changes."""

from . import pandas, sparse, xarray
from .importing import when_imported

when_imported("pandas", pandas.adapt)
when_imported("scipy.sparse", sparse.adapt)
when_imported("xarray", xarray.adapt)
