"""From CUDA C++ to a loaded kernel. CuPy's own route adds -ftz=true, which would flush float32 subnormals to zero."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

import cupy
from cuda.pathfinder import find_nvidia_header_directory

from ..._core.locks import cached_property
from .. import disk_cache


@functools.cache
def include_options() -> tuple[str, ...]:
    """For a user's kernel, which may include what it could in a `cupy.RawKernel`."""
    own = Path(cupy.__file__).parent / "_core" / "include"
    bundled = [own / "cupy" / "_cccl" / name for name in ("cub", "thrust", "libcudacxx")]
    return tuple(f"-I{folder}" for folder in (*bundled, own, find_nvidia_header_directory("cudart")) if folder)


def _image(code: str, name: str, options: tuple[str, ...]) -> tuple[str, bytes]:
    """The kernel's name in the compiled module, and that module, for the current GPU."""
    compiler = cupy.cuda.compiler
    target = cupy.cuda.Device().compute_capability, getattr(compiler, "_use_ptx", None)
    key = disk_cache.key_of(cupy.__version__, cupy.cuda.nvrtc.getVersion(), target, options, name, code)
    if (entry := disk_cache.load(key, "cuda")) is None:
        image, mangled = compiler.compile_using_nvrtc(code, options, name_expressions=[name], cache_in_memory=True)
        disk_cache.store(key, entry := mangled[name].encode() + b"\0" + image, "cuda")
    symbol, _, image = entry.partition(b"\0")
    return symbol.decode(), image


class KernelSource:
    """One kernel, which is compiled when a GPU first needs it. Ours run in blocks of `threads`."""

    def __init__(self, code: str, name: str, options: Sequence[str], threads: int = 0) -> None:
        self.code, self.name, self.options, self.threads = code, name, tuple(options), threads
        self._loaded: dict[int, cupy.cuda.Function] = {}

    @cached_property
    def gated(self) -> KernelSource:
        """Of one of ours: the form that takes a bool first, and does nothing unless that holds."""
        return KernelSource(self.code, self.name, (*self.options, "-DGATED"), self.threads)

    def function(self, device: int) -> cupy.cuda.Function:
        """That GPU must be current."""
        if device not in self._loaded:
            (symbol, image), module = _image(self.code, self.name, self.options), cupy.cuda.Module()
            module.load(image)
            self._loaded.setdefault(device, module.get_function(symbol))
        return self._loaded[device]
