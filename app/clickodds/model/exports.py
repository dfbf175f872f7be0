"""The weights by name: as a mapping, and streamed as JSON, CSV or text."""

import csv
import io
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from clickodds.kernels import Array, entry, inline
from clickodds.model import text_model
from clickodds.model.learner import Learner
from clickodds.model.table import Table

ExportFormat = Literal["json", "csv", "text"]
PAGE = 1024  # Rows spelled at once. Python holds the GIL meanwhile.
SCAN = 2**16
FORMULA_STARTS = tuple("=+-@'")


class Page(NamedTuple):
    names: list[str]
    weights: list[float]


class Selection:
    """Some of a model's weights: the `top` largest, or all in order of arrival.

    The keys are those that the model has now, and their weights are read as they are asked for.
    """

    def __init__(
        self, learner: Learner, top: int | None = None, prefix: str = "", contains: str = ""
    ) -> None:
        self._learner, self._table = learner, learner.table
        self._size = self._table.size
        self._prefix, self._contains = prefix.encode(), contains.encode()
        self._top = None if top is None else self._largest(top)
        self.bias = float(learner.weights(self._table.rows[:1])[0])

    def pages(self) -> Iterator[Page]:
        for rows in self._pages():
            weights = self._learner.weights(self._table.rows[rows])
            yield Page(self._table.names_of(rows), weights.tolist())

    def scales(self) -> Iterator[Page]:
        """What values are divided by, where that is not 1."""
        if self._learner.settings.rule == "auto":
            for rows in self._pages():
                scaled = rows[self._table.rows["scale"][rows] != 1]
                yield Page(self._table.names_of(scaled), self._table.rows["scale"][scaled].tolist())

    def _pages(self) -> Iterator[Array]:
        for rows in self._matching() if self._top is None else [self._top]:
            yield from (rows[at : at + PAGE] for at in range(0, len(rows), PAGE))

    def _matching(self) -> Iterator[Array]:
        for first in range(1, self._size, SCAN):
            rows = np.arange(first, min(first + SCAN, self._size))
            yield rows[: _keep_matching(self._table, rows, self._prefix, self._contains)]

    def _largest(self, top: int) -> Array:
        best, sizes, floor = np.zeros(0, np.int64), np.zeros(0), -1.0
        for rows in self._matching():
            found = abs(self._learner.weights(self._table.rows.take(rows)))
            best, sizes = (
                np.append(best, rows[found > floor]),
                np.append(sizes, found[found > floor]),
            )
            if len(best) > 2 * top > 0:
                kept = np.sort(np.argpartition(-sizes, top)[:top])
                best, sizes, floor = best[kept], sizes[kept], sizes[kept].min()
        return best[np.argsort(-sizes, kind="stable")[:top]]


@entry
def _keep_matching(table: Table, rows: Array, prefix: bytes, contains: bytes) -> int:
    kept = 0
    for row in rows:
        name = table.names[table.ends[row - 1] : table.ends[row]]
        found = _stands_at(name, 0, prefix) and not len(contains)
        if len(contains) and _stands_at(name, 0, prefix):
            for at in range(len(name)):
                found = found or _stands_at(name, at, contains)
        rows[kept] = row
        kept += found
    return kept


@inline
def _stands_at(name: Array, at: int, wanted: bytes) -> bool:
    matched = 0
    while matched < min(len(wanted), len(name) - at) and name[at + matched] == wanted[matched]:
        matched += 1
    return matched == len(wanted)


class Weights(Mapping[str, float]):
    """A live, read-only view of a model's weights by printed name. The bias is not among them."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner

    def __getitem__(self, name: str) -> float:
        if not isinstance(name, str) or np.isnan(weight := self._learner.weights_of([name])[0]):
            raise KeyError(name)
        return float(weight)

    def __iter__(self) -> Iterator[str]:
        return (name for page in Selection(self._learner).pages() for name in page.names)

    def __len__(self) -> int:
        return self._learner.table.size - 1


def export(
    learner: Learner,
    form: ExportFormat,
    top: int | None = None,
    prefix: str = "",
    contains: str = "",
) -> Iterator[bytes]:
    selection = Selection(learner, top, prefix, contains)
    if form == "json":
        yield b'{"bias":%b,"weights":{' % msgspec.json.encode(selection.bias)
        yield from _json_members(selection.pages())
        yield b'},"scales":{'
        yield from _json_members(selection.scales())
        yield b"}}\n"
    elif form == "csv":
        yield from _csv(selection)
    else:
        yield from text_model.write(
            learner.settings, selection.bias, selection.pages(), selection.scales()
        )


def _json_members(pages: Iterator[Page]) -> Iterator[bytes]:
    separator = b""
    for page in pages:
        if page.names:
            yield separator + msgspec.json.encode(dict(zip(*page, strict=True)))[1:-1]
            separator = b","


def _csv(selection: Selection) -> Iterator[bytes]:
    yield f"name,weight,scale\r\nbias,{selection.bias},1\r\n".encode()
    scaled = selection.scales()
    for page in selection.pages():
        scales = dict(zip(*next(scaled, ((), ())), strict=True))
        text = io.StringIO()
        csv.writer(text).writerows(
            # The apostrophe keeps a spreadsheet from running a name as a formula.
            ("'" * name.lstrip().startswith(FORMULA_STARTS) + name, weight, scales.get(name, 1))
            for name, weight in zip(*page, strict=True)
        )
        yield text.getvalue().encode()
