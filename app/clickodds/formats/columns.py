"""Which column of a table is the label, the weight, context or a feature."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from clickodds.errors import InvalidInput, quote
from clickodds.formats.options import Format, split

DEFAULT_LABEL = "label"
ROW_INDEX = re.compile(r"|Unnamed: 0")  # As pandas and R write it, and as pandas reads it back.


class Roles(NamedTuple):
    """The columns' names, and their indexes by role."""

    names: list[str]
    label: int | None
    weight: int | None
    context: list[int]
    features: list[int]
    positive: str | None


def position_of(wanted: str, width: int) -> int | None:
    """The index that `last`, or a position from 1, stands for."""
    if wanted == "last":
        return width - 1 if width else None
    valid = re.fullmatch("[0-9]{1,9}", wanted) and 1 <= int(wanted) <= width
    return int(wanted) - 1 if valid else None


def find(wanted: str, names: Sequence[str]) -> list[int]:
    """The columns with this name; else the one at this position; else those that match it."""
    if wanted in names:
        return [index for index, name in enumerate(names) if name == wanted]
    if (index := position_of(wanted, len(names))) is not None:
        return [index]
    return [index for index, name in enumerate(names) if fnmatchcase(name.lower(), wanted.lower())]


def assign(names: Sequence[str], form: Format, labelled: bool) -> Roles:
    """A table to score may lack the columns that would be left out anyway."""

    def select(option: str, wanted: list[str], required: bool) -> set[int]:
        found = {item: find(item, names) for item in wanted}
        for item, indexes in found.items():
            if required and not indexes:
                raise _missing(option, item, names)
        return {index for indexes in found.values() for index in indexes}

    def single(option: str, wanted: str | None) -> int | None:
        found = select(option, [wanted] if wanted else [], labelled)
        if len(found) > 1:
            raise InvalidInput(f"--{option}: {len(found)} columns match {quote(wanted or '')}")
        return found.pop() if found else None

    label, weight = single("label", form.label or DEFAULT_LABEL), single("weight", form.weight)
    if label is not None and label == weight:
        raise InvalidInput("--label and --weight name the same column")
    context = select("context", split(form.context), True)
    unused = select("ignore", split(form.ignore), labelled) | {label, weight}
    if names and ROW_INDEX.fullmatch(names[0]):
        unused.add(0)
    names = [name or str(index + 1) for index, name in enumerate(names)]
    used = [index for index in range(len(names)) if index not in unused]
    for name, times in Counter(names[index] for index in used).items():
        if times > 1:
            raise InvalidInput(
                f"{times} columns are named {quote(name)}; "
                "rename them with --columns, or --ignore some by position"
            )
    features = [index for index in used if index not in context]
    return Roles(names, label, weight, sorted(context - unused), features, form.positive)


def _missing(option: str, wanted: str, names: Sequence[str]) -> InvalidInput:
    nearest = difflib.get_close_matches(wanted[:100], [name[:100] for name in names[:1000]], 1)
    listed = ", ".join(map(quote, names[:12])) + ", ..." * (len(names) > 12)
    hint = f"the nearest is {quote(nearest[0])}" if nearest else f"the columns are {listed}"
    return InvalidInput(
        f"there is no column {quote(wanted)}; {hint}. "
        f"--{option} takes a name, a position from 1, or last"
    )
