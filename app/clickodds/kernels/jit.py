"""The decorators that compile kernels, and their cache."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import xxhash
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

Array = NDArray[Any]
Record = Any  # One element of a structured array; kernels read its fields as attributes.
U64 = Any  # An unsigned word. Mixed with a signed integer, Numba would make it a float.
Quad = Any  # Four float64 in one register; see `intrinsics`.
Span = tuple[int, int]  # Start and stop in a text.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime, passing an array costs no atomic reference count.
FLAGS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
SCALARS = {
    bool: numba.boolean,
    int: numba.int64,
    float: numba.float64,
    Span: numba.types.UniTuple(numba.int64, 2),
}


def inline(function: Function) -> Function:
    """A small function that kernels call in their inner loops."""
    return cast(Function, _callee(function, forceinline=True))


def helper(function: Function) -> Function:
    """A function that kernels call off their hottest path."""
    return cast(Function, _callee(function, forceinline=False))


def entry(function: Function) -> Function:
    """A kernel that Python calls. It runs without the GIL.

    It is compiled for the arguments of its first call, and later calls must have the same types:
    Numba's own check of them would take longer than learning an event does.
    """
    compiled: Any = None

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if compiled is None:
            compiled = _compile(function, arguments)
        return compiled(*arguments)

    return cast(Function, call)


def nested(kernel: Function) -> Function:
    """An entry, for another kernel to call."""
    return cast(Function, helper(inspect.unwrap(kernel)))


def _compile(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    dispatcher = numba.njit(nogil=True, **FLAGS)(function)
    if not numba.config.BOUNDSCHECK:
        with contextlib.suppress(RuntimeError):  # No folder is writable: compile on every start.
            dispatcher._cache = _Cache(function)
    return dispatcher.compile(_declared(function, map(numba.typeof, arguments)))


def _callee(function: Callable[..., Any], forceinline: bool) -> Any:
    dispatcher = numba.njit(forceinline=forceinline, no_cpython_wrapper=True, **FLAGS)(function)
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda types, named: resolve(_declared(function, types), named)
    return dispatcher


def _declared(function: Callable[..., Any], inferred: Iterable[Any]) -> tuple[Any, ...]:
    """Hold scalars to their annotations, or each literal and width would be compiled anew."""
    hints = function.__annotations__.values()
    return tuple(SCALARS.get(hint, kind) for hint, kind in zip(hints, inferred, strict=False))


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, which alone would miss an edit to a callee in another file."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), _sources_digest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The inherited method first imports the whole compiler, which loading does not need.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


@functools.cache
def _sources_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].glob("*/*.py")))
    kernels = (text for text in sources if b"clickodds.kernels" in text or b"numba" in text)
    return xxhash.xxh3_64_hexdigest(b"".join(kernels))
