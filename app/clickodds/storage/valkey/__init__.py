"""Storage for a cluster: Valkey (or Redis) orders the log and keeps it and the snapshots."""

from pathlib import Path

from clickodds import durable
from clickodds.errors import StorageError
from clickodds.storage.folder import MEMBERSHIP
from clickodds.storage.interfaces import Log, Shelf
from clickodds.storage.valkey.link import Link
from clickodds.storage.valkey.shelf import ValkeyShelf
from clickodds.storage.valkey.stream import Stream, found, identify


def connect(url: str, folder: Path) -> tuple[Log, Shelf]:
    """Join the cluster at an address, or found it. `folder` holds only scratch files and a note."""
    link, note = Link(url), folder / MEMBERSHIP
    link.check_server()
    identity = identify(link)
    if not note.exists():
        identity = identity or found(link)
        with durable.replacing(note) as temporary:
            temporary.write_text(f"{identity}\n")
    elif identity != note.read_text(errors="replace").strip():
        raise StorageError(
            f"Valkey at {link.address} does not hold the cluster that this node belonged to; check "
            f"the address or restore Valkey's data, or delete {note} to go on with what it holds"
        )
    durable.make_folder(folder / "scratch")
    return Stream(link, identity), ValkeyShelf(link, folder / "scratch")
