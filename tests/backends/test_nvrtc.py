"""Compiles the kernels that ops really launch to machine code for each generation of GPU, and looks for spills."""

import functools
import itertools
import re

import numpy as np
import pytest

import gputensor as gt
from benchmarks import ptxas
from gputensor._ops.relu import relu_gradient

from ..support import FLOATS

ARCHITECTURES = [75, 80, 90, 120]
DTYPES = [dtype.name for dtype in FLOATS]


def assert_fits_in_registers(source, options, architecture):
    if not ptxas.knows(architecture):
        pytest.skip(f"this version of NVRTC does not know sm_{architecture}")
    used = ptxas.usage(source, options, architecture)
    assert (used.spill_stores, used.spill_loads) == (0, 0), f"registers spill on sm_{architecture}"
    assert used.stack == 0, f"an array lives in local memory on sm_{architecture}"


@pytest.fixture
def kernel_of(cuda, monkeypatch):
    """Finds the kernel that a function launches to make a given call. Nothing runs."""
    from gputensor._backends.cuda import launch, maps, plans

    def find(function, name, call, index):
        launched = set()
        with monkeypatch.context() as patch:
            patch.setattr(launch.LaunchContext, "launch", lambda ctx, kernel, *_: launched.add(kernel))
            for planned in (*cuda._backend._planned.values(), *cuda._backend._planned_into.values()):
                planned._plans.clear()
            patch.setattr(plans.Planned, "plan", lambda *_: None)  # so each op's function runs, and leaves no plan
            patch.setattr(launch, "index_type", lambda *_: index)  # as if the tensors were that large
            patch.setattr(maps, "plan", maps.plan.__wrapped__)  # which must not be remembered
            function()
        [kernel] = [each for each in launched if each.name == f"gt_{name}"]
        assert re.search(rf"\b{call}\(arguments", kernel.code), kernel.code[-300:]
        return kernel

    return find


def gradient_of(function):
    return lambda x: gt.vjp(function, x)[1](x)


def relu_slope(x):
    return relu_gradient(x, x)  # directly, since the tape would keep a mask for a contiguous tensor


def assign(x, rows):
    x[rows] = x[0]


MAPS = {"relu": gt.relu, "exp": gt.exp, "relu_gradient": relu_slope, "exp_gradient": gradient_of(gt.exp)}
FOLDS = {"sum": gt.sum, "max": gt.max, "argmax": gt.argmax}
ROWS = np.array([3, 1, 3])
PACKED = "[248]"
MAP_FORMS = {
    "single": (lambda x: x[:8], "map_strided<Body, 1, 1"),
    "rows": (lambda x: x[::2], f"map_strided<Body, {PACKED}, [12]"),
    "tiled": (lambda x: x.T, rf"map_tiled<Body, {PACKED}, \d+"),
}

# The form's name -> the kernel's name, what launches it given a matrix, its call, and the type of its indices.
FORMS = {}
for name, f in MAPS.items():
    FORMS[f"{name}-contiguous"] = name, f, rf"map_contiguous<Body, {PACKED}, \d>", "i32"
for index in ("i32", "i64"):
    for name, f in MAPS.items():
        for form, (part, call) in MAP_FORMS.items():
            FORMS[f"{name}-{form}-{index}"] = name, lambda x, f=f, part=part: f(part(x)), f"{call}, {index}>", index
    for name, f in FOLDS.items():
        for axis, team in enumerate([r"\d+, (8|16|32), 1", rf"\d+, 1, {PACKED}"]):
            call = f"reduce_rows<Body, 256, {team}, -1, 1, {index}>"
            FORMS[f"{name}-axis-{axis}-{index}"] = name, functools.partial(f, axis=axis), call, index
    for axis, call in enumerate(["scan_columns", "scan_rows"]):
        scan = functools.partial(gt.cumulative_sum, axis=axis)
        FORMS[f"{call}-{index}"] = "cumulative_sum", scan, f"{call}<Body, .*, {index}>", index
