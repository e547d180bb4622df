"""Starting a cluster or connecting to one, and keeping up with its workers."""

from __future__ import annotations

import contextlib
import importlib
import operator
import threading
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import distributed

from ..._core.device import Device, DeviceLike, forget, remember
from ..._core.dispatch import refuse_tracked, untransformed
from ..._core.errors import DeviceError
from ..._core.settings import default_device
from ..._core.tensor import Tensor
from . import credentials, health, servers, service
from .backend import RemoteBackend
from .calls import aside
from .channel import Channel
from .link import Link, check_name
from .store import Store
from .variables import Name, Variable

_SWEEP_SECONDS = 0.5
_DEVICE = "gputensor device"  # what `local` chose, noted on the scheduler so that later clients agree with it


def _remote(device: Device) -> RemoteBackend:
    return cast(RemoteBackend, device._backend)


def _sweep(cluster: weakref.ref[Cluster], closed: threading.Event) -> None:
    """Frees tensors on workers that are given nothing else to do, which would carry the word."""
    while not closed.wait(_SWEEP_SECONDS) and (found := cluster()) is not None:
        for device in list(found._devices.values()):
            channel = _remote(device).channel
            is_idle, channel.was_used = not channel.was_used, False
            if is_idle and any(channel.dropped) and channel.look():
                with contextlib.suppress(Exception):  # the next use of the device says what is wrong
                    channel.ask("describe")
        del found


def _version_probe() -> Callable[[], dict[str, str]]:
    """An inner function travels as code and not by name, so a worker of any version can run it."""

    def probe() -> dict[str, str]:
        return {package: importlib.import_module(package).__version__ for package in ("gputensor", "numpy")}

    return probe


class Cluster:
    """Workers' devices, and what its clients share. It is a context manager, which closes it.

    Attributes:
        client: Dask's `Client`.
        namespace: Clients with the same one find the same variables, barriers and store.
        store: Values by key, which the scheduler keeps.
    """

    def __init__(
        self, client: distributed.Client, owned: contextlib.ExitStack, namespace: str, device: str | None
    ) -> None:
        self.client, self.namespace, self._owned = client, namespace, owned
        self._devices: dict[str, Device] = {}
        self._offered: set[str] = set()  # the workers whose devices can be named, which leaves out silent ones
        self._lock, self._closed = threading.RLock(), threading.Event()
        try:
            if not isinstance(namespace, str):
                raise TypeError(f"a namespace is a string, not {namespace!r}")
            self._device = device or client.get_metadata(_DEVICE, None)
            self._link = Link(client, str.__str__(namespace))
            owned.callback(self._link.close)
            self.store = Store(self._link)
            self.devices()
        except BaseException:
            self.close()
            raise
        threading.Thread(
            target=_sweep, args=(weakref.ref(self), self._closed), name="gputensor sweep", daemon=True
        ).start()

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            self._link.close(f"left with {type(error).__name__}")
        self.close()

    def __repr__(self) -> str:
        return f"<Cluster at {self.address}>"

    @property
    def address(self) -> str | None:
        """The scheduler's, for other clients and workers to connect to."""
        return getattr(self.client.scheduler, "address", None)

    @property
    def credentials(self) -> Path | None:
        """For a cluster that `local` started, the file with its certificate and key, for Dask's own tools."""
        return credentials.find(self.address or "")

    def _check_versions(self, workers: list[str]) -> None:
        ours = service.versions()
        try:
            found = aside(self.client.run, _version_probe(), workers=workers, on_error="return").result(
                4 * health.SILENCE
            )
        except TimeoutError:
            raise DeviceError(f"not all of these workers answer: {', '.join(workers)}") from None
        for worker, theirs in found.items():
            if not isinstance(theirs, dict):
                raise DeviceError(f"the worker {worker} cannot import gputensor ({theirs!r}); install it there")
            for package in (package for package in ours if ours[package] != theirs.get(package)):
                version = theirs.get(package)
                message = f"the worker {worker} has {package} {version}, and this process has {ours[package]}"
                if package == "gputensor":
                    raise DeviceError(f"{message}; install one version on both")
                warnings.warn(message, stacklevel=5)

    def devices(self) -> list[Device]:
        """A device for each worker that is there now, and not silent. Those that were there before keep their order."""
        with self._lock:
            if self._closed.is_set():
                raise DeviceError("this cluster has been closed")
            try:
                present = health.reports(self.client, 2 * health.SILENCE)
            except (OSError, AttributeError) as error:
                raise DeviceError(f"the scheduler at {self.address} does not answer: {error!r}") from error
            for worker, device in list(self._devices.items()):
                self._offer(worker, _remote(device).channel.look(present))
                if _remote(device).death is not None:
                    del self._devices[worker]
            if new := sorted(present.keys() - self._devices.keys()):
                self._check_versions(new)
            for worker in new:
                backend = RemoteBackend(Channel(self._link, worker, self._device, sorted(present).index(worker)))
                self._devices[worker] = Device._made(f"{worker}/{backend.inner}", backend)
                self._offer(worker, True)
            return [device for worker, device in self._devices.items() if worker in self._offered]

    def _offer(self, worker: str, usable: bool) -> None:
        if usable != (worker in self._offered):
            self._offered ^= {worker}
            (remember if usable else forget)(self._devices[worker])

    def is_alive(self, device: DeviceLike) -> bool:
        """Whether the device's worker is still in the cluster with its tensors, and is not silent."""
        if isinstance(device, str):
            return any(_remote(each).channel.look() for each in list(self._devices.values()) if each == device)
        if not isinstance(backend := device._backend, RemoteBackend) or backend.channel.client is not self.client:
            raise ValueError(f"is_alive: {device} is not one of this cluster's devices")
        return backend.channel.look()

    def scale(self, workers: int) -> None:
        """Starts or stops workers until there are so many, if Dask's client has a cluster manager, as `local` does."""
        if self.client.cluster is None:
            raise ValueError("scale: this client has no cluster manager; start or stop the workers where they run")
        self.client.cluster.scale(workers)
        self.client.sync(self._scaled)
        if workers:
            self.client.wait_for_workers(workers, timeout=120)

    async def _scaled(self) -> None:
        await self.client.cluster

    def _name(self, action: str, name: str) -> Name:
        name = check_name(action, name)
        return Name(self._link, name, {_remote(each).worker: each for each in self.devices()}, set(self._devices))

    def variable(self, name: str, initial: Any = None, *, device: DeviceLike | None = None) -> Variable:
        """The tensor of this name in the namespace. If there is none, it is made from `initial` on `device`.

        It lasts until it is deleted, or as long as its worker. After the worker has gone its name is an error, unless a
        `device` is given to start afresh on.
        """
        if isinstance(initial, Tensor):
            refuse_tracked(initial, "variable", reading=True)
        with untransformed():
            entry = self._name("variable", name)
            if device is not None and Device(device) not in self._devices.values():
                raise ValueError(f"variable: {device} is not one of this cluster's devices")
            return entry.find(initial, device)

    def delete_variable(self, name: str) -> None:
        """Frees a variable and its name, for every client. Using it afterwards raises `DeviceError`."""
        self._name("delete_variable", name).delete()

    def barrier(self, name: str, parties: int, timeout: float | None = None) -> None:
        """Waits until `parties` clients or threads of the namespace have called it with this name.

        The name can then be used for the next round.

        Raises:
            BarrierError: A party died, froze, left or was interrupted, so the round cannot fill.
            BarrierTimeoutError: This party, or another, has waited for its `timeout` seconds.
            ValueError: Others are waiting with a different `parties`.
        """
        self._link.barrier(name, parties, timeout)

    def close(self) -> None:
        """Frees this client's tensors, and stops what `local` or `connect` started. A `Client` of yours stays open."""
        with self._lock:
            self._closed.set()
            while self._devices:
                device = self._devices.popitem()[1]
                _remote(device).channel.close()
                forget(device)
            self._owned.close()


