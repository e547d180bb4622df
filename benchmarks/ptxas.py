"""What ptxas makes of a kernel, for any architecture. NVRTC runs it, so this needs no GPU."""

import math
import re
from dataclasses import dataclass

# For one multiprocessor of each architecture: the most warps, the most blocks, and the KiB of shared memory.
LIMITS = {
    75: (32, 16, 64),
    80: (64, 32, 164),
    86: (48, 16, 100),
    89: (48, 24, 100),
    90: (64, 32, 228),
    100: (64, 32, 228),
    120: (48, 24, 100),
}


class CompileError(Exception):
    pass


@dataclass(frozen=True)
class Usage:
    registers: int  # of a thread
    stack: int  # bytes of a thread, as are the spills; the most of any function that the kernel calls
    spill_stores: int
    spill_loads: int
    shared: int  # bytes of a block, without any that a launch adds
    threads: int | None  # of a block, by its `__launch_bounds__`


def knows(architecture):
    from cupy_backends.cuda.libs import nvrtc

    return architecture in nvrtc.getSupportedArchs()


def _compile(source, options):
    from cupy_backends.cuda.libs import nvrtc

    # A hit in NVRTC's own cache would skip ptxas, and so its report.
    options = [*options, "--ptxas-options=-v", *["--no-cache"] * (nvrtc.getVersion() >= (12, 9))]
    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getProgramLog(program), nvrtc.getPTX(program).decode()
    except nvrtc.NVRTCError as error:
        raise CompileError(nvrtc.getProgramLog(program)) from error
    finally:
        nvrtc.destroyProgram(program)


def usage(source, options, architecture):
    """The source has one kernel."""
    log, ptx = _compile(source, [*options, f"-arch=sm_{architecture}"])
    frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads", log)
    registers = re.findall(r"Used (\d+) registers", log)
    if not frames or len(registers) != 1 or f"sm_{architecture}" not in log:
        raise CompileError(f"ptxas did not report one kernel for sm_{architecture}:\n{log}")
    shared, bounds = re.search(r"(\d+) bytes smem", log), re.search(r"\.maxntid ([\d, ]+)", ptx)
    return Usage(
        int(registers[0]),
        *(max(map(int, each)) for each in zip(*frames)),
        int(shared[1]) if shared else 0,
        bounds and math.prod(map(int, bounds[1].split(","))),
    )


def _round_up(size, unit):
    return -(-size // unit) * unit


def occupancy(used, architecture):
    """The share of a multiprocessor's warps that blocks of this kernel can fill."""
    most_warps, most_blocks, shared = LIMITS[architecture]
    warps = -(-used.threads // 32)
    # Each of four schedulers has 16K registers, and hands them to a warp in lots of 256.
    by_registers = 4 * (16384 // _round_up(32 * used.registers, 256)) // warps
    needed = _round_up(used.shared + 1024, 128) if architecture >= 80 else _round_up(used.shared, 256)  # CUDA's own KiB
    by_shared = (shared << 10) // needed if needed else most_blocks
    return min(most_warps // warps, most_blocks, by_registers, by_shared) * warps / most_warps
