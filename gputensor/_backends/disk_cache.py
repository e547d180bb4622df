"""Keeps machine code between runs. Whatever goes wrong here only costs a compilation.

An entry is a checksum of the key and the code, and then the code. Entries are spread over subfolders that are each
kept to a share of the limit for their kind of device, so that a store looks at few files.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import sys
from pathlib import Path

_LIMIT = 64 << 20
_SUBFOLDERS = 64
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_OUR_FILES = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16})?")  # entries, and what a killed writer left behind
_FAILURES = (OSError, RuntimeError)  # the second is for a user with no home folder


def _folder() -> Path:
    if chosen := os.environ.get("GPUTENSOR_CACHE_DIR"):
        return Path(chosen).expanduser()
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    usual = {"win32": "AppData/Local", "darwin": "Library/Caches"}.get(sys.platform, ".cache")
    caches = Path(os.environ.get(variable, ""))
    return (caches if caches.is_absolute() else Path.home() / usual) / "gputensor"


def _path(key: bytes, kind: str = "cpu") -> Path:
    return _folder() / f"{kind}-{key[0] % _SUBFOLDERS:02}" / key.hex()


def _require_private(path: Path, status: os.stat_result) -> None:
    """Entries are run, so nobody else may have been able to write them."""
    if sys.platform == "win32":  # modes mean nothing there, but a profile is closed to other users
        private = path.resolve().is_relative_to(Path.home())
    else:
        private = status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    if not private:
        raise PermissionError(f"another user can write to {path}")


def _opener(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o600)  # opening a pipe would wait for ever


def _checksum(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()


def key_of(*parts: object) -> bytes:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).digest()


def load(key: bytes, kind: str = "cpu") -> bytes | None:
    with contextlib.suppress(*_FAILURES):
        path = _path(key, kind)
        for folder in path.parents[:2]:
            _require_private(folder, folder.stat())
        with open(path, "rb", opener=_opener) as file:
            status = os.fstat(file.fileno())  # of the open file, which nobody can swap any more
            _require_private(path, status)
            entry = file.read(min(status.st_size, _LIMIT))
        code = entry[_CHECKSUM_BYTES:]
        if entry[:_CHECKSUM_BYTES] == _checksum(key, code):
            with contextlib.suppress(OSError):  # a read-only cache still serves
                os.utime(path)
            return code
    return None


def store(key: bytes, code: bytes, kind: str = "cpu") -> None:
    with contextlib.suppress(*_FAILURES):
        path = _path(key, kind)
        for folder in path.parents[1], path.parent:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            _require_private(folder, folder.stat())
        draft = path.with_suffix(f".{os.urandom(8).hex()}")
        try:
            with open(draft, "xb", opener=_opener) as file:
                file.write(_checksum(key, code) + code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        _trim(path.parent)


def _trim(subfolder: Path) -> None:
    """Keeps the entries that were used last."""
    files = []
    for name in filter(_OUR_FILES.fullmatch, os.listdir(subfolder)):
        with contextlib.suppress(FileNotFoundError):  # another process is trimming too
            status = os.lstat(os.path.join(subfolder, name))
            files.append((status.st_mtime_ns, status.st_size, name))
    room = _LIMIT // _SUBFOLDERS
    for _, size, name in sorted(files, reverse=True):
        room -= size
        if room < 0:
            with contextlib.suppress(OSError):
                (subfolder / name).unlink()
