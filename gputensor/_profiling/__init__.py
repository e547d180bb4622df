"""`profile` and its report, and `reset_peak_memory`."""

from .memory import reset_peak_memory
from .profiler import Profile, profile

__all__ = ["Profile", "profile", "reset_peak_memory"]
