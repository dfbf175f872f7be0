"""How to read a body, as its Content-Type and the query parameters say."""

import encodings.aliases
import pkgutil
import re
from urllib.parse import parse_qsl

import msgspec

from clickodds.errors import InvalidInput, Malformed, UnsupportedFormat, quote
from clickodds.formats import Format
from clickodds.formats.options import DELIMITED
from clickodds.service.fold import JSON

FORMATS = {
    b"": "json",
    b"application/json": "json",
    b"application/x-www-form-urlencoded": "json",  # What curl sends unless it is told otherwise.
    b"application/x-ndjson": "ndjson",
    b"application/jsonl": "ndjson",
    b"text/x-vw": "vw",
    b"text/x-libsvm": "libsvm",
    b"text/csv": "csv",
    b"text/tab-separated-values": "tsv",
}
TABLE_OPTIONS = {
    "label": "The label column: a name, a position from 1, or last. Default: label.",
    "positive": "The label that is a click.",
    "weight": "The column that says how many events a row stands for.",
    "context": "Columns that describe the viewer and page, as a,b; * is a wildcard.",
    "ignore": "Columns to leave out, as a,b; * is a wildcard.",
    "columns": "Names for all columns, as a,b.",
    "header": "Whether the first row names the columns: true or false. Default: detected.",
    "skip": "Lines above the table. Default: detected.",
    "delimiter": "The character between cells. Default: detected.",
    "decimal": "The decimal mark.",
    "encoding": "Such as cp1252. Default: the Content-Type's charset, or UTF-8.",
    "format": "csv, tsv, or whitespace for cells between any blanks.",
}
MAX_QUERY_BYTES = 8192
MAX_SKIP = 2**31
CHARSET = re.compile(rb';\s*charset="?([\w.:-]+)', re.IGNORECASE)
# Python remembers every unknown name that it is asked for, and punycode takes quadratic time.
ENCODINGS = {
    *encodings.aliases.aliases,
    *(module.name for module in pkgutil.iter_modules(encodings.__path__)),
} - {"idna", "punycode"}


def format_name(headers: dict[bytes, bytes]) -> str | None:
    media_type = headers.get(b"content-type", b"")
    return FORMATS.get(media_type) or FORMATS.get(media_type.partition(b";")[0].strip().lower())


def parsed(query: bytes) -> dict[str, str]:
    """A parameter that is repeated becomes a list."""
    if len(query) > MAX_QUERY_BYTES:
        raise Malformed(f"the query has more than {MAX_QUERY_BYTES} bytes")
    options: dict[str, str] = {}
    for name, value in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
        options[name] = f"{options[name]},{value}" if name in options else value
    return options


def switch(name: str, value: str) -> bool:
    """Like a flag, the name alone means true."""
    if value.lower() not in ("", "true", "1", "false", "0"):
        raise InvalidInput(f"{quote(value)} is neither true nor false", field=name)
    return value.lower() not in ("false", "0")


def format_of(headers: dict[bytes, bytes], options: dict[str, str]) -> Format:
    name = format_name(headers)
    if not name:
        known = ", ".join(media_type.decode() for media_type in FORMATS if media_type)
        raise UnsupportedFormat(
            f"Content-Type {quote(headers[b'content-type'])} is none of {known}"
        )
    for option in options:
        if option not in TABLE_OPTIONS and option != "no-header":
            raise InvalidInput(f"unknown query parameter {quote(option)}")
        if name not in DELIMITED:
            raise InvalidInput(f"the query parameter {option} is for text/csv, and this is {name}")
    if name in DELIMITED:
        charset = CHARSET.search(headers[b"content-type"])
        named = {"encoding": charset[1].decode()} if charset else {}
        return _table({"format": name} | named | options)
    return JSON if name == "json" else msgspec.convert({"name": name}, Format)


def _table(options: dict[str, str]) -> Format:
    options["name"] = options.pop("format")
    if options["name"] not in DELIMITED:
        raise InvalidInput(f"must be one of {', '.join(DELIMITED)}", field="format")
    if "no-header" in options:
        options["header"] = str(not switch("no-header", options.pop("no-header")))
    if "header" in options:
        options["header"] = str(switch("header", options["header"]))
    if options.get("delimiter") == r"\t":
        options["delimiter"] = "\t"
    if "encoding" in options:
        given = options.pop("encoding")
        if (encoding := encodings.normalize_encoding(given.lower())) not in ENCODINGS:
            raise InvalidInput(f"{quote(given)} is no known encoding", field="encoding")
        if encoding not in ("utf_8", "utf8"):
            options["encoding"] = encoding
    try:
        form = msgspec.convert(options, Format, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"bad query parameter: {error}") from None
    if (form.skip or 0) > MAX_SKIP:
        raise InvalidInput("no body has that many lines", field="skip")
    return form
