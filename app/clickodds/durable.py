"""Writing a file so that a crash leaves either the old one or the whole new one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY = ".tmp"


def sync(path: Path) -> None:
    """Flush a file's contents, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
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
    path = folder / f".{secrets.token_hex(8)}{TEMPORARY}"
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
