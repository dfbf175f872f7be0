"""The Format: how to read some bytes."""

import csv
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec

from clickodds.errors import InvalidInput, quote

Name = Literal["json", "ndjson", "vw", "libsvm", "csv", "tsv", "whitespace", "parquet"]
DELIMITED = ("csv", "tsv", "whitespace")
TABLES = (*DELIMITED, "parquet")
COLUMN_OPTIONS = ("label", "positive", "weight", "context", "ignore", "columns")
DIALECT_OPTIONS = ("delimiter", "decimal", "header", "skip")


class Format(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """It is kept beside the bytes in the log. The options are named as on the command line.

    `context`, `ignore` and `columns` are lists, each written as one row of CSV.
    """

    name: Name = "json"
    encoding: str | None = None
    label: str | None = None
    positive: str | None = None
    weight: str | None = None
    context: str | None = None
    ignore: str | None = None
    columns: str | None = None
    delimiter: Annotated[str, msgspec.Meta(pattern=r"\A[\t !#-~]\Z")] | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    skip: Annotated[int, msgspec.Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        if self.name not in DELIMITED:
            for option in DIALECT_OPTIONS + (() if self.name in TABLES else COLUMN_OPTIONS):
                if getattr(self, option) is not None:
                    raise InvalidInput(f"--{option} does not apply to the format {self.name}")


def split(names: str | None) -> list[str]:
    """The items of a list option."""
    try:
        return next(csv.reader([names], skipinitialspace=True)) if names else []
    except csv.Error:
        raise InvalidInput(f"{quote(names or '')} is no list of columns") from None


def join(names: Iterable[str]) -> str:
    return ",".join('"{}"'.format(name.replace('"', '""')) for name in names)
