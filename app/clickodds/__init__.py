"""Learn click probabilities from a live stream."""

import importlib
from typing import TYPE_CHECKING, Any

from clickodds.errors import ClickoddsError, InvalidInput, Unavailable

if TYPE_CHECKING:
    from clickodds.client import AsyncClient, Client
    from clickodds.model.api import Model

__all__ = ["AsyncClient", "ClickoddsError", "Client", "InvalidInput", "Model", "Unavailable"]

# Imported on first use, so that a program with only a client never loads Numba.
_HOMES = {"AsyncClient": "client", "Client": "client", "Model": "model.api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'clickodds' has no attribute {name!r}")
    return getattr(importlib.import_module(f"clickodds.{_HOMES[name]}"), name)
