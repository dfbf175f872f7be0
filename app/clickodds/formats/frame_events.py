"""A typed table's rows as the JSON events that give the same features as `formats.frames` does."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw
from pyarrow import types

from clickodds.errors import InvalidInput, quote
from clickodds.formats import frames
from clickodds.formats.columns import Roles
from clickodds.formats.options import Format

WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
TOO_LARGE = Raw(b"1e999")  # JSON has no infinity, and null would pass for an absent value.


def events_of_frame(frame: Any, options: Mapping[str, Any], labelled: bool) -> list[Any]:
    form, table = frames.format_of(options), frames.to_table(frame)
    return list(events_of(table.to_batches(), table.schema, form, labelled))


def events_of(
    parts: Iterable[Any], schema: Any, form: Format, labelled: bool
) -> Iterator[dict[str, Any]]:
    pieces = frames.read_parts(parts, schema, form, labelled, partial(_events, labelled))
    return itertools.chain.from_iterable(pieces)


def _events(labelled: bool, columns: list[Any], roles: Roles) -> Iterator[dict[str, Any]]:
    rows = len(columns[0])

    def values(at: int) -> list[Any]:
        try:
            if at == roles.label:
                return _labels(columns[at], roles.positive)
            if at == roles.weight:
                return [_number(text) for text in _values(columns[at])]
            return _values(columns[at])
        except InvalidInput as error:
            raise error.at(column=at + 1, field=roles.names[at]) from None

    def group(indexes: list[int]) -> Iterable[Any]:
        return _objects([roles.names[at] for at in indexes], map(values, indexes), rows)

    parts = {"context": group(roles.context), "features": group(roles.features)}
    for name, at in (("label", roles.label), ("weight", roles.weight)):
        if labelled and at is not None:
            parts[name] = values(at)
    return _objects(list(parts), parts.values(), rows)


def _objects(names: list[str], columns: Iterable[Any], rows: int) -> Iterator[dict[str, Any]]:
    cells = zip(*columns, strict=True) if names else itertools.repeat((), rows)
    return (dict(zip(names, row, strict=True)) for row in cells)


def _values(array: Any) -> list[Any]:
    kind = array.type
    if types.is_dictionary(kind):
        return _values(array.dictionary_decode())
    if types.is_struct(kind):
        return list(_objects(kind.names, map(_values, array.flatten()), len(array)))
    if hasattr(array, "value_lengths") and not types.is_map(kind):
        items, sizes = iter(_values(array.flatten())), array.value_lengths().to_pylist()
        return [None if size is None else list(itertools.islice(items, size)) for size in sizes]
    if types.is_floating(kind):
        # By way of text, a float32 of 0.1 stays 0.1.
        array = array if types.is_float64(kind) else array.cast(pa.string()).cast(pa.float64())
        if pc.is_inf(array).true_count:
            pairs = zip(array.to_pylist(), pc.is_inf(array).to_pylist(), strict=True)
            return [TOO_LARGE if infinite else value for value, infinite in pairs]
    elif not (types.is_integer(kind) or types.is_decimal(kind)):
        try:
            array = array.cast(pa.string())
        except pa.ArrowException:
            raise InvalidInput(f"{kind} is neither text nor a number; --ignore it") from None
    values: list[Any] = array.to_pylist()
    return values


def _labels(array: Any, positive: str | None) -> list[Any]:
    if types.is_nested(array.type):
        raise InvalidInput("a label or weight is one value")
    texts = ["" if value is None or value != value else str(value) for value in _values(array)]
    meanings = {text: _meaning(text) for text in dict.fromkeys(texts)}
    for text, meaning in meanings.items():
        if text and positive:
            meanings[text] = meaning == _meaning(positive.strip())
        elif meaning not in (1, 0, -1):
            cause = (
                f"{quote(text)} is no label; check --label, or name the click's with --positive"
                if text
                else "the label is missing"
            )
            raise InvalidInput(cause, row=texts.index(text) + 1)
    return [meanings[text] for text in texts]


def _meaning(label: str) -> Any:
    return WORDS.get(label.lower(), _number(label.lower()))


def _number(value: Any) -> Any:
    try:
        return float(value)
    except (TypeError, ValueError):
        return value
