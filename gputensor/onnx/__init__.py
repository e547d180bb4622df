"""ONNX models in and out."""

import importlib.util as _util

if _util.find_spec("onnx") is None:
    raise ModuleNotFoundError("gputensor.onnx needs the onnx package: install the [onnx] extra", name="onnx")

from . import backend
from ._export import save
from ._import import load

__all__ = ["backend", "load", "save"]
