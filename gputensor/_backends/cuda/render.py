"""Renders a kernel as CUDA C++: the `Body` that the hand-written loops in `kernels/` are given."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Sequence
from pathlib import Path

from ..._core import dtypes, scalar
from ..._core.dtypes import KIND, DType
from ..._core.kernel import Folding, Kernel
from ..._core.scalar import Complex, Scalar, Value

# Contraction would fuse the user's multiply and add, and change the rounding.
OPTIONS = ("--std=c++17", "--fmad=false")

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^", "shl": "<<"}
_OPERATORS |= {"shr": ">>", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_FLOAT_FUNCTIONS = {"exp": "exponential", "abs": "fabs", "rem": "fmod", "neg": "-"}
_INTEGER_FUNCTIONS = {"pow": "integer_power", "multiply_high": "__umulhi"}


class Access(enum.Enum):
    """Each is named after its function in access.cuh."""

    DENSE = "read_dense"
    REPEATED = "read_repeated"
    VALUE = "read_value"
    GUARDED = "read_later"


@functools.cache
def header(name: str) -> str:
    package = Path(__file__).parents[2]
    folder = package / "_kernels"  # in a wheel; in a checkout they lie beside the package
    text = ((folder if folder.is_dir() else package.parent / "kernels") / f"{name}.cuh").read_text(encoding="utf-8")
    return re.sub(r'#include "(\w+)\.cuh"', lambda found: header(found[1]), text)


def program(name: str, loops: str, body: str, parameters: Sequence[str], call: str) -> str:
    """A whole source file, whose entry point passes its parameters to a function in the header `loops`."""
    fields = " ".join(f"{kind} p{index};" for index, kind in enumerate(parameters))
    arguments = ", ".join(f"arguments.p{index}" for index in range(len(parameters)))
    return "\n".join(
        [
            *map(header, ("types", "access", "relu", "exp", "ndtr", loops)),
            body,
            "#ifndef RESIDENT  // the blocks that must fit one multiprocessor\n#define RESIDENT 1\n#endif",
            f"struct Arguments {{ {fields} }};\n",
            f'extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT) {name}(const Arguments arguments) {{',
            f"    {call}({arguments});\n}}\n",
        ]
    )


def register_type(dtype: DType) -> str:
    kind = KIND[dtype]
    if kind == "c":
        return f"Complex<{register_type(dtypes.real_of(dtype))}>"
    if kind in "iu":
        return f"{kind}{8 * dtype.itemsize}"
    return {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name)


def memory_type(dtype: DType) -> str:
    # Another library's booleans may be any byte, which a C++ bool may not.
    return "u8" if dtype == dtypes.bool_ else register_type(dtype)


def expression(value: Value, arguments: list[str], sources: dict[str, str]) -> str:
    name, kind = value.instruction, register_type(value.dtype)
    if name == "position":
        return name
    if name in sources:
        index, part = value.detail
        text = sources[name].format(index)
        if arguments:  # a guard
            text = f"read_if({arguments[0]}, operands.each[{index}], offsets[{index}], {text})"
        return text + ("" if part is None else (".real", ".imag")[part])
    if name == "literal":
        bits = f"u{8 * value.dtype.itemsize}({value.detail:#x}ull)"
        return f"bitcast<{kind}>({bits})" if value.kind == "f" else bits
    if name == "select":
        return "{} ? {} : {}".format(*arguments)
    if name == "bitcast":
        return f"bitcast<{kind}>({arguments[0]})"
    if name == "cast":
        half = dtypes.is_half(value.dtype) or dtypes.is_half(value.arguments[0].dtype)
        return f"{'to_' * half}{kind}({arguments[0]})"
    if name == "fault":
        report = f"report(operands.each[Count], {value.detail}u, {', '.join(arguments[2:])})"
        return f"{arguments[0]}; if ({arguments[1]}) {report}"
    if value.kind in "iu" and name in ("add", "sub", "mul", "shl"):  # signed overflow is undefined, and must wrap
        arguments = [f"u{max(32, 8 * value.dtype.itemsize)}({argument})" for argument in arguments]
    if value.kind in "iu" and name == "rem":
        return " % ".join(arguments)
    if name in _OPERATORS:
        return f" {_OPERATORS[name]} ".join(arguments)
    return f"{(_FLOAT_FUNCTIONS if value.kind == 'f' else _INTEGER_FUNCTIONS).get(name, name)}({', '.join(arguments)})"


def _statements(results: Sequence[Scalar], indent: int = 8, **sources: str) -> tuple[str, list[str]]:
    """The code that computes the results, and an expression for each."""
    names: dict[Value, str] = {}
    lines = []
    for value in scalar.in_order(part for result in results for part in scalar.parts(result)):
        text = expression(value, [names[argument] for argument in value.arguments], sources)
        names[value] = f"v{len(names)}"
        lines.append(f"{' ' * indent}const {register_type(value.dtype)} {names[value]} = {text};\n")
    return "".join(lines), [
        f"{{{names[result.real]}, {names[result.imag]}}}" if isinstance(result, Complex) else names[result]
        for result in results
    ]


def function(signature: str, results: Sequence[Scalar], *, braces: bool = True, **sources: str) -> str:
    code, values = _statements(results, **sources)  # type: ignore[arg-type]
    returned = f"{{{', '.join(values)}}}" if braces else values[0]
    return f"    static __device__ __forceinline__ {signature} {{\n{code}        return {returned};\n    }}\n"


def _loading(kernel: Kernel, accesses: Sequence[Access], count: int) -> str:
    types = [memory_type(dtype) for dtype in kernel.inputs]
    fields = " ".join(f"Pack<{kind}, Width> x{index};" for index, kind in enumerate(types))
    reads = ",\n                ".join(
        f"{access.value}<{kind}, Width>(operands.each[{index}], offsets[{index}])"
        for index, (kind, access) in enumerate(zip(types, accesses))
    )
    return f"""    static constexpr int Count = {count};
    template <int Width> struct Inputs {{ {fields} }};

    template <int Width, typename Index>
    static __device__ __forceinline__ Inputs<Width> load(const Operands<Count + 1> &operands, const Index *offsets) {{
        return {{{reads}}};
    }}
