"""Writing a file so that a crash leaves either the old one or the whole new one."""

import fcntl
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY = ".tmp"  # How unfinished files begin, ours and those of safetensors.


def flush(descriptor: int) -> None:
    """Wait until an open file's contents are on the disk."""
    if sys.platform == "darwin":  # There, fsync stops at the drive's cache.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def uncache(descriptor: int) -> None:
    """Let the system drop a flushed file from its cache."""
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def sync(path: Path) -> None:
    """Flush a file's contents, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync(path.parent)


@contextmanager
def scratch_file(folder: Path) -> Iterator[Path]:
    """A new name in `folder`. Whatever still has it afterwards is removed."""
    path = folder / f"{TEMPORARY}{secrets.token_hex(8)}"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def publish(written: Path, path: Path) -> None:
    """Give a finished file its name, durably."""
    sync(written)
    written.replace(path)
    sync(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` if the block succeeds."""
    with scratch_file(path.parent) as temporary:
        yield temporary
        publish(temporary, path)
