"""msgspec's decoding, with errors that name the place and the cause."""

import codecs
import difflib
import re
from typing import Any, Generic, TypeVar

import msgspec

from clickodds.errors import InvalidInput, Malformed, quote
from clickodds.formats.scanning import check_utf8, place_of

Decoded = TypeVar("Decoded")

_PATH = re.compile(r"(.*?)(?: - at `\$([\w.\[\]]*)`)?", re.DOTALL)
_UNKNOWN = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_BYTE = re.compile(r"(.*) \(byte (\d+)\)")
HINTS = {
    "label": "; a click is 1 or true, anything else 0, -1 or false",
    "JSON is malformed: trailing characters": "; send several events as a list or as NDJSON",
}


class Decoder(Generic[Decoded]):
    def __init__(self, kind: Any, *structs: type[msgspec.Struct]) -> None:
        """`structs` hold the names to suggest for an unknown one."""
        self.unchecked: msgspec.json.Decoder[Decoded] = msgspec.json.Decoder(kind)
        self._known = [name for struct in structs for name in struct.__struct_fields__]

    def __call__(self, text: bytes) -> Decoded:
        if not text.isascii():
            text = text.removeprefix(codecs.BOM_UTF8)
            check_utf8(text)
        try:
            return self.unchecked.decode(text)
        except msgspec.ValidationError as error:
            raise self._invalid(str(error)) from None
        except msgspec.DecodeError as error:
            raise _malformed(str(error), text) from None
        except RecursionError:
            raise InvalidInput("nested too deeply (max_nesting)") from None

    def _invalid(self, message: str) -> InvalidInput:
        match = _PATH.fullmatch(message)
        assert match
        cause = match[1]
        place: dict[str, str | int] = {}
        for name, index in re.findall(r"\.?(\w*)(?:\[(\d+)\])?", match[2] or ""):
            if index:
                place[name.removesuffix("s") or "event"] = int(index)
            elif name:
                place["field"] = name
        if unknown := _UNKNOWN.fullmatch(cause):
            name = place["field"] = unknown[1][:100]
            nearest = difflib.get_close_matches(name.lower(), self._known, 1, 0)[0]
            cause = f"unknown key {quote(name)}; the nearest known one is {nearest!r}"
            if "features" in self._known and nearest != "features":
                cause += ", and features go under 'features'"
            return InvalidInput(cause, **place)
        hint = HINTS.get(str(place.get("field")), "")
        return InvalidInput(cause[0].lower() + cause[1:] + hint, **place)


def _malformed(message: str, text: bytes) -> Malformed:
    if match := _BYTE.fullmatch(message):
        return Malformed(match[1] + HINTS.get(match[1], ""), **place_of(text, int(match[2])))
    if not text.strip():
        return Malformed("expected JSON, and there is nothing")
    return Malformed("the JSON ends too early, or a \\u escape is half of a pair")