FORMS["relu-mask"] = "relu_with_mask", gradient_of(gt.relu), r"relu_with_mask<\w+, 4>", "i32"
for index in ("i32", "i64"):
    for form, name, f, call in [
        ("gather", "gather", lambda x: x[ROWS], "gather<16, 4"),
        ("gather-elements", "gather", lambda x: x[ROWS, ROWS], r"gather<\d, 4"),
        ("scatter", "scatter", lambda x: assign(x, np.arange(128)), rf"scatter_last<\d, {PACKED}, 4"),
        ("scatter-add", "scatter", gradient_of(lambda x: x[np.arange(128) // 2]), f"scatter_fold<Body, {PACKED}, 4"),
        ("sort", "sort", gt.sort, r"sort_rows<\w+, 17"),
        ("search", "searchsorted", lambda x: gt.searchsorted(x[0], x), r"search<\w+"),
    ]:
        FORMS[f"{form}-{index}"] = name, f, f"{call}, {index}>", index
FORMS["indices"] = "check_indices", lambda x: assign(x, ROWS), "find_places<i32>", "i32"
FORMS["tally"] = (
    "tally",
    lambda x: gt.vjp(lambda v: v[np.arange(5000) % 128], x[0])[1](x.ravel()[:5000]),
    "tally<Body>",
    "i32",
)
FORMS["merge"] = "merge", lambda x: assign(x, np.arange(5000) % 128), r"merge_runs<\d>", "i32"


def stencil(u):
    v = u.copy()
    v[1:-1, 1:-1] = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return v


def row_gradient(x):
    return gt.vjp(gt.nn.layer_norm, x)[1](x)


@pytest.mark.parametrize(
    ("f", "shape", "dtype", "architecture"),
    [
        (gt.nn.softmax, (2, 8192), "float32", 90),
        (gt.nn.layer_norm, (2, 8192), "bfloat16", 80),
        (gt.nn.layer_norm, (2, 8191), "float32", 120),
        (row_gradient, (2, 4096), "float32", 90),
        (stencil, (128, 128), "float16", 90),
        (gt.nn.softmax, (2, 50257), "float32", 90),
        (gt.nn.softmax, (256, 64), "float16", 80),
        (row_gradient, (2, 20000), "float32", 90),
        (lambda x: gt.sum(x * x, axis=0), (256, 64), "float64", 75),
    ],
)
def test_fused_rows_fit_in_registers(cuda, f, shape, dtype, architecture):
    from gputensor._backends.cuda.render import OPTIONS

    for source in gt.jit(f).kernels(gt.empty(shape, dtype=getattr(gt, dtype))):
        assert_fits_in_registers(source, OPTIONS, architecture)


@pytest.mark.parametrize(("dtype", "depth", "architecture"), [("float16", 128, 80), ("float64", 256, 90)])
def test_a_decoding_step_fits_in_registers(kernel_of, dtype, depth, architecture):
    x = gt.empty((2, 1, depth), dtype=getattr(gt, dtype))
    kernel = kernel_of(lambda: gt.nn.attention(x, x, x, mask=[True]), "attention_decode", r"decode<Body, \d>", "i32")
    assert_fits_in_registers(kernel.code, kernel.options, architecture)


def cases():
    """By default each form once, with the dtypes and architectures in turn so that every pair of those is met."""
    pairs = list(itertools.product(DTYPES, ARCHITECTURES))
    for turn, form in enumerate(FORMS):
        for pair in pairs:
            quick = pair == pairs[turn * 5 % len(pairs)]
            yield pytest.param(form, *pair, marks=() if quick else pytest.mark.exhaustive)


@pytest.mark.parametrize(("form", "dtype", "architecture"), list(cases()))
def test_kernel_fits_in_registers(kernel_of, form, dtype, architecture):
    name, function, call, index = FORMS[form]
    kernel = kernel_of(lambda: function(gt.empty((128, 128), dtype=getattr(gt, dtype))), name, call, index)
    assert_fits_in_registers(kernel.code, kernel.options, architecture)


def test_a_spill_is_noticed(cuda):
    # Two blocks of 1024 threads leave each 32 registers, and 64 values are live at once.
    source = """extern "C" __global__ void __launch_bounds__(1024, 2) crowded(volatile float *x) {
        float held[64];
        #pragma unroll
        for (int i = 0; i < 64; ++i) held[i] = x[i];
        #pragma unroll
        for (int i = 0; i < 64; ++i) x[i] = held[63 - i];
    }"""
    with pytest.raises(AssertionError, match="registers spill on sm_80"):
        assert_fits_in_registers(source, (), 80)


def test_an_array_in_local_memory_is_noticed(cuda):
    source = """extern "C" __global__ void indexed(int *x) {
        int table[64];
        for (int i = 0; i < 64; ++i) table[x[i]] = i;
        x[0] = table[x[64]];
    }"""
    with pytest.raises(AssertionError, match="local memory on sm_90"):
        assert_fits_in_registers(source, (), 90)
