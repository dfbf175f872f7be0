"""Tables whose columns have types: Parquet, and whatever offers an Arrow stream."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any, TypeVar

import pyarrow as pa
from msgspec.structs import replace

from clickodds.errors import InvalidInput, Malformed
from clickodds.features.batch import CATEGORY, Batch
from clickodds.features.encoder import Encoder
from clickodds.formats import arrow
from clickodds.formats.columns import Roles, assign
from clickodds.formats.options import Format, join, split

Item = TypeVar("Item")
ROLES = ("label", "positive", "weight", "context", "ignore")
SLICE_CELLS = 2**17
MIN_ROWS = 64
EVENT_KEYS = {"label", "weight", "context", "features"}


def read_parquet(
    stream: IO[bytes], form: Format, encoder: Encoder, labelled: bool
) -> Iterator[Batch]:
    """`stream` must be able to seek."""
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
        parts = file.iter_batches(_step(len(file.schema_arrow)), use_threads=False)
        yield from _read(parts, file.schema_arrow, form, encoder, labelled)
    except (pa.ArrowException, OSError) as error:
        raise Malformed(f"not Parquet, or damaged: {error}") from None


def to_table(frame: Any) -> Any:
    """A table that can be read twice, from pandas, polars, Arrow or the like."""
    try:
        return pa.RecordBatchReader.from_stream(frame).read_all()
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise InvalidInput("; ".join(map(str, error.args))) from None


def read_table(table: Any, form: Format, encoder: Encoder, labelled: bool) -> Iterator[Batch]:
    return _read(table.to_batches(_step(table.num_columns)), table.schema, form, encoder, labelled)


def _step(width: int) -> int:
    return max(SLICE_CELLS // max(width, 1), MIN_ROWS)


def format_of(options: Mapping[str, Any]) -> Format:
    """From the keyword arguments of `learn_many` and `predict_many`."""
    texts: dict[str, Any] = {}
    for name, value in options.items():
        if name not in ROLES:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is not None:
            listed = isinstance(value, Iterable) and not isinstance(value, str)
            texts[name] = join(map(str, value)) if listed else str(value)
    return Format("parquet", **texts)


def read_parts(
    parts: Iterable[Any],
    schema: Any,
    form: Format,
    labelled: bool,
    read_part: Callable[[list[Any], Roles], Iterator[Item]],
) -> Iterator[Iterator[Item]]:
    """Give each part's columns their roles, and count an error's row from the table's start."""

    def piece(columns: list[Any], roles: Roles, first: int) -> Iterator[Item]:
        try:
            yield from read_part(columns, roles)
        except InvalidInput as error:
            raise arrow.shifted(error, first) from None

    index = (schema.pandas_metadata or {}).get("index_columns", [])
    kept = [at for at, name in enumerate(schema.names) if name not in index]
    first = 0
    for part in parts:
        names, columns, options = _unwrapped(part.select(kept), form)
        if not columns:
            raise InvalidInput("the table has no columns")
        if len(names) != len(columns):
            raise InvalidInput(f"--columns has {len(names)} names for {len(columns)} columns")
        yield piece(columns, assign(names, options, labelled), first)
        first += len(part)


def _read(
    parts: Iterable[Any], schema: Any, form: Format, encoder: Encoder, labelled: bool
) -> Iterator[Batch]:
    def read_part(columns: list[Any], roles: Roles) -> Iterator[Batch]:
        return arrow.encode_slices(columns, _step(len(columns)), roles, CATEGORY, encoder, labelled)

    return encoder.in_order(read_parts(parts, schema, form, labelled, read_part))


def _unwrapped(part: Any, form: Format) -> tuple[list[str], list[Any], Format]:
    """The names and columns. Where rows are whole events, their features become the columns."""
    names = split(form.columns) or part.schema.names
    kinds = dict(zip(names, part.schema.types, strict=False))
    if not (EVENT_KEYS.issuperset(names) and pa.types.is_struct(kinds.get("features", pa.null()))):
        return names, part.columns, form
    columns = dict(zip(names, part.columns, strict=False))
    features = columns.pop("features")
    positions = {name: str(at + 1) for at, name in enumerate(columns)}
    # The encoder takes a group called `context` for the context, as it does in JSON.
    options = replace(
        form, label=form.label or positions.get("label"), weight=positions.get("weight")
    )
    return [*columns, *features.type.names], [*columns.values(), *features.flatten()], options
