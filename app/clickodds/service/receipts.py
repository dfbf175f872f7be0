"""Idempotency: the replies that were given, by key."""

import math
from collections import deque
from collections.abc import Iterable

import msgspec
import xxhash

from clickodds.errors import InvalidInput, KeyReused
from clickodds.formats import Format
from clickodds.service import records
from clickodds.service.records import Claim

MAX_RECEIPTS = 1_000_000
MAX_KEY_BYTES = 255


class Receipt(msgspec.Struct, array_like=True, frozen=True, gc=False):
    key: str
    digest: bytes
    time: float
    reply: bytes


def claim(key: bytes | None, form: Format, body: bytes) -> Claim | None:
    if key is None:
        return None
    if not 0 < len(key) <= MAX_KEY_BYTES:
        raise InvalidInput(f"an Idempotency-Key has 1 to {MAX_KEY_BYTES} bytes")
    digest = xxhash.xxh3_128_digest(body, xxhash.xxh3_64_intdigest(records.encode(form)))
    return Claim(key.decode("latin-1"), digest)


class Receipts:
    def __init__(self, receipts: Iterable[Receipt] = ()) -> None:
        self.oldest_first = deque(receipts)
        self._by_key = {receipt.key: receipt for receipt in self.oldest_first}

    def __contains__(self, key: str) -> bool:
        return key in self._by_key

    def reply_to(self, claim: Claim, since: float = -math.inf) -> bytes | None:
        """The first reply, if this request has been answered."""
        receipt = self._by_key.get(claim.key)
        if not receipt or receipt.time < since:
            return None
        if receipt.digest != claim.digest:
            raise KeyReused("this Idempotency-Key was used with another body; give each its own")
        return receipt.reply

    def add(self, claim: Claim, time: float, reply: bytes) -> None:
        receipt = self._by_key[claim.key] = Receipt(claim.key, claim.digest, time, reply)
        self.oldest_first.append(receipt)

    def forget(self, before: float) -> None:
        receipts = self.oldest_first
        while receipts and (receipts[0].time < before or len(receipts) > MAX_RECEIPTS):
            del self._by_key[receipts.popleft().key]
