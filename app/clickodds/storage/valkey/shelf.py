"""Files in Valkey: each a list of chunks, led by their hash."""

import contextlib
import errno
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from clickodds.durable import scratch_file
from clickodds.errors import InvalidSnapshot
from clickodds.settings import MIB
from clickodds.storage.valkey.link import PREFIX, Link

NAMES, FILE = PREFIX + "files", PREFIX + "file:"
CHUNK = 4 * MIB
UNFINISHED_SECONDS = 60  # What a dead node was uploading goes away by itself.


class ValkeyShelf:
    def __init__(self, link: Link, scratch: Path) -> None:
        self._link, self.scratch = link, scratch

    def names(self) -> list[str]:
        with self._link.talking() as client:
            return [name.decode() for name in client.smembers(NAMES)]

    def put(self, name: str, written: Path) -> None:
        """The name appears only once the file has been read back whole."""
        key, digest = f"{PREFIX}unfinished:{secrets.token_hex(8)}", xxhash.xxh3_128()
        expire = ("EXPIRE", key, UNFINISHED_SECONDS)
        with self._link.talking() as client, written.open("rb") as file:
            while chunk := file.read(CHUNK):
                digest.update(chunk)
                self._link.force(("RPUSH", key, chunk), expire)
            self._link.force(("LPUSH", key, digest.digest()), expire)
            for _ in _checked_chunks(client, key):
                pass
            self._link.force(("PERSIST", key), ("RENAME", key, FILE + name), ("SADD", NAMES, name))

    @contextlib.contextmanager
    def fetch(self, name: str) -> Iterator[Path]:
        with scratch_file(self.scratch) as path:
            with self._link.talking() as client, path.open("wb") as file:
                file.writelines(_checked_chunks(client, FILE + name))
            yield path

    def rename(self, name: str, new_name: str) -> None:
        with self._link.talking():
            self._link.force(
                ("RENAME", FILE + name, FILE + new_name),
                ("SREM", NAMES, name),
                ("SADD", NAMES, new_name),
            )

    def delete(self, name: str) -> None:
        with self._link.talking():
            self._link.force(("SREM", NAMES, name), ("UNLINK", FILE + name))


def _checked_chunks(client: Any, key: str) -> Iterator[bytes]:
    digest = xxhash.xxh3_128()
    for index in range(1, client.llen(key)):
        chunk = client.lindex(key, index) or b""
        digest.update(chunk)
        yield chunk
    expected = client.lindex(key, 0)
    if expected is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), key)
    if expected != digest.digest():
        raise InvalidSnapshot(f"{key} does not match its hash")
