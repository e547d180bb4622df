"""Replacing a file whole or not at all, and clearing up after the processes that were killed while they did so."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import secrets
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_TEMPORARY = re.compile(r"\.gputensor-([0-9a-f]{8})-[0-9a-f]{16}\.tmp")
_HOST = f"{zlib.crc32(os.fsencode(platform.node())):08x}"
_ABANDONED_AFTER = 3600  # seconds. Some network file systems do not show one machine's locks to another
_sweeps_to_skip: dict[str, int] = {}


def _sweep(folder: str) -> None:
    """Deletes the temporary files whose writers are gone. Each writer holds a lock, which dies with it."""
    if skips := _sweeps_to_skip.pop(folder, 0):
        _sweeps_to_skip[folder] = skips - 1
        return
    names = os.listdir(folder)
    if len(names) >= 1000:  # or filling a folder would take quadratic time
        _sweeps_to_skip[folder] = len(names) // 1000
    for match in filter(None, map(_TEMPORARY.fullmatch, names)):
        with contextlib.suppress(OSError):
            found = os.lstat(path := os.path.join(folder, match[0]))
            if not stat.S_ISREG(found.st_mode):
                continue
            if match[1] != _HOST and time.time() - found.st_mtime < _ABANDONED_AFTER:
                continue
            if sys.platform == "win32":
                os.unlink(path)  # which fails while the file is open
            else:
                with open(path, "rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    os.unlink(path)


def _claim(file: BinaryIO) -> bool:
    """Keeps sweeps away from a new file. False if one got there first."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # where there are no locks, no sweep gets one either
            fcntl.flock(file, fcntl.LOCK_EX)
    return os.path.exists(file.name)


def _writable(path: str) -> os.stat_result | None:
    """The status of the file, if there is one. Renaming would take no notice of its permissions."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(old.st_mode):
        kind = IsADirectoryError if stat.S_ISDIR(old.st_mode) else OSError
        raise kind(f"save: {path!r} is not a regular file")
    os.close(os.open(path, os.O_WRONLY))
    return old


def _inherit(path: str, old: os.stat_result) -> None:
    if sys.platform != "win32":
        for owners in ((-1, old.st_gid), (old.st_uid, -1)):
            with contextlib.suppress(OSError):  # only root may give a file away
                os.chown(path, *owners)
    os.chmod(path, stat.S_IMODE(old.st_mode))


def _sync(folder: str) -> None:
    """Makes a renaming outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacement(path: str) -> Iterator[BinaryIO]:
    """A new file, which takes the place of the one at this path if the block ends well."""
    old, target = _writable(path), os.path.realpath(path)
    with contextlib.suppress(OSError):
        _sweep(folder := os.path.dirname(target))
    while True:
        temporary = os.path.join(folder, f".gputensor-{_HOST}-{secrets.token_hex(8)}.tmp")
        try:
            with open(temporary, "xb") as file:
                if not _claim(file):
                    continue
                if old is not None:
                    _inherit(temporary, old)
                yield file
                file.flush()
                os.fsync(file.fileno())
                if sys.platform == "win32":
                    file.close()  # it cannot rename an open file
                os.replace(temporary, target)
                break
        except BaseException as error:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            if isinstance(error, OSError) and error.filename == temporary:
                error.filename = path
            raise
    with contextlib.suppress(OSError):  # not every system can
        _sync(folder)