"""


def map_body(kernel: Kernel, accesses: Sequence[Access]) -> str:
    first = len(kernel.inputs)
    code, values = _statements(kernel.results, 12, input="inputs.x{}.lane[lane]")
    dense = " || ".join(f"each == {index}" for index, access in enumerate(accesses) if access is Access.DENSE)
    outputs = range(first, first + len(values))
    packs = " ".join(f"Pack<{memory_type(each.dtype)}, Width> y{n};" for n, each in zip(outputs, kernel.results))
    return f"""struct Body {{
{_loading(kernel, accesses, first + len(values))}
    static __device__ __forceinline__ bool is_dense(int each) {{ return {dense}; }}

    template <int Width, typename Index>
    static __device__ __forceinline__ void store(const Operands<Count + 1> &operands, const Index *offsets,
                                                 const Inputs<Width> &inputs, i64 position) {{
        {packs}
#pragma unroll
        for (int lane = 0; lane < Width; ++lane, ++position) {{
{code}            {" ".join(f"y{n}.lane[lane] = {value};" for n, value in zip(outputs, values))}
        }}
        {" ".join(f"write(operands.each[{n}], offsets[{n}], y{n});" for n in outputs)}
    }}
}};
"""


def _folding(state: Sequence[Scalar], folding: Folding) -> str:
    fields = " ".join(f"{register_type(part.dtype)} s{index};" for index, part in enumerate(state))
    sides = {"left": "left.s{}", "right": "right.s{}"}
    return f"""    struct State {{ {fields} }};
    using Result = {memory_type(folding.finish.dtype)};

{function("State combine(const State &left, const State &right)", folding.combine, braces=True, **sides)}
{function("Result finish(const State &left)", [folding.finish], braces=False, **sides)}"""


def fold_body(kernel: Kernel) -> str:
    assert kernel.folding is not None
    signature = "State start(const Inputs<Width> &inputs, int lane, i64 position)"
    return f"""struct Body {{
{_loading(kernel, [Access.DENSE], 2)}
{_folding(kernel.results, kernel.folding)}
    template <int Width>
{function(signature, kernel.results, input="inputs.x{}.lane[lane]")}}};
"""


@functools.lru_cache(maxsize=4096)
def scan_body(kernel: Kernel) -> str:
    assert kernel.folding is not None
    return f"""struct Body {{
    using Input = {memory_type(kernel.inputs[0])};
{_folding(kernel.results, kernel.folding)}
{function("State start(Input x)", kernel.results, input="x")}}};
"""