def local(workers: int, *, namespace: str = "default", device: str | None = None) -> Cluster:
    """Starts worker processes on this machine, which listen on 127.0.0.1 and admit only this user.

    As for any program that starts processes, a script must call it under `if __name__ == "__main__":`.

    Args:
        device: Each worker's own: "cpu", or "cuda" for the GPUs in turn. By default, the kind of the default device.
    """
    if operator.index(workers) < 1:
        raise ValueError(f"local: workers must be at least 1, got {workers}")
    device = device or ("cuda" if str(default_device()).startswith("cuda") else "cpu")
    try:
        security = distributed.Security.temporary()
    except ImportError as error:
        raise ModuleNotFoundError(
            "local: making the cluster's key needs cryptography; install the [cluster] extra", name="cryptography"
        ) from error
    with contextlib.ExitStack() as owned:
        folder = owned.enter_context(credentials.private_folder())
        manager = servers.start(workers, security, folder)
        owned.callback(manager.close)
        credentials.publish(security, folder, manager.scheduler.port)
        client = distributed.Client(manager, set_as_default=False, direct_to_workers=True)
        owned.callback(client.close)
        client.set_metadata(_DEVICE, device)
        return Cluster(client, owned.pop_all(), namespace, device)


def connect(
    address_or_client: str | distributed.Client,
    *,
    namespace: str = "default",
    device: str | None = None,
    timeout: float = 10,
    security: distributed.Security | None = None,
) -> Cluster:
    """Uses the workers of a Dask cluster, each of which needs this version of gputensor.

    Args:
        address_or_client: A scheduler's address, or a `distributed.Client`.
        device: Each worker's own, such as "cpu". By default, what `local` chose for it, or else its default device.
        timeout: Seconds to wait for the scheduler at an address.
        security: Dask's `Security`, for a `tls://` address. This user's `local` clusters need none.
    """
    owned = contextlib.ExitStack()
    if isinstance(address_or_client, distributed.Client):
        return Cluster(address_or_client, owned, namespace, device)
    if not isinstance(address_or_client, str) or not address_or_client:
        raise TypeError(f"connect: expected a scheduler's address or a distributed.Client, got {address_or_client!r}")
    address = address_or_client
    if security is None and (file := credentials.find(address)):
        address, security = credentials.load(file)
    # In two steps, since Dask leaves a client that failed to the garbage collector, where closing it can deadlock.
    client = distributed.Client.__new__(distributed.Client)
    try:
        client.__init__(address, timeout=timeout, security=security, set_as_default=False)
    except BaseException as error:
        with contextlib.suppress(Exception):
            client.close()
            client._loop_runner.stop()  # its thread, which a client that timed out leaves running
        if not isinstance(error, (OSError, TypeError, RuntimeError)):
            raise
        cause = f"{error}" + (f" ({error.__cause__!r})" if error.__cause__ else "")
        if security is None and address.startswith("tls://"):
            cause += "; it is not a running local cluster of this user's, so pass its credentials as security="
        raise DeviceError(f"cannot connect to a scheduler at {address} within {timeout} s: {cause}") from error
    owned.callback(client.close)
    return Cluster(client, owned, namespace, device)
