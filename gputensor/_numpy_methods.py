"""The methods of `Tensor` that are functions of `gputensor.numpy`, which loads when the first of them is used."""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from ._api import direct
from ._api import standard as xp
from ._api.host import run_on_host
from ._core.dtypes import DTypeLike, HostArray
from ._core.errors import UnsupportedDataError
from ._core.shapes import Axes, ShapeLike
from ._core.symbolic import SymNumber
from ._core.tensor import Tensor, TensorLike, extension

F = TypeVar("F", bound=Callable[..., Any])


class _LazyNumPy:
    def __getattr__(self, name: str) -> object:
        globals()["numpy"] = module = importlib.import_module(".numpy", __package__)
        return getattr(module, name)


if TYPE_CHECKING:
    from . import numpy
else:
    numpy = _LazyNumPy()


class _Function:
    """Stands for the function of its name, until that is needed and takes its place."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Tensor | None, owner: type) -> object:
        setattr(Tensor, self._name, function := getattr(numpy, self._name))
        return function.__get__(instance, owner)


for _name in (
    *("ravel", "squeeze", "swapaxes", "diagonal", "trace", "dot", "round", "nonzero", "take", "repeat"),
    *("sum", "prod", "max", "min", "mean", "var", "std", "argmax", "argmin", "cumsum", "cumprod"),
    *("searchsorted", "argsort", "argpartition"),
):
    setattr(Tensor, _name, _Function(_name))


def _direct(theirs: Callable[..., Any], positional: int = 1, *names: str) -> Callable[[F], F]:
    """Gives a method the direct path, on which NumPy's is given these arguments."""
    limits = direct.Limits(direct.SMALL, direct.SMALL)

    def shortened(ours: F) -> F:
        return cast(F, functools.wraps(ours)(direct.whole(theirs, limits, positional, names, ours)))

    return shortened


def _viewing(ours: F) -> F:
    return cast(F, functools.wraps(ours)(direct.viewer(ours)))


def _truth(name: str, dtype: object) -> DTypeLike:
    if dtype is not None and (isinstance(dtype, (Tensor, np.ndarray)) or np.dtype(np.bool_) != dtype):
        raise TypeError(f"{name}: the second argument is a dtype, which must be bool; give an array as out=")
    return None if dtype is None else bool


def _is_subclass(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, np.ndarray) and kind is not np.ndarray


def _as_numpy(x: Tensor, method: str, *args: object) -> Any:
    return run_on_host(f"Tensor.{method}", lambda host, *rest: getattr(host, method)(*rest), (x, *args), {})


