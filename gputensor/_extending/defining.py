"""Users' own primitives: from an expression of other ops, or from a NumPy function and a CUDA kernel."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._api.operands import beside, device_of, promoted, weak_type
from .._autodiff.nodes import TapeNode
from .._autodiff.transforms import Recording, fitted
from .._compiler import passes
from .._compiler.legalise import is_map
from .._core import dtypes, scalar, schema, shapes
from .._core.backend import HostArray
from .._core.containers import Tree, map_leaves
from .._core.device import cpu
from .._core.dispatch import Results
from .._core.dtypes import KIND, DType, DTypeLike, Table, as_dtype, float32, is_half, only, result_type, widened
from .._core.op import Attributes, Elementwise, Op, Primitive, Rule
from .._core.scalar import Scalar
from .._core.settings import using
from .._core.shapes import Shaped, Spec
from .._core.symbolic import SymNumber
from .._core.tensor import READ_ONLY, Tensor, TensorLike
from .._ir.ir import NUMBER, Program
from .._ir.traced import Result
from .._ir.tracing import Trace, trace_function
from .._ops import basic, views
from . import libraries
from .raw import RawSource

T = TypeVar("T")
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class _OpSignature:
    """A function's positional parameters are an op's inputs, and its keyword-only ones the attributes."""

    def __init__(self, name: str, function: Callable[..., object]) -> None:
        if isinstance(function, np.ufunc):  # whose other parameters, such as `out`, are no inputs
            found = [inspect.Parameter(f"x{n + 1}", inspect.Parameter.POSITIONAL_ONLY) for n in range(function.nin)]
        else:
            found = list(inspect.signature(function).parameters.values())
        self._name, self._positional = name, inspect.Signature([each for each in found if each.kind in _POSITIONAL])
        self.whole, self.inputs = inspect.Signature(found), list(self._positional.parameters)
        self.attributes = {each.name: each.default for each in found if each.kind is each.KEYWORD_ONLY}
        if not self.inputs or len(self.inputs) + len(self.attributes) < len(found):
            raise TypeError(f"{name}: its function needs a parameter for each input, and no *args or **kwargs")

    def split(self, given: tuple[T, ...], keywords: dict[str, object]) -> tuple[tuple[T, ...], Attributes]:
        """The operands and the attributes of a call."""
        if len(given) != len(self.inputs):
            try:
                bound = self._positional.bind(*given, **{x: keywords.pop(x) for x in self.inputs if x in keywords})
            except TypeError as error:
                raise TypeError(f"{self._name} takes the inputs {self.inputs}: {error}") from None
            bound.apply_defaults()
            given = bound.args
        return given, _attributes(self._name, self.attributes, keywords) if keywords or self.attributes else {}


def _attributes(name: str, defaults: dict[str, object], given: dict[str, object]) -> Attributes:
    def plain(key: str, value: object) -> object:
        if isinstance(value, (tuple, list)):
            return tuple(plain(key, each) for each in value)
        if value is inspect.Parameter.empty:
            raise TypeError(f"{name}: the attribute {key!r} is missing")
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or isinstance(value, (bool, int, float, str, SymNumber)):
            return value
        raise TypeError(f"{name}: {key} must be a number, a string or a tuple of them, not a {type(value).__name__}")

    if unknown := given.keys() - defaults.keys():
        raise TypeError(f"{name} takes the attributes {list(defaults)}, not {sorted(unknown)}")
    return {key: plain(key, value) for key, value in (defaults | given).items()}


def _rule(name: str, gradient: Callable[..., Tree], *, broadcasts: bool) -> Rule:
    def rule(
        g: Any,
        all_inputs: tuple[Tensor, ...],
        all_attributes: Attributes,
        wanted: tuple[bool, ...],
        out_specs: Sequence[Spec],
        /,
    ) -> list[Tensor | None]:
        def given(each: Tensor | None, spec: Spec) -> Tensor:
            view = views.alias.dispatch((basic.filled(0, *spec, all_inputs[0].device) if each is None else each,))
            return view._freeze()

        cotangent = tuple(map(given, g, out_specs)) if type(g) is tuple else given(g, out_specs[0])
        inputs = [basic.full(x, shape=()) if x._is_constant else x for x in all_inputs]
        if broadcasts:
            inputs = [views.spread(x, g.shape) for x in inputs]
        found = gradient(cotangent, *inputs, **all_attributes)
        found = found if isinstance(found, (tuple, list)) else (found,)
        if len(found) != len(inputs):
            raise ValueError(f"{name}: its gradient must return {len(inputs)} cotangents, one for each input")
        # Views, so that the tape takes over nothing that the user's code may have kept.
        return [
            views.alias.dispatch((fitted(f"{name}: its gradient", TapeNode(x), each),))
            if is_wanted and each is not None
            else None
            for x, each, is_wanted in zip(inputs, found, wanted)
        ]

    return rule


def _published(op: Op, call: Callable[..., T], signature: _OpSignature) -> Callable[..., T]:
    call.__signature__ = signature.whole  # type: ignore[attr-defined]
    call.__name__ = call.__qualname__ = op.name
    call.__doc__, call.__module__ = op.doc, "gputensor.ops"
    libraries.register(op, call)
    return call


def _doc(doc: str | None, function: Callable[..., object]) -> str:
    return doc or inspect.getdoc(function) or "A user's op."


def _expression(name: str, function: Callable[..., TensorLike], count: int, dtype: DType) -> Program:
    def prepare(trace: Trace) -> Callable[[], Tensor]:
        arguments = [trace.argument(Spec((), dtype), cpu(), READ_ONLY) for _ in range(count)]
        return lambda: basic.copy(beside(name, function(*arguments), cpu()))

    with using(cpu()):
        traced = trace_function(prepare)
    program = passes.optimise(traced.program)
    if traced.captured or type(traced.outline) is not Result or program.outputs[0].shape:
        raise ValueError(f"{name}: its function must make one element from one of each input, and capture no tensor")
    for node in program.nodes:
        fits = not isinstance(node.attributes["value"], SymNumber) if node.op is NUMBER else is_map(node)
        if not fits or "shape" in node.attributes:
            raise ValueError(f"{name}: its function uses {node.op.name}, which a kernel cannot do element by element")
    return program


def elementwise(
    name: str,
    function: Callable[..., TensorLike],
    *,
    gradient: Callable[..., Tree] | None = None,
    doc: str | None = None,
) -> Callable[..., Tensor]:
    """Makes one op of an expression of elementwise ones, and returns the function that calls it.

    Its operands broadcast and are promoted to one dtype. It is one kernel, and fuses like a built-in op. Half
    precision is computed in float32 and rounded once.

    Args:
        function: From one tensor for each input, to the result.
        gradient: From the result's cotangent and the inputs, to the cotangent of each input. By default,
            `function` is differentiated.
    """
    signature = _OpSignature(name, function)
    inputs = signature.inputs
    if attributes := list(signature.attributes):
        raise TypeError(f"{name}: an elementwise op has no attributes; make {attributes} inputs instead")
    programs: Table[DType, Program] = Table(lambda dtype: _expression(name, function, len(inputs), dtype))

    def taken(dtype: DType) -> DType | None:
        try:
            programs[widened(dtype)]
        except (TypeError, ValueError):
            return None
        return dtypes.CANONICAL[dtype]

    def result(dtype: DType) -> DType:
        wide: DType = programs[widened(dtype)].outputs[0].dtype
        return dtype if is_half(dtype) and wide == float32 else wide

    def form(*operands: Scalar) -> Scalar:
        program = programs[operands[0].dtype]
        known = dict(zip(program.inputs, operands))
        for node in program.nodes:
            if node.op is NUMBER:
                known[node] = scalar.literal(node.attributes["value"].item(), node.dtype)
            else:
                known[node] = node.op.expression(*[known[each] for each in node.inputs], **node.attributes)
        return known[program.outputs[0]]

    def derived(g: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
        def widely(*given: Tensor) -> Tensor:
            found = beside(name, function(*[basic.cast(x, widened(x.dtype)) for x in given]), g.device)
            return basic.cast(views.spread(found, g.shape), g.dtype)

        return Recording(name, widely, operands, {}, range(len(operands)), False).pull([g], last_use=True)

    with libraries.lock:
        libraries.check_name("elementwise", name)
        if taken(dtypes.int64) is None:
            programs[dtypes.float64]  # raises, if no usual dtype will do
        rule = _rule(name, gradient or derived, broadcasts=True)
        op = Elementwise(
            name,
            " ".join(inputs),
            _doc(doc, function),
            form=form,
            gradient=rule,
            numpy=None,
            domain=Table(taken),
            result=result,
            attributes={},
        )

        def call(*given: TensorLike, **keywords: object) -> Tensor:
            return op.dispatch(promoted(name, signature.split(given, keywords)[0], op.domain))

        return _published(op, call, signature)


def _specs(name: str, found: Any, dtype: DType) -> Any:
    """What a shape rule returned, as one spec or a tuple of them."""
    if hasattr(found, "dtype"):
        return Spec(shapes.as_shape(name, found.shape), as_dtype(found.dtype))
    if isinstance(found, (tuple, list)) and found:
        if all(hasattr(each, "shape") and not isinstance(each, np.generic) for each in found):
            return tuple(_specs(name, each, dtype) for each in found)
        if any(isinstance(each, (tuple, list)) for each in found):
            raise TypeError(f"{name}: its shape rule must return a shape, a TensorSpec or a list of TensorSpecs")
    return Spec(shapes.as_shape(name, found), dtype)


def define(
    name: str,
    *,
    numpy: Callable[..., Any],
    shape: Callable[..., object] | None = None,
    cuda: str | None = None,
    launch: Callable[..., Attributes] | None = None,
    gradient: Callable[..., Tree] | None = None,
    dtypes: Sequence[DTypeLike] = ("float32", "float64"),
    doc: str | None = None,
) -> Callable[..., Any]:
    """Makes an op of a NumPy function and a CUDA kernel, and returns the function that calls it.

    Both are given C-contiguous inputs, which they must not change. Half precision is computed in float32.

    Args:
        numpy: The op on the CPU. Its positional parameters are the inputs, and its keyword-only ones the attributes.
        shape: From the inputs, of which only `shape` and `dtype` are known, and the attributes, to the result's
            shape, its `TensorSpec`, or a list of `TensorSpec`s. By default the result is like the first input,
            and a kernel's inputs must have one shape.
        cuda: Source with one `__global__` function. Its pointers are the inputs and then the results, and `T` is
            the first input's type. Its scalars are filled by name, from `launch`, the attributes, and `size`,
            the number of elements in the first result.
        launch: Takes what `shape` does, and returns a dict of further scalars. In it, `threads` (by default `size`),
            or `grid` and `block`, give the launch's shape, and `shared` its bytes of dynamic shared memory.
        gradient: From the result's cotangent, the inputs and the attributes, to the cotangent of each input.
        dtypes: Those that the first input may have.
    """
    signature = _OpSignature(name, numpy)
    allowed = [as_dtype(each) for each in dtypes]

    def infer(*given: Shaped, **attributes: object) -> Spec | tuple[Spec, ...]:
        specs = [Spec(each.shape, each.dtype) for each in given]
        if specs[0].dtype not in allowed:
            raise TypeError(f"{name} is not defined for {specs[0].dtype}, only for {', '.join(map(str, allowed))}")
        if cuda and not shape and any(spec.shape != specs[0].shape for spec in specs):
            # NumPy would broadcast them, where the kernel would read past the end of one.
            raise ValueError(
                f"{name}: its inputs have the shapes {[spec.shape for spec in specs]}; "
                "broadcast them first, or define it with a shape rule if its kernel expects them to differ"
            )
        return _specs(name, shape(*specs, **attributes), specs[0].dtype) if shape else specs[0]

    def on_host(*arrays: HostArray, **attributes: object) -> HostArray | tuple[HostArray, ...]:
        wanted, given = infer(*arrays, **attributes), [np.asarray(x, order="C").view() for x in arrays]
        for array in given:
            array.flags.writeable = False
        found = numpy(*given, **attributes)
        specs, found = ((wanted,), (found,)) if isinstance(wanted, Spec) else (wanted, found)
        got, promised = [np.shape(each) for each in found], [spec.shape for spec in specs]
        if got != promised:
            raise ValueError(f"{name}: its NumPy function gave the shapes {got}, and its shape rule {promised}")
        # Copies, since the function may have kept them.
        results = tuple(np.array(each, spec.dtype, order="C") for each, spec in zip(found, specs))
        return results[0] if isinstance(wanted, Spec) else results

    with libraries.lock:
        libraries.check_name("define", name)
        source = None if cuda is None else RawSource(name, cuda, launch)
        rule = _rule(name, gradient, broadcasts=False) if gradient else "none was given to gputensor.ops.define"
        op: Primitive[Results] = Primitive(
            name,
            " ".join(f"{each}:any" for each in signature.inputs),
            _doc(doc, numpy),
            infer=infer,
            gradient=rule,
            numpy=on_host,
            domain=only(*allowed),
            attributes=dict.fromkeys(signature.attributes, schema.plain),
        )
        op.signals, op.fallible = True, lambda operands, attributes: str(operands[0].device) == "cpu"
        op.cuda, op.devices = source, ("cpu", "cuda")[: 1 + bool(source)]

        def call(*arguments: TensorLike, **keywords: object) -> Tree:
            operands, attributes = signature.split(arguments, keywords)
            device = device_of(*operands)
            first, *rest = tensors = [beside(name, x, device) for x in operands]
            # A Python number takes the first input's dtype, as it does beside any op.
            for place, (x, given) in enumerate(zip(rest, operands[1:]), 1):
                kind = weak_type(given)
                keeps_dtype = kind is not None and kind is not bool and result_type([first.dtype, kind]) == first.dtype
                if keeps_dtype and KIND[x.dtype] == KIND[first.dtype]:
                    tensors[place] = basic.cast(x, first.dtype)
            if first.dtype in allowed or not is_half(first.dtype):
                return op.dispatch(tuple(tensors), attributes)
            found = op.dispatch(tuple(basic.cast(x, widened(x.dtype)) for x in tensors), attributes)
            return map_leaves(lambda y: basic.cast(y, first.dtype) if y.dtype == float32 else y, found)

        return _published(op, call, signature)
