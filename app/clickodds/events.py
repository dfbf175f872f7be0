"""Events as Python programs give them, to `Model` and to the clients alike."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, cast

import msgspec

from clickodds.errors import InvalidInput

Features = Mapping[str, Any] | Sequence[str]
Event = Mapping[str, Any]
NULL = re.compile(b"null")  # Twice as quick as `in`.
INFINITY = re.compile(rb"\xcb[\x7f\xff]\xf0\0{6}")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays.
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is neither a category nor a number")


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode
_pack = msgspec.msgpack.Encoder(enc_hook=_plain).encode


def to_json(value: Any) -> bytes:
    """NaN becomes null, and so an absent feature, as a missing value is in a DataFrame."""
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(str(error)) from None
    if NULL.search(text) and _may_hold_infinity(value):  # It would pass for a missing value too.
        _refuse_infinity(value, "")
    return text


def _may_hold_infinity(value: Any) -> bool:
    """MessagePack keeps infinities, and is searched far sooner than Python walks an event."""
    try:
        return INFINITY.search(_pack(value)) is not None
    except OverflowError:
        return True


def _refuse_infinity(value: Any, name: str) -> None:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float) and math.isinf(value):
        raise InvalidInput(f"{value} is no finite number; use None for a missing one", field=name)
    if isinstance(value, Mapping):
        for key, member in value.items():
            _refuse_infinity(member, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            _refuse_infinity(item, name)


def check_features(features: Features) -> None:
    """Refuse a whole event where its features are due: its label would be learned as one."""
    is_mapping = type(features) is dict or isinstance(features, Mapping)
    inner = cast(Event, features).get("features") if is_mapping else None
    if inner is not None and isinstance(inner, Mapping | list | tuple):
        raise InvalidInput(
            "this is a whole event; pass its features alone, or use learn_many or predict_many"
        )
