"""How Numba is used: the decorators that own every flag, and a few machine instructions.

Kernels allocate nothing and check no bounds. Their typed Python wrappers do both.
"""

from clickodds.kernels.jit import (
    U64,
    Array,
    Quad,
    Record,
    Span,
    entry,
    helper,
    inline,
    nested,
    signed,
)

__all__ = [
    "U64",
    "Array",
    "Quad",
    "Record",
    "Span",
    "entry",
    "helper",
    "inline",
    "nested",
    "signed",
]
