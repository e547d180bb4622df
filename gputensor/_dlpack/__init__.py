"""Exchange with other libraries without a copy: DLPack, and the CUDA array interface."""

from .consumer import from_dlpack
from .cuda_array import describe_cuda_array, from_cuda_array
from .producer import export, to_dlpack

__all__ = ["describe_cuda_array", "export", "from_cuda_array", "from_dlpack", "to_dlpack"]
