"""Events as Python programs give them, to `Model` and to the clients alike."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import msgspec

from clickodds.errors import InvalidInput

Features = Mapping[str, Any] | Sequence[str]
Event = Mapping[str, Any]


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays.
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is neither a category nor a number")


_encode = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode


def to_json(value: Any) -> bytes:
    """NaN becomes null, and so an absent feature, as a missing value is in a DataFrame."""
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(str(error)) from None


def check_features(features: Features) -> None:
    """Refuse a whole event where its features are due: its label would be learned as one."""
    is_mapping = type(features) is dict or isinstance(features, Mapping)
    inner = cast(Event, features).get("features") if is_mapping else None
    if inner is not None and isinstance(inner, Mapping | list | tuple):
        raise InvalidInput(
            "this is a whole event; pass its features alone, or use learn_many or predict_many"
        )
