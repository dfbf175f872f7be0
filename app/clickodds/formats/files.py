"""Opening a file of events: unpacking it, and telling its format."""

import bz2
import codecs
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import msgspec
from isal import igzip, isal_zlib

from clickodds.errors import InvalidInput, Malformed, UnsupportedFormat
from clickodds.formats import dialect, streams
from clickodds.formats.options import DELIMITED, Format

STDIN = Path("-")
JSON_EXTENSIONS = (".json", ".jsonl", ".ndjson")  # People use each for both kinds.
EXTENSIONS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".vw": "vw",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".svmlight": "libsvm",
    ".parquet": "parquet",
}
PACKED = re.compile(
    rb"(?P<gz>\x1f\x8b)|(?P<bz2>BZh\d(1AY|\x17rE))|(?P<xz>\xfd7zXZ)"
    rb"|(?P<zst>\x28\xb5\x2f\xfd)|(?P<zip>PK\x03\x04)"
)
UNPACKING_ERRORS: tuple[Any, ...] = (
    OSError,
    EOFError,
    isal_zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)
_LABEL = rb"([-+.\d]+|true|false|yes|no)"
VW_LINE = re.compile(rb"(%b([ \t]+[^\s|]+){0,2}([ \t]+| [^\s|]+)|'\S*[ \t]*)?\|" % _LABEL, re.I)
TAGGED_VW_LINE = re.compile(rb"[^\s|,;]+ ?\|[^\s|]* \S")
LIBSVM_LINE = re.compile(rb"(%b\s+)?(qid:\d+\s+)?(\d+:[-+.\de]+(\s+|$))++(#|$)" % _LABEL, re.I)


class Opened(NamedTuple):
    stream: IO[bytes]  # Unpacked and, unless it is Parquet, in UTF-8.
    form: Format  # With nothing left to detect.
    file: IO[bytes]  # As it is stored, to tell progress by.


def name_of(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def open_raw(path: Path) -> IO[bytes]:
    return open(0, "rb", closefd=False) if path == STDIN else path.open("rb")


@contextmanager
def opened(path: Path, options: Mapping[str, Any], copy: Path | None = None) -> Iterator[Opened]:
    """Open a file, or a `copy` of it. `options` are Format's; errors in the block name the file."""
    try:
        with ExitStack() as stack:
            yield _open(path, stack.enter_context(open_raw(copy or path)), dict(options), stack)
    except InvalidInput as error:
        raise error.at(file=name_of(path)) from None


def _open(path: Path, file: IO[bytes], options: dict[str, Any], stack: ExitStack) -> Opened:
    head, stream = _peek(file)
    if packed := PACKED.match(head):
        head, stream = streams.peek(streams.joined(_unpack(stream, packed.lastgroup, stack)))
        path = Path(path.name.lower().removesuffix(f".{packed.lastgroup}"))
    name = options.get("name") or EXTENSIONS.get(path.suffix.lower())
    if name == "parquet" or (head.startswith(b"PAR1\x15") and "name" not in options):
        return Opened(_seekable(stream, stack), _format(options, "parquet"), file)
    marked = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if encoding := options.pop("encoding", "utf-16" if marked else None):
        head, stream = streams.peek(streams.as_utf8(stream, encoding))
    if b"\0" in head[:8]:
        raise UnsupportedFormat("this is not UTF-8 text; if it is UTF-16, say so with --encoding")
    form = _format(options, name or _detect(head, path.suffix.lower() in JSON_EXTENSIONS))
    return Opened(stream, dialect.resolve(head, form) if form.name in DELIMITED else form, file)


def _peek(file: IO[bytes]) -> tuple[bytes, IO[bytes]]:
    if not file.seekable() or file.tell():
        return streams.peek(file)
    head, _ = streams.peek(file)
    file.seek(0)
    return head, file


def _seekable(stream: IO[bytes], stack: ExitStack) -> IO[bytes]:
    if stream.seekable():
        return stream
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    return copy


def _unpack(stream: IO[bytes], kind: str | None, stack: ExitStack) -> Iterator[bytes]:
    try:
        if kind == "zip":
            unpacked = _only_member(zipfile.ZipFile(_seekable(stream, stack)))
        elif kind == "zst":
            import pyarrow

            unpacked = pyarrow.CompressedInputStream(stream, "zstd")
        else:
            module: Any = {"gz": igzip, "bz2": bz2, "xz": lzma}[str(kind)]
            unpacked = cast(IO[bytes], module.open(stream))
        yield from streams.pieces_of(unpacked)
    except UNPACKING_ERRORS as error:
        raise Malformed(f"the compressed file is damaged or cut short: {error}") from None


def _only_member(archive: zipfile.ZipFile) -> IO[bytes]:
    names = [name for name in archive.namelist() if not re.search("/$|^__MACOSX/", name)]
    if len(names) != 1:
        raise UnsupportedFormat(
            f"the archive holds {len(names)} files; unpack it, or save a workbook as CSV"
        )
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # A password, or a rare compression.
        raise UnsupportedFormat(str(error)) from None


def _format(options: dict[str, Any], name: str) -> Format:
    try:
        return msgspec.convert(options | {"name": name}, Format)
    except msgspec.ValidationError as error:
        if "delimiter`" in str(error):
            raise InvalidInput("--delimiter is one ASCII character, and no quote") from None
        raise InvalidInput(re.sub(r"(.*) - at `\$\.(\w+)`", r"--\2: \1", str(error))) from None


def _detect(head: bytes, is_json: bool) -> str:
    text = head.removeprefix(codecs.BOM_UTF8).lstrip()
    lines = [line.strip() for line in text.splitlines()[: dialect.SAMPLE_ROWS] if line.strip()]
    if re.match(rb"\[\s*[{\]]", text):
        return "json"
    if is_json or text.startswith(b"{"):
        return "json" if lines and not lines[0].endswith(b"}") else "ndjson"
    if lines and (VW_LINE.match(lines[0]) or all(map(TAGGED_VW_LINE.match, lines))):
        return "vw"
    if any(map(LIBSVM_LINE.match, lines)):
        return "libsvm"
    return "whitespace" if dialect.is_blank_separated(head) else "csv"
