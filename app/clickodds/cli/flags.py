"""The flags that commands share. Nothing here loads Numba, so that `--help` is quick."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from clickodds.settings import Limits

FormatName = Literal["json", "ndjson", "vw", "libsvm", "csv", "tsv", "whitespace", "parquet"]
ModelPath = Annotated[Path, Parameter(help="A snapshot or a text model.")]
Files = Annotated[
    list[Path],
    Parameter(help="Files of events, which may be compressed; - is standard input."),
]
JsonFlag = Annotated[bool, Parameter(help="Print one JSON object.", show_default=False)]
LimitFlags = Annotated[Limits | None, Parameter(name="*", group="Limits")]


@Parameter(name="*", group="Reading files")
@dataclass(frozen=True, kw_only=True)
class Reading:
    format: FormatName | None = None
    """Default: by the extension, or else by the content."""
    label: str | None = None
    """A table's label column: a name, a position from 1, or last. Default: label."""
    positive: str | None = None
    """The label that is a click, where labels are not 0/1, -1/1, true/false or yes/no."""
    weight: str | None = None
    """The column that says how many events a row stands for."""
    context: list[str] | None = None
    """Columns that describe the viewer and page, as a,b; * is a wildcard."""
    ignore: list[str] | None = None
    """Columns to leave out, as a,b; * is a wildcard."""
    columns: str | None = None
    """Names for all columns, as a,b, in place of the header or positions."""
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    """Whether the first row names the columns. Default: detected."""
    skip: int | None = None
    """Lines above the table. Default: detected."""
    delimiter: str | None = None
    """The character between cells. Default: detected."""
    decimal: Annotated[str | None, Parameter(show_choices=False)] = None
    """The decimal mark, . or , with the other between thousands."""
    encoding: str | None = None
    """The text's encoding, such as cp1252. Default: UTF-8."""

    def options(self) -> dict[str, Any]:
        """The flags that were given, as the fields of `formats.Format`."""
        given = {
            "name" if name == "format" else name: ",".join(value) if type(value) is list else value
            for name, value in asdict(self).items()
            if value is not None
        }
        return given | ({"delimiter": "\t"} if self.delimiter == r"\t" else {})
