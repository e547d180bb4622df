"""Renders a kernel as CUDA C++: the `Body` that the hand-written loops in `kernels/` are given."""

from __future__ import annotations

import enum
import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..._codegen.kernel import Kernel
from ..._core import dtypes, scalar
from ..._core.dtypes import KIND, DType
from ..._core.scalar import Complex, Scalar, Value

# Contraction would fuse the user's multiply and add, and change the rounding.
OPTIONS = ("--std=c++17", "--fmad=false")

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^", "shl": "<<"}
_OPERATORS |= {"shr": ">>", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_FLOAT_FUNCTIONS = {"exp": "exponential", "abs": "fabs", "rem": "fmod", "neg": "-"}
_INTEGER_FUNCTIONS = {"pow": "integer_power", "multiply_high": "__umulhi"}


class AccessMode(enum.Enum):
    """Each is named after the function that reads it, in access.cuh or map.cuh."""

    DENSE = "read_dense"
    REPEATED = "read_repeated"
    VALUE = "read_value"
    STRIDED = "fetch"
    TILED = "from_tile"


@functools.cache
def header(name: str) -> str:
    package = Path(__file__).parents[2]
    folder = package / "_kernels"  # in a wheel; in a checkout they lie beside the package
    text = ((folder if folder.is_dir() else package.parent / "kernels") / f"{name}.cuh").read_text(encoding="utf-8")
    return re.sub(r'#include "(\w+)\.cuh"', lambda found: header(found[1]), text)


def program(name: str, loops: str, body: str, parameters: Sequence[str], call: str, threads: int) -> str:
    """A whole source file, whose entry point passes its parameters to a function in the header `loops`."""
    fields = " ".join(f"{kind} p{index};" for index, kind in enumerate(parameters))
    arguments = ", ".join(f"arguments.p{index}" for index in range(len(parameters)))
    return "\n".join(
        [
            *map(header, ("types", "access", "relu", "exp", "ndtr", loops)),
            body,
            "#ifndef RESIDENT  // the blocks that must fit one multiprocessor\n#define RESIDENT 1\n#endif",
            "#ifdef GATED  // a turn of a loop, which does nothing once the loop has ended",
            f"struct Arguments {{ Operand gate; {fields} }};\n#else\nstruct Arguments {{ {fields} }};\n#endif\n",
            f'extern "C" __global__ void __launch_bounds__({threads}, RESIDENT) {name}(const Arguments arguments) {{',
            "#ifdef GATED\n    if (!*arguments.gate.pointer<u8>()) return;\n#endif",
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
        return sources[name].format(index) + ("" if part is None else (".real", ".imag")[part])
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


def planes(dtype: DType) -> int:
    """The 32-bit words that an element takes in a tile."""
    return -(-dtype.itemsize // 4)


def _fetching(kernel: Kernel, accesses: Sequence[AccessMode]) -> list[str]:
    """The statements that fill a map's `Inputs`. What guards need comes first, so that they wait for nothing else."""
    inputs = [value for value in kernel.values if value.instruction == "input"]
    guards = {value.detail[0]: value.arguments[0] for value in inputs if value.arguments}
    masks = [value.detail[0] for value in scalar.in_order(guards.values()) if value.instruction == "input"]
    statements = []
    for n in dict.fromkeys([*masks, *guards, *range(len(kernel.inputs))]):
        operand = f"operands.each[{n}]"
        if n in guards:
            code, [holds] = _statements([guards[n]], 12, input="inputs.x{}[lane]")
            test = f"lanes_where<Width>([&](int lane) {{\n{code}            return {holds};\n        }})"
            statements.append(f"inputs.x{n}.fetch({operand}, {n}, at, {test});")
        elif accesses[n] is AccessMode.STRIDED:
            statements.append(f"inputs.x{n}.fetch({operand}, {n}, at);")
        elif accesses[n] is not AccessMode.TILED:
            read = f"{accesses[n].value}<{memory_type(kernel.inputs[n])}, Width>"
            statements.append(f"inputs.x{n} = {read}({operand}, at.offsets[{n}]);")
    return statements


def _method(name: str, parameters: str, statements: Iterable[str]) -> str:
    """A member of a map's `Body`. `at` is the thread's `Lanes`, or their `Slots` in a tile."""
    lines = "".join(f"        {each}\n" for each in statements)
    signature = f"static __device__ __forceinline__ void {name}(Inputs<Width> &inputs, {parameters}const Where &at)"
    return f"    template <int Width, class Where>\n    {signature} {{\n{lines}    }}\n"


def map_body(kernel: Kernel, accesses: Sequence[AccessMode]) -> str:
    kinds = ["Fetched" if access in (AccessMode.STRIDED, AccessMode.TILED) else "Pack" for access in accesses]
    fields = [f"{kinds[n]}<{memory_type(dtype)}, Width> x{n};" for n, dtype in enumerate(kernel.inputs)]
    code, values = _statements(kernel.results, 12, input="inputs.x{}[lane]")
    outputs = range(len(fields), len(fields) + len(values))
    # Lanes that do not exist are computed too, without a branch, unless they might report an error.
    skip = " if (!at.has(lane)) continue;" * any(value.instruction == "fault" for value in kernel.values)
    stores = [
        *(f"Pack<{memory_type(each.dtype)}, Width> y{n};" for n, each in zip(outputs, kernel.results)),
        "#pragma unroll",
        f"for (int lane = 0; lane < Width; ++lane) {{{skip}",
        f"    const i64 position = at.position(lane);\n{code.rstrip()}",
        *(f"    y{n}.lane[lane] = {value};" for n, value in zip(outputs, values)),
        "}",
        *(f"at.put(operands.each[{n}], {n}, y{n});" for n in outputs if accesses[n] is AccessMode.STRIDED),
        *(f"write(operands.each[{n}], at.offsets[{n}], y{n});" for n in outputs if accesses[n] is AccessMode.DENSE),
    ]
    repeats = " || ".join(f"each == {n}" for n, access in enumerate(accesses) if access is AccessMode.REPEATED)
    tiled = [n for n, access in enumerate(accesses) if access is AccessMode.TILED]
    starts = [0, *itertools.accumulate(planes(kernel.inputs[n]) for n in tiled)]
    operands = "const Operands<Count + 1> &operands, "
    return f"""struct Body {{
    static constexpr int Count = {outputs.stop}, Planes = {starts[-1]};
    template <int Width> struct Inputs {{ {" ".join(fields)} }};

    static __device__ __forceinline__ bool repeats(int each) {{ return {repeats or "false"}; }}

{_method("load", operands, _fetching(kernel, accesses))}
{_method("store", operands, stores)}
{_method("load_tiled", operands, (f"inputs.x{n}.fetch(operands.each[{n}], {n}, at);" for n in tiled))}
{_method("to_tile", "", (f"inputs.x{n}.to_tile(at, {start});" for n, start in zip(tiled, starts)))}
{_method("from_tile", "", (f"inputs.x{n}.from_tile(at, {start});" for n, start in zip(tiled, starts)))}}};
"""


def state_fields(state: Sequence[Scalar]) -> str:
    return " ".join(f"{register_type(part.dtype)} s{index};" for index, part in enumerate(state))


@functools.lru_cache(maxsize=4096)
def scan_body(kernel: Kernel) -> str:
    assert kernel.folding is not None
    (combine, finish), sides = kernel.folding, {"left": "left.s{}", "right": "right.s{}"}
    return f"""struct Body {{
    using Input = {memory_type(kernel.inputs[0])};
    struct State {{ {state_fields(kernel.results)} }};
    using Result = {memory_type(finish.dtype)};

{function("State combine(const State &left, const State &right)", combine, braces=True, **sides)}
{function("Result finish(const State &left)", [finish], braces=False, **sides)}
{function("State start(Input x)", kernel.results, input="x")}}};
"""
