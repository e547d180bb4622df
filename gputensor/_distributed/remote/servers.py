"""The Dask servers of a local cluster. Dask's own have no options for what these change."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import signal
import threading
from collections.abc import AsyncIterator, Iterable

import dask.config
import distributed

from ..._backends.cpu.launch import default_threads
from ..._backends.cpu.memory import pool

_environment = threading.Lock()  # held while `os.environ` has what is meant for a worker
_POLL = 0.005
_TRIM = "MALLOC_TRIM_THRESHOLD_"


class _WithoutHttp:
    def start_http_server(self, *_: object, **__: object) -> None:
        """Dask's would show logs and tasks to anyone, with or without a dashboard."""


class Scheduler(_WithoutHttp, distributed.Scheduler):  # type: ignore[misc]
    def __init__(self, folder: str, **options: object) -> None:
        with dask.config.set(temporary_directory=folder):  # Dask imports from there, so it must not be a shared one
            super().__init__(**options)
        # It stalls whenever its client is suspended, and would then restart every worker for having been silent.
        self.periodic_callbacks.pop("worker-ttl", None)


class Worker(_WithoutHttp, distributed.Worker):  # type: ignore[misc]
    def __init__(self, *arguments: object, siblings: int, **options: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal's or a notebook's Ctrl-C reaches the workers too
        pool.limit //= siblings
        super().__init__(*arguments, **options)


@contextlib.asynccontextmanager
async def _restoring(names: Iterable[str]) -> AsyncIterator[None]:
    while not _environment.acquire(blocking=False):  # the holder may be on this event loop
        await asyncio.sleep(_POLL)
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        _environment.release()


class Nanny(distributed.Nanny):  # type: ignore[misc]
    def __init__(self, *arguments: object, **options: object) -> None:
        super().__init__(*arguments, **options)
        if not self.memory_manager.memory_limit and _TRIM not in os.environ:
            # Dask sets it to keep workers under their limits. It makes every large message fault its pages in afresh.
            self.pre_spawn_env.pop(_TRIM, None)
            self.env.pop(_TRIM, None)

    async def instantiate(self) -> distributed.Status:
        """Dask hands variables to a new process by setting them in this one. They go as soon as it exists."""
        async with _restoring(self.pre_spawn_env), contextlib.AsyncExitStack() as if_interrupted:
            starting = asyncio.create_task(super().instantiate())
            if_interrupted.callback(starting.cancel)
            while self.pid is None and not starting.done():
                await asyncio.sleep(_POLL)
            if_interrupted.pop_all()
        return await starting


def start(workers: int, security: distributed.Security, folder: str) -> distributed.SpecCluster:
    """A cluster on 127.0.0.1 whose every port demands `security`, and whose files are in `folder`."""
    with _environment:
        threads = os.environ.get("OMP_NUM_THREADS", str(max(1, default_threads() // workers)))
    common = {"host": "127.0.0.1", "protocol": "tls", "security": security, "dashboard": False}
    options = {
        "worker_class": Worker,
        "siblings": workers,
        "nthreads": 1,
        "memory_limit": 0,  # past its limit Dask would pause a worker, whose tensors it cannot spill
        "local_directory": folder,
        "silence_logs": logging.CRITICAL,
        "env": {"OMP_NUM_THREADS": threads},
    }
    worker = {"cls": Nanny, "options": common | options}
    return distributed.SpecCluster(
        workers=dict.fromkeys(range(workers), worker),
        scheduler={"cls": Scheduler, "options": common | {"port": 0, "folder": folder}},
        worker=worker,
        security=security,
        silence_logs=logging.CRITICAL,
    )
