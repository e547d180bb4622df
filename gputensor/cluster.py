"""Devices in other processes and on other machines, through Dask's `distributed`."""

try:
    from ._distributed.remote.cluster import connect, local
    from ._distributed.remote.link import BarrierError, BarrierTimeoutError
except ModuleNotFoundError as error:
    if error.name not in ("dask", "distributed", "psutil"):
        raise
    raise ModuleNotFoundError(
        "gputensor.cluster needs Dask's distributed: install the [cluster] extra", name=error.name
    ) from None

__all__ = ["connect", "local", "BarrierError", "BarrierTimeoutError"]
