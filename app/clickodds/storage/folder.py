"""The data folder: its lock, its format, and the shelf of snapshots in it."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from clickodds import durable
from clickodds.errors import StorageError

FORMAT = 1
MEMBERSHIP = "cluster"  # Holds the identity of the cluster that the node has joined.
# The top of the folder may hold the user's own files too.
LEFTOVERS = [durable.TEMPORARY + "[0-9a-f]" * 16] + [
    f"{ours}/{durable.TEMPORARY}*" for ours in ("journal", "snapshots", "scratch")
]


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Create or check a data folder, and keep other processes out of it."""
    lock = filelock.FileLock(folder / "lock", timeout=0, thread_local=False)
    with contextlib.ExitStack() as held:
        try:
            durable.make_folder(folder)
            held.enter_context(lock)
            _check_format(folder / "format")
            for pattern in LEFTOVERS:
                for leftover in folder.glob(pattern):
                    leftover.unlink()
        except filelock.Timeout:
            raise StorageError(
                f"another clickodds is using {folder}; stop it, or choose another --data-dir"
            ) from None
        except OSError as error:
            raise StorageError(f"cannot use {folder} as --data-dir: {error.strerror}") from None
        yield


def _check_format(marker: Path) -> None:
    if not marker.exists():
        with durable.replacing(marker) as temporary:
            temporary.write_text(f"{FORMAT}\n")
    elif (found := marker.read_text(errors="replace").strip()) != str(FORMAT):
        raise StorageError(
            f"{marker.parent} has format {found[:20]!r}, and this release reads {FORMAT}; "
            "upgrade clickodds"
        )


class FolderShelf:
    def __init__(self, folder: Path) -> None:
        durable.make_folder(folder)
        durable.sync(folder)  # A killed process may have left names that are not yet durable.
        durable.sync(folder.parent)
        self.scratch = self._folder = folder

    def names(self) -> list[str]:
        return [path.name for path in self._folder.iterdir() if not path.name.startswith(".")]

    def put(self, name: str, written: Path) -> None:
        durable.publish(written, self._folder / name)

    @contextlib.contextmanager
    def fetch(self, name: str) -> Iterator[Path]:
        if not (self._folder / name).is_file():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        yield self._folder / name

    def rename(self, name: str, new_name: str) -> None:
        durable.publish(self._folder / name, self._folder / new_name)

    def delete(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)
        durable.sync(self._folder)
