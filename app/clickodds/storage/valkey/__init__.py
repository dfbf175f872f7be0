"""Storage for a cluster: Valkey (or Redis) orders the log and keeps it and the snapshots."""

from pathlib import Path

from clickodds import durable
from clickodds.errors import StorageError
from clickodds.storage.interfaces import Log, Shelf
from clickodds.storage.valkey.link import Link
from clickodds.storage.valkey.shelf import ValkeyShelf
from clickodds.storage.valkey.stream import Stream


def connect(url: str, folder: Path) -> tuple[Log, Shelf]:
    """Join the cluster at an address, or found it. `folder` holds only scratch files and a note."""
    link, note = Link(url), folder / "cluster"
    link.check_server()
    stream = Stream(link)
    if not stream.exists():
        if note.exists():
            raise StorageError(
                f"this node belonged to a cluster, but Valkey at {link.address} has none; check "
                f"the address or restore Valkey's data, or delete {note} to start an empty model"
            )
        stream.create()
    with durable.replacing(note) as temporary:
        temporary.write_text(f"{link.address}\n")
    return stream, ValkeyShelf(link, folder)
