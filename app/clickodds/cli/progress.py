"""A progress bar, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(title: str, total: int | None, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with how much of `total` is done."""
    if not (shown and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(printable(title)), total=total)
        yield lambda done: bar.update(task, completed=done)


def printable(text: str) -> str:
    """Users' text, unable to steer a terminal."""
    return text if text.isprintable() else repr(text)
