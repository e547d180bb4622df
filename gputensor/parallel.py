"""One program on several devices at once."""

from ._distributed.parallel import ParallelDevice, all_reduce

__all__ = ["ParallelDevice", "all_reduce"]
