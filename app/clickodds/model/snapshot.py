"""The snapshot file: a safetensors container of byte arrays, with a header and checksums.

`docs/storage.md` describes the layout.
"""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
import xxhash

from clickodds.errors import InvalidSettings, InvalidSnapshot, NewerFormat
from clickodds.kernels import Array
from clickodds.model import auto
from clickodds.model.fields import MAX_FIELDS, SLOTS
from clickodds.model.learner import Learner, max_name_bytes
from clickodds.model.table import BIAS, ROW, build_index, new_table, raw
from clickodds.settings import MIB, Resolved, validated

FORMAT = 1
KEY = "clickodds"
PIECE = 2 * MIB  # safetensors holds the GIL while it reads.


class Header(msgspec.Struct):
    format: int
    seed: str
    settings: dict[str, Any]
    checksum: str


class Frozen(NamedTuple):
    """A model's contents, which learning no longer changes."""

    seed: int
    settings: Resolved
    parts: dict[str, Array]

    def header(self) -> bytes:
        """The same for two models exactly if they are equal."""
        settings = self.settings.model_dump()
        header = Header(FORMAT, f"{self.seed:x}", settings, _checksum(self.parts))
        return msgspec.json.encode(header)

    def write(self, path: Path) -> None:
        header = self.header()
        metadata = {KEY: xxhash.xxh3_64_hexdigest(header) + header.decode()}
        try:
            safetensors.numpy.save_file(self.parts, path, metadata)
        except safetensors.SafetensorError as error:
            code = int(match[1]) if (match := re.search(r"os error (\d+)", str(error))) else 0
            raise OSError(code, os.strerror(code) if code else str(error), str(path)) from None


def freeze(learner: Learner, copy: bool = True) -> Frozen:
    """Without `copy`, the result holds only until the learner next learns."""
    fields = learner.table.fields
    slots = np.flatnonzero(raw(fields.stats).reshape(SLOTS + 1, -1).any(axis=1))
    parts = _parts(learner, learner.table.size, learner.table.name_bytes) | {
        "field_slots": raw(slots),
        "field_stats": raw(fields.stats[slots]),
        "field_names": fields.names[slots].ravel(),
    }
    if copy:  # Names are only ever appended to.
        parts |= {name: parts[name].copy() for name in parts.keys() - {"names", "name_ends"}}
    return Frozen(learner.seed, learner.settings, parts)


def largest_file(max_features: int) -> int:
    """No snapshot of a model with this `max_features` is larger."""
    return 48 * max_features + max_name_bytes(max_features) + 384 * MIB


def read(path: Path) -> Learner:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return _read(file)
    except (safetensors.SafetensorError, msgspec.DecodeError, TypeError, RecursionError) as error:
        raise InvalidSnapshot(f"not a clickodds snapshot, or a damaged one ({error})") from None
    except InvalidSettings as error:
        raise InvalidSnapshot(f"the snapshot has a bad setting: {error}") from None


def _parts(learner: Learner, rows: int, name_bytes: int) -> dict[str, Array]:
    table = learner.table
    return {
        "counts": raw(table.counts),
        "rows": raw(table.rows[:rows]),
        "usage": raw(table.usage[:rows]),
        "name_ends": raw(table.ends[:rows]),
        "names": table.names[:name_bytes],
        "progress": raw(learner.arrays.progress),
        "metric_sums": raw(learner.metrics.sums),
        "metric_bins": raw(learner.metrics.bins.ravel()),
    }


def _checksum(parts: dict[str, Array]) -> str:
    digest = xxhash.xxh3_128()
    for name in sorted(parts):
        digest.update(f"{name}:{len(parts[name])}:".encode())
        digest.update(parts[name].data)
    return digest.hexdigest()


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise InvalidSnapshot(f"the snapshot is damaged: {what}")


def _read_header(file: Any) -> Header:
    text = (file.metadata() or {}).get(KEY, "").encode()
    if not text:
        raise InvalidSnapshot("not a clickodds snapshot")
    _require(xxhash.xxh3_64_hexdigest(text[16:]).encode() == text[:16], "its header has changed")
    version = msgspec.json.decode(text[16:], type=dict[str, Any]).get("format")
    if version != FORMAT:
        raise NewerFormat(
            f"the snapshot has format {version}, and this release reads {FORMAT}; upgrade clickodds"
        )
    header = msgspec.json.decode(text[16:], type=Header)
    _require(re.fullmatch("[0-9a-f]{1,16}", header.seed), "bad seed")
    return header


