"""The text model: one `name : weight` line each.

Lines that start with `@` and are no feature carry what predictions need besides the weights:
`@rule=auto : 1`, `@crosses=a:b : 1`, `@categorical=zip : 1`, `@scale=price : 129.9`.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote as escape
from urllib.parse import unquote as unescape

import numpy as np

from clickodds.errors import InvalidSettings, InvalidSnapshot, quote
from clickodds.features.names import keys_of
from clickodds.model.fields import OTHER
from clickodds.model.learner import MAX_TABLE_NAME_BYTES, Learner
from clickodds.model.table import BIAS, build_index, find_all, new_table
from clickodds.settings import Resolved, validated

SEPARATOR = " : "
LISTS = ("crosses", "categorical")
Pages = Iterable[tuple[Sequence[str], Sequence[float]]]


def write(settings: Resolved, bias: float, weights: Pages, scales: Pages) -> Iterator[bytes]:
    notes = ["@rule=auto"] if settings.rule == "auto" else []
    for setting in LISTS:
        notes += [f"@{setting}={escape(item, ':*?')}" for item in getattr(settings, setting)]
    yield _lines("", ["bias"], [bias])
    yield from (_lines("", *page) for page in weights)
    yield from (_lines("@scale=", *page) for page in scales)
    yield _lines("", notes, [1] * len(notes))


def _lines(prefix: str, names: Sequence[str], values: Sequence[float]) -> bytes:
    pairs = zip(names, values, strict=True)
    return "".join(f"{prefix}{name}{SEPARATOR}{value}\n" for name, value in pairs).encode()


def _parse(path: Path) -> Iterator[tuple[int, str, float]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, start=1):
                if not line.strip():
                    continue
                name, separator, text = line.rpartition(SEPARATOR)
                try:
                    value = float(text) if separator else math.nan
                except ValueError:
                    value = math.nan
                if not abs(value) <= 1e200:
                    cause = f"neither a snapshot nor a line `name : weight`: {quote(line.strip())}"
                    raise InvalidSnapshot(cause, line=number)
                yield number, name, value
    except UnicodeDecodeError:
        raise InvalidSnapshot("neither a clickodds snapshot nor a text model in UTF-8") from None


def read(path: Path) -> Learner:
    """A model that predicts as the exported one did. Its clocks and metrics start anew."""
    given: dict[str, Any] = {"rule": "plain"}
    names, weights, lines, scales = [b""], [0.0], [0], {}
    for number, name, value in _parse(path):
        note, _, subject = name.partition("=")
        if name == "bias":
            if lines[BIAS]:
                raise InvalidSnapshot("'bias' is there twice", line=number)
            weights[BIAS], lines[BIAS] = value, number
        elif note == "@scale":
            scales[subject.encode()] = value
        elif note == "@rule":
            given["rule"] = subject
        elif note.startswith("@") and note[1:] in LISTS:
            given.setdefault(note[1:], []).append(unescape(subject))
        else:
            names.append(name.encode())
            weights.append(value)
            lines.append(number)
    if not any(lines):
        raise InvalidSnapshot("the file holds no model")
    try:
        settings = validated(Resolved, given)
    except InvalidSettings as error:
        raise InvalidSnapshot(f"the text model has a bad setting: {error}") from None
    if sum(map(len, names)) > MAX_TABLE_NAME_BYTES:
        raise InvalidSnapshot(f"the names take over {MAX_TABLE_NAME_BYTES >> 30} GiB")
    learner = Learner(settings.changed({"max_features": max(settings.max_features, len(names))}))
    if repeated := _fill(learner, names, weights):
        raise InvalidSnapshot(f"{quote(names[repeated])} is there twice", line=lines[repeated])
    if settings.rule == "auto":
        _set_scales(learner, scales)
    elif scales:
        raise InvalidSnapshot("scales need the line `@rule=auto : 1`")
    return learner


def _fill(learner: Learner, names: list[bytes], weights: list[float]) -> int:
    text = np.frombuffer(b"".join(names), np.uint8)
    learner.table = table = new_table(len(names), len(text))
    rows = table.rows[: len(names)]
    table.counts["rows"], table.fields.stats["keys"][OTHER] = len(names), len(names) - 1
    table.names[: len(text)] = text
    table.ends[: len(names)] = np.cumsum([len(name) for name in names])
    table.usage[: len(names)] = (OTHER, 2, False)
    rows["key"][1:] = keys_of(learner.seed, names[1:])
    rows["scale"] = 1.0
    if learner.settings.rule == "plain":
        rows["weight"] = weights
    else:
        rows["lanes"] = np.clip(weights, -1e29, 1e29)[:, np.newaxis]
    return build_index(table)


def _set_scales(learner: Learner, scales: dict[bytes, float]) -> None:
    rows = np.empty(len(scales), np.int64)
    find_all(learner.table, keys_of(learner.seed, list(scales)), rows)
    for (name, scale), row in zip(scales.items(), rows, strict=True):
        if row == BIAS or not 0 < scale <= 1e36:
            raise InvalidSnapshot(
                f"the scale of {quote(name)} needs a weight, and must be positive"
            )
        learner.table.rows["scale"][row] = scale
