"""Exceptions, for the cases that have no counterpart in NumPy or the standard."""


class DeviceError(RuntimeError):
    """A device is missing or has failed, or the operands of an op are on different devices."""

    __module__ = "gputensor"


class CopyRequiredError(ValueError, BufferError):
    """`copy=False` cannot be honoured. The standard asks for each of these types in different places."""


class UnsupportedDataError(TypeError):
    """Tensors cannot serve for this data, dtype or option. `gputensor.numpy` then leaves the call to NumPy."""


class TracingError(TypeError, ValueError):
    """A function that is being traced did something that needs values, or a traced tensor outlived its trace."""

    __module__ = "gputensor"


class FormatError(ValueError):
    """A file is damaged, malformed, too new, or needs an op that is not there."""

    __module__ = "gputensor"


class UnsupportedError(FormatError, NotImplementedError):
    """A model is sound, but has ops or types that cannot be carried over to or from another program's format."""

    __module__ = "gputensor"


class CancelledError(Exception):
    """A value was never computed, because the work that it needed was cancelled."""

    __module__ = "gputensor"


class NotReady(DeviceError):
    """Another thread's tensor was used just before it was ready. It is ready now, so the op is tried again."""