@extension
class _NumPyMethods(Tensor):
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: object, **kwargs: object) -> object:
        return numpy._protocols.call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Collection[type],
        args: tuple[object, ...],
        kwargs: dict[str, object],
        /,
    ) -> Any:
        return numpy._protocols.call_function(self, function, types, args, kwargs)

    @property
    def flags(self) -> Any:
        """Whether the memory is contiguous, writeable and so on."""
        return numpy._attributes.Flags(self)

    def setflags(self, write: bool | None = None, align: bool | None = None, uic: bool | None = None) -> None:
        """With `write=False`, makes this tensor and its later views read-only for good."""
        if uic or (align is not None and bool(align) != self.flags.aligned):
            raise ValueError("setflags: of a tensor's flags, only write can be changed")
        if write is not None:
            self.flags.writeable = write

    def get(self, stream: object = None, order: str = "C", out: HostArray | None = None) -> HostArray:
        """A copy of the values as a NumPy array, as in CuPy."""
        return numpy.asnumpy(self, stream, order, out)

    def tobytes(self, order: str = "C") -> bytes:
        """The bytes of the elements. It waits for the device."""
        return bytes(self.ravel(order)._read("tobytes").tobytes())

    def __bytes__(self) -> bytes:
        # Python would otherwise make one byte of each element. An integer scalar is a length, as in NumPy.
        return bytes(int(self)) if not self.ndim and self.dtype.kind in "iu" else bytes(self.tobytes())

    def tofile(self, fid: Any, /, sep: str = "", format: str = "%s") -> None:
        """Writes the elements to a file: raw, or with `sep` as text. It waits for the device."""
        self._read("tofile").tofile(fid, sep, format)

    @_direct(lambda a, dtype: a.astype(dtype, "C", "safe"), 2)
    def astype(
        self, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> Tensor:
        """The values converted to another dtype. For one that no tensor has, the result is a NumPy array."""
        try:
            if order == "K" and casting == "unsafe":
                return xp.astype(self, dtype, copy=copy)
            return numpy._creation.converted(self, dtype, order, casting, copy)
        except UnsupportedDataError:
            return _as_numpy(self, "astype", dtype, order, casting)  # type: ignore[no-any-return]

    @_direct(np.ndarray.copy)
    def copy(self, order: str = "C") -> Tensor:
        """A contiguous copy."""
        return xp.astype(self, self.dtype) if order == "C" else numpy.copy(self, order)

    def fill(self, value: TensorLike) -> None:
        """Sets every element to a scalar."""
        if numpy.ndim(value):
            raise ValueError("fill: the value must be a scalar")
        self[...] = value

    @property
    def flat(self) -> Any:
        """The elements in C order, to iterate over, read and write."""
        return numpy._attributes.Flat(self)

    @flat.setter
    def flat(self, value: TensorLike) -> None:
        self.flat[...] = value

    def view(self, dtype: DTypeLike = None, type: object = None) -> Tensor:
        """Another tensor over the same memory. As another dtype it is read-only, and has no gradient."""
        if _is_subclass(dtype) or _is_subclass(type):
            return _as_numpy(self, "view", *[each for each in (dtype, type) if each is not None])  # type: ignore[no-any-return]
        if type not in (None, Tensor, np.ndarray):
            raise ValueError(f"view: type must be an array class, not {type}")
        try:
            return numpy._shaping.view(self, dtype)
        except UnsupportedDataError:
            return _as_numpy(self, "view", dtype)  # type: ignore[no-any-return]

    shape = property(vars(Tensor)["shape"].fget, lambda self, shape: numpy._in_place.set_shape(self, shape))

    def resize(self, *new_shape: Any, refcheck: bool = True) -> None:
        """Changes the shape in place, dropping elements or adding zeros. To change its size, it must have no views."""
        if new_shape not in ((), (None,)):
            numpy._in_place.resize(self, new_shape[0] if len(new_shape) == 1 else new_shape)

    def to_numpy(self) -> HostArray:
        """`numpy.asarray(self)`, under the name by which Matplotlib and others ask for it."""
        return np.asarray(self)

    def byteswap(self, inplace: bool = False) -> Any:
        """The elements with their bytes reversed. It runs on the host."""
        return _as_numpy(self, "byteswap", inplace)

    def getfield(self, dtype: DTypeLike, offset: int = 0) -> Any:
        """Some of each element's bytes as another dtype. It runs on the host."""
        return _as_numpy(self, "getfield", dtype, offset)

    def setfield(self, val: object, /, dtype: DTypeLike, offset: int = 0) -> None:
        """Overwrites some of each element's bytes. It runs on the host."""
        _as_numpy(self, "setfield", val, dtype, offset)

    def dump(self, file: Any) -> None:
        """Pickles the values to a file, as a NumPy array."""
        self._read("dump").dump(file)

    def dumps(self) -> bytes:
        """The pickle of the values as a NumPy array."""
        return self._read("dumps").dumps()

    @_viewing
    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        """The same elements in another shape: a view where the strides allow one."""
        sizes = shape[0] if len(shape) == 1 else shape
        return xp.reshape(self, sizes, copy=copy) if order == "C" else numpy.reshape(self, sizes, order, copy=copy)

    @_viewing
    def transpose(self, *axes: ShapeLike | None) -> Tensor:
        """A view with the axes in this order, by default reversed."""
        return numpy.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @_direct(np.ndarray.flatten)
    def flatten(self, order: str = "C") -> Tensor:
        """A copy of the elements as a vector."""
        return xp.reshape(numpy._shaping.in_order("flatten", self, order), (self.size,), copy=True)

    def clip(
        self, min: TensorLike | None = None, max: TensorLike | None = None, out: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        """The values limited to a range."""
        return numpy.clip(self, min, max, out, **kwargs)

    # These three take their positional arguments otherwise than the functions of their names.

    def choose(self, *choices: Any, out: Tensor | None = None, mode: str = "raise") -> Tensor:
        """Each element from the choice that this tensor names for it. They are the arguments, or one sequence."""
        if not choices:
            raise TypeError("choose: give the choices, as arguments or as one sequence")
        return numpy.choose(self, choices[0] if len(choices) == 1 else choices, out, mode)

    @_direct(np.ndarray.all, 2, "axis", "keepdims")
    def all(
        self,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: Tensor | None = None,
        keepdims: bool = False,
        *,
        where: TensorLike = True,
    ) -> Tensor:
        """Whether every element over the axes is nonzero."""
        if dtype is None and out is None and where is True:
            return numpy.all(self, axis, keepdims=keepdims)
        return numpy.logical_and.reduce(self, axis, _truth("all", dtype), out, keepdims, None, where)

    @_direct(np.ndarray.any, 2, "axis", "keepdims")
    def any(
        self,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: Tensor | None = None,
        keepdims: bool = False,
        *,
        where: TensorLike = True,
    ) -> Tensor:
        """Whether some element over the axes is nonzero."""
        if dtype is None and out is None and where is True:
            return numpy.any(self, axis, keepdims=keepdims)
        return numpy.logical_or.reduce(self, axis, _truth("any", dtype), out, keepdims, None, where)

    def put(self, indices: TensorLike, values: TensorLike, mode: str = "raise") -> None:
        """Writes values at places of the flattened tensor."""
        numpy.put(self, indices, values, mode)

    def compress(self, condition: TensorLike, axis: int | None = None, out: Tensor | None = None) -> Tensor:
        """The slices for which a vector is nonzero. It waits for the device."""
        return numpy.compress(condition, self, axis, out)

    def sort(self, axis: int = -1, kind: str | None = None, order: None = None, *, stable: bool | None = None) -> None:
        """Sorts along an axis, in place."""
        self[...] = numpy.sort(self, operator.index(axis), kind, order, stable=stable)

    def partition(self, kth: ShapeLike, axis: int = -1, kind: str = "introselect", order: None = None) -> None:
        """Puts the `kth` element of each line in its sorted place, with none larger before it, in place."""
        self[...] = numpy.partition(self, kth, operator.index(axis), kind, order)


setattr(SymNumber, "__array_ufunc__", Tensor.__array_ufunc__)  # noqa: B010
