"""xarray is handed NumPy's arrays. It would otherwise keep a tensor, on which many of its methods fail."""

from __future__ import annotations

from .._core.tensor import Tensor
from .wrapping import Function, giving_plain, plain, wrap_function


def _taking_data(function: Function) -> Function:
    return lambda data, *args, **kwargs: function(plain(data) if type(data) is Tensor else data, *args, **kwargs)


def _giving_labels(function: Function) -> Function:
    """This gathers the arguments of `sel`, `interp` and their kin, by dimension."""

    def call(*args: object, **kwargs: object) -> object:
        found = function(*args, **kwargs)
        has_tensors = type(found) is dict and not {Tensor, slice}.isdisjoint(map(type, found.values()))
        return {name: plain(x) for name, x in found.items()} if has_tensors else found

    return call


def adapt() -> None:
    for module in ("core.variable", "core.dataarray", "structure.alignment"):
        wrap_function(f"xarray.{module}", "as_compatible_data", _taking_data)
    for module in ("core.variable", "core.dataarray", "core.dataset"):
        wrap_function(f"xarray.{module}", "either_dict_or_kwargs", _giving_labels)
    wrap_function("xarray", "Variable._item_key_to_tuple", giving_plain)
