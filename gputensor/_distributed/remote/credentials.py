"""Where a local cluster leaves its key, so that its user's other processes can connect and nobody else's can."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import distributed
import psutil

_PREFIX = "gputensor-cluster-"
_LOOPBACK = re.compile(r"(?:(?:tls|tcp)://)?(?:127\.0\.0\.1|localhost):(\d+)")


def _root() -> Path:
    """TMPDIR comes second, as it often differs between one user's jobs."""
    return Path("/tmp" if sys.platform != "win32" and os.access("/tmp", os.W_OK) else tempfile.gettempdir())


def _is_private(folder: Path) -> bool:
    status = folder.lstat()
    if sys.platform == "win32":  # modes mean nothing there, but each user has a temporary folder of their own
        return True
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _folders() -> Iterator[tuple[Path, bool]]:
    """Each of this user's, and whether the process that made it is still there."""
    for folder in _root().glob(f"{_PREFIX}*"):
        with contextlib.suppress(FileNotFoundError):  # its cluster has just closed
            if (found := re.match(rf"{_PREFIX}(\d{{1,9}})-", folder.name)) and _is_private(folder):
                yield folder, psutil.pid_exists(int(found[1]))


def private_folder() -> tempfile.TemporaryDirectory[str]:
    """A new one, for a cluster of this process. Those that killed processes left behind are removed."""
    for folder, in_use in _folders():
        if not in_use:
            shutil.rmtree(folder, ignore_errors=True)
    return tempfile.TemporaryDirectory(prefix=f"{_PREFIX}{os.getpid()}-", dir=_root(), ignore_cleanup_errors=True)


def publish(security: distributed.Security, folder: str, port: int) -> Path:
    path = Path(folder, f"{port}.pem")
    path.touch(0o600)
    path.write_text(security.tls_client_cert + security.tls_client_key)
    return path


def find(address: str) -> Path | None:
    """The file of this user's local cluster at an address, if there is one."""
    if found := _LOOPBACK.fullmatch(address):
        for folder, in_use in _folders():
            if in_use and (path := folder / f"{found[1]}.pem").exists():
                return path
    return None


def load(path: Path) -> tuple[str, distributed.Security]:
    """The cluster's own address, and what lets a client in. The certificate is its own authority."""
    file = str(path)
    security = distributed.Security(True, tls_ca_file=file, tls_client_cert=file, tls_client_key=file)
    return f"tls://127.0.0.1:{path.stem}", security
