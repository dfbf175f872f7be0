"""The connection to Valkey, its errors in our words, and the checks of its settings."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

import valkey
from valkey import exceptions

from clickodds.errors import (
    InvalidSettings,
    OutcomeUnknown,
    StorageError,
    StorageFull,
    Unavailable,
)

PREFIX = "clickodds:"
TIMEOUT = 5.0
REQUIRED = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}
# ARGV is commands, each led by its length. Only a script may write past `maxmemory`.
FORCE = """#!lua flags=allow-oom
local replies, at = {}, 1
while at <= #ARGV do
    local last = at + tonumber(ARGV[at])
    replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, last))
    at = last + 1
end
return replies
"""
Command = Sequence[Any]


class Link:
    def __init__(self, url: str) -> None:
        try:
            self.client = _client(url)
        except (ValueError, TypeError, exceptions.ValkeyError):  # They may quote the password.
            raise InvalidSettings(
                "cluster: expected valkey://[[user]:password@]host[:port][/db], with any / ? # @ "
                "in the password percent-encoded; valkeys:// is for TLS, with options such as "
                "?ssl_ca_certs=FILE, and redis:// and rediss:// work too"
            ) from None
        where = self.client.connection_pool.connection_kwargs
        self.address = where.get("path") or f"{where.get('host')}:{where.get('port', 6379)}"

    @contextlib.contextmanager
    def talking(self, writing: bool = False) -> Iterator[Any]:
        """The client. It never retries: a write that loses its reply has an unknown outcome."""
        unsure = False
        try:
            if writing:  # A failure to connect is a plain refusal.
                pool = self.client.connection_pool
                pool.release(pool.get_connection("XADD"))
                unsure = True
            yield self.client
        except exceptions.OutOfMemoryError as error:
            raise StorageFull(f"Valkey at {self.address} is full (maxmemory)") from error
        except exceptions.AuthenticationError as error:
            raise Unavailable(
                f"Valkey at {self.address} refused the password; put the right one in the address, "
                "as valkey://:PASSWORD@host"
            ) from error
        except exceptions.ResponseError as error:
            raise Unavailable(f"Valkey at {self.address} refused: {str(error)[-200:]}") from error
        except exceptions.ValkeyError as error:
            kind = OutcomeUnknown if unsure else Unavailable
            raise kind(f"Valkey at {self.address} is out of reach: {error}") from error

    def force(self, *commands: Command) -> list[Any]:
        """Run commands as one, even if Valkey is full. Snapshots must, to free the log."""
        arguments = [part for command in commands for part in (len(command), *command)]
        replies: list[Any] = self.client.eval(FORCE, 0, *arguments)
        return replies

    def check_server(self) -> None:
        """A 2xx promises durability, which only some settings give."""
        try:
            with self.talking() as client:
                while (info := client.info())["loading"]:
                    time.sleep(0.1)
                found = client.config_get(*REQUIRED)
        except Unavailable as error:
            raise StorageError(
                f"{error}. Check --cluster: the host, the port, valkeys:// if it speaks TLS, and "
                "that the user may run INFO and CONFIG GET"
            ) from None
        needs = [
            f"`{name} {value}`" for name, value in REQUIRED.items() if found.get(name) != value
        ]
        if int(str(info["redis_version"]).partition(".")[0]) < 7:
            needs.append("version 7 or later")
        if info["role"] not in ("master", "primary"):
            needs.append("to be the primary, not a replica")
        if info.get("cluster_enabled"):
            needs.append("`cluster-enabled no`")
        if needs:
            raise StorageError(
                f"Valkey at {self.address} could lose acknowledged events; it needs "
                + ", ".join(needs)
            )


def _client(url: str) -> Any:
    parts = urlsplit(url)
    if "@" in parts.path + parts.query + parts.fragment:
        raise ValueError("a part of the password would be taken for the host")
    # Left to itself, the library accepts a trusted certificate of any other host.
    tls = {"ssl_check_hostname": True} if parts.scheme in ("valkeys", "rediss") else {}
    client = valkey.Valkey.from_url(
        url, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT, socket_keepalive=True, **tls
    )
    client.connection_pool.make_connection()  # This checks the options, and does not connect.
    return client
