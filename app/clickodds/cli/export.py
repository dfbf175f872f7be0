"""`clickodds export`."""

import sys
from typing import Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

from clickodds.cli.flags import ModelPath


def export(
    model: ModelPath,
    /,
    *,
    format: Literal["json", "csv", "text"] = "json",
    top: Annotated[int | None, Parameter(validator=Number(gte=0))] = None,
    prefix: Annotated[str, Parameter(show_default=False)] = "",
) -> None:
    """Print a model's weights by name.

    Args:
        format: Text is one `name : weight` line each, and can be read back as a model.
        top: Only this many of the largest weights.
        prefix: Only the names that start with this.
    """
    from clickodds.cli.inputs import load_model
    from clickodds.model import exports

    sys.stdout.buffer.writelines(exports.export(load_model(model), format, top, prefix))
