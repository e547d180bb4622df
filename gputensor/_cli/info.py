"""`gputensor info`: devices and versions, and why CUDA is not in use."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
import warnings
from collections.abc import Iterator

from .._api.inspection import memory_stats
from .._backends import cuda
from .._core.device import Device
from .._core.errors import DeviceError
from .._core.settings import default_device
from .._version import __version__

_PACKAGES = re.compile(r"numpy|ml.dtypes|llvmlite|cupy(.cuda.*)?|nvidia.cuda.nvrtc.*|torch|jax", re.I)


def device_names() -> list[str]:
    """The CPU and every GPU, usable or not. `cuda:0` is always named, so that opening it can say what is wrong."""
    return ["cpu", *(f"cuda:{index}" for index in range(cuda.device_count() or 1))]


def _describe(name: str) -> str:
    try:
        device = Device(name)
    except DeviceError as error:
        return f"not in use. {error}"
    total = memory_stats(device).get("total")
    return device._backend.description + (f", {total / 2**30:.1f} GiB" if total else "")


def _default() -> str:
    try:
        with warnings.catch_warnings(action="ignore"):  # the row of cuda:0 gives the same reason
            device = default_device()
    except DeviceError as error:
        return f"none. {error}"
    return f"{device}, from GPUTENSOR_DEVICE" if os.environ.get("GPUTENSOR_DEVICE") else str(device)


def _versions() -> Iterator[tuple[str, str]]:
    yield "gputensor", __version__
    yield "python", f"{platform.python_version()} on {platform.system()}"
    # From metadata: importing PyTorch takes seconds, and two CuPy packages would hide each other.
    installed = importlib.metadata.distributions()
    yield from sorted({(each.name, each.version) for each in installed if _PACKAGES.fullmatch(each.name or "")})


def info() -> int:
    sections = {
        "Devices": [*((name, _describe(name)) for name in device_names()), ("default", _default())],
        "Versions": list(_versions()),
    }
    for title, rows in sections.items():
        print(title)
        width = max(len(name) for name, _ in rows)
        for name, text in rows:
            print(f"  {name:{width}}  {text}")
    return 0