def _read(file: Any) -> Learner:
    header = _read_header(file)

    def size(name: str) -> int:
        part = file.get_slice(name)
        _require(part.get_dtype() == "U8" and len(part.get_shape()) == 1, f"{name} is not bytes")
        return int(part.get_shape()[0])

    learner = Learner(validated(Resolved, header.settings), int(header.seed, 16))
    rows, name_bytes, listed = size("rows") // ROW.itemsize, size("names"), size("field_slots") // 8
    _require(1 <= rows <= learner.settings.max_features + 1, "more keys than max_features")
    _require(listed <= MAX_FIELDS + 1, "too many fields")
    learner.table = table = new_table(rows, name_bytes)
    slots = np.zeros(listed, np.int64)
    stats, names = table.fields.stats[slots], table.fields.names[slots]
    parts = _parts(learner, rows, name_bytes)
    parts |= {"field_slots": raw(slots), "field_stats": raw(stats), "field_names": names.ravel()}
    for name, part in parts.items():
        _require(size(name) == len(part), f"{name} has the wrong size")
        source = file.get_slice(name)
        for at in range(0, len(part), PIECE):
            part[at : at + PIECE] = source[at : min(at + PIECE, len(part))]
    _require(_checksum(parts) == header.checksum, "its checksum does not match")
    _require(_within(slots, 0, SLOTS), "a field is out of range")
    table.fields.stats[slots], table.fields.names[slots] = stats, names
    table.fields.listed[0] = np.count_nonzero(table.fields.stats["key"])
    _require(table.size == rows and table.name_bytes == name_bytes, "its counts disagree")
    _check_contents(learner)
    _require(build_index(table) == 0, "a key is there twice")
    return learner


def _within(values: Array, low: float, high: float) -> bool:
    return not values.size or bool(low <= float(values.min()) and float(values.max()) <= high)


def _check_contents(learner: Learner) -> None:
    """A checksum does not vouch for a file's author, and the kernels trust what they are given."""
    table, size, progress = learner.table, learner.table.size, learner.arrays.progress[0]
    ends, covariance = table.ends[:size], progress["covariance"]
    _require(ends[0] == 0 and (ends[:-1] <= ends[1:]).all(), "its names are out of order")
    _require(_within(table.usage["field"][:size], 0, SLOTS), "a field is out of range")
    _require(_within(progress["events"], 0, 2**62), "bad count of events")
    _require(_within(progress["unit"], 1, 1e30), "bad unit of weight")
    _require(table.rows[BIAS]["scale"] == 1, "the bias has a scale")
    _require(_within(table.counts["evictions"], 0, 2**62), "bad count of evictions")
    _require(
        _within(progress["blend"], 0, auto.MAX_SHARE)
        and _within(covariance, -2 * auto.BLEND_PRIOR, 2 * auto.BLEND_PRIOR)
        and (covariance == covariance.T).all()
        and np.linalg.eigvalsh(covariance)[0] > 1e-12,
        "bad blend",
    )
    stats, metrics = table.fields.stats, learner.metrics
    for counts in (stats["seen"], stats["unknown"]):
        _require(_within(counts, 0, 2**62), "bad statistics")
    for counts in (metrics.sums.view(np.float64), metrics.bins):
        _require(_within(counts, 0, 1e100), "bad statistics")
    valid = _valid_plain if learner.settings.rule == "plain" else _valid_auto
    for at in range(0, size, 2**14):
        _require(valid(table.rows[at : at + 2**14]), "a weight is out of range")


def _valid_plain(rows: Array) -> bool:
    return _within(rows["weight"], -1e200, 1e200) and _within(rows["gradient"], -1e200, 1e200)


def _valid_auto(rows: Array) -> bool:
    return (
        _within(rows["lanes"].copy(), -1e30, 1e30)
        and _within(rows["clock"], 0, 1e35)
        and _within(rows["scale"], 0, 1e37)
    )
